package scheduler

import (
	"slices"

	"corona/nodes"
	"corona/sessions"
)

// A location is a host or a rack. Each request is checked once against its preferred hosts and once against their racks.
// If none has available resources, it registers a waiter at each location. When a location frees resources, its waiters
// move to localityIndex.readyLocations, and are registered again if another class allocates the resources first. So an
// idle cluster builds no index, and a full one checks only the locations that changed.

type hostState struct {
	firstNode *nodeEntry
	waiters   waiterList
}

type rackState struct {
	id       uint32
	nodeTree nodeTree
	waiters  waiterList
}

func (ts *typeScheduler) getHostState(id uint32) *hostState {
	if int(id) >= len(ts.hosts) {
		ts.hosts, ts.fullHosts = nodes.GrowToIndex(ts.hosts, id), nodes.GrowToIndex(ts.fullHosts, id)
	}
	return &ts.hosts[id]
}

func (ts *typeScheduler) getRackState(id uint32) *rackState {
	if int(id) >= len(ts.racks) || ts.racks[id] == nil {
		ts.racks = nodes.GrowToIndex(ts.racks, id)
		ts.racks[id] = &rackState{id: id}
	}
	return ts.racks[id]
}

// localitySearch is the search state of a class at one locality level.
type localitySearch struct {
	firstUnchecked *sessions.Request // first pending request that has no waiters
	index          *localityIndex
}

// localityIndex stores the requests of a class's waiters, which are pointer-free to make moving them cheap.
type localityIndex struct {
	class          *requestClass // nil after resetLocalitySearch
	id             uint32
	waiterCount    int             // registered waiters; id is not reused until this is zero
	links          []ringLink      // append-only
	readyLocations []readyLocation // in registration order
	nextReady      int             // index of the first unchecked element of readyLocations
}

// ringLink is an element of a circular list of requests, in which the newest links to the oldest.
type ringLink struct {
	request *sessions.Request // may no longer be pending
	next    uint32
}

// waiter refers to a ring of one class's requests that prefer the same location.
type waiter struct{ indexID, newestLink uint32 }

// waiterList stores the waiters of one location, oldest first.
type waiterList struct {
	items       []waiter
	lastIndexID uint32 // indexID of the last waiter, cached to avoid a cache miss in registerWaiter
}

// readyLocation is a waiter whose location has freed resources.
type readyLocation struct{ location, newestLink uint32 }

func (ts *typeScheduler) newIndex(c *requestClass) *localityIndex {
	index := &localityIndex{class: c, id: uint32(len(ts.indexes))}
	if last := len(ts.freeIndexIDs) - 1; last >= 0 {
		index.id, ts.freeIndexIDs = ts.freeIndexIDs[last], ts.freeIndexIDs[:last]
	}
	ts.indexes = nodes.GrowToIndex(ts.indexes, index.id)
	ts.indexes[index.id] = index
	return index
}

func (ts *typeScheduler) freeIndexIfUnused(index *localityIndex) {
	if index.class == nil && index.waiterCount == 0 {
		ts.indexes[index.id], ts.freeIndexIDs = nil, append(ts.freeIndexIDs, index.id)
	}
}

// findOldestPending returns the first pending request of a ring, or nil, and unlinks the requests before it.
func (index *localityIndex) findOldestPending(newestLink uint32) *sessions.Request {
	for last := &index.links[newestLink]; ; last.next = index.links[last.next].next {
		if r := index.links[last.next].request; r.State == sessions.RequestPending {
			return r
		}
		if last.next == newestLink {
			return nil
		}
	}
}

// notifyWaiters moves the waiters of location to the readyLocations of their indexes.
func (ts *typeScheduler) notifyWaiters(location uint32, waiters *waiterList) {
	for _, w := range waiters.items {
		if ts.dropWaiterIfStale(w) {
			continue
		}
		index := ts.indexes[w.indexID]
		index.waiterCount--
		if index.class.waitQueue == &ts.localityWaiters {
			index.class.unblockClass()
		}
		if len(index.readyLocations) == cap(index.readyLocations) && index.nextReady > len(index.readyLocations)/2 {
			index.readyLocations, index.nextReady = slices.Delete(index.readyLocations, 0, index.nextReady), 0
		}
		index.readyLocations = append(index.readyLocations, readyLocation{location, w.newestLink})
	}
	waiters.items = waiters.items[:0]
}

