package state_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/scheduler"
	"corona/conf"
	"corona/model"
	"corona/nodes"
)

func TestSlotsComeFromThePartitioning(t *testing.T) {
	f := newFixture(t, func(config *conf.Config) {
		config.Policy.Slots = map[int]map[string]int{1: {model.TypeMap: 2, model.TypeReduce: 1}, 8: {model.TypeMap: 5}}
	})
	f.addTracker("a1", 3, 0)
	f.addTracker("a2", 8, 0)
	client := f.startSession("p").addRequests(50, mapConstraints).addRequests(50, reduceConstraints)
	require.Equal(t, []int{11, 3}, []int{client.countGrants(model.TypeMap), client.countGrants(model.TypeReduce)}, "maps and reduces")

	f.reloadPolicy(func(config *conf.Config) {
		config.Policy.Slots = map[int]map[string]int{3: {model.TypeMap: 2, model.TypeReduce: 1}}
	})
	f.addTracker("a1", 3, 0)
	f.failOver()
	client.releaseRequests(client.listGrantsOn("a1")[:5]...)
	require.EqualValues(t, 2, f.Nodes.Find("a1").FindOffer(model.TypeMap).UsedSlots, "maps on the node with fewer slots")
	_, err := f.HandleNodeHeartbeat(newHeartbeat("a3", 4, 0), resolveRackByName)
	require.ErrorContains(t, err, "no row for 4 CPUs")
}

func TestLostNodeInEachDialect(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 3, 0)
	oldDialect, newDialect, released := f.startSession("p", withDialect2011).addRequests(1, mapConstraints),
		f.startSession("p").addRequests(1, mapConstraints), f.startSession("p").addRequests(1, mapConstraints)
	unrelated := f.startSession("p")
	released.releaseRequests(0)
	f.unresponsive["a1"] = true
	f.advanceClock(9 * time.Minute)
	require.EqualValues(t, 1, f.Nodes.Len(), "nodes")
	f.advanceClock(2 * time.Minute)
	require.Equal(t, [][]int32{{0}, nil}, [][]int32{oldDialect.revoked, newDialect.revoked}, "revocations")
	require.Equal(t, [][]string{nil, {"a1"}, {"a1"}, nil},
		[][]string{oldDialect.deadNodes, newDialect.deadNodes, released.deadNodes, unrelated.deadNodes}, "dead nodes")
	f.addTracker("a2", 3, 0)
	newDialect.nextID = 0
	newDialect.addRequests(1, mapConstraints) // a revoked id stays revoked until it is released
	require.Equal(t, []int{1, 0}, listGrantCounts(oldDialect, newDialect), "grants")
	newDialect.releaseRequests(0)
	newDialect.nextID = 0
	require.Len(t, newDialect.addRequests(1, mapConstraints).grants, 1, "grants")
}

// YARN-3535.
func TestNodeLostBeforeItsGrantIsSent(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 1, 0)
	client := f.startSession("p")
	client.ignoresEvents = true
	client.addRequests(1, mapConstraints)
	f.removeNode("a1")
	client.ignoresEvents = false
	f.addTracker("a2", 1, 0)
	require.Equal(t, "a2", client.grants[0], "granted node")
}

func TestPossiblySentGrantGetsRevocationEvent(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 1, 0)
	client := f.startSession("p", withDialect2011)
	client.ignoresEvents = true
	client.addRequests(1, mapConstraints)
	f.failOver()
	f.removeNode("a1")
	client.ignoresEvents = false
	f.runUntilIdle()
	require.Equal(t, []int32{0}, client.revoked, "revoked")
}

// Spark 48238.
func TestReleasedTwiceWhileItsGrantIsInFlight(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 1, 0)
	client := f.startSession("p")
	client.ignoresEvents = true
	client.addRequests(3, mapConstraints)
	client.releaseRequests(0, 0)
	client.releaseRequests(0)
	client.ignoresEvents = false
	f.runUntilIdle()
	require.Equal(t, []int32{1}, client.listGrantIDs(), "grants")
}

