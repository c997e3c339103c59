package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
)

// RemoveTemporaryFiles removes what writes of path left behind when their process crashed, including the NAME.tmp of
// the first release. No write of path may be in progress.
func RemoveTemporaryFiles(path string) error {
	directory, name := filepath.Dir(path), regexp.QuoteMeta(filepath.Base(path))
	pattern := regexp.MustCompile(`^(\.` + name + `[0-9]+|` + name + `\.tmp)$`)
	entries, err := os.ReadDir(directory)
	for _, entry := range entries {
		if pattern.MatchString(entry.Name()) {
			err = errors.Join(err, os.Remove(filepath.Join(directory, entry.Name())))
		}
	}
	return err
}
