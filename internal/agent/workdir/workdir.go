//go:build linux

// Package workdir creates and removes containers' work directories.
//
// Populating and removing a directory costs more than running a short task, so the package also detects whether a container
// left its directory unmodified. Such a directory can be reused by a container with the same input files.
package workdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"corona/internal/agent/filecache"
	"corona/model"
)

type Directory struct {
	Path string

	ownerUID     int
	files        []model.InputFile
	fingerprints []fingerprint // in walk order; set by RecordFingerprints
}

// fingerprint is the metadata that changes with any modification of a file or directory.
type fingerprint struct {
	path                  string
	inode                 uint64
	mode                  fs.FileMode
	size                  int64
	modifiedAt, changedAt syscall.Timespec
}

// Create creates an empty directory in parent for a container that runs as ownerUID.
func Create(parent string, ownerUID int) (*Directory, error) {
	path, err := os.MkdirTemp(parent, "")
	if err != nil {
		return nil, err
	}
	return &Directory{Path: path, ownerUID: ownerUID}, nil
}

// InstallFiles copies files from cacheDirectory, and transfers the directory to owner if that is not nil.
// Call it only on a new directory, which no container can have modified.
func (d *Directory) InstallFiles(cacheDirectory string, files []model.InputFile, owner *syscall.Credential) (err error) {
	d.files = files
	if len(files) > 0 {
		err = filecache.Install(cacheDirectory, files, d.Path, owner)
	}
	if err == nil && owner != nil {
		err = os.Chown(d.Path, int(owner.Uid), int(owner.Gid))
	}
	return err
}

// RecordFingerprints stores the baseline that IsUnmodified requires for a directory with files.
// It stops at a file whose mtime equals its ctime, because a second write in the same clock tick would be undetectable.
// That is rare, since installed files keep the mtime of their cache entries.
func (d *Directory) RecordFingerprints() {
	d.visitFingerprints(func(actual fingerprint) bool {
		if actual.mode.IsRegular() && actual.modifiedAt == actual.changedAt && actual.changedAt.Sec != 0 {
			return false
		}
		d.fingerprints = append(d.fingerprints, actual)
		return true
	})
}

// visitFingerprints reports whether every path was readable and visit returned true for it.
func (d *Directory) visitFingerprints(visit func(fingerprint) bool) bool {
	return nil == filepath.Walk(d.Path, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		status := info.Sys().(*syscall.Stat_t)
		actual := fingerprint{path, status.Ino, info.Mode(), info.Size(), status.Mtim, status.Ctim}
		if int(status.Uid) != d.ownerUID { // a read-only hard link into the cache, whose timestamps change with each use
			actual.modifiedAt, actual.changedAt = syscall.Timespec{}, syscall.Timespec{}
		}
		if !visit(actual) {
			return fs.ErrInvalid
		}
		return nil
	})
}

// HasFiles reports whether the directory exists and was populated with files. d may be nil.
func (d *Directory) HasFiles(files []model.InputFile) bool {
	return d != nil && slices.Equal(d.files, files) && !d.IsMissing()
}

func (d *Directory) IsMissing() bool {
	return errors.Is(syscall.Access(d.Path, syscall.F_OK), syscall.ENOENT)
}

// IsUnmodified reports whether the directory is in the state that InstallFiles produced.
func (d *Directory) IsUnmodified() bool {
	if len(d.files) == 0 {
		return d.isEmpty()
	}
	expected := d.fingerprints
	return d.visitFingerprints(func(actual fingerprint) bool {
		if len(expected) == 0 || expected[0] != actual {
			return false
		}
		expected = expected[1:]
		return true
	}) && len(expected) == 0
}

func (d *Directory) isEmpty() bool {
	fd, err := syscall.Open(d.Path, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(fd)
	var status syscall.Stat_t
	var entries [1024]byte
	n, err := syscall.ReadDirent(fd, entries[:])
	if err != nil || syscall.Fstat(fd, &status) != nil {
		return false
	}
	_, nameCount, _ := syscall.ParseDirent(entries[:n], 1, nil)
	return nameCount == 0 && status.Mode&0o7777 == 0o700
}

// Remove removes the directory and its contents. d may be nil.
func (d *Directory) Remove() {
	if d != nil {
		RemoveTree(d.Path)
	}
}

// RemoveTree is os.RemoveAll that also removes read-only directories, such as those of Go's module cache.
func RemoveTree(root string) {
	if err := os.RemoveAll(root); !errors.Is(err, fs.ErrPermission) || os.Geteuid() == 0 {
		return
	}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	_ = os.RemoveAll(root)
}
