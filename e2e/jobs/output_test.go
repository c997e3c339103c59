package jobs

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

func TestFetchSavesAnyNameAndContinuesAfterAFailure(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	names := []string{strings.Repeat("n", 255), "latin1-\xe9", "line\nbreak", "x", "x.corona-partial", "z"}
	script := `mkdir out; cd out; for name in "$@" "$(printf 'latin1-\351')" blocked; do printf %s "$name" > "$name"; done`
	c.Run("run", "--output", "out", "--", "sh", "-c", script, "sh", names[0], names[2], names[3], names[4], names[5])
	c.WriteFile("job-1/out/blocked/existing", "a directory has this file's name")
	c.Start("job", "fetch", "1").RequireExitCode(1).RequireStderrContains(`"job-1/out/blocked" was not saved`)
	for _, name := range names {
		require.Equal(t, name, c.ReadFile("job-1/out/"+name))
	}
	entries, err := os.ReadDir(c.ResolvePath("job-1/out"))
	require.NoError(t, err)
	require.Len(t, entries, len(names)+1)
}

func TestRemovedOutputFailsTheReaderAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	for name, pattern := range map[string]string{"streams": "*/main.*", "session": "*"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t)
			c.Run("run", "--label", "fast", "--output", "result", "--", "sh", "-c", "echo log; echo data > result")
			c.Run("job", "fetch", "1")
			paths, err := filepath.Glob(filepath.Join(c.agentOne.Dir, "private/output", pattern))
			require.NoError(t, err)
			require.NotEmpty(t, paths)
			for _, path := range paths {
				require.NoError(t, os.RemoveAll(path))
			}
			c.Start("job", "fetch", "1").RequireExitCode(1).RequireStderrContains("was removed from the node")
			require.Equal(t, "data\n", c.ReadFile("job-1/result"))
			c.Start("job", "logs", "1").RequireExitCode(1).RequireStderrContains("was removed from the node")
		})
	}
}

func TestUnmatchedOutputPatternIsReportedWhenTheTaskEnds(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.Run("run", "--output", "result.csv", "--", "touch", "results.csv").RequireStderrContains(`"result.csv" matched no file`)
	c.Run("run", "--array", "1-150", "--output", "result.csv", "--", "true").RequireStderrContains(`"result.csv" matched no file`, "150 tasks have warnings")
	c.Run("job", "show", "2").RequireStdoutContains(`"result.csv" matched no file`)
}

func TestPausedAgentDelaysNoOtherNodesLog(t *testing.T) {
	t.Parallel()
	const largeLogBytes = 20_000_000
	c := startCluster(t)
	c.WriteFile("job.toml", `
[[group]]
name = "small"
labels = "fast"
command = "echo small"
[[group]]
name = "large"
hosts = "localhost"
command = "yes | head -c 20000000"`)
	c.Run("submit", "job.toml")
	c.Run("job", "wait", "1")
	c.agentOne.Signal(syscall.SIGSTOP)
	defer c.agentOne.Signal(syscall.SIGCONT)
	require.Len(t, c.Run("job", "logs", "1", "large").Stdout.String(), largeLogBytes)

	// With one timeout of the paused node for each page, this would take 100 s.
	allLogs := c.Start("job", "logs", "1")
	require.Eventually(t, func() bool { return len(allLogs.Stdout.String()) >= largeLogBytes }, 30*time.Second, 200*time.Millisecond)
	allLogs.RequireExitCode(1).RequireStderrContains("the output kept on one is missing")
}

func TestTasksAvoidAFailingOrExcludedNode(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.Run("run", "--array", "1-12", "--retries", "1", "--", "sh", "-c", "test $CORONA_NODE != two && sleep 0.3").RequireStderrContains("fail there and succeed elsewhere: two")
	require.Equal(t, []string{"two"}, showJob(c.Shell, "1").ExcludedNodes)
	for _, excluded := range []string{"two", "localhost"} {
		c.Run("run", "--array", "1-4", "--exclude-host", excluded, "--", "printenv", "CORONA_NODE").RequireStdout(strings.Repeat("one\n", 4))
	}
}

func TestRestoredClusterRepeatsNoJobID(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	ada, bob := c.NewUserShell("ada"), c.NewUserShell("bob")
	c.Run("backup", "state.backup")
	ada.Run("run", "--array", "1-4", "--", "echo", "private")
	c.Manager.Kill()
	require.NoError(t, os.RemoveAll(c.Manager.DataDir))
	c.Run("restore", "state.backup")
	c.Manager.Restart(t)
	testutil.WaitUntil(t, "the manager serves", func() bool { return c.Start("status").Wait(t) == 0 })
	id := bob.Run("run", "--detach", "--", "echo", "bob").TrimStdout()
	require.NotEqual(t, "1", id)
	bob.Run("job", "wait", id+"-"+id)
	bob.Run("job", "logs", id).RequireStdout("bob\n")
	ada.Start("job", "logs", "1").RequireExitCode(1).RequireStderrContains("after the backup")
}
