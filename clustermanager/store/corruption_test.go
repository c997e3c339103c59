package store

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// fileTree maps relative paths to contents. A directory's contents are nil.
type fileTree map[string][]byte

func readFileTree(t require.TestingT, root string) fileTree {
	tree := fileTree{}
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." || path == lockFile {
			return err
		}
		tree[path] = nil
		if !entry.IsDir() {
			tree[path], err = os.ReadFile(filepath.Join(root, path))
		}
		return err
	}))
	return tree
}

func (tree fileTree) listPaths() []string { return slices.Sorted(maps.Keys(tree)) }

func (tree fileTree) writeFiles(t require.TestingT, root string) {
	for _, path := range tree.listPaths() {
		if tree[path] == nil {
			require.NoError(t, os.Mkdir(filepath.Join(root, path), 0o700))
		} else {
			require.NoError(t, os.WriteFile(filepath.Join(root, path), tree[path], 0o600))
		}
	}
}

// replaceSubtree returns a copy of tree in which root and everything below it come from source.
func (tree fileTree) replaceSubtree(root string, source fileTree) fileTree {
	isInSubtree := func(path string, _ []byte) bool { return path == root || strings.HasPrefix(path, root+"/") }
	result := maps.Clone(tree)
	maps.DeleteFunc(result, isInSubtree)
	for path, contents := range source {
		if isInSubtree(path, contents) {
			result[path] = contents
		}
	}
	return result
}

// storeVersion is a data directory at one time, and the entries that were acknowledged by then.
type storeVersion struct {
	tree     fileTree
	expected []string
}

// recordStoreVersions returns a directory's versions in order, as kill -9 and as a clean shutdown leave them.
func recordStoreVersions(t *testing.T) (versions []storeVersion) {
	o := Options{Dir: t.TempDir()}
	var expected []string
	recordVersion := func() { versions = append(versions, storeVersion{readFileTree(t, o.Dir), slices.Clone(expected)}) }
	for _, takesSnapshot := range []bool{false, true, true} {
		store, replica := openStore(t, Options{Dir: o.Dir, segmentBytes: 512})
		for i, item := range makeNumberedItems(strings.Repeat("x", 60), 24) {
			replica.commitItems(t, item)
			expected = append(expected, item)
			if takesSnapshot && i == 7 {
				require.NoError(t, store.TakeSnapshot())
			}
			if i == 7 || i >= 22 {
				recordVersion()
			}
		}
		require.NoError(t, store.Close())
		recordVersion()
	}
	return versions
}

// requireCompleteOrRejected returns whether Open rejected tree, in which path is corrupt.
func requireCompleteOrRejected(t require.TestingT, parent string, tree fileTree, path string, expected []string) bool {
	directory, err := os.MkdirTemp(parent, "")
	require.NoError(t, err)
	tree.writeFiles(t, directory)
	replica := &listReplica{}
	s, err := Open(Options{Dir: directory}, replica)
	if err == nil {
		require.NoError(t, s.Close())
		require.Equal(t, expected, replica.getItems(), path)
		return false
	}
	if !strings.Contains(err.Error(), "newer corona") {
		require.ErrorContains(t, err, filepath.Join(directory, path))
		require.ErrorContains(t, err, "corona restore")
	}
	require.Equal(t, tree, readFileTree(t, directory), "the rejection modified the directory")
	return true
}

func TestEveryMissingFileIsRejected(t *testing.T) {
	t.Parallel()
	parent := t.TempDir()
	for _, version := range recordStoreVersions(t) {
		for _, path := range version.tree.listPaths() {
			isRejected := requireCompleteOrRejected(t, parent, version.tree.replaceSubtree(path, nil), path, version.expected)
			if path != "store/snapshots" { // an empty snapshots directory may be missing
				require.True(t, isRejected, path)
			}
		}
	}
}

