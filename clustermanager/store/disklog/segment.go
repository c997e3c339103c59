package disklog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"corona/internal/atomicfile"
)

const segmentSuffix = ".log"

// padding is written ahead of the batches. Overwriting it changes no file metadata, which makes a sync cheaper.
var padding [256 << 10]byte

// segment is one file of the log. Log.stateMutex guards spans; only the writer uses endOffset and paddedSize.
type segment struct {
	file       *os.File
	spans      []entrySpan // of the entries from BaseIndex on
	endOffset  int         // of the last batch
	paddedSize int         // the file's size
}

// createSegment durably creates an empty file.
func createSegment(path string) (*segment, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	if err := atomicfile.SyncPath(filepath.Dir(path)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &segment{file: file}, nil
}

// truncatePadding truncates the file at endOffset, and syncs it.
func (s *segment) truncatePadding() error {
	s.paddedSize = s.endOffset
	if err := s.file.Truncate(int64(s.endOffset)); err != nil {
		return err
	}
	return s.file.Sync()
}

// writeBatch durably writes batch at s.endOffset. The padding does not extend the file beyond sizeLimit.
func (s *segment) writeBatch(batch []byte, sizeLimit int) error {
	if _, err := s.file.WriteAt(batch, int64(s.endOffset)); err != nil {
		return err
	}
	if end := s.endOffset + len(batch); end > s.paddedSize && len(batch) < len(padding)/4 {
		zeros := padding[:min(len(padding), max(sizeLimit-end, 0))]
		if _, err := s.file.WriteAt(zeros, int64(end)); err != nil {
			return err
		}
		s.paddedSize = end + len(zeros)
	}
	return syncData(s.file)
}

// indexBatch adds the entries of batch, which is at s.endOffset.
func (s *segment) indexBatch(batch []byte) {
	s.spans = appendSpans(s.spans, batch, s.endOffset)
	s.endOffset += len(batch)
}

func (s *segment) readEntry(span entrySpan, entry *raft.Log) error {
	encoded := make([]byte, span.size)
	if _, err := s.file.ReadAt(encoded, int64(span.offset)); errors.Is(err, os.ErrClosed) {
		return raft.ErrLogNotFound // a concurrent DeleteRange removed the segment
	} else if err != nil {
		return fmt.Errorf("cannot read %d bytes at offset %d of %s: %w", span.size, span.offset, s.file.Name(), err)
	}
	if err := decodeEntry(encoded, entry); err != nil {
		return &CorruptionError{s.file.Name(), fmt.Sprintf("the entry at offset %d is invalid: %v", span.offset, err)}
	}
	return nil
}
