//go:build linux

package agents

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/auth"
	"corona/internal/testutil"
	"corona/model"
)

func TestAgentResourcesAppearInTaskEnvironment(t *testing.T) {
	c := startCluster(t)
	c.startLabeledAgent("a", "--resource", "licence=1")
	b := c.startLabeledAgent("b", "--gpus", "4,6", "--cpus", "8")
	c.startScript("echo $CORONA_NODE $CUDA_VISIBLE_DEVICES", "--resource", "gpu=2").RequireExitCode(0).RequireStdout("b 4,6\n")
	c.startScript("echo $CORONA_NODE $CORONA_HOST $CORONA_ADDR", "--resource", "licence=1").RequireExitCode(0).RequireStdout("a 127.0.0.1 " + c.Manager.HTTPAddr + "\n")
	c.startScript("echo $CORONA_NODE $CORONA_CPUS $CORONA_MEMORY_MB", "--cpus", "8", "--memory", "1GiB").RequireExitCode(0).RequireStdout("b 8 1024\n")
	if env := c.startScript("env; cat /proc/$PPID/environ /proc/$PPID/cmdline; true").RequireExitCode(0).Stdout.String(); strings.Contains(env, "corona_") {
		t.Errorf("the task can read a token: %q", env)
	}

	runningTask := c.startScript("echo $$ >$SHARED/task; "+formatWaitScript("go"), "--label", "b", "--cpus", "6")
	c.waitForNumber("task")
	b.Args = append(b.Args, "--cpus", "2")
	b.Start(t)
	b.Output.WaitForText(t, "more than the 2 CPUs")
	b.Args = append(b.Args, "--cpus", "7", "--label", "new")
	b.Restart(t)
	c.startScript("echo $CORONA_NODE", "--label", "new").RequireExitCode(0).RequireStdout("b\n")
	c.WriteFile("go", "")
	runningTask.RequireExitCode(0)
}

func TestMemoryLimitKillIsReported(t *testing.T) {
	c := startCluster(t)
	for _, limits := range []string{"auto", "watch"} {
		a := c.startLabeledAgent(limits, "--limits", limits)
		if a.Output.CountOccurrences("memory is watched")+a.Output.CountOccurrences(`"cgroups v`) == 0 {
			t.Error("the agent did not log its limit enforcement mode")
		}
		if nodeDetails := c.user.Run("node", "show", limits).Stdout.String(); !strings.Contains(nodeDetails, "memory is watched") && !strings.Contains(nodeDetails, "cgroups v") {
			t.Errorf("node show omits the limit enforcement mode: %s", nodeDetails)
		}
		c.startScript("(head -c 100M /dev/zero; sleep 600) | tail -n 1", "--label", limits, "--memory", "32MiB").RequireFailure("more than its 32 MiB of memory")
	}
}

func TestFilesAreUploadedAndDownloaded(t *testing.T) {
	c := startCluster(t)
	c.startLabeledAgent("a")
	c.startLabeledAgent("b")
	largeContent := make([]byte, 3<<20+17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(largeContent)
	c.WriteFile("large", string(largeContent))
	for _, node := range []string{"a", "b"} {
		c.startScript("sha256sum <large", "--label", node, "--file", "large").RequireExitCode(0).RequireStdout(fmt.Sprintf("%x  -\n", sha256.Sum256(largeContent)))
	}
	c.startScript("cat large", "--file", "large").RequireExitCode(0).RequireStdout(string(largeContent))
	require.NoError(t, os.Truncate(c.ResolvePath("large"), model.MaxUploadBytes+1))
	c.startScript("true", "--file", "large").RequireFailure("64 MiB")

	c.WriteFile("member", "unpacked\n")
	archive, err := exec.Command("tar", "-C", c.Dir, "-cz", "member").Output()
	require.NoError(t, err)
	var downloadCount atomic.Int64
	fileServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		downloadCount.Add(1)
		if r.URL.Path != "/data.tgz" || r.Header.Get("Authorization") != "" {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Encoding", "gzip") // some servers set this for every .gz file
		_, _ = w.Write(archive)
	}))
	defer fileServer.Close()
	submitAndWait := func(path string, digest [sha256.Size]byte) *testutil.Command {
		c.WriteFile("job.toml", fmt.Sprintf(`[[group]]
name = "work"
count = 6
labels = ["a"]
command = ["grep", "-q", "unpacked", "data/member"]
files = [{ url = "%s%s", sha256 = "%x", path = "data", unpack = true }]
`, fileServer.URL, path, digest))
		return c.user.Start("job", "wait", c.user.Run("submit", "job.toml").TrimStdout())
	}
	submitAndWait("/data.tgz", sha256.Sum256(archive)).RequireExitCode(0)
	require.EqualValues(t, 1, downloadCount.Load())
	submitAndWait("/data.tgz", sha256.Sum256(nil)).RequireFailure("its sha256 is")
	submitAndWait("/missing", sha256.Sum256(nil)).RequireFailure("404 Not Found")
}

