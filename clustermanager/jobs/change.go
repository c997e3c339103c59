package jobs

import (
	"cmp"
	"time"

	"corona/model"
)

// Change is one logged state transition of a job. The leader, its followers and recovery all apply it with
// Job.ApplyChange.
type Change struct {
	Op           changeOperation `json:"op"`
	Group        int             `json:"group,omitempty"`
	Request      int32           `json:"request,omitempty"`
	Count        int             `json:"count,omitempty"`
	Placement    *Placement      `json:"place,omitempty"`
	Task         *activeTask     `json:"task,omitempty"`
	State        model.JobState  `json:"state,omitempty"`
	FromState    model.JobState  `json:"from,omitempty"`
	Text         string          `json:"text,omitempty"`
	Pool         string          `json:"pool,omitempty"`
	EndedAt      time.Time       `json:"at,omitzero"`
	AvoidedNodes []string        `json:"avoided,omitempty"`
	Until        time.Time       `json:"until,omitzero"`
}

type changeOperation uint8

// These values are stored. Each comment describes the operation in terms of the fields of Change.
const (
	opAddRequests    changeOperation = iota + 1 // add Count requests that exclude AvoidedNodes
	opGrantRequest                              // grant Request at Placement
	opReleaseRequest                            // release Request, pending or granted
	opPutTask                                   // insert or update the active Task
	opDeactivateTask                            // move Task to the task set of State
	opMoveTasks                                 // merge the task set of FromState into that of State
	opMarkReady                                 // set ServiceReady
	opScaleService                              // scale the service to Count instances
	opCancelJob                                 // start cancelling, with the reason Text
	opEndJob                                    // end the job in State at EndedAt
	opReopenJob                                 // restart the job in the session Text and in Pool
	// A member at record version 1 ignores the following operations, and loses only placement hints and warnings.
	opAddNodeFailures // add Count to the failure streak of the node Text, which may be suspended Until
	opEndStreak       // end the failure streak of the node Text
	opAddWarning      // count a warning with the diagnostics Text
	opSkipRequests    // skip Count request IDs, and pause Until; written only after a restore, which raises the record version
	opResetStreaks
)

// A group retains up to maxResults attempt results: those of failed tasks, and those of all tasks if it has at most
// maxSmallGroupTasks.
const (
	maxResults         = 1000
	maxSmallGroupTasks = 100
)

// ApplyChange applies change to the job. It is deterministic.
func (j *Job) ApplyChange(change *Change) {
	group := j.Groups[change.Group]
	switch change.Op {
	case opAddRequests:
		group.PendingRequests.AddInterval(int(j.LastRequestID)+1, int(j.LastRequestID)+1+change.Count)
		j.LastRequestID += int32(change.Count)
		group.RequestExcludedNodes = change.AvoidedNodes
	case opGrantRequest:
		group.PendingRequests.RemoveInterval(int(change.Request), int(change.Request)+1)
		group.unusedGrants.AddInterval(int(change.Request), int(change.Request)+1)
		group.Slots[change.Request] = &grantSlot{Placement: *change.Placement}
	case opReleaseRequest:
		group.PendingRequests.RemoveInterval(int(change.Request), int(change.Request)+1)
		group.unusedGrants.RemoveInterval(int(change.Request), int(change.Request)+1)
		delete(group.Slots, change.Request)
	case opPutTask:
		j.putTask(group, *change.Task)
	case opDeactivateTask:
		group.deactivateTask(change.Task, change.State)
	case opMoveTasks:
		group.moveTasks(change.FromState, change.State)
	case opMarkReady:
		group.ServiceReady = true
	case opScaleService:
		group.setTaskCount(change.Count)
	case opCancelJob:
		j.State, j.CancelReason = model.StateCancelling, change.Text
	case opEndJob:
		j.markEnded(change.State, change.EndedAt)
	case opReopenJob:
		j.Sessions, j.Pool = append(j.Sessions, change.Text), change.Pool
		j.State, j.CancelReason, j.EndedAt = model.StateWaiting, "", time.Time{}
	case opAddNodeFailures:
		group.addNodeFailures(change.Text, change.Count, change.Until)
	case opEndStreak:
		group.endStreak(change.Text)
	case opAddWarning:
		group.WarningCount, group.FirstWarning = group.WarningCount+1, cmp.Or(group.FirstWarning, change.Text)
	case opSkipRequests:
		j.skipRequests(change.Count)
		j.ResumeAt = change.Until
	case opResetStreaks:
		group.NodeFailures, group.failingNodes = nodeFailures{}, nil
	}
	if (change.Op == opPutTask || change.Op == opDeactivateTask) && j.Spec.HasPublishedAddresses(group.spec) {
		for _, other := range j.Groups {
			other.containerSpec = nil
		}
	}
}