func TestUnacknowledgedOutboxIsBounded(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 1, 0)
	client := f.startSession("p")
	client.ignoresEvents = true
	for id := range int32(2000) {
		client.addRequests(1, mapConstraints).releaseRequests(id)
	}
	if size := cap(client.findSession().Outbox.Events); size > 16 {
		t.Fatalf("the outbox has capacity for %d events", size)
	}
}

// Nomad 1240.
func TestTwoNodesUnderOneName(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 2, 0)
	client, duplicate := f.startSession("p").addRequests(4, mapConstraints), newHeartbeat("a1", 2, 0)
	duplicate.Host = "a2"
	for range 3 {
		_, err := f.HandleNodeHeartbeat(duplicate, resolveRackByName)
		require.ErrorContains(t, err, "belongs to a live node at a1:7000")
		f.addTracker("a1", 2, 0)
	}
	require.Equal(t, "a2:7000", f.Nodes.Find("a1").ConflictingAddress, "conflict")
	require.Equal(t, []int{2, 0}, []int{len(client.grants), len(client.deadNodes)}, "grant and dead node counts")
}

// Ray 62858.
func TestIdleHeartbeatFreesNothing(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 8, 2048)
	client, idle := f.startSession("p").addRequests(8, newMapConstraints(1, 1024)), newHeartbeat("a1", 64, 1<<20)
	idle.FreeMemoryMB = 1 << 20
	f.sendHeartbeat(idle)
	require.Len(t, client.grants, 2, "grants")
}

func TestNodeBelowReserveIsUnschedulable(t *testing.T) {
	f := newFixture(t, func(config *conf.Config) { config.Nodes.ReservedDiskGB = 10 })
	heartbeat := newHeartbeat("a1", 2, 0)
	heartbeat.FreeDiskGB = 9
	f.sendHeartbeat(heartbeat)
	client := f.startSession("p").addRequests(1, mapConstraints)
	client.requirePendingReason(scheduler.ReasonNoSuitableNode, "1 short of memory or disk")
	heartbeat.FreeDiskGB = 10
	f.sendHeartbeat(heartbeat)
	require.Len(t, client.grants, 1, "grants")
}

func TestChangedServices(t *testing.T) {
	f := newFixture(t)
	heartbeat := newHeartbeat("a1", 1, 0)
	heartbeat.Services = []nodes.Service{{Type: model.TypeMap, AppInfo: "one"}, {Type: model.TypeReduce, AppInfo: "one"}}
	f.sendHeartbeat(heartbeat)
	client := f.startSession("p").addRequests(1, mapConstraints).addRequests(2, reduceConstraints)
	heartbeat.Services[1].AppInfo = "two"
	f.sendHeartbeat(heartbeat)
	require.Equal(t, []any{[]int32{0, 2}, []int32{1}, []string(nil)}, []any{client.listGrantIDs(), client.revoked, client.deadNodes},
		"grants, revoked and dead after one type changed")
	heartbeat.Services = []nodes.Service{{Type: model.TypeMap, AppInfo: "three"}}
	f.sendHeartbeat(heartbeat)
	require.Equal(t, []any{[]int32(nil), []string{"a1"}}, []any{client.listGrantIDs(), client.deadNodes}, "grants and dead after a restart")
	require.Len(t, f.Nodes.Find("a1").Offers, 1, "types")
}

// Nomad 12920.
func TestBlacklisting(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 2, 0)
	f.addTracker("a2", 1, 0)
	running := f.startSession("p").addRequests(1, mapConstraints, "a1")
	failureReports := []nodes.FailureReport{{Node: "unknown", FailedTasks: 99}}
	for range 100 {
		failureReports = append(failureReports, nodes.FailureReport{Node: "a2", FailedTasks: 99, FailedConnections: 99})
	}
	f.HandleNodeFeedback("ended", []string{model.TypeMap}, failureReports)
	for range 100 {
		f.HandleNodeFeedback(running.handle, []string{model.TypeMap}, failureReports)
	}
	require.Equal(t, nodes.FaultCounters{FailedConnections: 2, FailedTasks: 2}, f.Nodes.Find("a2").FindOffer(model.TypeMap).Faults, "reports against a2")
	for reports := 1; reports <= 21; reports++ {
		f.HandleNodeFeedback(f.startSession("p").handle, []string{model.TypeMap}, []nodes.FailureReport{{Node: "a1", FailedConnections: 2}})
		require.Equal(t, reports == 21, f.Nodes.Find("a1").FindOffer(model.TypeMap).Faults.BlacklistReason != "", "blacklisted")
	}
	f.failOver()
	client := f.startSession("p").addRequests(3, mapConstraints).addRequests(3, reduceConstraints)
	require.Equal(t, []int{1, 3, 1}, []int{client.countGrants(model.TypeMap), client.countGrants(model.TypeReduce), len(running.grants)},
		"maps, reduces and the old grant")
	client.requirePendingReason(scheduler.ReasonInsufficientResources, "1 blacklisted")
	f.SetFaults(f.Nodes.Find("a1").FindOffer(model.TypeMap), nodes.FaultCounters{})
	f.runUntilIdle()
	require.EqualValues(t, 2, client.countGrants(model.TypeMap), "maps once cleared")
}

