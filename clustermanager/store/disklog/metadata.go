package disklog

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
)

const manifestName = "manifest"

// manifest lists the segments and contains the stable store. It is replaced atomically. Its JSON names are stored.
type manifest struct {
	Generation uint64 // incremented by each write; zero in format 1
	LastIndex  uint64 // of the log when the manifest was written; zero in format 1
	Log        struct {
		NextSegmentID uint64
		Segments      []segmentInfo
	}
	Stable map[string][]byte
}

type segmentInfo struct {
	ID        uint64
	BaseIndex uint64 // of the file's first entry
	MinIndex  uint64 // of the first entry that is not deleted
	MaxIndex  uint64 // of the last entry that is not deleted; zero until the segment is sealed
	SizeLimit int
}

func (s segmentInfo) isSealed() bool { return s.MaxIndex != 0 }

func (s segmentInfo) getFileName() string {
	return fmt.Sprintf("%020d-%d%s", s.BaseIndex, s.ID, segmentSuffix)
}

// highWaterMark is a lower bound of the log's contents, stored outside the log's directory. It is overwritten
// after each sync of the log and before the acknowledgement, but is not synced itself. So it is exact after a
// process crash, and after a power failure it lags by at most the kernel's writeback delay. It fits in one sector,
// so its write is atomic.
type highWaterMark struct {
	generation uint64 // of the manifest
	lastIndex  uint64 // valid only for that generation, as a later one may have truncated the log
}

const highWaterMarkSize = 16

func (m highWaterMark) encode() []byte {
	var payload [highWaterMarkSize]byte
	binary.LittleEndian.PutUint64(payload[:], m.generation)
	binary.LittleEndian.PutUint64(payload[8:], m.lastIndex)
	return encodeMetadata(payload[:])
}

func readHighWaterMark(path string) (highWaterMark, error) {
	payload, err := readMetadata(path)
	if err != nil {
		return highWaterMark{}, err
	}
	if len(payload) != highWaterMarkSize {
		return highWaterMark{}, &CorruptionError{path, fmt.Sprintf("its payload has %d bytes, expected %d", len(payload), highWaterMarkSize)}
	}
	return highWaterMark{binary.LittleEndian.Uint64(payload), binary.LittleEndian.Uint64(payload[8:])}, nil
}

func readManifest(path string) (manifest, error) {
	var decoded manifest
	payload, err := readMetadata(path)
	if err != nil {
		return decoded, err
	}
	if err := json.Unmarshal(payload, &decoded); err != nil {
		return decoded, &CorruptionError{path, err.Error()}
	}
	return decoded, nil
}

// encodeMetadata returns a batch with payload as its only entry.
func encodeMetadata(payload []byte) []byte {
	batch := make([]byte, batchHeaderSize, batchHeaderSize+entryHeaderSize+len(payload))
	batch = append(binary.LittleEndian.AppendUint32(batch, uint32(len(payload))), payload...)
	return fillBatchHeader(batch, batchLocation{})
}

func readMetadata(path string) ([]byte, error) {
	contents, err := os.ReadFile(path)
	if err != nil {
		return nil, WrapMissingFileError(path, err)
	}
	batch := readBatch(contents, batchLocation{})
	if len(batch) <= batchHeaderSize {
		return nil, &CorruptionError{path, "checksum mismatch"}
	}
	return batch[batchHeaderSize+entryHeaderSize:], nil
}

const termKey = "CurrentTerm"

// Get implements raft.StableStore. It returns nil for a key that is not set.
func (l *Log) Get(key []byte) ([]byte, error) {
	l.stateMutex.RLock()
	defer l.stateMutex.RUnlock()
	return l.manifest.Stable[string(key)], nil
}

func (l *Log) Set(key, value []byte) error {
	l.writeMutex.Lock()
	defer l.writeMutex.Unlock()
	if slices.Equal(l.manifest.Stable[string(key)], value) {
		return l.writeGuard.runWrite(func() error { return nil }) // fails after any failed write
	}
	next := l.manifest
	next.Stable = map[string][]byte{}
	maps.Copy(next.Stable, l.manifest.Stable)
	next.Stable[string(key)] = slices.Clone(value)
	_, err := l.commitManifest(next)
	return err
}

// GetUint64 implements raft.StableStore. It returns zero for a key that is not set.
func (l *Log) GetUint64(key []byte) (uint64, error) {
	value, err := l.Get(key)
	if err != nil || len(value) == 0 {
		return 0, err
	}
	if len(value) != 8 {
		return 0, &CorruptionError{l.getManifestPath(), fmt.Sprintf("the value of %q has %d bytes, expected 8", key, len(value))}
	}
	return binary.LittleEndian.Uint64(value), nil
}

// SetUint64 implements raft.StableStore. Raft panics if it cannot save its term, so that failure goes only to
// Options.OnFailure. This is safe because no vote or entry is stored after it.
func (l *Log) SetUint64(key []byte, value uint64) error {
	err := l.Set(key, binary.LittleEndian.AppendUint64(nil, value))
	if string(key) == termKey {
		return nil
	}
	return err
}

// Term returns the last saved Raft term, or zero.
func (l *Log) Term() (uint64, error) { return l.GetUint64([]byte(termKey)) }
