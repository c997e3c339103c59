//go:build linux

package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"corona/internal/agent/driver"
	"corona/internal/agent/logs"
	"corona/model"
)

const (
	// A container that exits within startReportDelay is never reported as running.
	startReportDelay = 20 * time.Millisecond
	// checkPeriod is the interval of memory checks, and the timeout after which queued tasks are returned.
	checkPeriod = 200 * time.Millisecond
	// exitPollPeriod is the polling interval for a process tree that was killed or whose root process has exited.
	exitPollPeriod = 10 * time.Millisecond
)

// Indexes of containerRunner.pollFDs.
const (
	stdoutIndex = iota
	stderrIndex
	processIndex
	wakeupIndex
)

// containerRunner monitors one container from its start until its last process has exited.
type containerRunner struct {
	supervisor *supervisor
	task       *launchTask
	slot       *slot
	settings   *Settings
	gpuIDs     []string

	process driver.Process
	pollFDs [4]unix.PollFd
	logs    [2]*logs.Log
	// storedStreams holds the closed logs and output files that have data.
	storedStreams []logs.WriteResult

	killReason model.ExitReason // reason for termination by the supervisor, or zero
	killAt     time.Time        // SIGKILL deadline; zero until termination begins
	timeoutAt  time.Time        // the earliest time at which Spec.Timeout can expire
}

// runContainer returns an error only if the command did not start.
func (r *containerRunner) runContainer() (exit model.ExitStatus, err error) {
	if err := r.slot.prepareForTask(r.task); err != nil {
		return exit, err
	}
	// The write ends stay open in the supervisor, so that an exit wakes the poll once instead of once per descriptor.
	files := []uintptr{r.supervisor.devNull}
	for i, stream := range []model.OutputStream{model.StreamStdout, model.StreamStderr} {
		pipe, err := r.openPipe()
		if err != nil {
			return exit, err
		}
		defer syscall.Close(pipe[0])
		defer syscall.Close(pipe[1])
		r.pollFDs[i], files = newReadPollFD(pipe[0]), append(files, uintptr(pipe[1]))
		r.logs[i] = r.supervisor.outputStore.NewLog(r.task.ID, stream, r.settings.Output.LogBytes)
		r.logs[i].StopAtFailure = r.task.RequiresLease
	}
	if err := r.supervisor.waitForLease(r.task); err != nil {
		return exit, err
	}
	startedAt := time.Now()
	if r.process, err = r.startCommand(files); err != nil {
		return exit, err
	}
	r.pollFDs[processIndex], r.pollFDs[wakeupIndex] = newReadPollFD(r.process.Fd), newReadPollFD(r.slot.wakeupFD)
	r.timeoutAt = startedAt.Add(r.task.spec.Timeout)
	r.supervisor.registerTree(r.task, r.process)
	r.monitorTree(startedAt)
	runTime := time.Since(startedAt) - r.supervisor.unregisterTree(r.task)
	handlesSIGTERM := runTime >= startReportDelay && r.process.HasSIGTERMHandler()
	exit = r.buildExitStatus(r.process.Wait())
	exit.RunTime = runTime
	r.task.reportDelay = computeReportDelay(exit, handlesSIGTERM)
	return r.storeOutput(exit), nil
}

func newReadPollFD(fd int) unix.PollFd { return unix.PollFd{Fd: int32(fd), Events: unix.POLLIN} }

func (r *containerRunner) openPipe() (pipe [2]int, err error) {
	if err := syscall.Pipe2(pipe[:], syscall.O_CLOEXEC); err != nil {
		return pipe, nodeFault{os.NewSyscallError("pipe", err)}
	}
	if user := r.supervisor.user.credential; user != nil {
		_ = syscall.Fchown(pipe[1], int(user.Uid), int(user.Gid)) // lets the task user open /dev/stdout
	}
	return pipe, nil
}

