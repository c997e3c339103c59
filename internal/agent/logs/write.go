//go:build linux

package logs

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/disk"

	"corona/model"
)

type Limits struct {
	LogBytes   int64 // per stream and container
	TotalBytes int64
	Age        time.Duration
}

// A log retains its first segment and its last segmentsPerLog-1 segments.
const segmentsPerLog = 4

// A log that reaches smallStreamBytes is also limited to 1/freeSpaceDivisor of the free space at that time.
const (
	smallStreamBytes = 256 << 10
	freeSpaceDivisor = 8
)

// blockBytes is the minimum size that is accounted for a file.
const blockBytes = 4096

// Store writes logs and output files into a directory. It is safe for concurrent use.
type Store struct {
	directory    string
	writtenBytes atomic.Int64 // since the last sweep
	growthBytes  atomic.Int64 // bytes written minus bytes removed, since ReclaimSpace last found no deficit

	mu        sync.Mutex
	openPaths map[string]bool // the paths of the streams being written
	// unterminatedSessions holds the sessions whose index may lack the final entry of a stream that has no writer.
	unterminatedSessions map[string]bool
}

// NewStore returns a Store for an existing directory.
func NewStore(directory string) *Store {
	return &Store{directory: directory, openPaths: map[string]bool{}, unterminatedSessions: map[string]bool{}}
}

func (s *Store) recordWrite(byteCount int64) {
	s.writtenBytes.Add(byteCount)
	s.growthBytes.Add(byteCount)
}

// WriteResult identifies the stored files of one stream. It is zero for a stream without data.
type WriteResult struct {
	IndexID string
	// Paths lists the files and directories to pass to SyncPaths to make the stream durable. Paths[0] is its first file.
	Paths []string
}

func (s *Store) newWriteResult(session, indexID string, paths ...string) WriteResult {
	directory := filepath.Join(s.directory, session)
	return WriteResult{IndexID: indexID, Paths: append(paths, filepath.Join(directory, indexName), directory, s.directory)}
}

// openStream creates the first file of a stream, and protects it from Sweep until releaseStream.
func (s *Store) openStream(session string, entry *indexEntry) (*os.File, error) {
	path := filepath.Join(s.directory, session, entry.formatFileName())
	s.mu.Lock()
	defer s.mu.Unlock()
	file, err := createFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
			file, err = createFile(path)
		}
	}
	if err == nil {
		s.openPaths[path] = true
		s.recordWrite(blockBytes)
	}
	return file, err
}

func createFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
}

func (s *Store) releaseStream(session string, entry *indexEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.openPaths, filepath.Join(s.directory, session, entry.formatFileName()))
}

func (s *Store) addToIndex(session string, entry *indexEntry) (indexID string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.appendEntryLocked(session, entry)
}