func TestOutputIsFollowedAcrossAgentsAndOnlyByItsOwner(t *testing.T) {
	c := startCluster(t)
	c.startLabeledAgent("a", "--cpus", "1")
	b := c.startLabeledAgent("b", "--cpus", "1")
	task := c.startScript("echo $CORONA_NODE $CORONA_SESSION; "+formatWaitScript("go"), "--array", "1-2")
	testutil.WaitUntil(t, "both running tasks have printed a line", func() bool { return task.Stdout.CountOccurrences("\n") == 2 })
	c.WriteFile("go", "")
	query := model.OutputQuery{Session: strings.Fields(task.RequireExitCode(0).Stdout.String())[1], Streams: model.StreamStdout}

	_, err := c.ConnectAs("eve", auth.RoleUser).ReadOutput(t.Context(), query)
	require.ErrorContains(t, err, "belongs to")
	b.Kill()
	page, err := c.Admin.ReadOutput(t.Context(), query)
	for err == nil && page.HasMore { // a page does not wait for a slow node
		chunks := page.Chunks
		query.Cursor = page.Cursor
		page, err = c.Admin.ReadOutput(t.Context(), query)
		page.Chunks = append(chunks, page.Chunks...)
	}
	if err != nil || len(page.Chunks) != 1 || page.Chunks[0].Data[0] != 'a' || !slices.Equal(page.UnreachableNodes, []string{"b"}) {
		t.Fatalf("ReadOutput returned %+v, %v; expected one chunk from a, and b as unreachable", page, err)
	}
	b.Restart(t)
	query.Cursor = page.Cursor
	if page, err = c.userConn.ReadOutput(t.Context(), query); err != nil || len(page.Chunks) != 1 || page.Chunks[0].Data[0] != 'b' || !page.Chunks[0].IsLast {
		t.Errorf("ReadOutput returned %+v, %v; expected the last chunk from b", page, err)
	}
}

func TestOldOutputIsEvicted(t *testing.T) {
	c := startCluster(t)
	a := c.startLabeledAgent("a", "--output-age", "1s")
	c.startScript("echo output; echo $$ >$SHARED/task", "--detach").RequireExitCode(0)
	c.waitForNumber("task")
	for _, expectedCount := range []int{1, 0} {
		testutil.WaitUntil(t, fmt.Sprint("the number of output directories is ", expectedCount), func() bool {
			sessions, _ := os.ReadDir(filepath.Join(a.Dir, "private", "output"))
			return len(sessions) == expectedCount
		})
	}
}

func TestAgentWithExposedTokenRunsOnlyAdminTasks(t *testing.T) {
	c := startCluster(t)
	var args []string
	if currentUser, err := user.Current(); err == nil {
		args = []string{"--task-user", currentUser.Username}
	}
	exposedAgent := testutil.NewAgent(t, c.AgentConn(), "exposed", args...)
	exposedAgent.Restart(t)
	exposedAgent.Output.WaitForText(t, "only admins' containers")
	jobID := c.startScript("echo $CORONA_NODE", "--detach").RequireExitCode(0).TrimStdout()
	c.Run("run", "--", "printenv", "CORONA_NODE").RequireStdout("exposed\n")
	if os.Geteuid() == 0 {
		testutil.NewAgent(t, c.AgentConn(), "safe").Restart(t)
	} else {
		c.startLabeledAgent("safe")
	}
	c.user.Run("job", "wait", jobID)
	c.user.Run("job", "logs", jobID).RequireStdout("safe\n")
}

func TestRootAgentProtectsTokenAndDirectoryFromTasks(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this test requires root")
	}
	c := startCluster(t)
	a := testutil.NewAgent(t, c.AgentConn(), "a")
	a.Restart(t)
	script := fmt.Sprintf(`id -un; grep CapPrm /proc/self/status; id -G | grep -w 0
		for path in /proc/%d/environ /proc/$PPID/mem %s/private %s/admin.token; do [ -r $path ] && echo $path; done
		kill -0 $PPID 2>/dev/null && echo signals; true`, a.Pid(), a.Dir, c.Manager.DataDir)
	c.startScript(script).RequireExitCode(0).RequireStdout("nobody\nCapPrm:\t0000000000000000\n")
}

func TestInvalidAgentsAreRejected(t *testing.T) {
	c := startCluster(t)
	a := c.startLabeledAgent("a")
	duplicateAgent := testutil.NewAgent(t, c.AgentConn(), "a", "--any-user", "--label", "a", "--cpus", "9")
	duplicateAgent.Start(t)
	duplicateAgent.Output.WaitForText(t, "belongs to a live node")
	c.startScript("echo $CORONA_WORK_DIR", "--label", "a").RequireExitCode(0)

	c.WriteFile("token", c.AgentConn().Options().Token)
	require.NoError(t, os.Chmod(c.ResolvePath("token"), 0o644))
	for expectedError, args := range map[string][]string{
		"another agent is using":     {"--work-dir", a.Dir},
		"open to others":             {"--work-dir", c.Dir},
		"could read --token with ps": {"--token", c.AgentConn().Options().Token},
		"chmod o-r":                  {"--token-file", "token"},
		"use auto, cgroups or watch": {"--limits", "none"},
		"and no spaces":              {"--label", "two words"},
		"nothing negative":           {"--cpus", "-1"},
		"range of ports":             {"--ports", "9-1"},
		"GPU ids must be distinct":   {"--gpus", "1,1"},
		"--gpus names 1":             {"--gpus", "1", "--resource", "gpu=2"},
		"--task-user":                {"--task-user", "no-such-user"},
	} {
		c.WithOptions(c.AgentConn().Options()).Start(append([]string{"agent", "--work-dir", t.TempDir()}, args...)...).RequireFailure(expectedError)
	}
	c.user.Start("agent", "--work-dir", t.TempDir()).RequireFailure("rejected the agent's token")

	tokens, err := c.Admin.Tokens().ListTokens(t.Context())
	require.NoError(t, err)
	for _, token := range tokens {
		if token.Name == "rack" {
			require.NoError(t, c.Admin.Tokens().RevokeToken(t.Context(), token.ID))
		}
	}
	c.startScript("touch $SHARED/ran", "--detach").RequireExitCode(0)
	if a.Wait(t) == 0 || a.Output.CountOccurrences("rejected the agent's token") == 0 {
		t.Error("the agent did not exit with an error after its token was revoked")
	}
	if _, err := os.Stat(c.ResolvePath("ran")); err == nil {
		t.Error("an agent with a revoked token ran a task")
	}
}
