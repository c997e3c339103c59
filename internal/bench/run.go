package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"corona/client"
	"corona/model"
)

const (
	partitionCount  = 32
	heartbeatPeriod = 3 * time.Second
	nodesPerRack    = 40
	samplePeriod    = 10 * time.Millisecond
	cleanupTimeout  = 30 * time.Second
	fillTimeout     = 2 * time.Minute
)

// Options selects the target manager and the duration of a run.
type Options struct {
	client.CoronaPort
	// If API is set, it replaces the Corona port: the nodes are agents, and the sessions use the container API.
	API      *client.Conn
	Warmup   time.Duration
	Duration time.Duration // ignored in ModeFill
}

var errFinished = errors.New("run finished")

type scenarioRun struct {
	Scenario
	options       Options
	namePrefix    string // prefix of the node and session names
	nodes         []client.TrackerNode
	agentInstance string

	cancel      context.CancelCauseFunc
	workers     sync.WaitGroup
	measurement atomic.Pointer[measurement]
	grantCount  atomic.Int64
}

// RunScenario runs one scenario against a manager, which should be idle because the simulated nodes run no tasks. It then
// ends its sessions and, in the 2013 dialect, withdraws its nodes' slots.
func RunScenario(ctx context.Context, scenario Scenario, options Options) (Result, error) {
	if err := scenario.validateParameters(); err != nil {
		return Result{}, err
	}
	if options.Warmup < 0 || options.Duration <= 0 {
		return Result{}, fmt.Errorf("duration is %v and warm-up is %v, expected a positive duration and a non-negative warm-up",
			options.Duration, options.Warmup)
	}
	if options.API != nil && scenario.Mode == ModeHeartbeats {
		return Result{}, errors.New("agents send no heartbeats: run this scenario on the Corona port")
	}
	run := &scenarioRun{Scenario: scenario, options: options, namePrefix: "bench-" + strings.ToLower(rand.Text()[:6]) + "-"}
	run.measurement.Store(newMeasurement())
	run.createNodes()
	ctx, run.cancel = context.WithCancelCause(ctx)

	var jobs []*simulatedJob
	var result Result
	run.startNodes(ctx)
	if ctx.Err() == nil {
		jobs = run.startJobs(ctx)
		result = run.measureJobs(ctx, jobs)
	}
	run.cancel(errFinished)
	run.workers.Wait()
	err := context.Cause(ctx)
	if errors.Is(err, errFinished) {
		return result, run.cleanUpCluster(context.WithoutCancel(ctx), jobs)
	}
	_ = run.cleanUpCluster(context.WithoutCancel(ctx), jobs) // err is the root cause
	return Result{}, err
}

// createNodes assigns loopback addresses, which need no DNS lookup and map to racks by subnet.
func (r *scenarioRun) createNodes() {
	r.nodes = make([]client.TrackerNode, r.NodeCount)
	for i := range r.nodes {
		rack := 256 + i/nodesPerRack
		r.nodes[i] = client.TrackerNode{
			Name: r.namePrefix + strconv.Itoa(i), Host: fmt.Sprintf("127.%d.%d.%d", rack/256, rack%256, 1+i%nodesPerRack),
			Port: 9, CPUs: int16(r.CPUsPerNode), Types: []string{model.TypeMap}, AppInfo: "corona bench",
		}
	}
}

func (r *scenarioRun) startNodes(ctx context.Context) {
	if r.options.API != nil {
		r.agentInstance = rand.Text()
		r.registerAgents(ctx)
		return
	}
	r.runOnTrackers(ctx, r.registerNodes)
	if ctx.Err() == nil {
		r.workers.Go(func() { r.runOnTrackers(ctx, r.sendHeartbeats) })
	}
}

func (r *scenarioRun) withdrawNodes(ctx context.Context) {
	if r.options.API != nil {
		r.unregisterAgents(ctx)
	} else if r.options.Dialect == client.Dialect2013 {
		// The protocol cannot unregister a node, but a node without resource types receives no grants.
		for i := range r.nodes {
			r.nodes[i].Types = nil
		}
		r.runOnTrackers(ctx, r.registerNodes)
	}
}

// runOnPartitions runs work concurrently on partitionCount partitions of the nodes. An error cancels the run.
func (r *scenarioRun) runOnPartitions(work func([]client.TrackerNode) error) {
	var workers sync.WaitGroup
	for nodes := range slices.Chunk(r.nodes, (r.NodeCount+partitionCount-1)/partitionCount) {
		workers.Go(func() { r.cancelOnError(work(nodes)) })
	}
	workers.Wait()
}

