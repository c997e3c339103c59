package scheduler

import (
	"cmp"
	"math"
	"slices"

	"corona/clustermanager/scheduler/fairshare"
	"corona/clustermanager/scheduler/indexheap"
	"corona/conf"
	"corona/model"
)

// tolerance is the floating-point error allowed in comparisons of loads and shares.
const tolerance = 1e-6

// divideShares computes the share of every queue. As in Corona, it divides the allocated load instead of the capacity, so
// that unusable resources cause no preemption.
func (ts *typeScheduler) divideShares() {
	ts.measureDemand(ts.root)
	ts.root.share = ts.computeAllocatedLoad(ts.root)
	ts.divideSubtree(ts.root)
}

func (ts *typeScheduler) computeAllocatedLoad(q *queue) float64 { return ts.computeLoad(&q.allocated) }

func (ts *typeScheduler) isAboveShare(q *queue) bool {
	return ts.computeAllocatedLoad(q) > q.share+tolerance
}

// computeMaximumLoad returns the highest load that limit permits, or +Inf.
func (ts *typeScheduler) computeMaximumLoad(limit *resourceLimit) float64 {
	if limit.cpus == unbounded && (!ts.usesDominantResource || limit.memoryMB == unbounded) {
		return math.Inf(1)
	}
	maximum := limit.toResources(model.Resources{})
	return ts.computeLoad(&maximum)
}

func (ts *typeScheduler) divideSubtree(q *queue) {
	total := q.share
	if load := ts.computeAllocatedLoad(q); ts.usesDominantResource && load > 0 {
		// Children may have different dominant resources, so the sum of their loads can exceed the load of q.
		var sum float64
		for _, child := range q.children {
			sum += ts.computeAllocatedLoad(child)
		}
		total *= sum / load
	}
	divideAmongSiblings(total, q.mode, q.children)
	q.hasSurplus = q.parent != nil && q.parent.hasSurplus && ts.computeAllocatedLoad(q) < q.share-tolerance ||
		slices.ContainsFunc(q.children, ts.isAboveShare)
	for _, child := range q.children {
		if child.sessionQueue == nil {
			ts.divideSubtree(child)
		}
	}
}

// divideAmongSiblings sets the share of each of children.
func divideAmongSiblings(total float64, mode conf.Mode, children []*queue) {
	divideTotal := fairshare.DivideByWeight
	if mode == conf.ModePriority {
		divideTotal, children = fairshare.DivideByPriority, slices.Clone(children)
		slices.SortStableFunc(children, func(a, b *queue) int { return cmp.Compare(b.priority, a.priority) })
	} else if mode != conf.ModeFair {
		for _, q := range indexheap.Sorted(children) {
			q.share = min(q.demand, total)
			total -= q.share
		}
		return
	}
	members := make([]fairshare.Member, len(children))
	for i, q := range children {
		members[i] = fairshare.Member{Demand: q.demand, Minimum: q.minimum, Weight: q.weight, Priority: q.priority}
	}
	divideTotal(total, members)
	for i, q := range children {
		q.share = members[i].Share
	}
}

// starvationTimers stores a pool's starvation timestamps in epoch milliseconds. Zero means unset.
type starvationTimers struct {
	belowMinimumSince int64
	belowShareSince   int64
	preemptedAt       int64
	hasNoVictims      bool // the last preemption for the pool found no revocable grant
}

// computeOverdueMs returns the time since the first starvation timeout expired, which is negative before it expires, and
// whether either timer is running.
func (s *starvationTimers) computeOverdueMs(now int64, settings *conf.Preemption) (overdueMs int64, isRunning bool) {
	overdueMs = math.MinInt64
	if s.belowMinimumSince != 0 {
		overdueMs = now - s.belowMinimumSince - settings.AfterMinimum.Milliseconds()
	}
	if s.belowShareSince != 0 {
		overdueMs = max(overdueMs, now-s.belowShareSince-settings.AfterShare.Milliseconds())
	}
	return overdueMs, overdueMs != math.MinInt64
}

