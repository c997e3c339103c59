package clustermanager

import (
	"slices"
	"time"

	"corona/clustermanager/state"
	"corona/clustermanager/store"
	"corona/model"
	"corona/sessions"
)

const (
	tickInterval = 100 * time.Millisecond
	// A longer interval between ticks means that the process was paused, so heartbeat timeouts are reset.
	pauseThresholdMs = 5000
	// queueTimeBudget limits the time spent draining each command queue before scheduling and committing.
	queueTimeBudget = time.Millisecond
	// maxInFlightBatches limits concurrent commits. At the limit, new commands accumulate in loop.openBatch.
	maxInFlightBatches = 2
)

// loop is the event loop that owns the state. Each iteration executes queued commands, runs the scheduler and appends
// the new records to the store. Commits are pipelined: replies and callbacks are deferred until their records are
// durable.
type loop struct {
	*Manager
	state         *state.State
	stateReplaced chan struct{} // closed by Reset

	term              store.Term // nil on a follower
	lastAppendedIndex uint64
	openBatch         batch   // replies and callbacks whose records are not appended yet
	inFlight          []batch // oldest first
	freeBatches       []batch
	senders           map[*sessions.Session]*callbackSender
	watchers          map[*sessions.Session]chan struct{}
	lastTickAt        int64

	// afterScheduling holds functions that commands of openBatch deferred until closeBatch.
	afterScheduling []func()
}

// batch holds the replies and callbacks to send once entryIndex is committed.
type batch struct {
	entryIndex uint64
	appendedAt time.Time // zero if the batch appended no entry
	replies    []*command
	callbacks  []*callbackSender
}

var closedChannel = func() chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return closed
}()

func (l *loop) run() {
	defer close(l.stopped)
	defer l.stepDown()
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	var pendingWork <-chan struct{}
	for {
		var progress <-chan struct{}
		if l.term != nil {
			progress = l.term.Progress()
		}
		ticked := false
		select {
		case request, open := <-l.commandQueue:
			if !open {
				for len(l.releaseQueue) > 0 {
					(<-l.releaseQueue).completeCommand(model.ErrNotLeader)
				}
				return
			}
			l.executeCommand(request, l.getNowMillis())
		case request := <-l.releaseQueue:
			l.executeCommand(request, l.getNowMillis())
		case <-ticker.C:
			ticked = true
		case <-progress:
		case <-pendingWork:
		}
		l.drainQueue(l.commandQueue)
		l.drainQueue(l.releaseQueue)
		hasMoreWork := l.term != nil && l.finishIteration(ticked)
		pendingWork = nil
		if l.state.AdvanceSnapshots() || hasMoreWork {
			pendingWork = closedChannel
		}
	}
}

func (l *loop) drainQueue(queue <-chan *command) {
	if len(queue) == 0 {
		return
	}
	for start, now := time.Now(), l.getNowMillis(); len(queue) > 0 && time.Since(start) < queueTimeBudget; {
		l.executeCommand(<-queue, now)
	}
}

func (l *loop) executeCommand(request *command, now int64) {
	switch {
	case request.loopFunc != nil:
		request.loopFunc(l)
		request.completeCommand(nil)
		return
	case l.term == nil:
		request.completeCommand(model.ErrNotLeader)
		return
	case l.state.SafeMode && !request.allowedInSafeMode:
		request.err = model.ErrSafeMode
	default:
		l.state.Now = max(l.state.Now, now)
		request.err = request.mutate(l.state)
		l.state.EndCommand()
	}
	l.openBatch.replies = append(l.openBatch.replies, request)
}

// finishIteration runs the scheduler and closes openBatch. It reports whether the scheduler has remaining work.
func (l *loop) finishIteration(ticked bool) (hasMoreWork bool) {
	l.completeDurableBatches()
	l.state.Now = l.getNowMillis()
	if ticked {
		l.handleTick()
	}
	start := time.Now()
	hasMoreWork = l.state.RunScheduler()
	l.state.Counters.ScheduleMicros.Observe(time.Since(start).Microseconds())
	l.dispatchEvents()
	if l.state.SafeMode != l.leaderStatus.Load().safeMode {
		l.publishLeaderStatus()
	}
	if len(l.inFlight) < maxInFlightBatches {
		l.closeBatch(ticked)
		l.completeDurableBatches()
	}
	return hasMoreWork
}

func (l *loop) handleTick() {
	if l.state.Now-l.lastTickAt > pauseThresholdMs {
		l.state.ResetTimeouts()
	}
	l.lastTickAt = l.state.Now
	l.state.Tick()
}

// closeBatch appends the pending records. Unless flush is set, lazy records alone cause no append.
func (l *loop) closeBatch(flush bool) {
	for _, deferred := range l.afterScheduling {
		deferred()
		l.state.EndCommand()
	}
	l.afterScheduling = slices.Delete(l.afterScheduling, 0, len(l.afterScheduling))
	previousIndex := l.lastAppendedIndex
	if flush || l.state.HasUnflushedRecords() {
		for _, entry := range l.state.DrainEntries() {
			l.lastAppendedIndex = l.term.Append(entry)
		}
	}
	if l.isReplicated && l.lastAppendedIndex == previousIndex && len(l.openBatch.replies) > 0 {
		// A stale leader could wrongly treat a command as a no-op. Committing an empty entry confirms leadership.
		l.lastAppendedIndex = l.term.Append(nil)
	}
	switch last := len(l.inFlight) - 1; {
	case l.lastAppendedIndex == previousIndex && len(l.openBatch.replies)+len(l.openBatch.callbacks) == 0:
	case l.lastAppendedIndex == previousIndex && last >= 0:
		newest := &l.inFlight[last]
		newest.replies, newest.callbacks = append(newest.replies, l.openBatch.replies...), append(newest.callbacks, l.openBatch.callbacks...)
		l.openBatch = l.openBatch.resetForReuse()
	default:
		l.openBatch.entryIndex = l.lastAppendedIndex
		if l.lastAppendedIndex != previousIndex {
			l.openBatch.appendedAt = time.Now()
		}
		l.inFlight, l.openBatch = append(l.inFlight, l.openBatch), batch{}
		if last := len(l.freeBatches) - 1; last >= 0 {
			l.openBatch, l.freeBatches = l.freeBatches[last], l.freeBatches[:last]
		}
	}
}

func (b batch) resetForReuse() batch {
	clear(b.replies)
	clear(b.callbacks)
	return batch{replies: b.replies[:0], callbacks: b.callbacks[:0]}
}

func (l *loop) completeDurableBatches() {
	for len(l.inFlight) > 0 && l.inFlight[0].entryIndex <= l.term.CommittedIndex() {
		durable := l.inFlight[0]
		l.inFlight = l.inFlight[:copy(l.inFlight, l.inFlight[1:])]
		if !durable.appendedAt.IsZero() {
			l.state.Counters.CommitMicros.Observe(time.Since(durable.appendedAt).Microseconds())
		}
		for _, sender := range durable.callbacks {
			sender.sendCall()
		}
		for _, c := range durable.replies {
			c.completeCommand(c.err)
		}
		l.freeBatches = append(l.freeBatches, durable.resetForReuse())
	}
}
