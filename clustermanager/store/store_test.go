package store

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"corona/internal/atomicfile"
	"corona/model"
)

func openStore(t testing.TB, o Options) (*Store, *listReplica) {
	t.Helper()
	l := &listReplica{}
	s, err := Open(o, l)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s, l
}

func requireOpenError(t *testing.T, o Options, substrings ...string) {
	t.Helper()
	s, err := Open(o, &listReplica{})
	if err == nil {
		_ = s.Close()
	}
	requireErrorContains(t, err, substrings...)
}

func requireErrorContains(t *testing.T, err error, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		require.ErrorContains(t, err, substring)
	}
}

// copyDataDirectory simulates the files that SIGKILL leaves of an idle store.
func copyDataDirectory(t *testing.T, dir string) string {
	target := t.TempDir()
	require.NoError(t, os.CopyFS(target, os.DirFS(dir)))
	return target
}

func findLastFile(t *testing.T, dir, pattern string) string {
	paths, err := filepath.Glob(filepath.Join(dir, storeDir, pattern))
	require.NoError(t, err)
	return slices.Max(paths)
}

func readFile(t *testing.T, path string) []byte {
	contents, err := os.ReadFile(path)
	require.NoError(t, err)
	return contents
}

func editFile(t *testing.T, path string, edit func([]byte) []byte) {
	require.NoError(t, os.WriteFile(path, edit(readFile(t, path)), 0o600))
}

func TestStateSurvivesRestarts(t *testing.T) {
	options := Options{Dir: filepath.Join(t.TempDir(), "data")}
	var expected []string
	for round, snapshot := range []bool{false, true, true, false, false} {
		store, replica := openStore(t, options)
		replica.requireItems(t, expected)
		items := append(makeNumberedItems("item", 3*maxInFlightEntries), "", strings.Repeat("x", round<<20))
		replica.commitItems(t, items...)
		expected = append(expected, items...)
		require.NoError(t, replica.getTerm().VerifyLeadership())
		if snapshot {
			require.NoError(t, store.TakeSnapshot())
			require.NoError(t, store.TakeSnapshot())
		}
		require.NoError(t, store.Close())
		require.Nil(t, replica.getTerm(), "Close must end the term")
	}
	info, err := os.Stat(options.Dir)
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o700), info.Mode().Perm())
}

func TestSnapshotWaitsForUncommittedEntries(t *testing.T) {
	for _, diskErr := range []error{nil, syscall.ENOSPC} {
		disk := &faultyDisk{}
		options := Options{Dir: t.TempDir(), beforeWrite: disk.beforeWrite}
		store, replica := openStore(t, options)
		replica.commitItems(t, "durable")
		disk.stallMutex.Lock()
		committed := replica.appendItems("ahead 1", "ahead 2")
		snapshot, err := store.fsm.Snapshot()
		require.NoError(t, err)
		index, term := store.raft.AppliedIndex(), store.raft.CurrentTerm()
		_, transport := raft.NewInmemTransport("")
		sink, err := store.snapshots.Create(1, index, term, store.raft.GetConfiguration().Configuration(), 1, transport)
		require.NoError(t, err)
		persisted := make(chan error)
		go func() { persisted <- snapshot.Persist(sink) }()
		disk.err = diskErr
		disk.stallMutex.Unlock()

		expected := []string{"durable"}
		err = <-persisted
		require.Equal(t, diskErr == nil, err == nil, "disk error %v, Persist error %v", diskErr, err)
		require.Equal(t, diskErr == nil, committed())
		if err == nil {
			require.NoError(t, sink.Close())
			replica.commitItems(t, "later")
			expected = append(expected, "ahead 1", "ahead 2", "later")
		}
		require.NoError(t, store.Close())
		_, replica = openStore(t, Options{Dir: options.Dir})
		replica.requireItems(t, expected)
	}
}

func TestOutOfSequenceEntriesAreRejected(t *testing.T) {
	options := Options{Dir: t.TempDir()}
	store, replica := openStore(t, options)
	replica.commitItems(t, "one")
	epoch := replica.getTerm().(*term).epoch
	require.NoError(t, store.raft.ApplyLog(addEntryHeader(position{epoch - 1, 2}, []byte("from an old leader")), 0).Error())
	replica.commitItems(t, "two")

	replica.mu.Lock()
	replica.items = append(replica.items, "never committed")
	replica.mu.Unlock()
	require.NoError(t, store.raft.ApplyLog(addEntryHeader(position{epoch, 4}, []byte("after a gap")), 0).Error())
	waitUntil(t, "a new term begins", func() bool { next, _ := replica.getTerm().(*term); return next != nil && next.epoch > epoch })
	replica.requireItems(t, []string{"one", "two"})
	require.NoError(t, store.Close())
	_, replica = openStore(t, options)
	replica.requireItems(t, []string{"one", "two"})
}

