package jobs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/testutil"
)

// timeCommand runs cmd, and returns its wall time and stdout.
func timeCommand(b *testing.B, cmd *exec.Cmd) (time.Duration, string) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	start := time.Now()
	stdout, err := cmd.Output()
	if err != nil {
		b.Fatalf("%v: %v\n%s", cmd.Args, err, &stderr)
	}
	return time.Since(start), string(stdout)
}

// runSelfTimedCommand runs a command that prints the duration of its array in seconds, excluding cluster startup.
func runSelfTimedCommand(b *testing.B, cmd *exec.Cmd) time.Duration {
	_, stdout := timeCommand(b, cmd)
	seconds, err := time.ParseDuration(strings.TrimSpace(stdout) + "s")
	require.NoError(b, err)
	return seconds
}

func computeMedian(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// launcher runs an array of /bin/true tasks with a concurrency of one per CPU.
type launcher struct {
	name      string
	taskCount int // lower for slower launchers, so that each run lasts seconds
	run       func(taskCount string) time.Duration
}

func listInstalledLaunchers(b *testing.B) []launcher {
	cpuCount := strconv.Itoa(runtime.NumCPU())
	peers := []launcher{{"xargs", 10_000, func(taskCount string) time.Duration {
		cmd := exec.Command("sh", "-c", `seq $0 | xargs -P $1 -n 1 /bin/true`, taskCount, cpuCount)
		cmd.Env = []string{"PATH=/usr/bin:/bin"} // given an argument, /bin/true would spend time loading the locale
		elapsed, _ := timeCommand(b, cmd)
		return elapsed
	}}}
	if _, err := exec.LookPath("dask"); err == nil {
		peers = append(peers, launcher{"dask", 2000, func(taskCount string) time.Duration {
			return runSelfTimedCommand(b, exec.Command(filepath.Join(findDaskDirectory(b), "python"), "testdata/dask_array.py", cpuCount, taskCount))
		}})
	} else {
		b.Log("skipping Dask: it is not on the PATH")
	}
	if _, err := exec.LookPath("slurmctld"); err != nil || os.Geteuid() != 0 {
		b.Log("skipping Slurm: it requires Debian's slurm-wlm and iproute2, and root")
		return peers
	}
	newSlurmLauncher := func(mode string, taskCount int) launcher {
		return launcher{"slurm-" + mode, taskCount, func(taskCount string) time.Duration {
			return runSelfTimedCommand(b, exec.Command("sh", "testdata/slurm_array.sh", b.TempDir(), cpuCount, taskCount, mode))
		}}
	}
	return append(peers, newSlurmLauncher("array", 12), newSlurmLauncher("steps", 200))
}

// BenchmarkArray reports the median rate of Corona and of each peer, and the ratio of Corona's rate to each peer's.
// Runs are interleaved to cancel out drift in CPU speed.
//
//	go test ./e2e/jobs -run NONE -bench Array -benchtime 3x
func BenchmarkArray(b *testing.B) {
	user := testutil.NewShell(b, client.Options{})
	startDev(user)
	peers, rates := listInstalledLaunchers(b), map[string][]float64{}
	corona := launcher{"corona", 10_000, func(taskCount string) time.Duration {
		elapsed, _ := timeCommand(b, user.NewCommand("run", "--array", "1-"+taskCount, "--", "/bin/true"))
		return elapsed
	}}
	for b.Loop() {
		for _, l := range append([]launcher{corona}, peers...) {
			rates[l.name] = append(rates[l.name], float64(l.taskCount)/l.run(strconv.Itoa(l.taskCount)).Seconds())
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, samples := range rates {
		b.Logf("%s in each round: %.0f", name, samples)
		b.ReportMetric(computeMedian(samples), name+"-tasks/s")
	}
	for _, peer := range peers {
		b.ReportMetric(computeMedian(rates[corona.name])/computeMedian(rates[peer.name]), "x-"+peer.name)
	}
}

// BenchmarkOneRun times `corona run -- /bin/true` from the start of its process to its exit.
func BenchmarkOneRun(b *testing.B) {
	user := testutil.NewShell(b, client.Options{})
	startDev(user)
	reportLatencies(b, user, 100, "run", "--", "/bin/true")
}

func reportLatencies(b *testing.B, user *testutil.Shell, runCount int, args ...string) {
	var latencies []float64
	for b.Loop() {
		for range runCount {
			start := time.Now()
			require.NoError(b, user.NewCommand(args...).Run())
			latencies = append(latencies, time.Since(start).Seconds()*1000)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(computeMedian(latencies), "median-ms")
	b.ReportMetric(slices.Max(latencies), "worst-ms")
}

// BenchmarkCommands times other commands like BenchmarkOneRun, on a manager that has 900 jobs.
func BenchmarkCommands(b *testing.B) {
	user := testutil.NewShell(b, client.Options{})
	startDev(user)
	user.WriteFile("job.toml", "[[group]]\ncommand = ['true']\n")
	user.WriteFile("work.sh", "#!/bin/true\n")
	for i := range 1000 {
		user.WriteFile(fmt.Sprint("many/", i), fmt.Sprintln(i))
	}
	user.Run("run", "echo", "hello")
	user.Run("job", "wait", user.Run("run", "--detach", "sh", "-c", "yes $(seq 20) | head -c 100000000").TrimStdout())
	for id := 3; id <= 900; id++ {
		_, err := user.NewCommand("submit", "job.toml").Output()
		require.NoError(b, err)
	}
	for _, c := range []struct {
		name, args string
		runCount   int
	}{
		{"logs-small", "job logs 1", 51},
		{"logs-100MB", "job logs 2", 5},
		{"list", "job list", 51},
		{"submit", "submit job.toml", 51},
		{"first-upload-1000-files", "run --file many true", 1},
		{"array-5000-uploaded", "run --array 1-5000 ./work.sh", 1},
	} {
		b.Run(c.name, func(b *testing.B) { reportLatencies(b, user, c.runCount, strings.Fields(c.args)...) })
	}
}

// BenchmarkMillionTasks reports the memory of a manager with its agent: idle, and at its peak in an array's first 5,000 tasks.
func BenchmarkMillionTasks(b *testing.B) {
	user := testutil.NewShell(b, client.Options{})
	dev := startDev(user)
	reportPeakMemory := func(unit string) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", dev.Pid()))
		require.NoError(b, err)
		var peakKiB float64
		_, suffix, _ := strings.Cut(string(status), "VmHWM:")
		_, err = fmt.Sscan(suffix, &peakKiB)
		require.NoError(b, err)
		b.ReportMetric(peakKiB/1024, unit)
	}
	reportIdleOnce := sync.OnceFunc(func() { reportPeakMemory("idle-MiB") })
	for b.Loop() {
		reportIdleOnce()
		user.Run("run", "--detach", "--array", "1-1000000", "/bin/true")
		for showJob(user, "last").Tasks.Succeeded < 5000 {
			time.Sleep(time.Second)
		}
		user.Run("job", "cancel", "last")
	}
	b.ReportMetric(0, "ns/op")
	reportPeakMemory("peak-MiB")
}
