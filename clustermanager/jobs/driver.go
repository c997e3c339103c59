// Package jobs reconciles task arrays and services, which run as sessions inside the manager. It does no I/O, starts
// no goroutine and reads no clock.
package jobs

import (
	"fmt"
	"slices"
	"time"

	"corona/model"
	"corona/sessions"
)

// Cluster is the manager's interface to one job. Request and container IDs belong to the job's latest session.
type Cluster interface {
	// RecordChange logs a change and applies it to the job.
	RecordChange(*Change)
	AddRequests([]sessions.Ask) error
	ReleaseRequest(request int32)
	// ResolvePlacement returns the grant's node, and assigns portCount ports if available. isHeld is false if the grant
	// has already ended.
	ResolvePlacement(grant int32, portCount int) (placement Placement, isHeld bool)
	StartContainer(model.LaunchRequest) error
	StopContainer(model.ContainerID)
	EndSession(model.JobState)
	// HasEligibleNodes reports whether count requests with constraints would fit the schedulable nodes if those were
	// empty.
	HasEligibleNodes(constraints *sessions.Constraints, count int) bool
}

// Driver decides a job's state transitions. Call its event handlers and commands, then Reconcile.
type Driver struct {
	job         *Job
	cluster     Cluster
	now         time.Time
	changeCount int
}

func (j *Job) NewDriver(cluster Cluster, now time.Time) *Driver {
	return &Driver{job: j, cluster: cluster, now: now}
}

// minRequestWindow limits a group's pending requests. The limit rises to the group's grant count if that is higher.
const minRequestWindow = 256

func (d *Driver) recordChange(group *taskGroup, change Change) {
	if group != nil {
		change.Group = group.index
	}
	d.changeCount++
	d.cluster.RecordChange(&change)
}

// Reconcile repeats the reconciliation steps until they record no further change.
func (d *Driver) Reconcile() {
	for !d.job.State.IsTerminal() {
		previousChangeCount := d.changeCount
		for _, step := range []func(*taskGroup){d.markServiceReady, d.stopObsoleteTasks, d.assignTasks, d.launchPlacedTasks, d.reconcileRequests} {
			for _, group := range d.job.Groups {
				step(group)
			}
		}
		d.endJobIfFinished()
		if d.changeCount == previousChangeCount {
			return
		}
	}
}

func (d *Driver) markServiceReady(group *taskGroup) {
	startedCount := group.countByPhase[phaseStarted]
	if group.spec.Service && !group.ServiceReady && startedCount > 0 && startedCount+group.TaskSets[model.StateSucceeded].Count >= group.Count {
		d.recordChange(group, Change{Op: opMarkReady})
	}
}

// stopObsoleteTasks stops services that are no longer needed, and cancels tasks whose dependency has failed.
func (d *Driver) stopObsoleteTasks(group *taskGroup) {
	switch {
	case group.spec.Service && d.job.hasFinishedTasks():
		d.stopGroup(group, model.StateStopped)
	case slices.ContainsFunc(group.dependencies, (*taskGroup).hasFailed):
		d.endUnlaunchedTasks(group, model.StateCancelled)
	}
}

// hasFinishedTasks reports whether the job has primary tasks and all have ended, so that its services must stop.
func (j *Job) hasFinishedTasks() bool {
	return j.hasPrimaryTasks && !slices.ContainsFunc(j.Groups, func(group *taskGroup) bool { return !group.spec.Service && !group.isFinished() })
}

// stopGroup ends all tasks of group in the given state.
func (d *Driver) stopGroup(group *taskGroup, state model.JobState) {
	d.endUnlaunchedTasks(group, state)
	// Iterate in reverse, because stopping a task starts the next one on the same grant.
	for _, task := range slices.Backward(group.listActiveTasks()) {
		if task.TargetState == "" || task.TargetState == model.StateWaiting {
			d.stopTask(group, *task, state)
		}
	}
}

func (d *Driver) endUnlaunchedTasks(group *taskGroup, state model.JobState) {
	if group.TaskSets[model.StateWaiting].Count > 0 {
		d.recordChange(group, Change{Op: opMoveTasks, FromState: model.StateWaiting, State: state})
	}
	if group.countByPhase[phaseQueued]+group.countByPhase[phasePlaced] == 0 {
		return
	}
	for _, task := range group.listActiveTasks() {
		if task.Phase < phaseLaunched {
			d.deactivateTask(group, *task, state)
		}
	}
}

