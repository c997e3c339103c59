package state_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/scheduler"
	"corona/model"
	"corona/sessions"
)

func TestLocalityFallbackOrder(t *testing.T) {
	f := newFixture(t)
	f.addTrackers(20, 8, 0)
	client := f.startSession("p").addRequests(8, mapConstraints, "B3")
	require.Equal(t, []string{"b3"}, client.listNodes(), "first")
	client.addRequests(8, mapConstraints, "b3")
	for id := range int32(8) {
		require.Equal(t, "b", client.grants[8+id][:1], "rack of the fallback grant")
	}
	client.releaseRequests(client.listGrantsOn("b3")...)
	require.Len(t, client.addRequests(8, mapConstraints, "b3").listGrantsOn("b3"), 8, "grants on the host after the release")
	client.addRequests(65, mapConstraints, "b3")
	require.Equal(t, [4]int64{16, 72, 1, 0}, client.findSession().Usages[0].GrantsByLocality, "by locality")
}

func TestLoadIsSpread(t *testing.T) {
	f := newFixture(t)
	f.addTrackers(10, 8, 0)
	require.Len(t, f.startSession("p").addRequests(10, reduceConstraints).listNodes(), 10, "nodes used")
}

func TestBothLocalityWaitsApply(t *testing.T) {
	f := newFixture(t, withLocalityWaits(time.Second, 2*time.Second))
	for _, name := range []string{"a1", "a2", "b1"} {
		f.addTracker(name, 1, 0)
	}
	client := f.startSession("p").addRequests(1, mapConstraints, "a1")
	f.advanceClock(5 * time.Second) // with nothing pending, no timer runs
	client.addRequests(2, mapConstraints, "a1")
	f.advanceClock(900 * time.Millisecond)
	client.requirePendingReason(scheduler.ReasonLocalityWait, "preferred host for another 100ms")
	f.advanceClock(100 * time.Millisecond)
	require.Equal(t, []string{"a1", "a2"}, client.listNodes(), "after the node wait")
	f.advanceClock(1900 * time.Millisecond)
	client.requirePendingReason(scheduler.ReasonLocalityWait, "preferred rack")
	f.advanceClock(100 * time.Millisecond)
	require.Equal(t, []string{"a1", "a2", "b1"}, client.listNodes(), "after the rack wait")
}

func TestLocalityWaitDoesNotBlockOtherRequests(t *testing.T) {
	f := newFixture(t, withLocalityWaits(time.Minute, time.Minute))
	f.addTracker("a1", 1, 0)
	f.addTracker("b1", 2, 0)
	client := f.startSession("p").addRequests(2, mapConstraints, "a1").addRequests(1, mapConstraints)
	later := f.startSession("p").addRequests(1, mapConstraints)
	require.Equal(t, []int{2, 1}, listGrantCounts(client, later), "grants")
	client.releaseRequests(0)
	require.Equal(t, "a1", client.grants[1], "the freed slot")
}

func TestFreedSlotFindsTheRequestThatPrefersIt(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Minute} {
		f := newFixture(t, withLocalityWaits(wait, wait))
		f.addTrackers(50, 1, 0)
		owner, client := f.startSession("p").addRequests(50, mapConstraints), f.startSession("p")
		for i := range 50 {
			client.addRequests(1, mapConstraints, fmt.Sprintf("%c%d", 'a'+i/10, i%10))
		}
		for _, i := range []int32{37, 49, 3} {
			node := fmt.Sprintf("%c%d", 'a'+i/10, i%10)
			owner.releaseRequests(owner.listGrantsOn(node)...)
			require.Equal(t, []int32{i}, client.listGrantsOn(node), "the request on "+node)
		}
	}
}

func TestPreferredRacks(t *testing.T) {
	f := newFixture(t)
	f.addTrackers(30, 1, 0)
	client := f.startSession("p").addRequests(10, sessions.Constraints{Type: model.TypeMap, Racks: []string{"c"}})
	require.EqualValues(t, 10, client.findSession().Usages[0].GrantsByLocality[sessions.LocalityRack], "on the rack")
}

// Spark 17238.
func TestHostsWithoutRackAreNotRackLocal(t *testing.T) {
	f := newFixture(t, withLocalityWaits(time.Second, time.Hour))
	f.addTracker("1", 2, 0)
	racked, rackless := f.startSession("p").addRequests(1, mapConstraints, "a9"), f.startSession("p").addRequests(1, mapConstraints, "2")
	f.advanceClock(2 * time.Second)
	require.Equal(t, []int{0, 1}, listGrantCounts(racked, rackless), "grants")
	require.Equal(t, sessions.LocalityAny, rackless.findSession().FindRequest(0).Locality, "locality")
}

func TestHostMovesToAnotherRack(t *testing.T) {
	f := newFixture(t, withLocalityWaits(0, time.Hour))
	f.addTracker("b1", 1, 0)
	client := f.startSession("p").addRequests(1, mapConstraints, "a1")
	require.Empty(t, client.grants, "grants")
	f.SetRacks(map[string]string{"b1": "a"})
	f.runUntilIdle()
	require.Equal(t, "b1", client.grants[0], "granted node")
}

func TestExclusionsAreStrict(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 4, 0)
	f.addTracker("a2", 2, 0)
	client := f.startSession("p").addRequests(4, sessions.Constraints{Type: model.TypeMap, Exclude: []string{"A1"}})
	require.Equal(t, []string{"a2"}, client.listNodes(), "nodes")
	client.requirePendingReason(scheduler.ReasonInsufficientResources, "1 excluded by the request")
	require.ErrorContains(t, client.sendAsks(client.buildAsks(1, mapConstraints),
		client.buildAsks(1, sessions.Constraints{Type: model.TypeMap, Exclude: []string{"a1"}}, "A1")), "both prefers and excludes")
	require.EqualValues(t, 4, client.findSession().RequestCount(), "requests after the rejected call")
}
