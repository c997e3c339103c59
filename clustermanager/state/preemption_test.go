package state_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/state"
	"corona/conf"
	"corona/model"
	"corona/sessions"
)

func TestPreemptionMatchesUpstream(t *testing.T) {
	startMapReduceSession := func(f *fixture, name string, count int) *fakeClient {
		return f.startSession(name).addRequests(count, mapConstraints).addRequests(count, reduceConstraints)
	}
	t.Run("for a minimum", func(t *testing.T) {
		f := newFixture(t, withPool("default.b", conf.Pool{Min: newSlotQuota(model.TypeMap, 60)}), func(config *conf.Config) {
			config.Policy.Preemption.AfterMinimum = 200 * time.Millisecond
		})
		f.addTrackers(10, 8, 0)
		clientA, clientB := startMapReduceSession(f, "a", 800), startMapReduceSession(f, "b", 100)
		f.advanceClock(3 * time.Second)
		require.Equal(t, []int{20, 60, 80, 0},
			[]int{clientA.countGrants(model.TypeMap), clientB.countGrants(model.TypeMap), clientA.countGrants(model.TypeReduce),
				clientB.countGrants(model.TypeReduce)}, "maps and reduces")
		require.EqualValues(t, 720, clientA.findSession().Usages[0].PendingCount, "pending maps")
		require.Equal(t, sessions.RevocationCause{Reason: sessions.ReasonPreempted, ForSession: clientB.handle, ForPool: "default.b"},
			clientA.findSession().Revocations[0].RevocationCause, "revocation cause")
		require.Equal(t, []int32{79, 78}, clientA.revoked[:2], "the newest grants are revoked first")
	})
	t.Run("for a share", func(t *testing.T) {
		f := newFixture(t, withFastPreemption, func(config *conf.Config) { config.Policy.Preemption.ShareRatio = 0.5 })
		f.addTrackers(10, 8, 0)
		clientA, clientB := startMapReduceSession(f, "a", 800), startMapReduceSession(f, "b", 100)
		f.advanceClock(time.Second)
		require.Equal(t, []int{80, 80}, listGrantCounts(clientA, clientB), "grants")
	})
	t.Run("for three pools", func(t *testing.T) {
		f := newFixture(t, withFastPreemption, func(config *conf.Config) { config.Policy.Preemption.ShareRatio = 0.75 })
		f.addTrackers(8, 8, 0)
		var clients []*fakeClient
		for _, name := range []string{"a", "b", "c", "d"} {
			clients = append(clients, f.startSession(name).addRequests(64, mapConstraints))
		}
		f.advanceClock(time.Second)
		require.Equal(t, []int{16, 16, 16, 16}, listGrantCounts(clients...), "grants")
	})
}

func TestPreemptionWaitsForStarvationTimeout(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 10, 0)
	clientA := f.startSession("a").addRequests(10, mapConstraints)
	f.advanceClock(time.Hour) // the grants exceed the first round's age limit, and a new pool's starvation timer must start at zero
	clientB := f.startSession("b").addRequests(5, mapConstraints)
	f.advanceClock(4 * time.Minute)
	require.Equal(t, []int{10, 0}, listGrantCounts(clientA, clientB), "grants")
	f.advanceClock(2 * time.Minute)
	require.Equal(t, []int{5, 5}, listGrantCounts(clientA, clientB), "grants")
}

func TestGrantsThatAreNeverPreempted(t *testing.T) {
	withNoPreempt := func(options *state.SessionOptions) { options.Info.NoPreempt = true }
	for name, test := range map[string]struct {
		option               func(*conf.Config)
		start                func(*state.SessionOptions)
		resourceType         string
		expectedRevokedCount int
	}{
		"a protected group":          {withPool("g", conf.Pool{Protected: true}), withUser("alice"), model.TypeMap, 0},
		"noPreempt":                  {withFastPreemption, withNoPreempt, model.TypeMap, 0},
		"noPreempt, where forbidden": {withPool("g.a", conf.Pool{ForbidNoPreempt: true}), withNoPreempt, model.TypeMap, 2},
		"job trackers": {func(config *conf.Config) { config.Policy.Slots[1][model.TypeJobTracker] = 1 }, withUser("alice"),
			model.TypeJobTracker, 0},
		"too old for every round": {func(config *conf.Config) {
			config.Policy.Preemption.MaxVictimAge, config.Policy.Preemption.Rounds = 50*time.Millisecond, 2
		}, withUser("alice"), model.TypeMap, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, withFastPreemption, test.option)
			f.addTracker("a1", 4, 0)
			clientA := f.startSession("g.a", test.start).addRequests(4, sessions.Constraints{Type: test.resourceType})
			f.startSession("h.b").addRequests(4, sessions.Constraints{Type: test.resourceType})
			f.advanceClock(2 * time.Second)
			require.Len(t, clientA.revoked, test.expectedRevokedCount, "revoked")
		})
	}
}