func TestSingleCorruptionLosesNoAcknowledgedEntry(t *testing.T) {
	t.Parallel()
	versions, parent := recordStoreVersions(t), t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		index := rapid.IntRange(1, len(versions)-1).Draw(t, "version")
		tree, older := maps.Clone(versions[index].tree), versions[rapid.IntRange(0, index-1).Draw(t, "older version")].tree
		path := rapid.SampledFrom(tree.listPaths()).Draw(t, "path")
		kind := "roll back"
		if tree[path] != nil {
			kind = rapid.SampledFrom([]string{"truncate", "zero tail", "zero range", "flip bit", "overwrite", kind}).Draw(t, "kind")
			tree[path] = bytes.Clone(tree[path])
		}
		contents := tree[path]
		offset := rapid.IntRange(0, max(len(bytes.TrimRight(contents, "\x00"))-1, 0)).Draw(t, "offset")
		switch kind {
		case "truncate":
			tree[path] = contents[:offset]
		case "zero tail":
			clear(contents[offset:])
		case "zero range":
			clear(contents[offset:rapid.IntRange(offset, len(contents)).Draw(t, "end")])
		case "flip bit":
			contents[offset] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		case "overwrite":
			segments := slices.DeleteFunc(older.listPaths(), func(path string) bool { return filepath.Ext(path) != ".log" })
			if len(segments) > 0 {
				tree[path] = older[rapid.SampledFrom(segments).Draw(t, "source")]
			}
		case "roll back":
			tree = tree.replaceSubtree(path, older)
		}
		requireCompleteOrRejected(t, parent, tree, path, versions[index].expected)
	})
}

func TestInterruptedFirstStartIsResumed(t *testing.T) {
	t.Parallel()
	for writeCount := 0; ; writeCount++ {
		directory, remaining := t.TempDir(), writeCount
		store, err := Open(Options{Dir: directory, beforeWrite: func() error {
			remaining--
			if remaining < 0 {
				return os.ErrDeadlineExceeded
			}
			return nil
		}}, &listReplica{})
		if err == nil {
			_ = store.Close()
			require.Positive(t, writeCount)
			return
		}
		store, replica := openStore(t, Options{Dir: directory})
		replica.commitItems(t, "first")
		require.NoError(t, store.Close())
	}
}

// discardingReplica accepts the records of any state machine.
type discardingReplica struct{ listReplica }

func (r *discardingReplica) Reset(io.Reader) error { return nil }

func TestFormat1IsVerifiedAndUpgraded(t *testing.T) {
	t.Parallel()
	tree := readFileTree(t, "../../e2e/failover/testdata/format-1/folder")
	for _, path := range slices.DeleteFunc(tree.listPaths(), func(path string) bool { return path == "secret" }) {
		directory, incomplete := t.TempDir(), tree.replaceSubtree(path, nil)
		incomplete.writeFiles(t, directory)
		_, err := Open(Options{Dir: directory}, &discardingReplica{})
		require.ErrorContains(t, err, "missing", path)
		require.Equal(t, incomplete, readFileTree(t, directory))
	}
	directory := t.TempDir()
	tree.writeFiles(t, directory)
	var entries [2][]string
	for i := range entries {
		replica := &discardingReplica{}
		store, err := Open(Options{Dir: directory}, replica)
		require.NoError(t, err)
		require.NoError(t, store.Close())
		entries[i] = replica.getItems()
		require.Equal(t, fmt.Sprintln(FormatVersion), string(readFileTree(t, directory)[formatFile]))
	}
	require.NotEmpty(t, entries[0])
	require.Equal(t, entries[0], entries[1])
}

func TestRestoreWritesCurrentFormat(t *testing.T) {
	var backup bytes.Buffer
	gzipWriter := gzip.NewWriter(&backup)
	archive := tar.NewWriter(gzipWriter)
	require.NoError(t, archive.AddFS(fstest.MapFS{formatFile: {Data: []byte("1\n")}, backupStateName: {Data: make([]byte, positionBytes)}}))
	require.NoError(t, errors.Join(archive.Close(), gzipWriter.Close()))
	directory := t.TempDir()
	require.NoError(t, Restore(&backup, directory, nil))
	tree := readFileTree(t, directory)
	require.Equal(t, fmt.Sprintln(FormatVersion), string(tree[formatFile]))
	const snapshots = "store/snapshots"
	require.True(t, requireCompleteOrRejected(t, t.TempDir(), tree.replaceSubtree(snapshots, nil), snapshots, nil))
}
