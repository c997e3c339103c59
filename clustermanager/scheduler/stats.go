package scheduler

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// PoolStats is a pool's state for one resource type. Load, Share, Minimum and Maximum are in slots or, for CONTAINER, the
// dominant resource's fraction times the CPU capacity.
type PoolStats struct {
	Pool      string
	Type      string
	Sessions  int
	Grants    int
	Pending   int
	Allocated model.Resources
	Reserved  model.Resources
	Load      float64
	Share     float64 // as of the last review
	Minimum   float64
	Maximum   float64 // -1 if unbounded

	// Starving is true if the pool is below its minimum or share. OverdueMs is the time since its starvation timeout
	// expired, and is negative before that.
	Starving  bool
	OverdueMs int64
	NoVictims bool // Starving is true, but no grant is preemptable for the pool
}

// ListPoolStats returns the statistics of each active or configured pool and resource type, sorted by path and type.
func (s *Scheduler) ListPoolStats() []PoolStats {
	var result []PoolStats
	for _, ts := range s.typeSchedulers {
		for _, group := range ts.root.children {
			ts.appendPoolStats(&result, group)
		}
		idlePaths := map[string]bool{}
		for path := range s.policy.Pools {
			for ; path != "" && ts.queues[path] == nil && !idlePaths[path]; path = GetParentPath(path) {
				idlePaths[path] = true
				q := &queue{name: path, pool: &pool{Pool: s.policy.Pools[path]}}
				ts.applyQuotas(q)
				ts.appendPoolStats(&result, q)
			}
		}
	}
	slices.SortFunc(result, func(a, b PoolStats) int {
		return cmp.Or(ComparePaths(a.Pool, b.Pool), strings.Compare(a.Type, b.Type))
	})
	return result
}

// ComparePaths orders pool paths depth-first, so that each pool precedes its descendants.
func ComparePaths(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '.' || b[i] != '.' && a[i] < b[i]:
			return -1
		default:
			return 1
		}
	}
	return len(a) - len(b)
}

func (ts *typeScheduler) appendPoolStats(result *[]PoolStats, q *queue) PoolStats {
	if sq := q.sessionQueue; sq != nil {
		return PoolStats{Sessions: 1, Grants: sq.usage.Granted.Len, Pending: sq.usage.PendingCount}
	}
	stats := PoolStats{
		Pool: q.name, Type: ts.resourceType, Allocated: q.allocated, Reserved: q.charged.Minus(q.allocated),
		Load: ts.computeAllocatedLoad(q), Share: q.share, Minimum: q.minimum, Maximum: ts.computeMaximumLoad(&q.limit),
	}
	if math.IsInf(stats.Maximum, 1) {
		stats.Maximum = -1
	}
	if overdue, isRunning := q.computeOverdueMs(ts.now, &ts.policy.Preemption); isRunning {
		stats.Starving, stats.OverdueMs = true, overdue
		stats.NoVictims = q.hasNoVictims || ts.resourceType == model.TypeJobTracker
	}
	for _, child := range q.children {
		childStats := ts.appendPoolStats(result, child)
		stats.Sessions += childStats.Sessions
		stats.Grants += childStats.Grants
		stats.Pending += childStats.Pending
	}
	*result = append(*result, stats)
	return stats
}

// ResourceTypeStats is the cluster-wide state of one resource type.
type ResourceTypeStats struct {
	Type            string
	Capacity        model.Resources
	Allocated       model.Resources
	Reservations    int
	Grants, Pending int
}

// ListResourceTypeStats returns the statistics of each type that has been offered or requested, sorted by name.
func (s *Scheduler) ListResourceTypeStats() []ResourceTypeStats {
	var result []ResourceTypeStats
	for _, ts := range s.typeSchedulers {
		result = append(result, ResourceTypeStats{ts.resourceType, ts.capacity, ts.root.allocated, len(ts.reservations), ts.grantCount, ts.pendingCount})
	}
	slices.SortFunc(result, func(a, b ResourceTypeStats) int { return strings.Compare(a.Type, b.Type) })
	return result
}

// GetReservation returns the owner and amount of the reservation on node. The session is nil if there is none.
func (s *Scheduler) GetReservation(node *nodes.Node) (*sessions.Session, model.Resources) {
	if int(node.ID) >= len(s.reservationsByNode) || s.reservationsByNode[node.ID] == nil {
		return nil, model.Resources{}
	}
	part := s.reservationsByNode[node.ID]
	return part.reservation.class.shape.Usage.Session, part.amount
}

// GetReservedType returns the resource type of the reservation on node, which must have one.
func (s *Scheduler) GetReservedType(node *nodes.Node) string {
	return s.reservationsByNode[node.ID].entry.scheduler.resourceType
}

// ComputeHeadroom returns the amount of resourceType that session can still allocate within its limits and the capacity.
func (s *Scheduler) ComputeHeadroom(session *sessions.Session, resourceType string) model.Resources {
	ts := s.getOrCreateTypeScheduler(resourceType)
	headroom := ts.capacity.Minus(ts.root.allocated)
	for p := session.SchedulerData.(*sessionEntry).pool; p != nil; p = p.parent {
		q := ts.queues[p.path]
		if q == nil {
			q = &queue{pool: p}
			ts.applyQuotas(q)
		}
		userAccount := resourceAccount{limit: ts.computeUserLimit(q)}
		if account := q.accountsByUser[session.User]; account != nil {
			userAccount = *account
		}
		for _, account := range []*resourceAccount{&q.resourceAccount, &userAccount} {
			headroom = computeMinimum(headroom, account.limit.toResources(ts.capacity).Minus(account.allocated))
		}
	}
	return headroom
}

// computeMinimum returns the per-resource minimum of a and b, clamped to zero.
func computeMinimum(a, b model.Resources) model.Resources {
	named := map[string]int64{}
	for _, count := range a.Named {
		named[count.Name] = max(0, min(count.Amount, b.GetNamedAmount(count.Name)))
	}
	return model.Resources{CPUs: max(0, min(a.CPUs, b.CPUs)), MemoryMB: max(0, min(a.MemoryMB, b.MemoryMB)), Named: model.NewNamedResources(named)}
}

// IsAboveMaximum returns the formatted maximum of the pool at path, and whether amount exceeds it.
func (s *Scheduler) IsAboveMaximum(path, resourceType string, amount model.Resources) (maximum string, exceeds bool) {
	ts := s.getOrCreateTypeScheduler(resourceType)
	limit := ts.resolveQuota(s.policy.Pools[path].Max, ts.capacity)
	return ts.formatLimit(&limit), !limit.canAllocate(model.Resources{}, amount)
}

// HasEligibleNodes reports whether count requests of session with constraints fit the capacity of the schedulable nodes.
func (s *Scheduler) HasEligibleNodes(session *sessions.Session, constraints *sessions.Constraints, count int) bool {
	ts := s.findTypeScheduler(constraints.Type)
	if ts == nil {
		return false
	}
	probe := newRequestClass(&sessions.Shape{Constraints: *constraints, Usage: &sessions.TypeUsage{Session: session}})
	for _, entry := range ts.entries {
		if entry == nil || probe.getFilterReason(entry) != "" {
			continue
		}
		for free := entry.offer.Capacity(); constraints.Size.CanFitIn(&free); free = free.Minus(constraints.Size) {
			if count--; count <= 0 {
				return true
			}
		}
	}
	return false
}
