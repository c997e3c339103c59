package client

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"corona/gen-go/jobsapi"
	"corona/internal/idlconv"
	"corona/internal/retry"
	"corona/model"
)

func (c *Conn) newJobsClient() jobsapi.Jobs {
	return jobsapi.NewJobsClient(c.NewThriftClient(jobsapi.JOBS_PATH))
}

func convertJobSummary(response *jobsapi.JobSummary, err error) (model.JobSummary, error) {
	return idlconv.FromJobSummary(response), err
}

// SubmitJob submits a job whose input files are already uploaded. Retries do not create a second job.
func (c *Conn) SubmitJob(ctx context.Context, spec *model.JobSpec) (model.JobSummary, error) {
	return convertJobSummary(c.newJobsClient().Submit(ctx, idlconv.ToJobSpec(spec)))
}

// ListJobs returns a page of jobs, newest first.
func (c *Conn) ListJobs(ctx context.Context, query model.JobQuery) (model.JobPage, error) {
	page, err := c.newJobsClient().ListJobs(ctx, idlconv.ToJobQuery(query))
	return idlconv.FromJobPage(page), err
}

// GetJob returns a job's status.
func (c *Conn) GetJob(ctx context.Context, id int64) (model.JobStatus, error) {
	status, err := c.newJobsClient().GetJob(ctx, id)
	return idlconv.FromJobStatus(status), err
}

// ListJobTasks returns a page of a job's tasks.
func (c *Conn) ListJobTasks(ctx context.Context, id int64, query model.TaskQuery) (model.TaskPage, error) {
	page, err := c.newJobsClient().ListTasks(ctx, id, idlconv.ToTaskQuery(query))
	return idlconv.FromTaskPage(page), err
}

// WaitJob returns when the job has ended or after timeout, which is capped at [model.MaxOutputWait].
func (c *Conn) WaitJob(ctx context.Context, id int64, timeout time.Duration) (model.JobSummary, error) {
	return convertJobSummary(c.newJobsClient().WaitJob(ctx, id, timeout.Milliseconds()))
}

// CancelJob stops a job's tasks. The job ends when all of them have exited.
func (c *Conn) CancelJob(ctx context.Context, id int64) (model.JobSummary, error) {
	return convertJobSummary(c.newJobsClient().CancelJob(ctx, id))
}

// RetryJob runs a job's failed and cancelled tasks again.
func (c *Conn) RetryJob(ctx context.Context, id int64) (model.JobSummary, error) {
	return convertJobSummary(c.newJobsClient().RetryJob(ctx, id))
}

// ScaleJob sets the number of a service's instances. group may be empty if the job has only one service.
func (c *Conn) ScaleJob(ctx context.Context, id int64, group string, count int) (model.JobSummary, error) {
	return convertJobSummary(c.newJobsClient().ScaleJob(ctx, id, group, idlconv.ClampToInt32(count)))
}

// MissingOutputError lists the nodes whose output could not be read. All other output was read.
type MissingOutputError struct {
	Nodes   []string // nodes whose agents are unreachable
	Removed []string // nodes that have deleted part of the output
}

func (e *MissingOutputError) Error() string {
	var causes []string
	if len(e.Nodes) > 0 {
		causes = append(causes, fmt.Sprintf("the output kept on %s is missing, because no agent answers there", strings.Join(e.Nodes, ", ")))
	}
	if len(e.Removed) > 0 {
		causes = append(causes, fmt.Sprintf("the output kept on %s is missing, because it %s", strings.Join(e.Removed, ", "), removalCause))
	}
	return strings.Join(causes, "; ")
}

const removalCause = "was removed from the node (deleted, or evicted by the agent's --output-size or --output-age)"

func (e *MissingOutputError) addPage(page model.OutputPage) {
	e.Nodes, e.Removed = page.UnreachableNodes, slices.Compact(slices.Sorted(slices.Values(append(e.Removed, page.RemovedNodes...))))
}

func (e *MissingOutputError) toError() error {
	if len(e.Nodes)+len(e.Removed) == 0 {
		return nil
	}
	return e
}

// DescribeGap formats why a chunk's Skipped bytes are missing. source names the chunk's task or container.
func DescribeGap(chunk model.OutputChunk, source string) string {
	if chunk.SkipCause == model.SkippedByRemoval {
		return fmt.Sprintf("%d bytes of the output of %s are missing, because it %s", chunk.SkippedBytes, source, removalCause)
	}
	return fmt.Sprintf("%d bytes of the output of %s were dropped, because the log exceeds the agent's --log-size", chunk.SkippedBytes, source)
}

// Agents reconnect within seconds of a restart. A read with query.Wait uses the longer timeout.
const (
	agentReconnectTimeout  = 2 * time.Second
	followReconnectTimeout = 30 * time.Second
	agentRetryDelay        = 100 * time.Millisecond
)

// ReadJobOutput passes each output page of job id to consume, exactly once and in order, across manager restarts. If
// query.Wait is positive, it follows the job until it ends, and calls consume at least once per query.Wait.
func (c *Conn) ReadJobOutput(ctx context.Context, id int64, query model.JobOutputQuery, consume func(model.JobOutputPage) error) (model.JobSummary, error) {
	var deadline time.Time
	var missingOutput MissingOutputError
	reconnectTimeout := agentReconnectTimeout
	if query.Wait > 0 {
		reconnectTimeout = followReconnectTimeout
	}
	for {
		response, err := c.newJobsClient().ReadOutput(ctx, id, idlconv.ToJobOutputQuery(query))
		page := idlconv.FromJobOutputPage(response)
		if err == nil {
			err = consume(page)
		}
		query.Cursor = page.Cursor
		missingOutput.addPage(page.OutputPage)
		switch {
		case err != nil:
			return page.Job, err
		case page.HasMore || query.Wait > 0 && !page.Job.State.IsTerminal():
			deadline = time.Time{}
		case len(page.UnreachableNodes) == 0:
			return page.Job, missingOutput.toError()
		case deadline.IsZero():
			deadline = time.Now().Add(reconnectTimeout)
		case time.Now().After(deadline):
			return page.Job, &missingOutput
		default:
			_ = retry.Sleep(ctx, agentRetryDelay) // the next ReadOutput reports a cancellation
		}
	}
}

// LogStreams selects stdout and stderr in a [model.JobOutputQuery].
const LogStreams = model.StreamStdout | model.StreamStderr
