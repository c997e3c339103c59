//go:build linux

package logs

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"corona/model"
)

const allStreams = model.StreamStdout | model.StreamStderr | model.StreamOutputFile

func newContainerID(name string) model.ContainerID {
	return model.ContainerID{Session: "s", Name: name}
}

func writeLog(t *testing.T, s *Store, name string, stream model.OutputStream, text string) {
	t.Helper()
	log := s.NewLog(newContainerID(name), stream, 1<<20)
	log.Append([]byte(text))
	_, err := log.Close()
	require.NoError(t, err)
}

func readPage(s *Store, query model.OutputQuery, maxBytes int) (model.OutputPage, error) {
	return Read(s.directory, "node", model.OutputReadRequest{Query: query, MaxBytes: int32(maxBytes)})
}

func isNeverActive(string) bool { return false }

// readChunks reads pages until More is false, and advances query.Cursor.
func readChunks(t require.TestingT, s *Store, query *model.OutputQuery, maxBytes int) (chunks []model.OutputChunk) {
	for query.Session = "s"; ; {
		page, err := readPage(s, *query, maxBytes)
		require.NoError(t, err)
		query.Cursor, chunks = page.Cursor, append(chunks, page.Chunks...)
		if !page.HasMore {
			return chunks
		}
	}
}

func requireOutput(t *testing.T, s *Store, query *model.OutputQuery, expected string) {
	t.Helper()
	var actual strings.Builder
	for _, chunk := range readChunks(t, s, query, 1<<20) {
		fmt.Fprintf(&actual, "%s%s%s%s%s ", chunk.Container, chunk.Path, strings.Repeat("_", int(chunk.SkippedBytes)), chunk.Data, map[bool]string{true: "$"}[chunk.IsLast])
	}
	require.Equal(t, expected, strings.TrimSpace(actual.String()))
}

func sumStoredBytes(directory string) (totalBytes int64) {
	_ = filepath.Walk(directory, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() && info.Name() != indexName {
			totalBytes += info.Size()
		}
		return nil
	})
	return totalBytes
}

// For any interleaving, a reader receives each byte once at its offset, or a chunk reports it as skipped.
func TestFollowerReceivesEveryByteOrSkipCount(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s, limit := NewStore(t.TempDir()), rapid.Int64Range(4, 200).Draw(rt, "limit")
		logs, writtenData, readOffsets, endCounts := map[string]*Log{}, map[string][]byte{}, map[string]int64{}, map[string]int{}
		query := &model.OutputQuery{Streams: allStreams}
		verifyRead := func() {
			for _, chunk := range readChunks(rt, s, query, rapid.IntRange(1, 300).Draw(rt, "page")) {
				expected := writtenData[chunk.Container]
				if chunk.Offset != readOffsets[chunk.Container]+chunk.SkippedBytes || !bytes.HasPrefix(expected[chunk.Offset:], chunk.Data) || endCounts[chunk.Container] > 0 ||
					chunk.SkippedBytes > 0 && int64(len(expected)) <= limit/4*4 {
					rt.Fatalf("unexpected chunk %+v after %d bytes of %q", chunk, readOffsets[chunk.Container], expected)
				}
				readOffsets[chunk.Container] = chunk.Offset + int64(len(chunk.Data))
				if chunk.IsLast {
					endCounts[chunk.Container]++
				}
			}
			for name := range logs {
				if readOffsets[name] != int64(len(writtenData[name])) {
					rt.Fatalf("%s: read %d of %d bytes", name, readOffsets[name], len(writtenData[name]))
				}
			}
		}
		for range rapid.IntRange(1, 20).Draw(rt, "steps") {
			name, data := rapid.SampledFrom([]string{"a", "a.stdout", "b"}).Draw(rt, "name"), rapid.SliceOfN(rapid.Byte(), 1, 60).Draw(rt, "data")
			if logs[name] == nil {
				logs[name] = s.NewLog(newContainerID(name), model.StreamStdout, limit)
			}
			logs[name].Append(data)
			writtenData[name] = append(writtenData[name], data...)
			if rapid.Bool().Draw(rt, "read") {
				verifyRead()
			}
			if storedBytes := sumStoredBytes(s.directory); storedBytes > limit*int64(len(logs)) {
				rt.Fatalf("%d bytes are stored, limit is %d per log", storedBytes, limit)
			}
		}
		for _, log := range logs {
			_, _ = log.Close()
		}
		verifyRead()
		if len(endCounts) != len(logs) {
			rt.Fatalf("%d of %d logs ended", len(endCounts), len(logs))
		}
	})
}

func TestRotationRetainsFirstAndLastSegments(t *testing.T) {
	s := NewStore(t.TempDir())
	log := s.NewLog(newContainerID("a"), model.StreamStdout, 8)
	log.Append([]byte("0123456789abcdef"))
	requireOutput(t, s, &model.OutputQuery{Streams: allStreams}, "a01 a________ab acd aef")
	requireOutput(t, s, &model.OutputQuery{Streams: allStreams, TailBytes: 3}, "ad aef")
	_, _ = log.Close()
}

