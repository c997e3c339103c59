package sessions

import (
	"cmp"
	"slices"
	"sync"

	"corona/model"
	"corona/nodes"
)

type EventKind uint8

// The EventKind values, which are persisted.
const (
	eventCanceled EventKind = iota
	EventGranted
	EventRevoked
	EventDeadNode         // Detail is the node's name
	EventContainerStarted // End identifies the container and has no exit status
	EventContainerEnded
)

// Event is a notification for a session.
type Event struct {
	Sequence  uint64
	Kind      EventKind
	Request   *Request // nil unless Kind is EventGranted or EventRevoked
	Endpoint  *nodes.Endpoint
	GrantedAt int64
	Detail    string // for EventRevoked, the formatted RevocationCause
	End       *model.ContainerEnd
	// Reason is set for EventRevoked by the caller of PostEvent: Table.RevokeGrant posts no event.
	// It is not stored, so it is empty in an event restored from a snapshot.
	Reason RevocationReason
}

// IsStale reports whether the event was canceled or its request was released.
func (e *Event) IsStale() bool {
	return e.Kind == eventCanceled || e.Request != nil && e.Request.State == RequestReleased
}

// Outbox stores a session's unacknowledged events in Sequence order.
type Outbox struct {
	Events       []Event
	LastSequence uint64 // Sequence of the last posted event
	SentSequence uint64 // events up to this Sequence may have been sent; not replicated

	Dirty bool // listed in the leader's dirty sessions

	usesBufferPool bool // the last acknowledgement was large, so RestoreEvent uses eventBufferPool
}

// An empty outbox retains a buffer of up to maxRetainedCapacity events. Larger buffers up to maxPooledCapacity go to
// eventBufferPool.
const (
	maxRetainedCapacity = 256
	maxPooledCapacity   = 8192
)

var eventBufferPool sync.Pool

// PostEvent assigns the next Sequence to event and appends it.
func (o *Outbox) PostEvent(event Event) {
	o.LastSequence++
	event.Sequence = o.LastSequence
	o.RestoreEvent(event)
}

// RestoreEvent appends an event whose Sequence is already set.
func (o *Outbox) RestoreEvent(event Event) {
	if o.usesBufferPool && cap(o.Events) == 0 {
		if buffer, found := eventBufferPool.Get().(*[]Event); found {
			o.Events = *buffer
		}
	}
	// Delete stale events before growing, to bound the outbox of a session that never acknowledges.
	if len(o.Events) == cap(o.Events) && len(o.Events) > 0 {
		o.Events = slices.DeleteFunc(o.Events, func(e Event) bool { return e.IsStale() })
		o.Events = slices.Grow(o.Events, len(o.Events))
	}
	if event.Kind == EventGranted {
		event.Request.grantSequence = event.Sequence
	}
	o.Events = append(o.Events, event)
}

// AcknowledgeEvents removes the events whose Sequence is at most lastSequence.
func (o *Outbox) AcknowledgeEvents(lastSequence uint64) {
	count, _ := o.findEventIndex(lastSequence + 1)
	switch remaining := o.Events[count:]; {
	case len(remaining) > count: // reslice, so that the cost is proportional to count
		clear(o.Events[:count])
		o.Events = remaining
	case len(remaining) == 0 && cap(o.Events) > maxRetainedCapacity:
		if cap(o.Events) <= maxPooledCapacity {
			clear(o.Events)
			eventBufferPool.Put(new(o.Events[:0]))
		}
		o.Events, o.usesBufferPool = nil, count > maxRetainedCapacity/2
	default:
		o.Events = slices.Delete(o.Events, 0, count)
	}
}

// IsGrantUnsent reports whether the EventGranted of r is later than SentSequence.
func (o *Outbox) IsGrantUnsent(r *Request) bool { return r.grantSequence > o.SentSequence }

func (o *Outbox) cancelGrant(r *Request) {
	if i, found := o.findEventIndex(r.grantSequence); found {
		o.Events[i].Kind = eventCanceled
	}
}

func (o *Outbox) findEventIndex(sequence uint64) (int, bool) {
	return slices.BinarySearchFunc(o.Events, sequence, func(e Event, sequence uint64) int { return cmp.Compare(e.Sequence, sequence) })
}
