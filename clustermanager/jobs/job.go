package jobs

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"corona/model"
)

type Submission struct {
	ID          int64          `json:"id"`
	User        string         `json:"user"`
	Admin       bool           `json:"admin,omitempty"`
	SubmittedAt time.Time      `json:"at"`
	Spec        *model.JobSpec `json:"spec"`
}

// Progress is the mutable part of a job. Only ApplyChange modifies it.
type Progress struct {
	// Sessions has a handle for the first run and one for each retry of the ended job.
	Sessions      []string       `json:"sessions"`
	Pool          string         `json:"pool"`
	State         model.JobState `json:"state"`
	CancelReason  string         `json:"reason,omitempty"`
	StartedAt     time.Time      `json:"started,omitzero"`
	EndedAt       time.Time      `json:"ended,omitzero"`
	LastRequestID int32          `json:"last_request"`
	Groups        []*taskGroup   `json:"groups"`
	// DiscardedRequests holds the ids that may have been granted after the backup that this job was restored from.
	DiscardedRequests model.IntervalSet `json:"discarded_requests,omitempty"`
	// ResumeAt is when the last attempt that started after that backup must have stopped.
	ResumeAt time.Time `json:"resume_at,omitzero"`
	// OutputExpired is set once the output locations of one of Sessions have been evicted.
	OutputExpired bool `json:"output_expired,omitempty"`
}

type Job struct {
	Submission
	Progress
	hasPrimaryTasks bool
}

// taskGroup is the state of one TaskGroupSpec. Its memory use is proportional to the number of active tasks and of
// intervals in TaskSets, not to Count.
type taskGroup struct {
	Count int `json:"count"`
	// ServiceReady is set once all instances of a service have been running at the same time.
	ServiceReady bool `json:"up,omitempty"`
	// Each task is either active, in Tasks, or inactive, in exactly one of TaskSets.
	Tasks           map[int]*activeTask         `json:"tasks"`
	TaskSets        map[model.JobState]*taskSet `json:"piles"`
	Results         map[int]AttemptResult       `json:"outcomes"` // by position, for some inactive tasks
	PendingRequests model.IntervalSet           `json:"asked"`    // request IDs
	Slots           map[int32]*grantSlot        `json:"slots"`    // by grant
	// RequestExcludedNodes holds the nodes that the latest of PendingRequests exclude. Earlier ones exclude a subset.
	RequestExcludedNodes []string     `json:"asked_avoiding,omitempty"`
	NodeFailures         nodeFailures `json:"node_failures,omitzero"`
	// WarningCount counts the tasks that succeeded with diagnostics.
	WarningCount int    `json:"warning_count,omitempty"`
	FirstWarning string `json:"first_warning,omitempty"`

	// The remaining fields are not stored: they are derived from the above, or are hints.
	index             int
	spec              *model.TaskGroupSpec
	indices           model.IndexRange
	dependencies      []*taskGroup
	retryQueue        []*activeTask // tasks in phaseQueued, sorted by due time
	countByPhase      [phaseCount]int
	stoppingCount     int
	unusedGrants      model.IntervalSet // grants without a task
	runTimes          runTimeEstimator
	failingNodes      []string // sorted nodes whose failure streak has reached the threshold
	eligibilityChecks []eligibilityCheck
	containerSpec     *model.ContainerSpec // cached spec with the current addresses; nil when stale
}

type taskPhase uint8

const (
	phaseQueued   taskPhase = iota // waiting for a grant after an earlier attempt or placement
	phasePlaced                    // has a grant; waiting for its gang or its dependencies
	phaseLaunched                  // sent to the agent
	phaseStarted                   // reported as started by the agent
	phaseCount
)

// activeTask is a task that is queued for a retry or assigned to a grant.
type activeTask struct {
	Position       int       `json:"position"`
	AttemptCount   int       `json:"attempts"`
	FailureCount   int       `json:"failures,omitempty"`    // compared with TaskGroupSpec.Retries
	RestartCount   int       `json:"restarts,omitempty"`    // service restarts since the last stable run
	NodeFaultCount int       `json:"node_faults,omitempty"` // attempts ended by a node fault
	FailedNodes    []string  `json:"failed_on,omitempty"`   // the latest nodes on which it failed
	Phase          taskPhase `json:"phase,omitempty"`
	Grant          int32     `json:"grant,omitempty"`
	// DueOrLaunchedAt is the due time in phaseQueued, and otherwise the launch time.
	DueOrLaunchedAt time.Time `json:"at,omitzero"`
	// TargetState is set while the task is being stopped. The task enters that state when its container ends.
	TargetState model.JobState `json:"then,omitempty"`
	LastResult  *AttemptResult `json:"last,omitempty"`
}

