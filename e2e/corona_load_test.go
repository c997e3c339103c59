package e2e

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/shirou/gopsutil/v4/process"
	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
)

func TestOneCallAccepts100000Requests(t *testing.T) {
	const requestCount, nodeCount = 100_000, 10
	manager := testutil.StartServerProcess(t)
	for _, r := range []revision{revisions[0], revision2013} {
		s := r.startSession(t, manager.Addr)
		for n := range nodeCount {
			s.MustCall("nodeHeartbeat", revision2013.makeNodeInfo(fmt.Sprint("n", n), "", requestCount/nodeCount))
		}
		list := s.makeRequests(0, requestCount)
		for i, request := range list {
			request.(codectest.Struct)[2] = codectest.List{fmt.Sprint("n", i%nodeCount, ".test")}
		}
		s.MustCall("requestResource", s.handle, list)
		ids := getGrantIDs(s.waitForCallbacks("grantResource", requestCount))
		slices.Sort(ids)
		if len(ids) != requestCount || len(slices.Compact(ids)) != requestCount {
			t.Errorf("%s: the %d grants contain duplicate IDs", r.name, len(ids))
		}
		s.MustCall("sessionEnd", s.handle, 3)
	}
}

func Test15000TrackersStayConnected(t *testing.T) {
	const trackerCount = 15_000
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil || files.Cur < trackerCount*5/4 || testing.Short() {
		t.Skip("this test is slow and requires `ulimit -Hn` of at least 18750")
	}
	manager := testutil.StartServerProcess(t)
	conns := make([]*codectest.Conn, trackerCount)
	for round := range 2 {
		for n := range conns {
			r := revisions[n%len(revisions)]
			if round == 0 {
				conns[n] = codectest.Dial(t, manager.Addr, r.framed)
				_ = conns[n].Conn.(*net.TCPConn).SetLinger(0) // avoids TIME_WAIT sockets
			}
			conns[n].Send(codectest.NewCall("nodeHeartbeat", r.makeNodeInfo(fmt.Sprint("n", n), "", 1)).Bytes())
		}
		for _, conn := range conns {
			if reply := conn.Receive(); reply.FormatOutcome() != "ok" {
				t.Fatal(reply)
			}
		}
	}
	s := revision2013.startSession(t, manager.Addr)
	s.requestSlots(0, trackerCount)
	s.waitForCallbacks("grantResource", trackerCount)
}

func readResidentMB(manager *testutil.ServerProcess) uint64 {
	memory, err := (&process.Process{Pid: int32(manager.Pid())}).MemoryInfo()
	if err != nil {
		return 0
	}
	return memory.RSS >> 20
}

func TestBlockedCallbacksDoNotDelayOtherSessions(t *testing.T) {
	const blockedSessionCount, requestsPerSession = 200, 100
	// With a callback timeout of 1 hour, the test fails if a blocked callback delays another session.
	manager := startManagerWithDefines(t, "cm.server.sotimeout=3600000")
	blockedListener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer blockedListener.Close()
	responsiveSession := revision2013.startSession(t, manager.Addr)
	responsiveSession.MustCall("nodeHeartbeat", revision2013.makeNodeInfo("n", strings.Repeat("x", 2000), blockedSessionCount*requestsPerSession+1))
	for range blockedSessionCount {
		revision2013.startSessionWithCallbackAddress(t, manager.Addr, codectest.Struct{1: "127.0.0.1", 2: blockedListener.Addr().(*net.TCPAddr).Port}).requestSlots(0, requestsPerSession)
		conn, err := blockedListener.Accept()
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
	}
	for id := range 20 {
		responsiveSession.requestSlots(id, 1)
		responsiveSession.waitForCallbacks("grantResource", id+1)
		responsiveSession.MustCall("releaseResource", responsiveSession.handle, codectest.List{id})
	}
}
