package forwarding

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/rpc"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"corona/internal/auth"
)

// These types are the first release's gob types. gob matches fields, embedded ones too, by name and silently drops the
// others, so never rename a field here. The aliases let net/rpc accept unexported types.
type (
	releasedCall = struct {
		Service string
		RawCall releasedRawCall
	}
	releasedRawCall struct {
		Message []byte
		Framed  bool
		Caller  releasedCaller
	}
	releasedCaller struct {
		Addr    netip.Addr
		User    string
		Admin   bool
		Session string
		Attempt int32
		CallID  string
	}
	releasedReply = struct {
		Bytes   []byte
		Refusal string
	}
)

var (
	sampleReleasedCall = releasedCall{"corona", releasedRawCall{[]byte("request"), true, releasedCaller{
		Addr: netip.MustParseAddr("10.1.2.3"), User: "ada", Admin: true, Session: "session", Attempt: 3, CallID: "call",
	}}}
	sampleCall = RawCall{Message: []byte("request"), Framed: true, Caller: auth.Principal{
		Addr: netip.MustParseAddr("10.1.2.3"), User: "ada", Admin: true, Session: "session", Attempt: 3, CallID: "call",
	}}
)

type recordingHandler chan RawCall

func (h recordingHandler) Handle(_ context.Context, _ []byte, call RawCall) ([]byte, error) {
	h <- call
	return []byte("reply"), errors.New("refused")
}

// listenerNetwork is a Network that serves one listener and cannot dial.
type listenerNetwork struct {
	Network
	listener net.Listener
}

func (n listenerNetwork) Listen(string) net.Listener { return n.listener }

func TestLeaderServesReleasedFollower(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	forwarder, handler := New(t.Context(), listenerNetwork{listener: listener}, zerolog.Nop()), make(recordingHandler, 1)
	t.Cleanup(forwarder.WaitForShutdown)
	forwarder.SetLeader(Leader{LocalTerm: t.Context()})
	forwarder.NewForwardingHandler("corona", handler)
	client, err := rpc.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer client.Close()

	var reply releasedReply
	require.NoError(t, client.Call("Leader.Handle", sampleReleasedCall, &reply))
	require.Equal(t, sampleCall, <-handler)
	require.Equal(t, releasedReply{[]byte("reply"), "refused"}, reply)
}

type releasedLeader chan releasedCall

func (l releasedLeader) Handle(call *releasedCall, reply *releasedReply) error {
	l <- *call
	*reply = releasedReply{[]byte("reply"), "refused"}
	return nil
}

func TestFollowerCallsReleasedLeader(t *testing.T) {
	server, leader := rpc.NewServer(), make(releasedLeader, 1)
	require.NoError(t, server.RegisterName("Leader", leader))
	serverConn, clientConn := net.Pipe()
	go server.ServeConn(serverConn)
	client := &leaderClient{rpcClient: rpc.NewClient(clientConn)}
	defer client.rpcClient.Close()

	var reply ForwardedReply
	require.True(t, client.sendCall(t.Context(), &ForwardedCall{"corona", sampleCall}, &reply))
	require.Equal(t, sampleReleasedCall, <-leader)
	require.Equal(t, ForwardedReply{Bytes: []byte("reply"), Refusal: "refused"}, reply)
}