type AttemptResult struct {
	Node    string           `json:"node"`
	Exit    model.ExitStatus `json:"exit"`
	EndedAt time.Time        `json:"at"`
}

type Placement struct {
	Node  string  `json:"node"`
	Host  string  `json:"host"`
	Ports []int32 `json:"ports,omitempty"`
}

// grantSlot is a grant and the tasks that run on it sequentially.
type grantSlot struct {
	Placement
	tasks []*activeTask // by position
}

// New returns a waiting job without requests. submission.Spec must be valid.
func New(submission Submission, session, pool string) *Job {
	progress := Progress{Sessions: []string{session}, Pool: pool, State: model.StateWaiting}
	for i := range submission.Spec.Groups {
		group := &taskGroup{
			Count: submission.Spec.Groups[i].TaskCount(),
			Tasks: map[int]*activeTask{}, TaskSets: map[model.JobState]*taskSet{}, Results: map[int]AttemptResult{}, Slots: map[int32]*grantSlot{},
		}
		for _, state := range []model.JobState{model.StateWaiting, model.StateSucceeded, model.StateFailed, model.StateCancelled, model.StateStopped, model.StateRemoved} {
			group.TaskSets[state] = &taskSet{ByAttempts: map[int]model.IntervalSet{}}
		}
		group.TaskSets[model.StateWaiting].setPositions(0, model.NewIntervalSet(0, group.Count))
		group.TaskSets[model.StateWaiting].Count = group.Count
		progress.Groups = append(progress.Groups, group)
	}
	return RestoreJob(submission, progress)
}

// RestoreJob builds a job from its stored parts and recomputes the derived fields.
func RestoreJob(submission Submission, progress Progress) *Job {
	job := &Job{Submission: submission, Progress: progress, hasPrimaryTasks: submission.Spec.HasPrimaryTasks()}
	for i, group := range job.Groups {
		group.index, group.spec = i, &job.Spec.Groups[i]
		group.indices = group.spec.Indices()
		if group.spec.Service {
			group.indices = model.NewConsecutiveRange(0, model.MaxJobAddresses) // covers every possible instance count
		}
		for _, name := range group.spec.After {
			group.dependencies = append(group.dependencies, job.Groups[job.Spec.FindGroupIndex(name)])
		}
		for grant := range group.Slots {
			group.unusedGrants.AddInterval(int(grant), int(grant)+1)
		}
		for _, task := range group.Tasks {
			group.indexTask(task)
		}
		group.indexFailingNodes()
	}
	return job
}

// Session returns the handle of the job's latest session.
func (j *Job) Session() string { return j.Sessions[len(j.Sessions)-1] }

func (j *Job) RequestCount() (count int) {
	for _, group := range j.Groups {
		count += group.PendingRequests.Len() + len(group.Slots)
	}
	return count
}

// GetNextDueTime returns the next time after now at which the job needs Reconcile without an event, if any.
func (j *Job) GetNextDueTime(now time.Time) (due time.Time, found bool) {
	updateDueTime := func(candidate time.Time) {
		if !found || candidate.Before(due) {
			due, found = candidate, true
		}
	}
	if now.Before(j.ResumeAt) {
		updateDueTime(j.ResumeAt)
	}
	for _, group := range j.Groups {
		if i := group.countDueRetries(now); i < len(group.retryQueue) {
			updateDueTime(group.retryQueue[i].DueOrLaunchedAt)
		}
		if group.hasExtraExclusions(nil) {
			updateDueTime(now.Add(avoidanceReviewInterval))
		}
	}
	return due, found
}

func compareByDueTime(a, b *activeTask) int {
	return cmp.Or(a.DueOrLaunchedAt.Compare(b.DueOrLaunchedAt), compareByPosition(a, b))
}
func compareByPosition(a, b *activeTask) int { return a.Position - b.Position }

