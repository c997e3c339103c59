//go:build linux

package supervisor

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"corona/internal/agent/driver"
	"corona/internal/agent/workdir"
	"corona/internal/atomicfile"
	"corona/model"
)

// File descriptor budgets, per container and for the supervisor itself.
const (
	descriptorsPerContainer = 20
	reservedDescriptors     = 24
)

// checkpoint is the state that a supervisor persists for its successor, at startup and at a clean exit.
type checkpoint struct {
	// IsCleanExit is true if no container was running and the next three fields are current.
	IsCleanExit  bool `json:"HandedOver"`
	Instance     string
	AckedSerial  int64               `json:"Taken"`
	UnackedExits map[int64]ExitEvent `json:"Ended"` // not yet acknowledged by the manager
	cleanupState
}

// cleanupState identifies the processes and directories to clean up after a crash. It is constant after openHostEnvironment.
type cleanupState struct {
	Cgroups    []string
	WorkRoot   string
	TaskUID    int
	StartTicks int64 `json:"Began"`
}

type hostEnvironment struct {
	directory     AgentDirectory
	fixedSettings FixedSettings
	user          taskUser
	driver        driver.Driver
	maxContainers int64
	devNull       uintptr
	checkpoint    checkpoint
	lockFD        int
	// isCheckpointed is true once this process's checkpoint is durable. No container starts before that.
	isCheckpointed atomic.Bool
	checkpointMu   sync.Mutex
}

func openHostEnvironment(directory AgentDirectory, fixedSettings FixedSettings) (_ *hostEnvironment, err error) {
	host := &hostEnvironment{directory: directory, fixedSettings: fixedSettings}
	if host.user, err = findTaskUser(fixedSettings.TaskUser); err != nil {
		return nil, err
	}
	if err := host.reserveDescriptors(); err != nil {
		return nil, err
	}
	if err := host.recoverCheckpoint(); err != nil {
		return nil, err
	}
	if host.driver, err = driver.Open(cmp.Or(fixedSettings.Limits, driver.ModeAuto), "corona-"+rand.Text()[:10]); err != nil {
		return nil, err
	}
	host.checkpoint.Cgroups, host.checkpoint.TaskUID, host.checkpoint.StartTicks = host.driver.Cgroups(), host.user.uid, driver.ReadStartTicks()
	if host.checkpoint.WorkRoot, err = host.chooseWorkRoot(); err != nil {
		host.removeCgroupsAndWorkRoot()
		return nil, err
	}
	// If the disk is full, the supervisor still serves its agent, and retries both calls before each launch.
	_, _ = host.ensureCheckpoint(), host.ensureWorkRoot()
	return host, nil
}

// ensureCheckpoint replaces the predecessor's checkpoint, from which a successor would repeat this process's launches.
func (h *hostEnvironment) ensureCheckpoint() error {
	if h.isCheckpointed.Load() {
		return nil
	}
	h.checkpointMu.Lock()
	defer h.checkpointMu.Unlock()
	if err := h.writeCheckpoint(checkpoint{cleanupState: h.checkpoint.cleanupState}); err != nil {
		return nodeFault{fmt.Errorf("writing %s: %w", h.directory.getFilePath("json"), StripPath(err))}
	}
	h.isCheckpointed.Store(true)
	return nil
}

// killTrees kills the remaining container processes of a crashed supervisor.
func (c *cleanupState) killTrees() {
	driver.KillMarked(workDirVariable+c.WorkRoot+"/", c.TaskUID, c.StartTicks)
	driver.RemoveCgroups(c.Cgroups)
}

func (h *hostEnvironment) acquireLock(flags int) error {
	fd, err := syscall.Open(h.directory.getFilePath("lock"), syscall.O_RDWR|syscall.O_CREAT|syscall.O_CLOEXEC, 0o600)
	if err == nil {
		if err = syscall.Flock(fd, syscall.LOCK_EX|flags); err != nil {
			_ = syscall.Close(fd)
		}
	}
	if err != nil {
		return fmt.Errorf("locking %s: %w", h.directory.getFilePath("lock"), err)
	}
	if h.lockFD != 0 {
		_ = syscall.Close(h.lockFD)
	}
	h.lockFD = fd
	return nil
}

// isLockLost reports whether the lock file was removed or replaced. It returns false after any other error, such as EIO.
func (h *hostEnvironment) isLockLost() bool {
	var locked, current syscall.Stat_t
	if err := cmp.Or(syscall.Fstat(h.lockFD, &locked), syscall.Stat(h.directory.getFilePath("lock"), &current)); err != nil {
		return errors.Is(err, os.ErrNotExist)
	}
	return locked.Dev != current.Dev || locked.Ino != current.Ino
}

func (h *hostEnvironment) reserveDescriptors() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	h.maxContainers = (int64(min(limit.Cur, 1<<30)) - reservedDescriptors) / descriptorsPerContainer
	if h.maxContainers < 1 {
		return fmt.Errorf("the open file limit of %d is too low: raise it (ulimit -n) to at least %d",
			limit.Cur, reservedDescriptors+descriptorsPerContainer)
	}
	fd, err := syscall.Open(os.DevNull, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	h.devNull = uintptr(fd)
	return err
}

