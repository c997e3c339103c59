//go:build linux

package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"corona/gen-go/agents"
	"corona/internal/agent/filecache"
	"corona/internal/agent/supervisor"
	"corona/internal/atomicfile"
	"corona/internal/retry"
	"corona/model"
)

const retryDelay = 250 * time.Millisecond

type agent struct {
	Options
	directory    supervisor.AgentDirectory
	registration model.AgentRegistration
	cache        *filecache.Cache
	health       *healthMonitor
	httpClient   *http.Client // for InputFile.URL; it sends no token
	// leaseNanos is the last CommandBatch.Lease in nanoseconds, or zero.
	leaseNanos atomic.Int64
}

// Run runs the agent until ctx is done. It retries while the manager is unreachable or rejects the registration, and returns an
// error only if the token is rejected or the machine cannot run containers.
func Run(ctx context.Context, options Options) error {
	if err := options.applyDefaults(); err != nil {
		return err
	}
	a := &agent{Options: options, directory: supervisor.AgentDirectory(options.Dir), httpClient: newDownloadClient()}
	a.registration = model.AgentRegistration{
		Name: a.Name, Instance: "placeholder", Host: a.Host, DirectoryID: "placeholder",
		Capacity: a.buildSettings().Capacity, Labels: a.Labels, FirstPort: a.FirstPort, LastPort: a.LastPort,
	}
	if err := a.registration.Validate(); err != nil {
		return err
	}
	var lock *os.File
	err := a.retryNodeFaults(ctx, func() (err error) {
		lock, err = a.lockDirectory()
		return err
	})
	if err != nil || lock == nil {
		return err
	}
	defer lock.Close()
	defer a.httpClient.CloseIdleConnections()
	err = a.retryNodeFaults(ctx, func() error {
		storedID, err := a.readDirectoryID()
		if err == nil {
			a.registration.DirectoryID = cmp.Or(storedID, rand.Text()) // the next successful health probe stores a new id
			a.cache, err = filecache.Open(a.directory.CachePath(), limitByDiskSize(a.CacheMB<<20, a.directory.CachePath()), a.downloadFile)
		}
		return err
	})
	if err != nil || ctx.Err() != nil {
		return err
	}
	a.health = newHealthMonitor(a)
	var monitoring sync.WaitGroup
	defer monitoring.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	monitoring.Go(func() { a.health.runProbes(ctx) })
	return a.runSupervisors(ctx)
}

// runSupervisors runs one session per supervisor process. Between sessions, the agent's registration can expire.
func (a *agent) runSupervisors(ctx context.Context) error {
	for lastErrorText := ""; ctx.Err() == nil; _ = retry.Sleep(ctx, retryDelay) {
		_ = a.directory.CreateDirectories() // a failure surfaces as an error from Connect
		supervisorClient, err := supervisor.Connect(ctx, a.directory, a.buildSettings())
		if _, isRejected := errors.AsType[*supervisor.RejectionError](err); isRejected {
			return err
		} else if err != nil {
			if ctx.Err() == nil && err.Error() != lastErrorText {
				a.Log.Error().Err(err).Msg("cannot connect to a supervisor; retrying")
			}
			lastErrorText = err.Error()
			continue
		}
		lastErrorText = ""
		err = newSupervisorSession(a, supervisorClient).runSession(ctx)
		if ctx.Err() == nil && !errors.Is(err, errSupervisorExited) && !errors.Is(err, errRegistrationExpired) && !errors.Is(err, errSupervisorOutdated) {
			return err
		}
	}
	return nil
}

// retryNodeFaults repeats step while it fails with a node fault. It returns nil if ctx ends first.
func (a *agent) retryNodeFaults(ctx context.Context, step func() error) error {
	for isLogged := false; ctx.Err() == nil; isLogged = true {
		err := step()
		if !supervisor.IsNodeFault(err) {
			return err
		}
		if !isLogged {
			a.Log.Error().Err(err).Msg("cannot use --work-dir; retrying")
		}
		_ = retry.Sleep(ctx, time.Second)
	}
	return nil
}

func (a *agent) newManagerClient() agents.Agents {
	return agents.NewAgentsClient(a.Conn.NewThriftClient(agents.AGENTS_PATH))
}

// lockDirectory creates Dir, checks its owner and mode, and locks it against other agents until the returned file is closed.
func (a *agent) lockDirectory() (*os.File, error) {
	if err := a.directory.CreateDirectories(); err != nil {
		return nil, fmt.Errorf("creating --work-dir %s: %w", a.Dir, err)
	}
	for path, forbiddenBits := range map[string]fs.FileMode{a.Dir: 0o002, a.directory.PrivatePath(): 0o077} {
		if info, err := os.Stat(path); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || info.Mode()&forbiddenBits != 0 {
			return nil, fmt.Errorf("%s must be owned by uid %d and not open to others (mode bits %#o): choose another --work-dir", path, os.Geteuid(), forbiddenBits)
		}
	}
	lock, err := os.OpenFile(filepath.Join(a.directory.PrivatePath(), "agent.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = lock.Close()
		return nil, fmt.Errorf("another agent is using %s: choose a different --work-dir and --name (%s)", a.Dir, err.Error())
	}
	return lock, nil
}

func (a *agent) getIDPath() string { return filepath.Join(a.directory.PrivatePath(), "id") }

func (a *agent) readDirectoryID() (string, error) {
	content, err := os.ReadFile(a.getIDPath())
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.Trim(string(content), "\x00\n"), err
}

// restoreWorkDirectory recreates the directories and the id file where they are missing.
func (a *agent) restoreWorkDirectory() error {
	if err := a.directory.CreateDirectories(); err != nil {
		return err
	}
	if id, err := a.readDirectoryID(); id != "" || err != nil {
		return err
	}
	return atomicfile.WriteFile(a.getIDPath(), []byte(a.registration.DirectoryID+"\n"))
}
