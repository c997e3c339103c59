//go:build linux

package supervisor

import (
	"math"
	"time"

	"corona/internal/agent/driver"
)

// Special values of AgentMessage.LeaseDeadline.
const (
	NoLeaseDeadline      time.Duration = math.MaxInt64
	ExpiredLeaseDeadline time.Duration = 1
)

// Containers are frozen when freezeMarginPercent of the lease remains. If the supervisor fails to freeze them, its watchdog
// kills them watchdogGracePercent later.
const (
	freezeMarginPercent  = 20
	watchdogGracePercent = 15
	leaseCheckPeriod     = 50 * time.Millisecond
	refreezePeriod       = 250 * time.Millisecond // SIGCONT from another process undoes SIGSTOP
)

// ComputeLeaseDeadline returns AgentMessage.LeaseDeadline for a poll that was sent at the boot clock value sentAt.
func ComputeLeaseDeadline(sentAt, lease time.Duration) time.Duration {
	if lease <= 0 {
		return NoLeaseDeadline
	}
	return sentAt + lease/100*(100-freezeMarginPercent)
}

// lease is the supervisor's permission to run containers with RequiresLease. It is guarded by supervisor.mu.
type lease struct {
	leaseDeadline, leaseDuration time.Duration
	isLeaseExpired               bool // result of the last enforceLease
	leasedTrees                  map[*launchTask]driver.Process
	watchdog                     watchdog
}

// freezeState is the part of a task that a lease changes.
type freezeState struct {
	frozenAt       time.Time     // zero unless it is frozen
	frozenDuration time.Duration // total of the completed freezes
	lastFreezeAt   time.Time
}

func (f *freezeState) isFrozen() bool { return !f.frozenAt.IsZero() }

func (s *supervisor) monitorLease() {
	for range time.Tick(leaseCheckPeriod) {
		s.mu.Lock()
		s.enforceLease()
		s.updateWatchdog(len(s.leasedTrees) > 0)
		s.mu.Unlock()
	}
}

// enforceLease freezes or thaws the leased trees according to the clock.
func (s *supervisor) enforceLease() {
	isExpired := driver.ReadBootClock() >= s.leaseDeadline
	if !isExpired && !s.isLeaseExpired {
		return
	}
	s.isLeaseExpired = isExpired
	for task, process := range s.leasedTrees {
		if isExpired {
			s.freezeTree(task, process)
		} else if task.isFrozen() && !task.isStopped {
			thawTree(task, process)
		}
	}
	if !isExpired {
		s.updateWatchdog(len(s.leasedTrees) > 0)
		s.stateChanged.Broadcast()
	}
}

func (s *supervisor) freezeTree(task *launchTask, process driver.Process) {
	if !task.isFrozen() {
		task.frozenAt = time.Now()
		if task.isStopped {
			task.slot.wakeRunner() // cancels its grace period
		}
	} else if time.Since(task.lastFreezeAt) < refreezePeriod {
		return
	}
	task.lastFreezeAt = time.Now()
	process.Freeze(task.slot.sandbox)
}

func thawTree(task *launchTask, process driver.Process) {
	process.Thaw(task.slot.sandbox)
	task.frozenDuration, task.frozenAt = task.frozenDuration+time.Since(task.frozenAt), time.Time{}
}

// updateWatchdog arms the watchdog while a leased tree can run, and disarms it otherwise.
func (s *supervisor) updateWatchdog(hasLeasedTrees bool) {
	var timer watchdogTimer
	if hasLeasedTrees && !s.isLeaseExpired && s.leaseDeadline != NoLeaseDeadline {
		timer = watchdogTimer{Deadline: s.leaseDeadline, Grace: s.leaseDuration / 100 * watchdogGracePercent}
	}
	s.watchdog.setTimer(timer, &s.checkpoint.cleanupState)
}

// waitForLease blocks the start of a task that requires a lease while there is none.
func (s *supervisor) waitForLease(task *launchTask) error {
	if !task.RequiresLease {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.enforceLease(); s.isLeaseExpired && !task.isStopped; {
		s.stateChanged.Wait()
	}
	if task.isStopped {
		return errStopped
	}
	if !s.watchdog.isArmed() {
		s.updateWatchdog(true)
	}
	return nil
}

// registerTree makes a started tree subject to the lease. Another goroutine freezes it, since its runner may block on the disk.
func (s *supervisor) registerTree(task *launchTask, process driver.Process) {
	if !task.RequiresLease {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leasedTrees[task] = process
	if s.isLeaseExpired {
		s.freezeTree(task, process)
	} else if !s.watchdog.isArmed() {
		s.updateWatchdog(true)
	}
}

// unregisterTree returns the total frozen time of task. Call it after the tree exits and before its root is reaped.
func (s *supervisor) unregisterTree(task *launchTask) time.Duration {
	if !task.RequiresLease {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if task.isFrozen() {
		thawTree(task, s.leasedTrees[task]) // the sandbox may be reused
	}
	delete(s.leasedTrees, task)
	return task.frozenDuration
}

func (s *supervisor) getFrozenDuration(task *launchTask, now time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if task.isFrozen() {
		return task.frozenDuration + now.Sub(task.frozenAt)
	}
	return task.frozenDuration
}
