package state_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/scheduler"
	"corona/clustermanager/state"
	"corona/conf"
	"corona/model"
	"corona/sessions"
)

func TestFIFOPoolMatchesUpstream(t *testing.T) {
	for _, dialect := range []sessions.Dialect{sessions.DialectCorona2013, sessions.DialectCorona2011} {
		f := newFixture(t)
		f.addTrackers(100, 8, 0)
		var clients []*fakeClient
		for _, count := range []int{800, 600, 200, 200, 200} {
			client := f.startSession("p", func(options *state.SessionOptions) { options.Dialect = dialect })
			clients = append(clients, client.addRequests(count*3/4, mapConstraints).addRequests(count/4, reduceConstraints))
		}
		require.Equal(t, []int{0, 250, 150, 150, 150}, listPendingCounts(clients...), "pending")
		clients[0].endSession()
		require.Equal(t, []int{0, 0, 0, 100}, listPendingCounts(clients[1:]...), "pending after the first ends")
		clients[1].releaseRequests(clients[1].listGrantIDs()[:200]...)
		require.Equal(t, []int{0, 0, 0, 0}, listPendingCounts(clients[1:]...), "pending after a release")
		for node := range f.Nodes.All() {
			f.unresponsive[node.Name] = true
		}
		f.advanceClock(11 * time.Minute)
		expected := map[sessions.Dialect]int{sessions.DialectCorona2013: 0, sessions.DialectCorona2011: 200}[dialect]
		require.Equal(t, []int{0, expected}, []int{len(clients[4].grants), clients[4].countPending()}, "grant and pending counts with no node")
	}
}

func TestSchedulingOrder(t *testing.T) {
	withDeadline := func(value int64) func(*state.SessionOptions) {
		return func(options *state.SessionOptions) { options.Info.Deadline = value }
	}
	withHighPriority := func(options *state.SessionOptions) { options.Info.Priority = model.PriorityHigh }
	for name, test := range map[string]struct {
		options  []func(*conf.Config)
		start    func(f *fixture) []*fakeClient
		expected []int
	}{
		"weights": {
			[]func(*conf.Config){withPool("default.a", conf.Pool{Weight: 3})},
			func(f *fixture) []*fakeClient { return []*fakeClient{f.startSession("a"), f.startSession("b")} }, []int{30, 10},
		},
		"a group's weight": {
			[]func(*conf.Config){withPool("g", conf.Pool{Weight: 3})},
			func(f *fixture) []*fakeClient {
				return []*fakeClient{f.startSession("g.a"), f.startSession("g.b"), f.startSession("h.a")}
			}, []int{15, 15, 10},
		},
		"a minimum comes before weight and priority": {
			[]func(*conf.Config){withPool("default.a", conf.Pool{Min: newSlotQuota(model.TypeMap, 25)}),
				withPool("default.b", conf.Pool{Weight: 100, Priority: 1})},
			func(f *fixture) []*fakeClient { return []*fakeClient{f.startSession("a"), f.startSession("b")} }, []int{25, 15},
		},
		"fair sessions": {
			[]func(*conf.Config){withPool("default.a", conf.Pool{Mode: conf.ModeFair})},
			func(f *fixture) []*fakeClient { return []*fakeClient{f.startSession("a"), f.startSession("a")} }, []int{20, 20},
		},
		"an earlier deadline, but not before a higher priority": {
			[]func(*conf.Config){withPool("default.a", conf.Pool{Mode: conf.ModeDeadline})},
			func(f *fixture) []*fakeClient {
				return []*fakeClient{f.startSession("a", withDeadline(2)), f.startSession("a", withDeadline(1)),
					f.startSession("a", withDeadline(9), withHighPriority)}
			}, []int{0, 10, 30},
		},
		"pools four deep": {
			[]func(*conf.Config){withPool("g.a.x.one", conf.Pool{}), withPool("g.a.x.two", conf.Pool{}), withPool("g.a.y", conf.Pool{})},
			func(f *fixture) []*fakeClient {
				return []*fakeClient{f.startSession("g.a.x.one"), f.startSession("g.a.x.two"), f.startSession("g.a.y"), f.startSession("g.b")}
			}, []int{5, 5, 10, 20},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, test.options...)
			clients := test.start(f)
			for _, client := range clients {
				client.addRequests(30, mapConstraints)
			}
			f.addTrackers(5, 8, 0)
			require.Equal(t, test.expected, listGrantCounts(clients...), "grants")
		})
	}
}

