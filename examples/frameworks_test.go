// Package examples tests the frameworks that are built on the container API, each on two agents.
package examples

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/agent"
	"corona/internal/auth"
	"corona/internal/server"
	"corona/internal/testutil"
	"corona/model"
)

type testCluster struct {
	*testutil.Server
	t        *testing.T
	userConn *client.Conn
}

// startCluster starts a manager and two agents, and adds the address, CA and a user token to workspace.Env.
func startCluster(t *testing.T, workspace *testutil.Workspace) *testCluster {
	c := &testCluster{Server: testutil.StartServer(t, server.Options{}), t: t}
	admin := c.ConnectAsAdmin(t)
	c.userConn = testutil.ConnectAs(t, admin, "ada", auth.RoleUser)
	testutil.StartAgent(t, agent.Options{Conn: admin, Name: "one", CPUs: 2})
	testutil.StartAgent(t, agent.Options{Conn: admin, Name: "two", CPUs: 1})
	workspace.Env = append(workspace.Env, "CORONA_ADDR="+c.HTTPAddr, "CORONA_TOKEN="+c.userConn.Options().Token, "CORONA_CA_PEM="+string(c.Secret.CAPEM()))
	return c
}

// readLogs returns the container logs of the first application, or "" if there is none.
func (c *testCluster) readLogs() string {
	applications, err := c.userConn.Containers().ListApplications(c.t.Context())
	if err != nil || len(applications) == 0 {
		return ""
	}
	var text strings.Builder
	_ = c.userConn.ReadApplicationLogs(c.t.Context(), applications[0].ID, "", false, func(chunk model.OutputChunk) error {
		text.Write(chunk.Data)
		return nil
	})
	return text.String()
}

var workerLogPattern = regexp.MustCompile(`pid (\d+) on (\w+)\n`)

// runWithFaults runs the client command args and returns its stdout. It kills one worker, waits until the master logs
// recoveryMessage, and then restarts the manager.
func (c *testCluster) runWithFaults(workspace *testutil.Workspace, recoveryMessage string, args ...string) string {
	var stdout testutil.OutputBuffer
	cmd := workspace.NewCommand(args...)
	cmd.Stdout = &stdout
	submitter := testutil.StartProcess(c.t, cmd)
	defer func() {
		if c.t.Failed() {
			c.t.Log("container logs:\n", c.readLogs())
		}
	}()
	killed := false
	c.waitUntil("the master detects a killed worker", func() bool {
		logs := c.readLogs()
		for _, worker := range workerLogPattern.FindAllStringSubmatch(logs, -1) {
			pid, _ := strconv.Atoi(worker[1])
			killed = killed || c.killContainer(pid)
		}
		return strings.Contains(logs, recoveryMessage) || submitter.HasExited()
	})
	c.Restart(c.t)
	c.waitUntil("the application ends", submitter.HasExited)
	require.Zero(c.t, submitter.Wait(c.t), "client exit code; stdout: %s", &stdout)
	logs := c.readLogs()
	for _, expected := range []string{recoveryMessage, " on one\n", " on two\n"} {
		require.Contains(c.t, logs, expected)
	}
	return stdout.String()
}

// killContainer kills pid and reports success. It first checks the process's CORONA_ADDR, because pid may have been reused.
func (c *testCluster) killContainer(pid int) bool {
	process, err := os.FindProcess(pid) // opens a pidfd, which is not affected by pid reuse
	if err != nil {
		return false
	}
	defer process.Release() //nolint:errcheck // Release only closes the pidfd.
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return strings.Contains(string(environment), "CORONA_ADDR="+c.HTTPAddr+"\x00") && process.Kill() == nil
}

// waitUntil polls condition for 4 * testutil.DefaultTimeout, because each step starts several interpreters.
func (c *testCluster) waitUntil(description string, condition func() bool) {
	for deadline := time.Now().Add(4 * testutil.DefaultTimeout); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatal("timed out waiting until ", description)
		}
	}
}

func TestDataflowCountsWords(t *testing.T) {
	t.Parallel()
	workspace := testutil.RequirePython(t).GenerateWorkspace(t, "dataflow/*.py", "api.thrift", "files.thrift")
	random, counts, args := rand.New(rand.NewPCG(1, 1)), map[string]int{}, []string{testutil.PythonCommand, "submit.py", "--pause", "0.7"}
	for _, name := range []string{"a.txt", "b c.txt", "d.txt"} {
		var text []byte
		for range 100_000 {
			word := fmt.Sprint("wörd", int(random.ExpFloat64()*300))
			text = fmt.Append(text, strings.ToUpper(word), []string{" ", ", ", ".\r\n"}[random.IntN(3)])
			counts[word]++
		}
		workspace.WriteFile(name, text)
		args = append(args, name)
	}
	var expected strings.Builder
	for _, word := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) }) {
		fmt.Fprintln(&expected, word, counts[word])
	}
	require.Equal(t, expected.String(), startCluster(t, workspace).runWithFaults(workspace, "rerunning", args...))
}

func TestIterativeReduceFitsAModel(t *testing.T) {
	t.Parallel()
	workspace := testutil.RequireJava(t).GenerateWorkspace(t, "iterative-reduce/*.java", "api.thrift", "files.thrift")
	workspace.RunCommand("javac", "-J-XX:TieredStopAtLevel=1", "-d", "classes", "-sourcepath", ".:gen-java", "Client.java", "Master.java")
	workspace.RunCommand("jar", "cf", "reduce.jar", "-C", "classes", ".")
	random, expected := rand.New(rand.NewPCG(1, 1)), []float64{2, -3, 0.5}
	var csv []byte
	for i := range 2000 {
		// Each worker's rows vary in one column only, so the fit is correct only if the master averages both models.
		x := [2]float64{}
		x[i%2] = random.NormFloat64()
		csv = fmt.Appendf(csv, "%f,%f,%f\n", x[0], x[1], expected[0]*x[0]+expected[1]*x[1]+expected[2]+0.01*random.NormFloat64())
	}
	workspace.WriteFile("points.csv", csv)
	stdout := startCluster(t, workspace).runWithFaults(workspace, "replacing", "java", "-XX:TieredStopAtLevel=1", "Client", "reduce.jar", "points.csv", "20", "50")
	var weights [3]float64
	_, err := fmt.Sscanf(stdout, "SUCCEEDED: weights [%f, %f, %f]", &weights[0], &weights[1], &weights[2])
	require.NoError(t, err, "stdout: %q", stdout)
	require.InDeltaSlice(t, expected, weights[:], 0.01)
}

func TestNodeRunsAContainer(t *testing.T) {
	t.Parallel()
	workspace := testutil.RequireNode(t, "session/node").GenerateWorkspace(t, "run-container/run.js", "api.thrift")
	startCluster(t, workspace)
	process := testutil.StartProcess(t, workspace.NewCommand("node", "run.js", "sh", "-c", "exit 7"))
	require.Equal(t, 7, process.Wait(t), "exit code")
	require.Equal(t, 1, process.Output.CountOccurrences("running on"), "started containers")
}
