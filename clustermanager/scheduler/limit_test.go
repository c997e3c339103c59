package scheduler

import (
	"testing"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/model"
	"corona/sessions"
)

func TestGroupMaximumLimitsAllChildPools(t *testing.T) {
	f := newFixture(t, newPolicy(map[string]conf.Pool{"g": {Max: newSlotQuota(6)}}))
	f.addNode("n1", 20)
	a, b := f.startSession("g.a"), f.startSession("g.b")
	requests := f.submitRequests(a, 4, newSlotConstraints(1))
	require.EqualValues(t, 2, f.scheduler.ComputeHeadroom(b, model.TypeMap).CPUs)
	f.submitRequests(b, 4, newSlotConstraints(1))
	require.Equal(t, []int{4, 2}, countGrants(a, b))
	f.requireReason(b, ReasonPoolMaximum, "pool g uses 6 slots, and its maximum is 6 slots")
	f.releaseRequests(requests[0])
	require.Equal(t, []int{3, 3}, countGrants(a, b))

	maximum, isExceeded := f.scheduler.IsAboveMaximum("g", model.TypeMap, model.Resources{CPUs: 7})
	require.True(t, isExceeded)
	require.Equal(t, "6 slots", maximum)
	_, isExceeded = f.scheduler.IsAboveMaximum("g", model.TypeMap, model.Resources{CPUs: 6})
	require.False(t, isExceeded)
}

func TestPercentMaximumScalesWithCapacity(t *testing.T) {
	f := newFixture(t, newPolicy(map[string]conf.Pool{"g": {Max: map[string]conf.Quota{model.TypeMap: {Percent: 50}}}}))
	f.addNode("n1", 4)
	f.submitRequests(f.startSession("g.a"), 10, newSlotConstraints(1))
	require.Len(t, f.grants, 2)
	f.addNode("n2", 6)
	f.runScheduler()
	require.Len(t, f.grants, 5)
}

func TestUserMaximumSpansSessions(t *testing.T) {
	f := newFixture(t, newPolicy(map[string]conf.Pool{"g": {UserMax: newSlotQuota(4)}}))
	f.addNode("n1", 20)
	first, second := f.startSession("g.a"), f.startSession("g.b")
	otherUser := f.startSessionWithInfo(sessions.Info{Pool: "g.a", User: "bob"})
	for _, session := range f.sessionTable.ListBySerial() {
		f.submitRequests(session, 3, newSlotConstraints(1))
	}
	require.Equal(t, []int{3, 1, 3}, countGrants(first, second, otherUser))
	f.requireReason(second, ReasonUserLimit, "user ada in pool g uses 4 slots, and its maximum is 4 slots")
	f.endSession(first)
	f.runScheduler()
	require.Equal(t, []int{3}, countGrants(second))
}

func TestMaxSessionsAdmitsInStartOrder(t *testing.T) {
	f := newFixture(t, newPolicy(map[string]conf.Pool{"g": {MaxSessions: 2}}))
	f.addNode("n1", 20)
	for range 4 {
		f.submitRequests(f.startSession("g.a"), 1, newSlotConstraints(1))
	}
	sessionList := f.sessionTable.ListBySerial()
	require.Equal(t, []int{1, 1, 0, 0}, countGrants(sessionList...))
	f.requireReason(sessionList[2], ReasonSessionLimit, "pool g runs 2 of at most 2 sessions; this one starts when its turn comes")
	f.endSession(sessionList[0])
	f.runScheduler()
	require.Equal(t, []int{0, 1, 1, 0}, countGrants(sessionList...))
}

func TestSetPolicyAppliesMaximumWithoutRevoking(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	f.addNode("n1", 20)
	session := f.startSession("g.a")
	f.submitRequests(session, 4, newSlotConstraints(1))
	f.scheduler.SetPolicy(newPolicy(map[string]conf.Pool{"g": {Max: newSlotQuota(2)}}))
	f.submitRequests(session, 1, newSlotConstraints(1))
	require.Equal(t, []int{4}, countGrants(session))
	f.scheduler.SetPolicy(newPolicy(nil))
	f.runScheduler()
	require.Equal(t, []int{5}, countGrants(session))
}