// appendEntryLocked leaves no partial record after a failed write, since readers report one as lost output.
func (s *Store) appendEntryLocked(session string, entry *indexEntry) (indexID string, err error) {
	index, err := os.OpenFile(filepath.Join(s.directory, session, indexName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	defer func() { err = cmp.Or(err, index.Close()) }()
	_ = syscall.Flock(int(index.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) // see isFinalSize; non-blocking, because a paused reader may hold the lock
	if indexID, err = readIndexID(index); err != nil {
		return "", err
	}
	record, size := entry.formatRecord(), int64(0)
	if indexID == "" {
		indexID = rand.Text()[:indexIDBytes]
		record = indexID + record
	} else if size, err = index.Seek(0, io.SeekEnd); err != nil {
		return "", err
	}
	if _, err := index.WriteString(record); err != nil {
		_ = index.Truncate(size)
		return "", err
	}
	return indexID, nil
}

// StoreFile stores an output file. number is its ordinal among the container's output files.
func (s *Store) StoreFile(id model.ContainerID, number int, path string, executable bool, content io.Reader) (WriteResult, error) {
	entry := &indexEntry{Container: id.Name, Stream: model.StreamOutputFile, Number: number, Executable: executable, Path: path}
	file, err := s.openStream(id.Session, entry)
	if err != nil {
		return WriteResult{}, err
	}
	defer s.releaseStream(id.Session, entry)
	entry.Size, err = io.Copy(file, content)
	var indexID string
	if err = cmp.Or(err, file.Close(), checkSize(file.Name(), entry.Size)); err == nil {
		indexID, err = s.addToIndex(id.Session, entry)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return WriteResult{}, err
	}
	s.recordWrite(entry.Size)
	return s.newWriteResult(id.Session, indexID, file.Name()), nil
}

// checkSize detects a file that was removed or truncated while it was written.
func checkSize(path string, expectedSize int64) error {
	info, err := os.Stat(path)
	if err == nil && info.Size() != expectedSize {
		return fmt.Errorf("%s has %d bytes, expected %d", path, info.Size(), expectedSize)
	}
	return err
}

// Log is a container's standard output or standard error. It is not safe for concurrent use.
type Log struct {
	// StopAtFailure discards all data after a failed write, so that the log ends there and has no gap.
	StopAtFailure bool

	store        *Store
	session      string
	entry        indexEntry
	segmentBytes int64

	size           int64            // total bytes appended, including discarded ones
	indexID        string           // empty until the log is in the index
	segments       []writtenSegment // retained segments; file is the last
	file           *os.File
	availableBytes int64 // remaining capacity of file
	firstErr       error
}

type writtenSegment struct {
	path string
	size int64
}

// NewLog returns a log that retains at most maxBytes.
func (s *Store) NewLog(id model.ContainerID, stream model.OutputStream, maxBytes int64) *Log {
	return &Log{
		store: s, session: id.Session, segmentBytes: max(maxBytes/segmentsPerLog, 1),
		entry: indexEntry{Container: id.Name, Stream: stream, Size: sizeUnknown},
	}
}

// IndexID returns the id of the index that lists the log, or an empty string if nothing was stored.
func (l *Log) IndexID() string { return l.indexID }

func (l *Log) Err() error { return l.firstErr }

// Append records a failure for Err and Close. Unless StopAtFailure is set, readers see the lost bytes as a gap.
func (l *Log) Append(data []byte) {
	end := l.size + int64(len(data))
	for len(data) > 0 && (l.firstErr == nil || !l.StopAtFailure) {
		n, err := l.writeSegment(data)
		data, l.size = data[n:], l.size+int64(n)
		if err != nil {
			l.firstErr, l.availableBytes = cmp.Or(l.firstErr, err), 0
			if !l.StopAtFailure {
				l.size = end
			}
			return
		}
	}
}

func (l *Log) writeSegment(data []byte) (int, error) {
	if l.availableBytes == 0 {
		if err := l.openNextSegment(); err != nil {
			return 0, err
		}
	}
	if len(l.segments) == 1 && l.size < smallStreamBytes && l.size+int64(len(data)) >= smallStreamBytes {
		l.limitByFreeSpace()
	}
	n, err := l.file.Write(data[:min(int64(len(data)), l.availableBytes)])
	l.availableBytes -= int64(n)
	l.segments[len(l.segments)-1].size += int64(n)
	l.store.recordWrite(int64(n))
	return n, err
}

// limitByFreeSpace reduces segmentBytes. Call it only in the first segment, because findSkipCause expects equal segment sizes.
func (l *Log) limitByFreeSpace() {
	if usage, err := disk.Usage(l.store.directory); err == nil && usage.Total > 0 {
		l.segmentBytes = min(l.segmentBytes, max(int64(usage.Free/freeSpaceDivisor/segmentsPerLog), smallStreamBytes))
		l.availableBytes = l.segmentBytes - l.size
	}
}

func (l *Log) createFirstSegment() error {
	file, err := l.store.openStream(l.session, &l.entry)
	if err != nil {
		return err
	}
	indexID, err := l.store.addToIndex(l.session, &l.entry)
	if err != nil {
		_, _ = file.Close(), os.Remove(file.Name())
		l.store.releaseStream(l.session, &l.entry)
		return err
	}
	l.file, l.indexID, l.segments = file, indexID, []writtenSegment{{path: file.Name()}}
	return nil
}

func (l *Log) openNextSegment() (err error) {
	if l.indexID == "" {
		if err := l.createFirstSegment(); err != nil {
			return err
		}
		if l.size == 0 {
			l.availableBytes = l.segmentBytes
			return nil
		}
	}
	l.closeFile()
	if last := len(l.segments) - 1; last > 0 && l.segments[last].size == 0 {
		l.removeSegment(last) // failed writes must not rotate out the segments that have data
	}
	directory := l.segments[0].path + segmentsSuffix
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return err
	}
	if l.file, err = createFile(filepath.Join(directory, strconv.FormatInt(l.size, 10))); err != nil {
		return err
	}
	// Create before removing, because findSkipCause expects at least segmentsPerLog segments in a rotated log.
	l.segments, l.availableBytes = append(l.segments, writtenSegment{path: l.file.Name()}), l.segmentBytes
	if len(l.segments) > segmentsPerLog {
		l.removeSegment(1)
	}
	return nil
}

func (l *Log) removeSegment(index int) {
	_ = os.Remove(l.segments[index].path)
	l.store.growthBytes.Add(-l.segments[index].size)
	l.segments = slices.Delete(l.segments, index, index+1)
}

func (l *Log) closeFile() {
	if l.file != nil {
		l.firstErr, l.file = cmp.Or(l.firstErr, l.file.Close()), nil
	}
}

// Close writes the log's final index entry. It returns an error if a write failed or a segment was removed or truncated.
func (l *Log) Close() (WriteResult, error) {
	if l.indexID == "" && (l.size == 0 || l.createFirstSegment() != nil) {
		return WriteResult{}, l.firstErr
	}
	l.closeFile()
	defer l.store.releaseStream(l.session, &l.entry)
	var paths []string
	for _, segment := range l.segments {
		paths, l.firstErr = append(paths, segment.path), cmp.Or(l.firstErr, checkSize(segment.path, segment.size))
	}
	if len(paths) > 1 {
		paths = append(paths, paths[0]+segmentsSuffix)
	}
	l.entry.Size = l.size
	indexID, err := l.store.addToIndex(l.session, &l.entry)
	if err != nil {
		l.store.releaseStream(l.session, &l.entry) // before markUnterminated, or TerminateStreams would skip the log as open
		l.store.markUnterminated(l.session)
	} else if indexID != l.indexID {
		err = fmt.Errorf("the output index of session %s was removed", l.session)
	}
	return l.store.newWriteResult(l.session, l.indexID, paths...), cmp.Or(l.firstErr, err)
}