func TestQueryFiltersStreams(t *testing.T) {
	s := NewStore(t.TempDir())
	requireOutput(t, s, &model.OutputQuery{Streams: allStreams}, "")
	writeLog(t, s, "silent", model.StreamStdout, "")
	entries, _ := os.ReadDir(s.directory)
	require.Empty(t, entries, "a container without output must create no file")
	writeLog(t, s, "w.1", model.StreamStdout, "A")
	writeLog(t, s, "w.1", model.StreamStderr, "B")
	writeLog(t, s, "w.10", model.StreamStdout, "C")
	writeLog(t, s, "x", model.StreamStdout, "DEF")
	_, err := s.StoreFile(newContainerID("x"), 1, "/odd \"name\"\n", true, strings.NewReader(""))
	require.NoError(t, err)
	requireOutput(t, s, &model.OutputQuery{Streams: allStreams, Name: "w.1"}, "w.1A$ w.1B$")
	requireOutput(t, s, &model.OutputQuery{Streams: model.StreamStdout, Prefix: "w."}, "w.1A$ w.10C$")
	requireOutput(t, s, &model.OutputQuery{Streams: model.StreamStdout, Name: "x", TailBytes: 2}, "xEF$")
	requireOutput(t, s, &model.OutputQuery{Streams: model.StreamOutputFile}, "x/odd \"name\"\n$")
}

func TestCursorSizeIsBounded(t *testing.T) {
	s := NewStore(t.TempDir())
	const count = 1500
	for i := range count {
		writeLog(t, s, fmt.Sprint("c", i), model.StreamStdout, "line\n")
	}
	query := model.OutputQuery{Streams: allStreams}
	require.Len(t, readChunks(t, s, &query, 4096), count)
	require.LessOrEqual(t, len(query.Cursor), 100)
}

func TestReadRejectsInvalidSessionOrCursor(t *testing.T) {
	s := NewStore(t.TempDir())
	for _, query := range []model.OutputQuery{
		{Session: "../s"}, {Session: ""},
		{Session: "s", Cursor: []byte(`{"open":[{"c":"../other/a","s":1}]}`)},
		{Session: "s", Cursor: []byte(`{"open":[null]}`)},
		{Session: "s", Cursor: []byte(`{"at":-5}`)},
		{Session: "s", Cursor: []byte("junk")},
	} {
		_, err := readPage(s, query, 100)
		require.Error(t, err, "session %q, cursor %s", query.Session, query.Cursor)
	}
}

func TestFailedWriteIsReportedAsGap(t *testing.T) {
	s := NewStore(filepath.Join(t.TempDir(), "late"))
	require.NoError(t, os.WriteFile(s.directory, nil, 0o600))
	log := s.NewLog(newContainerID("a"), model.StreamStdout, 100)
	log.Append([]byte("lost"))
	require.Empty(t, log.IndexID())
	require.NoError(t, os.Remove(s.directory))
	log.Append([]byte("kept"))
	_, err := log.Close()
	require.Error(t, err)
	requireOutput(t, s, &model.OutputQuery{Streams: allStreams}, "a____kept$")
}

func TestSweepEnforcesAgeAndSizeLimits(t *testing.T) {
	s, now := NewStore(t.TempDir()), time.Now()
	setAge := func(name string, age time.Duration) {
		require.NoError(t, os.Chtimes(filepath.Join(s.directory, "s", name+".stdout"), now, now.Add(-age)))
	}
	runningLog := s.NewLog(newContainerID("running"), model.StreamStdout, 100)
	runningLog.Append([]byte("R"))
	setAge("running", 9*time.Hour)
	for i, name := range []string{"new", "mid", "old"} {
		writeLog(t, s, name, model.StreamStdout, "X")
		setAge(name, time.Duration(i)*time.Hour)
	}
	s.Sweep(Limits{TotalBytes: 1 << 20, Age: 90 * time.Minute}, now, isNeverActive)
	requireOutput(t, s, &model.OutputQuery{Streams: allStreams}, "runningR newX$ midX$ old_$")
	s.Sweep(Limits{TotalBytes: 2 * blockBytes, Age: 90 * time.Minute}, now, isNeverActive)
	followQuery := &model.OutputQuery{Streams: allStreams}
	requireOutput(t, s, followQuery, "runningR newX$ mid_$ old_$")

	_, _ = runningLog.Close()
	s.Sweep(Limits{TotalBytes: 1 << 20, Age: time.Hour}, now.Add(5*time.Hour), isNeverActive)
	entries, _ := os.ReadDir(s.directory)
	require.Empty(t, entries)
	writeLog(t, s, "later", model.StreamStdout, "L")
	requireOutput(t, s, followQuery, "laterL$")
}

func TestSweepCountsTheIndex(t *testing.T) {
	s, now := NewStore(t.TempDir()), time.Now()
	for i := range 1000 {
		writeLog(t, s, fmt.Sprint("attempt", i), model.StreamStdout, "X")
		modifiedAt := now.Add(time.Duration(i-1000) * time.Second)
		require.NoError(t, os.Chtimes(filepath.Join(s.directory, "s", fmt.Sprint("attempt", i, ".stdout")), modifiedAt, modifiedAt))
	}
	const limit = 50 * blockBytes
	s.Sweep(Limits{TotalBytes: limit, Age: time.Hour}, now, isNeverActive)
	var totalBytes int64
	visitNames(filepath.Join(s.directory, "s"), func(name string) {
		size, _ := measureStream(filepath.Join(s.directory, "s", name))
		totalBytes += size
	})
	require.LessOrEqual(t, totalBytes, int64(limit))
	require.Greater(t, totalBytes, int64(limit-blockBytes))
}
