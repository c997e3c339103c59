package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
)

// startManagerWithTopologyScript starts a manager whose topology script first runs preamble in dir.
func startManagerWithTopologyScript(t testing.TB, dir, preamble string) *testutil.ServerProcess {
	script := filepath.Join(dir, "racks")
	text := fmt.Sprintf("#!/bin/sh\ncd %s\n%s\nfor host; do echo \"/${host%%.*}\"; done\n", dir, preamble)
	require.NoError(t, os.WriteFile(script, []byte(text), 0o700))
	return testutil.StartServerProcess(t, "-D", "topology.script="+script)
}

// sendTrackerHeartbeats sends a heartbeat for each tracker index in [from, to) on a new connection.
// The returned function waits for all replies.
func sendTrackerHeartbeats(t testing.TB, addr string, from, to int) (waitForReplies func()) {
	var conns []*codectest.Conn
	for n := from; n < to; n++ {
		conn, node := codectest.Dial(t, addr, true), revision2013.makeNodeInfo(fmt.Sprint("n", n), "", 1)
		_ = conn.Conn.(*net.TCPConn).SetLinger(0) // avoids TIME_WAIT sockets
		node[2] = codectest.Struct{1: fmt.Sprintf("127.1.%d.%d", n/100, 1+n%100), 2: 7000}
		conn.Send(codectest.NewCall("nodeHeartbeat", node).Bytes())
		conns = append(conns, conn)
	}
	return func() {
		for _, conn := range conns {
			if reply := conn.Receive(); reply.FormatOutcome() != "ok" {
				t.Fatal(reply)
			}
		}
	}
}

func TestBlockedTopologyScriptDelaysOnlyNewHosts(t *testing.T) {
	const newHostCount = 300
	dir := t.TempDir()
	manager := startManagerWithTopologyScript(t, dir, "while [ -e stuck ]; do touch waiting; sleep 0.05; done")
	sendTrackerHeartbeats(t, manager.Addr, 0, 1)()
	replaceFile(t, filepath.Join(dir, "stuck"), "")
	waitForNewHosts := sendTrackerHeartbeats(t, manager.Addr, 1, 1+newHostCount)
	testutil.WaitUntil(t, "the script runs", func() bool { _, err := os.Stat(filepath.Join(dir, "waiting")); return err == nil })

	sendTrackerHeartbeats(t, manager.Addr, 0, 1)()
	s := revision2013.startSession(t, manager.Addr)
	s.requestSlots(0, 1+newHostCount)
	require.Equal(t, []int32{0}, getGrantIDs(s.waitForCallbacks("grantResource", 1)), "grants while the script is blocked")

	require.NoError(t, os.Remove(filepath.Join(dir, "stuck")))
	waitForNewHosts()
	s.waitForCallbacks("grantResource", 1+newHostCount)
}

// BenchmarkJoining measures the time to register task trackers that connect concurrently. Run it with -benchtime=1x.
func BenchmarkJoining(b *testing.B) {
	for _, delay := range []string{"0", "1"} {
		for _, trackerCount := range []int{1500, 15_000} {
			b.Run(fmt.Sprintf("script-%ss/%d", delay, trackerCount), func(b *testing.B) {
				manager := startManagerWithTopologyScript(b, b.TempDir(), "sleep "+delay)
				for b.Loop() {
					sendTrackerHeartbeats(b, manager.Addr, 0, trackerCount)()
				}
				b.ReportMetric(float64(readResidentMB(manager)), "MB")
			})
		}
	}
}
