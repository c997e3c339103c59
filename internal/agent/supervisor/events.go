//go:build linux

package supervisor

import (
	"cmp"
	"sync"
	"time"
)

// batchDelay is the maximum delay of an event that leaves no grant idle.
const batchDelay = 10 * time.Millisecond

// eventBuffer holds the unsent events. It is guarded by supervisor.mu.
type eventBuffer struct {
	unsentEvents  EventBatch
	flushTimer    *time.Timer
	flushDeadline time.Time  // zero if the timer is not set
	flushMu       sync.Mutex // serializes flushEvents; acquired before supervisor.mu
}

func (b *eventBuffer) scheduleFlush(delay time.Duration) {
	if deadline := time.Now().Add(delay); b.flushDeadline.IsZero() || deadline.Before(b.flushDeadline) {
		b.flushDeadline = deadline
		b.flushTimer.Reset(delay)
	}
}

func (s *supervisor) sendEvents() {
	for range s.flushTimer.C {
		s.flushEvents()
	}
}

func (s *supervisor) flushEvents() {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	s.mu.Lock()
	events, agent, hasEvents := s.unsentEvents, s.agent, !s.flushDeadline.IsZero()
	s.unsentEvents, s.flushDeadline = EventBatch{}, time.Time{}
	s.mu.Unlock()
	if agent != nil && hasEvents {
		_ = agent.encoder.Encode(events) // resendEvents repeats them after the next handshake
	}
}

func (s *supervisor) resendEvents() {
	s.unsentEvents = EventBatch{}
	for _, exitEvent := range s.checkpoint.UnackedExits {
		s.unsentEvents.Ended = append(s.unsentEvents.Ended, exitEvent)
	}
	for _, task := range s.tasks {
		if task.isRunning {
			s.unsentEvents.Started = append(s.unsentEvents.Started, task.Serial)
		}
		if task.indexID != "" {
			s.queueOutputEvent(task)
		}
		if task.isFetching {
			s.queueFetchRequest(task)
		}
	}
	s.scheduleFlush(0)
}

func (s *supervisor) queueOutputEvent(task *launchTask) {
	if s.unsentEvents.IndexIDs == nil {
		s.unsentEvents.IndexIDs = map[string]string{}
	}
	if _, isListed := s.unsentEvents.IndexIDs[task.ID.Session]; !isListed {
		s.unsentEvents.Wrote, s.unsentEvents.IndexIDs[task.ID.Session] = append(s.unsentEvents.Wrote, task.ID.Session), task.indexID
	}
	s.scheduleFlush(batchDelay)
}

// reportOutput queues an event for new output in the index with indexID. An empty indexID means that nothing was stored.
func (s *supervisor) reportOutput(task *launchTask, indexID string) {
	if indexID == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	task.indexID = cmp.Or(task.indexID, indexID)
	s.queueOutputEvent(task)
}

func (s *supervisor) queueFetchRequest(task *launchTask) {
	task.isFetching = true
	s.unsentEvents.Needs = append(s.unsentEvents.Needs, FetchRequest{task.Serial, task.spec.Files})
	s.scheduleFlush(0)
}

func (s *supervisor) reportStart(task *launchTask) {
	s.mu.Lock()
	defer s.mu.Unlock()
	task.isRunning = true
	s.unsentEvents.Started = append(s.unsentEvents.Started, task.Serial)
	s.scheduleFlush(batchDelay)
}
