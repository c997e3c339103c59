package sessions

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"corona/model"
	"corona/nodes"
)

// RequestObserver is notified of each request state change, after the lists and node allocations are updated.
type RequestObserver interface {
	BeginWait(r *Request)
	EndWait(r, next *Request) // next was the successor of r in Shape.Pending
	BeginGrant(r *Request)
	EndGrant(r *Request)
	RemoveShape(shape *Shape)
	// PrefetchRequests loads the memory that EndGrant would modify, and returns an arbitrary sum of the loaded values.
	PrefetchRequests(requests []*Request) int64
}

// Table stores the active sessions. It performs request state transitions and updates the node allocations.
type Table struct {
	History  History
	Observer RequestObserver

	hosts        *nodes.HostTable
	byHandle     map[string]*Session
	bySerial     map[uint64]*Session
	grantsByNode [][]*Request // by node ID
	requestCount int
	keyBuffer    []byte

	prefetchSum int64
}

// NewTable returns an empty table whose History retains historyLimit sessions.
func NewTable(hosts *nodes.HostTable, historyLimit int) *Table {
	return &Table{History: History{Limit: historyLimit}, hosts: hosts, byHandle: map[string]*Session{}, bySerial: map[uint64]*Session{}}
}

// Find returns the active session with handle, or nil.
func (t *Table) Find(handle string) *Session { return t.byHandle[handle] }

// FindBySerial returns the active session with serial, or nil.
func (t *Table) FindBySerial(serial uint64) *Session { return t.bySerial[serial] }

// Len returns the number of active sessions.
func (t *Table) Len() int { return len(t.byHandle) }

// RequestCount returns the number of unreleased requests in all sessions.
func (t *Table) RequestCount() int { return t.requestCount }

// All yields the sessions in unspecified order.
func (t *Table) All() iter.Seq[*Session] { return maps.Values(t.bySerial) }

// ListBySerial returns the sessions, oldest first.
func (t *Table) ListBySerial() []*Session {
	return slices.SortedFunc(t.All(), func(a, b *Session) int { return cmp.Compare(a.Serial, b.Serial) })
}

// GetGrantsOnNode returns the granted requests on node. The slice is valid until the table is next modified.
func (t *Table) GetGrantsOnNode(node *nodes.Node) []*Request {
	if int(node.ID) >= len(t.grantsByNode) {
		return nil
	}
	return t.grantsByNode[node.ID]
}

// Add adds a session that has no requests.
func (t *Table) Add(s *Session) {
	s.requests = map[int32]*Request{}
	t.byHandle[s.Handle], t.bySerial[s.Serial] = s, s
}

// EndSession releases all requests of s and moves it to History.
func (t *Table) EndSession(s *Session, status model.SessionStatus, reason string, now int64) {
	ended := &EndedSession{
		Info: s.Info, Handle: s.Handle, Dialect: s.Dialect, StartedAt: s.StartedAt, EndedAt: now,
		Status: status, EndReason: reason, Revocations: s.Revocations,
	}
	for _, usage := range s.Usages {
		for r := range usage.Granted.All {
			t.ReleaseRequest(r)
		}
		ended.UsageCounters = append(ended.UsageCounters, usage.UsageCounters)
	}
	for _, r := range s.requests {
		t.ReleaseRequest(r)
	}
	for _, usage := range s.Usages {
		t.evictCachedShape(usage)
	}
	s.Ended, s.Outbox.Events = true, nil
	delete(t.byHandle, s.Handle)
	delete(t.bySerial, s.Serial)
	t.History.Add(ended)
}

// ComputeLocalityMask returns the LocalityMask of a request with constraints that prefers hosts.
func (t *Table) ComputeLocalityMask(constraints *Constraints, hosts []uint32) (mask LocalityMask) {
	if len(hosts) > 0 {
		mask = PrefersHosts
	}
	if len(constraints.Racks) > 0 || slices.ContainsFunc(hosts, func(id uint32) bool { _, hasRack := t.hosts.GetRackID(id); return hasRack }) {
		mask |= PrefersRacks
	}
	return mask
}

// GetOrCreateShape returns the shape of s for constraints and mask. The caller must immediately call AddRequest with it.
func (t *Table) GetOrCreateShape(s *Session, constraints *Constraints, mask LocalityMask) *Shape {
	usage := s.GetOrCreateUsage(constraints.Type)
	t.keyBuffer = constraints.appendKey(append(t.keyBuffer[:0], byte(mask)))
	shape := usage.shapes[string(t.keyBuffer)]
	if shape == nil {
		shape = &Shape{Constraints: *constraints, Usage: usage, LocalityMask: mask, key: string(t.keyBuffer)}
		for _, name := range constraints.Racks {
			if rack := t.hosts.RetainRack(name); rack != nil {
				shape.PreferredRacks = append(shape.PreferredRacks, rack)
			}
		}
		usage.shapes[shape.key] = shape
	}
	return shape
}

// AddRequest adds a pending request. id must be unused in the session.
func (t *Table) AddRequest(shape *Shape, id int32, hosts []uint32, now int64) *Request {
	r := &Request{Shape: shape, ID: id}
	r.Hosts = append(r.inlineHosts[:0], hosts...)
	for _, host := range hosts {
		t.hosts.RetainHost(host)
	}
	usage := shape.Usage
	usage.Session.requests[id] = r
	if usage.RequestCount++; usage.RequestCount == 1 {
		usage.FirstRequestedAt = now
	}
	shape.requestCount++
	t.requestCount++
	t.markPending(r, now)
	return r
}

