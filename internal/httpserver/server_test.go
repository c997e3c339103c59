package httpserver_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/gen-go/corona2013"
	"corona/internal/auth"
	"corona/internal/httpserver"
)

var errElection = errors.New("no leader yet")

// fakeDriver is a sample service. GrantResource blocks for the handle "wait", and returns any other non-empty handle as
// an error.
type fakeDriver struct {
	corona2013.SessionDriverService
	callers           chan auth.Principal
	remainingFailures atomic.Int32
}

func (d *fakeDriver) GrantResource(ctx context.Context, handle string, _ []*corona2013.ResourceGrant) error {
	d.callers <- httpserver.GetPrincipal(ctx)
	switch {
	case d.remainingFailures.Add(-1) >= 0:
		return errElection
	case handle == "wait":
		<-ctx.Done()
		return ctx.Err()
	case handle != "":
		return errors.New(handle)
	}
	return nil
}

type fixture struct {
	fakeDriver
	server      *httpserver.Server
	addr, token string
}

// remoteListener gives loopback connections a non-loopback RemoteAddr.
type remoteListener struct{ net.Listener }

type remoteConn struct{ net.Conn }

func (l remoteListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return remoteConn{conn}, err
}

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1} }

func startFixture(t *testing.T, isRemote bool) *fixture {
	secret := auth.NewSecret()
	f := &fixture{token: secret.NewToken("")}
	f.callers = make(chan auth.Principal, 100)
	f.server = httpserver.New(httpserver.Options{
		Secret: secret,
		Authenticate: func(_ context.Context, token string) (auth.TokenIdentity, error) {
			if token != f.token {
				return auth.TokenIdentity{}, auth.ErrUnknownToken
			}
			return auth.TokenIdentity{Role: auth.RoleUser, Name: "ada", TokenID: "t1"}, nil
		},
		IsTransient: func(err error) bool { return errors.Is(err, errElection) },
	})
	f.server.MountThrift("/driver", corona2013.NewSessionDriverServiceProcessor(f), httpserver.AccessPolicy{
		Roles: auth.RoleAgent, Methods: map[string]auth.Role{"grantResource": auth.RoleUser}, MaxBodyBytes: 4 << 20,
	})
	f.server.Mount("PUT /echo", auth.RoleUser, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(httpserver.LimitBody(w, r, 100))
		_, _ = w.Write(body)
	}))
	f.server.Mount("/admins", 0, http.NotFoundHandler())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	f.addr = listener.Addr().String()
	if isRemote {
		listener = remoteListener{listener}
	}
	go f.server.Serve(listener) //nolint:errcheck // The calls would fail.
	t.Cleanup(func() { f.server.Close() })
	return f
}

func (f *fixture) connectClient(t *testing.T, scheme string) (*client.Conn, *corona2013.SessionDriverServiceClient) {
	conn, err := client.Connect(client.Options{Addrs: []string{scheme + f.addr}, Token: f.token})
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn, corona2013.NewSessionDriverServiceClient(conn.NewThriftClient("/driver"))
}

func getStatusCode(err error) int {
	if statusErr, ok := errors.AsType[*client.StatusError](err); ok {
		return statusErr.Code
	}
	return 0
}

func TestPlaintextTokenIsAcceptedOnlyOnLoopback(t *testing.T) {
	for _, isRemote := range []bool{false, true} {
		f := startFixture(t, isRemote)
		for _, scheme := range []string{"", "http://"} {
			_, service := f.connectClient(t, scheme)
			err := service.GrantResource(t.Context(), "", nil)
			if isRemote && scheme != "" {
				require.Equal(t, http.StatusForbidden, getStatusCode(err), err)
				require.Empty(t, f.callers)
				continue
			}
			require.NoError(t, err, "isRemote %v, scheme %q", isRemote, scheme)
			caller := <-f.callers
			require.Equal(t, "ada", caller.User)
			require.False(t, caller.Admin)
			require.Equal(t, !isRemote, caller.Addr.IsLoopback())
		}
	}
}

func TestRolesAndErrors(t *testing.T) {
	f := startFixture(t, false)
	conn, service := f.connectClient(t, "")
	err := service.ProcessDeadNode(t.Context(), "", "")
	require.ErrorContains(t, err, "agent or admin")
	require.Equal(t, http.StatusForbidden, getStatusCode(err))
	_, err = conn.Do(t.Context(), client.Request{Path: "/admins"}) //nolint:bodyclose // An error has no response.
	require.Equal(t, http.StatusForbidden, getStatusCode(err), err)
	require.EqualError(t, service.GrantResource(t.Context(), "no such pool", nil), "no such pool")
	response, err := conn.Do(t.Context(), client.Request{Method: http.MethodPut, Path: "/echo", Body: strings.NewReader("abc"), Size: 3})
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, "abc", string(body))
}

func TestRetriesKeepCallID(t *testing.T) {
	f := startFixture(t, false)
	f.remainingFailures.Store(2)
	_, service := f.connectClient(t, "")
	for range 2 {
		require.NoError(t, service.GrantResource(t.Context(), "", nil))
	}
	firstAttempt := <-f.callers
	require.Regexp(t, "^t1/", firstAttempt.CallID)
	require.Equal(t, firstAttempt, <-f.callers)
	require.Equal(t, firstAttempt, <-f.callers)
	require.NotEqual(t, firstAttempt.CallID, (<-f.callers).CallID)
}

func TestCloseFailsOverPendingCalls(t *testing.T) {
	first, second := startFixture(t, false), startFixture(t, false)
	second.token = first.token
	conn, err := client.Connect(client.Options{Addrs: []string{"http://" + first.addr, "http://" + second.addr}, Token: first.token})
	require.NoError(t, err)
	defer conn.Close()
	go corona2013.NewSessionDriverServiceClient(conn.NewThriftClient("/driver")).GrantResource(t.Context(), "wait", nil) //nolint:errcheck // Ends with the test.
	expected := <-first.callers
	first.server.Close()
	require.Equal(t, expected, <-second.callers)
}

func TestMalformedBodiesAreRejected(t *testing.T) {
	f := startFixture(t, false)
	conn, _ := f.connectClient(t, "")
	encodeListCall := func(declaredLength, byteCount int) []byte {
		call := []byte("\x80\x01\x00\x01\x00\x00\x00\x0dgrantResource\x00\x00\x00\x01\x0f\x00\x02\x0c")
		return append(binary.BigEndian.AppendUint32(call, uint32(declaredLength)), make([]byte, byteCount)...)
	}
	for expected, body := range map[string][]byte{
		"only 100 remaining": encodeListCall(1000, 100),
		"elements in total":  encodeListCall(2<<20, 2<<20+1),
		"at most 4194304":    encodeListCall(0, 4<<20),
		"binary protocol":    []byte(`[1,"grantResource",1,1,{}]`),
	} {
		response, err := conn.Do(t.Context(), client.Request{Method: http.MethodPost, Path: "/driver", Body: bytes.NewReader(body), Size: int64(len(body))})
		if err == nil {
			in := thrift.NewTBinaryProtocolConf(thrift.NewStreamTransportR(response.Body), nil)
			err = new(thrift.TStandardClient).Recv(t.Context(), in, 1, "grantResource", &corona2013.SessionDriverServiceGrantResourceResult{})
			response.Body.Close()
		}
		require.ErrorContains(t, err, expected)
	}
	require.Empty(t, f.callers, "a malformed call reached the handler")
}
