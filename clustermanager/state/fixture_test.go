package state_test

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/state"
	"corona/conf"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

const startTime = 1_800_000_000_000

// fixture drives a leader's state as the event loop does, and replicates its records to a follower. It checks the
// invariants of both after every step. On cleanup it checks that they equal a restored snapshot, and that ending every
// session frees all resources.
type fixture struct {
	*state.State
	t            testing.TB
	config       conf.Config
	follower     *state.State
	clients      []*fakeClient
	unresponsive map[string]bool // names of nodes and handles of sessions that send no heartbeats

	activeSnapshot struct {
		state    *state.State
		capture  *state.Snapshot
		expected []byte
	}
}

func newFixture(t testing.TB, options ...func(*conf.Config)) *fixture {
	config := conf.Default()
	config.Policy.Pools = map[string]conf.Pool{}
	config.Policy.Slots = map[int]map[string]int{1: {model.TypeMap: 1, model.TypeReduce: 1}}
	for _, option := range options {
		option(&config)
	}
	f := &fixture{State: state.New(config), t: t, config: config, follower: state.New(config), unresponsive: map[string]bool{}}
	f.Now = startTime
	f.BecomeLeader()
	f.SetPolicy(config.Policy)
	t.Cleanup(f.checkFinalState)
	return f
}

func withPool(path string, settings conf.Pool) func(*conf.Config) {
	return func(config *conf.Config) { config.Policy.Pools[path] = settings }
}

func newSlotQuota(resourceType string, count int64) map[string]conf.Quota {
	return map[string]conf.Quota{resourceType: {Counts: map[string]int64{conf.CPUs: count}}}
}

func withFastPreemption(config *conf.Config) {
	rules := &config.Policy.Preemption
	rules.AfterMinimum, rules.AfterShare, rules.MinimumInterval = 200*time.Millisecond, 200*time.Millisecond, 100*time.Millisecond
}

func withLocalityWaits(node, rack time.Duration) func(*conf.Config) {
	return func(config *conf.Config) {
		config.Policy.Locality = map[string]conf.LocalityWait{model.TypeMap: {Node: node, Rack: rack}}
	}
}

// resolveRackByName maps host "a1" to rack "a". A name that starts with a digit has no rack.
func resolveRackByName(host string) (string, bool) {
	if host[0] <= '9' {
		return "", true
	}
	return host[:1], true
}

func newHeartbeat(name string, cpus int, memoryMB int64) *nodes.Heartbeat {
	return &nodes.Heartbeat{
		NodeIdentity: model.NodeIdentity{Name: name, Host: name, Port: 7000}, CPUs: cpus, MemoryMB: memoryMB,
		FreeMemoryMB: model.UnknownAmount, FreeDiskGB: model.UnknownAmount, AppInfo: "info",
	}
}

func (f *fixture) sendHeartbeat(heartbeat *nodes.Heartbeat) bool {
	f.t.Helper()
	restart, err := f.HandleNodeHeartbeat(heartbeat, resolveRackByName)
	require.NoError(f.t, err)
	f.runUntilIdle()
	return restart
}

func (f *fixture) addTracker(name string, cpus int, memoryMB int64) {
	f.sendHeartbeat(newHeartbeat(name, cpus, memoryMB))
}

// addTrackers registers count nodes, ten per rack, before it runs the scheduler.
func (f *fixture) addTrackers(count, cpus int, memoryMB int64) {
	for i := range count {
		_, err := f.HandleNodeHeartbeat(newHeartbeat(fmt.Sprintf("%c%d", 'a'+i/10, i%10), cpus, memoryMB), resolveRackByName)
		require.NoError(f.t, err)
	}
	f.runUntilIdle()
}

func (f *fixture) addAgentNode(name string, size model.Resources, labels ...string) {
	f.t.Helper()
	node, err := f.RegisterNode(nodes.Spec{
		NodeIdentity: model.NodeIdentity{Name: name, Host: name}, CPUs: int(size.CPUs), MemoryMB: size.MemoryMB, Named: size.Named,
		Labels: labels, Agent: true,
	}, resolveRackByName)
	require.NoError(f.t, err)
	f.SetOffer(node, nodes.Service{Type: model.TypeContainer}, size.CPUs)
	f.runUntilIdle()
}

func (f *fixture) removeNode(name string) {
	f.RemoveNode(f.Nodes.Find(name), sessions.ReasonNodeLost)
	f.runUntilIdle()
}

func (f *fixture) reloadPolicy(modify func(*conf.Config)) {
	config := f.config
	config.Policy = *f.Policy
	config.Policy.Pools = map[string]conf.Pool{}
	maps.Copy(config.Policy.Pools, f.Policy.Pools)
	modify(&config)
	f.SetPolicy(config.Policy)
	f.runUntilIdle()
}

