// Package atomicfile writes private files so that a crash leaves either the old content or the new.
package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
)

// WriteFile durably replaces path with content.
func WriteFile(path string, content []byte) error { return WriteFrom(path, writeBytes(content)) }

// WriteFrom durably replaces path with what write produces. If write fails, path is unchanged.
func WriteFrom(path string, write func(io.Writer) error) error {
	return writeAndPublish(path, write, (*renameio.PendingFile).CloseAtomicallyReplace)
}

// CreateFile durably creates path with content. If path exists, the error matches fs.ErrExist.
func CreateFile(path string, content []byte) error {
	return writeAndPublish(path, writeBytes(content), func(file *renameio.PendingFile) error {
		if err := file.Sync(); err != nil {
			return err
		}
		return os.Link(file.Name(), path)
	})
}

func writeBytes(content []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
}

func writeAndPublish(path string, write func(io.Writer) error, publish func(*renameio.PendingFile) error) error {
	directory := filepath.Dir(path)
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(directory), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if err := write(file); err != nil {
		return err
	}
	if err := publish(file); err != nil {
		return err
	}
	return SyncPath(directory)
}

// SyncPath makes a file, or a directory's entries, durable where the file system supports that.
func SyncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}
