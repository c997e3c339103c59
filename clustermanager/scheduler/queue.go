package scheduler

import (
	"corona/clustermanager/scheduler/indexheap"
	"corona/conf"
	"corona/model"
	"corona/sessions"
)

// queue is a pool or a session in the scheduling tree of one resource type. Child pools and sessions share one order.
type queue struct {
	// Sort keys of Precedes.
	load     float64 // allocated and reserved, as computed by computeLoad
	minimum  float64
	weight   float64
	priority int
	deadline int64
	serial   uint64
	name     string

	parent           *queue
	heapIndex        int       // in parent.runnableChildren
	mode             conf.Mode // orders the children
	runnableChildren indexheap.Heap[*queue]
	resourceAccount

	depth          int
	children       []*queue
	childIndex     int
	sessionQueue   *sessionQueue // nil for a pool
	pool           *pool         // nil for a session, and for the root
	accountsByUser map[string]*resourceAccount

	// Computed by the last review.
	demand, share float64
	nextLoad      float64    // a pool's lowest load after one more grant; +Inf if no pending request fits the maximums
	measuredSize  *sizeClass // the last size that nextLoad accounts for
	hasSurplus    bool       // a child is above its share, or this pool is below its share and parent.hasSurplus
	starvationTimers
}

// sessionQueue is the leaf queue of one session and resource type.
type sessionQueue struct {
	queue
	scheduler     *typeScheduler
	usage         *sessions.TypeUsage
	sessionEntry  *sessionEntry
	readyClasses  indexheap.Heap[*requestClass]
	localityDelay localityDelay
	accounts      []*resourceAccount // the pool and user accounts that have a limit, innermost first
	userAccounts  []*resourceAccount
	gangs         map[string]*gang
}

// listPendingClasses returns the classes that have pending requests, in scheduling order.
func (sq *sessionQueue) listPendingClasses() (classes []*requestClass) {
	for shape := range sq.usage.Shapes {
		if shape.Pending.Len > 0 {
			classes = append(classes, shape.SchedulerData.(*requestClass))
		}
	}
	return indexheap.Sorted(classes)
}

func (q *queue) HeapIndex() *int { return &q.heapIndex }

func (q *queue) Precedes(other *queue) bool { return q.precedesAtLoad(other, other.load) }

// precedesAtLoad reports whether q would be scheduled before its sibling other if other.load were otherLoad.
func (q *queue) precedesAtLoad(other *queue, otherLoad float64) bool {
	mode := q.parent.mode
	if q.priority != other.priority && mode != conf.ModePriority {
		return q.priority > other.priority
	}
	switch mode {
	case conf.ModeDeadline:
		if q.deadline != other.deadline {
			return q.deadline < other.deadline
		}
	case conf.ModeFair, conf.ModePriority:
		isBelowMinimum := q.load < q.minimum
		if isBelowMinimum != (otherLoad < other.minimum) {
			return isBelowMinimum
		}
		scaledLoad, otherScaledLoad := q.load*other.weight, otherLoad*q.weight
		if isBelowMinimum {
			scaledLoad, otherScaledLoad = q.load*other.minimum, otherLoad*q.minimum
		} else if q.priority != other.priority {
			return q.priority > other.priority
		}
		if scaledLoad != otherScaledLoad {
			return scaledLoad < otherScaledLoad
		}
	}
	if q.serial != other.serial {
		return q.serial < other.serial
	}
	return q.name < other.name
}

// getNextClass returns the first ready class under q in scheduling order, or nil.
func (q *queue) getNextClass() *requestClass {
	for q.sessionQueue == nil {
		if len(q.runnableChildren) == 0 {
			return nil
		}
		q = q.runnableChildren[0]
	}
	return q.sessionQueue.readyClasses[0]
}

func (q *queue) isRunnable() bool {
	if sq := q.sessionQueue; sq != nil {
		return len(sq.readyClasses) > 0 && sq.sessionEntry.isAdmitted
	}
	return len(q.runnableChildren) > 0 && !q.isSaturated()
}

// updateRunnable propagates a change of q.isRunnable to the heaps of its ancestors.
func (q *queue) updateRunnable() {
	for ; q.parent != nil && q.isRunnable() != (q.heapIndex != indexheap.NotInHeap); q = q.parent {
		q.parent.runnableChildren.Update(q, q.heapIndex == indexheap.NotInHeap)
	}
}

func (q *queue) walkPostOrder(visit func(*queue)) {
	for _, child := range q.children {
		child.walkPostOrder(visit)
	}
	visit(q)
}

// chargeResources adds (sign 1) or subtracts (sign -1) a grant or reservation in all accounts of sq.
func (sq *sessionQueue) chargeResources(amount *model.Resources, sign int64, isReservation bool) {
	ts := sq.scheduler
	for q := &sq.queue; q != nil; q = q.parent {
		q.addUsage(amount, sign, isReservation)
		if q.parent != nil {
			q.load = ts.computeLoad(&q.charged)
			q.parent.runnableChildren.Update(q, q.isRunnable())
		}
	}
	for _, account := range sq.userAccounts {
		account.addUsage(amount, sign, isReservation)
	}
	if sign < 0 {
		ts.isDirty = true
		for _, account := range sq.accounts {
			account.blockedClasses.unblockAll()
		}
	}
}

// computeLoad converts amount to the unit of shares: slots, or the dominant resource's fraction times the CPU capacity.
func (ts *typeScheduler) computeLoad(amount *model.Resources) float64 {
	if !ts.usesDominantResource {
		return float64(amount.CPUs)
	}
	load := float64(amount.CPUs)
	includeResource := func(allocated, total int64) {
		if total > 0 {
			load = max(load, float64(allocated)*float64(ts.capacity.CPUs)/float64(total))
		}
	}
	includeResource(amount.MemoryMB, ts.capacity.MemoryMB)
	for _, count := range amount.Named {
		includeResource(count.Amount, ts.capacity.GetNamedAmount(count.Name))
	}
	return load
}

// findSiblingAncestors returns the ancestors of two distinct leaf queues that have the same parent.
func findSiblingAncestors(a, b *queue) (*queue, *queue) {
	for a.depth > b.depth {
		a = a.parent
	}
	for b.depth > a.depth {
		b = b.parent
	}
	for a.parent != b.parent {
		a, b = a.parent, b.parent
	}
	return a, b
}
