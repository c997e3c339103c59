//go:build linux

package logs

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"corona/model"
)

// Limits on the index scan for one page.
const (
	maxScanBytes    = 8 << 20
	maxEndedStreams = 512
)

// maxIndexBytes prevents overflow in sums of offsets.
const maxIndexBytes = 1 << 61

// readCursor is a reader's position in a session's index and streams.
type readCursor struct {
	IndexID     string          `json:"id"`
	IndexOffset int64           `json:"at"`
	Streams     []*streamCursor `json:"open,omitempty"` // indexed streams that are not completely read
}

type streamCursor struct {
	indexEntry
	Offset int64 `json:"o,omitempty"`
	// RawPath repeats a Path that is not UTF-8, which a JSON string cannot hold.
	RawPath []byte `json:"r,omitempty"`
}

// Read returns the next page of request.Query, with at most about request.MaxBytes of data. It does not wait for new output.
// page.Removed lists nodeName if output is missing that no chunk reports as skipped.
func Read(directory, nodeName string, request model.OutputReadRequest) (page model.OutputPage, err error) {
	query, maxBytes := request.Query, int(request.MaxBytes)
	cursor, err := parseCursor(query)
	if err != nil {
		return page, err
	}
	directory = filepath.Join(directory, query.Session)
	hasMore, isRemoved, err := cursor.scanIndex(directory, query, min(maxEndedStreams, maxBytes/256+1))
	if err != nil {
		return page, err
	}
	isIndexExhausted := !hasMore
	page.HasMore, isRemoved = hasMore, isRemoved || request.IndexID != "" && request.IndexID != cursor.IndexID
	// Deferred streams come first in the next page, so that a high-volume stream cannot starve the others.
	var deferredStreams, servedStreams []*streamCursor
	for _, stream := range cursor.Streams {
		if maxBytes <= 0 {
			deferredStreams, page.HasMore = append(deferredStreams, stream), true
			continue
		}
		chunk, hasMore, err := stream.readChunk(directory, maxBytes)
		if err != nil {
			return page, err
		}
		if len(chunk.Data) > 0 || chunk.SkippedBytes > 0 || chunk.IsLast {
			page.Chunks = append(page.Chunks, chunk)
		}
		if !chunk.IsLast {
			servedStreams = append(servedStreams, stream)
			// The size of a removed log is unknown until it ends.
			isRemoved = isRemoved || isIndexExhausted && len(chunk.Data) == 0 && isMissing(filepath.Join(directory, stream.formatFileName()))
		}
		maxBytes, page.HasMore = maxBytes-len(chunk.Data), page.HasMore || hasMore
	}
	cursor.Streams = slices.Concat(deferredStreams, servedStreams)
	if isRemoved {
		page.RemovedNodes = []string{nodeName}
	}
	page.Cursor, err = json.Marshal(cursor)
	return page, err
}

// parseCursor validates every name, because the query and its cursor are untrusted input.
func parseCursor(query model.OutputQuery) (*readCursor, error) {
	if err := (model.ContainerID{Session: query.Session, Name: "any"}).Validate(); err != nil {
		return nil, err
	}
	cursor := &readCursor{}
	if len(query.Cursor) > 0 && json.Unmarshal(query.Cursor, cursor) != nil || cursor.IndexOffset < 0 || cursor.IndexOffset > maxIndexBytes {
		return nil, model.ErrInvalidCursor
	}
	for _, stream := range cursor.Streams {
		if stream == nil || stream.Offset < 0 || (model.ContainerID{Session: query.Session, Name: stream.Container}).Validate() != nil {
			return nil, model.ErrInvalidCursor
		}
		if len(stream.RawPath) > 0 {
			stream.Path = string(stream.RawPath)
		}
	}
	return cursor, nil
}

