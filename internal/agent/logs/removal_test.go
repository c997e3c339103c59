//go:build linux

package logs

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/model"
)

func readAll(t *testing.T, s *Store, indexID string, cursor []byte) model.OutputPage {
	t.Helper()
	query := model.OutputQuery{Session: "s", Streams: allStreams, Cursor: cursor}
	page, err := Read(s.directory, "node", model.OutputReadRequest{Query: query, MaxBytes: 1 << 20, IndexID: indexID})
	require.NoError(t, err)
	return page
}

func TestReadReportsAbsentOrRecreatedIndex(t *testing.T) {
	s := NewStore(t.TempDir())
	writeLog(t, s, "a", model.StreamStdout, "first")
	indexID := ReadIndexID(s.directory, "s")
	page := readAll(t, s, indexID, nil)
	require.Empty(t, page.RemovedNodes)

	require.NoError(t, os.RemoveAll(s.directory))
	require.Equal(t, []string{"node"}, readAll(t, s, "", nil).RemovedNodes)
	writeLog(t, s, "b", model.StreamStdout, "second")
	for _, recreatedPage := range []model.OutputPage{readAll(t, s, indexID, nil), readAll(t, s, "", page.Cursor)} {
		require.Equal(t, []string{"node"}, recreatedPage.RemovedNodes)
		require.Equal(t, "second", string(recreatedPage.Chunks[0].Data))
	}
}

func TestReadReportsEveryCorruptIndexByte(t *testing.T) {
	s := NewStore(t.TempDir())
	writeLog(t, s, "a", model.StreamStdout, "text")
	path, indexID := filepath.Join(s.directory, "s", indexName), ReadIndexID(s.directory, "s")
	original, err := os.ReadFile(path)
	require.NoError(t, err)
	for offset := range original {
		corrupt := bytes.Clone(original)
		corrupt[offset] ^= 1
		require.NoError(t, os.WriteFile(path, corrupt, 0o600))
		require.NotEmpty(t, readAll(t, s, indexID, nil).RemovedNodes, "flipped byte %d", offset)
	}
	require.NoError(t, os.WriteFile(path, original[:len(original)-3], 0o600))
	require.NotEmpty(t, readAll(t, s, indexID, nil).RemovedNodes)
}

func TestReadAcceptsFormat1Index(t *testing.T) {
	s := NewStore(t.TempDir())
	directory := filepath.Join(s.directory, "s")
	require.NoError(t, os.Mkdir(directory, 0o700))
	index := strings.Repeat("A", indexIDBytes) + "\na 1 -1 0 false \"\"\n\na 1 3 0 false \"\"\n"
	require.NoError(t, os.WriteFile(filepath.Join(directory, indexName), []byte(index), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(directory, "a.stdout"), []byte("old"), 0o600))
	writeLog(t, s, "b", model.StreamStdout, "new")
	require.Empty(t, readAll(t, s, strings.Repeat("A", indexIDBytes), nil).RemovedNodes)
	requireOutput(t, s, &model.OutputQuery{Streams: allStreams}, "aold$ bnew$")
}

func TestSkipCauseSeparatesRotationFromRemoval(t *testing.T) {
	const rotated, removed = model.SkippedByLogSizeLimit, model.SkippedByRemoval
	for name, c := range map[string]struct {
		corrupt  func(firstPath string) error
		expected []model.SkipCause
	}{
		"intact":          {func(string) error { return nil }, []model.SkipCause{rotated}},
		"truncated first": {func(path string) error { return os.Truncate(path, 1) }, []model.SkipCause{removed}},
		"truncated last":  {func(path string) error { return os.Truncate(path+".more/14", 1) }, []model.SkipCause{rotated, removed}},
		"missing segment": {func(path string) error { return os.Remove(path + ".more/10") }, []model.SkipCause{removed}},
	} {
		s := NewStore(t.TempDir())
		log := s.NewLog(newContainerID("a"), model.StreamStdout, 8)
		log.Append([]byte("0123456789abcdef"))
		writeResult, err := log.Close()
		require.NoError(t, err)
		require.NoError(t, new(Syncer).SyncPaths(writeResult.Paths))
		require.NoError(t, c.corrupt(writeResult.Paths[0]))
		var causes []model.SkipCause
		for _, chunk := range readChunks(t, s, &model.OutputQuery{Streams: allStreams}, 100) {
			if chunk.SkippedBytes > 0 {
				causes = append(causes, chunk.SkipCause)
			}
		}
		require.Equal(t, c.expected, causes, name)
	}
}

func TestOutputFileEndsAtRecordedSizeAndKeepsItsName(t *testing.T) {
	for _, sizeOnDisk := range []int64{0, 4, 10, 20} {
		s := NewStore(t.TempDir())
		writeResult, err := s.StoreFile(newContainerID("a"), 1, "caf\xe9", false, strings.NewReader("0123456789"))
		require.NoError(t, err)
		require.NoError(t, os.Truncate(writeResult.Paths[0], sizeOnDisk))
		chunks := readChunks(t, s, &model.OutputQuery{Streams: allStreams}, 3)
		last := chunks[len(chunks)-1]
		require.Equal(t, "caf\xe9", last.Path)
		require.EqualValues(t, 10, last.Offset+int64(len(last.Data)))
		require.Equal(t, max(10-sizeOnDisk, 0), last.SkippedBytes)
	}
}

func TestCloseReportsRemovedLog(t *testing.T) {
	s := NewStore(t.TempDir())
	log := s.NewLog(newContainerID("a"), model.StreamStdout, 100)
	log.Append([]byte("text"))
	require.NoError(t, os.Remove(filepath.Join(s.directory, "s", "a.stdout")))
	require.NotEmpty(t, readAll(t, s, "", nil).RemovedNodes)
	_, err := log.Close()
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestTerminateStreamsEndsOnlyLogsWithoutWriter(t *testing.T) {
	crashedStore := NewStore(t.TempDir())
	abandonedLog := crashedStore.NewLog(newContainerID("abandoned"), model.StreamStdout, 100)
	abandonedLog.Append([]byte("A"))
	abandonedLog.closeFile()
	s := NewStore(crashedStore.directory)
	runningLog := s.NewLog(newContainerID("running"), model.StreamStdout, 100)
	runningLog.Append([]byte("R"))
	defer runningLog.closeFile()
	s.MarkAllUnterminated()
	s.TerminateStreams()
	requireOutput(t, s, &model.OutputQuery{Streams: allStreams}, "abandonedA$ runningR")
}

func TestSweepKeepsTombstonesAndActiveIndexes(t *testing.T) {
	s, limits := NewStore(t.TempDir()), Limits{TotalBytes: 1 << 20, Age: time.Hour}
	writeLog(t, s, "a", model.StreamStdout, "X")
	s.Sweep(limits, time.Now().Add(2*time.Hour), isNeverActive)
	requireOutput(t, s, &model.OutputQuery{Streams: allStreams}, "a_$")
	s.Sweep(limits, time.Now().Add(100*time.Hour), func(string) bool { return true })
	requireOutput(t, s, &model.OutputQuery{Streams: allStreams}, "a_$")
	s.Sweep(limits, time.Now().Add(100*time.Hour), isNeverActive)
	require.NotEmpty(t, readAll(t, s, "", nil).RemovedNodes)
}
