//go:build linux

package agents

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

func TestAgentStartsOnFullDiskAndRecovers(t *testing.T) {
	c := startCluster(t)
	disk := mountDisk(t, "2m")
	filler := filepath.Join(disk, "filler")
	require.ErrorIs(t, os.WriteFile(filler, make([]byte, 4<<20), 0o600), syscall.ENOSPC)
	c.startAgentOnDisk(disk)
	c.WaitForStdout("no space left", "node", "show", "a")
	task := c.startScript("echo recovered")
	require.NoError(t, os.Remove(filler))
	task.RequireExitCode(0).RequireStdout("recovered\n")
}

func TestAgentReplacesPausedSupervisor(t *testing.T) {
	c := startCluster(t, "-D", "nodes.agent_expiry=6s")
	a := c.startLabeledAgent("a")
	task := c.startScript("if [ -e $SHARED/task ]; then " + formatLivenessScript("task") + "echo again; exit; fi; echo $$ >$SHARED/task; sleep 600")
	c.waitForNumber("task")
	require.NoError(t, syscall.Kill(a.SupervisorPid(), syscall.SIGSTOP))
	a.Output.WaitForText(t, "the supervisor does not respond")
	task.RequireExitCode(0).RequireStdout("again\n")
}

func TestManagerOutageFreezesTasksAndLosesNoWork(t *testing.T) {
	c := startCluster(t, "-D", "nodes.agent_expiry=4s")
	c.startLabeledAgent("a", "--limits", "watch")
	task := c.startScript("echo x >>$SHARED/runs; echo $$ >$SHARED/task; " + formatWaitScript("go") + "echo done")
	pid := c.waitForNumber("task")
	c.Manager.Kill()
	testutil.WaitUntil(t, "the task is frozen", func() bool { return isStopped(pid) })
	c.WriteFile("go", "")
	c.Manager.Restart(t)
	task.RequireExitCode(0).RequireStdout("done\n")
	require.Equal(t, "x\n", c.ReadFile("runs"))
}

func isStopped(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Contains(string(status), ") T ")
}
