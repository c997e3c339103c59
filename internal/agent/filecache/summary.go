//go:build linux

package filecache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// summaryAttribute is an extended attribute, so that it is renamed and removed together with its entry.
const summaryAttribute = "user.corona.summary"

// entrySummary detects an entry that another program has truncated or partly removed.
type entrySummary struct{ directoryCount, fileCount, byteCount int64 }

func (s *entrySummary) addFile(info fs.FileInfo) {
	if info.IsDir() {
		s.directoryCount++
		return
	}
	s.fileCount++
	s.byteCount += info.Size()
}

func (s *entrySummary) String() string {
	return fmt.Sprint(s.directoryCount, s.fileCount, s.byteCount)
}

// recordSummary stores the summary of a new entry, which must still have all of its expectedFileCount files.
func recordSummary(entryPath string, expectedFileCount int64) error {
	var summary entrySummary
	err := filepath.Walk(entryPath, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			summary.addFile(info)
		}
		return err
	})
	if err != nil {
		return err
	}
	if summary.fileCount != expectedFileCount {
		return fmt.Errorf("%s has %d of %d extracted files: %w", entryPath, summary.fileCount, expectedFileCount, unix.ENOENT)
	}
	if err := unix.Setxattr(entryPath, summaryAttribute, []byte(summary.String()), 0); !errors.Is(err, errors.ErrUnsupported) {
		return os.NewSyscallError("setxattr", err)
	}
	return nil
}

// verifySummary evicts the entry and returns ErrMissing if actual differs from its recorded summary, if it has one.
func verifySummary(entryPath string, actual entrySummary) error {
	expected := make([]byte, 64)
	length, err := unix.Getxattr(entryPath, summaryAttribute, expected)
	if isRecorded := err == nil; !isRecorded || string(expected[:length]) == actual.String() {
		return nil
	}
	temporaryPath := newTemporaryPath(filepath.Dir(entryPath))
	if err := os.Rename(entryPath, temporaryPath); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(ErrMissing, os.RemoveAll(temporaryPath))
}
