package disklog

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// CorruptionError reports that the file at Path is missing or differs from what was written.
type CorruptionError struct {
	Path   string
	Detail string
}

func (e *CorruptionError) Error() string { return fmt.Sprintf("%s is corrupt: %s", e.Path, e.Detail) }

// WrapMissingFileError converts an os.ErrNotExist for path to a *CorruptionError, and returns other errors unchanged.
func WrapMissingFileError(path string, err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return &CorruptionError{path, "it is missing"}
	}
	return err
}

// writeGuard runs every modification of the log's files. After one fails, the disk's contents are unknown, so all later
// ones fail too.
type writeGuard struct {
	beforeWrite func() error
	onFailure   func(error)

	mu        sync.Mutex
	err       error
	startedAt atomic.Int64 // of the write in progress, in nanoseconds since processStart; zero if there is none
}

var processStart = time.Now()

func (w *writeGuard) runWrite(write func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return w.err
	}
	w.startedAt.Store(int64(time.Since(processStart)))
	defer w.startedAt.Store(0)
	if w.beforeWrite != nil {
		w.err = w.beforeWrite()
	}
	if w.err == nil {
		w.err = write()
	}
	if w.err != nil {
		w.onFailure(w.err)
	}
	return w.err
}

// PendingWriteDuration returns the elapsed time of the write in progress, or zero if there is none.
func (l *Log) PendingWriteDuration() time.Duration {
	startedAt := l.writeGuard.startedAt.Load()
	if startedAt == 0 {
		return 0
	}
	return time.Since(processStart) - time.Duration(startedAt)
}
