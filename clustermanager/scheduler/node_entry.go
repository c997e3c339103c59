package scheduler

import (
	"math"

	"corona/model"
	"corona/nodes"
)

// nodeEntry is the scheduling state of one node for one resource type.
type nodeEntry struct {
	available     model.Resources // unallocated, minus stopping, reserved and tentative resources
	isSchedulable bool            // offer.GetUnschedulableReason() is empty
	isUsable      bool            // isSchedulable and available.CPUs > 0
	isFreed       bool            // listed in typeScheduler.freedNodes
	isAdminOnly   bool
	hostID        uint32
	offer         *nodes.Offer
	rack          *rackState // nil if the host has no rack

	leaf, rackLeaf int32
	labelTags      uint32
	nextOnHost     *nodeEntry
	scheduler      *typeScheduler
	tentative      model.Resources // allocated during gang.planImmediatePlacement
}

// AddOffer makes the slots of offer available for scheduling.
func (s *Scheduler) AddOffer(offer *nodes.Offer) {
	ts, node := s.getOrCreateTypeScheduler(offer.Type), offer.Node
	entry := &nodeEntry{offer: offer, scheduler: ts, isAdminOnly: node.AdminOnly, labelTags: hashLabels(node.Labels), hostID: node.HostEntry.ID}
	ts.entries, s.reservationsByNode = nodes.GrowToIndex(ts.entries, node.ID), nodes.GrowToIndex(s.reservationsByNode, node.ID)
	ts.entries[node.ID] = entry
	entry.leaf = ts.nodeTree.addNode(entry)
	host := ts.getHostState(node.HostEntry.ID)
	host.firstNode, entry.nextOnHost = entry, host.firstNode
	if rack := node.HostEntry.Rack; rack != nil {
		entry.rack = ts.getRackState(rack.ID)
		entry.rackLeaf = entry.rack.nodeTree.addNode(entry)
	}
	ts.addCapacity(offer, 1)
	ts.handleEligibilityChange(entry)
	entry.refreshAvailable(true)
}

// RemoveOffer reverses AddOffer. To change an offer's slots or rack, remove it, modify it and add it again.
func (s *Scheduler) RemoveOffer(offer *nodes.Offer) {
	ts, node := s.getOrCreateTypeScheduler(offer.Type), offer.Node
	entry := ts.entries[node.ID]
	ts.handleEligibilityChange(entry)
	ts.entries[node.ID], entry.isSchedulable = nil, false
	ts.propagateAvailability(entry, false)
	ts.nodeTree.removeNode(entry.leaf)
	if entry.rack != nil {
		entry.rack.nodeTree.removeNode(entry.rackLeaf)
	}
	link := &ts.getHostState(node.HostEntry.ID).firstNode
	for *link != entry {
		link = &(*link).nextOnHost
	}
	*link = entry.nextOnHost
	ts.addCapacity(offer, -1)
}

func (ts *typeScheduler) addCapacity(offer *nodes.Offer, sign int64) {
	ts.capacity.Add(&model.Resources{CPUs: offer.Slots, MemoryMB: offer.Node.MemoryMB, Named: offer.Node.Named}, sign)
	if offer.Node.AdminOnly {
		ts.adminOnlyCount += sign
	}
	ts.hasCapacityChanged, ts.isDirty = true, true
	ts.offerChangeCount++
}

// GetOfferChangeCount returns how often an offer of resourceType was added, removed or changed schedulability.
func (s *Scheduler) GetOfferChangeCount(resourceType string) int64 {
	if ts := s.findTypeScheduler(resourceType); ts != nil {
		return ts.offerChangeCount
	}
	return 0
}

// handleEligibilityChange cancels the reservation on entry and unblocks infeasibleClasses.
func (ts *typeScheduler) handleEligibilityChange(entry *nodeEntry) {
	if part := ts.reservationsByNode[entry.offer.NodeID]; part != nil && part.entry == entry {
		part.reservation.cancelReservation()
	}
	ts.infeasibleClasses.unblockAll()
}

func (ts *typeScheduler) findEntry(node *nodes.Node) *nodeEntry {
	if int(node.ID) >= len(ts.entries) {
		return nil
	}
	return ts.entries[node.ID]
}

