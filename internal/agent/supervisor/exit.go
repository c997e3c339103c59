//go:build linux

package supervisor

import (
	"fmt"
	"syscall"
	"time"

	"corona/model"
)

// A host shutdown can signal a container before the supervisor, so an exit report is delayed in case the supervisor's signal
// follows. The grant is idle during the delay, so its length depends on the likelihood that a signal caused the exit.
const (
	signalledReportDelay = time.Second
	maxReportDelay       = 500 * time.Millisecond
	reportDelayDivisor   = 50 // divides the run time of an exit with no evidence of a signal
)

func computeReportDelay(exit model.ExitStatus, handlesSIGTERM bool) time.Duration {
	signal := syscall.Signal(exit.Code - model.ExitCodeSignalBase)
	switch {
	case exit.Reason != model.ExitCompleted:
		return 0
	case signal == syscall.SIGTERM || signal == syscall.SIGHUP:
		return signalledReportDelay
	case exit.RunTime < startReportDelay:
		return 0
	case exit.Code != 0 || handlesSIGTERM:
		return min(exit.RunTime, maxReportDelay)
	}
	return min(exit.RunTime/reportDelayDivisor, maxReportDelay)
}

// reportExitAfterSync reports an exit once the task's output is durable and its reportDelay has elapsed, without blocking its queue.
// previous, if not nil, is the preceding task of that queue, whose exit is reported first.
func (s *supervisor) reportExitAfterSync(task *launchTask, exit model.ExitStatus, previous *launchTask) {
	defer close(task.exitReported)
	s.mu.Lock()
	if s.agent == nil && exit.Reason == model.ExitCompleted { // a host shutdown stops the agent first, and no agent is waiting
		task.reportDelay = signalledReportDelay
	}
	s.mu.Unlock()
	delayElapsed := time.After(task.reportDelay)
	if err := s.syncer.SyncPaths(task.unsyncedPaths); err != nil {
		exit = task.applyNodeFault(exit, fmt.Errorf("storing its output: %w", err))
	}
	select {
	case <-delayElapsed:
	case <-s.shutdownStarted:
	}
	if previous != nil {
		<-previous.exitReported
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pendingExits[task.Lane] == task {
		delete(s.pendingExits, task.Lane)
	}
	s.endQueuedTask(task, exit)
	s.finishIfIdle()
}
