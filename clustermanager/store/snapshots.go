package store

import (
	"bufio"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"corona/clustermanager/store/disklog"
)

// entryOverheadBytes approximates the log's encoding overhead for one entry.
const entryOverheadBytes = 64

// fsmSnapshot is persisted as lastPosition followed by state. raft.FileSnapshotStore adds the checksum.
type fsmSnapshot struct {
	state        io.WriterTo
	lastPosition position
	term         *term // nil on a follower, whose state has no uncommitted entries
}

// Persist implements raft.FSMSnapshot. Raft's index for the snapshot may precede s.lastPosition. Replay skips the entries
// in between, because they do not follow s.lastPosition.
func (s *fsmSnapshot) Persist(sink raft.SnapshotSink) error {
	w := bufio.NewWriterSize(sink, 64<<10)
	if _, err := w.Write(s.lastPosition.appendTo(nil)); err != nil {
		return err
	}
	if _, err := s.state.WriteTo(w); err != nil {
		return err
	}
	if s.term != nil {
		if err := s.term.awaitCommit(s.lastPosition.sequence); err != nil {
			return err
		}
	}
	return w.Flush()
}

func (s *fsmSnapshot) Release() {}

// snapshotStore retains the latest snapshot, and signals dueSignal when the next is due.
type snapshotStore struct {
	*raft.FileSnapshotStore
	dir       string
	disk      *disklog.Log // stores the snapshotReference
	minBytes  int64
	dueSignal chan struct{}

	referenceMutex sync.Mutex // serializes updates of the snapshotReference

	snapshotMutex    sync.Mutex
	latestSize       atomic.Int64
	loggedBytes      atomic.Int64 // since the latest snapshot
	loggedEntryCount atomic.Int64
}

// getLatest returns the zero value if there is no snapshot.
func (s *snapshotStore) getLatest() (raft.SnapshotMeta, error) {
	list, err := s.List()
	if err != nil || len(list) == 0 {
		return raft.SnapshotMeta{}, err
	}
	s.latestSize.Store(list[0].Size)
	return *list[0], nil
}

func (s *snapshotStore) getStatePath(meta raft.SnapshotMeta) string {
	return filepath.Join(s.dir, meta.ID, "state.bin")
}

// openVerified verifies the snapshot's checksum before it returns a reader.
func (s *snapshotStore) openVerified(meta raft.SnapshotMeta) (io.ReadCloser, error) {
	_, contents, err := s.Open(meta.ID)
	if err != nil {
		return nil, &disklog.CorruptionError{Path: s.getStatePath(meta), Detail: fmt.Sprintf("cannot verify it against %s: %v", s.getMetaPath(meta.ID), err)}
	}
	return contents, nil
}

func (s *snapshotStore) recordEntry(size int) {
	s.loggedEntryCount.Add(1)
	s.loggedBytes.Add(int64(size + entryOverheadBytes))
	if s.isDue() {
		signalChannel(s.dueSignal)
	}
}

// isDue requires loggedBytes to reach latestSize, so that snapshots at most double the bytes written.
func (s *snapshotStore) isDue() bool {
	return s.loggedBytes.Load() >= max(s.minBytes, s.latestSize.Load())
}

// takeSnapshot writes a snapshot and compacts the log. A group retains about half of the entries since the previous
// snapshot, so that a lagging follower can catch up from the log.
func (s *snapshotStore) takeSnapshot(node *raft.Raft, isStandalone bool) error {
	s.snapshotMutex.Lock()
	defer s.snapshotMutex.Unlock()
	byteCount, entryCount := s.loggedBytes.Load(), s.loggedEntryCount.Load()
	if entryCount == 0 {
		return nil
	}
	config := node.ReloadableConfig()
	if !isStandalone {
		// A deposed leader's uncommitted entries must lie within the log: Raft cannot replace them by a snapshot.
		config.TrailingLogs = uint64(max(entryCount/2, raftQueueCapacity))
	}
	if err := node.ReloadConfig(config); err != nil {
		return err
	}
	if err := node.Snapshot().Error(); err != nil {
		return fmt.Errorf("cannot write a snapshot in %s: %w", s.dir, err)
	}
	s.loggedBytes.Add(-byteCount)
	s.loggedEntryCount.Add(-entryCount)
	_, err := s.getLatest()
	return err
}