// computeUnreserved returns the available resources of the node, ignoring its reservation.
func (entry *nodeEntry) computeUnreserved() model.Resources {
	available := entry.offer.Available()
	available.Add(&entry.offer.Node.Stopping, -1)
	return available
}

// refreshAvailable recomputes isSchedulable and available. mayHaveFreed is true if available may have increased.
func (entry *nodeEntry) refreshAvailable(mayHaveFreed bool) {
	ts := entry.scheduler
	if isSchedulable := entry.offer.GetUnschedulableReason() == ""; isSchedulable != entry.isSchedulable {
		entry.isSchedulable = isSchedulable
		ts.offerChangeCount++
	}
	entry.available = entry.computeUnreserved()
	entry.available.Add(&entry.tentative, -1)
	if part := ts.reservationsByNode[entry.offer.NodeID]; part != nil && !part.isSuspended {
		entry.available.Add(&part.amount, -1)
		if part.entry != entry { // slots are not shared between resource types
			entry.available.CPUs += part.amount.CPUs
		}
	}
	ts.propagateAvailability(entry, mayHaveFreed)
}

// propagateAvailability must be called after every change to entry.available or entry.isSchedulable.
func (ts *typeScheduler) propagateAvailability(entry *nodeEntry, mayHaveFreed bool) {
	var usableDelta int32
	switch usable := entry.isSchedulable && entry.available.CPUs > 0; {
	case usable && !entry.isUsable:
		usableDelta, entry.isUsable, ts.fullHosts[entry.hostID] = 1, true, false
	case entry.isUsable && !usable:
		usableDelta, entry.isUsable = -1, false
	}
	ts.nodeTree.markStale(entry.leaf, usableDelta)
	if entry.rack != nil {
		entry.rack.nodeTree.markStale(entry.rackLeaf, usableDelta)
	}
	if mayHaveFreed && !entry.isFreed {
		if len(ts.freedNodes) > 2*len(ts.entries) { // followers never call Run, so removed nodes would accumulate
			ts.processFreedNodes()
		}
		entry.isFreed, ts.isDirty, ts.freedNodes = true, true, append(ts.freedNodes, entry)
	}
}

func (entry *nodeEntry) computeSummary() resourceSummary {
	summary := emptySummary
	if entry != nil && entry.isSchedulable {
		clampToInt32 := func(amount int64) int32 { return int32(min(max(amount, 0), math.MaxInt32)) }
		summary.cpus, summary.memoryMB = clampToInt32(entry.available.CPUs), clampToInt32(entry.available.MemoryMB)
		summary.tags = entry.labelTags | hashNamedResources(entry.available.Named)
		if summary.cpus > 0 {
			summary.usableMemoryMB, summary.negatedGrantCount = summary.memoryMB, -int32(entry.offer.GrantCount)
		}
	}
	return summary
}

// canPossiblyFit returns false only if no node has size and tags available. It may return false positives.
func (ts *typeScheduler) canPossiblyFit(size *model.Resources, tags uint32) bool {
	if size.CPUs == 1 && size.MemoryMB == 0 && tags == 0 {
		return ts.nodeTree.usableCount > 0
	}
	return ts.nodeTree.refreshRoot().canPossiblyFit(size, tags)
}

// FindOffer returns the offer of resourceType on the node with nodeID, or nil.
func (s *Scheduler) FindOffer(resourceType string, nodeID uint32) *nodes.Offer {
	if ts := s.findTypeScheduler(resourceType); ts != nil && int(nodeID) < len(ts.entries) && ts.entries[nodeID] != nil {
		return ts.entries[nodeID].offer
	}
	return nil
}

// ListOffersOnHost returns the offers of all nodes on the host with hostID.
func (s *Scheduler) ListOffersOnHost(hostID uint32) (offers []*nodes.Offer) {
	for _, ts := range s.typeSchedulers {
		for entry := ts.getHostState(hostID).firstNode; entry != nil; entry = entry.nextOnHost {
			offers = append(offers, entry.offer)
		}
	}
	return offers
}
