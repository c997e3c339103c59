// Package notifier delivers session events as callbacks, in order and with retries.
package notifier

import (
	"context"
	"slices"
	"time"

	"corona/nodes"
	"corona/sessions"
)

// Method identifies a method of Corona's SessionDriverService.
type Method uint8

const (
	GrantResource Method = iota
	RevokeResource
	ProcessDeadNode
)

// Call contains the method and arguments of one callback.
type Call struct {
	Method   Method
	Handle   string
	Dialect  sessions.Dialect
	Grants   []Grant // granted or revoked
	DeadNode string
}

// Grant describes a granted or revoked request in a Call.
type Grant struct {
	ID        int32
	Endpoint  *nodes.Endpoint
	GrantedAt int64 // epoch milliseconds
}

// Target is a session's callback address.
type Target struct {
	Host         string
	Port         int32
	FromLoopback bool // the session was started from loopback, so Host may be a loopback address
}

// Dialer resolves and connects to a Target. It rejects disallowed addresses.
type Dialer interface {
	Dial(ctx context.Context, target Target) (Conn, error)
}

// Conn is a connection to one session. A concurrent Close interrupts Send.
type Conn interface {
	Send(call *Call, deadline time.Time) error
	Close() error
}

// maxGrantsPerCall limits an encoded call to about 1 MB.
const maxGrantsPerCall = 10_000

var methodsByEventKind = map[sessions.EventKind]Method{
	sessions.EventGranted:  GrantResource,
	sessions.EventRevoked:  RevokeResource,
	sessions.EventDeadNode: ProcessDeadNode,
}

// BuildCall fills call from the first events in session.Outbox, merging consecutive events of one kind and skipping stale
// ones. It returns the Sequence of the last consumed event, and whether call contains any event.
func BuildCall(call *Call, session *sessions.Session) (lastSequence uint64, hasEvents bool) {
	grants := slices.Grow(call.Grants[:0], min(len(session.Outbox.Events), maxGrantsPerCall))
	*call = Call{Handle: session.Handle, Dialect: session.Dialect, Grants: grants}
	var kind sessions.EventKind
	for i := range session.Outbox.Events {
		event := &session.Outbox.Events[i]
		if event.IsStale() {
			lastSequence = event.Sequence
			continue
		}
		if hasEvents && (event.Kind != kind || len(call.Grants) == maxGrantsPerCall) {
			break
		}
		if !hasEvents {
			kind, call.Method, hasEvents = event.Kind, methodsByEventKind[event.Kind], true
		}
		lastSequence = event.Sequence
		if kind == sessions.EventDeadNode {
			call.DeadNode = event.Detail
			break
		}
		call.Grants = append(call.Grants, Grant{event.Request.ID, event.Endpoint, event.GrantedAt})
	}
	return lastSequence, hasEvents
}