func TestRaisedPriorityTakesEffect(t *testing.T) {
	f := newFixture(t)
	first, second := f.startSession("p").addRequests(2, mapConstraints), f.startSession("p").addRequests(2, mapConstraints)
	require.NoError(f.t, f.UpdateSession(second.findSession(), sessions.Info{Name: "urgent", Priority: model.PriorityVeryHigh, Pool: "other"}))
	f.addTracker("a1", 2, 0)
	require.Equal(t, []int{0, 2}, listGrantCounts(first, second), "grants")
	require.Equal(t, "urgent default.p", second.findSession().Name+" "+second.findSession().Pool, "name and pool")
	first.requirePendingReason(scheduler.ReasonInsufficientResources, "next in line; no room on 1 suitable node")
	f.startSession("p").addRequests(1, mapConstraints).requirePendingReason(scheduler.ReasonSessionsAhead, "1 waiting session ahead")
}

func TestRequestPriorityWithinASession(t *testing.T) {
	f := newFixture(t)
	client := f.startSession("p").addRequests(2, mapConstraints).addRequests(1, sessions.Constraints{Type: model.TypeMap, Priority: 1})
	f.addTracker("a1", 2, 0)
	require.Equal(t, []int32{0, 2}, client.listGrantIDs(), "granted")
}

func TestAncestorMaximumIsEnforced(t *testing.T) {
	f := newFixture(t, withPool("g", conf.Pool{Max: newSlotQuota(model.TypeMap, 6)}))
	clientA, clientB := f.startSession("g.a").addRequests(9, mapConstraints), f.startSession("g.b").addRequests(9, mapConstraints)
	f.addTracker("a1", 20, 0)
	require.Equal(t, []int{3, 3}, listGrantCounts(clientA, clientB), "grants")
	clientA.requirePendingReason(scheduler.ReasonPoolMaximum, "pool g uses 6 slots, and its maximum is 6 slots")
	clientA.endSession()
	require.Len(t, clientB.grants, 6, "grants")
	f.reloadPolicy(withPool("g", conf.Pool{Max: newSlotQuota(model.TypeMap, 8)}))
	require.Len(t, clientB.grants, 8, "grants after a reload")
}

func TestPercentagesFollowTheCluster(t *testing.T) {
	f := newFixture(t, withPool("default.p", conf.Pool{Max: map[string]conf.Quota{model.TypeMap: {Percent: 25}}}))
	client := f.startSession("p").addRequests(50, mapConstraints)
	f.addTracker("a1", 20, 0)
	require.Len(t, client.grants, 5, "grants")
	f.addTracker("a2", 20, 0)
	require.Len(t, client.grants, 10, "grants in a larger cluster")
}

func TestUserLimit(t *testing.T) {
	f := newFixture(t, withPool("g", conf.Pool{Max: newSlotQuota(model.TypeMap, 10), UserMax: map[string]conf.Quota{model.TypeMap: {Percent: 40}}}))
	f.addTracker("a1", 20, 0)
	first, second, bob := f.startSession("g.a").addRequests(3, mapConstraints), f.startSession("g.b").addRequests(9, mapConstraints),
		f.startSession("g.b", withUser("bob")).addRequests(9, mapConstraints)
	require.Equal(t, []int{3, 1, 4}, listGrantCounts(first, second, bob), "grants")
	second.requirePendingReason(scheduler.ReasonUserLimit, "user alice in pool g uses 4 slots, and its maximum is 4 slots")
	require.EqualValues(t, 0, f.Scheduler.ComputeHeadroom(bob.findSession(), model.TypeMap).CPUs, "headroom")
	first.endSession()
	require.Equal(t, []int{4, 4}, listGrantCounts(second, bob), "grants")
}

