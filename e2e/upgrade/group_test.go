package upgrade

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"corona/client"
	"corona/clustermanager/state"
	"corona/internal/auth"
	"corona/internal/testutil"
	"corona/model"
)

type managerGroup struct{ *testutil.Group }

// startGroup starts the members a, b, c and so on, one for each binary.
func startGroup(t *testing.T, binaries ...string) *managerGroup {
	g := testutil.NewGroup(t, len(binaries))
	for i, m := range g.Members {
		m.Binary = binaries[i]
		g.StartMember(m)
	}
	g.ConnectAdmin()
	return &managerGroup{g}
}

// transferLeadership retries, since a transfer can time out on a loaded machine.
func (g *managerGroup) transferLeadership(name string) {
	g.T.Helper()
	testutil.WaitUntil(g.T, name+" is the leader", func() bool { return g.Admin.TransferLeadership(g.T.Context(), name) == nil })
}

// getVersions returns the supported and enabled record version of each member, as "2/1".
func (g *managerGroup) getVersions() (versions []string) {
	for _, m := range g.RunJSON[[]client.Member]("member", "list") {
		versions = append(versions, fmt.Sprint(m.RecordVersion, "/", m.EnabledRecordVersion))
	}
	return versions
}

func (g *managerGroup) waitForCurrentVersion() {
	g.T.Helper()
	expected := slices.Repeat([]string{fmt.Sprint(state.RecordVersion, "/", state.RecordVersion)}, len(g.Members))
	testutil.WaitUntil(g.T, "all members use the current record version", func() bool { return slices.Equal(g.getVersions(), expected) })
	require.NotContains(g.T, g.Run("member", "list").TrimStdout(), "stays at")
}

// workload submits jobs on the HTTP port and cycles a grant on the Corona port. Any error fails it.
type workload struct {
	jobCount, grantCount atomic.Int64
	isStopping           atomic.Bool
	workers              *errgroup.Group
	ctx                  context.Context // canceled by the first error
}

