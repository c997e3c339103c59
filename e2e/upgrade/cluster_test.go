package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/testutil"
	"corona/model"
)

func startManager(t *testing.T, binary string) *testutil.ServerProcess {
	t.Helper()
	m := testutil.NewServerProcess(t)
	restartWithBinary(t, m, binary)
	return m
}

func restartWithBinary(t *testing.T, m *testutil.ServerProcess, binary string) {
	t.Helper()
	m.Binary = binary
	m.Restart(t)
}

func stopManager(t *testing.T, m *testutil.ServerProcess) {
	t.Helper()
	require.Zero(t, m.Stop(t, syscall.SIGTERM), "exit code after SIGTERM")
}

func startAgent(t *testing.T, binary string, conn *client.Conn, name string, args ...string) *testutil.Agent {
	t.Helper()
	agent := testutil.NewAgent(t, conn, name, append([]string{"--any-user"}, args...)...)
	agent.Args[0] = binary
	agent.Restart(t)
	return agent
}

func newShell(t *testing.T, binary string, conn *client.Conn) *testutil.Shell {
	shell := testutil.NewShell(t, conn.Options())
	shell.Binary = binary
	return shell
}

func writeScript(shell *testutil.Shell, name, script string) {
	shell.T.Helper()
	require.NoError(shell.T, os.Chmod(shell.WriteFile(name, "#!/bin/sh\n"+script+"\n"), 0o700))
}

// blockedJob is a job whose one task runs until finish is called.
type blockedJob struct{ id, unblockPath, expectedStdout string }

// newUnblockPath returns a path that is accessible to tasks, which may run as another user.
func newUnblockPath(t testing.TB) string {
	return filepath.Join(testutil.CreateSharedDirectory(t), "unblock")
}

func formatBlockingScript(unblockPath string) string {
	return fmt.Sprintf("echo before; echo warning >&2; until [ -e %s ]; do sleep 0.1; done; echo after; echo result > result.txt", unblockPath)
}

func startBlockedJob(shell *testutil.Shell) blockedJob {
	shell.T.Helper()
	job := blockedJob{unblockPath: newUnblockPath(shell.T), expectedStdout: "attempt 1\nbefore\nafter"}
	writeScript(shell, "blocked.sh", `echo "attempt $CORONA_TASK_ATTEMPT"; `+formatBlockingScript(job.unblockPath))
	job.id = shell.Run("run", "--detach", "--output", "result.txt", "--", "./blocked.sh").TrimStdout()
	shell.WaitForStdout("before", "job", "logs", job.id)
	return job
}

// finish unblocks the task, and requires that it succeeds with complete output.
func (job blockedJob) finish(shell *testutil.Shell) {
	shell.T.Helper()
	require.NoError(shell.T, os.WriteFile(job.unblockPath, nil, 0o600))
	shell.Run("job", "wait", job.id)
	require.Equal(shell.T, model.TaskCounts{Total: 1, Succeeded: 1}, shell.RunJSON[model.JobSummary]("job", "show", job.id).Tasks)
	require.Equal(shell.T, job.expectedStdout, shell.Run("job", "logs", job.id, "--stdout").TrimStdout())
	fetchDirectory := shell.T.TempDir()
	shell.Run("job", "fetch", job.id, "--to", fetchDirectory)
	var contents []string
	require.NoError(shell.T, filepath.WalkDir(fetchDirectory, func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.Name() != "result.txt" {
			return err
		}
		content, err := os.ReadFile(path)
		contents = append(contents, string(content))
		return err
	}))
	require.Equal(shell.T, []string{"result\n"}, contents)
}
