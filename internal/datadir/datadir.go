// Package datadir locates the default data directory, which the manager and local clients share.
package datadir

import (
	"os"
	"path/filepath"
)

// DefaultDataDir returns $CORONA_DATA_DIR, or else the corona subdirectory of the user's XDG state directory.
func DefaultDataDir() string {
	if dir := os.Getenv("CORONA_DATA_DIR"); dir != "" {
		return dir
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "corona")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "state", "corona")
	}
	return "/var/lib/corona" // $HOME is unset, as in a system service
}
