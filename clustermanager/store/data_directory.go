package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"corona/clustermanager/store/disklog"
	"corona/internal/atomicfile"
)

// FormatVersion is the data directory format that this build writes, and the highest that it opens. Format 2 adds the
// high-water mark, the snapshot reference and the records of version 2.
const FormatVersion = 2

// The store's entries in a data directory, which other packages also write to.
const (
	formatFile = "format"
	lockFile   = "lock"
	storeDir   = "store"
	markFile   = "high-water-mark"
	// pendingFormatFile exists while a new data directory is initialized, and is then renamed to formatFile. It
	// distinguishes an interrupted first start from a directory that has lost files.
	pendingFormatFile = "format.new"
)

// dataDirectory holds an exclusive flock on lockFile until it is closed.
type dataDirectory struct {
	path    string
	lock    *os.File
	logMode disklog.Mode // derived from the format version
}

// lockDataDirectory creates and locks path, then calls initialize. It releases the lock if that fails.
func lockDataDirectory(path string, initialize func(*dataDirectory) error) (*dataDirectory, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the data directory: %w", err)
	}
	lock, err := os.OpenFile(filepath.Join(path, lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot use the data directory: %w", err)
	}
	directory := &dataDirectory{path: path, lock: lock}
	switch err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); {
	case errors.Is(err, syscall.EWOULDBLOCK):
		err = fmt.Errorf("the data directory %s is in use by another manager; stop that one, or choose another with --data-dir", path)
	case err != nil:
		err = fmt.Errorf("cannot lock %s: %w", lock.Name(), err)
	default:
		err = initialize(directory)
	}
	if err != nil {
		return nil, errors.Join(err, directory.close())
	}
	return directory, nil
}

// checkFormat sets d.logMode from formatFile. It writes only to a directory that has no store yet.
func (d *dataDirectory) checkFormat() error {
	path := filepath.Join(d.path, formatFile)
	text, err := os.ReadFile(path)
	if os.IsNotExist(err) {
		if !d.hasFile(pendingFormatFile) && (d.hasFile(storeDir) || d.hasFile(markFile)) {
			return disklog.WrapMissingFileError(path, err)
		}
		if err := atomicfile.WriteFile(filepath.Join(d.path, pendingFormatFile), fmt.Appendln(nil, FormatVersion)); err != nil {
			return err
		}
		return d.createStoreDir()
	} else if err != nil {
		return err
	}
	format, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || format < 1 {
		return &disklog.CorruptionError{Path: path, Detail: fmt.Sprintf("format version %.20q is not a positive integer", text)}
	}
	if err := checkFormatSupported("the data directory "+d.path, format); err != nil {
		return err
	}
	if format == 1 {
		d.logMode = disklog.ModeFormat1
	}
	_, err = os.Stat(d.getStoreDir())
	return disklog.WrapMissingFileError(d.getStoreDir(), err)
}

func (d *dataDirectory) hasFile(name string) bool {
	_, err := os.Lstat(filepath.Join(d.path, name))
	return !os.IsNotExist(err)
}

func (d *dataDirectory) createStoreDir() error {
	d.logMode = disklog.ModeCreate
	if err := os.MkdirAll(d.getLogDir(), 0o700); err != nil {
		return err
	}
	return errors.Join(atomicfile.SyncPath(d.getStoreDir()), atomicfile.SyncPath(d.path))
}

// openLog overrides the paths and the mode of options.
func (d *dataDirectory) openLog(options disklog.Options) (*disklog.Log, error) {
	options.Dir, options.HighWaterMarkPath, options.Mode = d.getLogDir(), filepath.Join(d.path, markFile), d.logMode
	return disklog.Open(options)
}

// commitFormat writes FormatVersion to formatFile. Every file that this format requires must already be durable.
func (d *dataDirectory) commitFormat() error {
	path := filepath.Join(d.path, formatFile)
	switch {
	case d.logMode == disklog.ModeExisting:
		return nil
	case d.hasFile(pendingFormatFile):
		if err := os.Rename(filepath.Join(d.path, pendingFormatFile), path); err != nil {
			return err
		}
		return atomicfile.SyncPath(d.path)
	}
	return atomicfile.WriteFile(path, fmt.Appendln(nil, FormatVersion))
}

func checkFormatSupported(subject string, format int) error {
	if format > FormatVersion {
		return fmt.Errorf("%s has format %d, but this corona supports formats up to %d; use a newer corona", subject, format, FormatVersion)
	}
	return nil
}

func (d *dataDirectory) getStoreDir() string { return filepath.Join(d.path, storeDir) }
func (d *dataDirectory) getLogDir() string   { return filepath.Join(d.getStoreDir(), "log") }
func (d *dataDirectory) close() error        { return d.lock.Close() }

// addRecoveryHint appends recovery instructions to a *disklog.CorruptionError.
func addRecoveryHint(err error) error {
	if corruption, ok := errors.AsType[*disklog.CorruptionError](err); ok {
		return fmt.Errorf("%w. Rename the data directory. Then restart a member of a group, which copies the "+
			"state from the others; for a single server, run `corona restore` with the latest backup", corruption)
	}
	return err
}
