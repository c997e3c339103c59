package scheduler

import (
	"cmp"
	"slices"

	"corona/model"
	"corona/sessions"
)

// preemptionDryRun plans one transfer. It subtracts the victims from queue.allocated, and restores it before returning.
type preemptionDryRun struct {
	*preemptionPass
	recipient    *sessionQueue
	total        model.Resources // sum of the requests to grant
	isForMinimum bool

	victims     []*sessions.Request
	isVictim    map[*sessions.Request]bool
	freedByNode map[*nodeEntry]model.Resources // resources of the victims minus the planned placements
}

// planTransfer returns the victims and the placements. plan is nil if any request cannot be placed.
func (dr *preemptionDryRun) planTransfer(requests []*sessions.Request) (victims []*sessions.Request, plan []placement) {
	dr.isVictim, dr.freedByNode = map[*sessions.Request]bool{}, map[*nodeEntry]model.Resources{}
	defer func() {
		for _, victim := range dr.victims {
			dr.accountVictim(victim, 1)
		}
	}()
	if !dr.satisfyLimits() {
		return nil, nil
	}
	for _, r := range requests {
		entry := dr.selectNode(r)
		if entry == nil {
			return nil, nil
		}
		dr.freedByNode[entry] = dr.freedByNode[entry].Minus(*r.Size())
		plan = append(plan, placement{r, entry})
	}
	// Remove each unnecessary victim, starting with the oldest grants, which were added last.
	for _, victim := range slices.Backward(slices.Clone(dr.victims)) {
		entry := dr.findEntry(victim.Offer.Node)
		dr.removeVictim(victim)
		isOnNode := func(p placement) bool { return p.entry == entry }
		if dr.findExceededAccount() != nil || dr.computeAvailable(entry).HasNegativeAmount() && slices.ContainsFunc(plan, isOnNode) {
			dr.addVictim(victim)
		}
	}
	return dr.victims, plan
}

// computeAvailable ignores reservations, which preemption cancels, and Node.Stopping, which the agent waits for.
func (dr *preemptionDryRun) computeAvailable(entry *nodeEntry) model.Resources {
	return entry.offer.Available().Plus(dr.freedByNode[entry])
}

func (dr *preemptionDryRun) canFit(c *requestClass, entry *nodeEntry) bool {
	available := dr.computeAvailable(entry)
	return c.shape.Size.CanFitIn(&available) && c.getFilterReason(entry) == ""
}

func (dr *preemptionDryRun) findExceededAccount() *resourceAccount {
	for _, account := range dr.recipient.accounts {
		if !account.limit.canAllocate(account.allocated, dr.total) {
			return account
		}
	}
	return nil
}

// satisfyLimits adds victims under each maximum that the transfer would exceed. It reports whether all limits are met.
func (dr *preemptionDryRun) satisfyLimits() bool {
	exceeded := dr.findExceededAccount()
	if exceeded == nil {
		return true
	}
	for victim := range dr.iterateCandidates {
		if slices.Contains(getClass(victim).sessionQueue.accounts, exceeded) {
			dr.addVictim(victim)
			if exceeded = dr.findExceededAccount(); exceeded == nil {
				return true
			}
		}
	}
	return false
}

// selectNode returns a node for r, adding victims on it if necessary, or nil.
func (dr *preemptionDryRun) selectNode(r *sessions.Request) *nodeEntry {
	c := getClass(r)
	for _, entry := range []*nodeEntry{dr.lastNode, c.findNearestNode(r)} {
		if entry != nil && dr.canFit(c, entry) {
			return entry
		}
	}
	for _, victim := range slices.Backward(dr.victims) {
		if entry := dr.findEntry(victim.Offer.Node); dr.canFit(c, entry) {
			return entry
		}
		dr.budget--
	}
	var infeasibleNodes map[*nodeEntry]bool
	for first := range dr.iterateCandidates {
		entry := dr.findEntry(first.Offer.Node)
		if infeasibleNodes[entry] || !c.canFitCapacity(entry) {
			continue
		}
		if dr.addVictimsOnNode(c, entry, first) {
			return entry
		}
		if infeasibleNodes == nil {
			infeasibleNodes = map[*nodeEntry]bool{}
		}
		infeasibleNodes[entry] = true
	}
	return nil
}

