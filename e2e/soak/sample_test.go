//go:build linux

package soak

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"corona/internal/agent/supervisor"
	"corona/internal/testutil"
)

// enableProbeOverlay sets GOFLAGS so that corona is built with testdata/probe.go. The file name must sort first in
// package supervisor, because that package's init function never returns in a supervisor process.
func enableProbeOverlay() (remove func(), err error) {
	overlay, err := os.CreateTemp("", "corona-overlay-")
	if err != nil {
		return nil, err
	}
	defer overlay.Close()
	files := map[string]any{"Replace": map[string]string{"../../internal/agent/supervisor/a_probe.go": "testdata/probe.go"}}
	if err := json.NewEncoder(overlay).Encode(files); err != nil {
		return nil, err
	}
	return func() { _ = os.Remove(overlay.Name()) }, os.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -overlay="+overlay.Name())
}

// Indices into processMetrics. Sizes are in KiB.
const (
	metricHeap = iota
	metricResident
	metricGoroutines
	metricDescriptors
	metricDisk
	metricCount
)

type processMetrics [metricCount]int64

var (
	metricNames  = [metricCount]string{"heap KiB", "resident KiB", "goroutines", "descriptors", "disk KiB"}
	processNames = [...]string{"manager", "agent", "supervisor"}
)

type sample [len(processNames)]processMetrics

var (
	// noiseAllowance covers idle connections, buffers, and the 1 hour of samples stored for the manager's charts.
	noiseAllowance = processMetrics{metricHeap: 384, metricResident: 8 << 10, metricGoroutines: 16, metricDescriptors: 16, metricDisk: 64}
	// historyPerRound is the growth from one round's job, reports, call IDs and upload, including the agent's cached copy.
	historyPerRound = sample{{metricHeap: 10, metricDisk: 4}, {metricDisk: 4}, {}}
)

// computeUpperBound returns the maximum for a later sample, after roundCount rounds that added entries to the histories.
func (s sample) computeUpperBound(roundCount int64) *sample {
	percent := processMetrics{metricHeap: 1, metricResident: 20, metricDisk: 2}
	for p := range s {
		for f, value := range s[p] {
			s[p][f] += value*percent[f]/100 + noiseAllowance[f] + roundCount*historyPerRound[p][f]
		}
	}
	return &s
}

func (s sample) listViolations(upperBound *sample) (violations []string) {
	for p := range s {
		for f, value := range s[p] {
			if upperBound != nil && value > upperBound[p][f] {
				violations = append(violations, fmt.Sprintf("the %s has %d %s, limit is %d", processNames[p], value, metricNames[f], upperBound[p][f]))
			}
		}
	}
	return violations
}

// checkSteadyState waits until abandoned sessions and nodes have expired, then returns a sample.
// It fails the test if the sample stays above upperBound. A nil upperBound disables that check.
func (c *cluster) checkSteadyState(phaseName string, upperBound *sample) sample {
	time.Sleep(c.expiry)
	testutil.WaitUntil(c.T, "only the persistent sessions and the real agent remain", func() bool {
		time.Sleep(100 * time.Millisecond)
		c.reserveUploadCapacity()
		metrics := c.getPage("/metrics")
		logs, err := os.ReadDir(supervisor.AgentDirectory(c.agent.Dir).OutputPath())
		c.requireNoErrors(err)
		return len(logs) == 0 && strings.Contains(metrics, "\ncorona_nodes_alive 1\n") &&
			strings.Contains(metrics, fmt.Sprintf("\ncorona_sessions_running %d\n", persistentSessionCount))
	})
	logKiB := measureDiskKiB(c.getLogDirectory())
	c.coronaConn.MustCall("persistState")
	s := c.collectSample(phaseName)
	for deadline := time.Now().Add(testutil.DefaultTimeout / 3); s.listViolations(upperBound) != nil && time.Now().Before(deadline); s = c.collectSample(phaseName) {
		time.Sleep(time.Second)
	}
	c.T.Logf("%s: %d rounds, %.0f s of CPU, %d KiB of log", phaseName, c.roundCount, c.readCPUSeconds(), logKiB)
	for p, f := range s {
		c.T.Logf("  %-10s heap %6d KiB  resident %6d KiB  goroutines %3d  descriptors %3d  disk %6d KiB",
			processNames[p], f[metricHeap], f[metricResident], f[metricGoroutines], f[metricDescriptors], f[metricDisk])
	}
	if maxLogKiB := max(16<<10, s[0][metricDisk]) + 8<<10; logKiB > maxLogKiB {
		c.T.Errorf("%s: the Raft log has %d KiB, expected snapshots to limit it to %d KiB", phaseName, logKiB, maxLogKiB)
	}
	for _, violation := range s.listViolations(upperBound) {
		c.T.Errorf("%s: %s", phaseName, violation)
	}
	return s
}

// getLogDirectory returns the Raft log's directory. It grows between snapshots, so it is checked separately from the disk metric.
func (c *cluster) getLogDirectory() string { return filepath.Join(c.Manager.DataDir, "store", "log") }

func (c *cluster) listPIDs() []int {
	return []int{c.Manager.Pid(), c.agent.Pid(), c.agent.SupervisorPid()}
}

func (c *cluster) collectSample(phaseName string) (s sample) {
	for p, pid := range c.listPIDs() {
		probe, err := net.Dial("unix", fmt.Sprint("@corona-soak-", pid))
		c.requireNoErrors(err)
		response, err := io.ReadAll(probe)
		c.requireNoErrors(err, probe.Close())
		line, profile, _ := bytes.Cut(response, []byte("\n"))
		_, err = fmt.Sscan(string(line), &s[p][metricHeap], &s[p][metricGoroutines])
		c.requireNoErrors(err)
		if *profileDirectory != "" {
			c.requireNoErrors(os.WriteFile(filepath.Join(*profileDirectory, processNames[p]+"-"+phaseName+".pprof"), profile, 0o600))
		}
		descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		c.requireNoErrors(err)
		s[p][metricHeap], s[p][metricResident], s[p][metricDescriptors] = s[p][metricHeap]>>10, int64(c.readProcStat(pid).ResidentMemory()>>10), int64(len(descriptors))
	}
	s[0][metricDisk], s[1][metricDisk], s[2][metricDisk] = measureDiskKiB(c.Manager.DataDir, c.getLogDirectory()), measureDiskKiB(c.agent.Dir), measureDiskKiB(c.workRoot)
	return s
}

func (c *cluster) readProcStat(pid int) procfs.ProcStat {
	process, err := procfs.NewProc(pid)
	c.requireNoErrors(err)
	stat, err := process.Stat()
	c.requireNoErrors(err)
	return stat
}

// readCPUSeconds returns the CPU time of the manager, agent, supervisor, test process and their children.
func (c *cluster) readCPUSeconds() (seconds float64) {
	const ticksPerSecond = 100
	for _, pid := range append(c.listPIDs(), os.Getpid()) {
		stat := c.readProcStat(pid)
		seconds += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
	}
	return seconds
}

func measureDiskKiB(dir string, excludedDirs ...string) (size int64) {
	_ = filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if slices.Contains(excludedDirs, path) {
			return fs.SkipDir
		}
		if err == nil { // files can be deleted during the walk
			size += info.Sys().(*syscall.Stat_t).Blocks / 2
		}
		return nil
	})
	return size
}
