package state

import (
	"slices"

	"corona/clustermanager/scheduler"
	"corona/conf"
	"corona/model"
	"corona/sessions"
)

// PlanPolicy simulates policy until preemption converges, assuming that no task ends and no client acts. It modifies
// s, which must be a disposable copy.
func (s *State) PlanPolicy(policy conf.Policy) model.PolicyPlan {
	plan := model.PolicyPlan{Pools: []model.PoolChange{}, Preempted: []model.PlannedPreemption{}}
	s.Scheduler.ComputeShares()
	statsBefore := map[[2]string]scheduler.PoolStats{}
	for _, poolStats := range s.Scheduler.ListPoolStats() {
		statsBefore[[2]string{poolStats.Pool, poolStats.Type}] = poolStats
	}
	liveSessions, revocationsBefore := s.Sessions.ListBySerial(), map[*sessions.TypeUsage]int64{}
	for _, session := range liveSessions {
		session.Outbox.SentSequence, session.Revocations = session.Outbox.LastSequence, nil
		for _, usage := range session.Usages {
			revocationsBefore[usage] = usage.RevocationCount
		}
	}

	s.simulatePolicy(policy)

	s.Scheduler.ComputeShares()
	for _, after := range s.Scheduler.ListPoolStats() {
		if before := statsBefore[[2]string{after.Pool, after.Type}]; after.Sessions > 0 {
			plan.Pools = append(plan.Pools, model.PoolChange{
				Pool: after.Pool, Type: after.Type, ShareBefore: before.Share, ShareAfter: after.Share,
				AllocatedBefore: before.Load, AllocatedAfter: after.Load,
			})
		}
	}
	for _, session := range liveSessions {
		for _, usage := range session.Usages {
			if revokedCount := usage.RevocationCount - revocationsBefore[usage]; revokedCount > 0 {
				plan.Preempted = append(plan.Preempted, model.PlannedPreemption{
					Session: session.Handle, Name: session.Name, User: session.User, Pool: session.Pool, Type: usage.Type,
					GrantCount: revokedCount, ForPools: listPreemptingPools(usage),
				})
			}
		}
	}
	return plan
}

// simulatePolicy advances s.Now past every preemption and locality timeout until two consecutive rounds log nothing.
func (s *State) simulatePolicy(policy conf.Policy) {
	const maxRounds = 100
	s.SetPolicy(policy)
	s.SafeMode = false
	maxTimeout := max(policy.Preemption.AfterShare, policy.Preemption.AfterMinimum, policy.Preemption.MinimumInterval)
	for _, delay := range policy.Locality {
		maxTimeout = max(maxTimeout, delay.Node+delay.Rack)
	}
	for round, idleRounds := 0, 0; round < maxRounds && idleRounds < 2; round++ {
		for s.RunScheduler() {
			continue
		}
		s.Scheduler.Tick(s.Now)
		idleRounds++
		if len(s.DrainEntries()) > 0 {
			idleRounds = 0
		}
		s.Now += maxTimeout.Milliseconds() + 1000
	}
}

func listPreemptingPools(usage *sessions.TypeUsage) []string {
	pools := []string{}
	for _, revocation := range usage.Session.Revocations {
		if revocation.Type == usage.Type && !slices.Contains(pools, revocation.ForPool) {
			pools = append(pools, revocation.ForPool)
		}
	}
	return pools
}
