package scheduler

import (
	"cmp"
	"slices"

	"corona/clustermanager/scheduler/indexheap"
	"corona/model"
	"corona/sessions"
)

// gang groups the pending requests of a session that share a gang name. Grants and reservations cover all members
// atomically, so two gangs cannot deadlock on partial allocations.
type gang struct {
	classes     []*requestClass
	reservation *reservation
	nextPlanAt  int64 // earliest retry after a failed plan, because planning scans every node
}

func (sq *sessionQueue) addToGang(c *requestClass) {
	if c.gang = sq.gangs[c.shape.Gang]; c.gang == nil {
		c.gang = &gang{}
		if sq.gangs == nil {
			sq.gangs = map[string]*gang{}
		}
		sq.gangs[c.shape.Gang] = c.gang
	}
	c.gang.classes = append(c.gang.classes, c)
}

func (sq *sessionQueue) removeFromGang(c *requestClass) {
	c.gang.classes = slices.DeleteFunc(c.gang.classes, func(other *requestClass) bool { return other == c })
	if len(c.gang.classes) == 0 {
		delete(sq.gangs, c.shape.Gang)
	}
}

// invalidatePlan cancels the reservation and unblocks the gang after its membership changes.
func (g *gang) invalidatePlan() {
	g.nextPlanAt = 0
	if g.reservation != nil {
		g.reservation.cancelReservation()
	}
	if i := slices.IndexFunc(g.classes, func(c *requestClass) bool { return c.shape.Pending.Len > 0 }); i >= 0 && g.classes[i].heapIndex == indexheap.NotInHeap {
		g.classes[i].unblockClass()
	}
}

// getRepresentative returns the first pending class of c's gang in scheduling order, or c if it has no gang.
func (c *requestClass) getRepresentative() *requestClass {
	first := c
	if c.gang != nil {
		for _, other := range c.gang.classes {
			if other.shape.Pending.Len > 0 && other.Precedes(first) {
				first = other
			}
		}
	}
	return first
}

func (g *gang) sumPending() (total model.Resources) {
	for _, c := range g.classes {
		total.Add(&c.shape.Size, int64(c.shape.Pending.Len))
	}
	return total
}

// listPendingClasses returns the classes with pending requests, most constrained first and then largest first.
func (g *gang) listPendingClasses() []*requestClass {
	classes := slices.DeleteFunc(slices.Clone(g.classes), func(c *requestClass) bool { return c.shape.Pending.Len == 0 })
	slices.SortFunc(classes, func(a, b *requestClass) int {
		return cmp.Or(
			cmp.Compare(cmp.Or(len(a.pinnedHosts), unbounded), cmp.Or(len(b.pinnedHosts), unbounded)),
			cmp.Compare(len(b.shape.Labels)+len(b.shape.Size.Named), len(a.shape.Labels)+len(a.shape.Size.Named)),
			cmp.Compare(b.shape.Size.CPUs, a.shape.Size.CPUs),
			cmp.Compare(b.shape.Size.MemoryMB, a.shape.Size.MemoryMB),
			cmp.Compare(a.shape.Pending.First.ID, b.shape.Pending.First.ID),
		)
	})
	return classes
}

// scheduleGang grants all members of the gang, or blocks all its classes.
func (g *gang) scheduleGang(c *requestClass) {
	ts := c.scheduler()
	selectWaitQueue := func(c *requestClass) *waitQueue { return &c.size.blockedClasses }
	if account := c.findBlockingAccount(); account != nil {
		if g.reservation != nil {
			g.reservation.cancelReservation()
			return // without the reserved amount, the gang may be within the limit
		}
		selectWaitQueue = func(*requestClass) *waitQueue { return &account.blockedClasses }
	} else if plan := g.planImmediatePlacement(c); plan != nil {
		displaceable := g.listDisplaceableReservations(c)
		ts.displaceReservations(plan, func(r *reservation) bool { return slices.Contains(displaceable, r) })
		ts.grantPlacements(plan)
		return
	} else if g.reservation == nil && ts.now >= g.nextPlanAt && g.reserveNodes(c) == outcomeInfeasible {
		selectWaitQueue = func(*requestClass) *waitQueue { return &ts.infeasibleClasses }
	}
	for _, member := range g.classes {
		member.blockClass(selectWaitQueue(member))
	}
}

// displaceReservations cancels the reservations on the nodes of plan for which canDisplace returns true.
func (ts *typeScheduler) displaceReservations(plan []placement, canDisplace func(*reservation) bool) {
	for _, p := range plan {
		if existing := ts.reservationsByNode[p.entry.offer.NodeID]; existing != nil && canDisplace(existing.reservation) {
			existing.reservation.cancelReservation()
		}
	}
}

