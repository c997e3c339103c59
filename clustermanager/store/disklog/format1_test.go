package disklog

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// copyFormat1Log returns the options, the segment's path and the segment's contents of a copy of the fixture.
func copyFormat1Log(t *testing.T) (Options, string, []byte) {
	directory := t.TempDir()
	require.NoError(t, os.CopyFS(directory, os.DirFS("../../../e2e/failover/testdata/format-1/folder/store/log")))
	o := newTestOptions(directory)
	o.Mode = ModeFormat1
	path := filepath.Join(directory, "00000000000000000021-1.log")
	contents, err := os.ReadFile(path)
	require.NoError(t, err)
	return o, path, contents
}

func listBatchEnds(contents []byte) []int {
	ends := []int{0}
	for end := 0; end < len(contents); ends = append(ends, end) {
		end += len(readBatch(contents, batchLocation{1, end}))
	}
	return ends
}

// isRejected reports whether Open fails, and requires any error to be a *CorruptionError for path.
func isRejected(t *testing.T, o Options, path string) bool {
	l, err := Open(o)
	if err == nil {
		require.NoError(t, l.Close())
		return false
	}
	corruption, ok := errors.AsType[*CorruptionError](err)
	require.True(t, ok, err)
	require.Equal(t, path, corruption.Path)
	return true
}

func TestEntryEncodingMatchesFormat1(t *testing.T) {
	_, _, contents := copyFormat1Log(t)
	ends := listBatchEnds(contents)
	for i, start := range ends[:len(ends)-1] {
		var entries []*raft.Log
		for _, location := range appendSpans(nil, contents[start:ends[i+1]], start) {
			entries = append(entries, &raft.Log{})
			require.NoError(t, decodeEntry(contents[location.offset:][:location.size], entries[len(entries)-1]))
		}
		batch, err := encodeBatch(nil, batchLocation{1, start}, entries)
		require.NoError(t, err)
		require.Equal(t, contents[start:ends[i+1]], batch)
	}
}

func TestFormat1TruncationIsRejectedUnlessACrashCanCauseIt(t *testing.T) {
	options, path, contents := copyFormat1Log(t)
	ends := listBatchEnds(contents)
	for size := len(contents); size >= 0; size-- {
		require.NoError(t, os.Truncate(path, int64(size)))
		if size%sectorSize == 0 || slices.Contains(ends, size) {
			require.False(t, isRejected(t, options, path), "size %d", size)
		} else if size%23 == 0 {
			index, _ := slices.BinarySearch(ends, size)
			headerCrossesSector := ends[index-1]%sectorSize+batchHeaderSize > sectorSize
			require.True(t, isRejected(t, options, path) || headerCrossesSector, "size %d", size)
		}
	}
}

func TestFormat1ZeroFilledTail(t *testing.T) {
	options, path, contents := copyFormat1Log(t)
	ends := listBatchEnds(contents)
	clear(contents[ends[3]+batchHeaderSize+1:])
	require.NoError(t, os.WriteFile(path, contents, 0o600))
	require.True(t, isRejected(t, options, path), "no write leaves a file of this size")

	require.NoError(t, os.Truncate(path, int64(ends[1]+len(padding))))
	require.False(t, isRejected(t, options, path), "a torn write into the padding")
}

func TestFormat1SegmentOverwrittenByAnother(t *testing.T) {
	options, path, _ := copyFormat1Log(t)
	var other []byte
	for index := range uint64(3) {
		batch, err := encodeBatch(nil, batchLocation{0, len(other)}, []*raft.Log{{Index: index + 1}})
		require.NoError(t, err)
		other = append(other, batch...)
	}
	require.NoError(t, os.WriteFile(path, other, 0o600))
	require.True(t, isRejected(t, options, path))
}

func TestFormat1OutdatedManifest(t *testing.T) {
	options, _, contents := copyFormat1Log(t)
	newerPath := filepath.Join(options.Dir, segmentInfo{ID: 2, BaseIndex: 99}.getFileName())
	require.NoError(t, os.WriteFile(newerPath, nil, 0o600))
	require.False(t, isRejected(t, options, ""), "a crash leaves an empty segment")
	require.NoError(t, os.WriteFile(newerPath, bytes.Clone(contents), 0o600))
	require.True(t, isRejected(t, options, filepath.Join(options.Dir, manifestName)))
}