// GrantRequest allocates the pending request r on offer. It posts no event.
func (t *Table) GrantRequest(r *Request, offer *nodes.Offer, locality Locality, now int64) {
	t.exitState(r)
	r.State, r.Offer, r.Locality, r.StateChangedAt = RequestGranted, offer, locality, now
	offer.AddAllocation(r.Size(), 1)
	nodeID := offer.NodeID
	t.grantsByNode = nodes.GrowToIndex(t.grantsByNode, nodeID)
	r.nodeGrantIndex = int32(len(t.grantsByNode[nodeID]))
	t.grantsByNode[nodeID] = append(t.grantsByNode[nodeID], r)

	usage := r.Shape.Usage
	usage.Granted.appendRequest(r)
	usage.GrantsByLocality[locality]++
	if usage.GrantCount++; usage.GrantCount == 1 {
		usage.FirstGrantedAt = now
	}
	usage.Session.GrantedNodes = usage.Session.GrantedNodes.WithNode(nodeID)
	t.Observer.BeginGrant(r)
}

// RevokeGrant frees the allocation of r. The request becomes pending if isUnsent is true, meaning that its EventGranted
// was never sent, or if the session's behavior has RequeuesRevoked. It posts no event.
func (t *Table) RevokeGrant(r *Request, cause RevocationCause, isUnsent bool, now int64) {
	session := r.Session()
	session.recordRevocation(Revocation{RevocationCause: cause, Request: r.ID, Type: r.Shape.Type, Node: r.Offer.Node.Name, RevokedAt: now})
	r.Shape.Usage.RevocationCount++
	if isUnsent {
		session.Outbox.cancelGrant(r)
	}
	if isUnsent || session.Dialect.Behavior().RequeuesRevoked {
		t.exitState(r)
		t.markPending(r, now)
	} else {
		t.MarkRevoked(r)
	}
}

// MarkRevoked sets r to RequestRevoked, in which state it remains until it is released.
func (t *Table) MarkRevoked(r *Request) {
	t.exitState(r)
	r.State = RequestRevoked
	r.Shape.Usage.Revoked.appendRequest(r)
}

// ReleaseRequest removes a request in any state.
func (t *Table) ReleaseRequest(r *Request) {
	t.exitState(r)
	r.State = RequestReleased
	for _, host := range r.Hosts {
		t.hosts.ReleaseHost(host)
	}
	shape, usage := r.Shape, r.Shape.Usage
	delete(usage.Session.requests, r.ID)
	t.requestCount--
	if shape.requestCount--; shape.requestCount == 0 && usage.cachedShape != shape {
		t.evictCachedShape(usage)
		usage.cachedShape = shape
	}
}

func (t *Table) evictCachedShape(usage *TypeUsage) {
	if shape := usage.cachedShape; shape != nil && shape.requestCount == 0 {
		t.Observer.RemoveShape(shape)
		delete(usage.shapes, shape.key)
		for _, rack := range shape.PreferredRacks {
			t.hosts.ReleaseRack(rack)
		}
	}
	usage.cachedShape = nil
}

func (t *Table) markPending(r *Request, now int64) {
	r.State, r.StateChangedAt = RequestPending, now
	r.Shape.Pending.appendRequest(r)
	r.Shape.Usage.PendingCount++
	t.Observer.BeginWait(r)
}

// exitState removes r from the list and counters of its current state.
func (t *Table) exitState(r *Request) {
	usage := r.Shape.Usage
	switch r.State {
	case RequestPending:
		next := r.next
		r.Shape.Pending.removeRequest(r)
		usage.PendingCount--
		t.Observer.EndWait(r, next)
	case RequestGranted:
		r.Offer.AddAllocation(r.Size(), -1)
		usage.Granted.removeRequest(r)
		grants := t.grantsByNode[r.Offer.NodeID]
		last := len(grants) - 1
		grants[r.nodeGrantIndex], grants[last].nodeGrantIndex = grants[last], r.nodeGrantIndex
		grants[last] = nil
		t.grantsByNode[r.Offer.NodeID] = grants[:last]
		t.Observer.EndGrant(r)
		r.Offer = nil
	case RequestRevoked:
		usage.Revoked.removeRequest(r)
	}
}

// PrefetchRequests appends the requests of s with ids to requests, and loads the memory that releasing them will modify.
//
// A release is dominated by dependent cache misses from the request to its node. Performing each load for many requests
// in one loop lets the CPU overlap the misses. The sum is stored so that the compiler does not eliminate the loads.
func (t *Table) PrefetchRequests(requests []*Request, s *Session, ids []int32) []*Request {
	for _, id := range ids {
		if r := s.requests[id]; r != nil {
			requests = append(requests, r)
		}
	}
	var sum int64
	for _, r := range requests {
		if r.State == RequestGranted {
			sum += r.Offer.UsedSlots + int64(r.Offer.NodeID) + int64(r.nodeGrantIndex)
		}
	}
	for _, r := range requests {
		if r.State == RequestGranted {
			grants := t.grantsByNode[r.Offer.NodeID]
			sum += int64(grants[r.nodeGrantIndex].nodeGrantIndex + grants[len(grants)-1].nodeGrantIndex)
		}
	}
	t.prefetchSum = sum + t.Observer.PrefetchRequests(requests)
	return requests
}
