package jobs

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"corona/client"
	"corona/internal/testutil"
	"corona/model"
)

func TestDevQuickStart(t *testing.T) {
	t.Parallel()
	dataDir := t.TempDir()
	user := testutil.NewShell(t, client.Options{DataDir: dataDir})
	startDevOnDataDir := func() *testutil.Command {
		return startDev(testutil.NewShell(t, client.Options{}), "--data-dir", dataDir, "--cpus=2")
	}
	dev := startDevOnDataDir().RequireStdoutContains("export CORONA_DATA_DIR="+dataDir, "corona run -- hostname")

	user.WriteFile("work.sh", "#!/bin/sh\necho task $CORONA_TASK_INDEX\n")
	user.Run("run", "--array", "1-1000", "--", "./work.sh").RequireStdoutLines(formatNumberedLines("task %d", 1, 1000)...).RequireStderrContains("job 1 succeeded", "1000 succeeded")

	joinCommand := regexp.MustCompile(`(CORONA_TOKEN=\S+) corona (agent .*)`).FindStringSubmatch(dev.Stdout.String())
	otherHost := testutil.NewShell(t, client.Options{})
	otherHost.Env = append(otherHost.Env, joinCommand[1])
	secondAgent := otherHost.Start(append(strings.Fields(joinCommand[2]), "--name=second", "--label=new", "--stop-on-exit", "--work-dir", t.TempDir())...)
	t.Cleanup(func() { secondAgent.Stop(t, syscall.SIGINT) })
	user.Run("run", "--label", "new", "sh", "-c", "echo $CORONA_NODE").RequireStdout("second\n")
	require.Zero(t, secondAgent.Stop(t, syscall.SIGINT))

	user.Run("run", "--detach", "--cwd", ".", "sh", "-c", "touch started; "+waitForGoFile+"echo done").RequireStdout("3\n")
	testutil.WaitUntil(t, "the task starts", func() bool { _, err := os.Stat(user.ResolvePath("started")); return err == nil })
	require.Zero(t, dev.Stop(t, syscall.SIGINT))
	user.Start("run", "true").RequireExitCode(125)
	user.WriteFile("go", "")
	startDevOnDataDir().RequireStdoutContains(joinCommand[1])
	user.Run("job", "logs", "--follow", "last").RequireStdout("done\n")
}

func TestRun(t *testing.T) {
	t.Parallel()
	c := startCluster(t)

	c.Run("run", "--", "printf", "%s|", "a b", "$HOME", "*", "", "--pool", "é\n").RequireStdout("a b|$HOME|*||--pool|é\n|")
	c.Start("run", "sh", "-c", "echo out; echo err >&2; exit 42").RequireExitCode(42).RequireStdout("out\n").RequireStderrContains("err\n")
	c.Start("run", "sh", "-c", "kill -SEGV $$").RequireExitCode(139).RequireStderrContains("signal 11")
	c.Start("run", "no-such-program").RequireExitCode(127).RequireStderrContains("command not found")
	c.Start("run", "--timeout", "50ms", "sleep", "60").RequireExitCode(124).RequireStderrContains("timed out")
	c.Run("run", "--resource", "gpu=2", "--cpus", "2", "--memory", "1GiB", "--pool", "lab", "sh", "-c",
		"echo $CUDA_VISIBLE_DEVICES $CORONA_CPUS $CORONA_MEMORY_MB").RequireStdout("4,7 2 1024\n")
	c.Run("job", "list", "--pool", "default.lab", "--json").RequireStdoutContains(`"id": 6`)
	c.Run("job", "list", "--user", "nobody", "--json").RequireStdout("[]\n")

	c.Env = append(c.Env, "PASSED=on", "PRIVATE=mine")
	c.Run("run", "--env", "K=a=b,c", "--env", "PASSED", "sh", "-c", `echo "$K $PASSED [$PRIVATE$CORONA_TOKEN]"`).RequireStdout("a=b,c on []\n")
	c.Run("run", "--retries", "2", "sh", "-c", "echo $CORONA_TASK_ATTEMPT; [ $CORONA_TASK_ATTEMPT = 3 ]").RequireStdoutLines("1", "2", "3")
	c.Run("job", "logs", "last", "--attempt", "2").RequireStdout("2\n")

	binaryContent := make([]byte, 3<<20)
	_, _ = rand.Read(binaryContent)
	c.WriteFile("data/in.bin", string(binaryContent))
	c.WriteFile("data/same.bin", string(binaryContent))
	c.Run("run", "--file", "data", "cat", "data/in.bin", "data/same.bin").RequireStdout(string(binaryContent) + string(binaryContent))

	c.WriteFile("lines.txt", "\ufeffone two\r\n\r\n'$x\r\n")
	c.Start("run", "--each-line", "lines.txt", "sh", "-c", `echo "$CORONA_TASK_INDEX $1"; [ "$CORONA_TASK_LINE" != "one two" ]`, "sh").
		RequireExitCode(1).RequireStdoutLines("1 one two", "2 '$x").RequireStderrContains("failed tasks: 1\n", `for the line "one two"`)

	c.Start("run", "--cwd", "/no/such/directory", "true").RequireExitCode(126).RequireStderrContains("is not a directory on this node")
	c.WriteFile("here.sh", "#!/bin/sh\ntouch made-$CORONA_TASK_INDEX\n")
	require.NoError(t, os.Chmod(c.ResolvePath("here.sh"), 0o755))
	c.Run("run", "--cwd", ".", "--array", "0-10:10", "./here.sh")
	_, err := os.Stat(c.ResolvePath("made-10"))
	require.NoError(t, err)

	for expected, args := range map[string]string{
		"--array: 9-1 runs backwards": "--array 9-1 true", "--memory:": "--memory 512 true", "missing.sh does not exist": "./missing.sh",
		"--resource:": "--resource gpu true", "name a command": "", "unknown flag": "--arry 1 true", "--cpus:": "--cpus 0 true",
		"only one of": "--array 1 --each-line lines.txt true",
	} {
		c.Start(append([]string{"run"}, strings.Fields(args)...)...).RequireExitCode(125).RequireStderrContains(expected).RequireStdout("")
	}
}

