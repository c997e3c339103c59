//go:build linux

package supervisor

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/internal/agent/driver"
	"corona/internal/agent/filecache"
	"corona/model"
)

func TestExitStatusAndOutputAreReported(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *fixture) {
		serial := f.startScript("echo out; echo err >/dev/stderr; printf more >/dev/stdout; cat; exit 3")
		f.requireExit(serial, "exit code 3")
		require.Equal(t, "out\nmore|err\n", f.readStream(serial, model.StreamStdout)+"|"+f.readStream(serial, model.StreamStderr))
		require.EqualValues(t, 138, f.requireExit(f.startScript("kill -USR1 $$"), "killed by signal 10").Code)
		require.Equal(t, "a b|$HOME|*||\xff|", f.runScript("", withArgv("printf", "%s|", "a b", "$HOME", "*", "", "\xff")))
		require.Equal(t, "0000\n", f.runScript("grep SigIgn /proc/self/status | cut -f2 | cut -c13-"))
	})
}

func TestLaunchFailureReportsCause(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	withScript := func(name, text string, mode os.FileMode) launchOption {
		require.NoError(t, os.WriteFile(filepath.Join(f.sharedDirectory, name), []byte(text), mode))
		return withArgv(filepath.Join(f.sharedDirectory, name))
	}
	for _, c := range []struct {
		launchOption
		message string
		code    int32
	}{
		{withArgv("no-such-command"), "command not found", model.ExitCodeNotFound},
		{withArgv("./missing"), "command not found", model.ExitCodeNotFound},
		{withScript("plain", "#!/bin/sh\n", 0o644), "permission denied", model.ExitCodeCannotExecute},
		{withScript("windows", "#!/bin/sh\r\n", 0o755), "Windows line break", model.ExitCodeCannotExecute},
		{withScript("bare", "echo hi\n", 0o755), "must begin with #!", model.ExitCodeCannotExecute},
		{withSpec(func(s *model.ContainerSpec) { s.Cwd = "/no/such/directory" }), "not a directory on this node", model.ExitCodeUnknown},
		{withSize(5, 0, 0), "exceeds the agent's capacity of 4 CPUs", model.ExitCodeUnknown},
	} {
		exit := f.requireExit(f.startScript("", c.launchOption), c.message)
		require.Equal(t, model.ExitLaunchFailed, exit.Reason, c.message)
		require.Equal(t, c.code, exit.Code, c.message)
	}
}

func TestContainerEnvironment(t *testing.T) {
	inheritedFD, err := syscall.Open(os.DevNull, syscall.O_RDONLY, 0)
	require.NoError(t, err)
	defer syscall.Close(inheritedFD)
	t.Setenv("AGENT_SECRET", "x")
	f := newFixture(t, driver.ModeAuto)
	env := strings.Fields(f.runScript("", withSize(2, 512, 1), func(launch *model.LaunchCommand, s *model.ContainerSpec) {
		s.Argv, s.Env, s.Ports = []string{"env"}, []string{"A=spec", "B=spec", "CORONA_CPUS=99", "SHARED=own"}, []string{"web-ui"}
		launch.Env, launch.Ports = []string{"B=launch"}, []int32{20001}
	}))
	env = slices.DeleteFunc(env, func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return slices.Contains([]string{"USER", "LOGNAME", "HOME", "CORONA_WORK_DIR"}, name)
	})
	slices.Sort(env)
	require.Equal(t, "A=spec B=launch CORONA_CONTAINER_ID=s/c1 CORONA_CPUS=2 CORONA_MEMORY_MB=512 CORONA_PORT_WEB_UI=20001 "+
		"CORONA_SESSION=s CUDA_VISIBLE_DEVICES=3 PATH=/usr/bin:/bin SHARED=own", strings.Join(env, " "))

	require.Equal(t, "0\n1\n2\n", f.runScript("ls /proc/$$/fd; true"))
	require.Equal(t, f.sharedDirectory+"\n", f.runScript(`[ -d "$CORONA_WORK_DIR" ] && pwd`, withSpec(func(s *model.ContainerSpec) { s.Cwd = f.sharedDirectory })))
}

