package codectest

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/stretchr/testify/require"
)

const ioTimeout = 30 * time.Second

// Conn is a client's connection. It is closed when the test ends.
type Conn struct {
	net.Conn
	t       testing.TB
	framed  bool
	replies thrift.TTransport
}

func Dial(t testing.TB, addr string, framed bool) *Conn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	c := &Conn{Conn: conn, t: t, framed: framed, replies: thrift.NewStreamTransportR(conn)}
	if framed {
		c.replies = thrift.NewTFramedTransportConf(c.replies, nil)
	}
	return c
}

// Send writes message, with a frame header if the connection is framed.
func (c *Conn) Send(message []byte) {
	c.t.Helper()
	if c.framed {
		message = FrameMessage(message)
	}
	_ = c.SetWriteDeadline(time.Now().Add(ioTimeout))
	_, err := c.Write(message)
	require.NoError(c.t, err)
}

func (c *Conn) Receive() Message {
	c.t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(ioTimeout))
	reply, err := ReadMessage(c.replies)
	require.NoError(c.t, err)
	return reply
}

// RoundTrip sends call and returns its reply, which may be an exception.
func (c *Conn) RoundTrip(call Message) Message {
	c.t.Helper()
	c.Send(call.Bytes())
	reply := c.Receive()
	require.Equal(c.t, call.Method, reply.Method)
	require.Equal(c.t, call.Seq, reply.Seq)
	return reply
}

// MustCall calls method and returns its result. It fails the test on an exception.
func (c *Conn) MustCall(method string, args ...any) any {
	c.t.Helper()
	reply := c.RoundTrip(NewCall(method, args...))
	require.Equal(c.t, "ok", reply.FormatOutcome(), "%s: %v", method, reply.Body)
	return reply.Body[0]
}

// Peer is a server that acknowledges and records void calls, as a session or a proxy job tracker does.
type Peer struct {
	Addr *net.TCPAddr

	mu           sync.Mutex
	calls        []Message
	dropsReplies bool
}

// Listen serves on a loopback address, such as "127.0.0.1:0", until the test ends.
func Listen(t testing.TB, addr string, framed bool) *Peer {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	peer := &Peer{Addr: listener.Addr().(*net.TCPAddr)}
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	workers.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			workers.Go(func() { peer.serveConnection(conn, framed) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		cancel()
		workers.Wait()
	})
	return peer
}

func (p *Peer) serveConnection(conn net.Conn, framed bool) {
	var in thrift.TTransport = thrift.NewStreamTransportR(conn)
	if framed {
		in = thrift.NewTFramedTransportConf(in, nil)
	}
	for call, err := ReadMessage(in); err == nil; call, err = ReadMessage(in) {
		p.mu.Lock()
		p.calls = append(p.calls, call)
		dropsReplies := p.dropsReplies
		p.mu.Unlock()
		reply := Message{Method: call.Method, Kind: thrift.REPLY, Seq: call.Seq, Body: Struct{}}.Bytes()
		if framed {
			reply = FrameMessage(reply)
		}
		if !dropsReplies {
			_, _ = conn.Write(reply)
		}
	}
}

// SetDropReplies controls whether later calls receive no reply.
func (p *Peer) SetDropReplies(dropsReplies bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropsReplies = dropsReplies
}

// Calls returns a copy of the recorded calls.
func (p *Peer) Calls() []Message {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.calls)
}

// Address returns the peer's InetAddress.
func (p *Peer) Address() Struct { return Struct{1: p.Addr.IP.String(), 2: int32(p.Addr.Port)} }