// stopTask moves task to targetState: immediately if it is not launched, otherwise when its container ends.
func (d *Driver) stopTask(group *taskGroup, task activeTask, targetState model.JobState) {
	if task.Phase < phaseLaunched {
		d.deactivateTask(group, task, targetState)
		return
	}
	if task.TargetState == "" {
		d.cluster.StopContainer(d.job.buildContainerID(group, &task))
	}
	task.TargetState = targetState
	d.recordChange(group, Change{Op: opPutTask, Task: &task})
}

// deactivateTask moves a task that has no container to state. StateWaiting requeues it.
func (d *Driver) deactivateTask(group *taskGroup, task activeTask, state model.JobState) {
	if task.Position >= group.Count {
		state = model.StateRemoved
	}
	if state == model.StateWaiting {
		var due time.Time
		if task.Phase == phaseQueued && task.DueOrLaunchedAt.After(d.now) { // a gang keeps the backoff of its failed member
			due = task.DueOrLaunchedAt
		} else if len(task.FailedNodes) > 0 { // the avoidance timeout starts now
			due = d.now
		}
		d.requeueTask(group, task, due)
		return
	}
	inactive := activeTask{Position: task.Position, AttemptCount: task.AttemptCount}
	if state == model.StateFailed || group.Count <= maxSmallGroupTasks {
		inactive.LastResult = task.LastResult
	}
	d.recordChange(group, Change{Op: opDeactivateTask, Task: &inactive, State: state})
	d.releaseIfUnused(group, task.Grant)
}

func (d *Driver) requeueTask(group *taskGroup, task activeTask, due time.Time) {
	grant := task.Grant
	task.Phase, task.Grant, task.DueOrLaunchedAt, task.TargetState = phaseQueued, 0, due, ""
	d.recordChange(group, Change{Op: opPutTask, Task: &task})
	d.releaseIfUnused(group, grant)
}

// releaseIfUnused releases a grant after one batch of tasks, so that the scheduler can reassign the resources.
func (d *Driver) releaseIfUnused(group *taskGroup, grant int32) {
	if group.unusedGrants.Has(int(grant)) {
		d.releaseRequest(group, grant)
	}
}

func (d *Driver) releaseRequest(group *taskGroup, request int32) {
	d.recordChange(group, Change{Op: opReleaseRequest, Request: request})
	d.cluster.ReleaseRequest(request)
}

// assignTasks assigns due tasks to the group's unused grants, and releases the surplus grants.
func (d *Driver) assignTasks(group *taskGroup) {
	for len(group.unusedGrants) > 0 {
		grant := int32(group.unusedGrants[0][0])
		due := group.countDueTasks(d.now)
		if due == 0 || !group.canStart() && d.job.listGangGroups(group) == nil {
			d.releaseRequest(group, grant)
			continue
		}
		node := group.Slots[grant].Node
		if d.job.listGangGroups(group) == nil && slices.Contains(d.listAvoidedNodes(group), node) { // requested before the node was avoided
			d.releaseRequest(group, grant)
			continue
		}
		if d.job.Spec.HasPublishedAddresses(group.spec) { // launch after all members are placed, so that their addresses are known
			task := d.selectBatch(group, node, 1)[0]
			task.Phase, task.Grant = phasePlaced, grant
			d.recordChange(group, Change{Op: opPutTask, Task: &task})
			continue
		}
		for _, task := range d.selectBatch(group, node, group.runTimes.computeBatchSize(due, len(group.Slots))) {
			task.Grant = grant
			if !d.launchTask(group, task) {
				break
			}
		}
	}
}

// selectBatch returns up to size tasks for one grant on node, ordered by position. A retry has precedence, so that the
// queue stays short, and gets a batch to itself.
func (d *Driver) selectBatch(group *taskGroup, node string, size int) []activeTask {
	for _, task := range group.listRetryCandidates(d.now) {
		if !slices.Contains(task.listAvoidedNodes(d.now), node) {
			return []activeTask{*task}
		}
	}
	if group.TaskSets[model.StateWaiting].Count == 0 {
		return []activeTask{*group.retryQueue[0]}
	}
	attemptCount := group.TaskSets[model.StateWaiting].getFirstAttemptCount()
	var tasks []activeTask
	for position := range group.TaskSets[model.StateWaiting].ByAttempts[attemptCount].All() {
		tasks = append(tasks, activeTask{Position: position, AttemptCount: attemptCount})
		if len(tasks) == size {
			break
		}
	}
	return tasks
}

