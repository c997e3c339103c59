package store

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"corona/model"
)

const (
	// raftQueueCapacity is the size of Raft's apply queue, and the maximum entry count of one write or RPC.
	raftQueueCapacity = 64
	// maxInFlightEntries limits the uncommitted entries that a term submits to Raft. It is below raftQueueCapacity, so
	// Append never blocks and needs no extra goroutine.
	maxInFlightEntries = 48
)

// term implements Term. It ignores the futures of its entries: fsm reports each commit, and every cause of a failed
// commit also ends the term.
type term struct {
	raft         *raft.Raft
	epoch        uint64
	isStandalone bool // no other server can become the leader

	progress          chan struct{}
	ctx               context.Context
	cancel            context.CancelFunc
	committedSequence atomic.Uint64

	mu               sync.Mutex
	appendedSequence uint64
	queuedEntries    []raft.Log // appended, but not yet submitted because of maxInFlightEntries
	awaitedSequence  uint64     // awaitedCommit is closed when this entry commits
	awaitedCommit    chan struct{}

	probeMutex         sync.Mutex
	probeCount         atomic.Uint64
	lastCommittedProbe uint64 // a value of probeCount
}

func newTerm(r *raft.Raft, epoch uint64, isStandalone bool) *term {
	ctx, cancel := context.WithCancel(context.Background())
	return &term{raft: r, epoch: epoch, isStandalone: isStandalone, progress: make(chan struct{}, 1), ctx: ctx, cancel: cancel}
}

func (t *term) Append(entry []byte) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.appendedSequence++
	log := addEntryHeader(position{t.epoch, t.appendedSequence}, entry)
	if t.appendedSequence-t.committedSequence.Load() <= maxInFlightEntries {
		t.raft.ApplyLog(log, 0)
	} else {
		t.queuedEntries = append(t.queuedEntries, log)
	}
	return t.appendedSequence
}

// recordCommit advances committedSequence, and submits the next queued entry.
func (t *term) recordCommit() {
	t.mu.Lock()
	if t.committedSequence.Add(1) == t.awaitedSequence {
		close(t.awaitedCommit)
	}
	if len(t.queuedEntries) > 0 {
		t.raft.ApplyLog(t.queuedEntries[0], 0)
		t.queuedEntries[0] = raft.Log{}
		t.queuedEntries = t.queuedEntries[1:]
	}
	t.mu.Unlock()
	signalChannel(t.progress)
}

func (t *term) Progress() <-chan struct{} { return t.progress }
func (t *term) CommittedIndex() uint64    { return t.committedSequence.Load() }

// awaitCommit supports one caller at a time, which suffices because Raft persists snapshots sequentially.
func (t *term) awaitCommit(sequence uint64) error {
	t.mu.Lock()
	if t.committedSequence.Load() >= sequence {
		t.mu.Unlock()
		return nil
	}
	committed := make(chan struct{})
	t.awaitedSequence, t.awaitedCommit = sequence, committed
	t.mu.Unlock()
	select {
	case <-committed:
		return nil
	case <-t.ctx.Done():
		return model.ErrNotLeader
	}
}

// VerifyLeadership commits a probe entry, which concurrent callers share. raft.VerifyLeader is too weak: it counts
// non-voters, and responses to heartbeats that were sent before the call.
func (t *term) VerifyLeadership() error {
	if !t.isStandalone {
		previousProbeCount := t.probeCount.Load()
		t.probeMutex.Lock()
		defer t.probeMutex.Unlock()
		if t.lastCommittedProbe <= previousProbeCount && t.ctx.Err() == nil {
			probeNumber := t.probeCount.Add(1)
			if awaitFuture(t.ctx, func() raft.Future { return t.raft.ApplyLog(addEntryHeader(probePosition, nil), 0) }) != nil {
				return model.ErrNotLeader
			}
			t.lastCommittedProbe = probeNumber
		}
	}
	if t.ctx.Err() != nil {
		return model.ErrNotLeader
	}
	return nil
}

// awaitFuture returns when ctx is cancelled, because Raft does not complete futures at shutdown or during a disk stall.
func awaitFuture(ctx context.Context, start func() raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- start().Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return model.ErrNotLeader
	}
}

func signalChannel(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