func TestLinesAreNeverInterleaved(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	// Each line is written in several delayed chunks, and the last line has no newline.
	run := c.Run("run", "--array", "1-8", "sh", "-c", `i=$CORONA_TASK_INDEX
		printf "<$i"; sleep 0.1; head -c 300000 /dev/zero | tr '\0' $i; echo ">"; printf "last"; sleep 0.05; printf " $i"`)
	expected := formatNumberedLines("last %d", 1, 8)
	for i := 1; i <= 8; i++ {
		expected = append(expected, "<"+strings.Repeat(fmt.Sprint(i), 300_001)+">")
	}
	run.RequireStdoutLines(expected...)
}

func TestFailuresAreListedAndRetried(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.Start("run", "--array", "1-200", "--cwd", ".", "sh", "-c",
		`echo try $CORONA_TASK_ATTEMPT; case $CORONA_TASK_INDEX in 7|8|9|150) [ -e fixed ] || exit 3; esac`).
		RequireExitCode(1).RequireStderrContains("196 succeeded, 4 failed", "failed tasks: 7-9,150\n", "150: exit code 3 on ", "corona job retry 1")
	c.Run("job", "show", "1", "--state", "failed").RequireStdoutContains("7-9,150", "exit code 3")
	c.Start("job", "wait", "1").RequireExitCode(1)
	c.WriteFile("fixed", "")
	c.Run("job", "retry", "last")
	c.Run("job", "wait", "1").RequireStderrContains("200 succeeded")
	c.Run("job", "logs", "1", "8", "--prefix").RequireStdout("main.8: try 1\nmain.8 (attempt 2): try 2\n")
	c.Run("job", "logs", "1", "15").RequireStdout("try 1\n")
	c.Start("job", "logs", "1", "201").RequireExitCode(1).RequireStderrContains("its tasks are 1-200")
	c.Start("job", "retry", "1").RequireExitCode(1).RequireStderrContains("no failed or cancelled tasks")
	c.Start("job", "wait", "2").RequireExitCode(125).RequireStderrContains("there is no job 2")
}

func TestFetch(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.Run("run", "--array", "1-6", "--retries", "1", "--output", "out/*.txt", "--output", "big", "sh", "-c", `mkdir out; touch unmatched
		echo $CORONA_TASK_INDEX > out/try$CORONA_TASK_ATTEMPT.txt; [ $CORONA_TASK_INDEX$CORONA_TASK_ATTEMPT != 21 ] || exit 1
		[ $CORONA_TASK_INDEX != 3 ] || head -c 5000000 /dev/zero > big`)
	expected := append(formatNumberedLines("job-1/%d/out/try1.txt", 3, 6), "job-1/1/out/try1.txt", "job-1/2/out/try2.txt", "job-1/3/big")
	c.Run("job", "fetch", "1").RequireStdoutLines(expected...)
	if c.ReadFile("job-1/2/out/try2.txt") != "2\n" || len(c.ReadFile("job-1/3/big")) != 5_000_000 {
		t.Fatal("the fetched files differ from those that the tasks wrote")
	}
	c.Run("run", "--output", "empty", "touch", "empty")
	c.Run("job", "fetch", "last", "--to", "here").RequireStdout("here/empty\n")
	c.Run("run", "true")
	c.Start("job", "fetch", "last").RequireExitCode(1).RequireStderrContains("--output")
	c.Start("run", "--output", "l*", "ln", "-s", "/etc/passwd", "link").RequireExitCode(1).RequireStderrContains("its output files could not be stored")
}