func TestWrongEntryChecksumStopsTheStore(t *testing.T) {
	store, _ := openStore(t, Options{Dir: t.TempDir()})
	entry := addEntryHeader(probePosition, []byte("a"))
	entry.Data[0] = 'b'
	store.raft.ApplyLog(entry, 0)
	requireErrorContains(t, <-store.FatalErrors(), "checksum", "corona restore")
}

// constantSizeReplica discards its items at each snapshot.
type constantSizeReplica struct{ listReplica }

func (f *constantSizeReplica) CaptureSnapshot() (io.WriterTo, uint64) {
	f.mu.Lock()
	f.items = nil
	f.mu.Unlock()
	return f.listReplica.CaptureSnapshot()
}

func TestDiskUsageIsBounded(t *testing.T) {
	options := Options{Dir: t.TempDir(), SnapshotBytes: 1 << 20}
	replica := &constantSizeReplica{}
	store, err := Open(options, replica)
	require.NoError(t, err)
	defer func() { require.NoError(t, store.Close()) }()
	for range 200 {
		replica.commitItems(t, strings.Repeat("x", 100<<10))
	}
	waitUntil(t, "20 MB of entries occupy under 2 MB", func() bool {
		var total int64
		_ = filepath.Walk(options.Dir, func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				total += info.Size()
			}
			return nil
		})
		return total < 2<<20
	})
}

func TestLargeStateIsSnapshottedLessOften(t *testing.T) {
	store, replica := openStore(t, Options{Dir: t.TempDir(), SnapshotBytes: 1 << 10})
	replica.commitItems(t, strings.Repeat("x", 1<<20))
	require.NoError(t, store.TakeSnapshot())
	replica.commitItems(t, strings.Repeat("x", 1<<19))
	require.False(t, store.snapshots.isDue(), "the log is half as large as the state")
	previous, err := store.snapshots.getLatest()
	require.NoError(t, err)
	replica.commitItems(t, strings.Repeat("x", 1<<20))
	waitUntil(t, "there is a new snapshot", func() bool {
		latest, err := store.snapshots.getLatest()
		require.NoError(t, err)
		return latest.Index > previous.Index
	})
}

func TestDataDirectoryIsLockedAndVersioned(t *testing.T) {
	options := Options{Dir: t.TempDir()}
	store, _ := openStore(t, options)
	requireOpenError(t, options, options.Dir, "in use")
	require.NoError(t, store.Close())
	require.NoError(t, os.WriteFile(filepath.Join(options.Dir, formatFile), fmt.Appendln(nil, FormatVersion+1), 0o600))
	requireOpenError(t, options, fmt.Sprint("format ", FormatVersion+1), "newer corona")
}

func TestFullDiskStopsAcknowledgements(t *testing.T) {
	disk := &faultyDisk{}
	options := Options{Dir: t.TempDir(), beforeWrite: disk.beforeWrite}
	store, replica := openStore(t, options)
	replica.commitItems(t, "committed")
	term := replica.getTerm()
	disk.setError(syscall.ENOSPC)
	require.False(t, replica.appendItems("unwritten")(), "an unwritten entry was acknowledged")
	requireErrorContains(t, <-store.FatalErrors(), options.Dir, "no space left", "Free space")
	require.ErrorIs(t, term.VerifyLeadership(), model.ErrNotLeader)
	require.NoError(t, store.Close())
	requireOpenError(t, options, "no space left")
	disk.setError(nil)
	_, replica = openStore(t, options)
	replica.requireItems(t, []string{"committed"})
}

