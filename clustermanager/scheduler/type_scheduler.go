package scheduler

import (
	"math"

	"corona/model"
	"corona/sessions"
)

// typeScheduler matches the requests and the offers of one resource type.
type typeScheduler struct {
	*Scheduler
	resourceType         string
	usesDominantResource bool     // shares are measured by dominant resource instead of slots
	localityDelaysMs     [2]int64 // indexed by LocalityHost and LocalityRack
	isDirty              bool     // scheduleRequests may make progress

	capacity           model.Resources
	hasCapacityChanged bool
	hasPercentQuota    bool
	entries            []*nodeEntry // by node ID
	nodeTree           nodeTree
	hosts              []hostState  // by host ID
	fullHosts          []bool       // by host ID: true if no node is usable; separate from hosts to fit the CPU cache
	racks              []*rackState // by rack ID
	freedNodes         []*nodeEntry

	indexes      []*localityIndex // by localityIndex.id
	freeIndexIDs []uint32

	pendingCount, grantCount int
	adminOnlyCount           int64
	offerChangeCount         int64

	root   *queue
	queues map[string]*queue // pool queues by path

	sizes                 []*sizeClass
	sizeByKey             map[sizeKey]*sizeClass
	minPendingSize        model.Resources // per-resource minimum over the pending requests
	isMinPendingSizeValid bool

	localityWaiters   waitQueue // classes in a locality delay
	infeasibleClasses waitQueue // classes that exceed the capacity of every eligible node

	reservations []*reservation
	nextReviewAt int64
	nextRetryAt  int64
}

// scheduleRequests processes classes in scheduling order until none can be placed or maxSteps is reached.
func (ts *typeScheduler) scheduleRequests(maxSteps int) {
	for _, size := range ts.sizes {
		size.noFeasibleNode = false // the order may have changed
	}
	for range maxSteps {
		if ts.hasCapacityChanged {
			ts.applyCapacityChange()
		}
		if len(ts.freedNodes) > 0 {
			ts.processFreedNodes()
			ts.completeReservations()
		}
		c := ts.root.getNextClass()
		canContinue := c != nil && ts.scheduleClass(c)
		ts.sink.EndDecision()
		if !canContinue && len(ts.freedNodes) == 0 {
			ts.isDirty = false
			return
		}
	}
}

// processFreedNodes unblocks the classes that may fit the resources in freedNodes.
func (ts *typeScheduler) processFreedNodes() {
	var maxAvailable model.Resources
	for _, entry := range ts.freedNodes {
		entry.isFreed = false
		if !entry.isSchedulable {
			continue
		}
		available := entry.available
		if ts.reservationsByNode[entry.offer.NodeID] != nil {
			available = entry.computeUnreserved()
		}
		if available.CPUs <= 0 {
			continue
		}
		maxAvailable.CPUs, maxAvailable.MemoryMB = max(maxAvailable.CPUs, available.CPUs), max(maxAvailable.MemoryMB, available.MemoryMB)
		ts.notifyWaiters(entry.hostID, &ts.getHostState(entry.hostID).waiters)
		if entry.rack != nil {
			ts.notifyWaiters(entry.rack.id, &entry.rack.waiters)
		}
	}
	clear(ts.freedNodes)
	ts.freedNodes = ts.freedNodes[:0]
	for _, size := range ts.sizes {
		size.noFeasibleNode = false
		if size.CPUs <= maxAvailable.CPUs && size.MemoryMB <= maxAvailable.MemoryMB {
			size.blockedClasses.unblockAll()
		}
	}
}