// addVictimsOnNode adds grants on entry as victims, newest first, until c fits. On failure it restores the victim list.
func (dr *preemptionDryRun) addVictimsOnNode(c *requestClass, entry *nodeEntry, first *sessions.Request) bool {
	initialCount := len(dr.victims)
	dr.addVictim(first)
	if dr.canFit(c, entry) {
		return true
	}
	grants := slices.Clone(dr.sessions.GetGrantsOnNode(entry.offer.Node))
	slices.SortFunc(grants, func(a, b *sessions.Request) int {
		return cmp.Or(cmp.Compare(b.StateChangedAt, a.StateChangedAt), cmp.Compare(b.Session().Serial, a.Session().Serial), cmp.Compare(b.ID, a.ID))
	})
	for _, grant := range grants {
		dr.budget--
		if grant.Offer == entry.offer && dr.checkVictimAge(grant) && dr.canRevoke(grant) {
			dr.addVictim(grant)
			if dr.canFit(c, entry) {
				return true
			}
		}
	}
	for len(dr.victims) > initialCount {
		dr.removeVictim(dr.victims[len(dr.victims)-1])
	}
	return false
}

// iterateCandidates yields the revocable grants in victim selection order.
func (dr *preemptionDryRun) iterateCandidates(yield func(*sessions.Request) bool) {
	for len(dr.victimQueues) > 0 && len(dr.victims) == 0 && !dr.isAboveShare(&dr.victimQueues[0].queue) {
		dr.victimQueues = dr.victimQueues[1:]
	}
	for _, sq := range dr.victimQueues {
		dr.budget--
		for grant := sq.usage.Granted.Last; grant != nil && dr.budget > 0 && dr.canPreemptFrom(sq) && dr.checkVictimAge(grant); grant = grant.Prev() {
			dr.budget--
			if dr.canRevoke(grant) {
				if !yield(grant) {
					return
				}
			} else if len(dr.sizes) == 1 && !dr.isVictim[grant] {
				break // with one size class, the older grants fail the same check
			}
		}
	}
}

// checkVictimAge reports whether grant is newer than maxVictimAgeMs, and sets hasSkippedOldGrant if it is not.
func (dr *preemptionDryRun) checkVictimAge(grant *sessions.Request) bool {
	isWithinMaxAge := dr.now-grant.StateChangedAt < dr.maxVictimAgeMs
	dr.hasSkippedOldGrant = dr.hasSkippedOldGrant || !isWithinMaxAge
	return isWithinMaxAge
}

// canPreemptFrom reports whether sq and each ancestor below the common ancestor with the recipient exceed their shares.
func (dr *preemptionDryRun) canPreemptFrom(sq *sessionQueue) bool {
	if sq.parent == dr.recipient.parent {
		return false
	}
	ancestor, _ := findSiblingAncestors(&sq.queue, &dr.recipient.queue)
	if ancestor.depth > dr.beneficiary.depth {
		return false // a transfer within the starving pool does not raise its load
	}
	for q := &sq.queue; q != ancestor.parent; q = q.parent {
		if !dr.isAboveShare(q) {
			return false
		}
	}
	return true
}

// canRevoke reports whether revoking grant keeps the victim's queues at or above their lower bounds, and the
// beneficiary's queues within their shares.
func (dr *preemptionDryRun) canRevoke(grant *sessions.Request) bool {
	sq := getClass(grant).sessionQueue
	if dr.isVictim[grant] || !sq.isPreemptable() || !dr.canPreemptFrom(sq) {
		return false
	}
	victimAncestor, recipientAncestor := findSiblingAncestors(&sq.queue, &dr.recipient.queue)
	for q := &sq.queue; q != victimAncestor.parent; q = q.parent {
		lowerBound := q.minimum
		if dr.preservesShares || q == victimAncestor && q.sessionQueue == nil && !dr.isForMinimum {
			lowerBound = max(lowerBound, q.share)
		}
		if projected := q.allocated.Minus(*grant.Size()); dr.computeLoad(&projected) < lowerBound-tolerance {
			return false
		}
	}
	for q := dr.beneficiary; q.depth >= recipientAncestor.depth; q = q.parent {
		if projected := q.allocated.Plus(dr.total); dr.computeLoad(&projected) > q.share+tolerance {
			return false
		}
	}
	return true
}

func (dr *preemptionDryRun) addVictim(victim *sessions.Request) {
	dr.victims, dr.isVictim[victim] = append(dr.victims, victim), true
	dr.accountVictim(victim, -1)
}

func (dr *preemptionDryRun) removeVictim(victim *sessions.Request) {
	dr.victims = slices.DeleteFunc(dr.victims, func(other *sessions.Request) bool { return other == victim })
	delete(dr.isVictim, victim)
	dr.accountVictim(victim, 1)
}

func (dr *preemptionDryRun) accountVictim(victim *sessions.Request, sign int64) {
	sq, entry := getClass(victim).sessionQueue, dr.findEntry(victim.Offer.Node)
	for q := &sq.queue; q != nil; q = q.parent {
		q.allocated.Add(victim.Size(), sign)
	}
	freed := dr.freedByNode[entry]
	freed.Add(victim.Size(), -sign)
	dr.freedByNode[entry] = freed
}
