//go:build linux

// Package driver starts process trees in sandboxes, enforces their resource limits and enumerates their processes.
//
// It requires a dedicated process whose main thread starts no tree and calls ReapOrphans periodically. Linux reparents orphans
// to that thread, which distinguishes them from the trees' root processes.
package driver

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

type Limits struct {
	CPUs     int64
	MemoryMB int64 // zero means no limit
}

type Driver interface {
	NewSandbox() (Sandbox, error)
	// Cgroups returns the directories that the driver created, for RemoveCgroups after a crash.
	Cgroups() []string
	// String describes how limits are enforced.
	String() string
}

// A Sandbox contains one process tree at a time. It is not safe for concurrent use, except for ListPids after Start.
type Sandbox interface {
	// Start starts the root process in a new session.
	Start(cmd *Command, limits Limits) (Process, error)
	// ListPids returns the live processes of the tree.
	ListPids() []int
	// IsOutOfMemory reports whether the tree has exceeded Limits.MemoryMB.
	IsOutOfMemory() bool
	// ResetForReuse must be called after the tree has exited. It reports whether the sandbox can be reused.
	ResetForReuse() bool
	Close()
}

type Command struct {
	Path  string
	Argv  []string
	Env   []string
	Dir   string
	Files []uintptr
	User  *syscall.Credential // nil means the current user
	// Marker is an entry of Env that no other running tree has.
	Marker string
}

// Process is the root of a tree. Fd is a pidfd, which becomes readable when the process exits.
type Process struct {
	Pid, Fd int
}

// Wait reaps the process and closes its pidfd.
func (p Process) Wait() (status syscall.WaitStatus) {
	for {
		if _, err := syscall.Wait4(p.Pid, &status, 0, nil); !errors.Is(err, syscall.EINTR) {
			_ = unix.Close(p.Fd)
			return status
		}
	}
}

// Signal signals the process group, then every other process in sandbox. Call it before Wait.
func (p Process) Signal(sandbox Sandbox, signal syscall.Signal) {
	_ = syscall.Kill(-p.Pid, signal)
	for _, pid := range sandbox.ListPids() {
		if group, err := syscall.Getpgid(pid); err == nil && group != p.Pid {
			_ = syscall.Kill(pid, signal)
		}
	}
}

// signalProcesses signals each of pids, and reports whether pids is non-empty.
func signalProcesses(pids []int, signal syscall.Signal) bool {
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal)
	}
	return len(pids) > 0
}

func killUntilEmpty(listPids func() []int) {
	for signalProcesses(listPids(), syscall.SIGKILL) {
		time.Sleep(10 * time.Millisecond)
	}
}

func (c *Command) forkAndExec(sys syscall.SysProcAttr) (Process, error) {
	fd := -1
	sys.Setsid, sys.Credential, sys.Pdeathsig, sys.PidFD = true, c.User, syscall.SIGKILL, &fd
	pid, err := syscall.ForkExec(c.Path, c.Argv, &syscall.ProcAttr{Dir: c.Dir, Env: c.Env, Files: c.Files, Sys: &sys})
	return Process{pid, fd}, err
}

type Mode string

// Values of the --limits flag.
const (
	ModeAuto    Mode = "auto" // ModeCgroups if cgroups can be created, otherwise ModeWatch
	ModeCgroups Mode = "cgroups"
	ModeWatch   Mode = "watch"
)

// Open makes this process a child subreaper and returns a driver whose cgroup directories are called name.
func Open(mode Mode, name string) (Driver, error) {
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return nil, fmt.Errorf("the agent needs Linux 5.3 or later: pidfd_open: %w", err)
	}
	_ = unix.Close(fd)
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("prctl PR_SET_CHILD_SUBREAPER: %w", err)
	}
	if mode == ModeWatch {
		return openWatchDriver("--limits watch")
	}
	driver, err := openCgroups(name)
	if err != nil && mode == ModeAuto {
		return openWatchDriver("no cgroups: " + err.Error())
	}
	return driver, err
}
