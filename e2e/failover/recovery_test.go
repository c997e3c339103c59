package failover

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/client"
	wire "corona/gen-go/corona2013"
	"corona/internal/testutil"
)

// dialThriftClient returns a generated Thrift client, without retries, that connects to m from sourceIP.
func dialThriftClient(t *testing.T, sourceIP string, m *testutil.Member) *wire.ClusterManagerServiceClient {
	t.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(sourceIP)}}).Dial("tcp", m.Addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testutil.DefaultTimeout)))
	protocol := newBinaryProtocol(conn)
	return wire.NewClusterManagerServiceClientProtocol(nil, protocol, protocol)
}

func requireHeldSlots(t *testing.T, m *testutil.Member, s *client.Session, expectedCount int32) {
	t.Helper()
	sessions, err := dialThriftClient(t, "127.0.0.1", m).GetSessions(t.Context())
	require.NoError(t, err)
	i := slices.IndexFunc(sessions, func(r *wire.RunningSession) bool { return r.Handle == s.Handle() })
	if i < 0 || sessions[i].RunningResources[wire.ResourceType_MAP] != expectedCount || sessions[i].PoolInfo.PoolGroupName+"."+sessions[i].PoolInfo.PoolName != s.Pool() {
		t.Fatalf("expected session %s to hold %d slots in pool %s, got %v", s.Handle(), expectedCount, s.Pool(), sessions)
	}
}

func writeFile(t *testing.T, path, text string) {
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

// Regression scenario from YARN-5333. The configuration files change on only one follower, which is killed after the leader.
func TestPoolsAndHostListsSurviveFailover(t *testing.T) {
	t.Parallel()
	g, configDirs := testutil.NewGroup(t, 3), map[*testutil.Member]string{}
	const settings = "[server]\nreload_period = \"1h\"\n[hosts]\nexclude_file = \"excludes\"\n"
	for _, m := range g.Members {
		configDirs[m] = t.TempDir()
		writeFile(t, configDirs[m]+"/corona.toml", settings)
		writeFile(t, configDirs[m]+"/excludes", "# none\n")
		g.StartMember(m, "--config", configDirs[m]+"/corona.toml")
	}
	g.ConnectAdmin()
	leader := g.WaitUntilHealthy()
	editedMember, thirdMember := g.ListMembersExcept(leader)[0], g.ListMembersExcept(leader)[1]
	writeFile(t, configDirs[editedMember]+"/corona.toml", settings+"[pools.late]\nmax.MAP = 2\n")
	editedMember.Signal(syscall.SIGHUP)
	editedMember.Output.WaitForText(t, "reloaded the configuration")
	writeFile(t, configDirs[editedMember]+"/excludes", "node1\n")
	require.NoError(t, dialThriftClient(t, "127.0.0.1", editedMember).RefreshNodes(t.Context()))

	nodes := newTrackerNodes(2, 8)
	registerNodes(t, testutil.NewCoronaPort(thirdMember), nodes[:1])
	s := startSession(t, testutil.NewCoronaPort(thirdMember), "late")
	mustAcquireSlots(t, s, 2)
	leader.Restart(t)
	editedMember.Kill()
	_, err := s.Request(testutil.NewTimeoutContext(t), client.SlotRequest{})
	require.NoError(t, err)
	mustAcquireSlots(t, startSession(t, testutil.NewCoronaPort(thirdMember), "other"), 5)
	requireHeldSlots(t, thirdMember, s, 2)
	tracker := client.NewTracker(testutil.NewCoronaPort(leader))
	defer tracker.Close()
	if _, err := tracker.SendHeartbeat(testutil.NewTimeoutContext(t), &nodes[1]); !errors.Is(err, client.ErrNodeDisallowed) {
		t.Errorf("an excluded node's heartbeat returned %v", err)
	}
}

// Regression scenario from YARN-11682: downtime must not count toward nodes.expiry.
func TestLateHeartbeatsAfterARestartRevokeNothing(t *testing.T) {
	t.Parallel()
	const expiry = 3 * time.Second
	m := startSingleServer(t, "-D", "nodes.expiry="+expiry.String())
	nodes, s := newTrackerNodes(1, 2), startSession(t, testutil.NewCoronaPort(m), "")
	registerNodes(t, testutil.NewCoronaPort(m), nodes)
	mustAcquireSlots(t, s, 1)
	m.Kill()
	time.Sleep(expiry)
	m.Restart(t)
	time.Sleep(expiry / 10)
	mustAcquireSlots(t, s, 1) // fails if a revocation precedes the grant
	requireHeldSlots(t, m, s, 2)
}

// Regression scenario from Slurm 24.05: a paused leader resumes with a request in its socket buffer.
func TestResumedLeaderGrantsNothing(t *testing.T) {
	t.Parallel()
	g := testutil.NewGroup(t, 3).StartMembers()
	oldLeader := g.WaitUntilHealthy()
	registerNodes(t, testutil.NewCoronaPort(oldLeader), newTrackerNodes(1, 1))
	// Without heartbeats, the only bytes that the proxy forwards after the pause are those of the request.
	proxy := testutil.StartProxy(t, "127.0.0.1:0", oldLeader.Addr)
	ctx := testutil.NewTimeoutContext(t)
	queuedSession, err := client.StartSession(ctx, client.SessionOptions{Addrs: []string{proxy.Addr}, User: "ada", HeartbeatPeriod: time.Hour})
	require.NoError(t, err)
	t.Cleanup(queuedSession.Close)
	otherSession := startSession(t, testutil.NewCoronaPort(g.ListMembersExcept(oldLeader)[0]), "")
	oldLeader.Signal(syscall.SIGSTOP)
	grantedIDs := mustAcquireSlots(t, otherSession, 1)
	requestErr, initialByteCount := make(chan error, 1), proxy.ForwardedBytes.Load()
	go func() { _, err := queuedSession.Request(ctx, client.SlotRequest{}); requestErr <- err }()
	testutil.WaitUntil(t, "the request is in the paused leader's socket buffer", func() bool { return proxy.ForwardedBytes.Load() > initialByteCount })
	oldLeader.Signal(syscall.SIGCONT)
	require.NoError(t, <-requestErr)

	requireHeldSlots(t, oldLeader, queuedSession, 0)
	shortCtx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	if event, err := queuedSession.Next(shortCtx); err == nil {
		t.Fatalf("the only slot was granted twice: %+v", event)
	}
	require.NoError(t, otherSession.Release(ctx, grantedIDs...))
	require.NoError(t, waitForGrants(ctx, queuedSession, 1))
}

// Regression scenario from HyperQueue 1059. Package store tests more kinds of corruption.
func TestTornAndCorruptLogs(t *testing.T) {
	t.Parallel()
	m := startSingleServer(t)
	registerNodes(t, testutil.NewCoronaPort(m), newTrackerNodes(1, 8))
	s := startSession(t, testutil.NewCoronaPort(m), "")
	mustAcquireSlots(t, s, 3)
	segments, err := filepath.Glob(filepath.Join(m.DataDir, "store", "log", "*.log"))
	require.NoError(t, err)
	modifyLog := func(modify func(log []byte) []byte) {
		m.Kill()
		log, err := os.ReadFile(segments[0])
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(segments[0], modify(log), 0o600))
	}
	const unackedName = "not acknowledged"
	for _, truncate := range []func(log []byte, offset int) []byte{
		func(log []byte, offset int) []byte { return log[:offset] },
		func(log []byte, offset int) []byte { clear(log[offset:]); return log },
	} {
		markPath := filepath.Join(m.DataDir, "high-water-mark")
		markBeforeWrite, err := os.ReadFile(markPath)
		require.NoError(t, err)
		require.NoError(t, s.Update(testutil.NewTimeoutContext(t), func(o *client.SessionOptions) { o.Name = unackedName }))
		modifyLog(func(log []byte) []byte { return truncate(log, bytes.LastIndex(log, []byte(unackedName))) })
		testutil.RequireContains(t, runCLI(t, 1, formatServeArgs(m)...), segments[0], "acknowledged", "corona restore")

		// A write that a crash interrupts has not advanced the high-water mark.
		require.NoError(t, os.WriteFile(markPath, markBeforeWrite, 0o600))
		m.Restart(t)
		m.Output.WaitForText(t, "dropped a torn write")
		requireHeldSlots(t, m, s, 3)
	}
	modifyLog(func(log []byte) []byte { log[bytes.Index(log, []byte("node0"))]++; return log })
	testutil.RequireContains(t, runCLI(t, 1, formatServeArgs(m)...), segments[0], "corrupt", "corona restore")
}