func (d *Driver) launchPlacedTasks(group *taskGroup) {
	if group.countByPhase[phasePlaced] == 0 || slices.ContainsFunc(d.job.listGangGroups(group), (*taskGroup).hasUnplacedTasks) {
		return
	}
	for _, task := range group.listActiveTasks() {
		switch {
		case group.Tasks[task.Position] != task || task.Phase != phasePlaced: // a failed launch of another member has changed this task
		case group.canStart():
			d.launchTask(group, *task)
		case d.job.listGangGroups(group) == nil:
			d.deactivateTask(group, *task, model.StateWaiting)
		}
	}
}

// launchTask starts the task's container, and reports whether the cluster accepted it.
func (d *Driver) launchTask(group *taskGroup, task activeTask) bool {
	task.Phase, task.DueOrLaunchedAt = phaseLaunched, d.now
	task.AttemptCount++
	d.recordChange(group, Change{Op: opPutTask, Task: &task})
	err := d.cluster.StartContainer(d.job.buildLaunchRequest(group, &task))
	if err != nil {
		d.handleTaskExit(group, task, model.ExitStatus{Reason: model.ExitLaunchFailed, Code: model.ExitCodeUnknown, Diagnostics: err.Error()})
	}
	return err == nil
}

// reconcileRequests adjusts the group's pending request count to its number of due tasks.
func (d *Driver) reconcileRequests(group *taskGroup) {
	if d.now.Before(d.job.ResumeAt) {
		return
	}
	if gang := d.job.listGangGroups(group); gang != nil {
		if gang[0] == group {
			d.reconcileGangRequests(gang)
		}
		return
	}
	targetCount := 0
	if group.canStart() {
		targetCount = min(group.countDueTasks(d.now), max(minRequestWindow, len(group.Slots)))
	}
	d.withdrawRequests(group, targetCount)
	if targetCount == 0 {
		return
	}
	avoided := d.listAvoidedNodes(group)
	if group.hasExtraExclusions(avoided) {
		d.withdrawRequests(group, 0)
	}
	d.submitRequests(d.newAsks(group, targetCount-group.PendingRequests.Len(), "", avoided))
}

// withdrawRequests releases the newest pending requests until at most keepCount remain.
func (d *Driver) withdrawRequests(group *taskGroup, keepCount int) {
	for surplus := group.PendingRequests.Len() - keepCount; surplus > 0; surplus-- {
		d.releaseRequest(group, int32(group.PendingRequests[len(group.PendingRequests)-1][1]-1))
	}
}

func (d *Driver) newAsks(group *taskGroup, count int, gang string, avoided []string) []sessions.Ask {
	if count <= 0 {
		return nil
	}
	constraints := group.buildConstraints(avoided)
	constraints.Gang = gang
	asks := make([]sessions.Ask, count)
	for i := range asks {
		asks[i] = sessions.Ask{ID: d.job.LastRequestID + 1 + int32(i), Constraints: constraints}
	}
	d.recordChange(group, Change{Op: opAddRequests, Count: count, AvoidedNodes: avoided})
	return asks
}

func (d *Driver) submitRequests(asks []sessions.Ask) {
	if len(asks) == 0 {
		return
	}
	if err := d.cluster.AddRequests(asks); err != nil {
		d.CancelJob(fmt.Sprint("the manager rejected its requests: ", err))
	}
}

func (d *Driver) endJobIfFinished() {
	job, state := d.job, model.StateSucceeded
	for _, group := range job.Groups {
		if !group.isIdle() || !group.isFinished() && job.State != model.StateCancelling && !job.hasFinishedTasks() {
			return
		}
		if group.hasUnsuccessfulTasks() {
			state = model.StateFailed
		}
	}
	if job.State == model.StateCancelling {
		state = model.StateCancelled
	}
	d.recordChange(nil, Change{Op: opEndJob, State: state, EndedAt: d.now})
	d.cluster.EndSession(state)
}
