package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// newPreemptionFixture returns a fixture in which victim, in pool g.a, has all 8 slots.
func newPreemptionFixture(t *testing.T, pools map[string]conf.Pool, noPreempt bool) (f *fixture, victim *sessions.Session) {
	f = newFixture(t, newPolicy(pools))
	f.addNode("n1", 4)
	f.addNode("n2", 4)
	victim = f.startSessionWithInfo(sessions.Info{Pool: "g.a", NoPreempt: noPreempt})
	for range 8 {
		f.now++
		f.submitRequests(victim, 1, newSlotConstraints(1))
	}
	return f, victim
}

func TestPreemptionStartsAfterStarvationTimeout(t *testing.T) {
	for name, test := range map[string]struct {
		pool    conf.Pool
		timeout time.Duration
	}{
		"below share":   {timeout: 20 * time.Second},
		"below minimum": {conf.Pool{Min: newSlotQuota(2)}, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			f, victim := newPreemptionFixture(t, map[string]conf.Pool{"g.b": test.pool}, false)
			session := f.startSession("g.b")
			f.submitRequests(session, 8, newSlotConstraints(1))
			f.advanceTime(test.timeout)
			require.Empty(t, f.revocations)
			require.True(t, f.getPoolStats("g.b").Starving)
			f.advanceTime(time.Second)
			require.Equal(t, []int{4, 4}, countGrants(victim, session))

			f.advanceTime(time.Minute)
			require.False(t, f.getPoolStats("g.b").Starving)
			require.Len(t, victim.Revocations, 4)
			expectedCause := sessions.RevocationCause{Reason: sessions.ReasonPreempted, ForSession: session.Handle, ForPool: "g.b"}
			for i, revocation := range victim.Revocations {
				require.Equal(t, expectedCause, revocation.RevocationCause)
				require.EqualValues(t, 8-i, revocation.Request, "the newest grant must be revoked first")
			}
		})
	}
}

func TestPreemptionExemptions(t *testing.T) {
	for name, test := range map[string]struct {
		pools           map[string]conf.Pool
		noPreempt       bool
		revocationCount int
	}{
		"protected pool":      {pools: map[string]conf.Pool{"g.a": {Protected: true}}},
		"protected group":     {pools: map[string]conf.Pool{"g": {Protected: true}}},
		"NoPreempt":           {noPreempt: true},
		"NoPreempt forbidden": {map[string]conf.Pool{"g.a": {ForbidNoPreempt: true}}, true, 4},
		"victim minimum":      {map[string]conf.Pool{"g.a": {Min: newSlotQuota(7)}}, false, 1},
		"recipient maximum":   {map[string]conf.Pool{"g.b": {Max: newSlotQuota(2)}}, false, 2},
	} {
		t.Run(name, func(t *testing.T) {
			f, _ := newPreemptionFixture(t, test.pools, test.noPreempt)
			f.submitRequests(f.startSession("g.b"), 8, newSlotConstraints(1))
			f.advanceTime(time.Minute)
			require.Len(t, f.revocations, test.revocationCount)
			require.Equal(t, test.revocationCount == 0, f.getPoolStats("g.b").NoVictims)
		})
	}
}

func TestPreemptionRevokesOnlyOnRecipientNode(t *testing.T) {
	f, victim := newPreemptionFixture(t, nil, false)
	request := f.submitRequests(f.startSession("g.b"), 1, newSlotConstraints(3))[0]
	f.advanceTime(time.Minute)
	require.Len(t, victim.Revocations, 3)
	for _, revocation := range victim.Revocations {
		require.Equal(t, getNodeName(request), revocation.Node)
	}
}

func TestResetTimersRestartsStarvationTimeout(t *testing.T) {
	f, _ := newPreemptionFixture(t, nil, false)
	f.submitRequests(f.startSession("g.b"), 1, newSlotConstraints(1))
	f.advanceTime(15 * time.Second)
	f.scheduler.ResetTimers(f.now)
	f.advanceTime(15 * time.Second)
	require.Empty(t, f.revocations)
	f.advanceTime(10 * time.Second)
	require.Len(t, f.revocations, 1)
}

func TestJobTrackerSlotsAreNeverPreempted(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	f.addNodeWithSpec("n1", nodes.Spec{CPUs: 2}, model.TypeJobTracker)
	for _, poolPath := range []string{"g.a", "g.b"} {
		f.submitRequests(f.startSession(poolPath), 2, sessions.Constraints{Type: model.TypeJobTracker, Size: model.Resources{CPUs: 1}})
	}
	f.advanceTime(time.Minute)
	require.Empty(t, f.revocations)
}
