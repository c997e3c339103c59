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

// Volcano 2045.
func TestLargeRequestIsNotStarved(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 16, 8192)
	small := f.startSession("small").addRequests(8, newMapConstraints(1, 1024))
	large := f.startSession("big").addRequests(1, newMapConstraints(1, 4096))
	require.Equal(t, []string{"a1"}, f.listReservedNodes(), "reserved immediately")
	large.requirePendingReason(scheduler.ReasonReservation, "a1 has 8 slots, 0 MiB free")
	for releaseCount := range 4 {
		require.Empty(t, large.grants, "large grants")
		if releaseCount == 2 {
			large.requirePendingReason(scheduler.ReasonReservation, "a1 has 10 slots, 2048 MiB free, and needs 1 slot, 4096 MiB")
		}
		small.releaseRequests(small.listGrantIDs()[0])
		small.addRequests(1, newMapConstraints(1, 1024))
	}
	require.Equal(t, []int{4, 1}, listGrantCounts(small, large), "grants")
}

// YARN-4270.
func TestOneRequestReservesOneNode(t *testing.T) {
	f := newFixture(t)
	f.addTrackers(10, 4, 0)
	small := f.startSession("small").addRequests(40, mapConstraints)
	small.releaseRequests(small.listGrantsOn("a6")[0])
	large := f.startSession("big").addRequests(1, newMapConstraints(4, 0))
	small.addRequests(5, mapConstraints)
	require.Equal(t, []string{"a6"}, f.listReservedNodes(), "the node with the most available slots")
	small.releaseRequests(small.listGrantsOn("a2")[0])
	require.Len(t, small.listGrantsOn("a2"), 4, "grants on an unreserved node")
	f.addTracker("b1", 4, 0)
	require.Equal(t, "b1", large.grants[0], "granted node")
	require.Len(t, small.listGrantsOn("a6"), 4, "the node that it had reserved")
}

// yunikorn-core 185.
func TestReleasedRequestFreesItsReservation(t *testing.T) {
	f := newFixture(t)
	f.addTrackers(2, 4, 0)
	small := f.startSession("small").addRequests(8, mapConstraints)
	first, second := f.startSession("one").addRequests(1, newMapConstraints(4, 0)), f.startSession("two").addRequests(1, newMapConstraints(4, 0))
	require.Equal(t, []string{"a0", "a1"}, f.listReservedNodes(), "reserved")
	f.ReleaseRequests(small.findSession(), small.listGrantsOn("a0"))
	first.releaseRequests(0)
	require.Len(t, second.grants, 1, "grants")
	require.Empty(t, f.listReservedNodes(), "reserved")
}

func TestEqualRequestsReserveNothing(t *testing.T) {
	f := newFixture(t)
	f.addTrackers(5, 7, 8192)
	f.startSession("a").addRequests(100, newMapConstraints(2, 1000))
	f.startSession("b").addRequests(100, newMapConstraints(2, 1000))
	f.advanceClock(2 * time.Second)
	require.Empty(t, f.listReservedNodes(), "reserved")
}

func TestEarlierRequestDisplacesAReservation(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 4, 0)
	owner := f.startSession("p").addRequests(4, mapConstraints)
	late := f.startSession("p").addRequests(1, newMapConstraints(4, 0))
	owner.releaseRequests(0, 1)
	urgent := f.startSession("p", func(options *state.SessionOptions) { options.Info.Priority = model.PriorityHigh }).addRequests(1, newMapConstraints(3, 0))
	reservationOwner, _ := f.Scheduler.GetReservation(f.Nodes.Find("a1"))
	require.Equal(t, late.handle, reservationOwner.Handle, "reservation owner while the urgent request lacks one slot")
	owner.releaseRequests(2)
	require.Equal(t, []int{1, 0}, listGrantCounts(urgent, late), "grants")
}

