package atomicfile

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFailedWritesLeaveThePreviousFileAndNoOther(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, CreateFile(path, []byte("first")))
	require.NoError(t, WriteFile(path, []byte("second")))
	require.ErrorIs(t, CreateFile(path, []byte("third")), fs.ErrExist)
	require.ErrorIs(t, WriteFrom(path, func(w io.Writer) error {
		_, _ = io.WriteString(w, "partial")
		return io.ErrUnexpectedEOF
	}), io.ErrUnexpectedEOF)

	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "second", string(content))
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	require.Len(t, entries, 1)
	info, err := entries[0].Info()
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o600), info.Mode())
}
