//go:build linux

package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"corona/internal/agent/driver"
	"corona/model"
)

func withLease(launch *model.LaunchCommand, _ *model.ContainerSpec) { launch.RequiresLease = true }

func withOutputs(patterns ...string) launchOption {
	return withSpec(func(s *model.ContainerSpec) { s.Outputs = patterns })
}

func (f *fixture) requireNodeFault(serial int64, cause string) {
	f.t.Helper()
	exit := f.requireExit(serial, cause)
	require.Equal(f.t, model.ExitLost, exit.Reason)
	require.EqualValues(f.t, model.ExitCodeUnknown, exit.Code)
	f.mu.Lock()
	defer f.mu.Unlock()
	require.True(f.t, f.exitEvents[serial].NodeFault)
}

// mountSmallDisk mounts a tmpfs at directory, and returns functions that fill it and free it again.
func mountSmallDisk(t *testing.T, directory string) (fillDisk, freeDisk func()) {
	if err := syscall.Mount("tmpfs", directory, "tmpfs", 0, "size=1m,mode=711"); err != nil {
		t.Skip("cannot mount a tmpfs: ", err)
	}
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(directory, syscall.MNT_DETACH)) })
	fillerPath := filepath.Join(directory, "filler")
	return func() { require.ErrorIs(t, os.WriteFile(fillerPath, make([]byte, 2<<20), 0o600), syscall.ENOSPC) },
		func() { require.NoError(t, os.Remove(fillerPath)) }
}

func TestFullOutputDiskIsNodeFault(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	fillDisk, freeDisk := mountSmallDisk(t, f.directory.OutputPath())
	fillDisk()
	serial := f.startScript("echo lost; sleep 600", withLease)
	f.requireNodeFault(serial, "no space left")
	f.waitForEvent("no output is reported", func() bool { return f.exitEvents[serial].WroteIn == "" })
	f.requireNodeFault(f.startScript("echo 1 >result", withOutputs("result")), "no space left")
	f.requireNodeFault(f.startScript("echo lost"), "no space left")

	freeDisk()
	require.Equal(t, "kept\n", f.runScript("echo kept"))
	serial = f.startScript("head -c 5000000 /dev/zero; sleep 600", withLease)
	f.requireNodeFault(serial, "no space left")
}

func TestFailureOnFullWorkDiskIsNodeFault(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	mountSmallDisk(t, f.client.WorkRoot)
	f.requireNodeFault(f.startScript("head -c 2000000 /dev/zero >file"), "no space left")
	f.requireExit(f.startScript("touch file; exit 3"), "exit code 3")
}

func TestReadOnlyWorkDiskIsNodeFault(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	mountSmallDisk(t, f.client.WorkRoot)
	require.NoError(t, syscall.Mount("", f.client.WorkRoot, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	f.requireNodeFault(f.startScript("true"), "read-only file system")
	require.NoError(t, syscall.Mount("", f.client.WorkRoot, "", syscall.MS_REMOUNT, ""))
	require.Equal(t, "recovered\n", f.runScript("echo recovered"))
}

func TestDescriptorExhaustionIsNodeFault(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	var limit unix.Rlimit
	require.NoError(t, unix.Prlimit(f.client.Pid, unix.RLIMIT_NOFILE, nil, &limit))
	require.NoError(t, unix.Prlimit(f.client.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 4, Max: limit.Max}, nil))
	f.requireNodeFault(f.startScript("true"), "too many open files")
	require.NoError(t, unix.Prlimit(f.client.Pid, unix.RLIMIT_NOFILE, &limit, nil))
	require.Equal(t, "recovered\n", f.runScript("echo recovered"))
}

func TestFaultedTaskReleasesItsLargeLog(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	mountSmallDisk(t, f.directory.OutputPath())
	finishedSerial := f.startScript("echo result")
	f.requireExit(finishedSerial, "exit code 0")
	f.requireNodeFault(f.startScript("head -c 5000000 /dev/zero; sleep 600", withLease), "no space left")
	require.NoError(t, CheckFileSystem(f.directory.OutputPath()))
	require.Equal(t, "result\n", f.readStream(finishedSerial, model.StreamStdout))
}

func TestFaultedTaskKeepsLogThatDidNotFillTheDisk(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	fillDisk, _ := mountSmallDisk(t, f.directory.OutputPath())
	serial := f.startScript("echo first; "+buildWaitScript("go")+"head -c 50000 /dev/zero; sleep 600", withLease)
	waitUntil(t, "the log is written", func() bool { return f.readStream(serial, model.StreamStdout) != "" })
	fillDisk()
	f.createSharedFile("go")
	f.requireNodeFault(serial, "no space left")
	require.Contains(t, f.readStream(serial, model.StreamStdout), "first\n")
}

func TestRemovedDirectoriesAreRecreated(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *fixture) {
		failingSerial := f.startScript("echo $$ >$SHARED/failing; " + buildWaitScript("go") + "exit 1")
		loggingSerial := f.startScript("echo first; echo $$ >$SHARED/logging; " + buildWaitScript("go"))
		f.waitForPid("failing")
		f.waitForPid("logging")
		f.runScript("true") // leaves a reusable directory
		waitUntil(t, "the log is written", func() bool { return f.readStream(loggingSerial, model.StreamStdout) != "" })
		require.NoError(t, os.RemoveAll(f.client.WorkRoot))
		require.NoError(t, os.RemoveAll(f.directory.PrivatePath()))
		require.NoError(t, f.directory.CreateDirectories())
		require.Equal(t, "new\n", f.runScript("touch file && echo new"))
		waitUntil(t, "the checkpoint is restored", func() bool {
			_, err := os.Stat(f.directory.getFilePath("json"))
			return err == nil
		})
		pid := f.client.Pid
		f.disconnectAgent()
		f.connectAgent()
		require.Equal(t, pid, f.client.Pid)
		f.createSharedFile("go")
		f.requireNodeFault(failingSerial, "no such file or directory")
		f.requireNodeFault(loggingSerial, "writing its log")
	})
}