func TestInterruptAndClosedPipeCancel(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	run := c.Start("run", "--array", "1-100", "sh", "-c", `trap 'echo bye; exit 1' TERM; echo up; while :; do sleep 0.02; done`)
	testutil.WaitUntil(t, "four tasks are running", func() bool { return run.Stdout.CountOccurrences("up") == 4 })
	run.Signal(syscall.SIGINT)
	run.RequireExitCode(130).RequireStdoutLines("up", "up", "up", "up", "bye", "bye", "bye", "bye").RequireStderrContains("100 cancelled")

	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	cmd := c.NewCommand("run", "sh", "-c", "while :; do echo y; sleep 0.01; done")
	cmd.Stdout = writer
	piped := testutil.StartProcess(t, cmd)
	_, err = bufio.NewReader(reader).ReadString('\n')
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	require.NoError(t, writer.Close())
	require.Equal(t, 141, piped.Wait(t))
	c.waitForTaskCounts("1 cancelled")
}

func TestWaitingJobReportsPendingReason(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	run := c.Start("run", "--cpus", "3", "true")
	run.Stderr.WaitForText(t, "no node can take it: 2 too small")
	c.Run("job", "show", "1").RequireStdoutContains("Waiting:", "2 too small")
	c.Start("job", "wait", "--timeout", "10ms", "1").RequireExitCode(124).RequireStderrContains("still waiting")
	c.Run("job", "cancel", "1").RequireStdoutContains("cancelled")
	run.RequireExitCode(130).RequireStderrContains("cancelled by admin")
}

func TestProgressBarOnATerminal(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	ptyMaster, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer ptyMaster.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(ptyMaster.Fd()), unix.TIOCSPTLCK, 0))
	ptyNumber, err := unix.IoctlGetInt(int(ptyMaster.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	ptySlave, err := os.OpenFile(fmt.Sprint("/dev/pts/", ptyNumber), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)

	cmd, stdout, terminalOutput := c.NewCommand("run", "--array", "1-4", "--cwd", ".", "sh", "-c", "[ $CORONA_TASK_INDEX = 1 ] && exit; "+waitForGoFile+"echo hi"), new(testutil.OutputBuffer), new(testutil.OutputBuffer)
	cmd.Stdout, cmd.Stderr, cmd.Env = stdout, ptySlave, append(cmd.Env, "TERM=xterm")
	run := testutil.StartProcess(t, cmd)
	require.NoError(t, ptySlave.Close())
	go func() { _, _ = io.Copy(terminalOutput, ptyMaster) }()
	terminalOutput.WaitForText(t, "job 1 [######..................] 1/4, 3 running")
	c.WriteFile("go", "")
	terminalOutput.WaitForText(t, "\r\x1b[Kjob 1 succeeded")
	require.Zero(t, run.Wait(t))
	require.Equal(t, "hi\nhi\nhi\n", stdout.String())
}

func TestOutputSurvivesRestarts(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	run := c.Start("run", "--array", "1-400", "sh", "-c", `printf "begin "; echo $CORONA_TASK_INDEX; sleep 0.01; echo end $CORONA_TASK_INDEX`)
	for i, restart := range []func(testing.TB){c.Manager.Restart, c.agentOne.Restart, c.Manager.Restart} {
		testutil.WaitUntil(t, "more tasks have printed", func() bool { return run.Stdout.CountOccurrences("end") >= 60*(i+1) })
		restart(t)
	}
	run.RequireExitCode(0).RequireStdoutLines(slices.Concat(formatNumberedLines("begin %d", 1, 400), formatNumberedLines("end %d", 1, 400))...)
}

func TestJobSurvivesClientAndManagerCrash(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	run := c.Start("run", "--array", "1-6", "--cwd", ".", "sh", "-c", waitForGoFile+"echo $CORONA_TASK_INDEX $CORONA_TASK_ATTEMPT")
	c.waitForTaskCounts("4 running, 2 waiting")
	run.Kill()
	c.Manager.Kill()
	c.WriteFile("go", "")
	c.Manager.Restart(t)
	c.Run("job", "logs", "--follow", "1").RequireStdoutLines(formatNumberedLines("%d 1", 1, 6)...)
}

func TestLostNodeConsumesNoRetry(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "-D", "nodes.agent_expiry=2s")
	run := c.Start("run", "--array", "1-4", "--cwd", ".", "sh", "-c", "echo on $CORONA_NODE; "+waitForGoFile+"echo attempt $CORONA_TASK_ATTEMPT")
	testutil.WaitUntil(t, "all tasks run", func() bool { return run.Stdout.CountOccurrences("on ") == 4 })
	c.agentTwo.Kill()
	c.waitForTaskCounts("2 running, 2 waiting")
	c.WriteFile("go", "")
	run.RequireExitCode(0).RequireStdoutLines("on one", "on one", "on two", "on two", "on one", "on one", "attempt 1", "attempt 1", "attempt 2", "attempt 2")
	c.Start("job", "logs", "1", "--stdout").RequireExitCode(1).RequireStdoutContains("attempt 2").RequireStderrContains("the output kept on two is missing")
}

