package scheduler

import (
	"math"
	"slices"

	"corona/clustermanager/scheduler/indexheap"
	"corona/model"
	"corona/sessions"
)

// Preemption transfers resources from pools above their share to a pool below it, one request or gang at a time. Each
// transfer is planned in a dry run, and its revocations and grants are applied atomically. The starving pool never
// exceeds its share and, except to meet a minimum, the competing pool never drops below its share. So under constant
// demand the allocations converge to the shares.

// reviewBudget bounds the grants that one review examines. The next Tick resumes the remaining work.
const reviewBudget = 40_000

// transferCost is the budget that one applied transfer consumes. Examining one grant consumes 1.
const transferCost = 10

type preemptionPass struct {
	*typeScheduler
	victimQueues []*sessionQueue // in reverse scheduling order
	budget       int

	beneficiary *queue // the starving pool

	maxVictimAgeMs     int64
	hasSkippedOldGrant bool
	preservesShares    bool       // no victim session or pool may drop below its share
	lastNode           *nodeEntry // node of the last transfer, which may have resources remaining
}

func (ts *typeScheduler) preemptForPools(starving []*queue) {
	p := &preemptionPass{typeScheduler: ts, budget: reviewBudget}
	p.findVictimQueues(ts.root)
	for _, q := range starving {
		if p.budget <= 0 {
			return
		}
		p.victimQueues = slices.DeleteFunc(p.victimQueues, func(sq *sessionQueue) bool {
			// A session also competes with the pools nested in its pool.
			return !p.isAboveShare(&sq.queue) || !p.isAboveShare(sq.parent) && !p.parentPaths[sq.parent.name]
		})
		if q.hasNoVictims = len(p.victimQueues) == 0 || q.nextLoad > q.share+tolerance; q.hasNoVictims {
			continue
		}
		p.budget -= len(p.victimQueues) / transferCost
		p.preemptForPool(q)
	}
}

func (p *preemptionPass) findVictimQueues(q *queue) {
	if sq := q.sessionQueue; sq != nil && p.isAboveShare(q) && sq.isPreemptable() {
		p.victimQueues = append(p.victimQueues, sq)
	}
	for _, child := range slices.Backward(indexheap.Sorted(q.children)) {
		p.findVictimQueues(child)
	}
}

func (sq *sessionQueue) isPreemptable() bool {
	preemptable := !sq.usage.Session.NoPreempt
	for pool := sq.sessionEntry.pool; pool != nil; pool = pool.parent {
		if pool.Protected {
			return false
		}
		preemptable = preemptable || pool.ForbidNoPreempt
	}
	return preemptable
}

// shareRule restricts which sessions under a starving pool receive the preempted resources. Grants are indivisible
// and some requests cannot be placed, so the pool may reach its share only under a weaker rule.
type shareRule int

const (
	withinShares shareRule = iota // no nested pool ends above its share
	belowShares                   // the session and each nested pool start below their shares
	anySession
)

// canGrant reports whether rule and the beneficiary's share allow granting amount to sq.
func (p *preemptionPass) canGrant(rule shareRule, sq *sessionQueue, amount *model.Resources) bool {
	for q := &sq.queue; q != p.beneficiary.parent; q = q.parent {
		isBeneficiary := q == p.beneficiary
		if (isBeneficiary || rule != anySession) && p.computeAllocatedLoad(q) >= q.share-tolerance {
			return false
		}
		if isBeneficiary || rule == withinShares && q.sessionQueue == nil {
			if projected := q.allocated.Plus(*amount); p.computeLoad(&projected) > q.share+tolerance {
				return false
			}
		}
	}
	return true
}

// appendPendingSessions appends the sessions at any depth under q that have pending requests, in scheduling order.
func appendPendingSessions(pendingSessions []*sessionQueue, q *queue) []*sessionQueue {
	if sq := q.sessionQueue; sq != nil && sq.usage.PendingCount > 0 && sq.sessionEntry.isAdmitted {
		return append(pendingSessions, sq)
	}
	for _, child := range indexheap.Sorted(q.children) {
		pendingSessions = appendPendingSessions(pendingSessions, child)
	}
	return pendingSessions
}

