//go:build linux

package filecache

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"corona/model"
)

// Files of at least minLinkBytes are hard-linked instead of copied, if the task user cannot modify them.
const minLinkBytes = 8 << 20

// ErrMissing is returned for a file that must be fetched first.
var ErrMissing = errors.New("a file is not in the cache")

// HasFiles reports whether all files are cached, and updates their last-use times.
func HasFiles(cacheDirectory string, files []model.InputFile) bool {
	for _, file := range files {
		entry := filepath.Join(cacheDirectory, formatEntryName(file))
		info, err := os.Lstat(entry)
		if err != nil {
			return false
		}
		if now := time.Now(); now.Sub(info.ModTime()) > minEvictionAge/2 {
			_ = os.Chtimes(entry, now, now)
		}
	}
	return true
}

// Install copies files into directory, which must not yet be accessible to other users. If owner is not nil, it owns the copies.
func Install(cacheDirectory string, files []model.InputFile, directory string, owner *syscall.Credential) error {
	root, err := os.OpenRoot(directory)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, file := range files {
		entry := filepath.Join(cacheDirectory, formatEntryName(file))
		if err = (installer{root, owner}).installEntry(entry, path.Clean(file.Path)); err != nil {
			err = fmt.Errorf("file %q: %w", file.Path, err)
			break
		}
	}
	if !HasFiles(cacheDirectory, files) { // a concurrently evicted entry may have been copied partially
		return ErrMissing
	}
	return err
}

type installer struct {
	root  *os.Root
	owner *syscall.Credential
}

func (in installer) installEntry(entry, destination string) error {
	if err := in.createDirectory(path.Dir(destination)); err != nil {
		return err
	}
	var summary entrySummary
	err := filepath.Walk(entry, func(source string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		summary.addFile(info)
		name := path.Join(destination, source[len(entry):])
		if info.IsDir() {
			return in.createDirectory(name)
		}
		if err = in.installFile(source, info, name); errors.Is(err, fs.ErrExist) && in.root.Remove(name) == nil {
			err = in.installFile(source, info, name) // a later file replaces an earlier one
		}
		return err
	})
	if err != nil {
		return err
	}
	return verifySummary(entry, summary)
}

func (in installer) createDirectory(name string) error {
	if name == "." {
		return nil
	}
	err := in.root.Mkdir(name, 0o755)
	if errors.Is(err, fs.ErrNotExist) {
		if err = in.createDirectory(path.Dir(name)); err == nil {
			err = in.root.Mkdir(name, 0o755)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		if info, err := in.root.Lstat(name); err == nil && info.Mode().IsRegular() {
			return fmt.Errorf("%.200q is both a file and a directory", name)
		}
		return nil
	} else if err != nil {
		return err
	}
	return in.setOwner(name)
}

func (in installer) setOwner(name string) error {
	if in.owner == nil {
		return nil
	}
	return in.root.Lchown(name, int(in.owner.Uid), int(in.owner.Gid))
}

func (in installer) installFile(source string, info fs.FileInfo, name string) error {
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return in.root.Symlink(target, name)
	}
	if info.Mode()&fs.ModeNamedPipe != 0 {
		if err := createFIFO(in.root, name); err != nil {
			return err
		}
		return in.setOwner(name)
	}
	if in.owner != nil && info.Size() >= minLinkBytes && in.linkFile(source, name) == nil {
		return nil
	}
	return in.copyFile(source, info, name)
}

func (in installer) linkFile(source, name string) error {
	parent, err := in.root.Open(path.Dir(name))
	if err != nil {
		return err
	}
	defer parent.Close()
	return unix.Linkat(unix.AT_FDCWD, source, int(parent.Fd()), path.Base(name), 0)
}

func (in installer) copyFile(source string, info fs.FileInfo, name string) error {
	sourceFile, err := os.Open(source)
	if err != nil {
		return err
	}
	defer sourceFile.Close()
	destination, err := in.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(destination, sourceFile)
	return errors.Join(err, destination.Close(), in.setOwner(name), in.root.Chtimes(name, time.Time{}, info.ModTime()))
}
