package jobs

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

// findDaskDirectory returns the directory of the dask executable and its Python interpreter.
func findDaskDirectory(t testing.TB) string {
	program, err := exec.LookPath("dask")
	if err != nil {
		t.Skip("dask is not on the PATH; install examples/dask/requirements.txt")
	}
	program, err = filepath.EvalSymlinks(program)
	require.NoError(t, err)
	return filepath.Dir(program)
}

// The number of primes below ten million is sequence A006880 of the OEIS.
const primesBelowTenMillion = "primes: 664579\n"

const printWorkersPid = `
import distributed, os, sys
with distributed.Client(sys.argv[1]) as client:
    print(dict(client.run(lambda: (os.environ["CORONA_TASK_INDEX"], os.getpid())).values())["1"])`

const printWorkersMemory = `
import distributed, sys
with distributed.Client(sys.argv[1]) as client:
    client.wait_for_workers(2)
    for worker in client.scheduler_info()["workers"].values():
        print(worker["name"], worker["memory_limit"] >> 20)`

// addPinnedWorker adds the host-pinned worker group that the example describes, and sets each worker count to 1.
func addPinnedWorker(example string) string {
	workers := example[strings.LastIndex(example, "[[group]]"):]
	pinned := strings.NewReplacer(`"worker"`, `"pinned"`, `"1GiB"`, `"700MiB"`, `# hosts = ["big1", "big2"]`, `hosts = ["localhost"]`)
	return strings.ReplaceAll(example+pinned.Replace(workers), "count = 2", "count = 1")
}

func TestDaskFromAJobFile(t *testing.T) {
	daskDirectory := findDaskDirectory(t)
	example, err := filepath.Abs("../../examples/dask")
	require.NoError(t, err)
	t.Setenv("PATH", daskDirectory+":"+os.Getenv("PATH")) // inherited by the agents
	currentUser, err := user.Current()
	require.NoError(t, err)
	c := startAgents(testutil.StartCluster(t), "--task-user", currentUser.Username) // other users may lack read access to Dask
	c.Run("submit", filepath.Join(example, "cluster.toml"))
	scheduler := c.waitForTaskCounts("3 running").TaskList[0].Addresses["rpc"]
	startPython := func(args ...string) *testutil.Command {
		return c.StartCommand(exec.Command(filepath.Join(daskDirectory, "python"), args...))
	}
	startComputation := func(workerCount int) *testutil.Command {
		return startPython(filepath.Join(example, "primes.py"), scheduler, fmt.Sprint(workerCount))
	}

	c.Run("job", "scale", "last", "worker", "3")
	startComputation(3).RequireExitCode(0).RequireStdoutContains(primesBelowTenMillion, "on 3 workers", " one/worker.", " two/worker.")

	c.Run("job", "scale", "last", "worker", "2")
	c.waitForTaskCounts("3 running")
	workerPid, err := strconv.Atoi(startPython("-c", printWorkersPid, scheduler).RequireExitCode(0).TrimStdout())
	require.NoError(t, err)
	computation := startComputation(2)
	computation.Stdout.WaitForText(t, "10 of 100 segments")
	require.NoError(t, syscall.Kill(workerPid, syscall.SIGKILL))
	computation.RequireExitCode(0).RequireStdoutContains(primesBelowTenMillion, "on 2 workers")
	startComputation(2).RequireExitCode(0).RequireStdoutContains(primesBelowTenMillion, "/worker.1.2")

	c.Run("job", "cancel", "last")
	c.waitForTaskCounts("3 cancelled")

	text, err := os.ReadFile(filepath.Join(example, "cluster.toml"))
	require.NoError(t, err)
	c.WriteFile("pinned.toml", addPinnedWorker(string(text)))
	c.Run("submit", "pinned.toml")
	scheduler = c.waitForTaskCounts("3 running").TaskList[0].Addresses["rpc"]
	startPython("-c", printWorkersMemory, scheduler).RequireExitCode(0).RequireStdoutContains("two/pinned.0.1 700\n", "/worker.0.1 1024\n")
}
