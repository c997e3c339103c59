//go:build linux

package filecache

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"corona/model"
)

// runScript runs a shell script in directory, and skips the test if a tool is not installed.
func runScript(t *testing.T, directory, script string) {
	t.Helper()
	for _, tool := range []string{"tar", "zip", "unzip", "bzip2", "xz", "zstd"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skip(err)
		}
	}
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = directory
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s: %s", script, output)
}

// listTree describes each path's type and content, and makes directories removable.
func listTree(t *testing.T, directory string) map[string]string {
	t.Helper()
	tree := map[string]string{}
	require.NoError(t, filepath.Walk(directory, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		description := info.Mode().Type().String()
		switch info.Mode().Type() {
		case 0:
			var content []byte
			content, err = os.ReadFile(path)
			description = fmt.Sprintf("%o %d %q", info.Mode()&0o100, len(content), bytes.Trim(content, "\x00"))
		case fs.ModeSymlink:
			description, err = os.Readlink(path)
		case fs.ModeDir:
			err = os.Chmod(path, 0o755)
		}
		tree[path[len(directory):]] = description
		return err
	}))
	return tree
}

func unpackBytes(t *testing.T, content []byte) (directory string, err error) {
	t.Helper()
	parent := t.TempDir()
	archive, err := os.Create(filepath.Join(parent, "archive"))
	require.NoError(t, err)
	defer archive.Close()
	_, err = archive.Write(content)
	require.NoError(t, err)
	directory = filepath.Join(parent, "tree")
	fileCount, err := unpackArchive(archive, directory, 1<<24)
	if err == nil {
		require.NoError(t, recordSummary(directory, fileCount))
	}
	return directory, err
}

func TestUnpackMatchesTarAndUnzip(t *testing.T) {
	workDirectory := t.TempDir()
	runScript(t, workDirectory, `mkdir -p s/empty s/readonly special; cd s; echo a > a; echo b > readonly/b; chmod 555 readonly
		echo c > BZh; chmod +x BZh; ln a hard; ln -s a soft; echo d > "$(printf 'caf\351')"
		cd ../special; mkfifo fifo; truncate -s 1M sparse; echo end >> sparse; echo long > $(printf '%0200d' 0); cd ..
		tar cf plain.tar s; zip -qry plain.zip s`)
	defer listTree(t, workDirectory)
	const extractTar, extractZip = "tar xf ../archive", "unzip -qo ../archive || [ $? = 1 ]"
	for extractScript, createScripts := range map[string][]string{
		extractTar: {
			"tar c --format=v7 s", "tar c --format=ustar -C s .", "tar c --format=oldgnu -S special", "tar c --format=gnu -S -V label special",
			"tar c --format=pax -S --pax-option=comment=global special s", "tar c --format=pax -S --sparse-version=0.0 special",
			"tar c s/a s/a s/hard", "tar c --hard-dereference s/a s/a", "tar c -C s BZh", "tar cP --transform=s,^,/, s/a s/hard",
			"tar c -g snapshot s", "tar c -T /dev/null", "tar cz -T /dev/null", "tar c s/a | head -c 1024", "tar c plain.zip",
			"head -c 700 plain.tar | gzip; tail -c +701 plain.tar | gzip", "gzip < plain.tar; head -c 999 /dev/zero",
			"head -c 700 plain.tar | bzip2; tail -c +701 plain.tar | bzip2", "bzip2 < plain.tar; head -c 999 /dev/zero",
			"head -c 700 plain.tar | xz -0; tail -c +701 plain.tar | xz -0 -C sha256; head -c 8 /dev/zero",
			"head -c 700 plain.tar | zstd; tail -c +701 plain.tar | zstd --long=27",
		},
		"zstd -d < ../archive | tar x": {`printf '\120\052\115\030\0\0\0\0'; zstd < plain.tar`},
		extractZip: {
			"cat plain.zip", "zip -q - plain.tar | cat", "zip -qry -fz 64.zip s; cat 64.zip", "zip -q -Z bzip2 bzip2.zip plain.tar; cat bzip2.zip",
			"echo '#!/bin/sh'; cat plain.zip", "(echo '#!/bin/sh'; cat plain.zip) > sfx.zip; zip -qA sfx.zip; cat sfx.zip",
			"cat plain.zip; head -c 100 /dev/zero", `printf 'PK\5\6'; head -c 18 /dev/zero`,
			"zip -qk dos.zip s/a s/readonly/b; LC_ALL=C sed 's,S/A,S\\\\A,g' dos.zip",
		},
	} {
		for _, createScript := range createScripts {
			runScript(t, workDirectory, "("+createScript+") > archive; mkdir expected; cd expected; "+extractScript)
			content, err := os.ReadFile(filepath.Join(workDirectory, "archive"))
			require.NoError(t, err)
			actualDirectory, err := unpackBytes(t, content)
			require.NoError(t, err, createScript)
			expectedDirectory := filepath.Join(workDirectory, "expected")
			require.Equal(t, listTree(t, expectedDirectory), listTree(t, actualDirectory), createScript)
			require.NoError(t, os.RemoveAll(expectedDirectory))
		}
	}
}

