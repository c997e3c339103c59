package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"corona/clustermanager/scheduler/indexheap"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// requestClass is the scheduling state of one sessions.Shape. A pending class is in readyClasses or in a waitQueue.
type requestClass struct {
	shape        *sessions.Shape
	sessionQueue *sessionQueue
	size         *sizeClass
	gang         *gang

	tags                       uint32
	excludedHosts, pinnedHosts map[string]bool
	excludedNodes              map[string]bool

	heapIndex       int // in sessionQueue.readyClasses
	waitQueue       *waitQueue
	waitQueueIndex  int
	blockedLocality sessions.Locality // the allowed locality when it entered localityWaiters

	searches           [2]localitySearch // indexed by LocalityHost and LocalityRack
	preferredHostCount int               // sum of len(Hosts) over the pending requests
	reservations       []*reservation
	displacedAt        int64
}

// sizeClass is shared by the request classes of one resource type that have the same Size.
type sizeClass struct {
	model.Resources
	key               sizeKey
	index             int
	classCount        int
	pendingClassCount int
	grantCount        int
	blockedClasses    waitQueue
	// noFeasibleNode is true if an unconstrained class of this size found no node to allocate or reserve since resources
	// were last freed. Later unconstrained classes then skip the search.
	noFeasibleNode bool
}

type sizeKey struct {
	cpus, memoryMB int64
	named          string
}

func getClass(r *sessions.Request) *requestClass { return r.Shape.SchedulerData.(*requestClass) }

// newRequestClass returns a class that can filter nodes but belongs to no queue.
func newRequestClass(shape *sessions.Shape) *requestClass {
	return &requestClass{
		shape: shape, heapIndex: indexheap.NotInHeap, tags: hashLabels(shape.Labels) | hashNamedResources(shape.Size.Named),
		excludedHosts: nodes.NewHostSet(shape.Exclude), pinnedHosts: nodes.NewHostSet(shape.OnlyHosts),
		excludedNodes: sessions.ListExcludedNodes(shape.Exclude),
	}
}

func (s *Scheduler) registerClass(shape *sessions.Shape) *requestClass {
	c := newRequestClass(shape)
	c.sessionQueue = s.getOrCreateSessionQueue(shape.Usage)
	ts := c.scheduler()
	key := sizeKey{cpus: shape.Size.CPUs, memoryMB: shape.Size.MemoryMB}
	if shape.Size.Named != nil {
		key.named = fmt.Sprint(shape.Size.Named)
	}
	if c.size = ts.sizeByKey[key]; c.size == nil {
		c.size = &sizeClass{Resources: shape.Size, key: key, index: len(ts.sizes)}
		ts.sizes, ts.sizeByKey[key] = append(ts.sizes, c.size), c.size
	}
	c.size.classCount++
	if shape.Gang != "" {
		c.sessionQueue.addToGang(c)
	}
	shape.SchedulerData = c
	return c
}

func (c *requestClass) unregisterClass() {
	if c.gang != nil {
		c.sessionQueue.removeFromGang(c)
	}
	if c.size.classCount--; c.size.classCount == 0 {
		ts := c.scheduler()
		ts.sizes = swapRemove(ts.sizes, c.size.index, func(s *sizeClass) *int { return &s.index })
		delete(ts.sizeByKey, c.size.key)
	}
}

func (c *requestClass) scheduler() *typeScheduler { return c.sessionQueue.scheduler }

func (c *requestClass) addPendingRequest(r *sessions.Request) {
	c.preferredHostCount += len(r.Hosts)
	for level := range c.searches {
		if c.searches[level].firstUnchecked == nil {
			c.searches[level].firstUnchecked = r
		}
	}
	if c.shape.Pending.Len == 1 {
		c.size.pendingClassCount++
		c.scheduler().isMinPendingSizeValid = false
	}
	if c.gang != nil {
		c.gang.invalidatePlan()
	}
	if c.heapIndex == indexheap.NotInHeap {
		c.unblockClass()
	}
}

func (c *requestClass) removePendingRequest(r, next *sessions.Request) {
	c.preferredHostCount -= len(r.Hosts)
	for level := range c.searches {
		if c.searches[level].firstUnchecked == r {
			c.searches[level].firstUnchecked = next
		}
	}
	pendingCount := c.shape.Pending.Len
	switch {
	case pendingCount == 0:
		c.size.pendingClassCount--
		c.scheduler().isMinPendingSizeValid = false
		c.resetLocalitySearch(sessions.LocalityHost)
		c.resetLocalitySearch(sessions.LocalityRack)
		c.moveToQueue(nil, false)
		if c.shape.Usage.PendingCount == 0 {
			c.sessionQueue.localityDelay.startedAt = 0
		}
	case c.heapIndex != indexheap.NotInHeap && len(c.sessionQueue.readyClasses) > 1:
		c.sessionQueue.readyClasses.Update(c, true) // its oldest request may have changed
	}
	if c.gang != nil {
		c.gang.invalidatePlan()
	} else if len(c.reservations) > pendingCount {
		c.findLeastSatisfiedReservation().cancelReservation()
	}
}

