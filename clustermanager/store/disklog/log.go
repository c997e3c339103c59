// Package disklog implements Raft's log store and stable store as checksummed segment files and a manifest.
// An append costs one sync.
package disklog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"corona/internal/atomicfile"
)

// maxRetainedBufferBytes is the largest write buffer that is reused between appends.
const maxRetainedBufferBytes = 1 << 20

// Log implements raft.LogStore, raft.MonotonicLogStore and raft.StableStore.
type Log struct {
	options    Options
	writeGuard writeGuard

	// writeMutex serializes writers. It is held during I/O, and permits reading the fields under stateMutex.
	writeMutex sync.Mutex
	markFile   *os.File // nil before Recover and after Close
	buffer     []byte
	tornBytes  int // to be dropped by Recover from the last segment

	// stateMutex is never held during I/O, so that a slow write delays no reader.
	stateMutex sync.RWMutex
	manifest   manifest
	segments   map[uint64]*segment // by ID
}

// IsMonotonic implements raft.MonotonicLogStore: the indexes have no gaps.
func (*Log) IsMonotonic() bool { return true }

func (l *Log) FirstIndex() (uint64, error) {
	l.stateMutex.RLock()
	defer l.stateMutex.RUnlock()
	first, _ := l.getIndexRange(l.manifest.Log.Segments)
	return first, nil
}

func (l *Log) LastIndex() (uint64, error) {
	l.stateMutex.RLock()
	defer l.stateMutex.RUnlock()
	_, last := l.getIndexRange(l.manifest.Log.Segments)
	return last, nil
}

// IsCompacted reports whether the first segment starts after index 1, even if it is empty.
func (l *Log) IsCompacted() bool {
	l.stateMutex.RLock()
	defer l.stateMutex.RUnlock()
	infos := l.manifest.Log.Segments
	return len(infos) > 0 && infos[0].MinIndex > 1
}

// getIndexRange returns zeros if the segments in infos are empty.
func (l *Log) getIndexRange(infos []segmentInfo) (first, last uint64) {
	if len(infos) == 0 {
		return 0, 0
	}
	first, last = infos[0].MinIndex, l.getMaxIndex(infos[len(infos)-1])
	if last < first {
		return 0, 0
	}
	return first, last
}

// getMaxIndex returns info.BaseIndex-1 for an empty segment.
func (l *Log) getMaxIndex(info segmentInfo) uint64 {
	if info.isSealed() {
		return info.MaxIndex
	}
	return info.BaseIndex + uint64(len(l.segments[info.ID].spans)) - 1
}

func (l *Log) GetLog(index uint64, entry *raft.Log) error {
	segment, span := l.findEntry(index)
	if segment == nil {
		return raft.ErrLogNotFound
	}
	return segment.readEntry(span, entry)
}

func (l *Log) findEntry(index uint64) (*segment, entrySpan) {
	l.stateMutex.RLock()
	defer l.stateMutex.RUnlock()
	for _, info := range slices.Backward(l.manifest.Log.Segments) {
		if info.MinIndex <= index && index <= l.getMaxIndex(info) {
			s := l.segments[info.ID]
			return s, s.spans[index-info.BaseIndex]
		}
	}
	return nil, entrySpan{}
}

func (l *Log) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements raft.LogStore. An empty log may start at any index.
func (l *Log) StoreLogs(entries []*raft.Log) error {
	if len(entries) == 0 {
		return nil
	}
	l.writeMutex.Lock()
	defer l.writeMutex.Unlock()
	_, last := l.getIndexRange(l.manifest.Log.Segments)
	if last == 0 {
		last = max(entries[0].Index, 1) - 1
	}
	for _, entry := range entries {
		last++
		if entry.Index != last {
			return fmt.Errorf("cannot append an entry with index %d to %s: expected index %d", entry.Index, l.options.Dir, last)
		}
	}
	info, err := l.prepareTail(entries[0].Index)
	if err != nil {
		return err
	}
	tail := l.segments[info.ID]
	batch, err := encodeBatch(l.buffer, batchLocation{info.ID, tail.endOffset}, entries)
	if err != nil {
		return err
	}
	if cap(batch) <= maxRetainedBufferBytes {
		l.buffer = batch
	}
	return l.writeGuard.runWrite(func() error {
		if err := tail.writeBatch(batch, info.SizeLimit); err != nil {
			return err
		}
		if err := l.writeMark(last); err != nil {
			return err
		}
		l.stateMutex.Lock()
		defer l.stateMutex.Unlock()
		tail.indexBatch(batch)
		return nil
	})
}