func startWorkload(g *managerGroup) *workload {
	w := &workload{}
	w.workers, w.ctx = errgroup.WithContext(g.T.Context())
	g.T.Cleanup(func() { _ = w.workers.Wait() })
	port := testutil.NewCoronaPort(g.Members...)
	tracker := client.NewTracker(port)
	defer tracker.Close()
	_, err := tracker.SendHeartbeat(w.ctx, &client.TrackerNode{Name: "tracker", Host: "tracker", Port: 1, CPUs: 1, Types: []string{model.TypeMap}})
	require.NoError(g.T, err)
	session, err := client.StartSession(w.ctx, client.SessionOptions{CoronaPort: port, User: "ada"})
	require.NoError(g.T, err)
	g.T.Cleanup(session.Close)

	startWorker := func(count *atomic.Int64, operation func() error) {
		w.workers.Go(func() error {
			for ; !w.isStopping.Load(); count.Add(1) {
				if err := operation(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	startWorker(&w.grantCount, func() error { return cycleGrant(w.ctx, session) })
	startWorker(&w.jobCount, func() error {
		stdout, err := g.TryRun("run", "--name", "load", "--array", "1-4", "--", "sh", "-c", "echo attempt $CORONA_TASK_ATTEMPT")
		if err == nil && (strings.Count(stdout, "attempt") != 4 || strings.Count(stdout, "attempt 1") != 4) {
			err = fmt.Errorf("expected the first attempt of 4 tasks, got %q", stdout)
		}
		return err
	})
	return w
}

func cycleGrant(ctx context.Context, session *client.Session) error {
	ids, err := session.Request(ctx, client.SlotRequest{})
	if err != nil {
		return err
	}
	event, err := session.Next(ctx)
	if err != nil {
		return err
	}
	if len(event.Granted) != 1 {
		return fmt.Errorf("expected one grant, got %+v", event)
	}
	return session.Release(ctx, ids...)
}

// waitForProgress waits until a job and a grant have started and finished since the call.
func (w *workload) waitForProgress(t *testing.T) {
	t.Helper()
	jobCount, grantCount := w.jobCount.Load(), w.grantCount.Load()
	testutil.WaitUntil(t, "the workload progresses", func() bool {
		require.NoError(t, context.Cause(w.ctx))
		return w.jobCount.Load() >= jobCount+2 && w.grantCount.Load() >= grantCount+2
	})
}

func TestRollingUpgradeUnderLoad(t *testing.T) {
	t.Parallel()
	oldBinary, newBinary := getReleaseBinary(t), testutil.BuildBinary(t)
	g := startGroup(t, oldBinary, oldBinary, oldBinary)
	a, b, c := g.Members[0].ServerProcess, g.Members[1].ServerProcess, g.Members[2].ServerProcess
	g.WaitUntilHealthy()
	startAgent(t, oldBinary, g.Admin, "old")
	startAgent(t, newBinary, g.Admin, "new")
	runningJob, load := startBlockedJob(g.Shell), startWorkload(g)
	upgradedVersions := fmt.Sprint(state.RecordVersion, "/1")
	var retriedJobIDs []string
	leadUnderLoad := func(name string) {
		g.WaitUntilHealthy()
		g.transferLeadership(name)
		// Failures are logged with record types that the release does not support, and the retries span the next transfer.
		retriedJobIDs = append(retriedJobIDs, g.Run("run", "--detach", "--array", "1-3", "--retries", "1", "--", "sh", "-c", "[ $CORONA_TASK_ATTEMPT = 2 ]").TrimStdout())
		load.waitForProgress(t)
	}

	leadUnderLoad("a")
	stopManager(t, a)
	restartWithBinary(t, a, newBinary)
	leadUnderLoad("a")
	require.Equal(t, []string{upgradedVersions, "1/1", "1/1"}, g.getVersions())
	require.Contains(t, g.Run("member", "list").TrimStdout(), "stays at record version 1 until b is upgraded and c is upgraded")
	leadUnderLoad("b")
	require.Contains(t, g.Run("member", "list").TrimStdout(), "stays at record version 1")

	stopManager(t, b)
	restartWithBinary(t, b, newBinary)
	leadUnderLoad("c")
	leadUnderLoad("b")

	// All running members are new, but c could return with the old binary, and does.
	stopManager(t, c)
	load.waitForProgress(t)
	require.Equal(t, []string{upgradedVersions, upgradedVersions, "0/0"}, g.getVersions())
	require.Contains(t, g.Run("member", "list").TrimStdout(), "stays at record version 1 until c responds")
	// A backup takes a snapshot and truncates the log. An empty old member must then restore a new leader's snapshot.
	testutil.WaitUntil(t, "the log is long enough to be truncated", func() bool { return load.grantCount.Load() > 200 })
	g.Run("backup", "backup")
	c.DataDir = t.TempDir()
	restartWithBinary(t, c, oldBinary)
	g.WaitUntilHealthy()
	snapshots, err := os.ReadDir(filepath.Join(c.DataDir, "store", "snapshots"))
	require.NoError(t, err)
	require.NotEmpty(t, snapshots)
	leadUnderLoad("c")

	stopManager(t, c)
	restartWithBinary(t, c, newBinary)
	g.waitForCurrentVersion()
	leadUnderLoad("c")
	load.isStopping.Store(true)
	require.NoError(t, load.workers.Wait())
	runningJob.finish(g.Shell)
	g.Run(append([]string{"job", "wait"}, retriedJobIDs...)...)
	for _, query := range []model.JobQuery{{Search: "load"}, {Search: "load", State: model.StateSucceeded}} {
		page, err := g.Admin.ListJobs(t.Context(), query)
		require.NoError(t, err)
		require.EqualValues(t, load.jobCount.Load(), page.Total, "jobs matching %+v", query)
	}
	g.Run("status", "--check")
}

func TestNewGroupRejectsReleasedBinary(t *testing.T) {
	t.Parallel()
	oldBinary, newBinary := getReleaseBinary(t), testutil.BuildBinary(t)
	g := startGroup(t, newBinary, newBinary, newBinary)
	testutil.ConnectAs(t, g.Admin, "first-call", auth.RoleUser)
	require.Equal(t, state.RecordVersion, g.RunJSON[[]client.Member]("member", "list")[0].EnabledRecordVersion)
	g.WaitUntilHealthy()
	expectedError := fmt.Sprintf("supports record version 1, but the group is at version %d: upgrade corona", state.RecordVersion)

	c := g.Members[2].ServerProcess
	stopManager(t, c)
	c.DataDir = t.TempDir()
	restartWithBinary(t, c, oldBinary)
	c.Output.WaitForText(t, "c "+expectedError)

	d := g.AddMember()
	d.Binary = oldBinary
	g.StartMember(d)
	_, err := g.TryRun("member", "add", d.FormatPeer())
	require.ErrorContains(t, err, "d "+expectedError)
	require.Len(t, g.getVersions(), 3)
}

// The bootstrapping member is briefly the only member, and must not exclude the peers that are about to join.
func TestGroupFormsFromMixedReleases(t *testing.T) {
	t.Parallel()
	oldBinary, newBinary := getReleaseBinary(t), testutil.BuildBinary(t)
	g := startGroup(t, newBinary, oldBinary, newBinary)
	g.WaitUntilHealthy()
	g.transferLeadership("a")
	upgradedVersions := fmt.Sprint(state.RecordVersion, "/1")
	require.Equal(t, []string{upgradedVersions, "1/1", upgradedVersions}, g.getVersions())

	g.Run("member", "remove", "b")
	g.Members = g.ListMembersExcept(g.Members[1])
	g.waitForCurrentVersion()
}
