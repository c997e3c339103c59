package store

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"corona/clustermanager/store/disklog"
	"corona/internal/atomicfile"
)

const (
	snapshotReferenceKey    = "Snapshot"
	temporarySnapshotSuffix = ".tmp"
)

// snapshotReference identifies the latest snapshot in the stable store, so that its loss is detected. It is zero
// in format 1. A crash can leave it one snapshot behind.
type snapshotReference struct {
	ID           string `json:"id"`
	Term         uint64 `json:"term"`
	Index        uint64 `json:"index"`
	MetaChecksum uint32 `json:"meta_checksum"` // of meta.json, which Raft stores without one
}

// openSnapshotStore verifies that the latest snapshot matches the snapshotReference and that disk continues it. It
// modifies no file if either check fails.
func openSnapshotStore(storeDir string, disk *disklog.Log, minBytes int64, log hclog.Logger) (*snapshotStore, error) {
	snapshots := &snapshotStore{dir: filepath.Join(storeDir, "snapshots"), disk: disk, minBytes: minBytes, dueSignal: make(chan struct{}, 1)}
	listing, err := os.ReadDir(snapshots.dir)
	if os.IsNotExist(err) {
		err = snapshots.checkLatest(raft.SnapshotMeta{}) // before Raft creates the directory
	}
	if err != nil {
		return nil, err
	}
	if snapshots.FileSnapshotStore, err = raft.NewFileSnapshotStoreWithLogger(storeDir, 1, log); err != nil {
		return nil, err
	}
	latest, err := snapshots.getLatest()
	if err != nil {
		return nil, err
	}
	for _, entry := range listing {
		if entry.IsDir() && !strings.HasSuffix(entry.Name(), temporarySnapshotSuffix) {
			if err := snapshots.checkDirectoryName(entry.Name(), latest); err != nil {
				return nil, err
			}
		}
	}
	return snapshots, snapshots.checkLatest(latest)
}

// checkDirectoryName verifies that snapshot id is latest or older. Raft skips a snapshot whose meta.json is invalid.
func (s *snapshotStore) checkDirectoryName(id string, latest raft.SnapshotMeta) error {
	var term, index uint64
	if _, err := fmt.Sscanf(id, "%d-%d-", &term, &index); err != nil {
		return nil // not a snapshot
	}
	_, err := os.Stat(filepath.Join(s.dir, latest.ID))
	if err != nil || latest.ID == "" || index > latest.Index || id == latest.ID && (index != latest.Index || term != latest.Term) {
		return &disklog.CorruptionError{Path: s.getMetaPath(id), Detail: "it is missing or does not describe its snapshot"}
	}
	return nil
}

// checkLatest validates latest against the snapshotReference, the log and its state file. latest is zero if no snapshot
// exists.
func (s *snapshotStore) checkLatest(latest raft.SnapshotMeta) error {
	if err := s.checkReference(latest); err != nil {
		return err
	}
	if first, _ := s.disk.FirstIndex(); first > latest.Index+1 || latest.ID == "" && s.disk.IsCompacted() {
		return &disklog.CorruptionError{Path: s.dir, Detail: "the snapshot that precedes the log is missing"}
	}
	if latest.ID == "" {
		return nil
	}
	stat, err := os.Stat(s.getStatePath(latest))
	if err == nil && stat.Size() != latest.Size {
		return &disklog.CorruptionError{Path: s.getStatePath(latest), Detail: fmt.Sprintf("its size is %d bytes, but %s specifies %d", stat.Size(), s.getMetaPath(latest.ID), latest.Size)}
	}
	return disklog.WrapMissingFileError(s.getStatePath(latest), err)
}

func (s *snapshotStore) checkReference(latest raft.SnapshotMeta) error {
	encoded, err := s.disk.Get([]byte(snapshotReferenceKey))
	if err != nil || encoded == nil {
		return err
	}
	var expected snapshotReference
	if err := json.Unmarshal(encoded, &expected); err != nil {
		return fmt.Errorf("cannot decode the snapshot reference %q: %w", encoded, err)
	}
	// This is the order in which Raft sorts snapshots.
	switch cmp.Or(cmp.Compare(latest.Term, expected.Term), cmp.Compare(latest.Index, expected.Index), cmp.Compare(latest.ID, expected.ID)) {
	case -1:
		return &disklog.CorruptionError{Path: filepath.Join(s.dir, expected.ID), Detail: "it is missing"}
	case 1:
		return nil
	}
	actual, err := s.computeReference(latest)
	if err == nil && actual != expected {
		return &disklog.CorruptionError{Path: s.getMetaPath(latest.ID), Detail: "checksum mismatch"}
	}
	return err
}

func (s *snapshotStore) getMetaPath(id string) string { return filepath.Join(s.dir, id, "meta.json") }

func (s *snapshotStore) computeReference(meta raft.SnapshotMeta) (snapshotReference, error) {
	contents, err := os.ReadFile(s.getMetaPath(meta.ID))
	return snapshotReference{meta.ID, meta.Term, meta.Index, crc32.Checksum(contents, castagnoli)}, err
}

func (s *snapshotStore) saveReference() error {
	latest, err := s.getLatest()
	if err != nil || latest.ID == "" {
		return err
	}
	reference, err := s.computeReference(latest)
	if err != nil {
		return err
	}
	encoded, _ := json.Marshal(reference) // strings and integers always encode
	return s.disk.Set([]byte(snapshotReferenceKey), encoded)
}

// recoverFiles removes incomplete snapshots, and updates the snapshotReference.
func (s *snapshotStore) recoverFiles() error {
	listing, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, entry := range listing {
		if strings.HasSuffix(entry.Name(), temporarySnapshotSuffix) {
			if err := os.RemoveAll(filepath.Join(s.dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return s.saveReference()
}

func (s *snapshotStore) Create(version raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, transport raft.Transport) (raft.SnapshotSink, error) {
	sink, err := s.FileSnapshotStore.Create(version, index, term, members, membersIndex, transport)
	if err != nil {
		return nil, err
	}
	return &referencedSink{sink, s}, nil
}

// referencedSink saves the snapshotReference once its snapshot is durable.
type referencedSink struct {
	raft.SnapshotSink
	snapshots *snapshotStore
}

func (r *referencedSink) Close() error {
	r.snapshots.referenceMutex.Lock()
	defer r.snapshots.referenceMutex.Unlock()
	if err := r.SnapshotSink.Close(); err != nil {
		return err
	}
	// Raft syncs neither the snapshot directory's entries nor the entry of s.dir.
	for _, directory := range []string{filepath.Join(r.snapshots.dir, r.ID()), filepath.Dir(r.snapshots.dir)} {
		// Raft has already removed the snapshot if a newer one exists.
		if err := atomicfile.SyncPath(directory); err != nil && !os.IsNotExist(err) {
			return err
		}
	}
	return r.snapshots.saveReference()
}
