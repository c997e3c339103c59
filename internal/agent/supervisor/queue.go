//go:build linux

package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"corona/internal/agent/filecache"
	"corona/internal/agent/workdir"
	"corona/model"
)

// GPUResourceName is the named resource whose units have device ids.
const GPUResourceName = "gpu"

// launchTask is the state of a launch that has not ended.
type launchTask struct {
	model.LaunchCommand
	spec         *model.ContainerSpec
	hasNodeFault bool
	// unsyncedPaths must be synced, and reportDelay must pass, before the exit is reported.
	unsyncedPaths []string
	reportDelay   time.Duration
	exitReported  chan struct{} // closed when reportExitAfterSync has reported the exit
	hasSuccessor  bool          // another task was queued behind it when it was dequeued

	// The following fields are guarded by supervisor.mu.
	queue                 *grantQueue
	slot                  *slot
	isStopped             bool
	isFetching, isRunning bool
	fetchErr              error
	indexID               string // id of the output index at its first write
	freezeState
}

// grantQueue holds the pending tasks of one grant. One goroutine runs them sequentially.
type grantQueue struct {
	pendingTasks      []*launchTask
	reusableDirectory *workdir.Directory // accessed only by that goroutine
}

func newUnstartedExit(reason model.ExitReason) model.ExitStatus {
	return model.ExitStatus{Reason: reason, Code: model.ExitCodeUnknown}
}

// applyIfCurrent ignores a replaced agent, because its successor has already received the last accepted serial number.
func (s *supervisor) applyIfCurrent(agent *gobConnection, message AgentMessage) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.agent == agent {
		s.applyMessage(message)
	}
	return s.agent == agent
}

func (s *supervisor) applyMessage(message AgentMessage) {
	for _, serial := range message.Recorded {
		delete(s.checkpoint.UnackedExits, serial)
	}
	for _, result := range message.Fetched {
		if task := s.tasks[result.Serial]; task != nil {
			task.isFetching, task.fetchErr = false, result.toError()
			s.stateChanged.Broadcast()
		}
	}
	if message.Ping {
		s.unsentEvents.Pong, s.unsentEvents.Problem = true, s.problem
		s.scheduleFlush(0)
	}
	if message.LeaseDeadline != 0 {
		s.leaseDeadline, s.leaseDuration = message.LeaseDeadline, message.Lease
		defer s.enforceLease() // after the stops, so that a stopped container is never thawed
	}
	if s.isShuttingDown || s.isFinished {
		return
	}
	for _, launch := range message.Launches {
		if launch.Serial > s.checkpoint.AckedSerial {
			s.enqueueTask(&launchTask{LaunchCommand: launch, spec: message.Specs[launch.Spec]})
		}
	}
	for _, serial := range message.Stops {
		s.stopTask(serial)
	}
	s.checkpoint.AckedSerial = max(s.checkpoint.AckedSerial, message.Through)
	if message.Shutdown {
		close(s.shutdownStarted)
		s.isShuttingDown = true
		for serial := range s.tasks {
			s.stopTask(serial)
		}
		s.finishIfIdle()
	}
}

func (s *supervisor) enqueueTask(task *launchTask) {
	queueID := task.Lane
	task.queue = s.queues[queueID]
	if task.queue == nil {
		task.queue = &grantQueue{}
		s.queues[queueID] = task.queue
		go s.runQueue(queueID, task.queue)
	}
	task.queue.pendingTasks = append(task.queue.pendingTasks, task)
	s.tasks[task.Serial] = task
}

func (s *supervisor) stopTask(serial int64) {
	task := s.tasks[serial]
	if task == nil {
		if _, hasExited := s.checkpoint.UnackedExits[serial]; !hasExited { // the manager cancelled the launch before sending it
			s.recordExit(&launchTask{Serial: serial}, newUnstartedExit(model.ExitStopped), 0)
		}
		return
	}
	task.isStopped = true
	if i := slices.Index(task.queue.pendingTasks, task); i >= 0 {
		task.queue.pendingTasks = slices.Delete(task.queue.pendingTasks, i, i+1)
		s.recordExit(task, newUnstartedExit(model.ExitStopped), 0)
	} else if task.slot != nil {
		task.slot.wakeRunner()
	}
	s.stateChanged.Broadcast()
}

// recordExit stores the exit until the manager acknowledges it, and sends it within maxDelay.
func (s *supervisor) recordExit(task *launchTask, exit model.ExitStatus, maxDelay time.Duration) {
	// A host shutdown also signals the containers, so an exit code after shutdown began is not the command's result.
	if s.isShuttingDown && (exit.Reason == model.ExitStopped || exit.Reason == model.ExitCompleted) {
		exit = model.ExitStatus{Reason: model.ExitLost, Code: model.ExitCodeUnknown, Diagnostics: "its agent was shut down", RunTime: exit.RunTime}
	}
	exitEvent := ExitEvent{Serial: task.Serial, Exit: exit, NodeFault: task.hasNodeFault}
	if task.indexID != "" {
		exitEvent.WroteIn, exitEvent.IndexID = task.ID.Session, task.indexID
	}
	delete(s.tasks, task.Serial)
	s.checkpoint.UnackedExits[task.Serial] = exitEvent
	s.unsentEvents.Ended = append(s.unsentEvents.Ended, exitEvent)
	s.scheduleFlush(maxDelay)
}