// scanIndex reads new index entries until maxEndedCount ended streams are pending. isRemoved is true if the index is absent or
// corrupt, or its id differs from the cursor's.
func (c *readCursor) scanIndex(directory string, query model.OutputQuery, maxEndedCount int) (hasMore, isRemoved bool, err error) {
	index, err := os.Open(filepath.Join(directory, indexName))
	if errors.Is(err, fs.ErrNotExist) {
		return false, true, nil
	} else if err != nil {
		return false, false, err
	}
	defer index.Close()
	id, err := readIndexID(index)
	if err != nil || id == "" {
		return false, true, err
	}
	if id != c.IndexID {
		isRemoved, *c = c.IndexID != "", readCursor{IndexID: id, IndexOffset: indexIDBytes}
	}
	size, err := index.Seek(0, io.SeekEnd)
	if err != nil {
		return false, false, err
	}
	isRemoved = isRemoved || size < c.IndexOffset-1 // a failed append truncates its leading line break
	streamsByName := make(map[string]*streamCursor, len(c.Streams))
	for _, stream := range c.Streams {
		streamsByName[stream.formatFileName()] = stream
		if stream.Size != sizeUnknown {
			maxEndedCount--
		}
	}
	scanner := newIndexScanner(index, c.IndexOffset)
	for endOffset := c.IndexOffset + maxScanBytes; maxEndedCount > 0 && c.IndexOffset < endOffset; {
		entry, err := scanner.readEntry()
		c.IndexOffset, isRemoved = scanner.offset, isRemoved || scanner.isCorrupt
		if err != nil {
			return false, isRemoved, ignoreEOF(err)
		}
		if !strings.HasPrefix(entry.Container, query.Prefix) || query.Name != "" && entry.Container != query.Name || entry.Stream&query.Streams == 0 {
			continue
		}
		if entry.Size != sizeUnknown {
			maxEndedCount--
		}
		if stream := streamsByName[entry.formatFileName()]; stream != nil {
			stream.Size = entry.Size
			continue
		}
		stream := &streamCursor{indexEntry: entry}
		if !utf8.ValidString(entry.Path) {
			stream.RawPath = []byte(entry.Path)
		}
		if query.TailBytes > 0 && entry.Stream != model.StreamOutputFile {
			stream.Offset = max(0, max(entry.Size, readStreamSize(filepath.Join(directory, entry.formatFileName())))-query.TailBytes)
		}
		streamsByName[entry.formatFileName()], c.Streams = stream, append(c.Streams, stream)
	}
	return true, isRemoved, nil
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// findSkipCause classifies the gap that ends at gapEnd. Rotation leaves a full first segment, the gap, then all other segments.
// Any other gap is a removal.
func findSkipCause(firstPath string, gapEnd int64) model.SkipCause {
	segments := listSegments(firstPath)
	first, err := os.Stat(firstPath)
	if err == nil && len(segments) >= segmentsPerLog && first.Size() == segments[2].start-segments[1].start &&
		gapEnd <= segments[len(segments)-segmentsPerLog+1].start {
		return model.SkippedByLogSizeLimit
	}
	return model.SkippedByRemoval
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// segment is a file that holds a stream's bytes from offset start.
type segment struct {
	path  string
	start int64
}

func listSegments(firstPath string) []segment {
	segments := []segment{{firstPath, 0}}
	segmentFiles, _ := os.ReadDir(firstPath + segmentsSuffix)
	for _, file := range segmentFiles {
		if start, err := strconv.ParseInt(file.Name(), 10, 64); err == nil {
			segments = append(segments, segment{filepath.Join(firstPath+segmentsSuffix, file.Name()), start})
		}
	}
	slices.SortFunc(segments, func(a, b segment) int { return int(a.start - b.start) })
	return segments
}

func readStreamSize(firstPath string) int64 {
	segments := listSegments(firstPath)
	last := segments[len(segments)-1]
	info, err := os.Stat(last.path)
	if err != nil {
		return last.start
	}
	return last.start + info.Size()
}

// readAt returns no data if the segment was removed or ends before offset.
func (s segment) readAt(offset int64, maxBytes int) ([]byte, error) {
	file, err := os.Open(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || offset-s.start >= size {
		return nil, err
	}
	data := make([]byte, min(size-(offset-s.start), int64(maxBytes)))
	n, err := file.ReadAt(data, offset-s.start)
	return data[:n], ignoreEOF(err)
}

// readChunk returns the next retained bytes. The segments are listed before reading, so all but the last are complete.
func (s *streamCursor) readChunk(directory string, maxBytes int) (chunk model.OutputChunk, hasMore bool, err error) {
	chunk = model.OutputChunk{Container: s.Container, Stream: s.Stream, Path: s.Path, Executable: s.Executable}
	startOffset, isEnded := s.Offset, s.Size != sizeUnknown
	segments := listSegments(filepath.Join(directory, s.formatFileName()))
	for i := 0; i < len(segments) && len(chunk.Data) == 0; i++ {
		s.Offset = max(s.Offset, segments[i].start)
		if chunk.Data, err = segments[i].readAt(s.Offset, maxBytes); err != nil {
			return chunk, false, err
		}
		hasMore = i < len(segments)-1 || len(chunk.Data) == maxBytes
	}
	if isEnded {
		if len(chunk.Data) == 0 || s.Offset > s.Size {
			s.Offset = max(startOffset, s.Size)
		}
		chunk.Data = chunk.Data[:min(int64(len(chunk.Data)), max(s.Size-s.Offset, 0))]
	}
	chunk.Offset, chunk.SkippedBytes = s.Offset, s.Offset-startOffset
	if chunk.SkippedBytes > 0 {
		chunk.SkipCause = findSkipCause(filepath.Join(directory, s.formatFileName()), s.Offset)
	}
	s.Offset += int64(len(chunk.Data))
	chunk.IsLast = isEnded && s.Offset >= s.Size
	return chunk, !chunk.IsLast && (hasMore || isEnded), nil
}
