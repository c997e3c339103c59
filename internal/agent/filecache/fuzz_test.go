//go:build linux

package filecache

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"
)

// buildArchive builds an archive from lines such as "f NAME", "d NAME", "l NAME TARGET" and, for a hard link, "h NAME TARGET".
func buildArchive(listing string, isZip bool) []byte {
	var archive bytes.Buffer
	tarWriter, zipWriter := tar.NewWriter(&archive), zip.NewWriter(&archive)
	for line := range strings.Lines(listing) {
		fields := append(strings.Fields(line), "", "", "")
		header := tar.Header{Name: fields[1], Linkname: fields[2]}
		header.Typeflag = map[string]byte{"d": tar.TypeDir, "l": tar.TypeSymlink, "h": tar.TypeLink}[fields[0]]
		if header.Typeflag == 0 {
			header.Size, header.Linkname = int64(len(fields[2])), ""
		}
		member := &zip.FileHeader{Name: header.Name}
		member.SetMode(header.FileInfo().Mode())
		if isZip {
			if content, err := zipWriter.CreateHeader(member); err == nil {
				_, _ = content.Write([]byte(fields[2]))
			}
		} else if tarWriter.WriteHeader(&header) == nil {
			_, _ = tarWriter.Write([]byte(fields[2][:header.Size]))
		}
	}
	if isZip {
		_ = zipWriter.Close()
	}
	return archive.Bytes()
}

// FuzzUnpack checks that no archive, valid or corrupt, modifies a file outside the target directory or exceeds maxBytes.
func FuzzUnpack(f *testing.F) {
	const maxBytes, depth = 10 * 4096, 4
	for _, listing := range []string{
		"d a\nf a/b text\nl c a\nf c/d text\nh e a/b",
		"l up ..\nf up/victim new",
		"l v /victim\nf v new\nh w ../victim\nf w new",
		"f " + strings.Repeat("a/", 30) + "deep",
	} {
		f.Add(listing, false, uint16(0))
		f.Add(listing, true, uint16(0))
	}
	f.Fuzz(func(t *testing.T, listing string, isZip bool, corruptOffset uint16) {
		// Skip listings that could name a path outside the test's temporary directory.
		if strings.Count(listing, "..") > depth || strings.ContainsFunc(listing, func(r rune) bool { return r > unicode.MaxASCII || r < ' ' && r != '\n' }) {
			t.Skip()
		}
		rootDirectory := t.TempDir()
		parent := filepath.Join(rootDirectory, strings.Repeat("in/", depth))
		outsideFile, directory := filepath.Join(parent, "victim"), filepath.Join(parent, "dir")
		content := buildArchive(strings.NewReplacer(" /", " "+parent+"/", "\n/", "\n").Replace(listing), isZip)
		if offset := int(corruptOffset); offset > 0 && offset < len(content) {
			content[offset] ^= 0x80
		}
		require.NoError(t, os.MkdirAll(parent, 0o700))
		require.NoError(t, os.WriteFile(outsideFile, content, 0o400))
		archive, err := os.Open(outsideFile)
		require.NoError(t, err)
		defer archive.Close()

		_, _ = unpackArchive(archive, directory, maxBytes)
		outsideCount, insideCount := 0, -1
		require.NoError(t, filepath.WalkDir(rootDirectory, func(path string, _ fs.DirEntry, err error) error {
			if path == directory || strings.HasPrefix(path, directory+"/") {
				insideCount++
			} else {
				outsideCount++
			}
			return err
		}))
		actualContent, _ := os.ReadFile(outsideFile)
		require.True(t, bytes.Equal(content, actualContent), "%s was modified", outsideFile)
		require.Equal(t, depth+2, outsideCount, "paths outside the target directory")
		require.LessOrEqual(t, insideCount*4096, maxBytes)
	})
}
