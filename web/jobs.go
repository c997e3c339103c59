package web

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"corona/clustermanager/query"
	"corona/internal/auth"
	"corona/model"
)

func (s *site) listJobEndpoints() []endpoint {
	newJobAction := func(verb, summary string, execute func(auth.Principal, int64) (model.JobSummary, error)) endpoint {
		return newActionEndpoint("/jobs/{id}/"+verb, accessUser, summary, func(r *http.Request) error {
			id, err := parseJobID(r)
			if err == nil {
				_, err = execute(getPrincipal(r), id)
			}
			return err
		})
	}
	return []endpoint{
		newQueryEndpoint("/jobs", "List running and ended jobs; by default newest first", s.Queries.ListJobs,
			searchParameter, newStateParameter(query.JobStates...), userParameter, poolParameter, newSortParameter(query.JobSortOrders.ListKeys())),
		newGetEndpoint("/jobs/{id}", "Get a job with its pending reasons. The commands require the bearer token of its owner or an admin", s.getJob),
		newListEndpoint("/jobs/{id}/tasks", "List a job's tasks by group and index", s.listTasks,
			newStateParameter(query.FormatJobStates(model.TaskStates)...), queryParameter{name: "group", description: "Filter by task group"}),
		newPostEndpoint("/jobs/{id}/logs", accessUser, "Read the next page of a job's logs. Requires its owner or an admin", s.readLogs),
		newJobAction("cancel", "Stop a job's tasks", s.Manager.CancelJob),
		newJobAction("retry", "Run a job's failed and cancelled tasks again", s.Manager.RetryJob),
	}
}

func parseJobID(r *http.Request) (int64, error) {
	id, err := strconv.ParseInt(getPathParameter(r, "id"), 10, 64)
	if err != nil {
		return 0, newStatusError(http.StatusNotFound, "invalid job ID %.40q: expected a number from `corona job list`", getPathParameter(r, "id"))
	}
	return id, nil
}

func (s *site) getJob(r *http.Request) (model.JobStatus, error) {
	id, err := parseJobID(r)
	if err != nil {
		return model.JobStatus{}, err
	}
	return s.Manager.GetJobStatus(getPrincipal(r), id)
}

func (s *site) listTasks(r *http.Request, q query.Query) (query.Page[model.TaskStatus], error) {
	page := query.NewPage[model.TaskStatus](q, 0)
	id, err := parseJobID(r)
	if err = cmp.Or(err, query.ValidateChoice("task state", q.State, query.FormatJobStates(model.TaskStates))); err != nil {
		return page, err
	}
	page.Limit = min(page.Limit, model.MaxPageSize)
	taskQuery := model.TaskQuery{Group: r.URL.Query().Get("group"), State: model.JobState(q.State), Offset: page.Offset, Limit: page.Limit}
	tasks, err := s.Manager.ListJobTasks(getPrincipal(r), id, taskQuery)
	if err != nil && getStatusCode(err) == http.StatusConflict { // the only remaining cause is an unknown group
		return page, statusError{http.StatusBadRequest, err}
	}
	page.Total, page.Items = tasks.Total, tasks.Tasks
	return page, err
}

// logQuery is sent as a request body, because Cursor grows with the job's node count and may exceed URL limits.
type logQuery struct {
	Group     string `json:"group,omitempty"`
	Index     *int   `json:"index,omitempty"`
	Attempt   int    `json:"attempt,omitempty"`
	Stream    string `json:"stream,omitempty"`
	TailBytes int64  `json:"tail_bytes,omitempty"`
	Cursor    []byte `json:"cursor,omitempty"`
	WaitMs    int32  `json:"wait_ms,omitempty"`
}

type logPage struct {
	Chunks      []logChunk `json:"chunks"`
	Cursor      []byte     `json:"cursor"`
	More        bool       `json:"more"`
	JobEnded    bool       `json:"job_ended"`
	Unreachable []string   `json:"unreachable"`
	Removed     []string   `json:"removed,omitempty"` // nodes that have deleted an unknown amount of output
}

type logChunk struct {
	model.TaskAttempt
	Stream    string `json:"stream"`
	Skipped   int64  `json:"skipped"`
	SkipCause string `json:"skip_cause,omitempty"` // log_size_limit or removed
	Data      []byte `json:"data"`
	Last      bool   `json:"last"`
}

