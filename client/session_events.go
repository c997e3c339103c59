package client

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"corona/internal/thriftcodec"
)

// SlotGrant is a request that has been allocated on a node.
type SlotGrant struct {
	ID        int32 // the ID that Request returned
	Type      string
	Node      string
	Host      string
	Port      int32
	AppInfo   string // the node's application info for Type, usually its task endpoint
	GrantedAt time.Time
}

// SessionEvent holds either grants or revocations.
type SessionEvent struct {
	Granted []SlotGrant
	// Revoked holds the IDs of grants that were preempted or whose node was lost. The session releases them. The caller
	// must stop their tasks, and may request replacements.
	Revoked []int32
	// DeadNode is the name of the lost node, if any. It is always empty in Dialect2011.
	DeadNode string
}

// callback is a decoded SessionDriverService call.
type callback struct {
	method string
	grants []SlotGrant
	node   string
}

const (
	grantMethod    = "grantResource"
	revokeMethod   = "revokeResource"
	deadNodeMethod = "processDeadNode"

	maxCallbackConnections = 64
)

// Next blocks until the next event. Events are queued without a limit, in the manager's order. After the session ends,
// Next returns the cause.
func (s *Session) Next(ctx context.Context) (SessionEvent, error) {
	for s.ctx.Err() == nil {
		if event, ok := s.popEvent(); ok {
			return event, nil
		}
		select {
		case <-s.callbackSignal:
		case <-s.ctx.Done():
		case <-ctx.Done():
			return SessionEvent{}, context.Cause(ctx)
		}
	}
	return SessionEvent{}, context.Cause(s.ctx)
}

// popEvent filters callbacks on delivery, so that it omits requests that were released after the callback arrived.
func (s *Session) popEvent() (event SessionEvent, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !ok && len(s.callbacks) > 0 {
		next := s.callbacks[0]
		s.callbacks[0] = callback{}
		s.callbacks = s.callbacks[1:]
		if next.method == grantMethod {
			event = SessionEvent{Granted: slices.DeleteFunc(next.grants, func(grant SlotGrant) bool { return !s.acceptGrant(&grant) })}
		} else {
			event = SessionEvent{Revoked: s.applyRevocation(next), DeadNode: next.node}
		}
		ok = len(event.Granted)+len(event.Revoked) > 0
	}
	if len(s.callbacks) > 0 {
		signalChannel(s.callbackSignal) // wakes another goroutine that is blocked in Next
	}
	return event, ok
}

// acceptGrant marks a pending request as granted. It returns false for a duplicate or unknown grant.
func (s *Session) acceptGrant(grant *SlotGrant) bool {
	state, isRequested := s.requests[grant.ID]
	if !isRequested {
		s.orphanRequest(grant.ID) // a delayed duplicate of the request may have recreated it after its release
	}
	if !isRequested || state.isGranted {
		return false
	}
	s.requests[grant.ID] = slotState{isGranted: true, node: grant.Node}
	return true
}

// applyRevocation releases the revoked requests, so that Dialect2011 cannot grant them again, and returns their IDs.
func (s *Session) applyRevocation(received callback) (ids []int32) {
	for _, grant := range received.grants {
		if _, isRequested := s.requests[grant.ID]; isRequested {
			ids = append(ids, grant.ID)
			s.orphanRequest(grant.ID)
		}
	}
	if received.method == deadNodeMethod {
		for id, state := range s.requests {
			if state.isGranted && state.node == received.node {
				ids = append(ids, id)
				s.orphanRequest(id)
			}
		}
		slices.Sort(ids)
	}
	return ids
}

func (s *Session) serveCallbacks(listener net.Listener) {
	server := thriftcodec.Server{
		AcceptConnection: func(net.Addr) (thriftcodec.Handler, error) { return s.handleCallback, nil },
		MaxConnections:   maxCallbackConnections,
		Budget:           &thriftcodec.Budget{Bytes: 4 * thriftcodec.MaxMessageBytes, ReadTimeout: replyTimeout},
	}
	server.Serve(s.ctx, listener)
}

func (s *Session) handleCallback(_ context.Context, reply, message []byte, framed bool) []byte {
	var in thriftcodec.Decoder
	in.Reset(message)
	header := in.ReadHeader()
	if header.Method != grantMethod && header.Method != revokeMethod && header.Method != deadNodeMethod {
		return thriftcodec.AppendException(reply, header, framed, thrift.UNKNOWN_METHOD, fmt.Errorf("SessionDriverService has no method %q", header.Method))
	}
	handle, received := readCallback(&in, header.Method)
	if err := in.FinishMessage(); err != nil {
		return thriftcodec.AppendException(reply, header, framed, thriftcodec.ExceptionMalformed, err)
	}
	if handle != s.handle { // addressed to a previous session on this port
		return thriftcodec.AppendException(reply, header, framed, thriftcodec.ExceptionRejected, fmt.Errorf("callback is for session %s, expected %s", handle, s.handle))
	}
	s.mu.Lock()
	s.callbacks = append(s.callbacks, received)
	s.mu.Unlock()
	signalChannel(s.callbackSignal)

	var out thriftcodec.Encoder
	header.Kind = thrift.REPLY
	out.BeginMessage(reply, header, framed)
	out.WriteStop()
	return out.EndMessage()
}

func readCallback(in *thriftcodec.Decoder, method string) (handle string, received callback) {
	const minGrantSize = 48
	received.method = method
	for field := in.ReadFieldHeader(); field != thriftcodec.Stop; field = in.ReadFieldHeader() {
		switch field {
		case thriftcodec.String + 1:
			handle = in.ReadText()
		case thriftcodec.String + 2:
			received.node = in.ReadText()
		case thriftcodec.List + 2:
			grantCount := in.ReadListHeader(thrift.STRUCT)
			received.grants = make([]SlotGrant, 0, min(grantCount, in.RemainingBytes()/minGrantSize))
			for ; grantCount > 0 && in.Err() == nil; grantCount-- {
				received.grants = append(received.grants, readGrant(in))
			}
		default:
			in.SkipField(field)
		}
	}
	return handle, received
}

func readGrant(in *thriftcodec.Decoder) (grant SlotGrant) {
	hasID := false
	for field := in.ReadFieldHeader(); field != thriftcodec.Stop; field = in.ReadFieldHeader() {
		switch field {
		case thriftcodec.I32 + 1:
			grant.ID, hasID = in.ReadInt32(), true
		case thriftcodec.String + 2:
			grant.Node = in.ReadText()
		case thriftcodec.Struct + 3:
			grant.Host, grant.Port = in.ReadAddress()
		case thriftcodec.I64 + 4:
			grant.GrantedAt = time.UnixMilli(in.ReadInt64())
		case thriftcodec.I32 + 5:
			grant.Type, _ = thriftcodec.GetTypeName(in.ReadInt32()) // Request has validated the type
		case thriftcodec.String + 5:
			grant.Type = thriftcodec.NormalizeTypeName2011(in.ReadText())
		case thriftcodec.String + 6:
			grant.AppInfo = in.ReadText()
		default:
			in.SkipField(field)
		}
	}
	in.RequireField(hasID, "ResourceGrant.id")
	return grant
}
