package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/raft"

	"corona/clustermanager/store/disklog"
)

// fsm implements raft.FSM. Raft expects the state to lag the log, but the leader's replica includes uncommitted entries.
// So fsm accepts an entry only if it directly follows lastPosition, applies only entries that the replica lacks, and
// rebuilds the replica from disk after each term.
type fsm struct {
	replica      Replica
	log          raft.LogStore
	logDir       string
	snapshots    *snapshotStore
	onFailure    func(error)
	onTermChange func(*term) // called with the new term, or with nil when a term ends

	mu           sync.Mutex
	appliedIndex uint64             // a Raft log index
	lastPosition position           // of the last accepted entry
	barrier      *leadershipBarrier // pending, or the one that started term
	term         *term
	isStale      bool // the replica may include uncommitted changes
	isStopped    bool // the replica receives no more calls
}

// leadershipBarrier is a proposed entry at barrierPosition. A term starts when the entry with this token commits.
type leadershipBarrier struct {
	raftTerm uint64
	token    []byte
	newTerm  func(epoch uint64) *term
}

func (f *fsm) Apply(entry *raft.Log) any {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.snapshots.recordEntry(len(entry.Data))
	err := f.rebuildIfStale()
	if err == nil && !f.isStopped {
		err = f.applyEntry(entry)
	}
	f.stopOnError(err)
	return nil
}

// StoreConfiguration implements raft.ConfigurationStore. Without it, Raft takes no snapshot between a change of
// members and the next entry.
func (f *fsm) StoreConfiguration(uint64, raft.Configuration) {}

func (f *fsm) applyEntry(entry *raft.Log) error {
	if entry.Index <= f.appliedIndex {
		return nil
	}
	entryPosition, ok := readEntryHeader(entry)
	if !ok {
		return &disklog.CorruptionError{Path: f.logDir, Detail: fmt.Sprintf("checksum mismatch in entry %d", entry.Index)}
	}
	if f.term != nil && entryPosition != probePosition {
		if entryPosition == f.lastPosition.getNext() {
			f.appliedIndex, f.lastPosition = entry.Index, entryPosition
			f.term.recordCommit()
			return nil
		}
		if entryPosition == barrierPosition || entryPosition.epoch == f.term.epoch {
			f.endTerm()
			if err := f.rebuildIfStale(); err != nil {
				return err
			}
			return f.applyEntry(entry)
		}
	}
	f.appliedIndex = entry.Index
	switch entryPosition {
	case probePosition:
	case barrierPosition:
		f.startEpoch(entry)
	case f.lastPosition.getNext():
		f.lastPosition = entryPosition
		if err := f.replica.Apply(entry.Data); err != nil {
			return fmt.Errorf("cannot apply entry %d of the log in %s: %w", entry.Index, f.logDir, err)
		}
	}
	return nil
}

// startEpoch applies a barrier entry. Later entries of earlier epochs are rejected; they were never acknowledged.
func (f *fsm) startEpoch(entry *raft.Log) {
	f.lastPosition = position{epoch: entry.Index}
	if f.barrier != nil && bytes.Equal(f.barrier.token, entry.Data) {
		f.term = f.barrier.newTerm(entry.Index)
		f.replica.BecomeLeader(f.term)
		f.onTermChange(f.term)
	}
}

func (f *fsm) endTerm() {
	if f.term == nil {
		return
	}
	f.term.cancel()
	f.term, f.barrier, f.isStale = nil, nil, true
	f.onTermChange(nil)
	f.replica.BecomeFollower()
}

// setBarrier ends the current term and registers barrier. It returns false, without a change, if the replica is stopped
// or a barrier exists for the same Raft term.
func (f *fsm) setBarrier(barrier *leadershipBarrier) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.isStopped || f.barrier != nil && f.barrier.raftTerm == barrier.raftTerm {
		return false
	}
	f.endTerm()
	f.barrier = barrier
	return true
}

// cancelBarrier discards barrier and ends its term. A nil barrier matches any.
func (f *fsm) cancelBarrier(barrier *leadershipBarrier) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if barrier == nil || barrier == f.barrier {
		f.endTerm()
		f.barrier = nil
	}
}

// stopReplica ends the term, and prevents all further calls to the replica.
func (f *fsm) stopReplica() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.endTerm()
	f.isStopped = true
}

func (f *fsm) stopOnError(err error) {
	if err != nil {
		f.endTerm()
		f.isStopped = true
		f.onFailure(err)
	}
}

// rebuildIfStale rebuilds a stale replica from the latest snapshot and the committed entries after it.
func (f *fsm) rebuildIfStale() error {
	if !f.isStale || f.isStopped {
		return nil
	}
	f.isStale = false
	targetIndex := f.appliedIndex
	for {
		snapshot, err := f.snapshots.getLatest()
		if err != nil {
			return err
		}
		if err = f.loadSnapshot(snapshot); err == nil {
			err = f.replayLog(targetIndex)
		}
		if err == nil {
			return nil
		}
		// A snapshot that completed concurrently may have removed the files being read. In that case, retry with it.
		if latest, _ := f.snapshots.getLatest(); latest.ID == snapshot.ID {
			return err
		}
	}
}

func (f *fsm) replayLog(targetIndex uint64) error {
	for index := f.appliedIndex + 1; index <= targetIndex; index++ {
		var entry raft.Log
		if err := f.log.GetLog(index, &entry); err != nil {
			return fmt.Errorf("cannot read entry %d of the log in %s: %w", index, f.logDir, err)
		}
		if entry.Type == raft.LogCommand {
			if err := f.applyEntry(&entry); err != nil {
				return err
			}
		}
	}
	return nil
}

// loadSnapshot resets the replica to snapshot, or to the empty state if snapshot is zero.
func (f *fsm) loadSnapshot(snapshot raft.SnapshotMeta) error {
	f.appliedIndex, f.lastPosition = snapshot.Index, position{}
	if snapshot.ID == "" {
		return f.replica.Reset(nil)
	}
	contents, err := f.snapshots.openVerified(snapshot)
	if err != nil {
		return err
	}
	defer func() { _ = contents.Close() }()
	if err := f.resetReplica(contents); err != nil {
		return fmt.Errorf("cannot load the snapshot %s: %w", f.snapshots.getStatePath(snapshot), err)
	}
	return nil
}

func (f *fsm) resetReplica(contents io.Reader) error {
	var header [positionBytes]byte
	if _, err := io.ReadFull(contents, header[:]); err != nil {
		return err
	}
	f.lastPosition = decodePosition(header[:])
	return f.replica.Reset(contents)
}

// Restore implements raft.FSM. It loads the leader's snapshot from f.snapshots, where Raft has already stored it, because
// the reader does not provide the snapshot's index.
func (f *fsm) Restore(io.ReadCloser) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.endTerm()
	f.isStale, f.appliedIndex = true, 0
	err := f.rebuildIfStale()
	f.stopOnError(err)
	return err
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopOnError(f.rebuildIfStale())
	if f.isStopped {
		return nil, errors.New("the store has stopped")
	}
	state, appended := f.replica.CaptureSnapshot()
	snapshot := &fsmSnapshot{state: state, lastPosition: f.lastPosition, term: f.term}
	if f.term != nil {
		snapshot.lastPosition.sequence = appended
	}
	return snapshot, nil
}