func TestTornWriteIsDroppedOnlyIfUnacknowledged(t *testing.T) {
	options := Options{Dir: t.TempDir()}
	_, replica := openStore(t, options)
	expected := makeNumberedItems("acknowledged", 5)
	replica.commitItems(t, expected...)
	const last = "<the torn write>"
	markBeforeWrite := readFile(t, filepath.Join(options.Dir, markFile))
	replica.commitItems(t, last)
	for name, corrupt := range map[string]func(b []byte, offset int) []byte{
		"truncated":   func(b []byte, offset int) []byte { return b[:offset] },
		"zero-filled": func(b []byte, offset int) []byte { clear(b[offset:]); return b },
		"with a hole": func(b []byte, offset int) []byte { clear(b[offset : offset+4]); return b },
	} {
		t.Run(name, func(t *testing.T) {
			var output bytes.Buffer
			torn := Options{Dir: copyDataDirectory(t, options.Dir), Log: zerolog.New(&output).Level(zerolog.WarnLevel)}
			segmentPath := findLastFile(t, torn.Dir, "log/*.log")
			editFile(t, segmentPath, func(b []byte) []byte { return corrupt(b, bytes.Index(b, []byte(last))) })
			requireOpenError(t, torn, segmentPath, "acknowledged")

			// A write that a crash interrupts has not advanced the high-water mark.
			require.NoError(t, os.WriteFile(filepath.Join(torn.Dir, markFile), markBeforeWrite, 0o600))
			store, replica := openStore(t, torn)
			require.Contains(t, output.String(), "dropped a torn write")
			require.Contains(t, output.String(), segmentPath)
			replica.requireItems(t, expected)
			replica.commitItems(t, "more")
			require.NoError(t, store.Close())
			_, replica = openStore(t, torn)
			replica.requireItems(t, append(expected[:5:5], "more"))
		})
	}
}

func TestOpenReportsCorruptFilePath(t *testing.T) {
	options := Options{Dir: t.TempDir()}
	store, replica := openStore(t, options)
	replica.commitItems(t, "snapshotted")
	require.NoError(t, store.TakeSnapshot())
	for _, item := range makeNumberedItems("logged", 20) {
		replica.commitItems(t, item)
	}
	require.NoError(t, store.Close())
	for _, pattern := range []string{"log/*.log", "log/manifest", "snapshots/*/state.bin", "snapshots/*/meta.json", "../format", "../" + markFile} {
		for name, corrupt := range map[string]func(path string){
			"zeroed": func(path string) {
				editFile(t, path, func(b []byte) []byte { clear(b[len(b)/4 : len(b)/2]); return b })
			},
			"removed": func(path string) { require.NoError(t, os.Remove(path)) },
		} {
			t.Run(pattern+" "+name, func(t *testing.T) {
				dir := copyDataDirectory(t, options.Dir)
				path := findLastFile(t, dir, pattern)
				corrupt(path)
				requireOpenError(t, Options{Dir: dir}, path, "corrupt", "corona restore")
			})
		}
	}
	require.NoError(t, os.RemoveAll(findLastFile(t, options.Dir, "snapshots/*")))
	requireOpenError(t, options, "snapshots", "missing")
}

func TestOpenRemovesTemporaryFiles(t *testing.T) {
	options := Options{Dir: t.TempDir()}
	store, _ := openStore(t, options)
	require.NoError(t, store.Close())
	var paths []string
	for _, name := range []string{formatFile, pendingFormatFile, markFile, "store/log/manifest"} {
		path := filepath.Join(options.Dir, name)
		// A failing write reveals the name that atomicfile gives its temporary file.
		require.Error(t, atomicfile.WriteFrom(path, func(file io.Writer) error {
			paths = append(paths, file.(interface{ Name() string }).Name(), path+".tmp")
			return io.ErrShortWrite
		}))
	}
	for _, path := range paths {
		require.NoError(t, os.WriteFile(path, []byte("partial"), 0o600))
	}
	openStore(t, options)
	for _, path := range paths {
		require.NoFileExists(t, path)
	}
}

func BenchmarkCommit(b *testing.B) {
	for name, inFlight := range map[string]int{"one at a time": 1, "32 at a time": 32} {
		b.Run(name, func(b *testing.B) {
			replica := &constantSizeReplica{}
			store, err := Open(Options{Dir: b.TempDir()}, replica)
			require.NoError(b, err)
			defer func() { require.NoError(b, store.Close()) }()
			items := slices.Repeat([]string{strings.Repeat("x", 200)}, inFlight)
			b.ReportAllocs()
			b.ResetTimer()
			for i := 0; i < b.N; i += inFlight {
				replica.commitItems(b, items...)
			}
		})
	}
}
