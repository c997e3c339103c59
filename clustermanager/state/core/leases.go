package core

import "corona/clustermanager/state/record"

// WaitForEarlierLeases returns the time at which every lease of an earlier leader has ended. No agent expires before
// it, even if this leader's nodes.agent_expiry is shorter. Call it on becoming leader.
func (s *Cluster) WaitForEarlierLeases() (endsAt int64) {
	s.earlierLeasesEndAt = s.Now + s.longestLeaseMs
	return s.earlierLeasesEndAt
}

// RecordLeaseDuration stores the longest lease that any agent may hold.
func (s *Cluster) RecordLeaseDuration() {
	leaseMs := s.Config.Nodes.GetExpiry(true).Milliseconds()
	hasShortened := leaseMs < s.longestLeaseMs && s.Now >= s.earlierLeasesEndAt
	if (leaseMs > s.longestLeaseMs || hasShortened) && s.GetRecordVersion() >= 2 {
		s.AppendAndApply(s, &longestLeaseSet{leaseMs})
	}
}

type longestLeaseSet struct{ durationMs int64 }

func (*longestLeaseSet) Kind() record.Kind                        { return record.KindLongestLeaseSet }
func (r *longestLeaseSet) CodeFields(c *record.Codec, _ *Cluster) { c.CodeInt(&r.durationMs) }
func (r *longestLeaseSet) Apply(s *Cluster)                       { s.longestLeaseMs = r.durationMs }
