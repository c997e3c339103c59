package sessions

import (
	"encoding/binary"
	"strings"

	"corona/model"
	"corona/nodes"
)

type RequestState uint8

// The RequestState values, which are persisted.
const (
	RequestPending RequestState = iota
	RequestGranted
	RequestRevoked
	RequestReleased
)

// Locality is the topological distance between a grant and its request's preferred hosts.
type Locality uint8

// The Locality values, nearest first, which are persisted.
const (
	LocalityHost Locality = iota
	LocalityRack
	LocalityAny
	LocalityNoPreference
)

func (l Locality) String() string { return [...]string{"host", "rack", "any", "no preference"}[l] }

// Request is a session's request for one grant.
type Request struct {
	Shape          *Shape
	Offer          *nodes.Offer // while granted
	Hosts          []uint32     // IDs of the preferred hosts
	StateChangedAt int64        // when State became RequestGranted or RequestPending
	ID             int32
	State          RequestState
	Locality       Locality // while granted

	prev, next     *Request
	grantSequence  uint64    // Sequence of the EventGranted
	nodeGrantIndex int32     // index in Table.grantsByNode[Offer.NodeID]
	inlineHosts    [3]uint32 // backing array for Hosts, which usually avoids an allocation
}

func (r *Request) Session() *Session { return r.Shape.Usage.Session }

func (r *Request) Size() *model.Resources { return &r.Shape.Size }

// Next returns the request after r in its list, or nil.
func (r *Request) Next() *Request { return r.next }

// Prev returns the request before r in its list, or nil.
func (r *Request) Prev() *Request { return r.prev }

// RequestList is an intrusive doubly linked list, oldest first. A request is in at most one list.
type RequestList struct {
	First, Last *Request
	Len         int
}

// All yields the requests in order. The caller may remove the current request during iteration.
func (l *RequestList) All(yield func(*Request) bool) {
	for r := l.First; r != nil; {
		next := r.next
		if !yield(r) {
			return
		}
		r = next
	}
}

func (l *RequestList) appendRequest(r *Request) {
	r.prev = l.Last
	if l.Last == nil {
		l.First = r
	} else {
		l.Last.next = r
	}
	l.Last = r
	l.Len++
}

func (l *RequestList) removeRequest(r *Request) {
	if r.prev == nil {
		l.First = r.next
	} else {
		r.prev.next = r.next
	}
	if r.next == nil {
		l.Last = r.prev
	} else {
		r.next.prev = r.prev
	}
	r.prev, r.next = nil, nil
	l.Len--
}

// LocalityMask is the set of locality levels at which a request has preferences.
type LocalityMask uint8

// A request may prefer hosts, racks, both or neither.
const (
	PrefersHosts LocalityMask = 1 << iota
	PrefersRacks
)

// Shape groups the requests of a session that differ only in their preferred hosts, and so fit the same nodes.
type Shape struct {
	Constraints
	Usage          *TypeUsage
	LocalityMask   LocalityMask
	PreferredRacks []*nodes.Rack
	Pending        RequestList
	SchedulerData  any // opaque to this package

	key          string
	requestCount int
}

func (c *Constraints) appendKey(key []byte) []byte {
	appendString := func(s string) { key = append(binary.AppendUvarint(key, uint64(len(s))), s...) }
	for _, number := range [...]int64{c.Size.CPUs, c.Size.MemoryMB, int64(c.Priority), int64(len(c.Size.Named))} {
		key = binary.AppendVarint(key, number)
	}
	for _, count := range c.Size.Named {
		appendString(count.Name)
		key = binary.AppendVarint(key, count.Amount)
	}
	for _, list := range [...][]string{c.Exclude, c.OnlyHosts, c.Labels, c.Racks} {
		key = binary.AppendUvarint(key, uint64(len(list)))
		for _, item := range list {
			appendString(item)
		}
	}
	appendString(c.Gang)
	appendString(c.Tag)
	return key
}

// Ask is a resource request as received from a client.
type Ask struct {
	ID          int32
	Hosts       []string     // preferred hosts, case-insensitive
	Constraints *Constraints // consecutive asks that share this pointer are validated once
}

// Constraints contains all requirements of a request except its preferred hosts.
type Constraints struct {
	Type      string          `json:"type"`
	Size      model.Resources `json:"size"`                 // zero CPUs count as one
	Exclude   []string        `json:"exclude,omitempty"`    // excluded hosts, and node names with ExcludeNodePrefix
	OnlyHosts []string        `json:"only_hosts,omitempty"` // if non-empty, the only eligible hosts
	Labels    []string        `json:"labels,omitempty"`     // a node must have all of these labels
	Racks     []string        `json:"racks,omitempty"`      // preferred in addition to the racks of the preferred hosts
	Priority  int32           `json:"priority,omitempty"`   // higher values are scheduled first within the session
	Gang      string          `json:"gang,omitempty"`       // requests with the same Gang are granted atomically
	Tag       string          `json:"tag,omitempty"`        // opaque client-defined identifier
}

// ExcludeNodePrefix marks an entry of Constraints.Exclude as a node name. No host name contains a space.
const ExcludeNodePrefix = "node "

// ListExcludedNodes returns the set of node names in exclude, or nil if there are none.
func ListExcludedNodes(exclude []string) (names map[string]bool) {
	for _, entry := range exclude {
		if name, found := strings.CutPrefix(entry, ExcludeNodePrefix); found {
			if names == nil {
				names = map[string]bool{}
			}
			names[name] = true
		}
	}
	return names
}
