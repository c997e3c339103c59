package jobs

import (
	"fmt"
	"slices"

	"corona/model"
	"corona/sessions"
)

// listGangGroups returns the groups that start together with group, or nil if its tasks start individually. A service
// leaves its gang once ServiceReady is set.
func (j *Job) listGangGroups(group *taskGroup) []*taskGroup {
	switch {
	case group.ServiceReady:
		return nil
	case j.Spec.Gang:
		return slices.DeleteFunc(slices.Clone(j.Groups), func(member *taskGroup) bool { return member.ServiceReady })
	case group.spec.Gang:
		return []*taskGroup{group}
	default:
		return nil
	}
}

// reconcileGangRequests maintains one all-or-nothing set of requests for the gang's tasks that need a grant.
func (d *Driver) reconcileGangRequests(gang []*taskGroup) {
	isStartable := !slices.ContainsFunc(gang, func(group *taskGroup) bool {
		return group.stoppingCount > 0 || group.countDueRetries(d.now) < len(group.retryQueue) ||
			group.hasUnplacedTasks() && d.hasPendingExternalDependency(group, gang)
	})
	isUpToDate := !slices.ContainsFunc(gang, func(group *taskGroup) bool {
		return group.PendingRequests.Len() != group.countDueTasks(d.now) ||
			len(group.RequestExcludedNodes) > 0 && group.hasExtraExclusions(d.listAvoidedNodes(group))
	})
	if isStartable && isUpToDate {
		return
	}
	for _, group := range gang {
		d.withdrawRequests(group, 0)
	}
	if !isStartable {
		return
	}
	// Release partial allocations, because two gangs that each held one could deadlock.
	for _, group := range gang {
		for _, task := range group.listActiveTasks() {
			if task.Phase == phasePlaced {
				d.deactivateTask(group, *task, model.StateWaiting)
			}
		}
	}
	name := fmt.Sprint("gang-", d.job.LastRequestID+1)
	var asks []sessions.Ask
	for _, group := range gang {
		asks = append(asks, d.newAsks(group, group.countDueTasks(d.now), name, d.listAvoidedNodes(group))...)
	}
	d.submitRequests(asks)
}

func (d *Driver) hasPendingExternalDependency(group *taskGroup, gang []*taskGroup) bool {
	return slices.ContainsFunc(group.dependencies, func(dependency *taskGroup) bool { return !dependency.isReady() && !slices.Contains(gang, dependency) })
}

// handleGangFailure stops the other tasks of a gang after one has failed. If shouldRetry is true they all restart with
// at least failureCount failures; otherwise they are cancelled.
func (d *Driver) handleGangFailure(failedGroup *taskGroup, shouldRetry bool, failureCount int) {
	for _, group := range d.job.listGangGroups(failedGroup) {
		if group.spec.Service || group != failedGroup && group.isFinished() {
			continue
		}
		if !shouldRetry {
			d.stopGroup(group, model.StateCancelled)
			continue
		}
		for position := range group.TaskSets[model.StateSucceeded].listPositions().All() {
			d.deactivateTask(group, activeTask{Position: position, AttemptCount: group.countAttempts(position), FailureCount: failureCount}, model.StateWaiting)
		}
		for _, member := range group.listActiveTasks() {
			if task := *member; task.TargetState == "" {
				task.FailureCount = max(task.FailureCount, failureCount)
				d.stopTask(group, task, model.StateWaiting)
			}
		}
	}
}