func TestCorruptArchiveIsRejectedOrUnchanged(t *testing.T) {
	workDirectory := t.TempDir()
	runScript(t, workDirectory, "echo amount=1 > f; tar c -b1 f > t; gzip -k t; bzip2 -1k t; xz -0k t; zstd -q t; zip -qX t.zip f")
	for _, name := range []string{"t.gz", "t.bz2", "t.xz", "t.zst", "t.zip"} {
		content, err := os.ReadFile(filepath.Join(workDirectory, name))
		require.NoError(t, err)
		for offset := range content {
			_, err := unpackBytes(t, content[:offset])
			require.Error(t, err, "%s truncated to %d of %d bytes", name, offset, len(content))

			corrupt := slices.Clone(content)
			corrupt[offset] ^= 1
			if directory, err := unpackBytes(t, corrupt); err == nil {
				// No checksum covers the name and mode of a zip entry.
				files, err := os.ReadDir(directory)
				require.NoError(t, err)
				require.Len(t, files, 1, "%s, offset %d", name, offset)
				actual, err := os.ReadFile(filepath.Join(directory, files[0].Name()))
				require.NoError(t, err)
				require.Equal(t, "amount=1\n", string(actual), "%s, offset %d", name, offset)
			}
		}
	}
}

func TestTarTruncatedInsideBlockIsRejected(t *testing.T) {
	content := buildTar(t, tar.Header{Name: "a", Size: 10}, tar.Header{Name: "b", Size: 10})
	for _, length := range []int{100, 512, 515, 522, 600, 1100} {
		_, err := unpackBytes(t, content[:length])
		require.Error(t, err, length)
	}
}

func TestCacheRecoversFromRemovedDirectory(t *testing.T) {
	cache := newFixture(t, 1<<20)
	file := cache.addFile("f", []byte("content"), false)
	for range 2 {
		actual, err := cache.installFiles(file)
		require.NoError(t, err)
		require.Equal(t, "f:600:content", actual)
		require.NoError(t, os.RemoveAll(cache.directory))
	}
}

func TestPartialEntryIsFetchedAgain(t *testing.T) {
	cache := newFixture(t, 1<<20)
	if err := unix.Setxattr(cache.directory, summaryAttribute, nil, 0); err != nil {
		t.Skip("the file system has no extended attributes: ", err)
	}
	regularFile, archive := cache.addFile("f", []byte("content"), false), cache.addFile(".", buildTar(t, tar.Header{Name: "a", Size: 1}, tar.Header{Name: "b"}), true)
	expected, err := cache.installFiles(regularFile, archive)
	require.NoError(t, err)
	require.NoError(t, os.Truncate(filepath.Join(cache.directory, formatEntryName(regularFile)), 1))
	require.NoError(t, os.Remove(filepath.Join(cache.directory, formatEntryName(archive), "b")))
	for _, file := range []model.InputFile{regularFile, archive} {
		require.ErrorIs(t, Install(cache.directory, []model.InputFile{file}, t.TempDir(), nil), ErrMissing)
	}
	actual, err := cache.installFiles(regularFile, archive)
	require.NoError(t, err)
	require.Equal(t, expected, actual)
}

func TestFullDiskLeavesNoEntry(t *testing.T) {
	cache := newFixture(t, 1<<24)
	if err := unix.Mount("tmpfs", cache.directory, "tmpfs", 0, "size=64k"); err != nil {
		t.Skip("cannot mount: ", err)
	}
	defer func() { require.NoError(t, unix.Unmount(cache.directory, 0)) }()
	content := buildTar(t, tar.Header{Name: "large", Size: 1 << 17})
	for _, file := range []model.InputFile{cache.addFile("f", content, false), cache.addFile(".", compressGzip(t, content), true)} {
		require.ErrorIs(t, cache.Fetch(t.Context(), file), unix.ENOSPC)
		entries, err := os.ReadDir(cache.directory)
		require.NoError(t, err)
		require.Empty(t, entries)
	}
}
