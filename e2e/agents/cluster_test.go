//go:build linux

// Package agents tests agents end to end, with the manager, agents and containers as real processes.
package agents

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"corona/client"
	"corona/internal/auth"
	"corona/internal/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(testutil.Main{M: m}) }

// cluster adds the user "ada" to a testutil.Cluster. All shells use Dir, which scripts see as $SHARED.
type cluster struct {
	*testutil.Cluster
	userConn *client.Conn
	user     *testutil.Shell
}

// startCluster also marks the test as parallel.
func startCluster(t *testing.T, serveArgs ...string) *cluster {
	t.Parallel()
	c := &cluster{Cluster: testutil.StartCluster(t, serveArgs...)}
	c.userConn = c.ConnectAs("ada", auth.RoleUser)
	c.user = c.WithOptions(c.userConn.Options())
	return c
}

// startLabeledAgent starts an agent that has its name as a label.
func (c *cluster) startLabeledAgent(name string, args ...string) *testutil.Agent {
	c.T.Helper()
	return c.StartAgent(name, append(args, "--label", name)...)
}

// startScript runs a shell script as a job of the user, without waiting for it.
func (c *cluster) startScript(script string, flags ...string) *testutil.Command {
	return c.user.Start(slices.Concat([]string{"run", "--env", "SHARED=" + c.Dir}, flags, []string{"--", "sh", "-c", script})...)
}

// waitForNumber waits until a task has written a positive number, usually its pid, to the file name in $SHARED.
func (c *cluster) waitForNumber(name string) (number int) {
	c.T.Helper()
	testutil.WaitUntil(c.T, name+" is written", func() bool {
		number, _ = strconv.Atoi(strings.TrimSpace(c.ReadFile(name)))
		return number > 0
	})
	return number
}

// formatWaitScript returns a shell fragment that blocks until the file name exists in $SHARED.
func formatWaitScript(name string) string {
	return "until [ -e $SHARED/" + name + " ]; do sleep 0.02; done; "
}

// formatLivenessScript returns a shell fragment that prints each of the pidFiles in $SHARED whose process is still running.
func formatLivenessScript(pidFiles string) string {
	return "for p in " + pidFiles + "; do grep -qs '^State:.[^Z]' /proc/$(cat $SHARED/$p)/status && echo $p is running; done; "
}

func isRunning(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}