// monitorTree returns when every process of the tree has exited.
func (r *containerRunner) monitorTree(startedAt time.Time) {
	nextCheck, isStartReported := startedAt.Add(startReportDelay), false
	for {
		r.pollEvents(r.computePollTimeout(nextCheck))
		now := time.Now()
		if r.pollFDs[processIndex].Fd < 0 {
			// Processes that outlive the root process are terminated.
			if !slices.ContainsFunc(r.slot.sandbox.ListPids(), func(pid int) bool { return pid != r.process.Pid }) {
				return
			}
			r.terminateTree(model.ExitCompleted, now)
		}
		if timeout := r.task.spec.Timeout; timeout > 0 && !now.Before(r.timeoutAt) {
			r.timeoutAt = startedAt.Add(timeout + r.supervisor.getFrozenDuration(r.task, now))
			if !now.Before(r.timeoutAt) {
				r.terminateTree(model.ExitTimedOut, now)
			}
		}
		if r.task.RequiresLease && cmp.Or(r.logs[stdoutIndex].Err(), r.logs[stderrIndex].Err()) != nil {
			r.killReason, r.killAt = cmp.Or(r.killReason, model.ExitLost), now // the task will be retried, so further work is wasted
		}
		if !now.Before(nextCheck) {
			if isStartReported {
				r.runPeriodicChecks(now)
			} else {
				r.supervisor.reportStart(r.task)
			}
			nextCheck, isStartReported = now.Add(checkPeriod), true
		}
		if !r.killAt.IsZero() && !now.Before(r.killAt) {
			r.process.Signal(r.slot.sandbox, syscall.SIGKILL)
		}
	}
}

func (r *containerRunner) computePollTimeout(nextCheck time.Time) time.Duration {
	maxWait := time.Until(nextCheck)
	switch timeout := r.task.spec.Timeout; {
	case r.pollFDs[processIndex].Fd < 0:
		maxWait = min(maxWait, exitPollPeriod)
	case !r.killAt.IsZero():
		maxWait = min(maxWait, max(time.Until(r.killAt), exitPollPeriod))
	case timeout > 0:
		maxWait = min(maxWait, max(time.Until(r.timeoutAt), time.Millisecond))
	}
	return max(maxWait, 0)
}

// pollEvents waits up to maxWait for output, an exit or a wakeup, and reports whether it read output.
func (r *containerRunner) pollEvents(maxWait time.Duration) (hasOutput bool) {
	timeout := unix.NsecToTimespec(int64(maxWait))
	for {
		if _, err := unix.Ppoll(r.pollFDs[:], &timeout, nil); !errors.Is(err, syscall.EINTR) {
			break
		}
	}
	for i, log := range r.logs {
		if r.pollFDs[i].Revents&unix.POLLIN != 0 {
			n, _ := syscall.Read(int(r.pollFDs[i].Fd), r.slot.buffer)
			log.Append(r.slot.buffer[:max(n, 0)])
			r.supervisor.reportOutput(r.task, log.IndexID())
			hasOutput = true
		}
	}
	if r.pollFDs[processIndex].Revents != 0 {
		r.pollFDs[processIndex].Fd = -1
	}
	if r.pollFDs[wakeupIndex].Revents != 0 {
		r.handleWakeup()
	}
	return hasOutput
}

// handleWakeup terminates the container if it was stopped. A wakeup may be left over from the slot's previous container.
func (r *containerRunner) handleWakeup() {
	_, _ = syscall.Read(r.slot.wakeupFD, r.slot.buffer[:8])
	r.supervisor.mu.Lock()
	isStopped, mayRunElsewhere := r.task.isStopped, r.task.isFrozen() || r.supervisor.isUnreachable
	r.supervisor.mu.Unlock()
	if now := time.Now(); isStopped && mayRunElsewhere { // no grace period
		r.killReason, r.killAt = cmp.Or(r.killReason, model.ExitStopped), now
	} else if isStopped {
		r.terminateTree(model.ExitStopped, now)
	}
}

func (r *containerRunner) runPeriodicChecks(now time.Time) {
	r.supervisor.returnQueuedTasks(r.task)
	if r.slot.sandbox.IsOutOfMemory() {
		r.killReason, r.killAt = cmp.Or(r.killReason, model.ExitOutOfMemory), now
	}
}

