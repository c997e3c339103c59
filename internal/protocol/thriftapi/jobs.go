package thriftapi

import (
	"context"
	"time"

	"corona/clustermanager"
	"corona/gen-go/jobsapi"
	"corona/internal/auth"
	"corona/internal/httpserver"
	"corona/internal/idlconv"
	"corona/model"
)

// JobService implements the service in thrift/jobs.thrift.
type JobService struct{ Manager *clustermanager.Manager }

func (j JobService) Mount(server *httpserver.Server) {
	const overheadBytes = 8 << 20 // for the lines' length prefixes and the group specs
	access := httpserver.AccessPolicy{Roles: auth.RoleUser, MaxBodyBytes: model.MaxTotalLineBytes + overheadBytes}
	server.MountThrift(jobsapi.JOBS_PATH, jobsapi.NewJobsProcessor(j), access)
}

func toJobSummaryResult(summary model.JobSummary, err error) (*jobsapi.JobSummary, error) {
	return idlconv.ToJobSummary(summary), err
}

func (j JobService) Submit(ctx context.Context, idl *jobsapi.JobSpec) (*jobsapi.JobSummary, error) {
	spec, err := idlconv.FromJobSpec(idl)
	if err != nil {
		return nil, err
	}
	return toJobSummaryResult(j.Manager.SubmitJob(httpserver.GetPrincipal(ctx), spec))
}

func (j JobService) ListJobs(ctx context.Context, query *jobsapi.JobQuery) (*jobsapi.JobPage, error) {
	page, err := j.Manager.ListJobs(httpserver.GetPrincipal(ctx), idlconv.FromJobQuery(query))
	return idlconv.ToJobPage(page), err
}

func (j JobService) GetJob(ctx context.Context, id int64) (*jobsapi.JobStatus, error) {
	status, err := j.Manager.GetJobStatus(httpserver.GetPrincipal(ctx), id)
	return idlconv.ToJobStatus(status), err
}

func (j JobService) ListTasks(ctx context.Context, id int64, query *jobsapi.TaskQuery) (*jobsapi.TaskPage, error) {
	page, err := j.Manager.ListJobTasks(httpserver.GetPrincipal(ctx), id, idlconv.FromTaskQuery(query))
	return idlconv.ToTaskPage(page), err
}

func (j JobService) WaitJob(ctx context.Context, id, waitMs int64) (*jobsapi.JobSummary, error) {
	return toJobSummaryResult(j.Manager.WaitForJob(ctx, id, idlconv.ToDuration(waitMs, time.Millisecond)))
}

func (j JobService) ReadOutput(ctx context.Context, id int64, query *jobsapi.JobOutputQuery) (*jobsapi.JobOutputPage, error) {
	page, err := j.Manager.ReadJobOutput(ctx, httpserver.GetPrincipal(ctx), id, idlconv.FromJobOutputQuery(query))
	return idlconv.ToJobOutputPage(page), err
}

func (j JobService) CancelJob(ctx context.Context, id int64) (*jobsapi.JobSummary, error) {
	return toJobSummaryResult(j.Manager.CancelJob(httpserver.GetPrincipal(ctx), id))
}

func (j JobService) RetryJob(ctx context.Context, id int64) (*jobsapi.JobSummary, error) {
	return toJobSummaryResult(j.Manager.RetryJob(httpserver.GetPrincipal(ctx), id))
}

func (j JobService) ScaleJob(ctx context.Context, id int64, group string, count int32) (*jobsapi.JobSummary, error) {
	return toJobSummaryResult(j.Manager.ScaleJob(httpserver.GetPrincipal(ctx), id, group, int(count)))
}