func TestOutputPatterns(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	const script = `mkdir -p out/a/b; touch out/0.csv out/a/.1.csv out/a/b/2.csv "$(printf 'out/\351.csv')" x y '{x,y}'; ln -s .. out/a/loop`
	for pattern, expected := range map[string]string{
		"out/**/*.csv":   "out/0.csv" + "out/a/.1.csv" + "out/a/b/2.csv" + "out/\xe9.csv",
		"{x,y}":          "x" + "y" + "{x,y}",
		"[!x]":           "y",
		"out/a/l*/0.csv": "out/a/loop/0.csv",
	} {
		serial := f.startScript(script, withOutputs(pattern))
		require.Equal(t, "exit code 0", f.waitForExit(serial).String(), pattern)
		require.Equal(t, expected, f.readStream(serial, model.StreamOutputFile), pattern)
	}
	exit := f.waitForExit(f.startScript("touch a; mkdir empty", withOutputs("a", "a*", "b", "empty")))
	require.True(t, exit.IsSuccess())
	require.Equal(t, `output pattern "b" matched no file; output pattern "empty" matched no file`, exit.Diagnostics)
}

func TestHostShutdownLosesTasksThatWereSignalledFirst(t *testing.T) {
	for _, handler := range []string{"", "trap 'exit 0' TERM; ", "trap 'exit 1' TERM; "} {
		t.Run(handler, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, driver.ModeAuto)
			serial := f.startScript(handler + "sleep 0.5; echo $$ >$SHARED/task; sleep 600 & wait")
			pid := f.waitForPid("task")
			require.NoError(t, syscall.Kill(-pid, syscall.SIGTERM))
			waitUntil(t, "the task exits", func() bool { return !isAlive(pid) })
			time.Sleep(50 * time.Millisecond)
			require.NoError(t, syscall.Kill(f.client.Pid, syscall.SIGTERM))
			require.EqualValues(t, model.ExitCodeUnknown, f.requireExit(serial, "lost").Code)
		})
	}
}

func TestTaskThatSignalsItselfFails(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	exit := f.waitForExit(f.startScript("kill -TERM $$"))
	require.Equal(t, model.ExitCompleted, exit.Reason)
	require.EqualValues(t, 143, exit.Code)
}

func (f *fixture) renewLease(lease time.Duration, stops ...int64) {
	commands := model.CommandBatch{Lease: lease, Stops: stops}
	require.NoError(f.t, f.client.Send(AgentMessage{Orders: commands, LeaseDeadline: ComputeLeaseDeadline(driver.ReadBootClock(), lease)}))
}

// startHeartbeat starts a task whose daemon appends to the shared file name until the shared file "go" exists.
func (f *fixture) startHeartbeat(name string, options ...launchOption) int64 {
	serial := f.startScript("trap 'touch $SHARED/trapped' TERM; setsid sh -c 'echo $$ >$SHARED/"+name+".pid; "+
		"until [ -e $SHARED/go ]; do echo >>$SHARED/"+name+"; sleep 0.02; done' & wait", options...)
	f.waitForPid(name + ".pid")
	return serial
}