func (r *containerRunner) terminateTree(cause model.ExitReason, now time.Time) {
	if !r.killAt.IsZero() {
		return
	}
	if r.pollFDs[processIndex].Fd >= 0 {
		r.killReason = cause
	}
	r.killAt = now.Add(cmp.Or(r.task.spec.Grace, model.DefaultGracePeriod))
	r.process.Signal(r.slot.sandbox, syscall.SIGTERM)
}

func (r *containerRunner) buildExitStatus(status syscall.WaitStatus) model.ExitStatus {
	exit := model.ExitStatus{Reason: cmp.Or(r.killReason, model.ExitCompleted), Code: int32(status.ExitStatus())}
	if status.Signaled() {
		exit.Signal = int32(status.Signal())
		exit.Code = model.ExitCodeSignalBase + exit.Signal
	}
	limitMB := r.task.Size.MemoryMB
	if exit.Reason == model.ExitCompleted && r.slot.sandbox.IsOutOfMemory() {
		exit.Reason = model.ExitOutOfMemory
	}
	switch exit.Reason {
	case model.ExitOutOfMemory:
		exit.Code, exit.Signal = model.ExitCodeSignalBase+int32(syscall.SIGKILL), int32(syscall.SIGKILL)
		exit.Diagnostics = "killed because its node ran out of memory"
		if limitMB > 0 {
			exit.Diagnostics = fmt.Sprintf("killed for using more than its %d MiB of memory", limitMB)
		}
	case model.ExitTimedOut:
		exit.Diagnostics = fmt.Sprint("stopped after ", r.task.spec.Timeout)
	default:
	}
	return exit
}

// storeOutput closes the logs and stores the output files. A failure to store them fails the container.
func (r *containerRunner) storeOutput(exit model.ExitStatus) model.ExitStatus {
	// The drain is bounded, because a process outside the tree may hold a pipe's write end.
	const maxPipeBytes = 1 << 20
	r.pollFDs[wakeupIndex].Fd = -1 // the process is reaped, so its id must not be signalled
	for remainingBytes := maxPipeBytes; remainingBytes >= 0 && r.pollEvents(0); remainingBytes -= len(r.slot.buffer) {
	}
	var fault error
	for _, log := range r.logs {
		writeResult, err := log.Close()
		r.recordWriteResult(writeResult)
		if err != nil {
			fault = fmt.Errorf("writing its log: %w", err)
		}
	}
	hasOutputs := len(r.task.spec.Outputs) > 0
	if fault == nil && exit.Reason == model.ExitCompleted && (exit.Code != 0 || hasOutputs) {
		fault = CheckFileSystem(r.slot.directory.Path)
	}
	if fault == nil && hasOutputs {
		unmatchedPatterns, err := r.storeOutputFiles()
		if IsNodeFault(err) {
			fault = fmt.Errorf("storing its output files: %w", err)
		} else if err != nil {
			appendDiagnostics(&exit, "its output files could not be stored: "+err.Error())
			exit.Code = cmp.Or(exit.Code, 1)
		}
		for _, pattern := range unmatchedPatterns {
			if exit.Reason == model.ExitCompleted && fault == nil {
				appendDiagnostics(&exit, fmt.Sprintf("output pattern %q matched no file", pattern))
			}
		}
	}
	exit = r.task.applyNodeFault(exit, fault)
	if r.task.hasNodeFault && r.task.RequiresLease { // the task runs again, and its output may be what filled the disk
		deficitBytes, _ := r.supervisor.measureOutputDeficit()
		r.supervisor.outputStore.DiscardStreams(r.storedStreams, deficitBytes)
	}
	return exit
}

func (r *containerRunner) recordWriteResult(writeResult logs.WriteResult) {
	if len(writeResult.Paths) > 0 {
		r.storedStreams = append(r.storedStreams, writeResult)
	}
	r.task.unsyncedPaths = append(r.task.unsyncedPaths, writeResult.Paths...)
	r.supervisor.reportOutput(r.task, writeResult.IndexID)
}
