// Package failover tests groups of managers as real processes on loopback.
package failover

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"corona/client"
	"corona/internal/testutil"
	"corona/model"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(testutil.Main{M: m}) }

func startSingleServer(t testing.TB, args ...string) *testutil.Member {
	t.Helper()
	return &testutil.Member{ServerProcess: testutil.StartServerProcess(t, args...)}
}

// runCLI runs a command without cluster credentials, and returns its stdout and stderr.
func runCLI(t testing.TB, expectedExitCode int, args ...string) string {
	t.Helper()
	process := testutil.StartCommand(t, args...)
	require.Equal(t, expectedExitCode, process.Wait(t), "exit code of corona %q", args)
	return process.Output.String()
}

// runOnMember calls runCLI with the data directory of m, and thus with its address and admin token.
func runOnMember(t testing.TB, m *testutil.Member, expectedExitCode int, args ...string) string {
	t.Helper()
	return runCLI(t, expectedExitCode, slices.Insert(args, 1, "--data-dir", m.DataDir)...)
}

func newTrackerNodes(count int, slotCount int16) []client.TrackerNode {
	nodes := make([]client.TrackerNode, count)
	for i := range nodes {
		name := fmt.Sprint("node", i)
		nodes[i] = client.TrackerNode{Name: name, Host: name, Port: 1, CPUs: slotCount, Types: []string{model.TypeMap}}
	}
	return nodes
}

// registerNodes sends a single heartbeat for each node.
func registerNodes(t testing.TB, port client.CoronaPort, nodes []client.TrackerNode) {
	t.Helper()
	tracker, ctx := client.NewTracker(port), testutil.NewTimeoutContext(t)
	defer tracker.Close()
	for i := range nodes {
		_, err := tracker.SendHeartbeat(ctx, &nodes[i])
		require.NoError(t, err)
	}
}

// runInBackground runs work in a goroutine, and fails the test if work returns before the test ends.
func runInBackground(t testing.TB, work func(context.Context) error) {
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		if err := work(t.Context()); t.Context().Err() == nil {
			t.Errorf("background work stopped: %v", err)
		}
	}()
}

func startHeartbeats(t testing.TB, port client.CoronaPort, period time.Duration, nodes ...client.TrackerNode) {
	runInBackground(t, func(ctx context.Context) error {
		tracker := client.NewTracker(port)
		defer tracker.Close()
		return tracker.Run(ctx, period, nodes...)
	})
}

func startSession(t testing.TB, port client.CoronaPort, pool string) *client.Session {
	t.Helper()
	s, err := client.StartSession(testutil.NewTimeoutContext(t), client.SessionOptions{CoronaPort: port, User: "ada", Pool: pool})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

// acquireSlots requests slotCount slots, waits until all are granted, and returns the request ids.
func acquireSlots(ctx context.Context, s *client.Session, slotCount int) ([]int32, error) {
	ids, err := s.Request(ctx, make([]client.SlotRequest, slotCount)...)
	if err != nil {
		return nil, err
	}
	return ids, waitForGrants(ctx, s, slotCount)
}

func waitForGrants(ctx context.Context, s *client.Session, count int) error {
	for count > 0 {
		event, err := s.Next(ctx)
		if err != nil {
			return err
		}
		if count -= len(event.Granted); count < 0 || len(event.Revoked) > 0 {
			return fmt.Errorf("session %s received the unexpected event %+v", s.Handle(), event)
		}
	}
	return nil
}

func mustAcquireSlots(t testing.TB, s *client.Session, slotCount int) []int32 {
	t.Helper()
	ids, err := acquireSlots(testutil.NewTimeoutContext(t), s, slotCount)
	require.NoError(t, err)
	return ids
}
