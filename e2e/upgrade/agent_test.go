package upgrade

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

func TestNewAgentAdoptsReleasedSupervisor(t *testing.T) {
	t.Parallel()
	oldBinary, newBinary := getReleaseBinary(t), testutil.BuildBinary(t)
	for name, managerBinary := range map[string]string{"old manager": oldBinary, "new manager": newBinary} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := startManager(t, managerBinary)
			user := newShell(t, managerBinary, m.ConnectAsAdmin(t))
			agent := startAgent(t, oldBinary, m.ConnectAsAdmin(t), "worker")
			endedJob := startBlockedJob(user)
			endedJob.finish(user)
			runningJob := startBlockedJob(user)

			require.Zero(t, agent.Stop(t, syscall.SIGTERM))
			agent.Args[0] = newBinary
			agent.Restart(t)

			user.WaitForStdout("attempt 1\nbefore", "job", "logs", runningJob.id, "--stdout")
			startBlockedJob(user).finish(user) // launched while the old supervisor still has a task
			runningJob.finish(user)
			endedJob.finish(user)
			startBlockedJob(user).finish(user)
		})
	}
}

func TestMixedReleasesRunJobs(t *testing.T) {
	t.Parallel()
	oldBinary, newBinary := getReleaseBinary(t), testutil.BuildBinary(t)
	for name, binaries := range map[string]struct{ manager, agent, cli string }{
		"old agent and CLI with a new manager":  {newBinary, oldBinary, oldBinary},
		"new agent and CLI with an old manager": {oldBinary, newBinary, newBinary},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := startManager(t, binaries.manager)
			startAgent(t, binaries.agent, m.ConnectAsAdmin(t), "worker")
			user := newShell(t, binaries.cli, m.ConnectAsAdmin(t))
			startBlockedJob(user).finish(user)
			require.Equal(t, "2", user.Run("run", "--retries", "1", "--", "sh", "-c", "[ $CORONA_TASK_ATTEMPT = 2 ] && echo 2").TrimStdout())
			_, err := user.TryRun("run", "--", "sh", "-c", "exit 3")
			require.ErrorContains(t, err, "exit status 3")
			require.Contains(t, user.Run("status", "--check").TrimStdout(), "1 healthy")
		})
	}
}
