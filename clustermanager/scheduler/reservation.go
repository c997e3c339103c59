package scheduler

import (
	"cmp"
	"math"
	"slices"

	"corona/model"
	"corona/sessions"
)

// reservation accumulates freed resources for one request or one gang. The requests of a class are interchangeable, so a
// satisfied single-request reservation is granted to the oldest one.
type reservation struct {
	class *requestClass
	plan  []placement // nil unless class has a gang
	parts []*nodeReservation
	total model.Resources
}

// nodeReservation is the part of a reservation on one node.
type nodeReservation struct {
	reservation *reservation
	entry       *nodeEntry
	amount      model.Resources
	isSuspended bool // ignored during gang.planImmediatePlacement
}

type placement struct {
	request *sessions.Request
	entry   *nodeEntry
}

func (ts *typeScheduler) addReservation(r *reservation) {
	for _, part := range r.parts {
		if existing := ts.reservationsByNode[part.entry.offer.NodeID]; existing != nil {
			existing.reservation.class.displacedAt = ts.now
			existing.reservation.cancelReservation()
		}
	}
	for _, part := range r.parts {
		part.reservation, ts.reservationsByNode[part.entry.offer.NodeID] = r, part
		r.total.Add(&part.amount, 1)
		ts.refreshNode(part.entry.offer.Node, false)
	}
	if c := r.class; c.gang != nil {
		c.gang.reservation = r
	} else {
		c.reservations = append(c.reservations, r)
	}
	ts.reservations = append(ts.reservations, r)
	r.class.sessionQueue.chargeResources(&r.total, 1, true)
}

// cancelReservation frees the reserved resources and unblocks the owning class.
func (r *reservation) cancelReservation() {
	c, ts := r.class, r.class.scheduler()
	isCanceled := func(other *reservation) bool { return other == r }
	ts.reservations, c.reservations = slices.DeleteFunc(ts.reservations, isCanceled), slices.DeleteFunc(c.reservations, isCanceled)
	if c.gang != nil {
		c.gang.reservation = nil
	}
	for _, part := range r.parts {
		ts.reservationsByNode[part.entry.offer.NodeID] = nil
		ts.refreshNode(part.entry.offer.Node, true)
	}
	c.sessionQueue.chargeResources(&r.total, -1, true)
	c.unblockClass()
}

func (c *requestClass) cancelReservations() {
	for len(c.reservations) > 0 {
		c.reservations[0].cancelReservation()
	}
}

func (part *nodeReservation) computeShortfall() float64 {
	return computeShortfall(&part.amount, part.entry.computeUnreserved())
}

func (r *reservation) isSatisfied() bool {
	return !slices.ContainsFunc(r.parts, func(part *nodeReservation) bool { return part.computeShortfall() > 0 })
}

func (c *requestClass) findLeastSatisfiedReservation() *reservation {
	return slices.MaxFunc(c.reservations, func(a, b *reservation) int {
		return cmp.Compare(a.parts[0].computeShortfall(), b.parts[0].computeShortfall())
	})
}

// completeReservations converts each satisfied reservation to grants, or cancels it if a limit blocks it.
func (ts *typeScheduler) completeReservations() {
	for i := 0; i < len(ts.reservations); i++ {
		r := ts.reservations[i]
		if !r.isSatisfied() {
			continue
		}
		c := r.class
		allowed := c.findBlockingAccount() == nil
		r.cancelReservation()
		if allowed && c.gang != nil {
			ts.grantPlacements(r.plan)
		} else if allowed {
			ts.grantPlacements([]placement{{c.shape.Pending.First, r.parts[0].entry}})
		}
		i--
	}
}

func (ts *typeScheduler) grantPlacements(plan []placement) {
	for _, p := range plan {
		ts.sink.GrantRequest(p.request, p.entry.offer, getClass(p.request).computeLocality(p.request, p.entry))
	}
}

// precedesReservation reports whether c precedes the owner of r in scheduling order, excluding r from the owner's load.
func (c *requestClass) precedesReservation(r *reservation) bool {
	switch owner := r.class; {
	case owner.scheduler() != c.scheduler() || owner == c || c.gang != nil && owner.gang == c.gang:
		return false
	case owner.sessionQueue == c.sessionQueue:
		return c.getRepresentative().Precedes(owner.getRepresentative())
	}
	ancestor, otherAncestor := findSiblingAncestors(&c.sessionQueue.queue, &r.class.sessionQueue.queue)
	chargedWithoutReservation := otherAncestor.charged.Minus(r.total)
	return ancestor.precedesAtLoad(otherAncestor, c.scheduler().computeLoad(&chargedWithoutReservation))
}

