// Package nodefaults injects seeded faults into agents, supervisors, their disks and their network, under real jobs.
package nodefaults

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/testutil"
)

func TestMain(m *testing.M) { os.Exit(testutil.Main{M: m}.Run()) }

const (
	agentExpiry     = 3 * time.Second
	recoveryTimeout = 90 * time.Second
	diskSize        = "24m"
	outputSize      = "8MiB"
)

type cluster struct {
	*testutil.Cluster
	nodes         []*node
	users         []*testutil.Shell
	tickDirectory string // $TICKS of taskScript
}

type node struct {
	*testutil.Agent
	name     string
	proxy    *testutil.Proxy
	hasTmpfs bool
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{Cluster: testutil.StartCluster(t, "-D", "nodes.agent_expiry="+agentExpiry.String()), tickDirectory: testutil.CreateSharedDirectory(t)}
	c.users = []*testutil.Shell{c.NewUserShell("ada"), c.NewUserShell("bob")}
	for _, name := range []string{"a", "b"} {
		n := &node{name: name, proxy: testutil.StartProxy(t, "127.0.0.1:0", c.Manager.HTTPAddr)}
		mountPoint := testutil.CreateSharedDirectory(t)
		n.hasTmpfs = syscall.Mount("tmpfs", mountPoint, "tmpfs", 0, "mode=755,size="+diskSize) == nil
		t.Cleanup(func() { _ = syscall.Unmount(mountPoint, syscall.MNT_DETACH) })
		conn := testutil.Connect(t, client.Options{Addrs: []string{n.proxy.Addr}, Token: c.AgentConn().Options().Token})
		workDirectory := filepath.Join(mountPoint, "agent")
		n.Agent = testutil.NewAgent(t, conn, name, "--any-user", "--cpus=2", "--output-size", outputSize, "--work-dir", workDirectory)
		n.Dir = workDirectory
		n.Restart(t)
		c.nodes = append(c.nodes, n)
	}
	return c
}

func (c *cluster) waitUntilHealthy() {
	c.T.Helper()
	require.Eventually(c.T, func() bool {
		stdout, _ := c.TryRun("node", "list")
		return strings.Count(stdout, " healthy") == len(c.nodes)
	}, recoveryTimeout, 100*time.Millisecond, "the nodes did not all become healthy")
}

// listProcessTree returns pid and its descendants.
func listProcessTree(pid int) []int {
	pids := []int{pid}
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, path := range paths {
		children, _ := os.ReadFile(path)
		for field := range strings.FieldsSeq(string(children)) {
			child, _ := strconv.Atoi(field)
			pids = append(pids, listProcessTree(child)...)
		}
	}
	return pids
}