func TestGPUsAreNotShared(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	const printDevicesScript = `echo "[$CUDA_VISIBLE_DEVICES]"; `
	firstSerial := f.startScript(printDevicesScript+buildWaitScript("go"), withSize(1, 0, 1))
	f.waitForStart(firstSerial)
	require.Equal(t, "[5]\n[]\n", f.runScript(printDevicesScript, withSize(1, 0, 1))+f.runScript(printDevicesScript))
	f.createSharedFile("go")
	require.Equal(t, "[3,5]\n[3]\n", f.runScript(printDevicesScript, withSize(1, 0, 2))+f.readStream(firstSerial, model.StreamStdout))
}

func TestRootRunsContainersUnprivileged(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	require.Equal(t, os.Geteuid() == 0, f.client.HidesToken)
	if !f.client.HidesToken {
		t.Skip("needs root")
	}
	require.Equal(t, "nobody\n0\nwrites\n", f.runScript("id -un; id -G | grep -cw 0; touch mine && echo writes"))
	f.requireExit(f.startScript(fmt.Sprintf("ls %s || cat /proc/$PPID/environ || cat /proc/%d/environ", f.directory.PrivatePath(), os.Getpid())), "exit code 1")
}

func TestWorkDirectoryStartsEmpty(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *fixture) {
		for _, modification := range []string{"true", "touch .hidden", "mkdir -p a/b; touch a/b/c; chmod 0 a/b a", "chmod 777 ."} {
			directory := strings.TrimSpace(f.runScript("pwd; " + modification))
			require.Equal(t, "700\n", f.runScript("ls -A; stat -c %a ."))
			if modification != "true" {
				require.NoDirExists(t, directory, modification)
			}
		}
	})
}

// escapingChildrenScript starts a child, a daemon in a new session, and a daemon with an empty environment.
const escapingChildrenScript = `sleep 600 & echo $! >$SHARED/child
	(setsid sleep 600 & echo $! >$SHARED/daemon)
	(env -i setsid sleep 600 & echo $! >$SHARED/unmarked); `

func TestStopTerminatesAllDescendants(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *fixture) {
		serial := f.startScript(escapingChildrenScript + "trap 'echo bye; exit 7' TERM; echo $$ >$SHARED/first; wait")
		pids := []int{f.waitForPid("child"), f.waitForPid("daemon"), f.waitForPid("unmarked"), f.waitForPid("first")}
		f.stopTask(serial)
		require.EqualValues(t, 7, f.requireExit(serial, "stopped").Code)
		requireExited(t, pids...)
		require.Equal(t, "bye\n", f.readStream(serial, model.StreamStdout))
	})
}

func TestExitTerminatesOnlyOrphansOfSameContainer(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *fixture) {
		otherSerial := f.startScript("(setsid sleep 600 & echo $! >$SHARED/other); "+buildWaitScript("go"), withGracePeriod(50*time.Millisecond))
		f.waitForPid("other")
		f.runScript("trap '' TERM; "+escapingChildrenScript, withGracePeriod(50*time.Millisecond))
		requireExited(t, f.waitForPid("child"), f.waitForPid("daemon"))
		require.True(t, isAlive(f.waitForPid("other")))
		f.createSharedFile("go")
		f.requireExit(otherSerial, "exit code 0")
		requireExited(t, f.waitForPid("unmarked"), f.waitForPid("other"))
		waitUntil(t, "orphans are reaped", func() bool { return syscall.Kill(f.waitForPid("daemon"), 0) != nil })
	})
}

func TestResourcesAreReleasedAfterTreeExits(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *fixture) {
		const gracePeriod = 300 * time.Millisecond
		ignoringSerial := f.startScript("trap '' TERM; sleep 600 & echo $! >$SHARED/child; wait", withSize(4, 0, 0), withGracePeriod(gracePeriod))
		f.waitForPid("child")
		f.stopTask(ignoringSerial)
		require.Equal(t, "exited\n", f.runScript("grep -s '^State:.[^Z]' /proc/$(cat $SHARED/child)/status || echo exited"))
		exit := f.requireExit(ignoringSerial, "stopped")
		require.EqualValues(t, syscall.SIGKILL, exit.Signal)
		require.GreaterOrEqual(t, exit.RunTime, gracePeriod)
	})
}