func (r *scenarioRun) runOnTrackers(ctx context.Context, work func(context.Context, *client.Tracker, []client.TrackerNode) error) {
	r.runOnPartitions(func(nodes []client.TrackerNode) error {
		tracker := client.NewTracker(r.options.CoronaPort)
		defer tracker.Close()
		return work(ctx, tracker, nodes)
	})
}

func (r *scenarioRun) cancelOnError(err error) {
	if err != nil {
		r.cancel(err)
	}
}

func (r *scenarioRun) registerNodes(ctx context.Context, tracker *client.Tracker, nodes []client.TrackerNode) error {
	for i := range nodes {
		if _, err := tracker.SendHeartbeat(ctx, &nodes[i]); err != nil {
			return err
		}
	}
	return nil
}

func (r *scenarioRun) sendHeartbeats(ctx context.Context, tracker *client.Tracker, nodes []client.TrackerNode) error {
	if r.Mode != ModeHeartbeats {
		return tracker.Run(ctx, heartbeatPeriod, nodes...)
	}
	for i := 0; ; i = (i + 1) % len(nodes) {
		if _, err := tracker.SendHeartbeat(ctx, &nodes[i]); err != nil {
			return err
		}
		r.measurement.Load().heartbeatCount.Add(1)
	}
}

func (r *scenarioRun) startJobs(ctx context.Context) (jobs []*simulatedJob) {
	for i := 0; i < r.SessionCount && r.Mode != ModeHeartbeats; i++ {
		session, err := r.startSession(ctx, "bench"+strconv.Itoa(i%r.PoolCount))
		if err != nil {
			r.cancel(err)
			break
		}
		random := mathrand.New(mathrand.NewPCG(1, uint64(i)))
		jobs = append(jobs, &simulatedJob{scenarioRun: r, session: session, random: random, pendingRequests: map[int32]pendingRequest{}})
	}
	return jobs
}

func (r *scenarioRun) startSession(ctx context.Context, pool string) (sessionDriver, error) {
	if r.options.API != nil {
		return r.startAPISession(ctx, pool)
	}
	return client.StartSession(ctx, client.SessionOptions{CoronaPort: r.options.CoronaPort, Name: r.namePrefix + "job", User: "bench", Pool: pool})
}

func (r *scenarioRun) measureJobs(ctx context.Context, jobs []*simulatedJob) Result {
	r.measurement.Store(newMeasurement())
	for _, job := range jobs {
		r.workers.Go(func() { r.cancelOnError(job.runWorkload(ctx)) })
	}
	slotCount := int64(r.NodeCount * r.CPUsPerNode)
	if r.Mode == ModeFill {
		expectedCount := min(slotCount, int64(r.SessionCount*r.RequestWindow))
		sampleUntil(ctx, fillTimeout, time.Millisecond, func() bool { return r.grantCount.Load() < expectedCount })
		if grantCount := r.grantCount.Load(); grantCount < expectedCount {
			r.cancel(fmt.Errorf("received %d of %d grants within %v; the manager must provide one MAP slot per CPU", grantCount, expectedCount, fillTimeout))
		}
		return r.measurement.Load().buildResult(r.Name)
	}

	sampleUntil(ctx, r.options.Warmup, samplePeriod, func() bool { return true })
	r.measurement.Store(newMeasurement())
	var grantCount, sampleCount int64
	sampleUntil(ctx, r.options.Duration, samplePeriod, func() bool {
		grantCount, sampleCount = grantCount+r.grantCount.Load(), sampleCount+1
		return true
	})
	result := r.measurement.Load().buildResult(r.Name)
	if r.TaskDuration > 0 {
		result.BusyPercent = 100 * float64(grantCount) / float64(max(sampleCount, 1)*slotCount)
	}
	return result
}

// sampleUntil calls sample once per period until it returns false or timeout expires.
func sampleUntil(ctx context.Context, timeout, period time.Duration, sample func() bool) {
	for deadline := time.Now().Add(timeout); ctx.Err() == nil && time.Now().Before(deadline) && sample(); {
		time.Sleep(period)
	}
}

func (r *scenarioRun) cleanUpCluster(ctx context.Context, jobs []*simulatedJob) error {
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	var cleanupErr error
	for _, job := range jobs {
		cleanupErr = cmp.Or(cleanupErr, job.session.End(ctx, model.SessionSuccessful))
	}
	ctx, r.cancel = context.WithCancelCause(ctx)
	r.withdrawNodes(ctx)
	cleanupErr = errors.Join(cleanupErr, context.Cause(ctx))
	r.cancel(errFinished)
	if cleanupErr != nil {
		return fmt.Errorf("cleaning up after %s: %w", r.Name, cleanupErr)
	}
	return nil
}
