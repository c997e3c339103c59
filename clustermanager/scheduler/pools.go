package scheduler

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"corona/clustermanager/scheduler/indexheap"
	"corona/conf"
	"corona/model"
	"corona/sessions"
)

// pool is the state of a pool that all resource types share. It exists while it or a descendant has a session.
type pool struct {
	conf.Pool
	path          string
	parent        *pool
	sessionCount  int
	admittedCount int
}

// sessionEntry records a session's pool and whether MaxSessions has admitted it.
type sessionEntry struct {
	pool       *pool
	session    *sessions.Session
	isAdmitted bool
}

// GetParentPath returns the path of the parent pool, or "" for a group.
func GetParentPath(path string) string { return path[:max(strings.LastIndexByte(path, '.'), 0)] }

// SetPolicy replaces the policy. Sessions keep their pools and grants, even if policy omits the pool.
func (s *Scheduler) SetPolicy(policy *conf.Policy) {
	var classes []*requestClass
	previousQueues := make([]map[string]*queue, len(s.typeSchedulers))
	for i, ts := range s.typeSchedulers {
		for len(ts.reservations) > 0 {
			ts.reservations[0].cancelReservation()
		}
		previousQueues[i] = ts.queues
	}
	s.policy, s.pools, s.parentPaths, s.queuedSessions = policy, map[string]*pool{}, map[string]bool{}, nil
	for path := range policy.Pools {
		for path = GetParentPath(path); path != ""; path = GetParentPath(path) {
			s.parentPaths[path] = true
		}
	}
	for _, ts := range s.typeSchedulers {
		ts.resetQueues()
	}

	for _, session := range s.sessions.ListBySerial() {
		s.registerSession(session)
		for _, usage := range session.Usages {
			if sq, _ := usage.SchedulerData.(*sessionQueue); sq != nil {
				sq.attachToPool()
			}
			for shape := range usage.Shapes {
				classes = append(classes, shape.SchedulerData.(*requestClass))
			}
		}
	}
	// Sessions that have received a grant stay admitted, even if MaxSessions was lowered.
	for _, entry := range s.queuedSessions {
		if slices.ContainsFunc(entry.session.Usages, func(usage *sessions.TypeUsage) bool { return usage.GrantCount > 0 }) {
			entry.admitSession()
		}
	}
	s.admitQueuedSessions()
	for _, c := range classes {
		c.unblockClass()
	}
	for i, queues := range previousQueues {
		for path, q := range s.typeSchedulers[i].queues {
			if previous := queues[path]; previous != nil {
				q.starvationTimers = previous.starvationTimers
			}
		}
	}
}

func (ts *typeScheduler) resetQueues() {
	delays := ts.policy.Locality[ts.resourceType]
	ts.localityDelaysMs = [2]int64{delays.Node.Milliseconds(), delays.Rack.Milliseconds()}
	if ts.root != nil {
		// Otherwise a reference to an ended session would retain this queue tree and every later one.
		ts.root.walkPostOrder(func(q *queue) { q.children, q.runnableChildren = nil, nil })
	}
	ts.root = &queue{mode: conf.ModeFair, heapIndex: indexheap.NotInHeap, limit: noLimit}
	ts.queues, ts.hasPercentQuota, ts.isDirty = map[string]*queue{}, false, true
}

// AddSession adds session to its pool, and admits it unless MaxSessions is reached.
func (s *Scheduler) AddSession(session *sessions.Session) {
	if entry := s.registerSession(session); entry.findFullPool() == nil {
		entry.admitSession()
		s.queuedSessions = s.queuedSessions[:len(s.queuedSessions)-1]
	}
}

func (s *Scheduler) registerSession(session *sessions.Session) *sessionEntry {
	entry := &sessionEntry{pool: s.getOrCreatePool(session.Pool), session: session}
	for p := entry.pool; p != nil; p = p.parent {
		p.sessionCount++
	}
	session.SchedulerData, s.queuedSessions = entry, append(s.queuedSessions, entry)
	return entry
}