func formatServeArgs(m *testutil.Member) []string {
	return []string{"serve", "--data-dir", m.DataDir, "-D", "server.address=" + m.Addr, "-D", "server.http_address=" + m.HTTPAddr}
}

// RLIMIT_FSIZE simulates a full disk, since mounting a small file system requires root.
func TestFullDisk(t *testing.T) {
	t.Parallel()
	const batchSize = 1000
	m := startSingleServer(t)
	s := startSession(t, client.CoronaPort{Addrs: []string{m.Addr}}, "")
	m.Kill()
	limitedServer := testutil.StartProcess(t, exec.Command("sh", append([]string{"-c", `ulimit -f 1024 && exec "$0" "$@"`, testutil.BuildBinary(t)}, formatServeArgs(m)...)...))
	ctx, cancel := context.WithCancel(testutil.NewTimeoutContext(t))
	defer cancel()
	ackedCounts := make(chan int)
	go func() {
		for count := 0; ; count += batchSize {
			if _, err := s.Request(ctx, make([]client.SlotRequest, batchSize)...); err != nil {
				ackedCounts <- count
				return
			}
		}
	}()
	exitCode := limitedServer.Wait(t)
	cancel()
	count := <-ackedCounts
	if exitCode != 1 || count == 0 {
		t.Fatalf("exit code is %d after %d acknowledged requests, expected 1 after at least one", exitCode, count)
	}
	testutil.RequireContains(t, limitedServer.Output.String(), m.DataDir, "no further request is acknowledged", "Free space")

	m.Restart(t)
	registerNodes(t, testutil.NewCoronaPort(m), newTrackerNodes(count/100, 100))
	require.NoError(t, waitForGrants(testutil.NewTimeoutContext(t), s, count))
}
