package store

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/hashicorp/raft"
)

// position identifies an entry. epoch is the Raft index of the barrier entry that started its Term, and sequence counts
// from 1 within that Term.
type position struct {
	epoch    uint64
	sequence uint64
}

const positionBytes = 16

func (p position) getNext() position { return position{p.epoch, p.sequence + 1} }

func (p position) appendTo(b []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, p.epoch), p.sequence)
}

func decodePosition(b []byte) position {
	return position{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])}
}

// Internal entries use epoch 0, which no Term has.
var (
	barrierPosition = position{0, 0} // starts an epoch; its data is leadershipBarrier.token
	probePosition   = position{0, 1} // a no-op whose commit verifies leadership
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func computeEntryChecksum(header, data []byte) uint32 {
	return crc32.Update(crc32.Checksum(header[:positionBytes], castagnoli), castagnoli, data)
}

// addEntryHeader stores the position and checksum in Extensions, so that data is not copied.
func addEntryHeader(entryPosition position, data []byte) raft.Log {
	header := entryPosition.appendTo(make([]byte, 0, positionBytes+crc32.Size))
	return raft.Log{Data: data, Extensions: binary.LittleEndian.AppendUint32(header, computeEntryChecksum(header, data))}
}

// readEntryHeader returns the position of entry, or false if its checksum does not match.
func readEntryHeader(entry *raft.Log) (position, bool) {
	header := entry.Extensions
	if len(header) != positionBytes+crc32.Size || binary.LittleEndian.Uint32(header[positionBytes:]) != computeEntryChecksum(header, entry.Data) {
		return position{}, false
	}
	return decodePosition(header), true
}