// preemptForPool preempts for the sessions at any depth under a starving pool, revoking the newest grants first.
func (p *preemptionPass) preemptForPool(pool *queue) {
	pendingSessions, allocated := appendPendingSessions(nil, pool), p.computeAllocatedLoad(pool)
	p.beneficiary = pool
	rule := withinShares
	if !slices.ContainsFunc(pendingSessions, func(sq *sessionQueue) bool { return sq.parent != pool }) {
		rule = belowShares // equivalent without nested pools
	}
	for ; rule <= anySession; rule++ {
		p.preemptForSessions(pendingSessions, rule)
	}
	if p.budget <= 0 {
		p.nextReviewAt = p.now
	}
	hasProgressed := p.computeAllocatedLoad(pool) > allocated
	pool.hasNoVictims = !hasProgressed && allocated < pool.share-tolerance
	if isInterrupted := p.budget <= 0 && hasProgressed; len(pendingSessions) > 0 && !isInterrupted {
		pool.preemptedAt = p.now
	}
}

func (p *preemptionPass) preemptForSessions(pendingSessions []*sessionQueue, rule shareRule) {
	settings := &p.policy.Preemption
	p.maxVictimAgeMs, p.hasSkippedOldGrant = settings.MaxVictimAge.Milliseconds(), true
	for round := 0; round < settings.Rounds && p.hasSkippedOldGrant && p.maxVictimAgeMs < math.MaxInt64/2; round++ {
		p.hasSkippedOldGrant = false
		for _, p.preservesShares = range []bool{true, false} {
			for _, sq := range pendingSessions {
				p.preemptForSession(sq, rule)
			}
		}
		p.maxVictimAgeMs *= 2
	}
}

func (p *preemptionPass) preemptForSession(sq *sessionQueue, rule shareRule) {
	if p.budget <= 0 || !p.canGrant(rule, sq, &model.Resources{}) {
		return
	}
	// Preemption cannot help a class that is in a locality delay or exceeds every node's capacity.
	classes := slices.DeleteFunc(sq.listPendingClasses(), func(c *requestClass) bool {
		return c.waitQueue == &p.infeasibleClasses || c.waitQueue == &p.localityWaiters || c.getRepresentative() != c
	})
	for _, c := range classes {
		for c.shape.Pending.Len > 0 && p.budget > 0 && p.transferResources(c, rule) {
			p.budget -= transferCost
		}
	}
}

// transferResources revokes victims and grants the oldest request of c, or its gang. It reports whether it succeeded.
func (p *preemptionPass) transferResources(c *requestClass, rule shareRule) bool {
	p.budget--
	requests := []*sessions.Request{c.shape.Pending.First}
	if c.gang != nil {
		requests = nil
		for _, member := range c.gang.listPendingClasses() {
			requests = slices.AppendSeq(requests, member.shape.Pending.All)
		}
	}
	sq := c.sessionQueue
	var total model.Resources
	for _, r := range requests {
		total.Add(r.Size(), 1)
	}
	exceedsUserMaximum := slices.ContainsFunc(sq.userAccounts, func(a *resourceAccount) bool { return !a.limit.canAllocate(a.allocated, total) })
	if exceedsUserMaximum || !p.canGrant(rule, sq, &total) {
		return false
	}
	pool := p.beneficiary
	isForMinimum := pool.belowMinimumSince != 0 && p.computeAllocatedLoad(pool) < pool.minimum
	dryRun := preemptionDryRun{preemptionPass: p, recipient: sq, total: total, isForMinimum: isForMinimum}
	victims, plan := dryRun.planTransfer(requests)
	if plan == nil {
		return false
	}
	cause := sessions.RevocationCause{Reason: sessions.ReasonPreempted, ForSession: sq.name, ForPool: sq.parent.name}
	if len(c.reservations) > 0 {
		c.findLeastSatisfiedReservation().cancelReservation()
	}
	p.displaceReservations(plan, func(*reservation) bool { return true })
	for _, victim := range victims {
		p.sink.RevokeGrant(victim, cause)
	}
	p.grantPlacements(plan)
	p.sink.EndDecision()
	p.lastNode = plan[len(plan)-1].entry
	return true
}
