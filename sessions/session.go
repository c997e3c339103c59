// Package sessions stores active sessions with their requests, grants and unacknowledged events, and the ended sessions.
package sessions

import (
	"slices"

	"corona/model"
	"corona/nodes"
)

// Info contains the client-supplied attributes of a session.
type Info struct {
	Name      string         `json:"name"`
	User      string         `json:"user"`
	Groups    []string       `json:"groups,omitempty"`
	Pool      string         `json:"pool"` // "group.pool", or a pool in the default group; empty selects default.<User>
	Priority  model.Priority `json:"priority"`
	NoPreempt bool           `json:"no_preempt,omitempty"`
	URL       string         `json:"url,omitempty"`
	Deadline  int64          `json:"deadline,omitempty"` // epoch milliseconds
	Host      string         `json:"host,omitempty"`     // callback address, with Port
	Port      int32          `json:"port,omitempty"`
}

// Session stores the requests, grants and events of one client.
type Session struct {
	Info
	Handle    string
	Serial    uint64 // increases in start order
	Dialect   Dialect
	StartedAt int64
	Admin     bool // User has the admin role
	Loopback  bool // started from a loopback address
	Ended     bool

	Usages       []*TypeUsage
	Outbox       Outbox
	GrantedNodes NodeSet      // nodes on which the session has had a grant
	Revocations  []Revocation // the last maxRevocations, oldest first

	// These fields are not replicated.
	LastHeartbeatAt int64              // epoch milliseconds
	ReportedNodes   map[string]NodeSet // by resource type, the nodes for which the session reported failures

	SchedulerData any // opaque to this package

	requests map[int32]*Request
}

// FindRequest returns the request with id, or nil.
func (s *Session) FindRequest(id int32) *Request { return s.requests[id] }

// RequestCount returns the number of unreleased requests.
func (s *Session) RequestCount() int { return len(s.requests) }

func (s *Session) GetOrCreateUsage(resourceType string) *TypeUsage {
	for _, usage := range s.Usages {
		if usage.Type == resourceType {
			return usage
		}
	}
	usage := &TypeUsage{Session: s, Type: resourceType, shapes: map[string]*Shape{}}
	s.Usages = append(s.Usages, usage)
	return usage
}

// TypeUsage stores a session's requests of one resource type.
type TypeUsage struct {
	UsageCounters
	Session       *Session
	PendingCount  int // sum over all shapes
	Granted       RequestList
	Revoked       RequestList
	SchedulerData any // opaque to this package

	shapes      map[string]*Shape
	cachedShape *Shape // the last shape to become empty, cached for reuse
}

// Shapes yields the shapes in unspecified order.
func (u *TypeUsage) Shapes(yield func(*Shape) bool) {
	for _, shape := range u.shapes {
		if !yield(shape) {
			return
		}
	}
}

// UsageCounters contains a session's cumulative counters for one resource type.
type UsageCounters struct {
	Type             string   `json:"type"`
	RequestCount     int64    `json:"asked"`
	GrantCount       int64    `json:"grants"`
	RevocationCount  int64    `json:"revocations"`
	GrantsByLocality [4]int64 `json:"by_locality"`
	FirstRequestedAt int64    `json:"first_asked_at"`
	FirstGrantedAt   int64    `json:"first_granted_at"`
	PeakBytes        []int64  `json:"peak_bytes,omitempty"` // memory, instantaneous memory and RSS, as last reported
}

// RevocationCause describes why a grant was revoked.
type RevocationCause struct {
	Reason RevocationReason `json:"reason"`
	// For ReasonPreempted, the session and pool that received the resources.
	ForSession string `json:"for_session,omitempty"`
	ForPool    string `json:"for_pool,omitempty"`
}

type RevocationReason string

// The RevocationReason values, which are persisted.
const (
	ReasonPreempted     RevocationReason = "preempted"
	ReasonNodeLost      RevocationReason = "node lost"
	ReasonNodeRestarted RevocationReason = "node restarted"
)

func (c RevocationCause) String() string {
	if c.ForSession == "" {
		return string(c.Reason)
	}
	return string(c.Reason) + " for session " + c.ForSession + " of pool " + c.ForPool
}

// Revocation is an entry in a session's revocation history.
type Revocation struct {
	RevocationCause
	Request   int32  `json:"request"`
	Type      string `json:"type"`
	Node      string `json:"node"`
	RevokedAt int64  `json:"at"`
}

const maxRevocations = 50

func (s *Session) recordRevocation(revocation Revocation) {
	if len(s.Revocations) == maxRevocations {
		s.Revocations = slices.Delete(s.Revocations, 0, 1)
	}
	s.Revocations = append(s.Revocations, revocation)
}

// NodeSet is a bitset of node IDs.
type NodeSet []uint64

func (s NodeSet) Has(nodeID uint32) bool {
	return int(nodeID/64) < len(s) && s[nodeID/64]&(1<<(nodeID%64)) != 0
}

func (s NodeSet) Remove(nodeID uint32) {
	if s.Has(nodeID) {
		s[nodeID/64] &^= 1 << (nodeID % 64)
	}
}

// WithNode adds nodeID and returns the set, which may be reallocated.
func (s NodeSet) WithNode(nodeID uint32) NodeSet {
	s = nodes.GrowToIndex(s, nodeID/64)
	s[nodeID/64] |= 1 << (nodeID % 64)
	return s
}

// EndedSession is the immutable summary of an ended session.
type EndedSession struct {
	Info
	Handle        string              `json:"handle"`
	Dialect       Dialect             `json:"dialect"`
	StartedAt     int64               `json:"started_at"`
	EndedAt       int64               `json:"ended_at"`
	Status        model.SessionStatus `json:"status"`
	EndReason     string              `json:"why,omitempty"`
	UsageCounters []UsageCounters     `json:"tallies,omitempty"`
	Revocations   []Revocation        `json:"revocations,omitempty"`
}

// History stores the last Limit ended sessions, oldest first.
type History struct {
	Limit    int
	Sessions []*EndedSession
}

// Add appends ended, and evicts the oldest session if Limit is exceeded.
func (h *History) Add(ended *EndedSession) {
	h.Sessions = append(h.Sessions, ended)
	if len(h.Sessions) > h.Limit {
		h.Sessions[0] = nil
		h.Sessions = h.Sessions[1:]
	}
}

// Find returns the most recently ended session with handle, or nil.
func (h *History) Find(handle string) *EndedSession {
	for _, ended := range slices.Backward(h.Sessions) {
		if ended.Handle == handle {
			return ended
		}
	}
	return nil
}
