//go:build linux

package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v4/mem"
	"golang.org/x/sys/unix"

	"corona/internal/agent/supervisor"
	"corona/model"
)

const (
	probePeriod = time.Second
	// A healthy node tests a synced write only in every writeProbeInterval-th probe.
	writeProbeInterval = 10
	// probeTimeoutTicks is in probe periods, so that a pause of the agent does not count.
	probeTimeoutTicks = 10
	firstProbeTimeout = time.Second
)

// healthMonitor combines the results of a periodic probe with the supervisor's condition.
type healthMonitor struct {
	agent          *agent
	probeRequests  chan struct{}
	firstProbeDone chan struct{} // closed after the first result

	mu                sync.Mutex
	workRoot          string
	probedHealth      model.AgentHealth
	supervisorProblem string
	problem           string
	problemCtx        context.Context // cancelled when problem changes
	signalChange      context.CancelFunc
}

func newHealthMonitor(a *agent) *healthMonitor {
	m := &healthMonitor{
		agent: a, probeRequests: make(chan struct{}, 1), firstProbeDone: make(chan struct{}),
		probedHealth: model.AgentHealth{FreeMemoryMB: model.UnknownAmount, FreeDiskMB: model.UnknownAmount},
	}
	m.problemCtx, m.signalChange = context.WithCancel(context.Background())
	return m
}

// getHealth returns the current health, and a context that is cancelled when its Problem changes.
func (m *healthMonitor) getHealth() (model.AgentHealth, context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	health := m.probedHealth
	health.Problem = m.problem
	return health, m.problemCtx
}

func (m *healthMonitor) updateState(mutate func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	mutate()
	problem := cmp.Or(m.probedHealth.Problem, m.supervisorProblem)
	if problem == m.problem {
		return
	}
	m.problem = problem
	if problem == "" {
		m.agent.Log.Info().Msg("the node is healthy again")
	} else {
		m.agent.Log.Warn().Str("problem", problem).Msg("the node is unhealthy")
	}
	m.signalChange()
	m.problemCtx, m.signalChange = context.WithCancel(context.Background())
}

func (m *healthMonitor) setSupervisorProblem(problem string) {
	m.updateState(func() { m.supervisorProblem = problem })
}

func (m *healthMonitor) attachSupervisor(workRoot string) {
	m.updateState(func() { m.workRoot, m.supervisorProblem = workRoot, "" })
}

func (m *healthMonitor) requestProbe() {
	select {
	case m.probeRequests <- struct{}{}:
	default:
	}
}

// waitForFirstProbe prevents a node that starts with a full disk from registering as healthy.
func (m *healthMonitor) waitForFirstProbe(ctx context.Context) {
	select {
	case <-m.firstProbeDone:
	case <-time.After(firstProbeTimeout):
	case <-ctx.Done():
	}
}

func (m *healthMonitor) runProbes(ctx context.Context) {
	ticks := time.Tick(probePeriod)
	for probeCount, isRequested := 0, false; ctx.Err() == nil; probeCount++ {
		m.runProbe(ctx, ticks, isRequested || probeCount%writeProbeInterval == 0)
		if probeCount == 0 {
			close(m.firstProbeDone)
		}
		select {
		case <-ticks:
			isRequested = false
		case <-m.probeRequests:
			isRequested = true
		case <-ctx.Done():
		}
	}
}

// runProbe runs one probe, and reports a problem if it exceeds probeTimeoutTicks.
func (m *healthMonitor) runProbe(ctx context.Context, ticks <-chan time.Time, testWrite bool) {
	m.mu.Lock()
	workRoot, isUnhealthy := m.workRoot, m.probedHealth.Problem != ""
	m.mu.Unlock()
	result := make(chan model.AgentHealth, 1)
	go func() { result <- m.agent.probeNode(workRoot, testWrite || isUnhealthy) }()
	for tickCount := 1; ; tickCount++ {
		select {
		case health := <-result:
			m.updateState(func() { m.probedHealth = health })
			return
		case <-ticks:
		}
		if ctx.Err() != nil {
			return
		} else if tickCount == probeTimeoutTicks {
			m.updateState(func() {
				m.probedHealth.Problem = fmt.Sprintf("the disk of --work-dir did not complete a probe within %v", probeTimeoutTicks*probePeriod)
			})
		}
	}
}

// probeNode measures the node. workRoot is empty if it is unknown.
func (a *agent) probeNode(workRoot string, testWrite bool) model.AgentHealth {
	health := model.AgentHealth{FreeMemoryMB: model.UnknownAmount, FreeDiskMB: model.UnknownAmount}
	if memory, err := mem.VirtualMemory(); err == nil {
		health.FreeMemoryMB = int64(memory.Available >> 20)
	}
	restoreErr := a.restoreWorkDirectory()
	if restoreErr != nil {
		restoreErr = fmt.Errorf("directory %s: %w", a.Dir, supervisor.StripPath(restoreErr))
	}
	workRoot = cmp.Or(workRoot, a.Dir)
	if supervisor.IsPathMissing(workRoot) {
		workRoot = filepath.Dir(workRoot) // the next launch recreates it there
	}
	var status unix.Statfs_t
	if unix.Statfs(workRoot, &status) == nil && status.Blocks > 0 {
		health.FreeDiskMB = int64(status.Bavail * uint64(status.Bsize) >> 20)
	}
	if errors.Is(supervisor.CheckFileSystem(a.directory.CachePath()), unix.ENOSPC) {
		go a.cache.EvictEntries(0) // removing a large tree can exceed the probe's timeout
	}
	var err error
	for _, directory := range []string{a.directory.OutputPath(), workRoot, a.directory.CachePath()} {
		if err = supervisor.CheckFileSystem(directory); err == nil && testWrite {
			err = probeWrite(directory)
		}
		if err != nil {
			break
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil // restoreErr names the cause, or the next probe recreates the directory
	}
	health.Problem = formatError(cmp.Or(err, restoreErr))
	return health
}

// probeWrite writes and syncs an unlinked temporary file in directory.
func probeWrite(directory string) error {
	file, err := os.OpenFile(directory, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if errors.Is(err, errors.ErrUnsupported) {
		if file, err = os.CreateTemp(directory, ".probe-"); err == nil {
			_ = os.Remove(file.Name())
		}
	}
	if err == nil {
		_, err = file.WriteString("probe")
		err = cmp.Or(err, file.Sync(), file.Close())
	}
	if err != nil {
		return fmt.Errorf("writing to directory %s: %w", directory, supervisor.StripPath(err))
	}
	return nil
}