func TestTimeoutStopsContainer(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	f.requireExit(f.startScript("sleep 600", withSpec(func(s *model.ContainerSpec) { s.Timeout = 50 * time.Millisecond })), "timed out: stopped after 50ms")
}

func TestMemoryLimit(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *fixture) {
		// tail buffers an unterminated line in memory.
		buildAllocationScript := func(sizeMB int) string {
			return fmt.Sprintf("(head -c %d /dev/zero; sleep $PAUSE) | tail -n 1 >/dev/null", sizeMB<<20)
		}
		f.requireExit(f.startScript("PAUSE=600; "+buildAllocationScript(100), withSize(1, 32, 0)), "out of memory: killed for using more than its 32 MiB")
		f.requireExit(f.startScript("PAUSE=600; "+buildAllocationScript(25)+" & "+buildAllocationScript(25)+" & sleep 600", withSize(1, 32, 0)), "out of memory")
		f.runScript("PAUSE=0.5; "+buildAllocationScript(40), withSize(1, 128, 0))
		// Page cache does not count toward the limit.
		f.runScript("[ $(stat -f -c %T .) = tmpfs ] || head -c 64000000 /dev/zero >file; sleep 0.3", withSize(1, 48, 0))
	})
}

func TestCPULimit(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	if !strings.HasSuffix(f.client.Limits, "limit CPU and memory") {
		t.Skip(f.client.Limits)
	}
	const quota = `cd /sys/fs/cgroup
		cat cpu$(grep -E ':cpu[:,]' /proc/self/cgroup | cut -d: -f3)/cpu.cfs_quota_us || cut -d' ' -f1 .$(cut -d: -f3 /proc/self/cgroup)/cpu.max`
	require.Equal(t, "100000\n200000\n", f.runScript(quota, withSize(1, 0, 0))+f.runScript(quota, withSize(2, 0, 0)))
}

func TestQueueRunsInOrderAndReturnsBlockedTasks(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	firstSerial := f.startScript(buildWaitScript("go"))
	f.requireExit(f.startScript("touch $SHARED/ran", withQueue(firstSerial)), "returned")
	f.createSharedFile("go")
	f.waitForExit(firstSerial)
	expected := ""
	for i := range 20 {
		f.startScript(fmt.Sprint("echo ", i, " >>$SHARED/order"), withQueue(firstSerial))
	}
	for i := range int64(20) {
		if f.waitForExit(firstSerial + 2 + i).IsSuccess() { // under load some tasks can be returned unstarted
			expected += fmt.Sprintln(i)
		}
	}
	require.Equal(t, expected+"go\norder\n", f.runScript("cat $SHARED/order; ls $SHARED"))
}

func TestOutputFiles(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	serial := f.startScript("mkdir -p out/deep; echo 1 >a.csv; echo 2 >out/deep/b; echo 3 >c.txt; mkfifo pipe.csv; ln -s c.txt link.csv; exit 2",
		withOutputs("*.csv", "./out/", "a.*", "none"))
	f.requireExit(serial, "exit code 2")
	require.Equal(t, "a.csv1\nlink.csv3\nout/deep/b2\n", f.readStream(serial, model.StreamOutputFile))

	secretPath := filepath.Join(f.directory.PrivatePath(), "supervisor.json")
	for _, glob := range []string{"s*", "secret", "outside", "outside/supervisor.json", "outside/*.json"} {
		serial = f.startScript("echo 1 >valid; ln -s "+secretPath+" secret; ln -s "+f.directory.PrivatePath()+" outside", withOutputs(glob, "valid", "valid/none"))
		f.requireExit(serial, "exit code 1: its output files could not be stored")
		require.Equal(t, "valid1\n", f.readStream(serial, model.StreamOutputFile))
	}
	f.requireExit(f.startScript("truncate -s 17M big", withOutputs("*")), "more than 16 MiB")
}

func TestCachedFilesAreNotRequestedAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	const script = "#!/bin/sh\necho ran; echo '#' >>$0; touch bin/new"
	file := model.InputFile{Path: "bin/work", SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(script))), Executable: true}
	withFile := withSpec(func(s *model.ContainerSpec) {
		s.Argv, s.Files = []string{"bin/work"}, []model.InputFile{file}
	})
	failedSerial, stoppedSerial, fetchedSerial := f.startScript("", withFile), f.startScript("", withFile), f.startScript("", withFile)
	f.waitForEvent("three fetches are requested", func() bool { return len(f.fetchRequests) == 3 })
	f.disconnectAgent()
	f.connectAgent()
	f.waitForEvent("the fetch requests are repeated", func() bool { return len(f.fetchRequests) == 3 })

	f.stopTask(stoppedSerial)
	f.requireExit(stoppedSerial, "stopped")
	cache, err := filecache.Open(f.directory.CachePath(), 1<<20, func(_ context.Context, _ model.InputFile, to io.Writer) error {
		_, err := io.WriteString(to, script)
		return err
	})
	require.NoError(t, err)
	require.NoError(t, cache.Fetch(t.Context(), file))
	require.NoError(t, f.client.Send(AgentMessage{Fetched: []FetchResult{{Serial: failedSerial, Failure: "download failed"}, {Serial: fetchedSerial}}}))
	f.requireExit(failedSerial, "launch failed: download failed")
	f.requireExit(fetchedSerial, "exit code 0")
	for range 50 {
		f.startScript("", withFile)
	}
	for serial := fetchedSerial + 1; serial <= f.lastSerial; serial++ {
		f.requireExit(serial, "exit code 0")
	}
	require.Equal(t, script, f.runScript("", withFile, withArgv("cat", "bin/work")))
	f.waitForEvent("no further fetch is requested", func() bool { return len(f.fetchRequests) == 3 })
}

func TestQueueReusesOnlyUnmodifiedDirectory(t *testing.T) {
	t.Parallel()
	f := newFixture(t, driver.ModeAuto)
	file := model.InputFile{Path: "in/data", SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte("abc")))}
	entry, modifiedAt := filepath.Join(f.directory.CachePath(), file.SHA256), time.Now().Add(-time.Second)
	require.NoError(t, errors.Join(os.WriteFile(entry, []byte("abc"), 0o644), os.Chtimes(entry, modifiedAt, modifiedAt)))
	withFile := withSpec(func(s *model.ContainerSpec) { s.Files = []model.InputFile{file} })
	for _, modification := range []string{
		"true", "printf xyz 1<>in/data", "chmod +x in/data", "touch in/new", "rm in/data", "mv in/data x; printf xyz >in/data; rm x", "chmod 755 .",
	} {
		var firstSerial, secondSerial int64
		waitUntil(t, "two tasks run consecutively", func() bool { // under load the second task can be returned unstarted
			commands := f.buildCommands("pwd; "+modification, withFile)
			firstSerial = f.lastSerial
			next := f.buildCommands("pwd; cat in/data; find . -printf ' %p %m'", withFile, withQueue(firstSerial))
			secondSerial, next.Launches[0].Spec = f.lastSerial, 1
			commands.Specs, commands.Launches, commands.Through = append(commands.Specs, next.Specs...), append(commands.Launches, next.Launches...), secondSerial
			require.NoError(t, f.client.Send(AgentMessage{Orders: commands}))
			return f.waitForExit(secondSerial).Reason != model.ExitNotStarted
		})
		directory, actual, _ := strings.Cut(f.readStream(secondSerial, model.StreamStdout), "\n")
		require.Equal(t, "abc . 700 ./in 755 ./in/data 644", actual)
		isReused := f.readStream(firstSerial, model.StreamStdout) == directory+"\n"
		require.Equal(t, modification == "true", isReused, modification)
		require.NoDirExists(t, directory, modification)
	}
}

