//go:build linux

package supervisor

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"

	"corona/internal/agent/driver"
	"corona/internal/agent/workdir"
)

// slot holds the resources of one running container. They are reused, because creating them costs more than a short task.
type slot struct {
	host           *hostEnvironment
	wakeupFD       int                // eventfd that interrupts the runner's poll
	sandbox        driver.Sandbox     // created on first use
	directory      *workdir.Directory // work directory of the running container
	emptyDirectory *workdir.Directory
	buffer         []byte
}

func newSlot(host *hostEnvironment) (*slot, error) {
	wakeupFD, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	return &slot{host: host, wakeupFD: wakeupFD, buffer: make([]byte, 64<<10)}, nil
}

func (s *slot) wakeRunner() { _, _ = unix.Write(s.wakeupFD, binary.NativeEndian.AppendUint64(nil, 1)) }

// prepareForTask and releaseTask must be called from the goroutine of the task's queue.
func (s *slot) prepareForTask(task *launchTask) (err error) {
	if s.sandbox == nil {
		if s.sandbox, err = s.host.driver.NewSandbox(); err != nil {
			return nodeFault{err}
		}
	}
	reusableDirectory := s.findReusableDirectory(task)
	s.directory, *reusableDirectory = *reusableDirectory, nil
	if !s.directory.HasFiles(task.spec.Files) {
		s.directory.Remove()
		s.directory, err = s.host.createWorkDirectory(task.spec.Files, task.hasSuccessor)
	}
	return err
}

// findReusableDirectory returns the field that caches task's reusable directory. Input files never leave their grant.
func (s *slot) findReusableDirectory(task *launchTask) **workdir.Directory {
	if len(task.spec.Files) > 0 {
		return &task.queue.reusableDirectory
	}
	return &s.emptyDirectory
}

// releaseTask recycles or removes the sandbox and the work directory, after the process tree has exited.
func (s *slot) releaseTask(task *launchTask) {
	if s.sandbox != nil && !s.sandbox.ResetForReuse() {
		s.sandbox.Close()
		s.sandbox = nil
	}
	if s.directory != nil && (task.hasSuccessor || len(task.spec.Files) == 0) && s.directory.IsUnmodified() {
		*s.findReusableDirectory(task) = s.directory
	} else {
		s.directory.Remove()
	}
	s.directory = nil
}

func (s *slot) releaseHandles() {
	if s.sandbox != nil {
		s.sandbox.Close()
	}
	_ = unix.Close(s.wakeupFD)
}