// findStarvingPools updates the starvation timers and returns the pools that may preempt now, ordered by preemptedAt.
func (ts *typeScheduler) findStarvingPools() (starving []*queue) {
	settings := &ts.policy.Preemption
	updateTimer := func(startedAt *int64, isRunning bool) {
		if !isRunning {
			*startedAt = 0
		} else if *startedAt == 0 {
			*startedAt = ts.now
		}
	}
	ts.root.walkPostOrder(func(q *queue) {
		if q.pool == nil {
			return
		}
		allocated := ts.computeAllocatedLoad(q) + tolerance
		// A pool is not starving if no competitor is above its share, or if its next grant would exceed its share.
		canStarve := q.parent.hasSurplus && (q.nextLoad <= q.share+tolerance || q.allocated.CPUs == 0)
		updateTimer(&q.belowMinimumSince, canStarve && allocated < min(q.demand, q.share, q.minimum))
		updateTimer(&q.belowShareSince, canStarve && allocated < min(q.demand, q.share, math.Ceil(q.share*settings.ShareRatio-tolerance)))
		overdue, isRunning := q.computeOverdueMs(ts.now, settings)
		q.hasNoVictims = q.hasNoVictims && isRunning
		if isRunning && overdue >= 0 && (q.preemptedAt == 0 || ts.now-q.preemptedAt >= settings.MinimumInterval.Milliseconds()) {
			starving = append(starving, q)
		}
	})
	slices.SortFunc(starving, func(a, b *queue) int {
		return cmp.Or(cmp.Compare(a.preemptedAt, b.preemptedAt), cmp.Compare(a.name, b.name))
	})
	return starving
}

// ComputeShares recomputes all shares immediately. Tick recomputes them every reviewPeriodMs.
func (s *Scheduler) ComputeShares() {
	for _, ts := range s.typeSchedulers {
		if ts.hasCapacityChanged {
			ts.applyCapacityChange()
		}
		ts.divideShares()
	}
}

// measureDemand sets demand and nextLoad for the pool q and its descendants. demand is the load of the allocated and
// pending requests, capped by the pool and user maximums.
func (ts *typeScheduler) measureDemand(q *queue) {
	q.demand, q.nextLoad, q.measuredSize = 0, math.Inf(1), nil
	var userTotals userPendingTotals
	for _, child := range q.children {
		if child.sessionQueue != nil {
			child.sessionQueue.measureSessionDemand(&userTotals)
		} else {
			ts.measureDemand(child)
		}
		q.demand += child.demand
	}
	q.demand = min(q.demand, ts.computeMaximumLoad(&q.limit))
	if math.IsInf(q.nextLoad, 1) {
		// A maximum can block every request while the load is below it, such as one on a named resource.
		q.demand = min(q.demand, ts.computeAllocatedLoad(q))
	}
}

// userPendingTotals stores the pending amounts that one pool's sessions have already counted against each user maximum.
type userPendingTotals map[*resourceAccount]model.Resources

func (sq *sessionQueue) measureSessionDemand(userTotals *userPendingTotals) {
	total := sq.allocated
	for shape := range sq.usage.Shapes {
		c, count := shape.SchedulerData.(*requestClass), int64(shape.Pending.Len)
		if count == 0 || !sq.sessionEntry.isAdmitted || c.waitQueue == &sq.scheduler.infeasibleClasses {
			continue
		}
		if c.gang == nil {
			sq.addPending(&total, &shape.Size, count, c.size, userTotals)
		} else if c.getRepresentative() == c {
			sq.addPending(&total, new(c.gang.sumPending()), 1, nil, userTotals)
		}
	}
	sq.demand = sq.scheduler.computeLoad(&total)
}

// addPending adds up to count grants of amount to total, as the user maximums allow, and lowers nextLoad in each ancestor
// that could receive one. size identifies amount, and is nil for a gang.
func (sq *sessionQueue) addPending(total, amount *model.Resources, count int64, size *sizeClass, userTotals *userPendingTotals) {
	for _, account := range sq.userAccounts {
		count = min(count, account.limit.countFitting(account.allocated.Plus((*userTotals)[account]), amount))
	}
	if count == 0 {
		return
	}
	total.Add(amount, count)
	for _, account := range sq.userAccounts {
		if *userTotals == nil {
			*userTotals = userPendingTotals{}
		}
		userTotal := (*userTotals)[account]
		userTotal.Add(amount, count)
		(*userTotals)[account] = userTotal
	}
	for q := sq.parent; q != nil && (size == nil || q.measuredSize != size) && q.limit.canAllocate(q.allocated, *amount); q = q.parent {
		projected := q.allocated.Plus(*amount)
		q.nextLoad, q.measuredSize = min(q.nextLoad, sq.scheduler.computeLoad(&projected)), size
	}
}

// countFitting returns how many grants of amount the limit allows in addition to used.
func (l *resourceLimit) countFitting(used model.Resources, amount *model.Resources) int64 {
	count := int64(unbounded)
	applyBound := func(bound, used, amount int64) {
		if amount > 0 {
			count = min(count, max(bound-used, 0)/amount)
		}
	}
	applyBound(l.cpus, used.CPUs, amount.CPUs)
	applyBound(l.memoryMB, used.MemoryMB, amount.MemoryMB)
	for _, bound := range l.named {
		applyBound(bound.Amount, used.GetNamedAmount(bound.Name), amount.GetNamedAmount(bound.Name))
	}
	return count
}
