package disklog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/hashicorp/raft"
)

// A segment file is a sequence of batches, followed by zeros. Each batch is made durable by one write and one sync:
//
//	magic (4 bytes) | checksum (4) | length of the entries (4) | entries, each a length (4) and its bytes
//
// The checksum covers the batchLocation too, so a batch embedded in an entry's data does not validate.
const (
	batchMagic      = "\xc0LOG"
	batchHeaderSize = 12
	entryHeaderSize = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type batchLocation struct {
	segmentID uint64
	offset    int
}

func (l batchLocation) computeChecksum(batch []byte) uint32 {
	return crc32.Update(uint32(l.segmentID)<<24^uint32(l.offset), castagnoli, batch[8:])
}

// encodeBatch encodes entries as one batch, overwriting buf.
func encodeBatch(buf []byte, location batchLocation, entries []*raft.Log) (batch []byte, err error) {
	batch = append(buf[:0], make([]byte, batchHeaderSize)...)
	for _, entry := range entries {
		start := len(batch)
		if batch, err = appendEntry(append(batch, make([]byte, entryHeaderSize)...), entry); err != nil {
			return nil, err
		}
		binary.LittleEndian.PutUint32(batch[start:], uint32(len(batch)-start-entryHeaderSize))
	}
	return fillBatchHeader(batch, location), nil
}

// fillBatchHeader overwrites the first batchHeaderSize bytes of batch.
func fillBatchHeader(batch []byte, location batchLocation) []byte {
	copy(batch, batchMagic)
	binary.LittleEndian.PutUint32(batch[8:], uint32(len(batch)-batchHeaderSize))
	binary.LittleEndian.PutUint32(batch[4:], location.computeChecksum(batch))
	return batch
}

// readBatch returns the batch at location in a segment's contents, or nil if it is invalid.
func readBatch(contents []byte, location batchLocation) []byte {
	remaining := contents[location.offset:]
	if len(remaining) < batchHeaderSize || string(remaining[:4]) != batchMagic {
		return nil
	}
	size := batchHeaderSize + int(binary.LittleEndian.Uint32(remaining[8:]))
	if size > len(remaining) || location.computeChecksum(remaining[:size]) != binary.LittleEndian.Uint32(remaining[4:]) {
		return nil
	}
	end := batchHeaderSize
	for end+entryHeaderSize <= size {
		end += entryHeaderSize + int(binary.LittleEndian.Uint32(remaining[end:]))
	}
	if end != size {
		return nil
	}
	return remaining[:size]
}

// hasLaterBatch reports whether a valid batch starts after location. A batch is written only after the previous one is
// durable, so this distinguishes corruption from a torn write.
func hasLaterBatch(contents []byte, location batchLocation) bool {
	for {
		distance := bytes.Index(contents[min(location.offset+1, len(contents)):], []byte(batchMagic))
		if distance < 0 {
			return false
		}
		location.offset += 1 + distance
		if readBatch(contents, location) != nil {
			return true
		}
	}
}

// entrySpan is an entry's byte range in its segment file.
type entrySpan struct{ offset, size uint32 }

func appendSpans(spans []entrySpan, batch []byte, batchOffset int) []entrySpan {
	for i := batchHeaderSize; i < len(batch); {
		size := binary.LittleEndian.Uint32(batch[i:])
		spans = append(spans, entrySpan{uint32(batchOffset + i + entryHeaderSize), size})
		i += entryHeaderSize + int(size)
	}
	return spans
}

// An entry is encoded as: index, term and type (uvarints) | data and extensions (each a uvarint length and its
// bytes) | append time (time.Time.MarshalBinary).

var errTruncatedEntry = errors.New("the entry is truncated")

func appendEntry(buf []byte, entry *raft.Log) ([]byte, error) {
	for _, number := range [...]uint64{entry.Index, entry.Term, uint64(entry.Type)} {
		buf = binary.AppendUvarint(buf, number)
	}
	for _, field := range [...][]byte{entry.Data, entry.Extensions} {
		buf = append(binary.AppendUvarint(buf, uint64(len(field))), field...)
	}
	return entry.AppendedAt.AppendBinary(buf)
}

// decodeEntry sets entry.Data and entry.Extensions to subslices of encoded.
func decodeEntry(encoded []byte, entry *raft.Log) error {
	var entryType uint64
	for _, number := range [...]*uint64{&entry.Index, &entry.Term, &entryType} {
		value, size := binary.Uvarint(encoded)
		if size <= 0 {
			return errTruncatedEntry
		}
		*number, encoded = value, encoded[size:]
	}
	entry.Type = raft.LogType(entryType)
	for _, field := range [...]*[]byte{&entry.Data, &entry.Extensions} {
		length, size := binary.Uvarint(encoded)
		if size <= 0 || length > uint64(len(encoded)-size) {
			return errTruncatedEntry
		}
		*field, encoded = nil, encoded[size:]
		if length > 0 {
			*field, encoded = encoded[:length:length], encoded[length:]
		}
	}
	return entry.AppendedAt.UnmarshalBinary(encoded)
}