var streamNames = []string{model.StreamStdout: "stdout", model.StreamStderr: "stderr"}

func formatSkipCause(chunk *model.OutputChunk) string {
	switch {
	case chunk.SkipCause == model.SkippedByRemoval:
		return "removed"
	case chunk.SkippedBytes > 0:
		return "log_size_limit"
	}
	return ""
}

func (s *site) readLogs(r *http.Request, q logQuery) (logPage, error) {
	id, err := parseJobID(r)
	if err = cmp.Or(err, query.ValidateChoice("stream", q.Stream, streamNames[model.StreamStdout:])); err != nil {
		return logPage{}, err
	}
	output, err := s.Manager.ReadJobOutput(r.Context(), getPrincipal(r), id, model.JobOutputQuery{
		Group: q.Group, Index: q.Index, Attempt: q.Attempt, TailBytes: q.TailBytes, Cursor: q.Cursor,
		Streams: cmp.Or(model.OutputStream(slices.Index(streamNames, q.Stream)), model.StreamStdout|model.StreamStderr),
		Wait:    time.Duration(q.WaitMs) * time.Millisecond,
	})
	page := logPage{[]logChunk{}, output.Cursor, output.HasMore, output.Job.State.IsTerminal(), append([]string{}, output.UnreachableNodes...), output.RemovedNodes}
	for _, chunk := range output.Chunks {
		attempt, _ := model.ParseContainerName(chunk.Container)
		stream := streamNames[min(chunk.Stream, model.StreamStderr)]
		page.Chunks = append(page.Chunks, logChunk{attempt, stream, chunk.SkippedBytes, formatSkipCause(&chunk), append([]byte{}, chunk.Data...), chunk.IsLast})
	}
	return page, err
}

type jobsData struct {
	query.Page[model.JobSummary]
	States []string
}

func (s *site) loadJobsPage(_ *http.Request, p *page) (any, error) {
	list, err := s.Queries.ListJobs(p.Query)
	return jobsData{list, slices.DeleteFunc(slices.Clone(query.JobStates), func(state string) bool { return state == string(model.StateCancelling) })}, err
}

type jobData struct {
	model.JobStatus
	TaskPage query.Page[model.TaskStatus]
}

func (s *site) loadJobPage(r *http.Request, p *page) (any, error) {
	job, err := s.getJob(r)
	if err != nil {
		return nil, err
	}
	p.Title = fmt.Sprint("Job ", job.ID)
	tasks, err := s.listTasks(r, p.Query)
	return jobData{job, tasks}, err
}

func (s *site) loadLogsPage(r *http.Request, p *page) (any, error) {
	job, err := s.getJob(r)
	p.Title = fmt.Sprint("Logs of job ", job.ID)
	return job, err
}

// barSegment is the part of a progress bar for the tasks in one state.
type barSegment struct {
	State    model.JobState
	Count    int
	X, Width string
}

func buildSegments(counts model.TaskCounts) []barSegment {
	const minWidth = 1.0 // minimum width in percent, so that a single failed task is visible
	visibleSegments := slices.DeleteFunc([]barSegment{
		{State: model.StateSucceeded, Count: counts.Succeeded}, {State: model.StateStopped, Count: counts.Stopped}, {State: model.StateCancelled, Count: counts.Cancelled},
		{State: model.StateFailed, Count: counts.Failed}, {State: model.StateRunning, Count: counts.Running}, {State: model.StateWaiting, Count: counts.Waiting},
	}, func(part barSegment) bool { return part.Count == 0 })
	start := 0.0
	for i := range visibleSegments {
		width := minWidth + (100-minWidth*float64(len(visibleSegments)))*float64(visibleSegments[i].Count)/float64(counts.Total)
		visibleSegments[i].X, visibleSegments[i].Width = fmt.Sprintf("%.2f%%", start), fmt.Sprintf("%.2f%%", width)
		start += width
	}
	return visibleSegments
}

func buildLogsPath(job int64, task model.TaskAttempt) string {
	return appendQueryString(fmt.Sprintf("/jobs/%d/logs", job), url.Values{"group": {task.Group}, "index": {strconv.Itoa(task.Index)}})
}
