package scheduler

import (
	"testing"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/model"
	"corona/sessions"
)

// newReservationFixture returns a fixture whose 4-slot node is full of 1-slot grants. A 3-slot request is pending,
// and precedes the pending 1-slot requests.
func newReservationFixture(t *testing.T, policy *conf.Policy) (f *fixture, smallRequests []*sessions.Request, largeRequest *sessions.Request) {
	f = newFixture(t, policy)
	f.addNode("n1", 4)
	largeSession := f.startSession("g.a")
	smallRequests = f.submitRequests(f.startSession("g.a"), 8, newSlotConstraints(1))
	return f, smallRequests, f.submitRequests(largeSession, 1, newSlotConstraints(3))[0]
}

func (f *fixture) countReservations() int { return f.scheduler.ListResourceTypeStats()[0].Reservations }

func TestReservationAccumulatesFreedSlots(t *testing.T) {
	f, smallRequests, largeRequest := newReservationFixture(t, newPolicy(nil))
	node := f.nodeTable.Find("n1")
	owner, amount := f.scheduler.GetReservation(node)
	require.Same(t, largeRequest.Session(), owner)
	require.EqualValues(t, 3, amount.CPUs)
	require.Equal(t, model.TypeMap, f.scheduler.GetReservedType(node))
	require.EqualValues(t, 3, f.getPoolStats("g.a").Reserved.CPUs)

	f.releaseRequests(smallRequests[:2]...)
	require.Len(t, f.grants, 4)
	f.requireReason(owner, ReasonReservation, "1 node reserved and filling; n1 has 2 slots free, and needs 3 slots")
	f.releaseRequests(smallRequests[2])
	require.Equal(t, "n1", getNodeName(largeRequest))
	require.Zero(t, f.countReservations())
}

func TestMaxReservationsZeroDisablesReservations(t *testing.T) {
	policy := newPolicy(nil)
	policy.MaxReservations = 0
	f, smallRequests, _ := newReservationFixture(t, policy)
	f.releaseRequests(smallRequests[0])
	require.Equal(t, sessions.RequestGranted, smallRequests[4].State)
}

func TestReservationIsCanceled(t *testing.T) {
	for name, cancelReservation := range map[string]func(*fixture, *sessions.Request){
		"request released":  func(f *fixture, r *sessions.Request) { f.releaseRequests(r) },
		"session ended":     func(f *fixture, r *sessions.Request) { f.endSession(r.Session()) },
		"node drained":      func(f *fixture, _ *sessions.Request) { f.setDraining(f.nodeTable.Find("n1"), true) },
		"node removed":      func(f *fixture, _ *sessions.Request) { f.removeNode(f.nodeTable.Find("n1")) },
		"granted elsewhere": func(f *fixture, _ *sessions.Request) { f.addNode("n2", 3) },
	} {
		t.Run(name, func(t *testing.T) {
			f, _, largeRequest := newReservationFixture(t, newPolicy(nil))
			require.Equal(t, 1, f.countReservations())
			cancelReservation(f, largeRequest)
			f.runScheduler()
			require.Zero(t, f.countReservations())
		})
	}
}

func TestHigherPriorityRequestDisplacesReservation(t *testing.T) {
	f, smallRequests, _ := newReservationFixture(t, newPolicy(nil))
	f.releaseRequests(smallRequests[0])
	session := f.startSessionWithInfo(sessions.Info{Pool: "g.a", Priority: model.PriorityHigh})
	require.Equal(t, "n1", getNodeName(f.submitRequests(session, 1, newSlotConstraints(1))[0]))
}

func TestEqualSizeAndOversizedRequestsDoNotReserve(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	f.addNode("n1", 4)
	f.submitRequests(f.startSession("g.a"), 4, newSlotConstraints(2))
	f.submitRequests(f.startSession("g.b"), 1, newSlotConstraints(5))
	require.Zero(t, f.countReservations())
}
