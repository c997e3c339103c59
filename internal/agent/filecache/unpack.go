//go:build linux

package filecache

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"corona/model"
)

var errUnknownFormat = errors.New("not a valid zip, tar, tar.gz, tar.bz2, tar.xz or tar.zst archive")

// unpackArchive extracts archive into the new directory, and returns the number of entries other than directories. Links may
// have any target, but no write follows one out of directory. Owners and all mode bits except the executable bit are dropped.
func unpackArchive(archive *os.File, directory string, maxBytes int64) (fileCount int64, err error) {
	if err := os.Mkdir(directory, 0o755); err != nil {
		return 0, err
	}
	root, err := os.OpenRoot(directory)
	if err != nil {
		return 0, err
	}
	defer root.Close()
	size, err := archive.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	u := &unpacker{root: root, sizeLimit: limitWriter{maxBytes}}
	err = u.extractArchive(io.NewSectionReader(archive, 0, size))
	return u.fileCount, err
}

type unpacker struct {
	root                  *os.Root
	sizeLimit             limitWriter
	entryCount, fileCount int64
}

type archiveEntry struct {
	name       string
	mode       fs.FileMode
	modified   time.Time
	linkTarget string
	isHardLink bool
	content    io.Reader
}

func (u *unpacker) extractArchive(archive *io.SectionReader) error {
	header := make([]byte, tarBlockBytes)
	count, err := archive.ReadAt(header, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	header = header[:count]
	if isTarHeader(header) {
		return u.extractTar(bufio.NewReader(archive))
	}
	stream, err := newDecompressor(archive, header)
	switch {
	case err != nil:
		return err
	case stream != nil:
		defer stream.Close()
		return u.extractTar(stream)
	case hasUstarMagic(header):
		return u.extractTar(archive) // reports the corrupt header, instead of extracting a zip file inside the archive
	}
	return u.extractZip(archive) // a zip file may have any prefix
}

// cleanEntryName removes leading slashes, as tar and unzip do, and rejects a name that leaves the directory.
func cleanEntryName(name string) (string, error) {
	cleanedName := path.Clean(strings.TrimLeft(name, "/"))
	if !filepath.IsLocal(cleanedName) {
		return "", fmt.Errorf("the path %.200q is outside the target directory", name)
	}
	if len(cleanedName) > model.MaxPathBytes {
		return "", fmt.Errorf("the path %.200q is longer than the limit of %d bytes", name, model.MaxPathBytes)
	}
	return cleanedName, nil
}

func (u *unpacker) addEntry(entry archiveEntry) (err error) {
	u.entryCount++
	if entry.name, err = cleanEntryName(entry.name); err != nil {
		return err
	}
	if entry.isHardLink {
		if entry.linkTarget, err = cleanEntryName(entry.linkTarget); err != nil {
			return err
		}
	}
	u.sizeLimit.remainingBytes -= 4096 * (1 + u.countMissingParents(entry.name))
	if u.sizeLimit.remainingBytes < 0 { // an empty entry also occupies a block
		return errTooLarge
	}
	if err := u.createEntry(entry); err != nil {
		return fmt.Errorf("%.200q: %w", entry.name, err)
	}
	return nil
}

func (u *unpacker) countMissingParents(name string) (count int64) {
	for directory := path.Dir(name); directory != "."; directory = path.Dir(directory) {
		if _, err := u.root.Stat(directory); err == nil {
			break
		}
		count++
	}
	return count
}

func (u *unpacker) createEntry(entry archiveEntry) error {
	if err := u.root.MkdirAll(path.Dir(entry.name), 0o755); err != nil {
		return err
	}
	if entry.isHardLink {
		// Not wrapped: fs.ErrNotExist would attribute a defect of the archive to the node.
		if _, err := u.root.Lstat(entry.linkTarget); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the hard link's target %.200q is not an earlier entry", entry.linkTarget)
		}
		if entry.linkTarget == entry.name {
			return nil // GNU tar stores a file that is named twice as a link to itself
		}
	}
	if previous, err := u.root.Lstat(entry.name); err == nil { // a later entry replaces an earlier one
		if previous.IsDir() && entry.mode.IsDir() {
			return nil
		}
		if err := u.root.Remove(entry.name); err != nil {
			return err
		}
		if !previous.IsDir() {
			u.fileCount--
		}
	}
	if entry.mode.IsDir() {
		return u.root.Mkdir(entry.name, 0o755)
	}
	u.fileCount++
	switch {
	case entry.isHardLink:
		return u.root.Link(entry.linkTarget, entry.name)
	case entry.mode&fs.ModeSymlink != 0 && entry.linkTarget == "":
		return errors.New("the symbolic link has no target")
	case entry.mode&fs.ModeSymlink != 0:
		return u.root.Symlink(entry.linkTarget, entry.name)
	case entry.mode&fs.ModeNamedPipe != 0:
		return createFIFO(u.root, entry.name)
	}
	file, err := u.root.OpenFile(entry.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.MultiWriter(&u.sizeLimit, file), entry.content)
	return errors.Join(err, file.Chmod(selectFileMode(entry.mode&0o111 != 0)), file.Close(), u.root.Chtimes(entry.name, time.Time{}, entry.modified))
}

func createFIFO(root *os.Root, name string) error {
	parent, err := root.OpenFile(path.Dir(name), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer parent.Close()
	return os.NewSyscallError("mkfifoat", unix.Mkfifoat(int(parent.Fd()), path.Base(name), 0o644))
}