// recoverCheckpoint waits for the previous supervisor to exit, then resumes from its checkpoint or cleans up after its crash.
func (h *hostEnvironment) recoverCheckpoint() error {
	if err := h.acquireLock(0); err != nil {
		return err
	}
	// A missing or corrupt checkpoint starts a new instance, which is always safe.
	if text, err := os.ReadFile(h.directory.getFilePath("json")); err != nil || json.Unmarshal(text, &h.checkpoint) != nil {
		h.checkpoint = checkpoint{}
	}
	if !h.checkpoint.IsCleanExit {
		if h.checkpoint.WorkRoot != "" {
			h.checkpoint.killTrees()
			h.removeCgroupsAndWorkRoot()
		}
		h.checkpoint = checkpoint{Instance: rand.Text(), UnackedExits: map[int64]ExitEvent{}}
	}
	h.checkpoint.IsCleanExit = false
	return nil
}

// chooseWorkRoot falls back to /var/tmp if the task user cannot traverse the agent's directory, for example under /root.
func (h *hostEnvironment) chooseWorkRoot() (string, error) {
	parent, err := filepath.EvalSymlinks(string(h.directory))
	if err != nil {
		return "", err
	}
	if h.user.credential != nil && !isWorldTraversable(parent) {
		parent = "/var/tmp"
	}
	return filepath.Join(parent, "corona-work-"+rand.Text()[:10]), nil
}

// ensureWorkRoot creates the work root if it is missing. It checks the owner, because any user can create that path in /var/tmp.
func (h *hostEnvironment) ensureWorkRoot() error {
	root, mode := h.checkpoint.WorkRoot, os.FileMode(0o700)
	if h.user.credential != nil {
		mode = 0o711
	}
	info, err := os.Lstat(root)
	if errors.Is(err, os.ErrNotExist) {
		if err := cmp.Or(h.directory.CreateDirectories(), os.MkdirAll(root, mode)); err != nil {
			return err
		}
		info, err = os.Lstat(root)
	}
	switch {
	case err != nil:
		return err
	case !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid():
		return fmt.Errorf("%s is not a directory of user %d: remove it", root, os.Geteuid())
	case info.Mode().Perm() != mode:
		return os.Chmod(root, mode)
	}
	return nil
}

func (h *hostEnvironment) createWorkDirectory(files []model.InputFile, isReusable bool) (*workdir.Directory, error) {
	if err := h.ensureWorkRoot(); err != nil {
		return nil, nodeFault{err}
	}
	directory, err := workdir.Create(h.checkpoint.WorkRoot, h.user.uid)
	if err != nil {
		return nil, nodeFault{err}
	}
	if err := directory.InstallFiles(h.directory.CachePath(), files, h.user.credential); err != nil {
		if directory.IsMissing() {
			err = nodeFault{err}
		}
		directory.Remove()
		return nil, err
	}
	if isReusable && len(files) > 0 {
		directory.RecordFingerprints()
	}
	return directory, nil
}

func isWorldTraversable(directory string) bool {
	info, err := os.Stat(directory)
	return err == nil && info.Mode()&0o001 != 0 && (directory == "/" || isWorldTraversable(filepath.Dir(directory)))
}

func (h *hostEnvironment) writeCheckpoint(state checkpoint) error {
	text, err := json.Marshal(state)
	if err != nil {
		return err
	}
	if err := atomicfile.WriteFile(h.directory.getFilePath("json"), text); err != nil {
		return err
	}
	// The directory entries must be durable too: a stale checkpoint after a power failure could run a container twice.
	return atomicfile.SyncPath(string(h.directory))
}

func (h *hostEnvironment) removeCgroupsAndWorkRoot() {
	driver.RemoveCgroups(h.checkpoint.Cgroups)
	workdir.RemoveTree(h.checkpoint.WorkRoot)
}

// releaseHost cleans up, and writes the final checkpoint if isResumable or removes it otherwise. No container may be running.
func (h *hostEnvironment) releaseHost(isResumable bool) error {
	h.checkpointMu.Lock() // never released: no later checkpoint may replace this one
	h.removeCgroupsAndWorkRoot()
	if !isResumable {
		return os.Remove(h.directory.getFilePath("json"))
	}
	h.checkpoint.IsCleanExit = true
	return h.writeCheckpoint(h.checkpoint)
}

type taskUser struct {
	name, homeDirectory string
	uid                 int
	credential          *syscall.Credential // nil for the supervisor's user
}

func findTaskUser(name string) (taskUser, error) {
	if name == "" && os.Geteuid() != 0 {
		currentUser := taskUser{name: strconv.Itoa(os.Geteuid()), uid: os.Geteuid()}
		if account, err := user.LookupId(currentUser.name); err == nil { // the uid may have no passwd entry
			currentUser.name, currentUser.homeDirectory = account.Username, account.HomeDir
		}
		return currentUser, nil
	}
	account, err := user.Lookup(cmp.Or(name, "nobody"))
	if err != nil {
		return taskUser{}, fmt.Errorf("looking up --task-user %q: %w", cmp.Or(name, "nobody"), err)
	}
	selectedUser := taskUser{name: account.Username, uid: int(parseAccountID(account.Uid))}
	switch {
	case selectedUser.uid == os.Geteuid():
		selectedUser.homeDirectory = account.HomeDir
	case os.Geteuid() != 0:
		return selectedUser, fmt.Errorf("--task-user %q requires root, but the agent runs as uid %d", name, os.Geteuid())
	default:
		selectedUser.credential = &syscall.Credential{Uid: parseAccountID(account.Uid), Gid: parseAccountID(account.Gid)}
		groups, _ := account.GroupIds()
		for _, group := range groups {
			selectedUser.credential.Groups = append(selectedUser.credential.Groups, parseAccountID(group))
		}
	}
	return selectedUser, nil
}

// parseAccountID parses a uid or gid from package user, which is always numeric on Linux.
func parseAccountID(text string) uint32 {
	id, _ := strconv.ParseUint(text, 10, 32)
	return uint32(id)
}
