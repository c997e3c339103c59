package thriftcodec

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"corona/internal/connlimit"
)

const (
	// maxExceptionTextBytes truncates errors that quote large input.
	maxExceptionTextBytes = 2 << 10
	// lingerTimeout is how long a rejected peer's input is drained. An immediate close would reset the connection and
	// discard the exception.
	lingerTimeout = 5 * time.Second
)

// Handler appends the response to message to reply, with a frame header if framed is true.
type Handler func(ctx context.Context, reply, message []byte, framed bool) []byte

// Server serves each connection in one goroutine. Idle connections stay open unless Pool evicts them.
type Server struct {
	// AcceptConnection returns the Handler for a new connection, or an error to reject it.
	AcceptConnection func(peer net.Addr) (Handler, error)
	// OnError, if set, is called for rejected connections and invalid messages. peer is nil if Accept failed.
	OnError func(peer net.Addr, err error)

	MaxConnections int
	Budget         *Budget
	// Pool, if set, counts the connections against the process's descriptor budget.
	Pool *connlimit.Pool

	connectionCount atomic.Int64
}

func (s *Server) ConnectionCount() int { return int(s.connectionCount.Load()) }

// Serve runs until ctx is cancelled. It then closes listener and every connection, and waits for the calls in flight.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	var connections sync.WaitGroup
	defer connections.Wait()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		conn, slot, err := s.Pool.Accept(listener, s.reportError)
		if err != nil {
			return
		}
		handler, err := s.admitConnection(conn.RemoteAddr())
		if err != nil {
			s.reportError(conn.RemoteAddr(), err)
			_ = conn.Close()
			slot.Release()
			continue
		}
		s.connectionCount.Add(1)
		connections.Go(func() {
			defer s.connectionCount.Add(-1)
			defer slot.Release()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			s.serveConnection(ctx, conn, slot, handler)
			_ = conn.Close()
		})
	}
}

func (s *Server) admitConnection(peer net.Addr) (Handler, error) {
	if s.ConnectionCount() >= s.MaxConnections {
		return nil, fmt.Errorf("the limit of %d connections is reached", s.MaxConnections)
	}
	return s.AcceptConnection(peer)
}

func (s *Server) reportError(peer net.Addr, err error) {
	if s.OnError != nil {
		s.OnError(peer, err)
	}
}

func (s *Server) serveConnection(ctx context.Context, conn net.Conn, slot *connlimit.Slot, handler Handler) {
	reader := NewReader(conn, MaxMessageBytes, s.Budget)
	defer reader.Release()
	baseBuffer := make([]byte, 0, 128)
	for {
		message, framed, err := reader.ReadMessage()
		if err != nil {
			reader.Release()
			s.closeWithError(conn, framed, err)
			return
		}
		slot.MarkActive()
		reply := handler(ctx, baseBuffer, message, framed)
		slot.MarkIdle() // before the write, which blocks if the peer does not read
		reader.ConsumeMessage()
		if s.writeReply(conn, reply) != nil {
			return
		}
	}
}

func (s *Server) writeReply(conn net.Conn, reply []byte) error {
	if len(reply) > baseBufferBytes {
		// The deadline prevents a peer that does not read from pinning a large reply in memory.
		_ = conn.SetWriteDeadline(time.Now().Add(s.Budget.ReadTimeout))
		defer func() { _ = conn.SetWriteDeadline(time.Time{}) }()
	}
	_, err := conn.Write(reply)
	return err
}

func (s *Server) closeWithError(conn net.Conn, framed bool, err error) {
	if failure, ok := errors.AsType[*net.OpError](err); ok && !failure.Timeout() || errors.Is(err, io.EOF) {
		return
	}
	s.reportError(conn.RemoteAddr(), err)
	rejected, ok := errors.AsType[*RejectedMessageError](err)
	if !ok {
		return
	}
	kind := ExceptionMalformed
	if errors.Is(err, errOverBudget) {
		kind = ExceptionRetryable
	}
	_ = conn.SetDeadline(time.Now().Add(lingerTimeout))
	_, _ = conn.Write(AppendException(nil, rejected.Header, framed, kind, err))
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
	}
	_, _ = io.Copy(io.Discard, conn)
}

// The application exception types, which determine whether a client retries.
const (
	ExceptionRejected  int32 = thrift.UNKNOWN_APPLICATION_EXCEPTION // the call is invalid, and had no effect
	ExceptionMalformed int32 = thrift.PROTOCOL_ERROR                // the message cannot be decoded
	ExceptionRetryable int32 = thrift.INTERNAL_ERROR                // the failure is transient
)

// AppendException appends an application exception with the text of cause to reply, in response to call.
func AppendException(reply []byte, call Header, framed bool, kind int32, cause error) []byte {
	text := cause.Error()
	if len(text) > maxExceptionTextBytes {
		text = text[:maxExceptionTextBytes] + "..."
	}
	call.Kind = thrift.EXCEPTION
	var e Encoder
	e.BeginMessage(reply, call, framed)
	e.WriteStruct(thrift.NewTApplicationException(kind, strings.ToValidUTF8(text, "?")))
	return e.EndMessage()
}