func TestContainersAndExitCodesSurviveAgentRestart(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *fixture) {
		ackedSerial, unackedSerial := f.startScript("exit 1"), f.startScript("exit 2")
		commands := f.buildCommands("echo x >>$SHARED/runs; " + buildWaitScript("go") + "echo late; exit 4")
		require.NoError(t, f.client.Send(AgentMessage{Orders: commands}))
		f.waitForExit(ackedSerial)
		f.waitForExit(unackedSerial)
		require.NoError(t, f.client.Send(AgentMessage{Recorded: []int64{ackedSerial}}))
		f.runScript("true")
		f.waitForStart(commands.Through)
		previousHandshake := f.client.HandshakeResponse

		f.disconnectAgent()
		changedSettings := f.settings
		changedSettings.Fixed.TaskUser = "other"
		_, err := Connect(t.Context(), f.directory, changedSettings)
		require.ErrorContains(t, err, "still run under another")
		f.createSharedFile("go")
		waitUntil(t, "the idle supervisor ends", func() bool { return !isAlive(previousHandshake.Pid) })
		f.connectAgent()
		require.Equal(t, previousHandshake.Instance, f.client.Instance)
		require.Equal(t, f.lastSerial, f.client.Taken)
		f.requireExit(unackedSerial, "exit code 2")
		f.requireExit(commands.Through, "exit code 4")
		f.waitForEvent("only unacknowledged exits are repeated", func() bool {
			return f.exitEvents[ackedSerial].Serial == 0 && f.exitEvents[commands.Through].WroteIn == "s"
		})
		require.NoError(t, f.client.Send(AgentMessage{Orders: commands}))
		require.Equal(t, "x\nlate\n", f.runScript("sleep 0.1; cat $SHARED/runs")+f.readStream(commands.Through, model.StreamStdout))
	})
}

func TestCrashRecoveryKillsOnlyContainerProcesses(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *fixture) {
		f.startScript("sleep 600 & echo $! >$SHARED/child; (setsid sleep 600 & echo $! >$SHARED/daemon); pwd >$SHARED/dir; echo $$ >$SHARED/first; wait")
		pids, previousHandshake := []int{f.waitForPid("child"), f.waitForPid("daemon"), f.waitForPid("first")}, f.client.HandshakeResponse
		require.NoError(t, syscall.Kill(previousHandshake.Pid, syscall.SIGKILL))
		f.disconnectAgent()
		unrelatedProcess := exec.Command("sleep", "600")
		unrelatedProcess.Env = []string{workDirVariable + "/another/agent/1"}
		if os.Geteuid() == 0 {
			user, err := findTaskUser("")
			require.NoError(t, err)
			unrelatedProcess.SysProcAttr = &syscall.SysProcAttr{Credential: user.credential}
		}
		require.NoError(t, unrelatedProcess.Start())
		defer func() { _, _ = unrelatedProcess.Process.Kill(), unrelatedProcess.Wait() }()

		f.connectAgent()
		require.NotEqual(t, previousHandshake.Instance, f.client.Instance)
		require.Zero(t, f.client.Taken)
		requireExited(t, pids...)
		require.True(t, isAlive(unrelatedProcess.Process.Pid))
		f.requireExit(f.startScript("test -e $(cat $SHARED/dir)"), "exit code 1")
	})
}

func TestShutdownRemovesProcessesDirectoriesAndCgroups(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *fixture) {
		serial := f.startScript("pwd; cat /proc/self/cgroup; echo $$ >$SHARED/first; sleep 600")
		pid := f.waitForPid("first")
		f.shutDownSupervisor()
		f.requireExit(serial, "lost: its agent was shut down")
		lines := strings.Fields(f.readStream(serial, model.StreamStdout))
		remainingPaths, _ := filepath.Glob(filepath.Dir(lines[0]))
		for _, line := range lines[1:] {
			if path := strings.SplitN(line, ":", 3)[2]; strings.Contains(path, "/corona-") {
				v1, _ := filepath.Glob("/sys/fs/cgroup/*" + filepath.Dir(path))
				v2, _ := filepath.Glob("/sys/fs/cgroup" + filepath.Dir(path))
				remainingPaths = slices.Concat(remainingPaths, v1, v2)
			}
		}
		requireExited(t, pid)
		require.Empty(t, remainingPaths)
	})
}