func TestCappedOutputIsReportedAsTruncated(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.agentOne.Args = append(c.agentOne.Args, "--log-size=1MiB")
	c.agentOne.Restart(t)
	run := c.Start("run", "--label", "fast", "--cwd", ".", "sh", "-c", waitForGoFile+"seq 1000000")
	c.waitForTaskCounts("1 running")
	run.Signal(syscall.SIGSTOP) // simulates a slow reader
	c.WriteFile("go", "")
	c.waitForTaskCounts("1 succeeded")
	run.Signal(syscall.SIGCONT)
	run.RequireExitCode(125).RequireStdoutContains("1\n2\n", "\n1000000\n").RequireStderrContains("the log exceeds the agent's --log-size")
	c.Run("job", "logs", "1", "--tail-bytes", "8").RequireStdout("1000000\n")
}

func TestPreemptionConsumesNoRetry(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "-D", "preemption.after_share=100ms", "-D", "preemption.minimum_interval=100ms")
	c.Run("run", "--detach", "--pool", "large", "--array", "1-4", "--cwd", ".", "sh", "-c", waitForGoFile)
	c.waitForTaskCounts("4 running")
	c.Run("run", "--pool", "small", "echo", "my turn").RequireStdout("my turn\n")
	c.WriteFile("go", "")
	c.Run("job", "wait", "1")
	if !slices.ContainsFunc(showJob(c.Shell, "1").TaskList, func(task model.TaskStatus) bool { return task.Number == 2 }) {
		t.Fatal("no task was preempted")
	}
}

func TestUsersCannotAccessOtherUsersJobs(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	ada, bob := c.NewUserShell("ada"), c.NewUserShell("bob")
	ada.Run("run", "--detach", "--env", "KEY=s3cr3t", "sh", "-c", "echo s3cr3t; sleep 60").RequireStdout("1\n")
	for _, args := range []string{"logs 1", "fetch 1", "cancel 1", "retry 1", "scale 1 2"} {
		bob.Start(strings.Fields("job " + args)...).RequireExitCode(1).RequireStderrContains(`belongs to "ada"`).RequireStdout("")
	}
	require.NotContains(t, bob.Run("job", "show", "1", "--json").RequireStdoutContains(`"user": "ada"`).Stdout.String(), "s3cr3t")
	bob.Start("job", "show", "last").RequireExitCode(1).RequireStderrContains("you have no jobs")
	ada.Run("job", "show", "last").RequireStdoutContains("echo s3cr3t", "default.ada")
	c.Run("run", "--detach", "sleep", "60")
	c.Start("job", "cancel", "1-3").RequireExitCode(1).RequireStdoutContains("job 1: cancel", "job 2: cancel").RequireStderrContains("there is no job 3")
	c.Start("job", "cancle", "1").RequireExitCode(1)
	ada.Start("job", "wait", "1").RequireExitCode(130)
}

func TestRepeatedSubmissionCreatesOneJob(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	spec := &model.JobSpec{Name: "once", Groups: []model.TaskGroupSpec{
		{Name: "main", Count: 1, Size: model.Resources{CPUs: 1}, Container: model.ContainerSpec{Argv: []string{"true"}}},
	}}
	for range 2 {
		job, err := c.Admin.SubmitJob(client.WithCallID(t.Context(), "the same call"), spec)
		require.NoError(t, err)
		require.EqualValues(t, 1, job.ID)
		c.Manager.Restart(t)
	}
	spec.Groups[0].Retries = -5
	_, err := c.Admin.SubmitJob(t.Context(), spec)
	require.ErrorContains(t, err, "retries")
}