func (s *Scheduler) getOrCreatePool(path string) *pool {
	p := s.pools[path]
	if p == nil && path != "" {
		p = &pool{Pool: s.policy.Pools[path], path: path, parent: s.getOrCreatePool(GetParentPath(path))}
		s.pools[path] = p
	}
	return p
}

// UpdateSession must be called after session.Priority or session.Deadline changes.
func (s *Scheduler) UpdateSession(session *sessions.Session) {
	for sq := range iterateSessionQueues(session) {
		sq.priority, sq.deadline = int(session.Priority), session.Deadline
		sq.parent.runnableChildren.Update(&sq.queue, sq.isRunnable())
		sq.scheduler.isDirty = true
	}
}

// RemoveSession removes an ended session. All its requests must have been released.
func (s *Scheduler) RemoveSession(session *sessions.Session) {
	for sq := range iterateSessionQueues(session) {
		sq.detachFromPool()
	}
	entry, hasSessionLimit := session.SchedulerData.(*sessionEntry), false
	for p := entry.pool; p != nil; p = p.parent {
		if entry.isAdmitted {
			p.admittedCount--
			hasSessionLimit = hasSessionLimit || p.MaxSessions > 0
		}
		if p.sessionCount--; p.sessionCount == 0 {
			delete(s.pools, p.path)
		}
	}
	if hasSessionLimit || !entry.isAdmitted {
		s.admitQueuedSessions()
	}
}

func iterateSessionQueues(session *sessions.Session) iter.Seq[*sessionQueue] {
	return func(yield func(*sessionQueue) bool) {
		for _, usage := range session.Usages {
			if sq, _ := usage.SchedulerData.(*sessionQueue); sq != nil && !yield(sq) {
				return
			}
		}
	}
}

// findFullPool returns the innermost pool of the session that has reached MaxSessions, or nil.
func (e *sessionEntry) findFullPool() *pool {
	for p := e.pool; p != nil; p = p.parent {
		if p.MaxSessions > 0 && p.admittedCount >= p.MaxSessions {
			return p
		}
	}
	return nil
}

func (e *sessionEntry) admitSession() {
	e.isAdmitted = true
	for p := e.pool; p != nil; p = p.parent {
		p.admittedCount++
	}
	for sq := range iterateSessionQueues(e.session) {
		sq.updateRunnable()
		sq.scheduler.isDirty = true
	}
}

func (s *Scheduler) admitQueuedSessions() {
	s.queuedSessions = slices.DeleteFunc(s.queuedSessions, func(entry *sessionEntry) bool {
		if !entry.isAdmitted && !entry.session.Ended && entry.findFullPool() == nil {
			entry.admitSession()
		}
		return entry.isAdmitted || entry.session.Ended
	})
}

func (s *Scheduler) getOrCreateSessionQueue(usage *sessions.TypeUsage) *sessionQueue {
	sq, _ := usage.SchedulerData.(*sessionQueue)
	if sq == nil {
		sq = &sessionQueue{scheduler: s.getOrCreateTypeScheduler(usage.Type), usage: usage}
		usage.SchedulerData = sq
		sq.attachToPool()
	}
	return sq
}

// attachToPool adds sq to its pool's queue, and charges its allocated resources to the pool and user accounts.
func (sq *sessionQueue) attachToPool() {
	session, allocated := sq.usage.Session, sq.allocated
	sq.sessionEntry = session.SchedulerData.(*sessionEntry)
	sq.queue = queue{
		name: session.Handle, serial: session.Serial, priority: int(session.Priority), deadline: session.Deadline,
		weight: 1, sessionQueue: sq, limit: noLimit,
	}
	sq.scheduler.getOrCreateQueue(sq.sessionEntry.pool).addChild(&sq.queue)
	sq.accounts, sq.userAccounts = nil, nil
	for q := sq.parent; q.pool != nil; q = q.parent {
		if _, limited := q.pool.UserMax[sq.scheduler.resourceType]; limited {
			account := q.accountsByUser[session.User]
			if account == nil {
				account = &resourceAccount{owner: q, user: session.User, limit: sq.scheduler.computeUserLimit(q)}
				q.accountsByUser[session.User] = account
			}
			account.sessionCount++
			sq.accounts, sq.userAccounts = append(sq.accounts, account), append(sq.userAccounts, account)
		}
		if _, limited := q.pool.Max[sq.scheduler.resourceType]; limited {
			sq.accounts = append(sq.accounts, &q.resourceAccount)
		}
	}
	sq.chargeResources(&allocated, 1, false)
}