func TestReservationsAreCappedAndCharged(t *testing.T) {
	f := newFixture(t, func(config *conf.Config) { config.Policy.MaxReservations = 3 },
		withPool("default.capped", conf.Pool{Max: newSlotQuota(model.TypeMap, 4)}))
	f.addTrackers(6, 4, 0)
	small := f.startSession("small").addRequests(24, mapConstraints)
	capped := f.startSession("capped").addRequests(2, newMapConstraints(4, 0))
	require.Len(t, f.listReservedNodes(), 1, "reserved within the pool's maximum")
	reservedNode := f.listReservedNodes()[0]
	f.startSession("other").addRequests(6, newMapConstraints(4, 0))
	require.Len(t, f.listReservedNodes(), 3, "total reservations")
	small.releaseRequests(small.listGrantsOn(reservedNode)...)
	require.Len(t, capped.grants, 1, "the pool's reservation must not block its request")
	capped.requirePendingReason(scheduler.ReasonPoolMaximum, "maximum is 4 slots")
}

func TestLoweredMaximumDropsAReservation(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 4, 0)
	f.startSession("small").addRequests(4, mapConstraints)
	f.startSession("big").addRequests(1, newMapConstraints(4, 0))
	f.reloadPolicy(withPool("default.big", conf.Pool{Max: newSlotQuota(model.TypeMap, 2)}))
	require.Empty(t, f.listReservedNodes(), "reserved")
}

func TestReservationKeepsMemoryFromOtherTypes(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 16, 4096)
	reduce := sessions.Constraints{Type: model.TypeReduce, Size: newMapConstraints(1, 1024).Size}
	reduces := f.startSession("a").addRequests(20, reduce)
	large := f.startSession("b").addRequests(1, newMapConstraints(1, 3072))
	for range 3 {
		reduces.releaseRequests(reduces.listGrantIDs()[0])
	}
	require.Equal(t, []int{1, 1}, listGrantCounts(reduces, large), "grants")
}

func newGangConstraints(name string, cpus int64) sessions.Constraints {
	constraints := newMapConstraints(cpus, 0)
	constraints.Gang = name
	return constraints
}

func TestGangsDoNotDeadlock(t *testing.T) {
	f := newFixture(t)
	f.addTrackers(3, 2, 0)
	small := f.startSession("small").addRequests(30, mapConstraints)
	first, second := f.startSession("one").addRequests(4, newGangConstraints("g", 1)), f.startSession("two").addRequests(4, newGangConstraints("g", 1))
	for len(first.grants)+len(second.grants) == 0 && small.countPending() > 0 {
		small.releaseRequests(small.listGrantIDs()[0])
	}
	require.Equal(t, []int{4, 0}, listGrantCounts(first, second), "grants")
	first.endSession()
	for len(second.grants) == 0 && small.countPending() > 0 {
		small.releaseRequests(small.listGrantIDs()[0])
	}
	require.Len(t, second.grants, 4, "the second gang")
}

func TestGangOfMixedSizesIsPacked(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 4, 0)
	f.addTracker("a2", 6, 0)
	client := f.startSession("p")
	require.NoError(f.t, client.sendAsks(client.buildAsks(2, newGangConstraints("g", 3)), client.buildAsks(2, newGangConstraints("g", 2))))
	require.Len(t, client.grants, 4, "grants")
}

func TestGangThatCannotFitReservesNothing(t *testing.T) {
	f := newFixture(t)
	f.addTrackers(2, 2, 0)
	gang := f.startSession("p").addRequests(5, newGangConstraints("g", 1))
	later := f.startSession("p").addRequests(4, mapConstraints)
	require.Equal(t, []int{0, 4}, listGrantCounts(gang, later), "grants")
	gang.requirePendingReason(scheduler.ReasonNoSuitableNode, "gang g needs 5 slots at once")
	later.endSession()
	gang.releaseRequests(4)
	require.Len(t, gang.grants, 4, "grants after one request is released")
	require.ErrorContains(t, gang.sendAsks(gang.buildAsks(1, newGangConstraints("h", 1)),
		gang.buildAsks(1, sessions.Constraints{Type: model.TypeReduce, Gang: "h"})), "mixes the types")
}
