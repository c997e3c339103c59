package nodefaults

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

// fault is a failure scenario. inject applies it to a node, and returns the function that reverts it.
type fault struct {
	name   string
	inject func(c *cluster, n *node) (repair func())
	// removesOutput allows reads of the job's output to fail with an error that reports the removal.
	removesOutput bool
}

var faults = []fault{
	{name: "full disk", inject: fillDisk},
	{name: "paused agent", inject: func(_ *cluster, n *node) func() { return pauseProcesses(n.Pid()) }},
	{name: "paused supervisor", inject: func(_ *cluster, n *node) func() { return pauseProcesses(n.SupervisorPid()) }},
	{name: "paused agent and supervisor", inject: func(_ *cluster, n *node) func() { return pauseProcesses(n.Pid(), n.SupervisorPid()) }},
	{name: "killed agent", inject: killAgent},
	{name: "killed supervisor", inject: func(_ *cluster, n *node) func() {
		signalProcesses(syscall.SIGKILL, n.SupervisorPid())
		return func() {}
	}},
	{name: "killed agent and supervisor", inject: func(c *cluster, n *node) func() {
		repair := killAgent(c, n)
		signalProcesses(syscall.SIGKILL, n.SupervisorPid())
		return repair
	}},
	{name: "shutdown", inject: shutDownHost},
	{name: "partition", inject: func(_ *cluster, n *node) func() {
		n.proxy.Partition(testutil.AnyHost)
		return n.proxy.Heal
	}},
	{name: "removed work directory", inject: func(_ *cluster, n *node) func() { return removeMatches(filepath.Join(n.Dir, "corona-work-*")) }},
	{name: "removed output", removesOutput: true, inject: func(_ *cluster, n *node) func() {
		return removeMatches(filepath.Join(n.Dir, "private", "output"))
	}},
	{name: "eviction", removesOutput: true, inject: exceedOutputSize},
	{name: "killed manager", inject: func(c *cluster, _ *node) func() {
		c.Manager.Kill()
		return func() { c.Manager.Restart(c.T) }
	}},
	{name: "restore", inject: createBackup},
}

func signalProcesses(signal syscall.Signal, pids ...int) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // the process may have exited
	}
}

// pauseProcesses uses process handles, since a paused supervisor is killed and its pid may be reused.
func pauseProcesses(pids ...int) (resume func()) {
	var processes []*os.Process
	for _, pid := range pids {
		process, _ := os.FindProcess(pid)
		_ = process.Signal(syscall.SIGSTOP)
		processes = append(processes, process)
	}
	return func() {
		for _, process := range processes {
			_ = process.Signal(syscall.SIGCONT)
			_ = process.Release()
		}
	}
}

func fillDisk(c *cluster, n *node) func() {
	if !n.hasTmpfs {
		c.T.Log("skipping the full disk: mounting a tmpfs requires root")
		return func() {}
	}
	path := filepath.Join(filepath.Dir(n.Dir), "filler")
	require.ErrorIs(c.T, os.WriteFile(path, make([]byte, 32<<20), 0o600), syscall.ENOSPC)
	return func() { require.NoError(c.T, os.Remove(path)) }
}

func killAgent(c *cluster, n *node) func() {
	n.Kill()
	return func() { n.Restart(c.T) }
}

// shutDownHost simulates a systemd shutdown: the agent stops, and then all remaining processes get SIGSTOP, SIGTERM and SIGCONT.
func shutDownHost(c *cluster, n *node) func() {
	n.Signal(syscall.SIGTERM)
	n.Wait(c.T)
	if n.IsSupervisorRunning() {
		signalProcesses(syscall.SIGSTOP, listProcessTree(n.SupervisorPid())...)
		pids := listProcessTree(n.SupervisorPid())
		for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGTERM, syscall.SIGCONT} {
			signalProcesses(signal, pids...)
		}
	}
	return func() { n.Restart(c.T) }
}

func removeMatches(pattern string) func() {
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		_ = os.RemoveAll(path) // a task may be writing there
	}
	return func() {}
}

func exceedOutputSize(c *cluster, _ *node) func() {
	id := submitJob(c.users[0], "--array", "1-14", "--output", "filler", "--", "sh", "-c", "head -c 1500000 /dev/zero > filler")
	return func() {
		_, err := c.TryRun("job", "wait", id) // allows more time than Run
		require.NoError(c.T, err)
	}
}

// createBackup returns a function that submits another job and then restores the backup.
func createBackup(c *cluster, _ *node) func() {
	path := filepath.Join(c.T.TempDir(), "backup")
	c.Run("backup", path)
	return func() {
		submitJob(c.users[1], "--", "echo", "submitted after the backup")
		c.Manager.Kill()
		require.NoError(c.T, os.RemoveAll(c.Manager.DataDir))
		c.Run("restore", path)
		c.Manager.Restart(c.T)
	}
}
