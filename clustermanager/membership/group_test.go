package membership_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"corona/clustermanager/forwarding"
	"corona/clustermanager/membership"
	"corona/clustermanager/store"
	"corona/internal/auth"
	"corona/internal/httpserver"
	"corona/internal/testutil"
	"corona/model"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type statelessReplica struct{}

func (statelessReplica) Reset(io.Reader) error                  { return nil }
func (statelessReplica) Apply([]byte) error                     { return nil }
func (statelessReplica) BecomeLeader(store.Term)                {}
func (statelessReplica) BecomeFollower()                        {}
func (statelessReplica) CaptureSnapshot() (io.WriterTo, uint64) { return new(bytes.Buffer), 0 }

func (statelessReplica) GetRecordVersions() (int, int)                 { return 1, 1 }
func (statelessReplica) RaiseRecordVersion(context.Context, int) error { return nil }

// testMember responds with its name and the request's attributes. On member a, a request that starts with "stall" blocks
// until the term ends.
type testMember struct {
	*membership.Group
	membership.Peer
	url            string
	handler        forwarding.RawHandler
	stalledCallIDs chan string // receives the ID of each blocked call
}

// shouldReject reports whether m is not the leader, after blocking if message requests that.
func (m *testMember) shouldReject(message, id string) bool {
	term := m.Store().LeadershipContext()
	if term == nil {
		return true
	}
	if m.Name != "a" || !strings.HasPrefix(message, "stall") {
		return false
	}
	m.stalledCallIDs <- id
	<-term.Done()
	return true
}

func (m *testMember) Handle(_ context.Context, reply []byte, call forwarding.RawCall) ([]byte, error) {
	if m.shouldReject(string(call.Message), call.Caller.CallID) {
		return reply, model.ErrNotLeader
	}
	return fmt.Appendf(reply, "%s %s %s %s", m.Name, call.Message, call.Caller.Addr, call.Caller.CallID), errors.New("refused")
}

func (m *testMember) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	id := r.Header.Get(auth.CallIDHeader)
	if r.URL.Path == "/stream" {
		_, _ = io.WriteString(w, "the start")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	} else if m.shouldReject(string(body), id) {
		w.WriteHeader(http.StatusServiceUnavailable)
	} else {
		fmt.Fprintf(w, "%s %d %s %v %s %s", m.Name, len(body), httpserver.GetRemoteAddr(r.Context()), httpserver.IsTLS(r.Context()), r.Host, id)
	}
}

func startGroup(t *testing.T) (members []*testMember) {
	secret := auth.NewSecret()
	var peers []membership.Peer
	for _, name := range []string{"a", "b", "c"} {
		peers = append(peers, membership.Peer{Name: name, Address: testutil.FindFreeAddr(t)})
	}
	for _, peer := range peers {
		options := membership.Options{Name: peer.Name, Peers: peers, TLS: secret.NewMemberTLSConfig(), Store: store.Options{Dir: t.TempDir()}}
		group, err := membership.Open(options, statelessReplica{})
		require.NoError(t, err)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		m := &testMember{Group: group, Peer: peer, url: "http://" + listener.Addr().String(), stalledCallIDs: make(chan string, 100)}
		m.handler = group.NewForwardingHandler("test", m)
		server := httpserver.New(httpserver.Options{Secret: secret, Forward: group.ForwardHTTP})
		server.MountPublic("/*", m)
		group.ServeForwardedHTTP(server, listener.Addr().String())
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() { require.NoError(t, errors.Join(server.Close(), group.Close())) })
		members = append(members, m)
	}
	return members
}

func waitForLeadershipTransfer(t *testing.T, members []*testMember, name string) {
	testutil.WaitUntil(t, name+" is the leader", func() bool {
		for _, m := range members {
			_ = m.Store().TransferLeadership(name)
		}
		return !slices.ContainsFunc(members, func(m *testMember) bool {
			return m.Leader() != name || len(m.Store().ListMembers()) < 3 || slices.ContainsFunc(m.Store().ListMembers(), func(m store.Member) bool { return !m.Voter })
		})
	})
}

func sendPost(url, body string) (*http.Response, error) {
	request, _ := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	request.Close, request.Host = true, "corona.example"
	request.Header.Set("Corona-Origin-Address", "10.9.9.9") // the server must ignore client-supplied origin headers
	request.Header.Set("Corona-Origin-Tls", "true")
	return http.DefaultClient.Do(request)
}

func postAndRead(url, body string) string {
	response, err := sendPost(url, body)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

func TestForwarding(t *testing.T) {
	members := startGroup(t)
	firstLeader := members[0]
	// callDuringFailover transfers leadership from a to b while call is in flight, and returns its response and call ID.
	callDuringFailover := func(t *testing.T, call func() string) (response, id string) {
		waitForLeadershipTransfer(t, members, "a")
		var caller sync.WaitGroup
		caller.Go(func() { response = call() })
		id = <-firstLeader.stalledCallIDs
		waitForLeadershipTransfer(t, members, "b")
		caller.Wait()
		return response, id
	}
	for _, entryMember := range members {
		t.Run("a call through "+entryMember.Name, func(t *testing.T) {
			actual, id := callDuringFailover(t, func() string {
				caller := auth.Principal{Addr: netip.MustParseAddr("10.1.2.3")}
				response, err := entryMember.handler.Handle(t.Context(), []byte(">"), forwarding.RawCall{Message: []byte("stall"), Caller: caller})
				return fmt.Sprint(string(response), " ", err)
			})
			require.NotEmpty(t, id)
			require.Equal(t, ">b stall 10.1.2.3 "+id+" refused", actual)
		})
		t.Run("a request through "+entryMember.Name, func(t *testing.T) {
			actual, id := callDuringFailover(t, func() string { return postAndRead(entryMember.url, "stall") })
			require.NotEmpty(t, id)
			require.Equal(t, "b 5 127.0.0.1 false corona.example "+id, actual)
		})
		t.Run("a large request through "+entryMember.Name, func(t *testing.T) {
			largeBody := strings.Repeat("x", 3<<20)
			actual, _ := callDuringFailover(t, func() string { return postAndRead(entryMember.url, "stall"+largeBody) })
			require.Contains(t, actual, "no leader", "a streamed body must not be retried")
			require.Regexp(t, fmt.Sprint("^b ", len(largeBody)), postAndRead(entryMember.url, largeBody))
		})
		t.Run("a stream through "+entryMember.Name, func(t *testing.T) {
			response, err := sendPost(entryMember.url+"/stream", "")
			require.NoError(t, err)
			defer response.Body.Close()
			_, err = io.ReadFull(response.Body, make([]byte, len("the start")))
			require.NoError(t, err)
			waitForLeadershipTransfer(t, members, "a")
			_, err = io.ReadAll(response.Body)
			require.Error(t, err, "a truncated stream must not end with EOF")
		})
	}
	t.Run("the member port admits only members", func(t *testing.T) {
		for name, config := range map[string]*tls.Config{"no certificate": {}, "another secret": auth.NewSecret().NewMemberTLSConfig()} {
			config.InsecureSkipVerify, config.NextProtos = true, []string{"corona-control"}
			conn, err := tls.Dial("tcp", firstLeader.Address, config)
			if err == nil { // in TLS 1.3 a client receives the rejection only on its first read
				_, _ = io.WriteString(conn, "GET /status HTTP/1.0\r\n\r\n")
				_, err = conn.Read(make([]byte, 1))
				_ = conn.Close()
			}
			require.Error(t, err, name)
		}
	})
}
