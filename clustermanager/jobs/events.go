package jobs

import (
	"fmt"
	"time"

	"corona/model"
)

// The delay before a service restarts doubles from minRestartDelay to maxRestartDelay. It resets after a run of at
// least minStableRunTime.
const (
	minRestartDelay  = time.Second
	maxRestartDelay  = time.Minute
	minStableRunTime = time.Minute
)

const (
	// The delay before a task's retry doubles with each failure.
	minRetryDelay = 500 * time.Millisecond
	maxRetryDelay = 30 * time.Second
	// maxNodeFaults limits the node faults that consume no retry, since a task can cause them itself, such as by
	// filling each disk.
	maxNodeFaults = 10
)

func (d *Driver) HandleGrant(request int32) {
	for _, group := range d.job.Groups {
		if !group.PendingRequests.Has(int(request)) {
			continue
		}
		placement, isHeld := d.cluster.ResolvePlacement(request, len(group.spec.Container.Ports))
		if !isHeld {
			d.releaseRequest(group, request)
			return
		}
		d.recordChange(group, Change{Op: opGrantRequest, Request: request, Placement: &placement})
	}
}

// HandleRevocation handles a grant that was preempted, or lost with its node.
func (d *Driver) HandleRevocation(grant int32) {
	group, slot := d.job.findSlot(grant)
	switch {
	case slot == nil:
	case len(slot.tasks) == 0:
		d.releaseRequest(group, grant)
	case slot.tasks[0].Phase == phasePlaced:
		d.deactivateTask(group, *slot.tasks[0], model.StateWaiting)
	} // A launched task is requeued only when its container has ended.
}

func (d *Driver) HandleContainerStart(id model.ContainerID, grant int32) {
	if group, task := d.job.findTask(id, grant); task != nil && task.Phase == phaseLaunched {
		running := *task
		running.Phase = phaseStarted
		d.recordChange(group, Change{Op: opPutTask, Task: &running})
	}
}

// HandleContainerEnd completes, retries or fails the container's task.
func (d *Driver) HandleContainerEnd(end *model.ContainerEnd) {
	if group, task := d.job.findTask(end.ID, end.Grant); task != nil {
		ended, exit := *task, end.Exit
		if end.NodeFault {
			ended.NodeFaultCount++
			ended.addFailedNode(group.Slots[task.Grant].Node)
			if ended.NodeFaultCount > maxNodeFaults && !group.spec.Service {
				ended.FailureCount++
				exit.Diagnostics += fmt.Sprintf(" (after %d node faults, the task itself counts as their cause)", maxNodeFaults)
			}
		}
		d.handleTaskExit(group, ended, exit)
	}
}

func (j *Job) findSlot(grant int32) (*taskGroup, *grantSlot) {
	for _, group := range j.Groups {
		if slot := group.Slots[grant]; slot != nil {
			return group, slot
		}
	}
	return nil, nil
}

func (j *Job) findTask(id model.ContainerID, grant int32) (*taskGroup, *activeTask) {
	if group, slot := j.findSlot(grant); slot != nil {
		for _, task := range slot.tasks {
			if task.Phase >= phaseLaunched && j.buildContainerID(group, task) == id {
				return group, task
			}
		}
	}
	return nil, nil
}

func (d *Driver) handleTaskExit(group *taskGroup, task activeTask, exit model.ExitStatus) {
	group.runTimes.observeExit(exit)
	if exit.Reason == model.ExitNotStarted {
		task.AttemptCount--
	} else {
		task.LastResult = &AttemptResult{Node: group.Slots[task.Grant].Node, Exit: exit, EndedAt: d.now}
	}
	switch {
	case exit.IsSuccess() && !group.spec.Service && task.TargetState != model.StateWaiting:
		d.recordNodeSuccess(group, task.LastResult.Node)
		if exit.Diagnostics != "" {
			d.recordChange(group, Change{Op: opAddWarning, Text: fmt.Sprintf("task %d: %s", group.indices.GetIndex(task.Position), exit.Diagnostics)})
		}
		d.deactivateTask(group, task, model.StateSucceeded)
	case task.TargetState != "":
		d.deactivateTask(group, task, task.TargetState)
	case group.spec.Service:
		d.handleServiceExit(group, task, exit)
	default:
		d.handleTaskFailure(group, task, exit)
	}
}

func (d *Driver) handleTaskFailure(group *taskGroup, task activeTask, exit model.ExitStatus) {
	if !exit.IsInterrupted() {
		task.FailureCount++
		d.recordNodeFailure(group, &task, task.LastResult.Node)
		task.addFailedNode(task.LastResult.Node)
	}
	shouldRetry := task.FailureCount <= group.spec.Retries
	switch {
	case !shouldRetry:
		d.deactivateTask(group, task, model.StateFailed)
	case exit.IsInterrupted():
		d.deactivateTask(group, task, model.StateWaiting)
	default:
		d.requeueTask(group, task, d.now.Add(computeBackoff(minRetryDelay, maxRetryDelay, task.FailureCount)))
	}
	d.handleGangFailure(group, shouldRetry, task.FailureCount)
}

func (d *Driver) handleServiceExit(group *taskGroup, task activeTask, exit model.ExitStatus) {
	if exit.RunTime >= minStableRunTime {
		task.FailureCount, task.RestartCount, task.FailedNodes = 0, 0, nil
	}
	if exit.IsSuccess() {
		task.FailureCount = 0
	} else if !exit.IsInterrupted() {
		task.FailureCount++
		if exit.RunTime < minStableRunTime { // a stable run shows that the node is not the cause
			task.addFailedNode(task.LastResult.Node)
		}
	}
	spec := group.spec
	switch {
	case exit.IsInterrupted():
		d.deactivateTask(group, task, model.StateWaiting)
	case exit.IsSuccess() && spec.Restart != model.RestartAlways:
		d.deactivateTask(group, task, model.StateSucceeded)
	case !exit.IsSuccess() && (spec.Restart == model.RestartNever || spec.Retries != model.UnlimitedRetries && task.FailureCount > spec.Retries):
		d.deactivateTask(group, task, model.StateFailed)
	default:
		task.RestartCount++
		d.requeueTask(group, task, d.now.Add(computeBackoff(minRestartDelay, maxRestartDelay, task.RestartCount)))
	}
}

// computeBackoff returns initial for the first failure, and doubles it for each further one up to limit.
func computeBackoff(initial, limit time.Duration, failureCount int) time.Duration {
	const maxDoublings = 16
	return min(initial<<min(max(failureCount-1, 0), maxDoublings), limit)
}