func (f *fixture) runUntilIdle() {
	f.t.Helper()
	for runCount := 0; f.RunScheduler(); runCount++ {
		if runCount == 100 {
			f.t.Fatal("the scheduler did not converge in 100 runs")
		}
	}
	for _, client := range f.clients {
		client.receiveEvents()
	}
	f.replicateEntries()
	if violations := append(f.CheckInvariants(), f.follower.CheckInvariants()...); len(violations) > 0 {
		f.t.Fatal(strings.Join(violations, "\n"))
	}
	f.restartSnapshot()
}

// restartSnapshot keeps a snapshot in progress during every change, alternating between leader and follower. Each
// snapshot must contain the state from when it began.
func (f *fixture) restartSnapshot() {
	f.t.Helper()
	active, next := &f.activeSnapshot, f.State
	if active.state != nil && !bytes.Equal(finishSnapshot(f.t, active.state, active.capture), active.expected) {
		f.t.Fatal("a snapshot contains changes made after BeginSnapshot")
	}
	if active.state == f.State {
		next = f.follower
	}
	active.state, active.expected, active.capture = next, captureSnapshot(f.t, next), next.BeginSnapshot()
}

func (f *fixture) replicateEntries() {
	f.t.Helper()
	f.DrainDirtySessions()
	for _, entry := range f.DrainEntries() {
		require.NoError(f.t, f.follower.ApplyEntry(entry))
	}
}

// advanceClock advances Now by duration, with heartbeats from every node and session that is not in unresponsive.
func (f *fixture) advanceClock(duration time.Duration) {
	f.t.Helper()
	step := max(100, duration.Milliseconds()/50)
	for end := f.Now + duration.Milliseconds(); f.Now < end; {
		f.Now += step
		for node := range f.Nodes.All() {
			if !f.unresponsive[node.Name] {
				node.HeartbeatState.LastHeartbeatAt.Store(f.Now)
			}
		}
		for session := range f.Sessions.All() {
			if !f.unresponsive[session.Handle] {
				session.LastHeartbeatAt = f.Now
			}
		}
		f.Tick()
		f.runUntilIdle()
	}
}

func captureSnapshot(t testing.TB, s *state.State) []byte {
	return finishSnapshot(t, s, s.BeginSnapshot())
}

func finishSnapshot(t testing.TB, s *state.State, snapshot *state.Snapshot) []byte {
	for s.AdvanceSnapshots() {
		continue
	}
	var encoded bytes.Buffer
	if _, err := snapshot.WriteTo(&encoded); err != nil {
		t.Fatal(err)
	}
	return encoded.Bytes()
}

// failOver replaces the leader with its follower, and the follower with a restored snapshot.
func (f *fixture) failOver() {
	f.t.Helper()
	f.replicateEntries()
	encoded := captureSnapshot(f.t, f.State)
	restored, err := state.RestoreSnapshot(f.config, bytes.NewReader(encoded))
	require.NoError(f.t, err)
	if !bytes.Equal(encoded, captureSnapshot(f.t, f.follower)) {
		f.t.Fatal("the follower's state differs from the leader's")
	}
	if !bytes.Equal(encoded, captureSnapshot(f.t, restored)) {
		f.t.Fatal("a restored snapshot differs from the leader's state")
	}
	f.follower.Now = f.Now
	f.State, f.follower = f.follower, restored
	f.BecomeLeader()
	f.runUntilIdle()
}

func (f *fixture) checkFinalState() {
	if f.t.Failed() {
		return
	}
	f.failOver()
	for _, session := range f.Sessions.ListBySerial() {
		require.NoError(f.t, f.EndSession(session, model.SessionSuccessful, ""))
	}
	f.runUntilIdle()
	for _, typeStats := range f.Scheduler.ListResourceTypeStats() {
		if !typeStats.Allocated.IsZero() || typeStats.Reservations > 0 {
			f.t.Errorf("after all sessions ended, %s has %s allocated and %d reservations", typeStats.Type, typeStats.Allocated, typeStats.Reservations)
		}
	}
	hosts := map[*nodes.Host]bool{}
	for node := range f.Nodes.All() {
		hosts[node.HostEntry] = true
	}
	if f.Nodes.Hosts.Len() != len(hosts) || f.Sessions.RequestCount() != 0 {
		f.t.Errorf("%d hosts remain, expected %d; %d requests remain, expected 0", f.Nodes.Hosts.Len(), len(hosts), f.Sessions.RequestCount())
	}
}

func (f *fixture) listReservedNodes() (names []string) {
	for node := range f.Nodes.All() {
		if session, _ := f.Scheduler.GetReservation(node); session != nil {
			names = append(names, node.Name)
		}
	}
	return names
}
