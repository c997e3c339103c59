//go:build linux

package driver

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// reapMu excludes ReapOrphans during a read of /proc/self/task/PID/children, which would otherwise skip a pid.
var reapMu sync.Mutex

// ReapOrphans reaps the orphans that have exited. It must run on the main thread.
func ReapOrphans() {
	reapMu.Lock()
	defer reapMu.Unlock()
	for {
		if pid, _ := syscall.Wait4(-1, nil, syscall.WNOHANG|syscall.WNOTHREAD, nil); pid <= 0 {
			return
		}
	}
}

func formatProcPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// parsePids omits this process, because v1Sandbox.Start temporarily moves a thread into the cgroup.
func parsePids(text []byte) []int {
	var pids []int
	for field := range bytes.FieldsSeq(text) {
		if pid, err := strconv.Atoi(string(field)); err == nil && pid > 0 && pid != selfPid {
			pids = append(pids, pid)
		}
	}
	return pids
}

var selfPid = os.Getpid()

// processStatus is the subset of /proc/PID/stat that the drivers use. It is zero for a process that does not exist.
type processStatus struct {
	isAlive    bool
	sessionID  int
	startTicks int64 // in clock ticks since boot
}

func readProcessStatus(pid int) processStatus {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return processStatus{}
	}
	status, err := process.Stat()
	// A zombie thread group leader can still have running threads.
	isAlive := err == nil && (status.State != "Z" && status.State != "X" || status.NumThreads > 1)
	return processStatus{isAlive, status.Session, int64(status.Starttime)}
}

func listChildren(pid int) []int {
	childrenFiles, _ := filepath.Glob(formatProcPath(pid, "task/*/children"))
	var pids []int
	for _, path := range childrenFiles {
		pids = append(pids, parsePids(readControlFile(path))...)
	}
	return pids
}

func readEnvironment(pid int) []string {
	text, _ := os.ReadFile(formatProcPath(pid, "environ"))
	return strings.Split(string(text), "\x00")
}

// parseKeyedInt returns the integer that follows key at the start of a line, or zero.
func parseKeyedInt(text []byte, key string) int64 {
	for line := range bytes.Lines(text) {
		if fields := bytes.Fields(line); len(fields) > 1 && string(fields[0]) == key {
			return parseInt(fields[1])
		}
	}
	return 0
}

// ReadBootClock returns CLOCK_BOOTTIME, which all processes share and which advances while the machine is suspended.
func ReadBootClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return time.Duration(now.Nano())
}

// ReadStartTicks returns this process's start time in clock ticks since boot, for KillMarked.
func ReadStartTicks() int64 { return readProcessStatus(selfPid).startTicks }

// KillMarked kills the process trees of a crashed supervisor: those owned by uid, started at or after minStartTicks, with an
// environment entry that begins with prefix. It uses no stored pids, because the kernel may have reused them.
func KillMarked(prefix string, uid int, minStartTicks int64) {
	hasMarker := func(entry string) bool { return strings.HasPrefix(entry, prefix) }
	killUntilEmpty(func() (pids []int) {
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			var owner syscall.Stat_t
			if err != nil || pid == selfPid || syscall.Stat(formatProcPath(pid, ""), &owner) != nil || int(owner.Uid) != uid {
				continue
			}
			if status := readProcessStatus(pid); status.isAlive && status.startTicks >= minStartTicks && slices.ContainsFunc(readEnvironment(pid), hasMarker) {
				pids = appendTree(pids, pid)
			}
		}
		return pids
	})
}

// appendTree appends pid and its descendants, if they are alive.
func appendTree(pids []int, pid int) []int {
	if !readProcessStatus(pid).isAlive {
		return pids
	}
	pids = append(pids, pid)
	for _, child := range listChildren(pid) {
		pids = appendTree(pids, child)
	}
	return pids
}

// controlFile is a procfs or cgroup file that stays open because every launch uses it.
type controlFile struct {
	fd   int
	path string
}

func openControlFile(path string, flag int) (*controlFile, error) {
	fd, err := syscall.Open(path, flag|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return &controlFile{fd, path}, nil
}

func (c *controlFile) readAll() []byte {
	var text []byte
	var buffer [1024]byte
	for {
		n, _ := syscall.Pread(c.fd, buffer[:], int64(len(text)))
		if n <= 0 {
			return text
		}
		text = append(text, buffer[:n]...)
	}
}

func (c *controlFile) writeString(text string) error {
	if _, err := syscall.Write(c.fd, []byte(text)); err != nil {
		return &os.PathError{Op: "write", Path: c.path, Err: err}
	}
	return nil
}

func (c *controlFile) close() {
	if c != nil {
		_ = syscall.Close(c.fd)
	}
}

// readControlFile bypasses package os, which would try to register the file with the runtime poller.
func readControlFile(path string) []byte {
	file, err := openControlFile(path, syscall.O_RDONLY)
	if err != nil {
		return nil
	}
	defer file.close()
	return file.readAll()
}

func writeControlFile(path, text string) error {
	file, err := openControlFile(path, syscall.O_WRONLY)
	if err != nil {
		return err
	}
	defer file.close()
	return file.writeString(text)
}
