package applications

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"corona/model"
)

func TestIDSetUsesMinimalIntervals(t *testing.T) {
	id := rapid.OneOf(rapid.Int32Range(0, 20), rapid.Int32Range(math.MaxInt32-3, math.MaxInt32))
	rapid.Check(t, func(t *rapid.T) {
		var set IDSet
		expected := map[int32]bool{}
		for _, added := range rapid.SliceOf(id).Draw(t, "ids") {
			set.Add(added)
			expected[added] = true
		}
		intervalCount := 0
		for member := range expected {
			if !expected[member-1] {
				intervalCount++
			}
		}
		if probe := id.Draw(t, "probe"); set.Has(probe) != expected[probe] || len(set) != intervalCount {
			t.Fatalf("actual %v, expected %v", set, expected)
		}
	})
}

func TestEventBacklogIsPaginatedInOrder(t *testing.T) {
	var session MasterSession
	session.AddOpenAsk(5, maxEventsPerResponse+1)
	for id := range int32(maxEventsPerResponse + 1) {
		session.RecordGrant(Grant{ID: id + 1})
	}
	session.RecordRevocation(Revocation{Grant: maxEventsPerResponse + 1})
	session.AdvanceResponse(nil)
	require.Len(t, session.LastResponse.Grants, maxEventsPerResponse)
	require.Equal(t, maxEventsPerResponse, session.LastResponse.Len())
	require.Empty(t, session.OpenAsks)
	session.AdvanceResponse(nil)
	require.Len(t, session.LastResponse.Grants, 1)
	require.Len(t, session.LastResponse.Revocations, 1)
	require.EqualValues(t, 2, session.ResponseID)
	require.Zero(t, session.UnreadEvents.Len())
}

func TestRequestIDLimitPreventsOverflow(t *testing.T) {
	session := MasterSession{LastRequestID: 1_900_000_000}
	if _, err := session.FilterNewRequests([]Ask{{Count: maxCallGrants}}); err != nil {
		t.Error(err)
	}
	session.LastRequestID = 1_950_000_000
	if _, err := session.FilterNewRequests([]Ask{{Count: 1}}); err == nil {
		t.Error("expected FilterNewRequests to return an error")
	}
}

func TestUnreadEventLimitRejectsNewAsks(t *testing.T) {
	session := MasterSession{UnreadEvents: EventBatch{Revocations: make([]Revocation, maxUnreadEvents+1)}}
	if _, err := session.FilterNewRequests([]Ask{{Count: 1}}); err == nil {
		t.Error("expected FilterNewRequests to return an error")
	}
}

func TestEndedContainersAreBounded(t *testing.T) {
	session := MasterSession{LiveContainers: map[int32]Container{}}
	for grant := range int32(maxEndedContainers + 1) {
		session.LiveContainers[grant] = Container{Grant: grant}
		session.RecordContainerEnd(&model.ContainerEnd{Grant: grant})
	}
	session.AdvanceResponse(nil)
	_, isFirstFound := session.FindContainer(0)
	if _, isSecondFound := session.FindContainer(1); isFirstFound || !isSecondFound {
		t.Errorf("FindContainer found grant 0: %v, grant 1: %v; expected only grant 1", isFirstFound, isSecondFound)
	}
}

func TestNodeLogHidesAdminOnlyNodesFromUsers(t *testing.T) {
	var log NodeLog
	log.Add([]NodeChange{{Node: "a", Schedulable: true}, {Node: "b", Schedulable: true, AdminOnly: true}}, 0)
	if log.CountNodes(true) != 2 || log.CountNodes(false) != 1 || len(log.ListChangesSince(0, true)) != 2 || len(log.ListChangesSince(0, false)) != 1 {
		t.Errorf("%+v", log)
	}
	log.Add([]NodeChange{{Node: "b", AdminOnly: true}}, 2)
	if log.CountNodes(true) != 1 || log.CountNodes(false) != 1 || len(log.Changes) != 1 || len(log.ListChangesSince(2, false)) != 0 {
		t.Errorf("%+v", log)
	}
}