func (sq *sessionQueue) detachFromPool() {
	for _, account := range sq.userAccounts {
		if account.sessionCount--; account.sessionCount == 0 {
			delete(account.owner.accountsByUser, account.user)
		}
	}
	for q := &sq.queue; q.parent != nil && len(q.children) == 0; q = q.parent {
		q.parent.children = swapRemove(q.parent.children, q.childIndex, func(q *queue) *int { return &q.childIndex })
		if q.pool != nil {
			delete(sq.scheduler.queues, q.name)
		}
	}
}

func (q *queue) addChild(child *queue) {
	child.parent, child.depth, child.heapIndex, child.childIndex = q, q.depth+1, indexheap.NotInHeap, len(q.children)
	q.children = append(q.children, child)
}

func (ts *typeScheduler) getOrCreateQueue(p *pool) *queue {
	if p == nil {
		return ts.root
	}
	q := ts.queues[p.path]
	if q == nil {
		q = &queue{
			name: p.path, pool: p, weight: cmp.Or(p.Weight, 1), priority: p.Priority, mode: ts.GetPoolMode(p.path),
			accountsByUser: map[string]*resourceAccount{},
		}
		q.owner = q
		ts.getOrCreateQueue(p.parent).addChild(q)
		ts.queues[p.path] = q
		ts.applyQuotas(q)
	}
	return q
}

// GetPoolMode returns the scheduling order of the children of the pool at path.
func (s *Scheduler) GetPoolMode(path string) conf.Mode {
	fallback := s.policy.DefaultMode
	if s.parentPaths[path] || GetParentPath(path) == "" {
		fallback = conf.ModePriority
	}
	return cmp.Or(s.policy.Pools[path].Mode, fallback)
}

func (ts *typeScheduler) applyQuotas(q *queue) {
	minimumQuota := ts.resolveQuota(q.pool.Min, ts.capacity)
	minimum := minimumQuota.toResources(model.Resources{})
	q.minimum, q.limit = ts.computeLoad(&minimum), ts.resolveQuota(q.pool.Max, ts.capacity)
	for _, account := range q.accountsByUser {
		account.limit = ts.computeUserLimit(q)
	}
}

func (ts *typeScheduler) computeUserLimit(q *queue) resourceLimit {
	return ts.resolveQuota(q.pool.UserMax, q.limit.toResources(ts.capacity))
}

// applyCapacityChange recomputes percentage quotas, dominant loads and heap order after capacity changes.
func (ts *typeScheduler) applyCapacityChange() {
	ts.hasCapacityChanged = false
	if !ts.hasPercentQuota && !ts.usesDominantResource {
		return
	}
	var blocked []*requestClass
	ts.root.walkPostOrder(func(q *queue) { // children are visited before their parent
		q.load = ts.computeLoad(&q.charged)
		if q.pool != nil {
			ts.applyQuotas(q)
			blocked = append(blocked, q.blockedClasses...)
			for _, account := range q.accountsByUser {
				blocked = append(blocked, account.blockedClasses...)
			}
		}
		clear(q.runnableChildren)
		q.runnableChildren = q.runnableChildren[:0]
		for _, child := range q.children {
			child.heapIndex = indexheap.NotInHeap
			q.runnableChildren.Update(child, child.isRunnable())
		}
	})
	for _, c := range blocked {
		c.unblockClass()
	}
}