// YARN-3405.
func TestPreemptionStaysWithinTheGroup(t *testing.T) {
	f := newFixture(t, withFastPreemption)
	f.addTrackers(10, 10, 0)
	clientA, clientX := f.startSession("g.a").addRequests(50, mapConstraints), f.startSession("h.x").addRequests(50, mapConstraints)
	clientB := f.startSession("g.b").addRequests(25, mapConstraints)
	f.advanceClock(2 * time.Second)
	require.Equal(t, []int{25, 25, 50}, listGrantCounts(clientA, clientB, clientX), "grants")
}

// YARN-3627.
func TestPreemptionUnderAGroupsMaximum(t *testing.T) {
	f := newFixture(t, withFastPreemption, withPool("g", conf.Pool{Max: newSlotQuota(model.TypeMap, 4)}))
	f.addTracker("a1", 10, 0)
	clientA, clientB := f.startSession("g.a").addRequests(9, mapConstraints), f.startSession("g.b").addRequests(2, mapConstraints)
	f.advanceClock(2 * time.Second)
	require.Equal(t, []int{2, 2}, listGrantCounts(clientA, clientB), "grants")
}

// Kueue 3779. A 2011 session's revoked requests are requeued automatically.
func TestPreemptedResourcesGoToStarvedPool(t *testing.T) {
	f := newFixture(t, withFastPreemption)
	f.addTracker("a1", 10, 0)
	clientA, clientB := f.startSession("a", withDialect2011).addRequests(10, mapConstraints), f.startSession("b").addRequests(5, mapConstraints)
	f.advanceClock(5 * time.Second)
	require.Equal(t, []int{5, 5, 5}, []int{len(clientA.grants), len(clientB.grants), len(clientA.revoked)}, "grant and revocation counts")
}

// Kueue 6774 and YARN-1458. Policy.Validate rejects weights outside this range.
func TestExtremeWeightsConverge(t *testing.T) {
	f := newFixture(t, withFastPreemption, withPool("default.a", conf.Pool{Weight: 1e-6}), withPool("default.b", conf.Pool{Weight: 1e6}))
	f.addTracker("a1", 10, 0)
	clientA, clientB := f.startSession("a", withDialect2011).addRequests(10, mapConstraints),
		f.startSession("b", withDialect2011).addRequests(6, mapConstraints)
	f.advanceClock(5 * time.Second)
	require.Equal(t, []int{4, 6, 6, 0}, []int{len(clientA.grants), len(clientB.grants), len(clientA.revoked), len(clientB.revoked)},
		"grant and revocation counts")
	policy := *f.Policy
	policy.Pools = map[string]conf.Pool{"default.a": {Weight: 1e300}}
	require.ErrorContains(t, policy.Validate(), "weight")
}

// YUNIKORN-3492.
func TestPreemptionNeverBreaksAMinimum(t *testing.T) {
	f := newFixture(t, withFastPreemption, withPool("default.a", conf.Pool{Min: newSlotQuota(model.TypeMap, 10)}),
		withPool("default.b", conf.Pool{Min: newSlotQuota(model.TypeMap, 2)}))
	f.addTracker("a1", 12, 0)
	clientA, clientB := f.startSession("a").addRequests(3, newMapConstraints(4, 0)), f.startSession("b").addRequests(9, mapConstraints)
	f.advanceClock(2 * time.Second)
	require.Equal(t, []int{3, 0}, listGrantCounts(clientA, clientB), "grants")
}

// YUNIKORN-3510.
func TestVictimRemovedDuringPreemption(t *testing.T) {
	for _, removeVictim := range []func(*fixture, *fakeClient){func(f *fixture, _ *fakeClient) { f.removeNode("a1") },
		func(_ *fixture, client *fakeClient) { client.endSession() }} {
		f := newFixture(t, withFastPreemption)
		f.addTracker("a1", 4, 0)
		victim := f.startSession("a").addRequests(4, mapConstraints)
		victim.ignoresEvents = true
		clientB := f.startSession("b").addRequests(2, mapConstraints)
		f.advanceClock(time.Second)
		removeVictim(f, victim)
		clientB.endSession()
		f.addTracker("a1", 4, 0)
		clientC, clientD := f.startSession("c").addRequests(4, mapConstraints), f.startSession("d").addRequests(2, mapConstraints)
		f.advanceClock(2 * time.Second)
		if victim.findSession() != nil {
			victim.endSession()
		}
		require.Equal(t, []int{2, 2}, listGrantCounts(clientC, clientD), "grants")
	}
}