// registerWaiter adds a waiter to ready.location. It merges consecutive waiters of one class to keep the list short.
func (ts *typeScheduler) registerWaiter(index *localityIndex, level sessions.Locality, ready readyLocation) {
	var waiters *waiterList
	if level == sessions.LocalityHost {
		waiters = &ts.getHostState(ready.location).waiters
	} else {
		waiters = &ts.getRackState(ready.location).waiters
	}
	if n := len(waiters.items); n > 0 && waiters.lastIndexID == index.id {
		last := &waiters.items[n-1]
		older, newer := &index.links[last.newestLink], &index.links[ready.newestLink]
		older.next, newer.next, last.newestLink = newer.next, older.next, ready.newestLink
		return
	}
	if len(waiters.items) == cap(waiters.items) {
		waiters.items = slices.DeleteFunc(waiters.items, ts.dropWaiterIfStale)
		waiters.items = slices.Grow(waiters.items, len(waiters.items)/2)
	}
	index.waiterCount++
	waiters.items, waiters.lastIndexID = append(waiters.items, waiter{index.id, ready.newestLink}), index.id
}

func (ts *typeScheduler) dropWaiterIfStale(w waiter) bool {
	index := ts.indexes[w.indexID]
	if index.class != nil {
		return false
	}
	index.waiterCount--
	ts.freeIndexIfUnused(index)
	return true
}

// resetLocalitySearch invalidates the waiters of c at level, so that all pending requests are checked again.
func (c *requestClass) resetLocalitySearch(level sessions.Locality) {
	if index := c.searches[level].index; index != nil {
		*index = localityIndex{id: index.id, waiterCount: index.waiterCount}
		c.scheduler().freeIndexIfUnused(index)
	}
	c.searches[level] = localitySearch{firstUnchecked: c.shape.Pending.First}
}

func (ts *typeScheduler) findNodeAtLocation(c *requestClass, level sessions.Locality, location uint32) *nodeEntry {
	if level == sessions.LocalityRack {
		return ts.getRackState(location).nodeTree.findNode(c)
	}
	host := ts.getHostState(location)
	if ts.fullHosts[location] {
		return nil
	}
	isFull := true
	for entry := host.firstNode; entry != nil; entry = entry.nextOnHost {
		if c.canFit(entry) {
			return entry
		}
		isFull = isFull && !entry.isUsable
	}
	ts.fullHosts[location] = isFull
	return nil
}

// matchPreferredNode returns a pending request and an available node on one of its preferred hosts or racks, or nils.
func (c *requestClass) matchPreferredNode(level sessions.Locality) (*sessions.Request, *nodeEntry) {
	ts, search := c.scheduler(), &c.searches[level]
	liveLinkCount := c.preferredHostCount + c.shape.Pending.Len*len(c.shape.PreferredRacks)
	if search.index != nil && len(search.index.links) > 2*liveLinkCount+256 {
		c.resetLocalitySearch(level)
	}
	if index := search.index; index != nil {
		for ; index.nextReady < len(index.readyLocations); index.nextReady++ {
			ready := index.readyLocations[index.nextReady]
			if entry := ts.findNodeAtLocation(c, level, ready.location); entry == nil {
				ts.registerWaiter(index, level, ready)
			} else if r := index.findOldestPending(ready.newestLink); r != nil {
				return r, entry
			}
		}
		index.readyLocations, index.nextReady = index.readyLocations[:0], 0
	}
	var buffer [8]uint32
	for ; search.firstUnchecked != nil; search.firstUnchecked = search.firstUnchecked.Next() {
		r, best := search.firstUnchecked, (*nodeEntry)(nil)
		locations := c.appendLocations(buffer[:0], r, level)
		for _, location := range locations {
			if entry := ts.findNodeAtLocation(c, level, location); entry != nil && (best == nil || entry.available.CPUs > best.available.CPUs) {
				best = entry
			}
		}
		if best != nil {
			return r, best
		}
		if search.index == nil {
			search.index = ts.newIndex(c)
		}
		for _, location := range locations {
			index, linkIndex := search.index, uint32(len(search.index.links))
			index.links = append(index.links, ringLink{r, linkIndex})
			ts.registerWaiter(index, level, readyLocation{location, linkIndex})
		}
	}
	return nil, nil
}
