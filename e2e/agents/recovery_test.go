//go:build linux

package agents

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

// slowExitScript starts a task and a child process that each exit 0.4 s after SIGTERM.
const slowExitScript = `run_loop() { trap 'sleep 0.4; exit 1' TERM; while :; do sleep 0.05; done; }
	run_loop & echo $! >$SHARED/child; sleep 0.1; echo $$ >$SHARED/task; run_loop`

func TestTasksSurviveRestartOfAgentAndManager(t *testing.T) {
	c := startCluster(t)
	a := c.startLabeledAgent("a")
	c.startLabeledAgent("b")
	c.WriteFile("input", "uploaded\n")
	earlyTask := c.startScript("echo $$ >$SHARED/early; echo before; "+formatWaitScript("one")+"echo after; exit 7", "--label", "a")
	lateTask := c.startScript("echo x >>$SHARED/runs; echo $$ >$SHARED/late; "+formatWaitScript("two")+"echo done; exit 9", "--label", "a")
	queuedTask := c.startScript("cat input", "--label", "c", "--file", "input", "--detach")
	earlyPid, latePid := c.waitForNumber("early"), c.waitForNumber("late")
	jobID := queuedTask.RequireExitCode(0).TrimStdout()
	earlyTask.Stdout.WaitForText(t, "before")

	a.Signal(syscall.SIGTERM)
	if a.Wait(t) != 0 {
		t.Error("the agent exited with a nonzero code after SIGTERM")
	}
	c.Manager.Kill()
	c.WriteFile("one", "")
	testutil.WaitUntil(t, "the early task exits while the agent is down", func() bool { return !isRunning(earlyPid) })
	a.Start(t)
	c.Manager.Restart(t)
	if actual := earlyTask.RequireExitCode(7).Stdout.String(); actual != "before\nafter\n" || !isRunning(latePid) {
		t.Errorf("stdout is %q, and isRunning(latePid) is %t", actual, isRunning(latePid))
	}
	a.Restart(t)
	c.WriteFile("two", "")
	if actual := lateTask.RequireExitCode(9).Stdout.String(); actual != "done\n" || c.ReadFile("runs") != "x\n" {
		t.Errorf("stdout is %q and the run log is %q, expected a single run", actual, c.ReadFile("runs"))
	}
	c.startLabeledAgent("c")
	c.user.Run("job", "wait", jobID)
	c.user.Run("job", "logs", jobID).RequireStdout("uploaded\n")
}

func TestProcessTreeExitsBeforeResourcesAreReusedAfterRestart(t *testing.T) {
	for _, limits := range []string{"auto", "watch"} {
		t.Run(limits, func(t *testing.T) {
			c := startCluster(t)
			a := c.startLabeledAgent("a", "--cpus", "1", "--limits", limits)
			jobID := c.startScript(slowExitScript, "--detach").RequireExitCode(0).TrimStdout()
			c.waitForNumber("task")
			a.Restart(t)
			nextTask := c.startScript(formatLivenessScript("task child") + "echo next")
			c.user.Run("job", "cancel", jobID)
			nextTask.RequireExitCode(0).RequireStdout("next\n")
		})
	}
}

// After a supervisor crash no process is signaled by a saved pid, which an unrelated process may have reused.
func TestSupervisorCrashKillsOnlyItsTasks(t *testing.T) {
	c := startCluster(t)
	a := c.startLabeledAgent("a", "--limits", "watch")
	c.startLabeledAgent("b", "--limits", "watch")
	task := c.startScript("if [ -e $SHARED/task ]; then "+formatLivenessScript("task child")+"echo again; exit; fi; "+slowExitScript, "--label", "a")
	c.waitForNumber("task")
	require.NoError(t, syscall.Kill(a.SupervisorPid(), syscall.SIGSTOP))
	unrelatedTask := c.startScript("echo $$ >$SHARED/unrelated; "+formatWaitScript("go")+"echo finished", "--label", "b")
	c.waitForNumber("unrelated")
	a.Kill()
	require.NoError(t, syscall.Kill(a.SupervisorPid(), syscall.SIGKILL))
	a.Restart(t)
	task.RequireExitCode(0).RequireStdout("again\n")
	c.WriteFile("go", "")
	unrelatedTask.RequireExitCode(0).RequireStdout("finished\n")

	require.NoError(t, syscall.Kill(a.SupervisorPid(), syscall.SIGKILL))
	testutil.WaitUntil(t, "a running agent replaces its supervisor", func() bool { return a.Output.CountOccurrences("joined the cluster") == 2 })
	c.startScript("echo fine", "--label", "a").RequireExitCode(0).RequireStdout("fine\n")
}

