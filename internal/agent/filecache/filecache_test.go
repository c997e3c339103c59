//go:build linux

package filecache

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/model"
)

type fixture struct {
	*Cache
	t             *testing.T
	contents      map[string][]byte
	downloadCount atomic.Int64
}

func newFixture(t *testing.T, maxBytes int64) *fixture {
	f := &fixture{t: t, contents: map[string][]byte{}}
	var err error
	f.Cache, err = Open(t.TempDir(), maxBytes, func(_ context.Context, file model.InputFile, destination io.Writer) error {
		f.downloadCount.Add(1)
		_, err := destination.Write(f.contents[file.SHA256])
		return err
	})
	require.NoError(t, err)
	return f
}

func (f *fixture) addFile(path string, content []byte, isArchive bool) model.InputFile {
	digest := fmt.Sprintf("%x", sha256.Sum256(content))
	f.contents[digest] = content
	return model.InputFile{Path: path, SHA256: digest, Unpack: isArchive}
}

// installFiles fetches and installs files, and returns a listing of the resulting directory.
func (f *fixture) installFiles(files ...model.InputFile) (string, error) {
	for _, file := range files {
		if err := f.Fetch(f.t.Context(), file); err != nil {
			return "", err
		}
	}
	directory := f.t.TempDir()
	if err := Install(f.directory, files, directory, nil); err != nil {
		return "", err
	}
	var descriptions []string
	err := filepath.Walk(directory, func(path string, info fs.FileInfo, err error) error {
		if target, _ := os.Readlink(path); target != "" {
			descriptions = append(descriptions, path[len(directory)+1:]+"->"+target)
		} else if err == nil && !info.IsDir() {
			content, _ := os.ReadFile(path)
			descriptions = append(descriptions, fmt.Sprintf("%s:%o:%s", path[len(directory)+1:], info.Mode()&^0o077, content))
		}
		return err
	})
	return strings.Join(descriptions, " "), err
}

func buildTar(t *testing.T, headers ...tar.Header) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range headers {
		content := bytes.Repeat([]byte("x"), int(header.Size))
		require.NoError(t, w.WriteHeader(&header))
		_, err := w.Write(content)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return archive.Bytes()
}

func compressGzip(t *testing.T, content []byte) []byte {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, err := w.Write(content)
	require.NoError(t, errors.Join(err, w.Close()))
	return compressed.Bytes()
}

func buildZip(t *testing.T, name string, mode fs.FileMode, content string) []byte {
	var archive bytes.Buffer
	w, header := zip.NewWriter(&archive), &zip.FileHeader{Name: name}
	header.SetMode(mode)
	member, err := w.CreateHeader(header)
	require.NoError(t, err)
	_, err = io.WriteString(member, content)
	require.NoError(t, errors.Join(err, w.Close()))
	return archive.Bytes()
}

func newSymlinkHeader(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
}

func TestInstallFilesAndArchives(t *testing.T) {
	f := newFixture(t, 1<<20)
	tree := buildTar(t,
		tar.Header{Typeflag: tar.TypeDir, Name: "./"}, tar.Header{Name: "./bin/tool", Mode: 0o4755, Size: 2},
		tar.Header{Name: "twice", Size: 1}, tar.Header{Name: "twice", Size: 3}, newSymlinkHeader("bin/python", "/usr/bin/python3"),
		tar.Header{Typeflag: tar.TypeLink, Name: "hard", Linkname: "./bin/tool", Mode: 0o755})
	script := f.addFile("./a/b/run", []byte("#!"), false)
	script.Executable = true
	actual, err := f.installFiles(f.addFile(".", tree, true), f.addFile("env/x", compressGzip(t, buildTar(t, tar.Header{Name: "f", Size: 1})), true),
		f.addFile("z", buildZip(t, "d/e", 0o755, "zipped"), true), f.addFile("z", buildZip(t, "l", fs.ModeSymlink, "d/e"), true),
		script, f.addFile("twice", []byte("#!"), false), f.addFile("empty", nil, false))
	expected := "a/b/run:700:#! bin/python->/usr/bin/python3 bin/tool:700:xx empty:600: env/x/f:600:x hard:700:xx twice:600:#! z/d/e:700:zipped z/l->d/e"
	require.NoError(t, err)
	require.Equal(t, expected, actual)
}