// scheduleClass grants, reserves for or blocks c. It returns false if neither c nor any later class can be placed.
func (ts *typeScheduler) scheduleClass(c *requestClass) bool {
	if c.gang != nil {
		c.gang.scheduleGang(c)
		return true
	}
	if account := c.findBlockingAccount(); account != nil {
		c.cancelReservations()
		c.blockClass(&account.blockedClasses)
		return true
	}
	if c.size.noFeasibleNode && c.isUnconstrained() {
		c.blockClass(&c.size.blockedClasses)
		return true
	}
	allowed, _ := c.getAllowedLocality()
	if ts.canPossiblyFit(&c.shape.Size, c.tags) {
		for level := sessions.LocalityHost; level <= min(allowed, sessions.LocalityRack); level++ {
			if c.shape.LocalityMask&(sessions.PrefersHosts<<level) == 0 {
				continue
			}
			if r, entry := c.matchPreferredNode(level); r != nil {
				c.grantRequest(r, entry, level)
				return true
			}
		}
	}
	entry := c.findAvailableNode()
	var displaced *reservation
	if entry == nil {
		entry, displaced = c.findDisplaceableNode()
	}
	if entry == nil {
		return ts.reserveOrBlock(c)
	}
	r := c.shape.Pending.First
	locality := c.computeLocality(r, entry)
	if locality > allowed && allowed < sessions.LocalityAny {
		c.waitForLocality(allowed)
		return true
	}
	if displaced != nil {
		displaced.cancelReservation()
	}
	c.grantRequest(r, entry, locality)
	return true
}

// reserveOrBlock handles a class that fits no available node. Its result is that of scheduleClass.
func (ts *typeScheduler) reserveOrBlock(c *requestClass) bool {
	switch outcome := c.reserveNode(); outcome {
	case outcomeReserved:
	case outcomeInfeasible:
		c.blockClass(&ts.infeasibleClasses)
	case outcomeNotReserved, outcomeDisallowed:
		// In a full cluster, leaving all classes ready is cheaper than blocking and unblocking each one.
		if len(c.reservations) == 0 && !ts.canFitSmallestRequest() {
			return false
		}
		c.size.noFeasibleNode = c.size.noFeasibleNode || outcome == outcomeNotReserved && c.isUnconstrained()
		c.blockClass(&c.size.blockedClasses)
	}
	return true
}

func (ts *typeScheduler) canFitSmallestRequest() bool {
	if !ts.isMinPendingSizeValid {
		ts.minPendingSize, ts.isMinPendingSizeValid = model.Resources{CPUs: math.MaxInt64, MemoryMB: math.MaxInt64}, true
		for _, size := range ts.sizes {
			if size.pendingClassCount > 0 {
				ts.minPendingSize.CPUs, ts.minPendingSize.MemoryMB = min(ts.minPendingSize.CPUs, size.CPUs), min(ts.minPendingSize.MemoryMB, size.MemoryMB)
			}
		}
	}
	return ts.canPossiblyFit(&ts.minPendingSize, 0)
}

// grantRequest grants r on entry, and cancels one reservation of c if it has any.
func (c *requestClass) grantRequest(r *sessions.Request, entry *nodeEntry, locality sessions.Locality) {
	if len(c.reservations) > 0 {
		c.findLeastSatisfiedReservation().cancelReservation()
	}
	if locality != sessions.LocalityNoPreference {
		c.sessionQueue.localityDelay = localityDelay{level: locality}
		if locality == sessions.LocalityAny && c.shape.LocalityMask&sessions.PrefersRacks == 0 {
			c.sessionQueue.localityDelay.level = sessions.LocalityRack // the rack delay has not elapsed
		}
	}
	c.scheduler().sink.GrantRequest(r, entry.offer, locality)
}

const reviewPeriodMs = 1000

// runReview retries reservations, recomputes shares and preempts for starving pools.
func (ts *typeScheduler) runReview() {
	ts.nextReviewAt = ts.now + min(reviewPeriodMs, ts.policy.Preemption.MinimumInterval.Milliseconds())
	if ts.now >= ts.nextRetryAt {
		// A reservation may now be necessary because of smaller grants, or possible under MaxReservations.
		ts.nextRetryAt = ts.now + reviewPeriodMs
		for _, size := range ts.sizes {
			size.blockedClasses.unblockAll()
		}
	}
	ts.scheduleRequests(maxStepsPerRun)
	ts.divideShares()
	if starving := ts.findStarvingPools(); len(starving) > 0 && ts.resourceType != model.TypeJobTracker {
		ts.preemptForPools(starving)
	}
}
