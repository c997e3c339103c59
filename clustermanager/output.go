package clustermanager

import (
	"context"
	"encoding/json"
	"slices"

	"corona/clustermanager/jobs"
	"corona/clustermanager/outputrelay"
	"corona/clustermanager/state"
	"corona/internal/auth"
	"corona/model"
)

// ReadOutput returns the next page of a session's logs or output files, from the agents that store them.
func (m *Manager) ReadOutput(ctx context.Context, caller auth.Principal, query model.OutputQuery) (model.OutputPage, error) {
	return m.readOutputFromNodes(ctx, caller, query, nil)
}

// readOutputFromNodes restricts the read to nodeFilter, unless it is nil.
func (m *Manager) readOutputFromNodes(ctx context.Context, caller auth.Principal, query model.OutputQuery, nodeFilter map[string]bool) (model.OutputPage, error) {
	return m.relay.ReadOutput(ctx, query, func() (locations []outputrelay.Location, statusChanged <-chan struct{}, err error) {
		statusChanged = m.leaderStatus.Load().replaced
		stored, err := m.readLinearizable(func(s *state.State) ([]state.OutputLocation, error) {
			return s.ListOutputLocations(query.Session, caller)
		})
		for _, location := range stored {
			if nodeFilter == nil || nodeFilter[location.NodeName] {
				locations = append(locations, outputrelay.Location(location))
			}
		}
		return locations, statusChanged, err
	})
}

type jobOutputRead struct {
	job        model.JobSummary
	ended      <-chan struct{}
	query      model.OutputQuery
	nodeFilter map[string]bool // nil if any node may store the output
	isRestored bool
	// A retried job has several sessions. The job's cursor is the JSON array of their cursors.
	sessions []string
	cursors  [][]byte
}

// ReadJobOutput returns the next page of the logs or the output files of a job's tasks, for its owner or an admin.
func (m *Manager) ReadJobOutput(ctx context.Context, caller auth.Principal, id int64, query model.JobOutputQuery) (model.JobOutputPage, error) {
	read, err := m.prepareJobOutputRead(caller, id, query)
	if err != nil {
		return model.JobOutputPage{}, err
	}
	jobCtx, stop := context.WithCancel(ctx)
	defer stop()
	if read.query.Wait > 0 {
		go func() {
			select {
			case <-read.ended:
				stop()
			case <-jobCtx.Done():
			}
		}()
	}
	page, err := m.readSessionsInOrder(jobCtx, caller, &read)
	if jobCtx.Err() != nil && ctx.Err() == nil { // the job ended, so its remaining output is available without waiting
		query.Wait = 0
		return m.ReadJobOutput(ctx, caller, id, query)
	}
	if err == nil && (query.Streams&model.StreamOutputFile != 0 || read.isRestored) {
		err = m.readJob(id, func(_ *state.State, job *jobs.Job) error {
			page.Chunks = slices.DeleteFunc(page.Chunks, func(c model.OutputChunk) bool {
				return c.Stream == model.StreamOutputFile && !job.IsLatestAttempt(c.Container) || job.IsDiscarded(c.Container)
			})
			return nil
		})
	}
	return model.JobOutputPage{OutputPage: page, Job: read.job}, err
}

func (m *Manager) prepareJobOutputRead(caller auth.Principal, id int64, query model.JobOutputQuery) (read jobOutputRead, err error) {
	read.query = model.OutputQuery{Streams: query.Streams, TailBytes: query.TailBytes}
	if len(query.Cursor) > 0 && json.Unmarshal(query.Cursor, &read.cursors) != nil {
		return read, model.ErrInvalidCursor
	}
	err = m.readJob(id, func(s *state.State, job *jobs.Job) (err error) {
		if err := authorizeJob(caller, auth.ActionReadOutput, job); err != nil {
			return err
		}
		read.job, read.ended, read.sessions = job.Summary(), m.watchJob(s, job), slices.Clone(job.Sessions)
		if !job.State.IsTerminal() {
			read.query.Wait = query.Wait
		}
		read.isRestored = len(job.DiscardedRequests) > 0
		read.query.Prefix, err = job.GetContainerPrefix(query)
		if err == nil && read.query.Wait == 0 { // a task can start on any node during a long poll
			read.nodeFilter = job.ListOutputNodes(query)
		}
		return err
	})
	return read, err
}

// readSessionsInOrder returns a page from the first session with unread output. It waits only on the last session.
func (m *Manager) readSessionsInOrder(ctx context.Context, caller auth.Principal, read *jobOutputRead) (page model.OutputPage, err error) {
	cursors := make([][]byte, len(read.sessions))
	copy(cursors, read.cursors)
	var unreachable, removed []string
	for i := 0; i < len(read.sessions) && !page.HasMore; i++ {
		query, isEarlierSession := read.query, i < len(read.sessions)-1
		query.Session, query.Cursor = read.sessions[i], cursors[i]
		if isEarlierSession {
			query.Wait = 0
		}
		if page, err = m.readOutputFromNodes(ctx, caller, query, read.nodeFilter); err != nil {
			return page, err
		}
		cursors[i], unreachable = page.Cursor, append(unreachable, page.UnreachableNodes...)
		removed = append(removed, page.RemovedNodes...)
		page.HasMore = page.HasMore || isEarlierSession && len(page.Chunks) > 0
	}
	page.UnreachableNodes, page.RemovedNodes = slices.Compact(slices.Sorted(slices.Values(unreachable))), slices.Compact(slices.Sorted(slices.Values(removed)))
	page.Cursor, err = json.Marshal(cursors)
	return page, err
}
