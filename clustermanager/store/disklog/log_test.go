package disklog

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// newTestOptions keeps the high-water mark in dir, so that tests copy and corrupt it with the other files.
func newTestOptions(dir string) Options {
	o := Options{Dir: dir, HighWaterMarkPath: filepath.Join(dir, "mark"), SegmentBytes: 300, OnFailure: func(error) {}}
	if _, err := os.Stat(filepath.Join(dir, manifestName)); err != nil {
		o.Mode = ModeCreate
	}
	return o
}

func openLog(t require.TestingT, o Options) *Log {
	l, err := Open(o)
	require.NoError(t, err)
	require.NoError(t, l.Recover())
	return l
}

func requireEntries(t require.TestingT, log *Log, expected []*raft.Log) {
	var expectedFirst, expectedLast uint64
	if len(expected) > 0 {
		expectedFirst, expectedLast = expected[0].Index, expected[len(expected)-1].Index
	}
	first, _ := log.FirstIndex()
	last, _ := log.LastIndex()
	require.Equal(t, expectedFirst, first)
	require.Equal(t, expectedLast, last)
	require.ErrorIs(t, log.GetLog(first-1, &raft.Log{}), raft.ErrLogNotFound)
	for _, entry := range expected {
		var actual raft.Log
		require.NoError(t, log.GetLog(entry.Index, &actual))
		require.Equal(t, entry.Data, actual.Data, "entry %d", entry.Index)
	}
}

func TestLogMatchesASlice(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		require.NoError(t, err)
		log := openLog(t, newTestOptions(dir))
		defer func() { require.NoError(t, log.Close()) }()
		var expected []*raft.Log
		nextIndex := uint64(1)
		for range 12 {
			switch step := rapid.IntRange(0, 5).Draw(t, "step"); {
			case step == 0:
				require.NoError(t, log.Close())
				log = openLog(t, newTestOptions(dir))
			case step == 1 && len(expected) > 0:
				entryCount := rapid.IntRange(1, len(expected)).Draw(t, "deleted count")
				require.NoError(t, log.DeleteRange(expected[0].Index, expected[entryCount-1].Index))
				expected = expected[entryCount:]
			case step == 2 && len(expected) > 0:
				entryCount := rapid.IntRange(0, len(expected)-1).Draw(t, "retained count")
				require.NoError(t, log.DeleteRange(expected[entryCount].Index, nextIndex-1))
				expected, nextIndex = expected[:entryCount], expected[entryCount].Index
			default:
				from := len(expected)
				for _, data := range rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 50, 200), 1, 3).Draw(t, "batch") {
					expected = append(expected, &raft.Log{Index: nextIndex, Data: data})
					nextIndex++
				}
				require.NoError(t, log.StoreLogs(expected[from:]))
			}
			requireEntries(t, log, expected)
		}
	})
}

// The test simulates a crash at each write, including those of segment rotation.
func TestCrashAtEveryWrite(t *testing.T) {
	for remainingWrites := range 25 {
		options := newTestOptions(t.TempDir())
		options.BeforeWrite = func() error {
			remainingWrites--
			if remainingWrites < 0 {
				return errors.New("crash")
			}
			return nil
		}
		var expected []*raft.Log
		newEntry := func() *raft.Log { return &raft.Log{Index: uint64(len(expected) + 1), Data: make([]byte, 120)} }
		if log, err := Open(options); err == nil {
			_ = log.Recover()
			for log.StoreLog(newEntry()) == nil {
				expected = append(expected, newEntry())
			}
			_ = log.Close()
		}
		log := openLog(t, newTestOptions(options.Dir))
		for range 3 {
			requireEntries(t, log, expected)
			require.NoError(t, log.StoreLog(newEntry()))
			expected = append(expected, newEntry())
		}
		require.NoError(t, log.Close())
	}
}

func TestNoFlippedByteLosesAnEntry(t *testing.T) {
	options := newTestOptions(t.TempDir())
	log := openLog(t, options)
	var expected []*raft.Log
	for i := range uint64(10) {
		expected = append(expected, &raft.Log{Index: i + 1, Data: []byte("some entry")})
		require.NoError(t, log.StoreLog(expected[i]))
	}
	require.NoError(t, log.Close())
	options = newTestOptions(options.Dir)
	paths, _ := filepath.Glob(filepath.Join(options.Dir, "*"+segmentSuffix))
	require.Len(t, paths, 2, "expected one sealed and one unsealed segment")
	for _, path := range paths {
		original, err := os.ReadFile(path)
		require.NoError(t, err)
		for i := range original {
			corrupted := bytes.Clone(original)
			corrupted[i] ^= 0x10
			require.NoError(t, os.WriteFile(path, corrupted, 0o600))
			if log, err := Open(options); err == nil {
				requireEntries(t, log, expected)
				require.NoError(t, log.Close())
			} else if corruption, ok := errors.AsType[*CorruptionError](err); !ok || corruption.Path != path {
				t.Fatal(err)
			}
		}
		require.NoError(t, os.WriteFile(path, original, 0o600))
	}
}
