package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/model"
	"corona/sessions"
)

func TestPlacementPrefersHostThenRack(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	for _, name := range []string{"r2/c", "r1/b", "r1/a"} {
		f.addNode(name, 1)
	}
	requests := f.submitRequests(f.startSession("g.a"), 3, newSlotConstraints(1), "r1/a")
	for i, expectedNode := range []string{"r1/a", "r1/b", "r2/c"} {
		require.Equal(t, expectedNode, getNodeName(requests[i]))
		require.Equal(t, sessions.Locality(i), requests[i].Locality)
	}
}

func TestRequestsWithoutPreferenceAreSpreadEvenly(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	first, second := f.addNode("n1", 8), f.addNode("n2", 8)
	requests := f.submitRequests(f.startSession("g.a"), 6, newSlotConstraints(1))
	require.Equal(t, []int{3, 3}, []int{first.Offers[0].GrantCount, second.Offers[0].GrantCount})
	require.Equal(t, sessions.LocalityNoPreference, requests[0].Locality)
}

func TestFreedSlotIsGrantedToRequestThatPrefersItsHost(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	f.addNode("n1", 1)
	f.addNode("n2", 2)
	session := f.startSession("g.a")
	f.submitRequests(session, 1, newSlotConstraints(1), "n1")
	running := f.submitRequests(session, 2, newSlotConstraints(1), "n2")
	older := f.submitRequests(session, 1, newSlotConstraints(1), "n1")[0]
	newer := f.submitRequests(session, 2, newSlotConstraints(1), "n2")
	for i, r := range running {
		f.releaseRequests(r)
		require.Equal(t, "n2", getNodeName(newer[i]))
	}
	require.Equal(t, sessions.RequestPending, older.State)
}

// newLocalityFixture returns a fixture with host and rack delays of 3 s and 5 s, and a request that prefers the full
// host r1/a. occupant is the grant on that host.
func newLocalityFixture(t *testing.T, freeNodeName string) (f *fixture, occupant, request *sessions.Request) {
	policy := newPolicy(nil)
	policy.Locality = map[string]conf.LocalityWait{model.TypeMap: {Node: 3 * time.Second, Rack: 5 * time.Second}}
	f = newFixture(t, policy)
	f.addNode("r1/a", 1)
	occupant = f.submitRequests(f.startSession("g.a"), 1, newSlotConstraints(1))[0]
	f.addNode(freeNodeName, 1)
	return f, occupant, f.submitRequests(f.startSession("g.a"), 1, newSlotConstraints(1), "r1/a")[0]
}

func TestLocalityDelayExpires(t *testing.T) {
	for nodeName, expectedDelay := range map[string]time.Duration{"r1/b": 3 * time.Second, "r2/c": 8 * time.Second} {
		f, _, request := newLocalityFixture(t, nodeName)
		f.advanceTime(expectedDelay - time.Millisecond)
		require.Equal(t, sessions.RequestPending, request.State)
		f.advanceTime(time.Millisecond)
		require.Equal(t, nodeName, getNodeName(request))
	}
}

func TestLocalityDelayEndsWhenPreferredHostIsFreed(t *testing.T) {
	f, occupant, request := newLocalityFixture(t, "r1/b")
	f.advanceTime(900 * time.Millisecond)
	f.requireReason(request.Session(), ReasonLocalityWait, "holding out for a preferred host for another 2.1s")
	f.releaseRequests(occupant)
	require.Equal(t, "r1/a", getNodeName(request))
}

func TestLocalityDelayDoesNotBlockLaterSessions(t *testing.T) {
	f, _, _ := newLocalityFixture(t, "r1/b")
	require.Equal(t, "r1/b", getNodeName(f.submitRequests(f.startSession("g.a"), 1, newSlotConstraints(1))[0]))
}
