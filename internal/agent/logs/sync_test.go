//go:build linux

package logs

import (
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSyncErrorReachesOnlyItsCaller(t *testing.T) {
	var syncer Syncer
	var callers sync.WaitGroup
	directory, results := t.TempDir(), make([]error, 4*minSyncfsPaths)
	for i := range results {
		path := filepath.Join(directory, strconv.Itoa(i))
		require.NoError(t, os.WriteFile(path, []byte("data"), 0o600))
		switch i {
		case 0:
			path = filepath.Join(path, "below-a-file")
		case 1:
			path += "-evicted"
		}
		callers.Go(func() { results[i] = syncer.SyncPaths([]string{path, directory}) })
	}
	callers.Wait()
	require.ErrorIs(t, results[0], syscall.ENOTDIR)
	for _, err := range results[1:] {
		require.NoError(t, err)
	}
}
