package bench

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"corona/client"
	"corona/model"
)

const (
	maxBatchSize = 1000 // requests or releases per call
	// If TaskDuration is positive, a job checks for finished tasks pollsPerTask times per TaskDuration.
	pollsPerTask = 10
)

// sessionDriver is a session on the Corona port or the container API.
type sessionDriver interface {
	Request(ctx context.Context, requests ...client.SlotRequest) ([]int32, error)
	Release(ctx context.Context, ids ...int32) error
	Next(ctx context.Context) (client.SessionEvent, error)
	End(ctx context.Context, status model.SessionStatus) error
}

// simulatedJob is one session of a run. It is confined to one goroutine.
type simulatedJob struct {
	*scenarioRun
	session         sessionDriver
	random          *rand.Rand
	pendingRequests map[int32]pendingRequest
	runningTasks    []task
}

type pendingRequest struct {
	sentAt time.Duration // offset from processStart
	hosts  []string
}

type task struct {
	id     int32
	endsAt time.Duration
}

var processStart = time.Now()

func (j *simulatedJob) runWorkload(ctx context.Context) error {
	err := j.requestSlots(ctx, j.RequestWindow)
	for err == nil {
		if err = j.collectEvents(ctx); err == nil && j.Mode == ModeChurn {
			err = j.replaceFinishedTasks(ctx)
		}
	}
	return err
}

func (j *simulatedJob) requestSlots(ctx context.Context, count int) error {
	for ; count > 0; count -= maxBatchSize {
		requests := make([]client.SlotRequest, min(count, maxBatchSize))
		hosts := make([]string, len(requests)*j.PreferredHostCount)
		for i := range hosts {
			hosts[i] = j.nodes[j.random.IntN(j.NodeCount)].Host
		}
		for i := range requests {
			requests[i].Hosts = hosts[i*j.PreferredHostCount:][:j.PreferredHostCount]
		}
		sentAt := time.Since(processStart)
		ids, err := j.session.Request(ctx, requests...)
		if err != nil {
			return err
		}
		for i, id := range ids {
			j.pendingRequests[id] = pendingRequest{sentAt, requests[i].Hosts}
		}
	}
	return nil
}

// collectEvents handles one event if TaskDuration is zero, and otherwise all events of one poll interval.
func (j *simulatedJob) collectEvents(ctx context.Context) error {
	if j.TaskDuration == 0 {
		return j.handleNextEvent(ctx, ctx)
	}
	pollCtx, cancel := context.WithTimeout(ctx, j.TaskDuration/pollsPerTask)
	defer cancel()
	for {
		if err := j.handleNextEvent(ctx, pollCtx); errors.Is(err, context.DeadlineExceeded) {
			return context.Cause(ctx)
		} else if err != nil {
			return err
		}
	}
}

func (j *simulatedJob) handleNextEvent(ctx, pollCtx context.Context) error {
	event, err := j.session.Next(pollCtx)
	if err != nil {
		return err
	}
	j.startTasks(event.Granted)
	if len(event.Revoked) == 0 {
		return nil
	}
	slices.Sort(event.Revoked)
	j.stopTasks(func(running task) bool {
		_, revoked := slices.BinarySearch(event.Revoked, running.id)
		return revoked
	})
	return j.requestSlots(ctx, len(event.Revoked))
}

func (j *simulatedJob) startTasks(grants []client.SlotGrant) {
	now, current, localCount := time.Since(processStart), j.measurement.Load(), int64(0)
	// Adjacent grants usually share a request time, so record them in batches.
	var batchSentAt time.Duration
	batchSize := 0
	for i := range grants {
		request := j.pendingRequests[grants[i].ID]
		delete(j.pendingRequests, grants[i].ID)
		if request.sentAt != batchSentAt {
			current.recordGrants(now-batchSentAt, batchSize)
			batchSentAt, batchSize = request.sentAt, 0
		}
		batchSize++
		if slices.Contains(request.hosts, grants[i].Host) {
			localCount++
		}
		j.runningTasks = append(j.runningTasks, task{grants[i].ID, now + time.Duration((0.5+j.random.Float64())*float64(j.TaskDuration))})
	}
	current.recordGrants(now-batchSentAt, batchSize)
	current.localGrantCount.Add(localCount)
	j.grantCount.Add(int64(len(grants)))
}

func (j *simulatedJob) stopTasks(shouldStop func(task) bool) (ids []int32) {
	j.runningTasks = slices.DeleteFunc(j.runningTasks, func(running task) bool {
		if shouldStop(running) {
			ids = append(ids, running.id)
			return true
		}
		return false
	})
	j.grantCount.Add(-int64(len(ids)))
	return ids
}

func (j *simulatedJob) replaceFinishedTasks(ctx context.Context) error {
	now := time.Since(processStart)
	finished := j.stopTasks(func(running task) bool { return running.endsAt <= now })
	for ids := range slices.Chunk(finished, maxBatchSize) {
		if err := j.session.Release(ctx, ids...); err != nil {
			return err
		}
	}
	return j.requestSlots(ctx, len(finished))
}
