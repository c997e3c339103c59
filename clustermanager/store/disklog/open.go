package disklog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"

	"corona/internal/atomicfile"
)

// Mode selects the files that Open requires.
type Mode int

const (
	// ModeExisting requires the manifest and the high-water mark.
	ModeExisting Mode = iota
	// ModeFormat1 requires only the manifest, as format 1 has no high-water mark.
	ModeFormat1
	// ModeCreate requires only the directory.
	ModeCreate
)

type Options struct {
	Dir               string
	HighWaterMarkPath string // outside Dir, so that an outdated copy of Dir is detected
	Mode              Mode
	SegmentBytes      int
	Log               zerolog.Logger
	// OnFailure is called once, with the first write that fails. No write succeeds after it.
	OnFailure func(error)
	// BeforeWrite, if set, is called before each write. Tests use it to inject delays and errors.
	BeforeWrite func() error
}

// Open verifies every segment without modifying any file, and returns a *CorruptionError if acknowledged data is lost.
// Call Recover before the first write.
func Open(o Options) (*Log, error) {
	l := &Log{options: o, writeGuard: writeGuard{beforeWrite: o.BeforeWrite, onFailure: o.OnFailure}, segments: map[uint64]*segment{}}
	if err := l.loadFiles(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Log) loadFiles() (err error) {
	if _, err := os.Stat(l.options.Dir); err != nil {
		return WrapMissingFileError(l.options.Dir, err)
	}
	if _, err := os.Stat(l.getManifestPath()); l.options.Mode != ModeCreate || !errors.Is(err, os.ErrNotExist) {
		if l.manifest, err = readManifest(l.getManifestPath()); err != nil {
			return err
		}
	}
	acknowledgedIndex, err := l.readAcknowledgedIndex()
	if err != nil {
		return err
	}
	if err := l.checkUnlistedSegments(); err != nil {
		return err
	}
	for _, info := range l.manifest.Log.Segments {
		if err := l.loadSegment(info, acknowledgedIndex); err != nil {
			return err
		}
	}
	return l.checkTerm()
}

// readAcknowledgedIndex returns a lower bound of the last index, after it has verified that the manifest is current.
func (l *Log) readAcknowledgedIndex() (uint64, error) {
	if l.options.Mode != ModeExisting {
		return l.manifest.LastIndex, nil
	}
	mark, err := readHighWaterMark(l.options.HighWaterMarkPath)
	switch {
	case err != nil:
		return 0, err
	case mark.generation > l.manifest.Generation:
		return 0, &CorruptionError{l.getManifestPath(), fmt.Sprintf("it is outdated: its generation is %d, expected at least %d", l.manifest.Generation, mark.generation)}
	case mark.generation == l.manifest.Generation:
		return mark.lastIndex, nil
	}
	return l.manifest.LastIndex, nil
}

func (l *Log) listUnlistedSegments() (paths []string, err error) {
	listing, err := os.ReadDir(l.options.Dir)
	for _, file := range listing {
		isListed := slices.ContainsFunc(l.manifest.Log.Segments, func(info segmentInfo) bool { return info.getFileName() == file.Name() })
		if !isListed && strings.HasSuffix(file.Name(), segmentSuffix) {
			paths = append(paths, filepath.Join(l.options.Dir, file.Name()))
		}
	}
	return paths, err
}

// checkUnlistedSegments accepts only the results of a crash: a deleted segment, or a new one that is still empty.
func (l *Log) checkUnlistedSegments() error {
	paths, err := l.listUnlistedSegments()
	if err != nil {
		return err
	}
	for _, path := range paths {
		var baseIndex, id uint64
		if _, err := fmt.Sscanf(filepath.Base(path), "%d-%d", &baseIndex, &id); err != nil || id < l.manifest.Log.NextSegmentID {
			continue
		}
		if stat, err := os.Stat(path); err != nil {
			return err
		} else if stat.Size() > 0 {
			return &CorruptionError{l.getManifestPath(), "it is outdated: it does not list the newer segment " + path}
		}
	}
	return nil
}

// loadSegment verifies and indexes one segment file. acknowledgedIndex applies only to the unsealed segment.
func (l *Log) loadSegment(info segmentInfo, acknowledgedIndex uint64) error {
	path := l.getSegmentPath(info)
	contents, err := os.ReadFile(path)
	if err != nil {
		return WrapMissingFileError(path, err)
	}
	loaded := &segment{}
	var batchEnds []int
	for {
		batch := readBatch(contents, batchLocation{info.ID, loaded.endOffset})
		if batch == nil {
			break
		}
		loaded.indexBatch(batch)
		batchEnds = append(batchEnds, loaded.endOffset)
	}
	// The checksum covers only the low 8 bits of the segment ID.
	if len(loaded.spans) > 0 {
		if index, _ := binary.Uvarint(contents[loaded.spans[0].offset:]); index != info.BaseIndex {
			return &CorruptionError{path, fmt.Sprintf("its first entry has index %d, expected %d", index, info.BaseIndex)}
		}
	}
	if info.isSealed() {
		acknowledgedIndex = info.MaxIndex
	}
	if nextIndex := info.BaseIndex + uint64(len(loaded.spans)); nextIndex <= acknowledgedIndex {
		return &CorruptionError{path, fmt.Sprintf("acknowledged entries %d to %d, from offset %d, are missing or unreadable",
			nextIndex, acknowledgedIndex, loaded.endOffset)}
	}
	hasCorruptTail := l.options.Mode == ModeFormat1 && !info.isSealed() && !isPossibleTornWrite(contents, loaded.endOffset, batchEnds, info.SizeLimit)
	if hasLaterBatch(contents, batchLocation{info.ID, loaded.endOffset}) || hasCorruptTail {
		return &CorruptionError{path, fmt.Sprintf("acknowledged entries at offset %d are unreadable", loaded.endOffset)}
	}
	if !info.isSealed() {
		l.tornBytes = len(bytes.TrimRight(contents[loaded.endOffset:], "\x00"))
	}
	if loaded.file, err = os.OpenFile(path, os.O_RDWR, 0); err != nil {
		return err
	}
	l.segments[info.ID] = loaded
	return nil
}

const sectorSize = 512

// isPossibleTornWrite reports whether one interrupted writeBatch at offset can have produced contents. It is the
// substitute for a high-water mark in format 1. batchEnds are the end offsets of the valid batches.
func isPossibleTornWrite(contents []byte, offset int, batchEnds []int, sizeLimit int) bool {
	remaining, size := contents[offset:], len(contents)
	if len(remaining) == 0 {
		return true
	}
	if len(remaining) >= batchHeaderSize {
		if string(remaining[:4]) != batchMagic || offset%sectorSize+batchHeaderSize > sectorSize {
			return true // the batch's length is unknown
		}
		end := offset + batchHeaderSize + int(binary.LittleEndian.Uint32(remaining[8:]))
		if len(bytes.TrimRight(contents, "\x00")) > end {
			return false
		}
		if size == end || size == end+len(padding) {
			return true
		}
	}
	// A partial write ends at a sector boundary. Otherwise the size is that of an earlier write's padding.
	return size%sectorSize == 0 || size == sizeLimit || slices.Contains(batchEnds, size-len(padding))
}

// checkTerm detects an outdated manifest in format 1. Raft saves a term before any entry of it, except at bootstrap.
func (l *Log) checkTerm() error {
	term, err := l.Term()
	_, last := l.getIndexRange(l.manifest.Log.Segments)
	if err != nil || last == 0 {
		return err
	}
	var entry raft.Log
	if err := l.GetLog(last, &entry); err != nil {
		return err
	}
	if entry.Term > max(term, 1) {
		return &CorruptionError{l.getManifestPath(), fmt.Sprintf("it is outdated: its term is %d, but entry %d has term %d", term, last, entry.Term)}
	}
	return nil
}

// Recover removes a torn write, unlisted segments and temporary files, and makes the log writable. Afterwards the log can
// be opened with ModeExisting.
func (l *Log) Recover() error {
	l.writeMutex.Lock()
	defer l.writeMutex.Unlock()
	err := l.writeGuard.runWrite(func() error {
		paths, err := l.listUnlistedSegments()
		for _, path := range paths {
			err = errors.Join(err, os.Remove(path))
		}
		for _, path := range []string{l.getManifestPath(), l.options.HighWaterMarkPath} {
			err = errors.Join(err, atomicfile.RemoveTemporaryFiles(path))
		}
		if err := errors.Join(err, l.trimTail()); err != nil {
			return err
		}
		l.logTornWrite()
		if l.options.Mode != ModeExisting {
			if err := atomicfile.WriteFile(l.options.HighWaterMarkPath, highWaterMark{}.encode()); err != nil {
				return err
			}
		}
		l.markFile, err = os.OpenFile(l.options.HighWaterMarkPath, os.O_WRONLY, 0)
		return err
	})
	if err != nil {
		return err
	}
	// The new manifest includes the valid entries beyond the high-water mark, which can now be acknowledged.
	_, err = l.commitManifest(l.manifest)
	return err
}

func (l *Log) logTornWrite() {
	if l.tornBytes > 0 {
		tail := l.manifest.Log.Segments[len(l.manifest.Log.Segments)-1]
		l.options.Log.Warn().Str("file", l.getSegmentPath(tail)).Int("offset", l.segments[tail.ID].endOffset).Int("bytes", l.tornBytes).
			Msg("dropped a torn write from the end of the log")
	}
}
