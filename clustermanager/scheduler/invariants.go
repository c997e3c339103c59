package scheduler

import (
	"fmt"

	"corona/clustermanager/scheduler/indexheap"
	"corona/model"
)

// CheckInvariants recomputes the scheduler's counters from the session and node tables, and reports each mismatch.
func (s *Scheduler) CheckInvariants(report func(problem string)) {
	for _, ts := range s.typeSchedulers {
		reportf := func(format string, args ...any) { report(ts.resourceType + ": " + fmt.Sprintf(format, args...)) }
		reserved := map[*sessionQueue]model.Resources{}
		for _, r := range ts.reservations {
			reserved[r.class.sessionQueue] = reserved[r.class.sessionQueue].Plus(r.total)
			if r.class.shape.Pending.Len < max(1, len(r.class.reservations)) {
				reportf("session %s has %d pending requests, expected at least one per reservation", r.class.sessionQueue.name, r.class.shape.Pending.Len)
			}
			for _, part := range r.parts {
				if node := part.entry.offer.Node; ts.findEntry(node) != part.entry || s.reservationsByNode[node.ID] != part {
					reportf("reservation of node %s is missing from reservationsByNode or refers to a removed entry", node.Name)
				}
			}
		}
		ts.root.walkPostOrder(func(q *queue) { ts.checkQueue(q, reserved[q.sessionQueue], reportf) })
		ts.checkNodes(reportf)
	}
}

func (ts *typeScheduler) checkQueue(q *queue, reserved model.Resources, reportf func(string, ...any)) {
	var allocated model.Resources
	for _, child := range q.children {
		allocated.Add(&child.allocated, 1)
		reserved = reserved.Plus(child.charged.Minus(child.allocated))
	}
	if sq := q.sessionQueue; sq != nil {
		for grant := range sq.usage.Granted.All {
			allocated.Add(grant.Size(), 1)
		}
		for shape := range sq.usage.Shapes {
			if c := shape.SchedulerData.(*requestClass); (shape.Pending.Len > 0) != (c.heapIndex != indexheap.NotInHeap || c.waitQueue != nil) {
				reportf("session %s has a class with %d pending requests, heapIndex %d and blocked=%t", q.name, shape.Pending.Len, c.heapIndex, c.waitQueue != nil)
			}
		}
	}
	if !allocated.Equal(q.allocated) || !allocated.Plus(reserved).Equal(q.charged) {
		reportf("queue %q records %s allocated and %s charged, expected %s allocated and %s reserved", q.name, q.allocated, q.charged, allocated, reserved)
	}
	if q.parent != nil && q.isRunnable() != (q.heapIndex != indexheap.NotInHeap) {
		reportf("queue %q has heapIndex %d but isRunnable is %t", q.name, q.heapIndex, q.isRunnable())
	}
	for i, child := range q.runnableChildren {
		if child.heapIndex != i || i > 0 && child.Precedes(q.runnableChildren[(i-1)/2]) {
			reportf("queue %q violates the heap order of %q at index %d", child.name, q.name, i)
		}
	}
}

func (ts *typeScheduler) checkNodes(reportf func(string, ...any)) {
	var slots, usedSlots int64
	var usableCount int32
	for node := range ts.nodes.All() {
		offer, entry := node.FindOffer(ts.resourceType), ts.findEntry(node)
		if entry == nil || entry.offer != offer {
			if offer != nil || entry != nil {
				reportf("offer of node %s differs between the node table and the scheduler", node.Name)
			}
			continue
		}
		slots, usedSlots = slots+offer.Slots, usedSlots+offer.UsedSlots
		cached := entry.available
		entry.refreshAvailable(false)
		if !cached.Equal(entry.available) {
			reportf("node %s has cached available resources %s, expected %s", node.Name, cached, entry.available)
		}
		if entry.isUsable {
			usableCount++
			if ts.fullHosts[entry.hostID] {
				reportf("node %s is usable but fullHosts[%d] is true", node.Name, entry.hostID)
			}
		}
	}
	if usableCount != ts.nodeTree.usableCount {
		reportf("%d nodes are usable but nodeTree.usableCount is %d", usableCount, ts.nodeTree.usableCount)
	}
	if slots != ts.capacity.CPUs || usedSlots != ts.root.allocated.CPUs {
		reportf("node table has %d of %d slots allocated but the root queue has %d of %d", usedSlots, slots, ts.root.allocated.CPUs, ts.capacity.CPUs)
	}
}
