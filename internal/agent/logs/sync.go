//go:build linux

package logs

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/mem"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"corona/internal/atomicfile"
)

// maxConcurrentSyncs bounds the threads and descriptors of a Syncer.
const maxConcurrentSyncs = 4

// A large group is synced with syncfs, since each fsync flushes the device.
const (
	minSyncfsPaths      = 8
	maxSyncfsDirtyBytes = 64 << 20
)

// minGroupInterval batches the syncs of consecutive short tasks. The first caller after an idle period does not wait.
const minGroupInterval = 10 * time.Millisecond

// Syncer makes paths durable in groups: callers that arrive during one group share the next, in which each
// path is synced once. The zero value is ready for concurrent use.
type Syncer struct {
	syncMu      sync.Mutex // held while a group is synced
	lastGroupAt time.Time

	mu           sync.Mutex
	pendingGroup *syncGroup
}

type syncGroup struct {
	errorsByPath map[string]*error
	done         chan struct{}
}

// SyncPaths blocks until paths are durable. It ignores a path that Sweep has removed, which readers report instead.
func (s *Syncer) SyncPaths(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	s.mu.Lock()
	isLeader := s.pendingGroup == nil
	if isLeader {
		s.pendingGroup = &syncGroup{errorsByPath: map[string]*error{}, done: make(chan struct{})}
	}
	group := s.pendingGroup
	for _, path := range paths {
		if group.errorsByPath[path] == nil {
			group.errorsByPath[path] = new(error)
		}
	}
	s.mu.Unlock()
	if isLeader {
		s.syncNextGroup()
	}
	<-group.done
	for _, path := range paths {
		if err := *group.errorsByPath[path]; err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (s *Syncer) syncNextGroup() {
	s.syncMu.Lock()
	defer s.syncMu.Unlock()
	time.Sleep(minGroupInterval - time.Since(s.lastGroupAt))
	s.lastGroupAt = time.Now()
	s.mu.Lock()
	group := s.pendingGroup
	s.pendingGroup = nil
	s.mu.Unlock()
	defer close(group.done)
	if len(group.errorsByPath) < minSyncfsPaths || !hasFewDirtyPages() || !group.syncFileSystem() {
		group.syncEachPath()
	}
}

// hasFewDirtyPages reports whether syncfs would wait for little unrelated data, such as that of running tasks.
func hasFewDirtyPages() bool {
	memory, err := mem.VirtualMemory()
	return err == nil && memory.Dirty+memory.WriteBack <= maxSyncfsDirtyBytes
}

// syncFileSystem syncs the group with one device flush. It returns false if that failed or may not cover every path.
func (group *syncGroup) syncFileSystem() bool {
	syncedDevices := map[uint64]bool{}
	for path := range group.errorsByPath {
		err := withDescriptor(path, func(fd int) error {
			var status unix.Stat_t
			if err := unix.Fstat(fd, &status); err != nil {
				return err
			}
			if device := uint64(status.Dev); !syncedDevices[device] { //nolint:unconvert // uint32 on some architectures
				syncedDevices[device] = true
				if err := unix.Syncfs(fd); err != nil {
					return err
				}
			}
			// Before Linux 5.8, syncfs returns no writeback errors. sync_file_range returns this file's error, once.
			if err := unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE); err != nil {
				*group.errorsByPath[path] = &fs.PathError{Op: "sync", Path: path, Err: err}
			}
			return nil
		})
		if err != nil {
			return false
		}
	}
	return true
}

func (group *syncGroup) syncEachPath() {
	// Starting all writeback first lets one journal commit cover the group. fsync reports any error.
	for path := range group.errorsByPath {
		_ = withDescriptor(path, func(fd int) error { return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE) })
	}
	var workers errgroup.Group
	workers.SetLimit(maxConcurrentSyncs)
	for path, result := range group.errorsByPath {
		workers.Go(func() error {
			*result = cmp.Or(*result, atomicfile.SyncPath(path))
			return nil
		})
	}
	_ = workers.Wait()
}

func withDescriptor(path string, callback func(fd int) error) error {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(fd)
	return callback(fd)
}

// MarkAllUnterminated makes TerminateStreams check every session on the disk.
func (s *Store) MarkAllUnterminated() { visitNames(s.directory, s.markUnterminated) }

func (s *Store) markUnterminated(session string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unterminatedSessions[session] = true
}

// TerminateStreams writes a final index entry, with the size on disk, for each log that has neither one nor a writer. The next
// call retries the sessions that fail.
func (s *Store) TerminateStreams() {
	s.mu.Lock()
	sessions := s.unterminatedSessions
	s.unterminatedSessions = map[string]bool{}
	s.mu.Unlock()
	for session := range sessions {
		if err := s.terminateSessionStreams(session); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			s.markUnterminated(session)
		}
	}
}

func (s *Store) terminateSessionStreams(session string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	index, err := os.Open(filepath.Join(s.directory, session, indexName))
	if err != nil {
		return err
	}
	defer index.Close()
	openEntries, scanner := map[string]indexEntry{}, newIndexScanner(index, indexIDBytes)
	entry, err := scanner.readEntry()
	for ; err == nil; entry, err = scanner.readEntry() {
		if entry.Size == sizeUnknown {
			openEntries[entry.formatFileName()] = entry
		} else {
			delete(openEntries, entry.formatFileName())
		}
	}
	err = ignoreEOF(err)
	for name, entry := range openEntries {
		// Ending a removed log at size zero would make it read as empty.
		if path := filepath.Join(s.directory, session, name); err == nil && !s.openPaths[path] && !isMissing(path) {
			entry.Size = readStreamSize(path)
			_, err = s.appendEntryLocked(session, &entry)
		}
	}
	return err
}
