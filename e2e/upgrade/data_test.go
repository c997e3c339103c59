package upgrade

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/gen-go/api"
	"corona/gen-go/common"
	"corona/internal/auth"
	"corona/internal/testutil"
	"corona/model"
)

func TestReleasedStateOpens(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"SIGTERM", "SIGKILL", "backup"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			testReleasedStateOpens(t, source)
		})
	}
}

func testReleasedStateOpens(t *testing.T, source string) {
	oldBinary, newBinary := getReleaseBinary(t), testutil.BuildBinary(t)
	m := startManager(t, oldBinary)
	adminConn := m.ConnectAsAdmin(t)
	userConn, revokedConn := testutil.ConnectAs(t, adminConn, "ada", auth.RoleUser), testutil.ConnectAs(t, adminConn, "bob", auth.RoleUser)
	admin, user := newShell(t, oldBinary, adminConn), newShell(t, oldBinary, userConn)
	admin.Run("token", "revoke", auth.HashToken(revokedConn.Options().Token).ID())
	startAgent(t, oldBinary, adminConn, "worker")
	startAgent(t, oldBinary, adminConn, "drained", "--label", "later")
	admin.Run("node", "drain", "drained")

	endedID := user.Run("run", "--detach", "--array", "1-3", "--", "sh", "-c", "echo task $CORONA_TASK_INDEX").TrimStdout()
	user.Run("job", "wait", endedID)
	runningJob := startBlockedJob(user)
	// A backup takes a snapshot, so the data directory has the earlier state in a snapshot and the later state in the log.
	admin.Run("backup", "first.backup")
	writeScript(user, "uploaded.sh", "echo uploaded")
	pendingID := user.Run("run", "--detach", "--label", "later", "--", "./uploaded.sh").TrimStdout()
	unblockPath := newUnblockPath(t)
	applicationID, err := userConn.Containers().SubmitApplication(t.Context(), &api.ApplicationSpec{
		Name: "application", MaxAttempts: 1, Master: &common.LaunchSpec{Argv: []string{"sh", "-c", formatBlockingScript(unblockPath)}},
	})
	require.NoError(t, err)
	user.WaitForStdout("before", "app", "logs", applicationID)

	admin.Binary, user.Binary = newBinary, newBinary
	switch source {
	case "SIGTERM":
		stopManager(t, m)
	case "SIGKILL":
		m.Kill()
	case "backup":
		newShell(t, oldBinary, adminConn).Run("backup", admin.ResolvePath("second.backup"))
		stopManager(t, m)
		m.DataDir = filepath.Join(t.TempDir(), "restored")
		admin.Run("restore", "second.backup", "--data-dir", m.DataDir)
	}
	restartWithBinary(t, m, newBinary)

	_, err = newShell(t, newBinary, revokedConn).TryRun("job", "list")
	require.ErrorContains(t, err, "token")
	require.Equal(t, model.TaskCounts{Total: 3, Succeeded: 3}, user.RunJSON[model.JobSummary]("job", "show", endedID).Tasks)
	user.WaitForStdout("task 2", "job", "logs", endedID, "2")
	if source == "backup" { // a restore stops all containers, and their tasks run again
		user.WaitForStdout("attempt 2\nbefore", "job", "logs", runningJob.id, "--stdout")
		runningJob.expectedStdout = "attempt 1\nbefore\nattempt 2\nbefore\nafter"
	}
	runningJob.finish(user)

	require.Contains(t, user.Run("app", "list").TrimStdout(), applicationID)
	if source != "backup" {
		require.NoError(t, os.WriteFile(unblockPath, nil, 0o600))
		user.WaitForStdout("before\nafter", "app", "logs", applicationID)
	}

	require.Contains(t, admin.Run("node", "list", "--state", "draining").TrimStdout(), "drained")
	require.Equal(t, model.TaskCounts{Total: 1, Waiting: 1}, user.RunJSON[model.JobSummary]("job", "show", pendingID).Tasks)
	admin.Run("node", "undrain", "drained")
	user.Run("job", "wait", pendingID)
	require.Equal(t, "uploaded", user.Run("job", "logs", pendingID).TrimStdout())
	admin.Run("status", "--check")

	// The converted data directory must open too.
	stopManager(t, m)
	restartWithBinary(t, m, newBinary)
	page, err := testutil.Connect(t, client.Options{DataDir: m.DataDir}).ListJobs(t.Context(), model.JobQuery{})
	require.NoError(t, err)
	require.Equal(t, 3, page.Total)
}