func TestInstallWritesOnlyInsideDirectory(t *testing.T) {
	f, outsideDirectory := newFixture(t, 1<<20), t.TempDir()
	outsideFile := filepath.Join(outsideDirectory, "victim")
	require.NoError(t, os.WriteFile(outsideFile, []byte("safe"), 0o600))
	for name, files := range map[string][]model.InputFile{
		"dots":      {f.addFile(".", buildTar(t, tar.Header{Name: "../../../../../../.." + outsideFile, Size: 1}), true)},
		"zip":       {f.addFile(".", buildZip(t, "../victim", 0o644, "x"), true)},
		"symlink":   {f.addFile(".", buildTar(t, newSymlinkHeader("out", outsideDirectory), tar.Header{Name: "out/victim", Size: 1}), true)},
		"hard link": {f.addFile(".", buildTar(t, tar.Header{Typeflag: tar.TypeLink, Name: "in", Linkname: outsideFile}), true)},
		"device":    {f.addFile(".", buildTar(t, tar.Header{Typeflag: tar.TypeChar, Name: "null"}), true)},
		"two steps": {f.addFile(".", buildTar(t, newSymlinkHeader("out", outsideDirectory)), true), f.addFile("out/victim", []byte("x"), false)},
	} {
		_, err := f.installFiles(files...)
		require.Error(t, err, name)
	}
	actual, err := f.installFiles(f.addFile(".", buildTar(t, newSymlinkHeader("in", outsideFile), tar.Header{Name: "in", Size: 1}), true))
	require.Equal(t, "in:600:x", actual, err)
	content, _ := os.ReadFile(outsideFile)
	require.Equal(t, "safe", string(content))
}

func TestInvalidFileIsRejectedWithoutCacheEntry(t *testing.T) {
	f := newFixture(t, 64<<10)
	corruptFile := f.addFile("f", []byte("right"), false)
	f.contents[corruptFile.SHA256] = []byte("wrong")
	var emptyHeaders []tar.Header
	for i := range 20 {
		emptyHeaders = append(emptyHeaders, tar.Header{Name: fmt.Sprint(i)})
	}
	validArchive := compressGzip(t, buildTar(t, tar.Header{Name: "f", Size: 9000}))
	for _, c := range []struct {
		file    model.InputFile
		message string
	}{
		{corruptFile, "its sha256 is"},
		{f.addFile("f", make([]byte, 65<<10), false), "larger than the agent's cache"},
		{f.addFile("f", compressGzip(t, buildTar(t, tar.Header{Name: "bomb", Size: 1 << 20})), true), "larger than the agent's cache"},
		{f.addFile("f", buildTar(t, emptyHeaders...), true), "larger than the agent's cache"},
		{f.addFile("f", []byte("plain text"), true), "not a valid zip, tar"},
		{f.addFile("f", validArchive[:len(validArchive)-20], true), "unexpected EOF"},
	} {
		_, err := f.installFiles(c.file)
		require.ErrorContains(t, err, c.message)
	}
	remainingEntries, _ := os.ReadDir(f.directory)
	require.Empty(t, remainingEntries)
}

func TestConcurrentFetchesShareOneDownload(t *testing.T) {
	f := newFixture(t, 1<<20)
	file := f.addFile("f", []byte("content"), false)
	var fetches sync.WaitGroup
	for range 20 {
		fetches.Go(func() {
			if err := f.Fetch(t.Context(), file); err != nil {
				t.Error(err)
			}
		})
	}
	fetches.Wait()
	require.EqualValues(t, 1, f.downloadCount.Load())
}

func TestLeastRecentlyUsedEntryIsEvicted(t *testing.T) {
	f := newFixture(t, 3*4096)
	var files []model.InputFile
	for i := range 4 {
		files = append(files, f.addFile("f", []byte{byte(i)}, false))
		if i == 3 {
			HasFiles(f.directory, files[:1])
		}
		require.NoError(t, f.Fetch(t.Context(), files[i]))
		lastUsedAt := time.Now().Add(time.Duration(i-10) * time.Hour)
		require.NoError(t, os.Chtimes(filepath.Join(f.directory, formatEntryName(files[i])), lastUsedAt, lastUsedAt))
	}
	require.ErrorIs(t, Install(f.directory, files[1:2], t.TempDir(), nil), ErrMissing)
	require.True(t, HasFiles(f.directory, files[:1]))
	require.True(t, HasFiles(f.directory, files[2:]))
}

func TestOnlyLargeReadOnlyFilesAreHardLinked(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	f := newFixture(t, 1<<30)
	files := []model.InputFile{f.addFile("d/large", make([]byte, minLinkBytes), false), f.addFile("d/small", nil, false)}
	require.NoError(t, errors.Join(f.Fetch(t.Context(), files[0]), f.Fetch(t.Context(), files[1])))
	for owner, expected := range map[*syscall.Credential]string{nil: "0/1 0/1 ", {Uid: 7, Gid: 7}: "0/2 7/1 "} {
		directory, actual := t.TempDir(), ""
		require.NoError(t, Install(f.directory, files, directory, owner))
		for _, file := range files {
			var status syscall.Stat_t
			require.NoError(t, syscall.Stat(filepath.Join(directory, file.Path), &status))
			actual += fmt.Sprintf("%d/%d ", status.Uid, status.Nlink)
		}
		require.Equal(t, expected, actual, "uid/link count of each file")
	}
}
