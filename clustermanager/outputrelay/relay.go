// Package outputrelay forwards reads of container output to agents, and merges their responses into pages.
package outputrelay

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"corona/model"
)

// Relay sends read requests in the responses to agent polls, because agents accept no connections. It uses neither the
// event loop nor the Raft log. The zero value is ready for use.
type Relay struct {
	agentWaiters  waiterSet[model.AgentIdentity]
	outputWaiters waiterSet[string] // keyed by session handle

	mu    sync.Mutex
	reads map[model.AgentIdentity]map[int64]*relayedRead
}

// relayedRead outlives the call that started it, so that a later page can collect a slow agent's response.
type relayedRead struct {
	model.OutputReadRequest
	agent     model.AgentIdentity
	version   int64 // Location.Version when the read started
	startedAt time.Time
	sent      bool
	timer     *time.Timer

	// page and err are set before done is cancelled.
	page     model.OutputPage
	err      error
	done     context.Context
	markDone context.CancelFunc
}

func (read *relayedRead) isPending() bool { return read.done.Err() == nil }

func (read *relayedRead) waitUntilSlow() {
	select {
	case <-read.done.Done():
	case <-time.After(time.Until(read.startedAt.Add(slowReadThreshold))):
	}
}

// startRead returns the session's read with request.ID if it exists, and otherwise queues a new one.
func (r *Relay) startRead(agent model.AgentIdentity, request model.OutputReadRequest, version int64) *relayedRead {
	r.mu.Lock()
	defer r.mu.Unlock()
	if read := r.reads[agent][request.ID]; read != nil && read.Query.Session == request.Query.Session {
		return read
	}
	// A random ID prevents a late response to a previous leader's request from matching this read.
	request.ID = 1 + rand.Int64N(math.MaxInt64)
	read := &relayedRead{OutputReadRequest: request, agent: agent, version: version, startedAt: time.Now()}
	read.done, read.markDone = context.WithCancel(context.Background())
	read.timer = time.AfterFunc(agentTimeout, func() {
		r.completeRead(agent, read.ID, model.OutputPage{}, context.DeadlineExceeded)
		r.removeRead(read)
	})
	if r.reads == nil {
		r.reads = map[model.AgentIdentity]map[int64]*relayedRead{}
	}
	if r.reads[agent] == nil {
		r.reads[agent] = map[int64]*relayedRead{}
	}
	r.reads[agent][read.ID] = read
	r.agentWaiters.notifyWaiters(agent)
	return read
}

func (r *Relay) completeRead(agent model.AgentIdentity, readID int64, page model.OutputPage, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if read := r.reads[agent][readID]; read != nil && read.isPending() {
		read.page, read.err = page, err
		read.markDone()
	}
}

func (r *Relay) removeRead(read *relayedRead) {
	r.mu.Lock()
	defer r.mu.Unlock()
	read.timer.Stop()
	delete(r.reads[read.agent], read.ID)
	if len(r.reads[read.agent]) == 0 {
		delete(r.reads, read.agent)
	}
}

// SubscribeToReads returns a channel that receives a value when a read is queued for agent.
func (r *Relay) SubscribeToReads(agent model.AgentIdentity) (readQueued <-chan struct{}, unsubscribe func()) {
	return r.agentWaiters.addWaiter(agent)
}

// NotifyOutput resumes the ReadOutput calls that wait for output of the session.
func (r *Relay) NotifyOutput(handle string) { r.outputWaiters.notifyWaiters(handle) }

// DrainUnsentReads returns agent's pending reads that were not sent yet, and marks them as sent.
func (r *Relay) DrainUnsentReads(agent model.AgentIdentity) (reads []model.OutputReadRequest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, read := range r.reads[agent] {
		if !read.sent && read.isPending() {
			read.sent, reads = true, append(reads, read.OutputReadRequest)
		}
	}
	return reads
}

// ResendReads marks agent's reads as unsent, because an agent loses its requests when it restarts.
func (r *Relay) ResendReads(agent model.AgentIdentity) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, read := range r.reads[agent] {
		read.sent = false
	}
}

// DeliverOutput completes a read with an agent's response. It ignores an unknown or expired readID.
func (r *Relay) DeliverOutput(agent model.AgentIdentity, readID int64, page model.OutputPage, failure string) {
	var err error
	if failure != "" {
		err = errors.New(failure)
	}
	r.completeRead(agent, readID, page, err)
}