func (f *fixture) isHeartbeatActive(name string) bool {
	before, _ := os.ReadFile(filepath.Join(f.sharedDirectory, name))
	time.Sleep(300 * time.Millisecond)
	after, _ := os.ReadFile(filepath.Join(f.sharedDirectory, name))
	return len(after) > len(before)
}

func TestExpiredLeaseFreezesOnlyLeasedTasks(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *fixture) {
		const timeout = 3 * time.Second
		f.renewLease(time.Hour)
		serviceSerial, revokedSerial := f.startHeartbeat("service"), f.startHeartbeat("revoked", withLease)
		leasedSerial := f.startHeartbeat("owned", withLease, withSpec(func(s *model.ContainerSpec) { s.Timeout = timeout }))
		require.NoError(t, f.client.Send(AgentMessage{Lease: time.Hour, LeaseDeadline: driver.ReadBootClock() + 100*time.Millisecond}))
		waitUntil(t, "the leased task is frozen", func() bool { return !f.isHeartbeatActive("owned") })
		queuedSerial := f.startScript("touch $SHARED/started", withLease)
		time.Sleep(timeout)
		require.False(t, f.isHeartbeatActive("owned") || f.isHeartbeatActive("revoked"))
		require.NoFileExists(t, filepath.Join(f.sharedDirectory, "started"))
		waitUntil(t, "the service runs", func() bool { return f.isHeartbeatActive("service") })

		f.renewLease(time.Hour, revokedSerial)
		require.EqualValues(t, syscall.SIGKILL, f.requireExit(revokedSerial, "stopped").Signal)
		require.NoFileExists(t, filepath.Join(f.sharedDirectory, "trapped"))
		f.createSharedFile("go")
		for _, serial := range []int64{leasedSerial, serviceSerial, queuedSerial} {
			f.requireExit(serial, "exit code 0")
		}
	})
}

func TestShutdownWithExpiredLeaseKillsWithoutGrace(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *fixture) {
		serial := f.startHeartbeat("task", withLease)
		require.NoError(t, f.client.Send(AgentMessage{Shutdown: true, LeaseDeadline: ExpiredLeaseDeadline}))
		f.requireExit(serial, "lost")
		require.False(t, isAlive(f.waitForPid("task.pid")))
		require.NoFileExists(t, filepath.Join(f.sharedDirectory, "trapped"))
	})
}

func TestWatchdogKillsTasksOfPausedOrKilledSupervisor(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		t.Run(strings.Fields(signal.String())[0], func(t *testing.T) {
			runInEachMode(t, func(t *testing.T, f *fixture) {
				f.renewLease(time.Hour)
				f.startHeartbeat("task", withLease)
				f.renewLease(4 * time.Second)
				f.runScript("sleep 0.2") // the renewal reaches the watchdog
				require.NoError(t, syscall.Kill(f.client.Pid, signal))
				waitUntil(t, "the task is killed", func() bool { return !isAlive(f.waitForPid("task.pid")) })
				f.disconnectAgent()
				f.connectAgent()
			})
		})
	}
}

func TestConnectReplacesPausedSupervisor(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	f.startHeartbeat("task")
	pausedHandshake := f.client.HandshakeResponse
	require.NoError(t, syscall.Kill(pausedHandshake.Pid, syscall.SIGSTOP))
	waitUntil(t, "SIGSTOP is delivered", func() bool { // delivery is asynchronous
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pausedHandshake.Pid))
		return strings.Contains(string(stat), ") T ")
	})
	f.disconnectAgent()
	f.connectAgent()
	require.NotEqual(t, pausedHandshake.Instance, f.client.Instance)
	require.False(t, isAlive(pausedHandshake.Pid) || isAlive(f.waitForPid("task.pid")))
}

func TestDelayedExitPreservesQueueOrder(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	waitUntil(t, "two tasks run in one queue", func() bool { // under load the second task can be returned unstarted
		firstSerial := f.startScript("kill -TERM $$")
		secondSerial := f.startScript("true", withQueue(firstSerial))
		f.waitForExit(firstSerial)
		if f.waitForExit(secondSerial).Reason == model.ExitNotStarted {
			return false
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		require.Equal(t, []int64{firstSerial, secondSerial}, f.exitOrder[len(f.exitOrder)-2:])
		return true
	})
}
