package clustermanager

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"corona/clustermanager/jobs"
	"corona/clustermanager/state"
	"corona/internal/auth"
	"corona/model"
)

// SubmitJob starts a job that caller.User owns.
func (m *Manager) SubmitJob(caller auth.Principal, spec *model.JobSpec) (model.JobSummary, error) {
	if err := authorizeCluster(caller, auth.ActionSubmit); err != nil {
		return model.JobSummary{}, err
	}
	if err := spec.Validate(); err != nil {
		return model.JobSummary{}, err
	}
	submit := func(s *state.State) (string, error) {
		job, err := s.SubmitJob(spec, caller.User, caller.Admin)
		if err != nil {
			return "", err
		}
		return strconv.FormatInt(job.ID, 10), nil
	}
	return m.executeWithResult(func(s *state.State) (model.JobSummary, error) {
		result, err := s.ExecuteIdempotent(caller.IdempotencyKey(), submit)
		if err != nil {
			return model.JobSummary{}, err
		}
		id, _ := strconv.ParseInt(result, 10, 64) // 0 if the call ID was first used for a different command
		job, err := s.GetJob(id)
		if err != nil {
			return model.JobSummary{}, err
		}
		return job.Summary(), nil
	})
}

// readJob runs query on job id, with the guarantees of readLinearizable.
func (m *Manager) readJob(id int64, query func(*state.State, *jobs.Job) error) error {
	return m.executeInSafeMode(auth.Principal{}, func(s *state.State) error {
		job, err := s.GetJob(id)
		if err != nil {
			return err
		}
		return query(s, job)
	})
}

// ListJobs returns the page of jobs that matches query, newest first. It requires no token.
func (m *Manager) ListJobs(caller auth.Principal, query model.JobQuery) (page model.JobPage, err error) {
	if err := authorizeCluster(caller, auth.ActionReadSummary); err != nil {
		return page, err
	}
	if query.State != "" && !slices.Contains(model.JobStates, query.State) {
		return page, fmt.Errorf("invalid job state %.40q: expected one of %v", query.State, model.JobStates)
	}
	if query.OwnedByCaller {
		query.User = caller.User
	}
	return m.readLinearizable(func(s *state.State) (model.JobPage, error) { return s.Jobs.List(query), nil })
}

// GetJobStatus returns the status of job id. Commands and environment are omitted unless caller is its owner or an
// admin.
func (m *Manager) GetJobStatus(caller auth.Principal, id int64) (status model.JobStatus, err error) {
	err = m.readJob(id, func(s *state.State, job *jobs.Job) error {
		status = s.GetJobStatus(job, authorizeJob(caller, auth.ActionReadJobDetails, job) == nil)
		return nil
	})
	return status, err
}

// ListJobTasks returns a page of the tasks of job id. Lines and diagnostics are omitted unless caller is its owner or
// an admin.
func (m *Manager) ListJobTasks(caller auth.Principal, id int64, query model.TaskQuery) (page model.TaskPage, err error) {
	err = m.readJob(id, func(_ *state.State, job *jobs.Job) (err error) {
		page, err = job.ListTasks(query, authorizeJob(caller, auth.ActionReadJobDetails, job) == nil)
		return err
	})
	return page, err
}

// watchJob returns a channel that is closed when job ends or leadership is lost. It must run on the event loop.
func (m *Manager) watchJob(s *state.State, job *jobs.Job) <-chan struct{} {
	if session := s.Sessions.Find(job.Session()); session != nil {
		return m.loop.watchSession(session)
	}
	return closedChannel
}

// WaitForJob blocks until job id ends or wait expires, and returns its summary.
func (m *Manager) WaitForJob(ctx context.Context, id int64, wait time.Duration) (summary model.JobSummary, err error) {
	var ended <-chan struct{}
	readSummary := func(s *state.State, job *jobs.Job) error {
		summary, ended = job.Summary(), m.watchJob(s, job)
		return nil
	}
	if err := m.readJob(id, readSummary); err != nil || summary.State.IsTerminal() {
		return summary, err
	}
	ctx, cancel := context.WithTimeout(ctx, min(wait, model.MaxOutputWait))
	defer cancel()
	select {
	case <-ended:
	case <-ctx.Done():
	}
	err = m.readJob(id, readSummary)
	return summary, err
}

// CancelJob stops a job's tasks. The job ends after all of them have exited.
func (m *Manager) CancelJob(caller auth.Principal, id int64) (model.JobSummary, error) {
	return m.executeJobCommand(caller, id, func(_ *state.State, _ *jobs.Job, driver *jobs.Driver) error {
		driver.CancelJob("cancelled by " + caller.User)
		return nil
	})
}

// RetryJob resubmits the failed and cancelled tasks of job id.
func (m *Manager) RetryJob(caller auth.Principal, id int64) (model.JobSummary, error) {
	return m.executeJobCommand(caller, id, func(s *state.State, job *jobs.Job, driver *jobs.Driver) error {
		return driver.RetryJob(func() (string, string, error) { return s.StartJobSession(&job.Submission) })
	})
}

// ScaleJob sets the number of a service's instances. group may be empty if the job has only one service.
func (m *Manager) ScaleJob(caller auth.Principal, id int64, group string, count int) (model.JobSummary, error) {
	return m.executeJobCommand(caller, id, func(_ *state.State, _ *jobs.Job, driver *jobs.Driver) error {
		return driver.ScaleService(group, count)
	})
}

func (m *Manager) executeJobCommand(caller auth.Principal, id int64, command func(*state.State, *jobs.Job, *jobs.Driver) error) (model.JobSummary, error) {
	return m.executeWithResult(func(s *state.State) (model.JobSummary, error) {
		job, err := s.GetJob(id)
		if err != nil {
			return model.JobSummary{}, err
		}
		if err := authorizeJob(caller, auth.ActionControlJob, job); err != nil {
			return model.JobSummary{}, err
		}
		_, err = s.ExecuteIdempotent(caller.IdempotencyKey(), func(s *state.State) (string, error) {
			return "", s.RunJobCommand(job, func(driver *jobs.Driver) error { return command(s, job, driver) })
		})
		return job.Summary(), err
	})
}

func authorizeJob(caller auth.Principal, action auth.Action, job *jobs.Job) error {
	return auth.Authorize(caller, action, auth.Owner{Object: fmt.Sprint("job ", job.ID), User: job.User})
}