func TestFeedbackResetsWhenNodeRejoins(t *testing.T) {
	f := newFixture(t)
	handle := f.startSession("p").handle
	for range 3 {
		f.addTracker("a1", 1, 0)
		f.HandleNodeFeedback(handle, []string{model.TypeMap}, []nodes.FailureReport{{Node: "a1", FailedTasks: 99}})
		require.EqualValues(t, 1, f.Nodes.Find("a1").FindOffer(model.TypeMap).Faults.FailedTasks, "reports")
		f.removeNode("a1")
	}
}

func TestHostLists(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 2, 0)
	client := f.startSession("p").addRequests(3, mapConstraints)
	f.reloadPolicy(func(config *conf.Config) { config.Policy.Hosts.Exclude = []string{"a1", "a2"} })
	f.addTracker("a1", 2, 0)
	_, err := f.HandleNodeHeartbeat(newHeartbeat("A2", 1, 0), resolveRackByName)
	if _, disallowed := errors.AsType[*model.DisallowedNodeError](err); !disallowed {
		t.Fatalf("expected a DisallowedNodeError, actual %v", err)
	}
	client.releaseRequests(0)
	require.Equal(t, []int32{1}, client.listGrantIDs(), "grants on an excluded node")
	f.reloadPolicy(func(config *conf.Config) { config.Policy.Hosts = conf.HostLists{} })
	require.Equal(t, []int32{1, 2}, client.listGrantIDs(), "grants once it is allowed again")
}

func TestRollingRestart(t *testing.T) {
	f := newFixture(t)
	f.addTrackers(3, 1, 0)
	client := f.startSession("p").addRequests(3, mapConstraints)
	listRestartedNodes := func() (names []string) {
		for _, name := range []string{"a0", "a1", "a2"} {
			if f.sendHeartbeat(newHeartbeat(name, 1, 0)) {
				names = append(names, name)
			}
		}
		return names
	}
	require.ErrorContains(t, f.RestartNodes(false, 0), "at least 1")
	require.NoError(f.t, f.RestartNodes(false, 2))
	require.Equal(t, []string{"a0", "a1"}, listRestartedNodes(), "the first batch")
	require.Equal(t, []string{"a0", "a1"}, client.deadNodes, "reported dead")
	f.failOver()
	require.Empty(t, listRestartedNodes(), "before the interval")
	f.advanceClock(31 * time.Minute)
	require.Equal(t, []string{"a2"}, listRestartedNodes(), "the second batch")

	legacy := newHeartbeat("b0", 1, 0)
	legacy.CannotRestart = true
	f.sendHeartbeat(legacy)
	require.NoError(f.t, f.RestartNodes(true, 9))
	require.False(t, f.sendHeartbeat(legacy) || f.Nodes.Find("b0") == nil, "a node with CannotRestart must be neither restarted nor removed")
}

// YARN-11682.
func TestFailoverResetsTimeouts(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 1, 0)
	client := f.startSession("p").addRequests(1, mapConstraints)
	f.unresponsive["a1"], f.unresponsive[client.handle] = true, true
	f.Now += 24 * time.Hour.Milliseconds()
	f.failOver()
	f.advanceClock(9 * time.Minute)
	require.Len(t, client.grants, 1, "grants")
}
