//go:build linux

package driver

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// watchDriver finds process trees through /proc. It cannot limit CPU, and measures memory only in IsOutOfMemory.
type watchDriver struct {
	reason      string
	orphansFile *controlFile

	mu        sync.Mutex
	sandboxes map[*watchSandbox]struct{} // the sandboxes in use
}

func openWatchDriver(reason string) (Driver, error) {
	orphans, err := openControlFile(formatProcPath(selfPid, "task/"+strconv.Itoa(selfPid)+"/children"), syscall.O_RDONLY)
	if err != nil {
		return nil, fmt.Errorf("without cgroups the agent needs a kernel with CONFIG_PROC_CHILDREN: %w", err)
	}
	return &watchDriver{reason: reason, orphansFile: orphans, sandboxes: map[*watchSandbox]struct{}{}}, nil
}

func (w *watchDriver) NewSandbox() (Sandbox, error) { return &watchSandbox{watchDriver: w}, nil }
func (w *watchDriver) Cgroups() []string            { return nil }
func (w *watchDriver) String() string {
	return "memory is watched and CPU is not limited (" + w.reason + ")"
}

// watchSandbox is the Sandbox of watchDriver. Writes to its fields are guarded by watchDriver.mu.
type watchSandbox struct {
	*watchDriver
	rootPid           int // also the tree's session id
	environmentMarker string
	startTicks        int64
	memoryMB          int64
	knownPids         map[int]int64 // start ticks by pid, as of the last ListPids
}

// clockTick is 1/USER_HZ, which is the same on every architecture that Go supports.
const clockTick = 10 * time.Millisecond

func (s *watchSandbox) Start(cmd *Command, limits Limits) (Process, error) {
	s.mu.Lock()
	s.rootPid, s.environmentMarker, s.startTicks, s.memoryMB, s.knownPids = 0, cmd.Marker, int64(ReadBootClock()/clockTick), limits.MemoryMB, nil
	s.sandboxes[s] = struct{}{}
	s.mu.Unlock()

	process, err := cmd.forkAndExec(syscall.SysProcAttr{})

	s.mu.Lock()
	defer s.mu.Unlock()
	s.rootPid = process.Pid
	return process, err
}

func (s *watchSandbox) ListPids() []int {
	var pids []int
	if isChildProcess(s.rootPid) {
		pids = appendTree(pids, s.rootPid)
	}
	// The children of an orphan that exits during the scan are reparented to this process, so repeat until no new orphan appears.
	for visitedPids := map[int]bool{}; ; {
		newOrphans := slices.DeleteFunc(s.listOrphans(), func(pid int) bool { return visitedPids[pid] })
		for _, pid := range newOrphans {
			visitedPids[pid] = true
			if s.isOwnerOf(pid) {
				pids = appendTree(pids, pid)
			}
		}
		if len(newOrphans) == 0 || len(pids) > 0 {
			break
		}
	}
	s.recordPids(pids)
	return pids
}

func isChildProcess(pid int) bool {
	var info unix.Siginfo
	return pid > 0 && unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil
}

func (w *watchDriver) listOrphans() []int {
	reapMu.Lock()
	defer reapMu.Unlock()
	return parsePids(w.orphansFile.readAll())
}

func (s *watchSandbox) recordPids(pids []int) {
	knownPids := make(map[int]int64, len(pids))
	for _, pid := range pids {
		knownPids[pid] = readProcessStatus(pid).startTicks
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.knownPids = knownPids
}

// isOwnerOf reports whether the orphan pid belongs to this sandbox. An orphan that matches no tree's session, marker or known
// pids belongs to the last remaining tree that started before it.
func (s *watchSandbox) isOwnerOf(pid int) bool {
	status := readProcessStatus(pid)
	if !status.isAlive {
		return false
	}
	env := readEnvironment(pid)
	s.mu.Lock()
	defer s.mu.Unlock()
	isAmbiguous := false
	for sandbox := range s.sandboxes {
		if status.sessionID == sandbox.rootPid || sandbox.knownPids[pid] == status.startTicks || slices.Contains(env, sandbox.environmentMarker) {
			return sandbox == s
		}
		isAmbiguous = isAmbiguous || sandbox != s && sandbox.startTicks <= status.startTicks
	}
	return !isAmbiguous
}

// IsOutOfMemory counts anonymous, shared and swapped memory. RSS is cheap to read but counts a shared page once per process, so
// it only decides whether to read the exact, expensive PSS.
func (s *watchSandbox) IsOutOfMemory() bool {
	pids := s.ListPids()
	isOverLimit := func(file string, keys ...string) bool {
		var totalKiB int64
		for _, pid := range pids {
			text := readControlFile(formatProcPath(pid, file))
			for _, key := range keys {
				totalKiB += parseKeyedInt(text, key)
			}
		}
		return totalKiB > s.memoryMB<<10
	}
	return s.memoryMB > 0 && isOverLimit("status", "RssAnon:", "RssShmem:", "VmSwap:") &&
		isOverLimit("smaps_rollup", "Pss_Anon:", "Pss_Shmem:", "SwapPss:")
}

func (s *watchSandbox) ResetForReuse() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sandboxes, s)
	return true
}

func (s *watchSandbox) Close() {}
