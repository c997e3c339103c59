// Package scheduler assigns pending requests to nodes, and selects the grants to preempt for starving pools.
//
// It maintains heaps and indexes over the node and session tables, so that the cost of a decision is independent of the
// cluster size. It modifies neither table: it passes each decision to a DecisionSink and observes the result, as on a
// follower. Each resource type has one typeScheduler; types share only a node's memory and named resources.
package scheduler

import (
	"corona/conf"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// DecisionSink applies the scheduler's decisions to the session table synchronously.
type DecisionSink interface {
	GrantRequest(r *sessions.Request, offer *nodes.Offer, locality sessions.Locality)
	RevokeGrant(r *sessions.Request, cause sessions.RevocationCause)
	// EndDecision marks a consistent state, in which no gang or preemption is partially applied.
	EndDecision()
}

// Scheduler implements sessions.RequestObserver. The caller must also notify it of session, offer and policy changes.
type Scheduler struct {
	nodes    *nodes.Table
	sessions *sessions.Table
	sink     DecisionSink
	policy   *conf.Policy
	now      int64

	typeSchedulers     []*typeScheduler
	pools              map[string]*pool
	parentPaths        map[string]bool    // paths of pools that have child pools in the policy
	queuedSessions     []*sessionEntry    // sessions blocked by MaxSessions, oldest first
	reservationsByNode []*nodeReservation // by node ID
}

// New returns a scheduler that observes sessionTable. Both tables must be empty.
func New(nodeTable *nodes.Table, sessionTable *sessions.Table, policy *conf.Policy, sink DecisionSink) *Scheduler {
	s := &Scheduler{nodes: nodeTable, sessions: sessionTable, sink: sink}
	sessionTable.Observer = s
	s.SetPolicy(policy)
	return s
}

// maxStepsPerRun bounds the time for which one Run call delays replies and commits.
const maxStepsPerRun = 10_000

// Run grants pending requests. It returns true if work remains and Run must be called again.
func (s *Scheduler) Run(now int64) (hasMoreWork bool) {
	s.now = now
	for _, ts := range s.typeSchedulers {
		if ts.isDirty {
			ts.scheduleRequests(maxStepsPerRun)
		}
	}
	for _, ts := range s.typeSchedulers {
		hasMoreWork = hasMoreWork || ts.isDirty
	}
	return hasMoreWork
}

// Tick expires locality delays, updates starvation timers and preempts. Call it about every 100 ms, after Run.
func (s *Scheduler) Tick(now int64) {
	s.now = now
	for _, ts := range s.typeSchedulers {
		ts.expireLocalityDelays()
		if now >= ts.nextReviewAt {
			ts.runReview()
		}
	}
}

// ResetTimers clears the starvation and locality timers, so that a pause in scheduling does not count toward them.
func (s *Scheduler) ResetTimers(now int64) {
	s.now = now
	for _, ts := range s.typeSchedulers {
		ts.root.walkPostOrder(func(q *queue) {
			q.starvationTimers = starvationTimers{}
			if q.sessionQueue != nil {
				q.sessionQueue.localityDelay = localityDelay{}
			}
		})
		ts.isDirty = true
	}
}

// findTypeScheduler returns nil if resourceType has never been offered or requested.
func (s *Scheduler) findTypeScheduler(resourceType string) *typeScheduler {
	for _, ts := range s.typeSchedulers {
		if ts.resourceType == resourceType {
			return ts
		}
	}
	return nil
}

func (s *Scheduler) getOrCreateTypeScheduler(resourceType string) *typeScheduler {
	ts := s.findTypeScheduler(resourceType)
	if ts == nil {
		ts = &typeScheduler{Scheduler: s, resourceType: resourceType, sizeByKey: map[sizeKey]*sizeClass{}}
		ts.usesDominantResource = resourceType == model.TypeContainer
		ts.resetQueues()
		s.typeSchedulers = append(s.typeSchedulers, ts)
	}
	return ts
}

func (s *Scheduler) BeginWait(r *sessions.Request) {
	c, _ := r.Shape.SchedulerData.(*requestClass)
	if c == nil {
		c = s.registerClass(r.Shape)
	}
	c.scheduler().pendingCount++
	c.addPendingRequest(r)
}

func (s *Scheduler) EndWait(r, next *sessions.Request) {
	c := getClass(r)
	c.scheduler().pendingCount--
	c.removePendingRequest(r, next)
}

func (s *Scheduler) BeginGrant(r *sessions.Request) { s.accountGrant(r, 1) }

func (s *Scheduler) EndGrant(r *sessions.Request) { s.accountGrant(r, -1) }

func (s *Scheduler) RemoveShape(shape *sessions.Shape) {
	shape.SchedulerData.(*requestClass).unregisterClass()
}

func (s *Scheduler) PrefetchRequests(requests []*sessions.Request) (sum int64) {
	for _, r := range requests {
		if r.State == sessions.RequestGranted {
			entry := getClass(r).scheduler().entries[r.Offer.NodeID]
			sum += entry.available.CPUs + int64(entry.leaf)
		}
	}
	return sum
}

func (s *Scheduler) accountGrant(r *sessions.Request, sign int64) {
	c, size := getClass(r), r.Size()
	c.size.grantCount += int(sign)
	c.scheduler().grantCount += int(sign)
	c.sessionQueue.chargeResources(size, sign, false)
	if size.HasOnlyCPUs() {
		entry := c.scheduler().entries[r.Offer.NodeID]
		entry.available.CPUs -= size.CPUs * sign
		c.scheduler().propagateAvailability(entry, sign < 0)
	} else {
		s.refreshNode(r.Offer.Node, sign < 0)
	}
}

// UpdateNode must be called after node.Stopping or the GetUnschedulableReason of one of its offers changes.
func (s *Scheduler) UpdateNode(node *nodes.Node) {
	for _, ts := range s.typeSchedulers {
		if entry := ts.findEntry(node); entry != nil && entry.isSchedulable != (entry.offer.GetUnschedulableReason() == "") {
			ts.handleEligibilityChange(entry)
		}
	}
	s.refreshNode(node, true)
}

func (s *Scheduler) refreshNode(node *nodes.Node, mayHaveFreed bool) {
	for _, ts := range s.typeSchedulers {
		if entry := ts.findEntry(node); entry != nil {
			entry.refreshAvailable(mayHaveFreed)
		}
	}
}
