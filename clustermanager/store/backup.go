package store

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"corona/clustermanager/store/disklog"
	"corona/internal/atomicfile"
)

// A backup is a gzipped tar archive of formatFile, small files from the data directory, and finally the snapshot.
const (
	backupStateName   = "state"
	maxSmallFileBytes = 64 << 10
)

// Backup is a snapshot of every entry that was committed before OpenBackup. The caller must close it.
type Backup struct {
	state io.ReadCloser
	size  int64
}

// OpenBackup takes a snapshot and opens it, so it stays readable after a newer snapshot replaces it.
func (s *Store) OpenBackup() (*Backup, error) {
	if err := s.TakeSnapshot(); err != nil {
		return nil, mapLeadershipError(err)
	}
	s.snapshots.snapshotMutex.Lock()
	defer s.snapshots.snapshotMutex.Unlock()
	meta, err := s.snapshots.getLatest()
	if err != nil {
		return nil, err
	}
	state, err := s.snapshots.openVerified(meta)
	return &Backup{state, meta.Size}, err
}

func (b *Backup) Close() { _ = b.state.Close() }

// Write writes the archive to w. Restore copies each element of files into the data directory.
func (b *Backup) Write(w io.Writer, files map[string][]byte) (err error) {
	gzipWriter, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
	archive := tar.NewWriter(gzipWriter)
	addFile := func(name string, size int64, contents io.Reader) {
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: time.Now()})
		}
		if err == nil {
			_, err = io.Copy(archive, contents)
		}
	}
	addText := func(name, text string) { addFile(name, int64(len(text)), strings.NewReader(text)) }
	addText(formatFile, fmt.Sprintln(FormatVersion))
	for name, contents := range files {
		addText(name, string(contents))
	}
	addFile(backupStateName, b.size, b.state)
	if err != nil {
		return err
	}
	return cmp.Or(archive.Close(), gzipWriter.Close())
}

// SaveBackup copies backup to path with mode 0600. An existing file is replaced only after the copy is verified and
// durable.
func SaveBackup(backup io.Reader, path string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file: pass the path of the backup file", path)
	}
	return atomicfile.WriteFrom(path, func(file io.Writer) error {
		_, err := readBackup(io.TeeReader(backup, file), io.Discard)
		return err
	})
}

// readBackup copies the snapshot to state, and returns the other files.
func readBackup(backup io.Reader, state io.Writer) (map[string][]byte, error) {
	gzipReader, err := gzip.NewReader(backup)
	if err != nil {
		return nil, wrapInvalidBackupError(err)
	}
	archive, files := tar.NewReader(gzipReader), map[string][]byte{}
	for {
		header, err := archive.Next()
		if err != nil {
			return nil, wrapInvalidBackupError(err)
		}
		if header.Name == backupStateName {
			break
		}
		if header.Size > maxSmallFileBytes || len(files) > 16 || !isRestorableName(header.Name) || files[header.Name] != nil {
			return nil, wrapInvalidBackupError(fmt.Errorf("unexpected archive entry %.80q of %d bytes", header.Name, header.Size))
		}
		if files[header.Name], err = io.ReadAll(archive); err != nil {
			return nil, wrapInvalidBackupError(err)
		}
	}
	format, err := strconv.Atoi(strings.TrimSpace(string(files[formatFile])))
	if err != nil || format < 1 {
		return nil, wrapInvalidBackupError(fmt.Errorf("format version %.20q is not a positive integer", files[formatFile]))
	}
	if err := checkFormatSupported("the backup", format); err != nil {
		return nil, err
	}
	if _, err = io.Copy(state, archive); err == nil {
		_, err = io.Copy(io.Discard, gzipReader) // gzip verifies its checksum at EOF
	}
	return files, wrapInvalidBackupError(err)
}

var smallFileNamePattern = regexp.MustCompile(`^[a-z][a-z_-]{0,63}$`)

func isRestorableName(name string) bool {
	return smallFileNamePattern.MatchString(name) && name != lockFile && name != storeDir && name != markFile
}

// wrapInvalidBackupError attributes cause to the backup's contents, unless it is nil or an *os.PathError.
func wrapInvalidBackupError(cause error) error {
	if _, isFileError := errors.AsType[*os.PathError](cause); cause == nil || isFileError {
		return cause
	}
	return fmt.Errorf("not a complete backup from `corona backup`: %w", cause)
}

// Restore creates a standalone server's data directory at dir, which must be empty or missing. snapshotSuffix is appended
// to the backup's snapshot, so that the state machine can detect the restore.
func Restore(backup io.Reader, dir string, snapshotSuffix []byte) error {
	directory, err := lockDataDirectory(dir, (*dataDirectory).checkEmpty)
	if err != nil {
		return err
	}
	if err = directory.restoreFiles(backup, snapshotSuffix); err != nil {
		err = errors.Join(err, os.RemoveAll(directory.getStoreDir()), os.RemoveAll(filepath.Join(directory.path, markFile)))
	}
	return errors.Join(err, directory.close())
}

func (d *dataDirectory) checkEmpty() error {
	listing, err := os.ReadDir(d.path)
	for _, entry := range listing {
		if name := entry.Name(); name != lockFile && name != "lost+found" {
			return fmt.Errorf("the data directory %s is not empty (it contains %s), and a restore never overwrites files: rename it, or choose another with --data-dir", d.path, name)
		}
	}
	return err
}

func (d *dataDirectory) restoreFiles(backup io.Reader, snapshotSuffix []byte) error {
	if err := d.createStoreDir(); err != nil {
		return err
	}
	disk, err := d.openLog(disklog.Options{OnFailure: func(error) {}})
	if err != nil {
		return err
	}
	files, err := d.restoreStore(disk, backup, snapshotSuffix)
	if err := cmp.Or(err, disk.Close()); err != nil {
		return err
	}
	for name, contents := range files {
		if name != formatFile {
			if err := atomicfile.WriteFile(filepath.Join(d.path, name), contents); err != nil {
				return err
			}
		}
	}
	// formatFile is written last, so that Open rejects the result of an interrupted restore.
	return d.commitFormat()
}

// restoreStore writes the snapshot and a new Raft ID, and returns the backup's other files.
func (d *dataDirectory) restoreStore(disk *disklog.Log, backup io.Reader, snapshotSuffix []byte) (map[string][]byte, error) {
	if err := disk.Recover(); err != nil {
		return nil, err
	}
	snapshots, err := openSnapshotStore(d.getStoreDir(), disk, 0, hclog.NewNullLogger())
	if err != nil {
		return nil, err
	}
	id := raft.ServerID(rand.Text())
	address, transport := raft.NewInmemTransport(standaloneAddress)
	const index, term = 1, 1
	members := raft.Configuration{Servers: []raft.Server{{ID: id, Address: address}}}
	sink, err := snapshots.Create(raft.SnapshotVersionMax, index, term, members, index, transport)
	if err != nil {
		return nil, err
	}
	files, err := readBackup(backup, sink)
	if err == nil {
		_, err = sink.Write(snapshotSuffix)
	}
	if err != nil {
		return nil, errors.Join(err, sink.Cancel())
	}
	return files, cmp.Or(sink.Close(), disk.Set([]byte(idKey), []byte(id)))
}
