package datadir

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDefaultDataDir(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	t.Setenv("XDG_STATE_HOME", "")
	t.Setenv("CORONA_DATA_DIR", "")
	require.Equal(t, "/home/ada/.local/state/corona", DefaultDataDir())
	t.Setenv("XDG_STATE_HOME", "/state")
	require.Equal(t, "/state/corona", DefaultDataDir())
	t.Setenv("CORONA_DATA_DIR", "data")
	require.Equal(t, "data", DefaultDataDir())
}
