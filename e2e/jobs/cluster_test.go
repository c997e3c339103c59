// Package jobs tests corona dev, run, submit and job end to end, with real managers, agents and tasks.
package jobs

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"corona/internal/testutil"
	"corona/model"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(testutil.Main{M: m}) }

// waitForGoFile is a shell fragment that blocks until the test creates the file "go".
const waitForGoFile = `until [ -e go ]; do sleep 0.02; done; `

// cluster is a manager with the agents "one" and "two", of two CPUs each.
type cluster struct {
	*testutil.Cluster
	agentOne, agentTwo *testutil.Agent
}

func startCluster(t testing.TB, serveArgs ...string) *cluster {
	return startAgents(testutil.StartCluster(t, serveArgs...))
}

func startAgents(c *testutil.Cluster, agentArgs ...string) *cluster {
	return &cluster{
		Cluster:  c,
		agentOne: c.StartAgent("one", append([]string{"--cpus=2", pickPortsFlag(), "--label=fast"}, agentArgs...)...),
		agentTwo: c.StartAgent("two", append([]string{"--cpus=2", pickPortsFlag(), "--host=localhost", "--gpus=4,7"}, agentArgs...)...),
	}
}

// pickPortsFlag selects a random port range, so that the agents of parallel tests rarely share one.
func pickPortsFlag() string {
	firstPort := 2000 + 40*rand.IntN(200)
	return fmt.Sprintf("--ports=%d-%d", firstPort, firstPort+39)
}

// startDev runs `corona dev` until the test ends, on the data directory of shell unless args override it.
func startDev(shell *testutil.Shell, args ...string) *testutil.Command {
	dev := shell.Start(append([]string{"dev", "-D", "server.address=127.0.0.1:0", "-D", "server.http_address=127.0.0.1:0"}, args...)...)
	shell.T.Cleanup(func() { dev.Stop(shell.T, syscall.SIGINT) })
	dev.Stdout.WaitForText(shell.T, "corona agent")
	return dev
}

// jobDetails is the output of `corona job show --json`.
type jobDetails struct {
	model.JobStatus
	TaskList []model.TaskStatus `json:"task_list"`
}

func showJob(shell *testutil.Shell, id string) jobDetails {
	shell.T.Helper()
	return shell.RunJSON[jobDetails]("job", "show", id)
}

// waitForTaskCounts waits until the latest job's task counts format as expected, and returns that job.
func (c *cluster) waitForTaskCounts(expected string) jobDetails {
	c.T.Helper()
	var id int64
	testutil.WaitUntil(c.T, "the job has "+expected, func() bool {
		page, err := c.Admin.ListJobs(c.T.Context(), model.JobQuery{Limit: 1})
		if err != nil || page.Total == 0 {
			return false
		}
		id = page.Jobs[0].ID
		return page.Jobs[0].Tasks.String() == expected
	})
	return showJob(c.Shell, fmt.Sprint(id))
}

func formatNumberedLines(format string, firstNumber, lastNumber int) (lines []string) {
	for i := firstNumber; i <= lastNumber; i++ {
		lines = append(lines, fmt.Sprintf(format, i))
	}
	return lines
}