// returnQueuedTasks ends the tasks queued behind a long-running task with ExitNotStarted, so that the manager reschedules them.
func (s *supervisor) returnQueuedTasks(task *launchTask) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, queuedTask := range task.queue.pendingTasks {
		s.recordExit(queuedTask, newUnstartedExit(model.ExitNotStarted), 0)
	}
	task.queue.pendingTasks = nil
}

func (s *supervisor) runQueue(queueID int64, queue *grantQueue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(queue.pendingTasks) > 0 {
		task := queue.pendingTasks[0]
		queue.pendingTasks, task.hasSuccessor = queue.pendingTasks[1:], len(queue.pendingTasks) > 1
		s.mu.Unlock()
		exit := s.runTask(task)
		s.mu.Lock()
		if previous := s.pendingExits[queueID]; previous != nil || len(task.unsyncedPaths) > 0 || task.reportDelay > 0 {
			s.pendingExits[queueID], task.exitReported = task, make(chan struct{})
			go s.reportExitAfterSync(task, exit, previous)
		} else {
			s.endQueuedTask(task, exit)
		}
		if len(queue.pendingTasks) == 0 && queue.reusableDirectory != nil { // the successor was stopped or returned
			s.mu.Unlock()
			queue.reusableDirectory.Remove()
			queue.reusableDirectory = nil
			s.mu.Lock()
		}
	}
	delete(s.queues, queueID)
	s.finishIfIdle()
}

// endQueuedTask sends the exit immediately if the queue is empty, and batches it otherwise.
func (s *supervisor) endQueuedTask(task *launchTask, exit model.ExitStatus) {
	if len(task.queue.pendingTasks) == 0 {
		s.recordExit(task, exit, 0)
	} else {
		s.recordExit(task, exit, batchDelay)
	}
}

var errStopped = errors.New("the task was stopped before it started")

func (s *supervisor) runTask(task *launchTask) model.ExitStatus {
	const maxAttempts = 3 // a file may be evicted between its fetch and its use
	err := filecache.ErrMissing
	for attempt := 0; attempt < maxAttempts && errors.Is(err, filecache.ErrMissing); attempt++ {
		var exit model.ExitStatus
		if exit, err = s.attemptTask(task); err == nil {
			return exit
		}
	}
	if errors.Is(err, errStopped) {
		return newUnstartedExit(model.ExitStopped)
	}
	if IsNodeFault(err) || errors.Is(err, filecache.ErrMissing) {
		return task.applyNodeFault(newUnstartedExit(model.ExitLost), err)
	}
	exit := model.ExitStatus{Reason: model.ExitLaunchFailed, Code: model.ExitCodeUnknown, Diagnostics: err.Error()}
	if commandErr, ok := errors.AsType[*commandError](err); ok {
		exit.Code = commandErr.code
	}
	return exit
}

func (s *supervisor) attemptTask(task *launchTask) (exit model.ExitStatus, err error) {
	if err := s.ensureCheckpoint(); err != nil {
		return exit, err
	}
	if !filecache.HasFiles(s.directory.CachePath(), task.spec.Files) {
		if err := s.waitForFiles(task); err != nil {
			return exit, err
		}
	}
	runner, err := s.waitForResources(task)
	if err != nil {
		return exit, err
	}
	defer s.releaseResources(runner)
	defer runner.slot.releaseTask(task)
	return runner.runContainer()
}

func (s *supervisor) waitForFiles(task *launchTask) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.queueFetchRequest(task); task.isFetching; s.stateChanged.Wait() {
		if task.isStopped {
			return errStopped
		}
	}
	return task.fetchErr
}

// waitForResources blocks until task fits. Containers that the manager has already released may still be terminating.
func (s *supervisor) waitForResources(task *launchTask) (*containerRunner, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ; s.stateChanged.Wait() {
		availableResources := s.settings.Capacity.Minus(s.usedResources)
		switch {
		case task.isStopped:
			return nil, errStopped
		case !task.Size.CanFitIn(&s.settings.Capacity):
			return nil, fmt.Errorf("container size %v exceeds the agent's capacity of %v", task.Size, s.settings.Capacity)
		case task.Size.CanFitIn(&availableResources) && s.usedResources.CPUs < s.maxContainers:
			return s.allocateResources(task)
		}
	}
}

func (s *supervisor) allocateResources(task *launchTask) (_ *containerRunner, err error) {
	if lastIndex := len(s.idleSlots) - 1; lastIndex >= 0 {
		task.slot, s.idleSlots = s.idleSlots[lastIndex], s.idleSlots[:lastIndex]
	} else if task.slot, err = newSlot(s.hostEnvironment); err != nil {
		return nil, nodeFault{err}
	}
	s.usedResources.Add(&task.Size, 1)
	runner := &containerRunner{supervisor: s, task: task, slot: task.slot, settings: s.settings}
	for _, id := range s.settings.GPUs {
		if int64(len(runner.gpuIDs)) < task.Size.GetNamedAmount(GPUResourceName) && !s.usedGPUs[id] {
			runner.gpuIDs, s.usedGPUs[id] = append(runner.gpuIDs, id), true
		}
	}
	return runner, nil
}

func (s *supervisor) releaseResources(runner *containerRunner) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.usedResources.Add(&runner.task.Size, -1)
	for _, id := range runner.gpuIDs {
		delete(s.usedGPUs, id)
	}
	runner.task.slot, s.idleSlots = nil, append(s.idleSlots, runner.slot)
	s.stateChanged.Broadcast()
}
