package nodefaults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
	"corona/model"
)

var (
	faultCount   = flag.Int("faults", len(faults), "the number of faults to inject")
	seed         = flag.Uint64("seed", 1, "selects the order, nodes and timing of the faults")
	clusterCount = flag.Int("clusters", 2, "the number of clusters that share the faults")
)

const (
	taskCount       = 6
	outputLineCount = 3000
)

// taskScript appends its container's name to a per-task file in $TICKS while it runs, so that overlapping attempts interleave.
// Tasks 1 and 2 can run longer than agentExpiry.
const taskScript = `set -e
name=$CORONA_JOB_ID.$CORONA_TASK_INDEX
seq -f "$name out %g" 1 1500
for tick in $(seq $((CORONA_TASK_INDEX <= 2 ? LONG_TICKS : 3))); do
  echo $CORONA_CONTAINER_ID >> $TICKS/$name
  sleep 0.1
done
seq -f "$name out %g" 1501 3000
mkdir -p out/nested
seq -f "$name file %g" 1 3000 > out/nested/result
`

func formatExpectedOutput(id string, index int, kind string) string {
	var text strings.Builder
	for line := 1; line <= outputLineCount; line++ {
		fmt.Fprintf(&text, "%s.%d %s %d\n", id, index, kind, line)
	}
	return text.String()
}

func submitJob(user *testutil.Shell, args ...string) (id string) {
	user.T.Helper()
	return user.Run(append([]string{"run", "--detach"}, args...)...).TrimStdout()
}

// The jobs have no retries, so their success also shows that a node fault does not count as a task failure.
func TestNodeFaultsLoseNoOutputAndRunNoTaskTwiceAtOnce(t *testing.T) {
	var schedule []fault
	for random := rand.New(rand.NewPCG(*seed, 0)); len(schedule) < *faultCount; {
		for _, i := range random.Perm(len(faults)) {
			schedule = append(schedule, faults[i])
		}
	}
	for clusterIndex := range *clusterCount {
		t.Run(fmt.Sprintf("seed %d cluster %d", *seed, clusterIndex), func(t *testing.T) {
			t.Parallel()
			c, random := startCluster(t), rand.New(rand.NewPCG(*seed, uint64(clusterIndex)+1))
			for i := clusterIndex; i < *faultCount; i += *clusterCount {
				c.runJobUnderFault(schedule[i], random, i < len(faults))
			}
		})
	}
}

func (c *cluster) runJobUnderFault(f fault, random *rand.Rand, alwaysExpire bool) {
	user, target := c.users[random.IntN(len(c.users))], c.nodes[random.IntN(len(c.nodes))]
	delay := time.Duration(random.Int64N(int64(time.Second)))
	duration, longTickCount := time.Duration(random.Int64N(int64(agentExpiry/2))), 10
	if random.IntN(2) == 0 || alwaysExpire {
		duration, longTickCount = agentExpiry+duration, 40
	}
	c.waitUntilHealthy()
	id := submitJob(user, "--array", fmt.Sprint("1-", taskCount), "--output", "out/**/result", "--env", "TICKS="+c.tickDirectory,
		"--env", fmt.Sprint("LONG_TICKS=", longTickCount), "--", "sh", "-c", taskScript)
	c.T.Logf("job %s: %s on node %s after %v, for %v", id, f.name, target.name, delay, duration)
	time.Sleep(delay)
	repair := f.inject(c, target)
	time.Sleep(duration)
	repair()
	if _, err := user.TryRun("job", "wait", id, "--timeout", "60s"); err != nil {
		c.T.Fatalf("%v\n%s", err, user.Run("job", "show", id).Stdout)
	}
	c.waitUntilHealthy()
	c.checkFiles(user, id, f.removesOutput)
	c.checkLogs(user, id, f.removesOutput)
	c.checkNoOverlap()
}

// checkReadError accepts only the errors that name removed output, and only after a fault that removes some.
func (c *cluster) checkReadError(err error, mayBeRemoved bool) {
	c.T.Helper()
	if err != nil && (!mayBeRemoved || !strings.Contains(err.Error(), "was removed from the node")) {
		c.T.Fatal(err)
	}
}

func (c *cluster) checkFiles(user *testutil.Shell, id string, mayBeRemoved bool) {
	directory := c.T.TempDir()
	_, fetchErr := user.TryRun("job", "fetch", id, "--to", directory)
	c.checkReadError(fetchErr, mayBeRemoved)
	for index := 1; index <= taskCount; index++ {
		content, err := os.ReadFile(filepath.Join(directory, fmt.Sprint(index), "out/nested/result"))
		if err == nil || fetchErr == nil {
			require.NoError(c.T, err, "fetch succeeded without the file of task %d", index)
			require.True(c.T, formatExpectedOutput(id, index, "file") == string(content), "the file of task %d (%d bytes) differs from the expected output", index, len(content))
		}
	}
}

func (c *cluster) checkLogs(user *testutil.Shell, id string, mayBeRemoved bool) {
	job := user.RunJSON[struct {
		Tasks []model.TaskStatus `json:"task_list"`
	}]("job", "show", id)
	require.Len(c.T, job.Tasks, taskCount)
	for _, task := range job.Tasks {
		stdout, err := user.TryRun("job", "logs", id, fmt.Sprint(task.Index), "--stdout", "--attempt", fmt.Sprint(task.Number))
		c.checkReadError(err, mayBeRemoved)
		if err == nil {
			require.True(c.T, formatExpectedOutput(id, task.Index, "out") == stdout, "the log of task %d (%d bytes) differs from the expected output", task.Index, len(stdout))
		}
	}
}

// checkNoOverlap fails if any container ran again after a later one of the same task had started.
func (c *cluster) checkNoOverlap() {
	paths, err := filepath.Glob(filepath.Join(c.tickDirectory, "*"))
	require.NoError(c.T, err)
	require.NotEmpty(c.T, paths)
	for _, path := range paths {
		ticks, err := os.ReadFile(path)
		require.NoError(c.T, err)
		containerIDs := slices.Compact(strings.Fields(string(ticks)))
		require.Len(c.T, slices.Compact(slices.Sorted(slices.Values(containerIDs))), len(containerIDs), "task %s ran twice at once: %v", filepath.Base(path), containerIDs)
	}
}