// Precedes orders a session's classes by descending priority, then by their oldest pending request.
func (c *requestClass) Precedes(other *requestClass) bool {
	a, b := c.shape.Pending.First, other.shape.Pending.First
	return cmp.Or(cmp.Compare(other.shape.Priority, c.shape.Priority), cmp.Compare(a.StateChangedAt, b.StateChangedAt), cmp.Compare(a.ID, b.ID)) < 0
}

func (c *requestClass) HeapIndex() *int { return &c.heapIndex }

// unblockClass moves c to readyClasses if it has pending requests.
func (c *requestClass) unblockClass() {
	if c.shape.Pending.Len > 0 {
		c.moveToQueue(nil, true)
		c.scheduler().isDirty = true
	}
}

func (c *requestClass) blockClass(target *waitQueue) {
	if c.shape.Pending.Len > 0 {
		c.moveToQueue(target, false)
	}
}

func (c *requestClass) moveToQueue(destination *waitQueue, isReady bool) {
	if c.waitQueue != nil {
		*c.waitQueue = swapRemove(*c.waitQueue, c.waitQueueIndex, func(c *requestClass) *int { return &c.waitQueueIndex })
	}
	c.waitQueue = destination
	if destination != nil {
		c.waitQueueIndex = len(*destination)
		*destination = append(*destination, c)
	}
	if isReady != (c.heapIndex != indexheap.NotInHeap) {
		c.sessionQueue.readyClasses.Update(c, isReady)
		c.sessionQueue.updateRunnable()
	}
}

// waitQueue is an unordered set of classes that are blocked on the same condition.
type waitQueue []*requestClass

func (w *waitQueue) unblockAll() {
	for len(*w) > 0 {
		(*w)[len(*w)-1].unblockClass()
	}
}

// getFilterReason returns the constraint that excludes entry regardless of its available resources, or "".
func (c *requestClass) getFilterReason(entry *nodeEntry) string {
	switch {
	case c.pinnedHosts != nil && !c.pinnedHosts[entry.offer.HostEntry.Name]:
		return "not among its hosts"
	case c.excludedHosts != nil && c.excludedHosts[entry.offer.HostEntry.Name], c.excludedNodes != nil && c.excludedNodes[entry.offer.Node.Name]:
		return "excluded by the request"
	case slices.ContainsFunc(c.shape.Labels, func(label string) bool { return !slices.Contains(entry.offer.Node.Labels, label) }):
		return "without its labels"
	case entry.isAdminOnly && !c.shape.Usage.Session.Admin:
		return "for admins only"
	case !entry.isSchedulable:
		return entry.offer.GetUnschedulableReason()
	}
	return ""
}

// isUnconstrained reports whether c accepts every node that any other class of its size accepts.
func (c *requestClass) isUnconstrained() bool {
	return c.pinnedHosts == nil && c.excludedHosts == nil && len(c.shape.Labels) == 0 && (c.shape.Usage.Session.Admin || c.scheduler().adminOnlyCount == 0)
}

func (c *requestClass) canFit(entry *nodeEntry) bool {
	return c.shape.Size.CanFitIn(&entry.available) && c.getFilterReason(entry) == ""
}

// canFitCapacity reports whether a request of c would fit entry if it had no grants.
func (c *requestClass) canFitCapacity(entry *nodeEntry) bool {
	capacity := entry.offer.Capacity()
	return c.shape.Size.CanFitIn(&capacity) && c.getFilterReason(entry) == ""
}

// findAvailableNode returns a node that can run a request of c now, or nil.
func (c *requestClass) findAvailableNode() *nodeEntry {
	if c.pinnedHosts == nil {
		return c.scheduler().nodeTree.findNode(c)
	}
	var best *nodeEntry
	for entry := range c.iteratePinnedNodes {
		if c.canFit(entry) && (best == nil || entry.offer.GrantCount < best.offer.GrantCount) {
			best = entry
		}
	}
	return best
}

// iteratePinnedNodes yields the nodes on the hosts in OnlyHosts.
func (c *requestClass) iteratePinnedNodes(yield func(*nodeEntry) bool) {
	ts := c.scheduler()
	for _, name := range c.shape.OnlyHosts {
		if host := ts.nodes.Hosts.Find(name); host != nil {
			for entry := ts.getHostState(host.ID).firstNode; entry != nil; entry = entry.nextOnHost {
				if !yield(entry) {
					return
				}
			}
		}
	}
}

// swapRemove deletes items[i] by moving the last item to index i. getIndex returns the field that stores an item's index.
func swapRemove[T any](items []*T, i int, getIndex func(*T) *int) []*T {
	end := len(items) - 1
	items[i] = items[end]
	*getIndex(items[i]) = i
	items[end] = nil
	return items[:end]
}