// listDisplaceableReservations returns g.reservation and the reservations that c precedes in scheduling order.
func (g *gang) listDisplaceableReservations(c *requestClass) []*reservation {
	return slices.DeleteFunc(slices.Clone(c.scheduler().reservations), func(r *reservation) bool {
		return r != g.reservation && !c.precedesReservation(r)
	})
}

// planImmediatePlacement returns a placement of all members on available resources, or nil. It restores the node state.
func (g *gang) planImmediatePlacement(c *requestClass) []placement {
	ts := c.scheduler()
	if g.sumPending().CPUs > ts.capacity.CPUs-ts.root.allocated.CPUs {
		return nil
	}
	var suspended []*nodeReservation
	for _, r := range g.listDisplaceableReservations(c) {
		suspended = append(suspended, r.parts...)
	}
	setSuspended := func(isSuspended bool) {
		for _, part := range suspended {
			part.isSuspended = isSuspended
			part.entry.refreshAvailable(false)
		}
	}
	setSuspended(true)
	defer setSuspended(false)
	var plan []placement
	defer func() {
		for _, p := range plan {
			p.entry.tentative = model.Resources{}
			p.entry.refreshAvailable(false)
		}
	}()
	for _, member := range g.listPendingClasses() {
		for r := range member.shape.Pending.All {
			entry := member.findNearestNode(r)
			if entry == nil {
				return nil
			}
			entry.tentative.Add(r.Size(), 1)
			entry.refreshAvailable(false)
			plan = append(plan, placement{r, entry})
		}
	}
	return plan
}

// findNearestNode returns an available node on r's preferred hosts, else on its racks, else on any host, or nil.
func (c *requestClass) findNearestNode(r *sessions.Request) *nodeEntry {
	for level := sessions.LocalityHost; level <= sessions.LocalityRack; level++ {
		for _, location := range c.appendLocations(nil, r, level) {
			if entry := c.scheduler().findNodeAtLocation(c, level, location); entry != nil {
				return entry
			}
		}
	}
	return c.findAvailableNode()
}

// reserveNodes atomically reserves nodes that fit all members once their current grants are released.
func (g *gang) reserveNodes(c *requestClass) reserveOutcome {
	ts := c.scheduler()
	candidates := slices.DeleteFunc(slices.Clone(ts.entries), func(entry *nodeEntry) bool { return entry == nil || !entry.isSchedulable })
	slices.SortStableFunc(candidates, func(a, b *nodeEntry) int { return cmp.Compare(b.computeUnreserved().CPUs, a.computeUnreserved().CPUs) })
	getCapacity := func(entry *nodeEntry) model.Resources { return entry.offer.Capacity() }
	if g.packMembers(candidates, getCapacity) == nil {
		return outcomeInfeasible
	}
	usable := slices.DeleteFunc(candidates, func(entry *nodeEntry) bool {
		existing := ts.reservationsByNode[entry.offer.NodeID]
		return existing != nil && !c.canDisplace(existing.reservation)
	})
	plan := g.packMembers(usable, (*nodeEntry).computeUnreserved, getCapacity)
	if plan == nil {
		plan = g.packMembers(usable, getCapacity)
	}
	r := &reservation{class: c, plan: plan}
	partsByNode, isDisplacing := map[*nodeEntry]*nodeReservation{}, false
	for _, p := range plan {
		if partsByNode[p.entry] == nil {
			partsByNode[p.entry] = &nodeReservation{entry: p.entry}
			r.parts = append(r.parts, partsByNode[p.entry])
			isDisplacing = isDisplacing || ts.reservationsByNode[p.entry.offer.NodeID] != nil
		}
		partsByNode[p.entry].amount.Add(p.request.Size(), 1)
	}
	if plan == nil || len(ts.reservations) >= ts.policy.MaxReservations && !isDisplacing && !r.isSatisfied() {
		g.nextPlanAt = ts.now + reviewPeriodMs
		return outcomeNotReserved
	}
	ts.addReservation(r)
	ts.completeReservations() // first-fit packing may succeed where planImmediatePlacement failed
	return outcomeReserved
}

// packMembers assigns members to entries by first fit, trying measures in order. It returns nil unless all fit.
func (g *gang) packMembers(entries []*nodeEntry, measures ...func(*nodeEntry) model.Resources) (plan []placement) {
	planned := make([]model.Resources, len(entries))
	for _, c := range g.listPendingClasses() {
		r := c.shape.Pending.First
		for _, measure := range measures {
			for i := 0; i < len(entries) && r != nil; {
				if available := measure(entries[i]).Minus(planned[i]); r.Size().CanFitIn(&available) && c.getFilterReason(entries[i]) == "" {
					planned[i].Add(r.Size(), 1)
					plan, r = append(plan, placement{r, entries[i]}), r.Next()
				} else {
					i++
				}
			}
		}
		if r != nil {
			return nil
		}
	}
	return plan
}
