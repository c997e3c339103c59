package jobs

import (
	"fmt"
	"strconv"
	"strings"

	"corona/model"
)

// GetContainerPrefix returns the name prefix of the containers that query selects.
func (j *Job) GetContainerPrefix(query model.JobOutputQuery) (string, error) {
	if query.Attempt != 0 && query.Index == nil && j.Summary().Tasks.Total == 1 {
		query.Index = new(j.Groups[0].indices.GetIndex(0))
	}
	switch {
	case query.Index == nil && query.Attempt != 0:
		return "", fmt.Errorf("attempt %d requires a task index; name the task", query.Attempt)
	case query.Index == nil && query.Group == "":
		return "", nil
	}
	group, err := j.findGroup(query.Group)
	if err != nil {
		return "", err
	}
	if query.Index == nil {
		return group.spec.Name + ".", nil
	}
	position, found := group.indices.FindPosition(*query.Index)
	attemptCount := group.countAttempts(position)
	switch {
	case !found || position >= group.Count && attemptCount == 0:
		return "", fmt.Errorf("group %s has no task %d; its tasks are %.200s", group.spec.Name, *query.Index,
			group.indices.SelectPositions(model.NewIntervalSet(0, group.Count)))
	case query.Attempt == 0:
		return fmt.Sprintf("%s.%d.", group.spec.Name, *query.Index), nil
	case query.Attempt < 0 || query.Attempt > attemptCount:
		return "", fmt.Errorf("task %d has no attempt %d; it has had %d", *query.Index, query.Attempt, attemptCount)
	}
	return model.TaskAttempt{Group: group.spec.Name, Index: *query.Index, Number: query.Attempt}.ContainerPrefix(), nil
}

// IsLatestAttempt reports whether a container is the latest attempt of its task.
func (j *Job) IsLatestAttempt(container string) bool {
	attempt, err := model.ParseContainerName(container)
	if err != nil {
		return false
	}
	group, err := j.findGroup(attempt.Group)
	if err != nil {
		return false
	}
	position, found := group.indices.FindPosition(attempt.Index)
	return found && group.countAttempts(position) == attempt.Number
}

// IsDiscarded reports whether a container ran only after the backup that the job was restored from.
func (j *Job) IsDiscarded(container string) bool {
	grant, err := strconv.Atoi(container[strings.LastIndexByte(container, '.')+1:])
	return err == nil && len(j.DiscardedRequests) > 0 && (grant > int(j.LastRequestID) || j.DiscardedRequests.Has(grant))
}

// ListOutputNodes returns the set of nodes that can hold what a valid query selects, or nil if any node can.
// Only the node of a task's latest attempt is known, and in a large group only for some tasks.
func (j *Job) ListOutputNodes(query model.JobOutputQuery) map[string]bool {
	nodeNames := map[string]bool{}
	for _, group := range j.Groups {
		if query.Group != "" && query.Group != group.spec.Name {
			continue
		}
		positions := model.NewIntervalSet(0, group.Count)
		if query.Index != nil {
			position, _ := group.indices.FindPosition(*query.Index)
			positions = model.NewIntervalSet(position, position+1)
		}
		if positions.Len() > maxSmallGroupTasks || group.TaskSets[model.StateRemoved].Count > 0 || group.stoppingCount > 0 {
			return nil
		}
		for position := range positions.All() {
			status := group.buildTaskStatus(position, false)
			if task := group.Tasks[position]; task != nil && task.Phase >= phaseLaunched {
				status.Node = group.Slots[task.Grant].Node
			}
			selectsOnlyLatest := status.Number == 1 || query.Attempt == status.Number || query.Streams == model.StreamOutputFile
			if status.Number > 0 && (status.Node == "" || !selectsOnlyLatest) {
				return nil
			}
			nodeNames[status.Node] = true
		}
	}
	return nodeNames
}