func TestExpiredAgentStopsTasksBeforeStartingNewOnes(t *testing.T) {
	c := startCluster(t, "-D", "nodes.agent_expiry=2s")
	a := c.startLabeledAgent("a")
	task := c.startScript("echo $CORONA_NODE >>$SHARED/runs; [ $CORONA_NODE = b ] && exit; " + slowExitScript)
	pid := c.waitForNumber("task")
	a.Signal(syscall.SIGSTOP)
	c.startLabeledAgent("b")
	task.Wait(t)
	if c.ReadFile("runs") != "a\nb\n" || !isRunning(pid) {
		t.Fatalf("the task ran on the unexpected node sequence %q", c.ReadFile("runs"))
	}
	nextTask := c.startScript(formatLivenessScript("task child")+"echo next", "--label", "a")
	a.Signal(syscall.SIGCONT)
	nextTask.RequireExitCode(0).RequireStdout("next\n")
	if c.ReadFile("runs") != "a\nb\n" {
		t.Errorf("the task ran on the unexpected node sequence %q", c.ReadFile("runs"))
	}
}

func TestDisconnectedAgentGetsNoTasksAndStoppedAgentsTasksAreRescheduled(t *testing.T) {
	c := startCluster(t)
	disconnectedAgent := c.startLabeledAgent("disconnected", "--cpus", "64")
	c.startScript("true").RequireExitCode(0)
	disconnectedAgent.Kill()
	stoppingAgent := c.startLabeledAgent("stopping", "--stop-on-exit")
	task := c.startScript("echo $CORONA_NODE >>$SHARED/runs; [ $CORONA_NODE = b ] && exit; echo $$ >$SHARED/task; sleep 600")
	pid := c.waitForNumber("task")
	c.startLabeledAgent("b")
	stoppingAgent.Signal(syscall.SIGINT)
	if stoppingAgent.Wait(t) != 0 || isRunning(pid) || stoppingAgent.IsSupervisorRunning() {
		t.Error("the agent exited with a nonzero code, or left its task or supervisor running")
	}
	task.RequireExitCode(0)
	if c.ReadFile("runs") != "stopping\nb\n" {
		t.Errorf("the task ran on the unexpected node sequence %q", c.ReadFile("runs"))
	}
}

func TestLogSizeIsEnforcedWhileAgentIsDown(t *testing.T) {
	c := startCluster(t)
	a := c.startLabeledAgent("a", "--log-size", "1MiB")
	jobID := c.startScript("echo first; echo $$ >$SHARED/task; n=0; until [ -e $SHARED/stop ]; do "+
		"yes | head -c 500000; n=$((n+1)); echo $n >$SHARED/rounds; done; echo last", "--detach").RequireExitCode(0).TrimStdout()
	c.waitForNumber("task")
	a.Kill()
	targetRoundCount := c.waitForNumber("rounds") + 20
	testutil.WaitUntil(t, "the task has printed 20 more rounds", func() bool { return c.waitForNumber("rounds") > targetRoundCount })
	a.Restart(t)
	c.WriteFile("stop", "")
	c.user.Run("job", "wait", jobID)

	var storedBytes int64
	require.NoError(t, filepath.Walk(filepath.Join(a.Dir, "private", "output"), func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() && strings.Contains(path, "stdout") {
			storedBytes += info.Size()
		}
		return err
	}))
	logs := c.user.Start("job", "logs", jobID)
	logs.Wait(t)
	if text := logs.Stdout.String(); storedBytes > 1<<20 || !strings.HasPrefix(text, "first\n") || !strings.HasSuffix(text, "last\n") || logs.Stderr.String() == "" {
		t.Errorf("%d bytes are stored, %d were printed, and the warning is %q", storedBytes, len(text), logs.Stderr)
	}
}

func TestManyInstantTasksWithFewDescriptors(t *testing.T) {
	c := startCluster(t)
	a := testutil.NewAgent(t, c.AgentConn(), "a", "--any-user", "--cpus", "64")
	a.Args = append([]string{"sh", "-c", `ulimit -n 100 && exec "$@"`, "sh"}, a.Args...)
	a.Restart(t)
	const taskCount = 5000
	task := c.user.Start("run", "--array", fmt.Sprint("1-", taskCount), "--", "printenv", "CORONA_TASK_INDEX")
	task.Stdout.WaitForText(t, "\n")
	a.Restart(t)
	lines := strings.Fields(task.RequireExitCode(0).Stdout.String())
	slices.Sort(lines)
	if lineCount := len(lines); lineCount != taskCount || len(slices.Compact(lines)) != taskCount || a.Output.CountOccurrences("reducing the advertised CPUs") != 1 {
		t.Errorf("stdout has %d lines, expected %d distinct ones and one warning about fewer CPUs", lineCount, taskCount)
	}
	c.user.Start("run", "--array", "1-3", "--", "no-such-command").RequireFailure(`"no-such-command": command not found`)
}