// prepareTail returns the segment to append nextIndex to, which it creates if necessary.
func (l *Log) prepareTail(nextIndex uint64) (segmentInfo, error) {
	next := l.manifest
	if count := len(next.Log.Segments); count > 0 {
		tail := next.Log.Segments[count-1]
		maxIndex := l.getMaxIndex(tail)
		if !tail.isSealed() && maxIndex+1 == nextIndex && l.segments[tail.ID].endOffset < tail.SizeLimit {
			return tail, nil
		}
		next.Log.Segments = slices.Clone(next.Log.Segments[:count-1])
		if maxIndex >= tail.MinIndex {
			tail.MaxIndex = maxIndex
			next.Log.Segments = append(next.Log.Segments, tail)
		}
	}
	info := segmentInfo{ID: next.Log.NextSegmentID, BaseIndex: nextIndex, MinIndex: nextIndex, SizeLimit: l.options.SegmentBytes}
	next.Log.NextSegmentID++
	next.Log.Segments = append(next.Log.Segments, info)
	// The file is created before the manifest lists it, so a missing listed file indicates corruption.
	err := l.writeGuard.runWrite(func() error {
		created, err := createSegment(l.getSegmentPath(info))
		if err == nil {
			l.stateMutex.Lock()
			defer l.stateMutex.Unlock()
			l.segments[info.ID] = created
		}
		return err
	})
	if err != nil {
		return info, err
	}
	removed, err := l.commitManifest(next)
	removeSegments(removed)
	return info, err
}

// DeleteRange implements raft.LogStore. The range must include the first or the last entry.
func (l *Log) DeleteRange(from, to uint64) error {
	var removed []*segment
	defer func() { removeSegments(removed) }() // after the unlock, so that appends do not wait for it
	l.writeMutex.Lock()
	defer l.writeMutex.Unlock()
	first, last := l.getIndexRange(l.manifest.Log.Segments)
	switch {
	case last == 0 || from > to || to < first || from > last:
		return nil
	case from > first && to < last:
		return fmt.Errorf("cannot delete entries %d to %d: the range is neither a prefix nor a suffix of %d to %d", from, to, first, last)
	}
	next := l.manifest
	next.Log.Segments = nil
	for _, info := range l.manifest.Log.Segments {
		maxIndex := l.getMaxIndex(info)
		switch {
		case from <= first && maxIndex > min(to, last):
			info.MinIndex = max(info.MinIndex, to+1)
		case from > first && info.MinIndex < from:
			info.MaxIndex = min(maxIndex, from-1) // seals it, so deleted entries are never overwritten
		default:
			continue
		}
		next.Log.Segments = append(next.Log.Segments, info)
	}
	removed, err := l.commitManifest(next)
	return err
}

// commitManifest durably replaces the manifest, and returns the segments that next no longer lists.
func (l *Log) commitManifest(next manifest) (removed []*segment, err error) {
	next.Generation++
	_, next.LastIndex = l.getIndexRange(next.Log.Segments)
	payload, err := json.Marshal(next)
	if err != nil {
		return nil, err
	}
	err = l.writeGuard.runWrite(func() error {
		if l.markFile == nil {
			return fmt.Errorf("the log in %s is not open for writing", l.options.Dir)
		}
		if err := atomicfile.WriteFile(l.getManifestPath(), encodeMetadata(payload)); err != nil {
			return err
		}
		l.stateMutex.Lock()
		l.manifest = next
		for id, s := range l.segments {
			if !slices.ContainsFunc(next.Log.Segments, func(info segmentInfo) bool { return info.ID == id }) {
				removed = append(removed, s)
				delete(l.segments, id)
			}
		}
		l.stateMutex.Unlock()
		return l.writeMark(next.LastIndex)
	})
	return removed, err
}

func (l *Log) writeMark(lastIndex uint64) error {
	_, err := l.markFile.WriteAt(highWaterMark{l.manifest.Generation, lastIndex}.encode(), 0)
	return err
}

// removeSegments ignores errors, because the next Recover removes every unlisted segment.
func removeSegments(segments []*segment) {
	for _, s := range segments {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}

func (l *Log) getManifestPath() string { return filepath.Join(l.options.Dir, manifestName) }

func (l *Log) getSegmentPath(info segmentInfo) string {
	return filepath.Join(l.options.Dir, info.getFileName())
}

// trimTail also syncs a last batch that a killed process wrote but did not sync.
func (l *Log) trimTail() error {
	if infos := l.manifest.Log.Segments; len(infos) > 0 {
		return l.segments[infos[len(infos)-1].ID].truncatePadding()
	}
	return nil
}

// Close syncs the high-water mark and closes the files. It writes nothing unless Recover was called.
func (l *Log) Close() error {
	l.writeMutex.Lock()
	defer l.writeMutex.Unlock()
	var errs []error
	if l.markFile != nil {
		errs = append(errs, l.writeGuard.runWrite(func() error { return cmp.Or(l.trimTail(), l.markFile.Sync()) }), l.markFile.Close())
		l.markFile = nil
	}
	for _, s := range l.segments {
		errs = append(errs, s.file.Close())
	}
	return errors.Join(errs...)
}
