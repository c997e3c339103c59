package jobs

import (
	"fmt"
	"slices"
	"time"

	"corona/model"
)

// MaxSessions limits the sessions of a job, and therefore the retries of an ended job.
const MaxSessions = 100

// CancelJob stops the job's tasks. The job ends when their containers have ended.
func (d *Driver) CancelJob(reason string) {
	if d.job.State.IsTerminal() || d.job.State == model.StateCancelling {
		return
	}
	d.recordChange(nil, Change{Op: opCancelJob, Text: reason})
	for _, group := range d.job.Groups {
		d.stopGroup(group, model.StateCancelled)
	}
}

// HandleSessionEnd cancels a job whose session was ended externally. No further container events arrive, so it marks
// every active task as stopped.
func (d *Driver) HandleSessionEnd(reason string) {
	d.CancelJob(reason)
	for _, group := range d.job.Groups {
		for _, task := range group.listActiveTasks() {
			d.handleTaskExit(group, *task, model.ExitStatus{Reason: model.ExitStopped, Code: model.ExitCodeUnknown})
		}
	}
}

// RetryJob requeues the failed and cancelled tasks and resets their failure counts. If the job has ended, it calls
// startSession for a new session.
func (d *Driver) RetryJob(startSession func() (session, pool string, err error)) error {
	job := d.job
	switch {
	case job.State == model.StateCancelling:
		return fmt.Errorf("job %d is being cancelled; retry it once it has ended", job.ID)
	case !slices.ContainsFunc(job.Groups, (*taskGroup).hasUnsuccessfulTasks):
		return fmt.Errorf("job %d has no failed or cancelled tasks", job.ID)
	case job.State.IsTerminal() && len(job.Sessions) == MaxSessions:
		return fmt.Errorf("job %d has run %d times, which is the limit; submit a new job", job.ID, MaxSessions)
	case !job.State.IsTerminal() && slices.ContainsFunc(job.Groups, (*taskGroup).hasTerminatingTasks):
		return fmt.Errorf("job %d is still stopping some tasks; retry it once they have ended", job.ID)
	}
	if job.State.IsTerminal() {
		session, pool, err := startSession()
		if err != nil {
			return err
		}
		d.recordChange(nil, Change{Op: opReopenJob, Text: session, Pool: pool})
	}
	for _, group := range job.Groups {
		if group.NodeFailures.Streaks != nil { // the nodes may have been repaired
			d.recordChange(group, Change{Op: opResetStreaks})
		}
		retriedStates := []model.JobState{model.StateFailed, model.StateCancelled, model.StateStopped}
		if !group.spec.Service && job.listGangGroups(group) != nil && group.hasUnsuccessfulTasks() {
			retriedStates = append(retriedStates, model.StateSucceeded)
		}
		for _, state := range retriedStates {
			if group.TaskSets[state].Count > 0 {
				d.recordChange(group, Change{Op: opMoveTasks, FromState: state, State: model.StateWaiting})
			}
		}
	}
	return nil
}

func (g *taskGroup) hasUnsuccessfulTasks() bool {
	return g.TaskSets[model.StateFailed].Count+g.TaskSets[model.StateCancelled].Count > 0
}

// hasTerminatingTasks reports whether a task is being stopped into a terminal state, which a retry would miss.
func (g *taskGroup) hasTerminatingTasks() bool {
	return g.stoppingCount > 0 && slices.ContainsFunc(g.listActiveTasks(), func(task *activeTask) bool { return task.TargetState.IsTerminal() })
}

// ScaleService sets a service's instance count, removing the highest indices first. name may be empty if the job has
// only one service.
func (d *Driver) ScaleService(name string, count int) error {
	job := d.job
	group, err := job.findService(name)
	switch {
	case err != nil:
		return err
	case job.State.IsTerminal() || job.State == model.StateCancelling || job.hasFinishedTasks():
		return fmt.Errorf("job %d is no longer running", job.ID)
	case count < 0 || count > model.MaxJobAddresses:
		return fmt.Errorf("the count must be from 0 to %d, got %d", model.MaxJobAddresses, count)
	}
	err = job.Spec.CheckAddressCount(func(groupIndex int) int {
		if groupIndex == group.index {
			return count
		}
		return job.Groups[groupIndex].Count
	})
	if err != nil {
		return err
	}
	d.recordChange(group, Change{Op: opScaleService, Count: count})
	for _, task := range group.listActiveTasks() {
		if task.Position >= count {
			d.stopTask(group, *task, model.StateWaiting) // so that it restarts if the group is scaled up before it ends
		}
	}
	return nil
}

func (j *Job) findService(name string) (*taskGroup, error) {
	if name == "" {
		services := slices.DeleteFunc(slices.Clone(j.Groups), func(group *taskGroup) bool { return !group.spec.Service })
		if len(services) != 1 {
			return nil, fmt.Errorf("job %d has %d services; name the group to scale", j.ID, len(services))
		}
		return services[0], nil
	}
	group, err := j.findGroup(name)
	if err == nil && !group.spec.Service {
		return nil, fmt.Errorf("group %s is a task array, and only a service can be scaled", name)
	}
	return group, err
}

// findGroup returns the group with the given name, which may be empty if the job has only one group.
func (j *Job) findGroup(name string) (*taskGroup, error) {
	if name == "" && len(j.Groups) == 1 {
		return j.Groups[0], nil
	}
	if i := j.Spec.FindGroupIndex(name); i >= 0 {
		return j.Groups[i], nil
	}
	return nil, j.Spec.NewUnknownGroupError(name)
}

// DiscardLaterAttempts is called after a restore from backup. It withdraws the pending requests and skips skipCount
// request IDs, so that no container reuses the name of one launched after the backup. The job requests no grant before resumeAt.
func (d *Driver) DiscardLaterAttempts(skipCount int, resumeAt time.Time) {
	d.recordChange(nil, Change{Op: opSkipRequests, Count: skipCount, Until: resumeAt})
	for _, group := range d.job.Groups {
		d.withdrawRequests(group, 0)
	}
}