func TestOnlyNecessaryVictimsArePreempted(t *testing.T) {
	f := newFixture(t, withFastPreemption)
	f.addTrackers(4, 4, 0)
	f.addTracker("b1", 3, 0)
	clientA := f.startSession("a").addRequests(19, mapConstraints)
	clientB := f.startSession("b").addRequests(1, newMapConstraints(4, 0)).addRequests(1, newMapConstraints(5, 0))
	f.advanceClock(2 * time.Second)
	require.Len(t, clientA.revoked, 4, "revoked")
	require.Empty(t, clientA.listGrantsOn(clientB.grants[0]), "remaining grants on its node")
}

func TestGangPreemptionIsAtomic(t *testing.T) {
	f := newFixture(t, withFastPreemption)
	f.addTrackers(2, 4, 0)
	clientA, tooLarge := f.startSession("a").addRequests(8, mapConstraints), f.startSession("b").addRequests(6, newGangConstraints("g", 1))
	f.advanceClock(2 * time.Second)
	require.Equal(t, []int{8, 0}, listGrantCounts(clientA, tooLarge), "a gang above its share")
	tooLarge.releaseRequests(4, 5)
	f.advanceClock(2 * time.Second)
	require.Equal(t, []int{4, 4}, listGrantCounts(clientA, tooLarge), "a gang within it")
}

func TestManySmallSessionsCanBePreempted(t *testing.T) {
	f := newFixture(t, withFastPreemption, withPool("default.a", conf.Pool{Mode: conf.ModeFair}))
	f.addTracker("a1", 10, 0)
	for range 10 {
		f.startSession("a").addRequests(1, mapConstraints)
	}
	clientB := f.startSession("b").addRequests(10, mapConstraints)
	f.advanceClock(2 * time.Second)
	require.Len(t, clientB.grants, 5, "grants")
}

// Volcano 5091.
func TestRemovedPoolDrains(t *testing.T) {
	f := newFixture(t, withPool("g.a", conf.Pool{Max: newSlotQuota(model.TypeMap, 3)}), func(config *conf.Config) { config.Policy.ConfiguredPoolsOnly = true })
	f.addTracker("a1", 3, 0)
	client := f.startSession("g.a").addRequests(3, mapConstraints)
	f.reloadPolicy(func(config *conf.Config) { clear(config.Policy.Pools) })
	f.advanceClock(time.Second)
	require.Len(t, client.grants, 3, "grants")
	_, err := f.StartSession(state.SessionOptions{Info: sessions.Info{Pool: "g.a"}})
	require.ErrorContains(t, err, "not configured")
	client.releaseRequests(0, 1, 2)
	client.endSession()
	require.Empty(t, f.Scheduler.ListPoolStats(), "pools")
}

func TestPlanShowsSharesAndVictims(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 20, 0)
	clientA, clientB := f.startSession("a").addRequests(10, mapConstraints), f.startSession("b").addRequests(30, mapConstraints)
	clientA.addRequests(20, mapConstraints)
	copied, err := state.RestoreSnapshot(f.config, bytes.NewReader(captureSnapshot(t, f.State)))
	require.NoError(f.t, err)
	policy := *f.Policy
	policy.Pools = map[string]conf.Pool{"default.a": {Min: newSlotQuota(model.TypeMap, 16)}}
	plan := copied.PlanPolicy(policy)
	require.Equal(t, []model.PoolChange{
		{Pool: "default.a", Type: model.TypeMap, ShareBefore: 10, ShareAfter: 16, AllocatedBefore: 10, AllocatedAfter: 16},
		{Pool: "default.b", Type: model.TypeMap, ShareBefore: 10, ShareAfter: 4, AllocatedBefore: 10, AllocatedAfter: 4},
	}, plan.Pools[1:], "pools")
	require.Equal(t, []model.PlannedPreemption{
		{Session: clientB.handle, Name: "job", User: "alice", Pool: "default.b", Type: model.TypeMap, GrantCount: 6, ForPools: []string{"default.a"}},
	}, plan.Preempted, "preempted")
}