func TestLimitOnRunningSessions(t *testing.T) {
	f := newFixture(t, withPool("g", conf.Pool{MaxSessions: 2}))
	f.addTracker("a1", 20, 0)
	var clients []*fakeClient
	for _, name := range []string{"g.a", "g.b", "g.a", "g.b"} {
		clients = append(clients, f.startSession(name).addRequests(1, mapConstraints))
	}
	f.failOver()
	require.Equal(t, []int{1, 1, 0, 0}, listGrantCounts(clients...), "grants")
	clients[2].requirePendingReason(scheduler.ReasonSessionLimit, "pool g runs 2 of at most 2 sessions")
	clients[1].endSession()
	require.Equal(t, []int{1, 0, 1, 0}, listGrantCounts(clients...), "grants")
}

func newContainerConstraints(cpus, memoryMB, gpus int64) sessions.Constraints {
	return sessions.Constraints{Type: model.TypeContainer,
		Size: model.Resources{CPUs: cpus, MemoryMB: memoryMB, Named: model.NewNamedResources(map[string]int64{"gpu": gpus})}}
}

// The worked example of Ghodsi et al., "Dominant Resource Fairness".
func TestDominantResourceFairness(t *testing.T) {
	f := newFixture(t)
	clientA, clientB := f.startSession("a", withToken).addRequests(9, newContainerConstraints(1, 4096, 0)),
		f.startSession("b", withToken).addRequests(9, newContainerConstraints(3, 1024, 0))
	f.addAgentNode("a1", newContainerConstraints(9, 18*1024, 0).Size)
	require.Equal(t, []int{3, 2}, listGrantCounts(clientA, clientB), "containers")
}

func TestNamedResourcesLabelsAndPins(t *testing.T) {
	f := newFixture(t)
	f.addAgentNode("a1", newContainerConstraints(8, 8192, 0).Size, "ssd")
	f.addAgentNode("a2", newContainerConstraints(8, 8192, 2).Size)
	f.addAgentNode("a3", newContainerConstraints(2, 8192, 0).Size)
	gpus := f.startSession("p", withToken).addRequests(3, newContainerConstraints(1, 0, 1))
	require.Equal(t, gpus.listGrantIDs(), gpus.listGrantsOn("a2"), "GPU grants")
	require.Len(t, gpus.grants, 2, "GPU grant count")

	labelled, pinned := newContainerConstraints(1, 0, 0), newContainerConstraints(1, 0, 0)
	labelled.Labels, pinned.OnlyHosts = []string{"ssd"}, []string{"A3"}
	require.Equal(t, []string{"a1"}, f.startSession("p", withToken).addRequests(3, labelled).listNodes(), "labelled")
	client := f.startSession("p", withToken).addRequests(3, pinned)
	require.Equal(t, client.listGrantIDs(), client.listGrantsOn("a3"), "pinned")
	client.requirePendingReason(scheduler.ReasonInsufficientResources, "2 not among its hosts")
	client.releaseRequests(0)
	require.Equal(t, []int32{1, 2}, client.listGrantsOn("a3"), "pinned, after a release")
}

func TestMemoryIsSharedAcrossTypes(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 16, 8192)
	reduces := f.startSession("p").addRequests(2, sessions.Constraints{Type: model.TypeReduce, Size: model.Resources{MemoryMB: 3000}})
	maps := f.startSession("p").addRequests(2, newMapConstraints(1, 2000))
	require.Equal(t, []int{2, 1}, listGrantCounts(reduces, maps), "grants")
	reduces.releaseRequests(0)
	require.Len(t, maps.grants, 2, "maps")
}

func TestSumsDoNotOverflow(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 100, 1<<31-1)
	require.EqualValues(t, 1, len(f.startSession("p").addRequests(100, newMapConstraints(1, 1<<30)).grants), "grants")
}

func TestRequestThatFitsNoNodeBlocksNothing(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 4, 8192)
	huge := f.startSession("p").addRequests(1, newMapConstraints(1, 9000)).addRequests(1, mapConstraints)
	later := f.startSession("p").addRequests(5, mapConstraints)
	require.Equal(t, []int{1, 3}, listGrantCounts(huge, later), "grants")
	require.Empty(t, f.listReservedNodes(), "reserved")
	huge.requirePendingReason(scheduler.ReasonNoSuitableNode, "1 too small (the nearest has 4 slots, 8192 MiB)")
	f.addTracker("a2", 1, 16384)
	require.Equal(t, "a2", huge.grants[0], "granted node")
}
