package store

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

func FuzzEntryHeader(f *testing.F) {
	valid := addEntryHeader(position{3, 9}, []byte("data"))
	f.Add(valid.Extensions, valid.Data)
	f.Fuzz(func(t *testing.T, header, data []byte) {
		if entryPosition, ok := readEntryHeader(&raft.Log{Extensions: header, Data: data}); ok && !bytes.Equal(addEntryHeader(entryPosition, data).Extensions, header) {
			t.Fatalf("a non-canonical header decodes to position %v", entryPosition)
		}
		if entryPosition, ok := readEntryHeader(new(addEntryHeader(position{3, 9}, data))); !ok || entryPosition != (position{3, 9}) {
			t.Fatal("a valid entry is rejected")
		}
	})
}

// Restore must write only inside dir. It must restore every file, or leave dir empty for a retry.
func FuzzRestore(f *testing.F) {
	for _, name := range []string{"secret", "../secret", "..", ".", "/", "", "store", lockFile, markFile, formatFile, backupStateName, strings.Repeat("n", 300)} {
		f.Add(name, "1\n", uint16(0), byte(0))
	}
	f.Add("secret", "-1", uint16(0), byte(0))
	f.Add("secret", "1\n", uint16(100), byte(1))
	f.Fuzz(func(t *testing.T, name, format string, offset uint16, xorMask byte) {
		var backup bytes.Buffer
		gzipWriter := gzip.NewWriter(&backup)
		archive := tar.NewWriter(gzipWriter)
		for _, file := range [][2]string{{formatFile, format}, {name, "contents"}, {backupStateName, "the snapshot"}} {
			if archive.WriteHeader(&tar.Header{Name: file[0], Size: int64(len(file[1])), Typeflag: tar.TypeReg}) != nil || strings.Count(name, "..") > 1 {
				t.Skip("name is invalid in a tar header, or could escape the temporary directory")
			}
			_, err := archive.Write([]byte(file[1]))
			require.NoError(t, err)
		}
		require.NoError(t, archive.Close())
		require.NoError(t, gzipWriter.Close())
		backup.Bytes()[int(offset)%backup.Len()] ^= xorMask

		root := t.TempDir()
		dir := filepath.Join(root, "parent", "data")
		err := Restore(&backup, dir, nil)
		for _, ancestor := range []string{root, filepath.Dir(dir)} {
			entries, err := os.ReadDir(ancestor)
			require.NoError(t, err)
			require.Len(t, entries, 1, "Restore wrote outside the data directory")
		}
		if err != nil {
			require.NoError(t, (&dataDirectory{path: dir}).checkEmpty(), "after error %q", err)
		} else if name != backupStateName {
			require.Equal(t, "contents", string(readFile(t, filepath.Join(dir, name))), name)
		}
	})
}
