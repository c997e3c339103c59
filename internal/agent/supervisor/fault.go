//go:build linux

package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"corona/model"
)

// nodeFault marks an error as a fault of the node, whatever its errno.
type nodeFault struct{ error }

func (f nodeFault) Unwrap() error { return f.error }

var nodeFaultErrnos = []syscall.Errno{
	syscall.ENOSPC, syscall.EDQUOT, syscall.EIO, syscall.EROFS, syscall.ESTALE, syscall.EUCLEAN, syscall.ENODEV,
	syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS, syscall.EAGAIN,
}

// IsNodeFault reports whether err is caused by the node's condition, so that a retry on another node could succeed.
func IsNodeFault(err error) bool {
	_, isMarked := errors.AsType[nodeFault](err)
	return isMarked || slices.ContainsFunc(nodeFaultErrnos, func(errno syscall.Errno) bool { return errors.Is(err, errno) })
}

func (f FetchResult) toError() error {
	switch {
	case f.Failure == "":
		return nil
	case f.NodeFault:
		return nodeFault{errors.New(f.Failure)}
	}
	return errors.New(f.Failure)
}

// applyNodeFault adds fault, which may be nil, to exit. It preserves a stop, timeout or out-of-memory reason.
func (task *launchTask) applyNodeFault(exit model.ExitStatus, fault error) model.ExitStatus {
	if fault == nil || task.hasNodeFault {
		return exit
	}
	if exit.Reason == model.ExitCompleted && exit.Code != 0 {
		appendDiagnostics(&exit, fmt.Sprint("exit code ", exit.Code))
	}
	if exit.Reason == model.ExitCompleted || exit.Reason == model.ExitLost {
		task.hasNodeFault, exit.Reason, exit.Code, exit.Signal = true, model.ExitLost, model.ExitCodeUnknown, 0
	}
	appendDiagnostics(&exit, "node fault: "+fault.Error())
	return exit
}

func appendDiagnostics(exit *model.ExitStatus, text string) {
	if exit.Diagnostics != "" {
		text = exit.Diagnostics + "; " + text
	}
	exit.Diagnostics = text
}

// A file system counts as full below minFreeBytes, or a fraction of its size if that is less, or below minFreeInodes.
const (
	minFreeBytes       = 32 << 20
	minFreeSizeDivisor = 16
	minFreeInodes      = 8
)

// measureFreeSpace returns the free bytes of a file system, and the amount below which it counts as full.
func measureFreeSpace(status *unix.Statfs_t) (freeBytes, requiredBytes int64) {
	blockSize := uint64(status.Bsize)
	return int64(status.Bavail * blockSize), int64(min(minFreeBytes, status.Blocks*blockSize/minFreeSizeDivisor))
}

// measureOutputDeficit returns how many of requiredBytes the output disk lacks. deficitBytes is positive only if it is full.
func (s *supervisor) measureOutputDeficit() (deficitBytes, requiredBytes int64) {
	var status unix.Statfs_t
	_ = unix.Statfs(s.directory.OutputPath(), &status) // a failure yields no deficit
	freeBytes, requiredBytes := measureFreeSpace(&status)
	return requiredBytes - freeBytes, requiredBytes
}

// CheckFileSystem returns a node fault if directory is missing, or its file system is full or read-only.
// The text does not vary with the free amount.
func CheckFileSystem(directory string) error {
	var status unix.Statfs_t
	err := unix.Statfs(directory, &status)
	freeBytes, requiredBytes := measureFreeSpace(&status)
	switch {
	case err != nil:
	case status.Flags&unix.ST_RDONLY != 0:
		err = syscall.EROFS
	case freeBytes < requiredBytes:
		err = fmt.Errorf("%w (the disk has less than %d KiB free)", syscall.ENOSPC, requiredBytes>>10)
	case status.Files > 0 && status.Ffree < minFreeInodes:
		err = fmt.Errorf("%w (the disk has fewer than %d free inodes)", syscall.ENOSPC, minFreeInodes)
	default:
		return nil
	}
	return nodeFault{fmt.Errorf("directory %s: %w", directory, err)}
}

func IsPathMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// StripPath returns the errno in err, if it has one, since the name of a temporary file varies between attempts.
func StripPath(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}

// monitorNode restores the supervisor's removed files, and updates the problem that it reports with each pong.
func (s *supervisor) monitorNode() {
	for ticks := time.Tick(time.Second); ; <-ticks {
		if s.shutDownIfUnreachable() {
			return
		}
		problem := ""
		if err := cmp.Or(s.checkDescriptors(), s.restoreFiles()); err != nil {
			problem = "supervisor: " + err.Error()
		}
		s.mu.Lock()
		s.problem = problem
		s.mu.Unlock()
	}
}

// shutDownIfUnreachable kills the containers if no agent is attached and the lock file was removed or replaced, since the next
// agent then starts another supervisor.
func (s *supervisor) shutDownIfUnreachable() bool {
	s.filesMu.Lock()
	isLockLost := s.isLockLost()
	s.filesMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if isLockLost && s.agent == nil {
		s.isUnreachable = true
		s.applyMessage(AgentMessage{Shutdown: true})
	}
	return s.isUnreachable
}

func (s *supervisor) checkDescriptors() error {
	const descriptorsPerLaunch = 6
	for range descriptorsPerLaunch {
		fd, err := syscall.Open(os.DevNull, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("opening a file descriptor: %w", err)
		}
		defer syscall.Close(fd)
	}
	return nil
}

// restoreFiles recreates the lock file, socket and checkpoint if they were removed.
func (s *supervisor) restoreFiles() error {
	s.filesMu.Lock()
	defer s.filesMu.Unlock()
	if IsPathMissing(s.directory.getFilePath("lock")) {
		// The agent recreates the directory, so that a removal after the agent has exited is final.
		if err := s.acquireLock(syscall.LOCK_NB); err != nil {
			return err
		}
	}
	if IsPathMissing(s.directory.getFilePath("socket")) {
		listener, err := listenAtSocket(s.directory)
		if err != nil {
			return fmt.Errorf("creating %s: %w", s.directory.getFilePath("socket"), StripPath(err))
		}
		_ = s.listener.Close()
		s.listener = listener
		go s.acceptAgents(listener)
	}
	if IsPathMissing(s.directory.getFilePath("json")) {
		s.isCheckpointed.Store(false)
	}
	return s.ensureCheckpoint()
}

func listenAtSocket(directory AgentDirectory) (net.Listener, error) {
	listener, err := withSocketPath(directory, net.Listen)
	if err == nil {
		listener.(*net.UnixListener).SetUnlinkOnClose(false) // the /proc/self/fd path is stale at close
	}
	return listener, err
}
