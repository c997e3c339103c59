// Package demo runs simulated task trackers and sessions against a manager's Corona port.
package demo

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"corona/client"
	"corona/conf"
	"corona/internal/auth"
	"corona/internal/server"
	"corona/model"
	"corona/nodes"
)

const (
	rackCount    = 4
	nodesPerRack = 30
	nodeCPUs     = 16
	nodeMemoryMB = 48 << 10
)

func formatHostName(i int) string {
	return fmt.Sprintf("demo-%c%02d", 'a'+i/nodesPerRack, i%nodesPerRack+1)
}

// AdjustConfig adds the demo's racks, slots and pools to config, without replacing existing settings.
func AdjustConfig(config *conf.Config) {
	if topology := &config.Topology; topology.Script == "" && !topology.ByAddress && len(topology.Table) == 0 {
		topology.Table = map[string]string{}
		for i := range rackCount * nodesPerRack {
			topology.Table[formatHostName(i)] = fmt.Sprintf("/rack-%c", 'a'+i/nodesPerRack)
		}
	}
	policy := &config.Policy
	if len(policy.Pools) > 0 {
		return
	}
	if policy.Slots[nodeCPUs] == nil {
		policy.Slots[nodeCPUs] = map[string]int{model.TypeMap: 12, model.TypeReduce: 4}
	}
	newMapQuota := func(percent float64) map[string]conf.Quota {
		return map[string]conf.Quota{model.TypeMap: {Percent: percent}}
	}
	policy.Pools = map[string]conf.Pool{
		"ads":             {Weight: 2, Min: newMapQuota(30)},
		"ads.billing":     {Min: newMapQuota(20), Protected: true},
		"ads.ranking":     {Mode: conf.ModeFair},
		"search":          {Min: newMapQuota(20)},
		"search.index":    {Weight: 3, Min: newMapQuota(15)},
		"search.crawl":    {Max: newMapQuota(10)},
		"research":        {Max: newMapQuota(70)},
		"research.adhoc":  {Mode: conf.ModeFair, MaxSessions: 4},
		"research.models": {Mode: conf.ModeFair},
	}
	preemption := &policy.Preemption
	preemption.AfterMinimum, preemption.AfterShare, preemption.MinimumInterval = 5*time.Second, 15*time.Second, 5*time.Second
}

// Run runs the simulation until ctx is cancelled, and then removes its sessions and nodes.
func Run(ctx context.Context, manager *server.Server) error {
	port := client.CoronaPort{Addrs: []string{manager.Addr}}
	tracker := client.NewTracker(port)
	defer tracker.Close()
	trackerNodes := make([]client.TrackerNode, rackCount*nodesPerRack)
	for i := range trackerNodes {
		name := formatHostName(i)
		trackerNodes[i] = client.TrackerNode{Name: name, Host: name, Port: 50060, CPUs: nodeCPUs, MemoryMB: nodeMemoryMB, Types: []string{model.TypeMap, model.TypeReduce}}
	}
	defer unregisterNodes(context.WithoutCancel(ctx), manager, tracker, trackerNodes)
	for i := range trackerNodes {
		if _, err := tracker.SendHeartbeat(ctx, &trackerNodes[i]); err != nil {
			return wrapUnlessCancelled(ctx, err)
		}
	}
	if err := injectFaults(manager); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	for _, userWorkload := range workloads {
		for range userWorkload.concurrency {
			workers.Go(func() { userWorkload.runJobs(ctx, port) })
		}
	}
	err := wrapUnlessCancelled(ctx, tracker.Run(ctx, 3*time.Second, trackerNodes...))
	stop()
	workers.Wait()
	return err
}

func wrapUnlessCancelled(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("demo node heartbeat failed: %w", err)
}

var demoPrincipal = auth.Principal{User: "demo", Admin: true}

// injectFaults drains one node and blacklists another, so that the overview shows warnings.
func injectFaults(manager *server.Server) error {
	err := manager.Manager.DrainNode(demoPrincipal, formatHostName(37), true)
	limit := manager.Config.Nodes.FailedTasks
	report := []nodes.FailureReport{{Node: formatHostName(90), FailedTasks: limit.PerReport + 1}}
	for range min(limit.Reports+1, 100) {
		err = errors.Join(err, manager.Manager.HandleNodeFeedback(demoPrincipal, "", []string{model.TypeMap}, report))
	}
	return err
}

// unregisterNodes restarts each node, which unregisters it. A node for which that fails expires later.
func unregisterNodes(ctx context.Context, manager *server.Server, tracker *client.Tracker, trackerNodes []client.TrackerNode) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for i := range trackerNodes {
		if manager.Manager.RestartNode(demoPrincipal, trackerNodes[i].Name) == nil {
			_, _ = tracker.SendHeartbeat(ctx, &trackerNodes[i])
		}
	}
}