// indexTask adds an active task to the counters, and to the queue or its slot.
func (g *taskGroup) indexTask(task *activeTask) {
	g.adjustCounters(task, 1)
	if task.Phase == phaseQueued {
		g.retryQueue = insertSorted(g.retryQueue, task, compareByDueTime)
		return
	}
	slot := g.Slots[task.Grant]
	slot.tasks = insertSorted(slot.tasks, task, compareByPosition)
	g.unusedGrants.RemoveInterval(int(task.Grant), int(task.Grant)+1)
}

// removeTask removes the task at position from Tasks or TaskSets, and from the indexes.
func (g *taskGroup) removeTask(position int) {
	task := g.Tasks[position]
	if task == nil {
		for _, tasks := range g.TaskSets {
			tasks.removeTask(position)
		}
		delete(g.Results, position)
		return
	}
	delete(g.Tasks, position)
	g.adjustCounters(task, -1)
	if task.Phase == phaseQueued {
		g.retryQueue = deleteSorted(g.retryQueue, task, compareByDueTime)
		return
	}
	slot := g.Slots[task.Grant]
	slot.tasks = deleteSorted(slot.tasks, task, compareByPosition)
	if len(slot.tasks) == 0 {
		g.unusedGrants.AddInterval(int(task.Grant), int(task.Grant)+1)
	}
}

func (g *taskGroup) adjustCounters(task *activeTask, delta int) {
	g.countByPhase[task.Phase] += delta
	if task.TargetState != "" {
		g.stoppingCount += delta
	}
}

func insertSorted[T any](items []T, item T, compare func(a, b T) int) []T {
	i, _ := slices.BinarySearchFunc(items, item, compare)
	return slices.Insert(items, i, item)
}

func deleteSorted(tasks []*activeTask, task *activeTask, compare func(a, b *activeTask) int) []*activeTask {
	i, _ := slices.BinarySearchFunc(tasks, task, compare)
	if i == 0 {
		tasks[0] = nil
		return tasks[1:]
	}
	return slices.Delete(tasks, i, i+1)
}

// listActiveTasks returns Tasks sorted by position, so that no decision depends on map iteration order.
func (g *taskGroup) listActiveTasks() []*activeTask {
	return slices.SortedFunc(maps.Values(g.Tasks), compareByPosition)
}

func (g *taskGroup) countDueRetries(now time.Time) int {
	due, _ := slices.BinarySearchFunc(g.retryQueue, now, func(task *activeTask, now time.Time) int {
		if task.DueOrLaunchedAt.After(now) {
			return 1
		}
		return -1
	})
	return due
}

// countDueTasks returns the number of tasks that could use a grant at now.
func (g *taskGroup) countDueTasks(now time.Time) int {
	return g.countDueRetries(now) + g.TaskSets[model.StateWaiting].Count
}

// hasUnplacedTasks reports whether some task needs a grant, now or after its backoff.
func (g *taskGroup) hasUnplacedTasks() bool {
	return len(g.retryQueue) > 0 || g.TaskSets[model.StateWaiting].Count > 0
}

// isFinished reports whether all tasks have ended. It is false for a service scaled to 0, which may be scaled up.
func (g *taskGroup) isFinished() bool { return g.isIdle() && g.Count > 0 }

func (g *taskGroup) isIdle() bool {
	return len(g.Tasks) == 0 && g.TaskSets[model.StateWaiting].Count == 0
}

func (g *taskGroup) hasSucceeded() bool {
	return g.isFinished() && g.TaskSets[model.StateSucceeded].Count == g.Count
}

// isReady reports whether the groups that depend on this one may start tasks.
func (g *taskGroup) isReady() bool {
	return g.hasSucceeded() || g.ServiceReady && g.countByPhase[phaseStarted] > 0
}

// hasFailed reports whether the group cannot become ready without RetryJob.
func (g *taskGroup) hasFailed() bool {
	if g.spec.Service && !g.ServiceReady && g.hasUnsuccessfulTasks() {
		return true
	}
	return g.isFinished() && !g.hasSucceeded()
}

func (g *taskGroup) canStart() bool {
	return !slices.ContainsFunc(g.dependencies, func(dependency *taskGroup) bool { return !dependency.isReady() })
}
