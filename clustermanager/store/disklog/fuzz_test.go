package disklog

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// After any overwrite of one file, Open must return every entry or a *CorruptionError.
func FuzzCorruption(f *testing.F) {
	original := f.TempDir()
	log := openLog(f, newTestOptions(original))
	var expected []*raft.Log
	for index := range uint64(12) {
		expected = append(expected, &raft.Log{Index: index + 1, Data: fmt.Append(nil, batchMagic, " entry ", index)})
		require.NoError(f, log.StoreLog(expected[index]))
	}
	require.NoError(f, log.Close())
	listing, err := os.ReadDir(original)
	require.NoError(f, err)
	for file := range listing {
		f.Add(uint8(file), uint16(8), []byte{0xff, 0xff, 0xff, 0xff})
		f.Add(uint8(file), uint16(60), []byte(batchMagic))
	}
	f.Fuzz(func(t *testing.T, file uint8, offset uint16, corruption []byte) {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(original)))
		path := filepath.Join(dir, listing[int(file)%len(listing)].Name())
		contents, err := os.ReadFile(path)
		require.NoError(t, err)
		copy(contents[min(int(offset), len(contents)):], corruption)
		require.NoError(t, os.WriteFile(path, contents, 0o600))
		log, err := Open(newTestOptions(dir))
		if _, isCorruption := errors.AsType[*CorruptionError](err); !isCorruption {
			require.NoError(t, err)
			requireEntries(t, log, expected)
			require.NoError(t, log.Close())
		}
	})
}

// The payload gets a valid batch header, whose checksum the fuzzer could not guess.
func FuzzBatch(f *testing.F) {
	valid, err := encodeBatch(nil, batchLocation{}, []*raft.Log{{Index: 1, Data: []byte("one")}, {}})
	require.NoError(f, err)
	f.Add(valid[batchHeaderSize:])
	f.Add(encodeMetadata([]byte(`{"Log":{},"Stable":{"k":"dg=="}}`))[batchHeaderSize:])
	f.Add([]byte{1})                // shorter than entryHeaderSize
	f.Add([]byte{255, 255, 255, 9}) // an entry length that exceeds the payload
	f.Fuzz(func(t *testing.T, payload []byte) {
		batch := fillBatchHeader(append(make([]byte, batchHeaderSize), payload...), batchLocation{})
		path := filepath.Join(t.TempDir(), manifestName)
		require.NoError(t, os.WriteFile(path, batch, 0o600))
		_, _ = readManifest(path)
		_, _ = readHighWaterMark(path)
		if readBatch(batch, batchLocation{}) == nil {
			return
		}
		size := batchHeaderSize
		for _, location := range appendSpans(nil, batch, 0) {
			size += entryHeaderSize + int(location.size)
			var entry, decoded raft.Log
			if decodeEntry(batch[location.offset:][:location.size:location.size], &entry) != nil {
				continue
			}
			if encoded, err := appendEntry(nil, &entry); err == nil {
				require.NoError(t, decodeEntry(encoded, &decoded))
				require.Equal(t, entry.Index, decoded.Index)
				require.True(t, bytes.Equal(entry.Data, decoded.Data))
			}
		}
		require.Len(t, batch, size)
	})
}
