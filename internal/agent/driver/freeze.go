//go:build linux

package driver

import (
	"bytes"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// freezer is a Sandbox whose cgroup can suspend its processes without a signal.
type freezer interface{ setFrozen(frozen bool) error }

// Freeze suspends the process tree, which SIGKILL can still terminate. A repeated call stops processes that received SIGCONT.
func (p Process) Freeze(sandbox Sandbox) {
	if cgroup, ok := sandbox.(freezer); ok && cgroup.setFrozen(true) == nil {
		return
	}
	_ = syscall.Kill(-p.Pid, syscall.SIGSTOP)
	// A process can fork between the listing and its signal, so repeat until the list has no new process.
	stoppedPids := map[int]bool{}
	for previousCount := -1; len(stoppedPids) > previousCount; {
		previousCount = len(stoppedPids)
		for _, pid := range sandbox.ListPids() {
			if !stoppedPids[pid] {
				stoppedPids[pid] = true
				_ = syscall.Kill(pid, syscall.SIGSTOP)
			}
		}
	}
}

// Thaw reverses Freeze. Call it before Wait.
func (p Process) Thaw(sandbox Sandbox) {
	if cgroup, ok := sandbox.(freezer); !ok || cgroup.setFrozen(false) != nil {
		p.Signal(sandbox, syscall.SIGCONT)
	}
}

// HasSIGTERMHandler reports whether the process catches SIGTERM. Call it before Wait. A process that also catches SIGSEGV is
// excluded: the Go and Java runtimes catch both, and by default still exit with SIGTERM's status.
func (p Process) HasSIGTERMHandler() bool {
	_, remainder, _ := bytes.Cut(readControlFile(formatProcPath(p.Pid, "status")), []byte("SigCgt:"))
	field, _, _ := bytes.Cut(remainder, []byte("\n"))
	mask, _ := strconv.ParseUint(string(bytes.TrimSpace(field)), 16, 64)
	return mask&(1<<(syscall.SIGTERM-1)) != 0 && mask&(1<<(syscall.SIGSEGV-1)) == 0
}

// KillTree kills rootPid and its descendants, except the caller. The root is stopped first and killed last, so that it cannot
// report a child's exit and remains the subreaper of the orphans.
func KillTree(rootPid int) {
	const maxPasses = 20 // a process in uninterruptible sleep stays listed
	_ = syscall.Kill(rootPid, syscall.SIGSTOP)
	for range maxPasses {
		if !signalProcesses(slices.DeleteFunc(appendTree(nil, rootPid), func(pid int) bool { return pid == rootPid }), syscall.SIGKILL) {
			break
		}
		time.Sleep(5 * time.Millisecond)
	}
	_ = syscall.Kill(rootPid, syscall.SIGKILL)
}
