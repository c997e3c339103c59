package jobs

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"corona/model"
)

func toUnixMillis(timestamp time.Time) int64 {
	if timestamp.IsZero() {
		return 0
	}
	return timestamp.UnixMilli()
}

func clampPageSize(limit int) int {
	if limit <= 0 {
		return model.MaxPageSize
	}
	return min(limit, model.MaxPageSize)
}

// Summary returns the job's row of the job list.
func (j *Job) Summary() model.JobSummary {
	result := model.JobSummary{
		ID: j.ID, Name: j.Spec.Name, User: j.User, Pool: j.Pool, Session: j.Session(), State: j.State, Reason: j.CancelReason,
		SubmittedAt: toUnixMillis(j.SubmittedAt), StartedAt: toUnixMillis(j.StartedAt), EndedAt: toUnixMillis(j.EndedAt),
	}
	for _, group := range j.Groups {
		group.addTaskCounts(&result.Tasks)
	}
	return result
}

func (g *taskGroup) addTaskCounts(counts *model.TaskCounts) {
	runningCount := len(g.Slots) - g.unusedGrants.Len() - g.countByPhase[phasePlaced] // one task runs on each grant in use
	counts.Running += runningCount
	counts.Waiting += g.TaskSets[model.StateWaiting].Count + len(g.Tasks) - runningCount
	counts.Succeeded += g.TaskSets[model.StateSucceeded].Count
	counts.Failed += g.TaskSets[model.StateFailed].Count
	counts.Cancelled += g.TaskSets[model.StateCancelled].Count
	counts.Stopped += g.TaskSets[model.StateStopped].Count
	counts.Total = counts.Waiting + counts.Running + counts.EndedCount()
}

// BuildStatus returns the job's status, with the owner-only fields if includePrivate is true. The manager appends the
// scheduler's reasons to PendingReasons.
func (j *Job) BuildStatus(includePrivate bool) model.JobStatus {
	status := model.JobStatus{JobSummary: j.Summary(), PendingReasons: []string{}, ExcludedNodes: j.listExcludedNodes()}
	for _, group := range j.Groups {
		result := model.TaskGroupStatus{
			Name: group.spec.Name, Service: group.spec.Service, Size: group.spec.Size,
			FailedRange: group.formatFailedRange(), WarningCount: group.WarningCount,
		}
		group.addTaskCounts(&result.Tasks)
		if includePrivate {
			result.Command, result.Env, result.Outputs = group.spec.Container.Argv, group.spec.Container.Env, group.spec.Container.Outputs
			result.FirstWarning = group.FirstWarning
		}
		if group.hasExtraExclusions(status.ExcludedNodes) {
			reason := fmt.Sprintf("group %s avoids %s, where its tasks failed", group.spec.Name, strings.Join(group.RequestExcludedNodes, ", "))
			status.PendingReasons = append(status.PendingReasons, reason)
		}
		status.Groups = append(status.Groups, result)
		for _, dependency := range group.dependencies {
			if result.Tasks.Waiting > 0 && !dependency.isReady() {
				status.PendingReasons = append(status.PendingReasons, fmt.Sprintf("group %s starts after group %s", group.spec.Name, dependency.spec.Name))
			}
		}
	}
	return status
}

func (g *taskGroup) formatFailedRange() string {
	const maxParts = 1000
	var prefixes []model.IntervalSet
	for _, set := range g.TaskSets[model.StateFailed].ByAttempts {
		prefixes = append(prefixes, set[:min(len(set), maxParts)])
	}
	shown := model.MergeIntervalSets(prefixes...)
	failed := g.indices.SelectPositions(shown[:min(len(shown), maxParts)])
	if failed.Len() < g.TaskSets[model.StateFailed].Count {
		return failed.String() + ",..."
	}
	return failed.String()
}

func (j *Job) ListTasks(query model.TaskQuery, includePrivate bool) (model.TaskPage, error) {
	groups := j.Groups
	if query.Group != "" {
		group, err := j.findGroup(query.Group)
		if err != nil {
			return model.TaskPage{}, err
		}
		groups = []*taskGroup{group}
	}
	if query.State != "" && !slices.Contains(model.TaskStates, query.State) {
		return model.TaskPage{}, fmt.Errorf("%.40q is not a task's state; the states are %v", query.State, model.TaskStates)
	}
	page, limit := model.TaskPage{Tasks: []model.TaskStatus{}}, clampPageSize(query.Limit)
	for _, group := range groups {
		for _, interval := range group.listPositionsInState(query.State) {
			skipCount := min(max(query.Offset-page.Total, 0), interval[1]-interval[0])
			for position := interval[0] + skipCount; position < interval[1] && len(page.Tasks) < limit; position++ {
				page.Tasks = append(page.Tasks, group.buildTaskStatus(position, includePrivate))
			}
			page.Total += interval[1] - interval[0]
		}
	}
	return page, nil
}

func (g *taskGroup) listPositionsInState(state model.JobState) model.IntervalSet {
	var active model.IntervalSet
	for position := range g.Tasks {
		if taskState, _ := g.getTaskState(position); taskState == state || state == "" && position >= g.Count {
			active = append(active, [2]int{position, position + 1})
		}
	}
	switch state {
	case "":
		return model.MergeIntervalSets(model.NewIntervalSet(0, g.Count), active)
	case model.StateRunning:
		return model.MergeIntervalSets(active)
	default:
		return model.MergeIntervalSets(g.TaskSets[state].listPositions(), active)
	}
}

func (g *taskGroup) buildTaskStatus(position int, includePrivate bool) model.TaskStatus {
	state, attemptCount := g.getTaskState(position)
	result := model.TaskStatus{Group: g.spec.Name, Index: g.indices.GetIndex(position), Number: attemptCount, State: state}
	lastResult, hasEnded := g.Results[position]
	task := g.Tasks[position]
	if task != nil && task.LastResult != nil {
		lastResult, hasEnded = *task.LastResult, true
	}
	if hasEnded {
		result.Node, result.Exit, result.EndedAt = lastResult.Node, &lastResult.Exit, toUnixMillis(lastResult.EndedAt)
		if !includePrivate {
			result.Exit.Diagnostics = ""
		}
	}
	if includePrivate && len(g.spec.Lines) > 0 {
		result.Line = g.spec.Lines[position]
	}
	switch {
	case state == model.StateRunning:
		placement := g.Slots[task.Grant].Placement
		result.Node, result.StartedAt, result.Addresses = placement.Node, toUnixMillis(task.DueOrLaunchedAt), map[string]string{}
		for i, address := range placement.formatAddresses() {
			result.Addresses[g.spec.Container.Ports[i]] = address
		}
	case task != nil && task.Phase == phaseQueued:
		result.DueAt = toUnixMillis(task.DueOrLaunchedAt)
	}
	return result
}