// findDisplaceableNode returns a node that fits c if the returned reservation, which c precedes, is canceled.
func (c *requestClass) findDisplaceableNode() (*nodeEntry, *reservation) {
	for _, r := range slices.Backward(c.scheduler().reservations) {
		if !c.precedesReservation(r) {
			continue
		}
		for _, part := range r.parts {
			if available := part.entry.computeUnreserved(); c.shape.Size.CanFitIn(&available) && c.getFilterReason(part.entry) == "" {
				return part.entry, r
			}
		}
	}
	return nil, nil
}

type reserveOutcome int

const (
	outcomeReserved    reserveOutcome = iota
	outcomeNotReserved                // a reservation is unnecessary, or no node is reservable
	outcomeDisallowed                 // the class is at a limit, or all its requests have reservations
	outcomeInfeasible
)

// reserveNode adds a reservation for a class that fits no available node, unless any single release would suffice.
func (c *requestClass) reserveNode() reserveOutcome {
	ts := c.scheduler()
	if len(c.reservations) == c.shape.Pending.Len || c.sessionQueue.findExceededAccount(c.shape.Size, false) != nil {
		return outcomeDisallowed
	}
	if c.canFitEveryGrant() {
		return outcomeNotReserved
	}
	var bestNode *nodeEntry
	bestShortfall, hasEligibleNode := math.Inf(1), false
	evaluateNode := func(entry *nodeEntry) {
		if !c.canFitCapacity(entry) {
			return
		}
		hasEligibleNode = true
		if shortfall := computeShortfall(&c.shape.Size, entry.computeUnreserved()); shortfall < bestShortfall && c.canReserve(entry) {
			bestNode, bestShortfall = entry, shortfall
		}
	}
	isAtReservationLimit := len(ts.reservations) >= ts.policy.MaxReservations
	switch {
	case c.pinnedHosts != nil:
		for entry := range c.iteratePinnedNodes {
			evaluateNode(entry)
		}
	case !isAtReservationLimit:
		ts.nodeTree.visitCandidates(c, &bestShortfall, evaluateNode)
	}
	for _, r := range ts.reservations { // nodeTree excludes reserved resources, so it may have pruned these nodes
		for _, part := range r.parts {
			evaluateNode(part.entry)
		}
	}
	switch {
	case !hasEligibleNode && !isAtReservationLimit:
		return outcomeInfeasible
	case bestNode == nil || c.canFitAfterAnyRelease(bestNode):
		return outcomeNotReserved
	}
	ts.addReservation(&reservation{class: c, parts: []*nodeReservation{{entry: bestNode, amount: c.shape.Size}}})
	return outcomeReserved
}

func (c *requestClass) canReserve(entry *nodeEntry) bool {
	ts := c.scheduler()
	if existing := ts.reservationsByNode[entry.offer.NodeID]; existing != nil {
		return c.canDisplace(existing.reservation)
	}
	return len(ts.reservations) < ts.policy.MaxReservations
}

// canDisplace reports whether c may replace r. Reservations count toward load, so displacement changes the order. To
// prevent a livelock, a displaced class must wait reviewPeriodMs.
func (c *requestClass) canDisplace(r *reservation) bool {
	return c.scheduler().now-c.displacedAt >= reviewPeriodMs && c.precedesReservation(r)
}

// canFitEveryGrant reports whether c fits the size of every current grant, in which case no reservation is necessary.
func (c *requestClass) canFitEveryGrant() bool {
	ts := c.scheduler()
	for _, other := range ts.typeSchedulers {
		if other != ts && c.shape.Size.MemoryMB > 0 && other.root.allocated.MemoryMB > 0 {
			return false
		}
	}
	return !slices.ContainsFunc(ts.sizes, func(s *sizeClass) bool { return s.grantCount > 0 && !c.shape.Size.CanFitIn(&s.Resources) })
}

// canFitAfterAnyRelease reports whether c would fit entry after any single release there that reduces its shortfall.
func (c *requestClass) canFitAfterAnyRelease(entry *nodeEntry) bool {
	available, size := entry.computeUnreserved(), &c.shape.Size
	for _, grant := range c.scheduler().sessions.GetGrantsOnNode(entry.offer.Node) {
		freed := *grant.Size()
		if grant.Offer != entry.offer {
			freed.CPUs = 0
			if freed.MemoryMB == 0 || size.MemoryMB <= available.MemoryMB {
				continue
			}
		}
		if projected := available.Plus(freed); !size.CanFitIn(&projected) {
			return false
		}
	}
	return true
}
