//go:build linux

package logs

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/model"
)

// FuzzCursor checks that for any cursor, pages respect the size limit, contain only their session's data and terminate.
func FuzzCursor(f *testing.F) {
	const pageBytes = 16
	s := NewStore(f.TempDir())
	for session, text := range map[string]string{"s": "m", "other": "OTHER"} {
		log := s.NewLog(model.ContainerID{Session: session, Name: "a"}, model.StreamStdout, 40)
		log.Append(bytes.Repeat([]byte(text), 100))
		_, err := log.Close()
		require.NoError(f, err)
	}
	// The seeds use the placeholder ID for the random index id.
	firstPage, _ := readPage(s, model.OutputQuery{Session: "s", Streams: allStreams}, pageBytes)
	firstCursor, _ := parseCursor(model.OutputQuery{Session: "s", Cursor: firstPage.Cursor})
	f.Add(strings.Replace(string(firstPage.Cursor), firstCursor.IndexID, "ID", 1), int64(0))
	f.Add(`{"id":"ID","at":26,"open":[{"c":"../other/a","s":1,"n":-1}]}`, int64(3))
	f.Add(`{"id":"ID","at":9223372036854775807,"open":[{"c":"a","s":1,"n":9223372036854775807,"o":9223372036854775806}]}`, int64(-1))
	f.Fuzz(func(t *testing.T, cursor string, tail int64) {
		query := model.OutputQuery{Session: "s", Streams: allStreams, TailBytes: tail, Cursor: []byte(strings.Replace(cursor, "ID", firstCursor.IndexID, 1))}
		for pageIndex := range 10 + len(cursor) {
			page, err := readPage(s, query, pageBytes)
			if err != nil && pageIndex > 0 {
				t.Fatalf("returned cursor %s was rejected: %v", query.Cursor, err)
			}
			var data []byte
			for _, chunk := range page.Chunks {
				data = append(data, chunk.Data...)
			}
			if len(data) > pageBytes || len(bytes.Trim(data, "m")) > 0 {
				t.Fatalf("page data is %q, expected at most %d bytes of \"m\"", data, pageBytes)
			}
			query.Cursor = page.Cursor
			if err != nil || !page.HasMore {
				return
			}
		}
		t.Fatalf("More is still true after %d pages", 10+len(cursor))
	})
}

// FuzzIndexLine checks that any output file path round-trips through one index line.
func FuzzIndexLine(f *testing.F) {
	f.Add("out/a b\n\xff\"", int64(5), true)
	f.Fuzz(func(t *testing.T, path string, size int64, executable bool) {
		expected := indexEntry{Container: "a.1", Stream: model.StreamOutputFile, Size: size, Number: 3, Executable: executable, Path: path}
		line := strings.Trim(expected.formatLine(), "\n")
		if actual, ok := parseEntry(line); !ok || actual != expected || strings.Contains(line, "\n") {
			t.Fatalf("parseEntry(%q) = %+v, expected %+v", line, actual, expected)
		}
	})
}