func (j *Job) putTask(group *taskGroup, task activeTask) {
	group.removeTask(task.Position)
	group.Tasks[task.Position] = &task
	group.indexTask(&task)
	if task.Phase == phaseLaunched && j.State == model.StateWaiting {
		j.State = model.StateRunning
		if j.StartedAt.IsZero() {
			j.StartedAt = task.DueOrLaunchedAt
		}
	}
}

func (g *taskGroup) deactivateTask(task *activeTask, state model.JobState) {
	g.removeTask(task.Position)
	g.TaskSets[state].addTask(task.Position, task.AttemptCount)
	if task.LastResult != nil && len(g.Results) < maxResults {
		g.Results[task.Position] = *task.LastResult
	}
}

func (g *taskGroup) moveTasks(from, to model.JobState) {
	if to == model.StateWaiting {
		for position := range g.Results {
			if _, isMoved := g.TaskSets[from].findAttemptCount(position); isMoved {
				delete(g.Results, position)
			}
		}
	}
	g.TaskSets[from].moveTo(g.TaskSets[to])
}

// setTaskCount sets Count and moves inactive instances to or from StateRemoved. Active instances move when they are
// deactivated.
func (g *taskGroup) setTaskCount(count int) {
	for position := min(count, g.Count); position < max(count, g.Count); position++ {
		if g.Tasks[position] != nil {
			continue
		}
		state := model.StateWaiting
		if position >= count {
			state = model.StateRemoved
		}
		g.deactivateTask(&activeTask{Position: position, AttemptCount: g.countAttempts(position)}, state)
	}
	g.Count = count
}

func (j *Job) markEnded(state model.JobState, endedAt time.Time) {
	j.State, j.EndedAt = state, endedAt
	for _, group := range j.Groups {
		// Allocate new maps, because a Go map never shrinks.
		group.Tasks, group.Slots = map[int]*activeTask{}, map[int32]*grantSlot{}
		group.PendingRequests, group.unusedGrants, group.retryQueue, group.containerSpec, group.ServiceReady = nil, nil, nil, nil, false
		group.RequestExcludedNodes, group.eligibilityChecks = nil, nil
		group.dropShortStreaks()
	}
}

func (g *taskGroup) countAttempts(position int) int {
	_, attemptCount := g.getTaskState(position)
	return attemptCount
}

func (g *taskGroup) getTaskState(position int) (model.JobState, int) {
	if task := g.Tasks[position]; task != nil {
		if task.Phase >= phaseLaunched && g.Slots[task.Grant].tasks[0] == task { // the tasks of a grant run sequentially
			return model.StateRunning, task.AttemptCount
		}
		return model.StateWaiting, task.AttemptCount
	}
	for state, tasks := range g.TaskSets {
		if attemptCount, found := tasks.findAttemptCount(position); found {
			return state, attemptCount
		}
	}
	return model.StateRemoved, 0
}

func (j *Job) skipRequests(count int) {
	for _, group := range j.Groups {
		j.DiscardedRequests = model.MergeIntervalSets(j.DiscardedRequests, group.PendingRequests)
	}
	j.DiscardedRequests.AddInterval(int(j.LastRequestID)+1, int(j.LastRequestID)+1+count)
	j.LastRequestID += int32(count)
}
