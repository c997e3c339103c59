//go:build linux

package limits

import (
	"flag"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/gen-go/api"
	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
)

var runFullTests = flag.Bool("full", false, "also test cluster-wide limits and timeouts")

func startLargeManager(t *testing.T) *manager {
	if !*runFullTests {
		t.Skip("needs -full")
	}
	return startManager(t, 8*gib, "-D", "sessions.master_expiry=1h", "-D", "nodes.expiry=1h")
}

// fillToLimit calls add concurrently for indices 1 to maximum, then checks that one more call fails with expectedError.
func (m *manager) fillToLimit(maximum int, expectedError string, add func(conn *codectest.Conn, i int) error) {
	var nextIndex atomic.Int64
	var callers sync.WaitGroup
	for range 64 {
		conn := codectest.Dial(m.T, m.Manager.Addr, true)
		callers.Go(func() {
			for i := int(nextIndex.Add(1)); i <= maximum; i = int(nextIndex.Add(1)) {
				if err := add(conn, i); err != nil {
					m.T.Errorf("item %d was rejected: %v", i, err)
					return
				}
			}
		})
	}
	callers.Wait()
	m.assertRejected("item above the limit", add(codectest.Dial(m.T, m.Manager.Addr, true), 0), expectedError)
}

func TestClusterSessionLimit(t *testing.T) {
	m := startLargeManager(t)
	info := codectest.Struct{1: codectest.Listen(t, "127.0.0.1:0", false).Address(), 2: "", 3: "ada"}
	m.fillToLimit(200_000, "200000 sessions", func(conn *codectest.Conn, _ int) error {
		return getReplyError(conn.RoundTrip(codectest.NewCall("sessionStart", info)))
	})
}

func TestClusterNodeLimit(t *testing.T) {
	startLargeManager(t).fillToLimit(500_000, "500000 nodes", func(conn *codectest.Conn, i int) error {
		return getReplyError(conn.RoundTrip(codectest.NewCall("nodeHeartbeat", makeTrackerInfo(fmt.Sprint("n", i), fmt.Sprint("h", i)))))
	})
}

func TestClusterHostNameLimit(t *testing.T) {
	m := startLargeManager(t)
	handle, _ := m.startCoronaSession()
	m.fillToLimit(200, "2000000 host names", func(conn *codectest.Conn, i int) error {
		hosts := makeSlice(min(1+i*10_000, 10_000), func(host int) string { return fmt.Sprint("h", i, "-", host) })
		return getReplyError(conn.RoundTrip(codectest.NewCall("requestResource", handle, codectest.List{codectest.Struct{1: i, 2: toThriftList(hosts), 4: 0}})))
	})
}

func TestClusterRequestLimit(t *testing.T) {
	m := startLargeManager(t)
	sendAsk := func(session string, id, count int) error {
		asks := []*api.Ask{{ID: int32(id), Count: int32(count)}}
		return discardResult(m.Admin.Containers().Allocate(t.Context(), &api.AllocateRequest{Session: session, ResponseId: api.NO_NEWS, Asks: asks}))
	}
	for _, session := range makeSlice(4, func(int) string { return m.registerSession() }) {
		m.fillToLimit(40, "a session may have 4000000", func(_ *codectest.Conn, i int) error { return sendAsk(session, i, min(1+i*100_000, 100_000)) })
	}
	m.assertRejected("requests in the cluster", sendAsk(m.registerSession(), 0, 1), "the cluster 16000000")
}

func TestClusterJobLimit(t *testing.T) {
	m := startLargeManager(t)
	m.fillToLimit(100_000, "as many running jobs as it may", func(*codectest.Conn, int) error { return discardResult(m.submitJob(makeJobSpec("j", groupSpec{}))) })
}

func TestClusterJobBytesLimit(t *testing.T) {
	m := startLargeManager(t)
	large := makeJobSpec("j", groupSpec{Lines: makeStrings(16*mib-32*kib, 16*kib)})
	for range 64 {
		require.NoError(t, discardResult(m.submitJob(large)))
	}
	m.assertRejected("the lines of all jobs", discardResult(m.submitJob(large)), "1024 MiB of commands and lines")
}

func TestClusterTokenLimit(t *testing.T) {
	m := startLargeManager(t)
	m.fillToLimit(100_000, "100000 tokens", func(*codectest.Conn, int) error {
		return discardResult(m.Admin.Tokens().CreateToken(t.Context(), "ada", "user"))
	})
}

func TestStalledConnectionsTimeOut(t *testing.T) {
	m := startLargeManager(t)
	var waiters sync.WaitGroup
	defer waiters.Wait()
	const requestHead = " HTTP/1.1\r\nHost: localhost\r\n"
	for _, stalled := range []struct {
		addr, sent string
		limit      time.Duration
	}{
		{m.Manager.HTTPAddr, "\x16\x03\x01", 10 * time.Second},
		{m.Manager.HTTPAddr, "GET /healthz" + requestHead, 10 * time.Second},
		{m.Manager.HTTPAddr, "POST /thrift/containers" + requestHead + "Authorization: Bearer " + m.Admin.Options().Token + "\r\nContent-Length: 9\r\n\r\n", 30 * time.Second},
		{m.Manager.HTTPAddr, "GET /healthz" + requestHead + "\r\n", 2 * time.Minute},
		{m.Manager.Addr, string(encodeCallOfSize(4 * kib)[:2*kib]), time.Minute},
	} {
		conn := codectest.Dial(t, stalled.addr, false)
		conn.Send([]byte(stalled.sent))
		waiters.Go(func() { waitForClose(t, conn, stalled.limit+testutil.DefaultTimeout) })
	}
	require.NoError(t, discardResult(m.Admin.Containers().Allocate(t.Context(), &api.AllocateRequest{Session: m.registerSession(), WaitMs: maxInt32})))
}
