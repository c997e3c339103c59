package forwarding

import (
	"context"
	"errors"
	"net"
	"net/rpc"
	"time"

	"corona/internal/auth"
	"corona/model"
)

const (
	// rpcForwardTimeout bounds a RawCall's wait for a leader. It is long because Corona clients have no read timeout,
	// but abort after a few errors.
	rpcForwardTimeout = 30 * time.Second
	rpcMethod         = "Leader.Handle"
)

// RawCall is one undecoded call. Its field names, like those of ForwardedCall and ForwardedReply, are part of the
// gob wire format.
type RawCall struct {
	Message []byte // without the frame header
	Framed  bool
	Caller  auth.Principal
}

// RawHandler executes calls. Handle appends the complete response, frame header included, to reply, even if it also
// returns an error. It must not retain call.Message.
type RawHandler interface {
	Handle(ctx context.Context, reply []byte, call RawCall) ([]byte, error)
}

// ForwardedCall is the request of rpcMethod. It is exported for net/rpc.
type ForwardedCall struct {
	Service string
	RawCall
}

// ForwardedReply is the response of rpcMethod.
type ForwardedReply struct {
	Bytes   []byte
	Refusal string // the text of the handler's error; empty on success
}

// NewForwardingHandler registers local under service, and returns a handler that executes each call on the leader's
// handler for service.
func (f *Forwarder) NewForwardingHandler(service string, local RawHandler) RawHandler {
	f.handlers.Store(service, local)
	return &forwardingHandler{f, service, local}
}

type forwardingHandler struct {
	*Forwarder
	service string
	local   RawHandler
}

func (h *forwardingHandler) Handle(ctx context.Context, reply []byte, call RawCall) (response []byte, err error) {
	call.Caller.CallID = h.newCallID()
	isServed := h.retryOnLeader(ctx, rpcForwardTimeout, func(r *route) bool {
		if r.LocalTerm != nil {
			response, err = h.local.Handle(ctx, reply, call)
			return !errors.Is(err, model.ErrNotLeader)
		}
		remote := new(ForwardedReply)
		if !r.client.sendCall(ctx, &ForwardedCall{h.service, call}, remote) {
			return false
		}
		response, err = append(reply, remote.Bytes...), nil
		if remote.Refusal != "" {
			err = errors.New(remote.Refusal)
		}
		return true
	})
	if !isServed {
		return h.local.Handle(ctx, reply, call) // encodes ErrNotLeader in the client's dialect
	}
	return response, err
}

func (f *Forwarder) serveRPC(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		f.workers.Go(func() {
			ctx, cancel := context.WithCancel(f.ctx)
			defer cancel()
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			server := rpc.NewServer()
			_ = server.RegisterName("Leader", &leaderService{f, ctx}) // fails only for a type without methods
			server.ServeConn(cancelingConn{newCoalescingConn(conn), cancel})
		})
	}
}

// cancelingConn calls cancel on a read error, so that calls blocked by safe mode return when their sender disconnects.
type cancelingConn struct {
	net.Conn
	cancel context.CancelFunc
}

func (c cancelingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		c.cancel()
	}
	return n, err
}

type leaderService struct {
	forwarder *Forwarder
	ctx       context.Context
}

// Handle executes a call from another member. It returns an error only if the sender should retry.
func (s *leaderService) Handle(call *ForwardedCall, reply *ForwardedReply) (err error) {
	handler, isRegistered := s.forwarder.handlers.Load(call.Service)
	if !isRegistered || s.forwarder.waitForLocalTerm(s.ctx) == nil {
		return model.ErrNotLeader
	}
	reply.Bytes, err = handler.(RawHandler).Handle(s.ctx, nil, call.RawCall)
	if err != nil && !errors.Is(err, model.ErrNotLeader) {
		reply.Refusal = err.Error()
		return nil
	}
	return err
}
