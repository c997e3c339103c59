//go:build linux

package agents

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/internal/agent/supervisor"
	"corona/internal/testutil"
)

// mountDisk returns the mount point of a new tmpfs, or skips the test.
func mountDisk(t *testing.T, size string) string {
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "mode=755,size="+size); err != nil {
		t.Skip("cannot mount a tmpfs: ", err)
	}
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	return disk
}

func (c *cluster) startAgentOnDisk(disk string) {
	a := testutil.NewAgent(c.T, c.AgentConn(), "a", "--any-user", "--work-dir", disk)
	a.Dir = disk
	a.Restart(c.T)
}

// runDetachedScript waits for the job without reading its output, and returns its id.
func (c *cluster) runDetachedScript(script string, flags ...string) string {
	jobID := c.startScript(script, append(flags, "--detach")...).RequireExitCode(0).TrimStdout()
	c.user.Run("job", "wait", jobID)
	return jobID
}

func TestLogLargerThanDiskIsTruncated(t *testing.T) {
	c := startCluster(t)
	c.startAgentOnDisk(mountDisk(t, "16m"))
	logs := c.user.Start("job", "logs", c.runDetachedScript("echo first; yes | head -c 30000000; echo last"))
	logs.Wait(t)
	require.True(t, strings.HasPrefix(logs.Stdout.String(), "first\n") && strings.HasSuffix(logs.Stdout.String(), "last\n"))
	require.Contains(t, logs.Stderr.String(), "--log-size")
	c.startScript("true").RequireExitCode(0)
}

func TestOutputIsEvictedOnlyIfItFilledTheDisk(t *testing.T) {
	c := startCluster(t)
	disk := mountDisk(t, "16m")
	c.startAgentOnDisk(disk)
	jobID := c.runDetachedScript("echo result")
	filler := filepath.Join(disk, "filler")
	require.ErrorIs(t, os.WriteFile(filler, make([]byte, 16<<20), 0o600), syscall.ENOSPC)
	c.WaitForStdout("no space left", "node", "show", "a")
	time.Sleep(2 * time.Second) // two sweep periods
	require.NoError(t, os.Truncate(filler, 14<<20))
	c.user.Run("job", "logs", jobID).RequireStdout("result\n")

	// The logs leave less than the required 1 MiB free, but stay below a third of the disk.
	c.runDetachedScript("yes | head -c 700000; yes | head -c 700000 >&2")
	testutil.WaitUntil(t, "the disk is no longer full", func() bool { return supervisor.CheckFileSystem(disk) == nil })
	c.startScript("true").RequireExitCode(0)
}

func TestUnusedCacheEntriesAreEvictedFromFullDisk(t *testing.T) {
	c := startCluster(t)
	disk := mountDisk(t, "16m")
	c.startAgentOnDisk(disk)
	c.WriteFile("input", strings.Repeat("x", 3<<20))
	c.runDetachedScript("true", "--file", "input")
	entries, _ := filepath.Glob(filepath.Join(disk, "private", "cache", "*"))
	require.Len(t, entries, 1)
	require.NoError(t, os.Chtimes(entries[0], time.Time{}, time.Now().Add(-time.Hour)))
	require.NoError(t, os.WriteFile(filepath.Join(disk, "filler"), make([]byte, 25<<19), 0o600))
	testutil.WaitUntil(t, "the disk is no longer full", func() bool { return supervisor.CheckFileSystem(disk) == nil })
}

func TestUnreachableSupervisorKillsItsContainersAndExits(t *testing.T) {
	for name, hasSuccessor := range map[string]bool{"without successor": false, "with successor": true} {
		t.Run(name, func(t *testing.T) {
			c := startCluster(t)
			a := c.startLabeledAgent("a")
			c.startScript("trap '' TERM; echo $$ >$SHARED/task; sleep 600", "--detach").RequireExitCode(0)
			taskPid, supervisorPid := c.waitForNumber("task"), a.SupervisorPid()
			a.Kill()
			require.NoError(t, os.RemoveAll(a.Dir))
			if hasSuccessor {
				a.Args = append(a.Args, "--name", "b")
				a.Restart(t)
			}
			testutil.WaitUntil(t, "the task and its supervisor exit", func() bool { return !isRunning(taskPid) && !isRunning(supervisorPid) })
			if hasSuccessor {
				require.FileExists(t, filepath.Join(a.Dir, "private", "supervisor.socket"))
			} else {
				require.NoDirExists(t, a.Dir)
			}
		})
	}
}

func TestAgentReattachesAfterItsDirectoryWasRemovedWhileRunning(t *testing.T) {
	c := startCluster(t)
	a := c.startLabeledAgent("a")
	task := c.startScript("echo x >>$SHARED/runs; echo $$ >$SHARED/task; " + formatWaitScript("go"))
	c.waitForNumber("task")
	supervisorPid := a.SupervisorPid()
	require.NoError(t, os.Rename(a.Dir, filepath.Join(t.TempDir(), "removed"))) // unlike RemoveAll, it cannot race with the restoration
	testutil.WaitUntil(t, "the socket and the id are restored", func() bool {
		return !supervisor.IsPathMissing(filepath.Join(a.Dir, "private", "supervisor.socket")) && !supervisor.IsPathMissing(filepath.Join(a.Dir, "private", "id"))
	})
	a.Restart(t)
	require.Equal(t, supervisorPid, a.SupervisorPid())
	c.WriteFile("go", "")
	task.RequireExitCode(0)
	require.Equal(t, "x\n", c.ReadFile("runs"))
}
