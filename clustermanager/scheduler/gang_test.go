package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/sessions"
)

func newGangConstraints(slots int64) sessions.Constraints {
	constraints := newSlotConstraints(slots)
	constraints.Gang = "workers"
	return constraints
}

func TestGangsAreGrantedAtomicallyWithoutDeadlock(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	f.addNode("n1", 2)
	f.addNode("n2", 2)
	first, second := f.startSession("g.a"), f.startSession("g.a")
	occupants := f.submitRequests(f.startSession("g.a"), 4, newSlotConstraints(1))
	f.onEndDecision = func() { require.Subset(t, []int{0, 3}, countGrants(first, second)) }
	members := f.submitRequests(first, 3, newGangConstraints(1))
	f.submitRequests(second, 3, newGangConstraints(1))
	require.Equal(t, 1, f.countReservations())
	for _, occupant := range occupants {
		f.releaseRequests(occupant)
	}
	require.Equal(t, []int{3, 0}, countGrants(first, second))
	f.releaseRequests(members...)
	require.Equal(t, []int{0, 3}, countGrants(first, second))
}

func TestGangPlacesPinnedMemberFirst(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	f.addNode("n1", 2)
	f.addNode("n2", 2)
	session, pinned := f.startSession("g.a"), newGangConstraints(1)
	pinned.OnlyHosts = []string{"n1"}
	unpinnedMember := f.addRequests(session, 1, newGangConstraints(2))[0]
	pinnedMember := f.submitRequests(session, 1, pinned)[0]
	require.Equal(t, []string{"n1", "n2"}, []string{getNodeName(pinnedMember), getNodeName(unpinnedMember)})
}

func TestGangAboveCapacityWaitsForNewNode(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	f.addNode("n1", 4)
	session := f.startSession("g.a")
	f.submitRequests(session, 5, newGangConstraints(1))
	require.Zero(t, f.countReservations())
	f.requireReason(session, ReasonNoSuitableNode, "gang workers needs 5 slots at once, which the suitable nodes could not hold even if empty")
	f.addNode("n2", 1)
	f.runScheduler()
	require.Equal(t, []int{5}, countGrants(session))
}

func TestGangAbovePoolMaximumReceivesNoGrant(t *testing.T) {
	f := newFixture(t, newPolicy(map[string]conf.Pool{"g": {Max: newSlotQuota(2)}}))
	f.addNode("n1", 4)
	f.submitRequests(f.startSession("g.a"), 3, newGangConstraints(1))
	require.Empty(t, f.grants)
}

func TestPreemptionGrantsGangAtomically(t *testing.T) {
	f, victim := newPreemptionFixture(t, nil, false)
	session := f.startSession("g.b")
	f.onEndDecision = func() { require.Contains(t, [][]int{{8, 0}, {5, 3}}, countGrants(victim, session)) }
	f.submitRequests(session, 3, newGangConstraints(1))
	f.advanceTime(time.Minute)
	require.Equal(t, []int{5, 3}, countGrants(victim, session))
}
