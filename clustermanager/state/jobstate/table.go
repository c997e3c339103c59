// Package jobstate is the part of the state machine that stores jobs and runs their drivers.
package jobstate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"corona/clustermanager/jobs"
	"corona/clustermanager/state/agents"
	"corona/clustermanager/state/core"
	"corona/model"
	"corona/sessions"
)

// JobTable connects the reconciler of package jobs to sessions, containers and the record log.
type JobTable struct {
	*agents.AgentTable
	Jobs *jobs.Table

	dueTimes map[*jobs.Job]int64 // when each job must be reconciled even without events; leader only
}

func NewJobTable(agentTable *agents.AgentTable) *JobTable {
	t := &JobTable{AgentTable: agentTable, Jobs: jobs.NewTable(), dueTimes: map[*jobs.Job]int64{}}
	t.Register[jobSubmitted](t)
	t.Register[jobChanged](t)
	t.Register[jobRestored](t)
	t.Register[lastJobIDSet](t)
	return t
}

// SubmitJob starts a job. The caller has validated spec.
func (t *JobTable) SubmitJob(spec *model.JobSpec, user string, admin bool) (*jobs.Job, error) {
	submission := jobs.Submission{ID: t.Jobs.LastID + 1, User: user, Admin: admin, SubmittedAt: t.getCurrentTime(), Spec: spec}
	handle, pool, err := t.StartJobSession(&submission)
	if err != nil {
		return nil, err
	}
	t.AppendAndApply(t, &jobSubmitted{submission, handle, pool})
	job := t.Jobs.Get(submission.ID)
	t.reconcileJob(job)
	return job, nil
}

// StartJobSession starts a session for submission, if it passes admission and its input files are uploaded.
func (t *JobTable) StartJobSession(submission *jobs.Submission) (handle, pool string, err error) {
	spec := submission.Spec
	if err := t.Jobs.CheckAdmission(spec); err != nil {
		return "", "", err
	}
	if previous := t.Jobs.Get(submission.ID); previous != nil && t.HasContainers(previous.Session()) {
		return "", "", fmt.Errorf("job %d still has tasks that are being stopped; retry it once they have ended", submission.ID)
	}
	for i, containerSpec := range spec.ListContainerSpecs() {
		group := &spec.Groups[i]
		if len(group.ExcludeHosts) > 0 || group.Array.IsInterleaved() {
			if err := t.RequireVersion(2, "exclude_hosts, or an array of large interleaved ranges,"); err != nil {
				return "", "", err
			}
		}
		if err := cmp.Or(t.CheckSpec(containerSpec), core.ValidateResources(group.Size)); err != nil {
			return "", "", &model.FieldError{Group: group.Name, Err: err}
		}
	}
	info := sessions.Info{Name: spec.Name, User: submission.User, Pool: spec.Pool, Priority: spec.Priority}
	session, err := t.StartSession(core.SessionOptions{Info: info, Dialect: sessions.DialectJob, Admin: submission.Admin})
	if err != nil {
		return "", "", err
	}
	return session.Handle, session.Pool, nil
}

// GetJob returns the job with the given id, or a *model.UnknownJobError.
func (t *JobTable) GetJob(id int64) (*jobs.Job, error) {
	switch job := t.Jobs.Get(id); {
	case job != nil:
		return job, nil
	case id > 0 && id <= t.Jobs.LastID:
		return nil, &model.UnknownJobError{Message: fmt.Sprintf("job %d has dropped out of the history, or was submitted after the backup that was restored", id)}
	default:
		return nil, &model.UnknownJobError{Message: fmt.Sprintf("there is no job %d; see `corona job list`", id)}
	}
}

// RunJobCommand runs command on the driver of job, and reconciles the job before and after.
func (t *JobTable) RunJobCommand(job *jobs.Job, command func(*jobs.Driver) error) error {
	t.reconcileJob(job)
	err := command(t.newDriver(job))
	t.reconcileJob(job)
	return err
}

// GetJobStatus returns job.BuildStatus with the scheduler's pending reasons added.
func (t *JobTable) GetJobStatus(job *jobs.Job, includePrivate bool) model.JobStatus {
	status := job.BuildStatus(includePrivate)
	if wait := job.ResumeAt.Sub(time.UnixMilli(t.Now)); wait > 0 && !job.State.IsTerminal() {
		status.PendingReasons = append(status.PendingReasons,
			fmt.Sprintf("the job was restored from a backup, and resumes in %v, when any later attempt has stopped", wait.Round(time.Second)))
	}
	if session := t.Sessions.Find(job.Session()); session != nil {
		for _, reason := range t.ExplainPendingRequests(session) {
			status.PendingReasons = append(status.PendingReasons, fmt.Sprintf("tasks of %s: %s", reason.Size, reason.Text))
		}
	}
	return status
}

func (t *JobTable) SkipJobIDs(advanceCounter func(int64) int64) {
	t.AppendAndApply(t, &lastJobIDSet{advanceCounter(t.Jobs.LastID)})
}

// DiscardLaterAttempts makes each active job skip drawSkipCount() request IDs after a backup was restored.
func (t *JobTable) DiscardLaterAttempts(resumeAt time.Time, drawSkipCount func() int) {
	for _, job := range slices.Clone(t.Jobs.All()) {
		if !job.State.IsTerminal() {
			t.newDriver(job).DiscardLaterAttempts(drawSkipCount(), resumeAt)
		}
	}
}

func (t *JobTable) IsJobSession(handle string) bool { return t.Jobs.FindBySession(handle) != nil }

func (t *JobTable) FindOutputOwner(handle string) (user string, outputExpired, found bool) {
	if job := t.Jobs.FindByAnySession(handle); job != nil {
		return job.User, job.OutputExpired, true
	}
	return "", false, false
}

func (t *JobTable) OnOutputExpired(handle string) {
	if job := t.Jobs.FindByAnySession(handle); job != nil {
		t.CopyOnWrite(job)
		job.OutputExpired = true
	}
}

// CheckJobInvariants compares each job's request count with that of its session.
func (t *JobTable) CheckJobInvariants(reportf core.ReportFunc) {
	for session := range t.Sessions.All() {
		if job := t.Jobs.FindBySession(session.Handle); job != nil && job.RequestCount() != session.RequestCount() {
			reportf("job %d counts %d requests, but its session has %d", job.ID, job.RequestCount(), session.RequestCount())
		}
	}
}
