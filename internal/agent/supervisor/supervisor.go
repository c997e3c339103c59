//go:build linux

package supervisor

import (
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"corona/internal/agent/driver"
	"corona/internal/agent/logs"
	"corona/model"
)

// processName is the argv[0] that selects the supervisor role, and the name that ps shows.
const processName = "corona-supervisor"

const sweepPeriod = 10 * time.Minute

// Only init is guaranteed to run on the main thread, which package driver reserves for reaping orphans.
func init() {
	if len(os.Args) == 1 && os.Args[0] == watchdogProcessName {
		runWatchdog()
		syscall.Exit(0)
	}
	if len(os.Args) != 2 || os.Args[0] != processName {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0)
	if err := runSupervisor(AgentDirectory(os.Args[1])); err != nil {
		log.Fatal(err)
	}
	syscall.Exit(0)
}

type supervisor struct {
	*hostEnvironment
	outputStore *logs.Store
	syncer      logs.Syncer

	filesMu  sync.Mutex // guards listener and the files that restoreFiles creates
	listener net.Listener

	done chan struct{} // closed when isFinished is set

	mu              sync.Mutex
	settings        *Settings // immutable; replaced at each handshake
	agent           *gobConnection
	isShuttingDown  bool // set by AgentMessage.Shutdown; no further launch is accepted
	isUnreachable   bool // set by shutDownIfUnreachable
	isFinished      bool
	shutdownStarted chan struct{} // closed when isShuttingDown is set
	problem         string        // why no container can start, or empty
	lease

	tasks         map[int64]*launchTask
	queues        map[int64]*grantQueue
	usedResources model.Resources
	usedGPUs      map[string]bool
	stateChanged  *sync.Cond
	idleSlots     []*slot
	// pendingExits maps a queue id to its last task that is in reportExitAfterSync.
	pendingExits map[int64]*launchTask

	eventBuffer
}

// closeInheritedDescriptors closes the descriptors without FD_CLOEXEC, which containers would otherwise inherit.
func closeInheritedDescriptors() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > syscall.Stderr && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	return err
}

func runSupervisor(directory AgentDirectory) error {
	if err := closeInheritedDescriptors(); err != nil {
		return err
	}
	conn, err := net.FileConn(os.Stdin)
	if err != nil {
		return err
	}
	_ = os.Stdin.Close() // net.FileConn duplicated the descriptor
	firstAgent, settings := newGobConnection(conn), &Settings{}
	if err := firstAgent.decoder.Decode(settings); err != nil {
		return err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	s, err := newSupervisor(directory, settings.Fixed)
	if err != nil {
		return errors.Join(err, firstAgent.encoder.Encode(HandshakeResponse{Refusal: err.Error(), NodeFault: IsNodeFault(err)}))
	}
	go s.serveAgent(firstAgent, settings)
	go s.acceptAgents(s.listener)
	go s.monitorLease()
	go s.monitorNode()
	go s.sendEvents()
	go s.sweepOutput()

	for reapTicks := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-reapTicks:
			driver.ReapOrphans()
		case <-signals:
			s.mu.Lock()
			s.applyMessage(AgentMessage{Shutdown: true})
			s.mu.Unlock()
		case <-s.done:
			return s.releaseAllResources()
		}
	}
}

func newSupervisor(directory AgentDirectory, fixedSettings FixedSettings) (*supervisor, error) {
	host, err := openHostEnvironment(directory, fixedSettings)
	if err != nil {
		return nil, err
	}
	_ = os.Remove(directory.getFilePath("socket"))
	listener, err := listenAtSocket(directory)
	if err != nil {
		return nil, errors.Join(err, host.releaseHost(true))
	}
	s := &supervisor{
		hostEnvironment: host, listener: listener, outputStore: logs.NewStore(directory.OutputPath()),
		done: make(chan struct{}), shutdownStarted: make(chan struct{}), flushTimer: time.NewTimer(time.Hour),
		tasks: map[int64]*launchTask{}, pendingExits: map[int64]*launchTask{}, queues: map[int64]*grantQueue{},
		usedGPUs: map[string]bool{}, leaseDeadline: NoLeaseDeadline, leasedTrees: map[*launchTask]driver.Process{},
	}
	s.stateChanged = sync.NewCond(&s.mu)
	return s, nil
}

func (s *supervisor) acceptAgents(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(time.Second)
			continue
		}
		go func() {
			agent, settings := newGobConnection(conn), &Settings{}
			if agent.decoder.Decode(settings) == nil {
				s.serveAgent(agent, settings)
			}
			_ = agent.Close()
		}()
	}
}

// serveAgent applies an agent's messages until it disconnects. If the supervisor is then finished, serveAgent blocks, so that
// the agent sees EOF only when the process exits.
func (s *supervisor) serveAgent(agent *gobConnection, settings *Settings) {
	for isAccepted := s.acceptHandshake(agent, settings); isAccepted; {
		var message AgentMessage
		if agent.decoder.Decode(&message) != nil || !s.applyIfCurrent(agent, message) {
			break
		}
	}
	s.mu.Lock()
	if s.agent == agent {
		s.agent = nil
	}
	isFinished := s.finishIfIdle()
	s.mu.Unlock()
	if isFinished {
		select {}
	}
	_ = agent.Close()
}

func (s *supervisor) acceptHandshake(agent *gobConnection, settings *Settings) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isFinished {
		return false
	}
	if settings.Version != protocolVersion || settings.Fixed != s.fixedSettings {
		_ = agent.encoder.Encode(HandshakeResponse{Refusal: fmt.Sprintf(
			"containers still run under another configuration (protocol version %d, --task-user %q, --limits %q): "+
				"wait for them to exit, or stop them with `kill %d`", protocolVersion, s.fixedSettings.TaskUser, s.fixedSettings.Limits, os.Getpid())})
		return false
	}
	if s.agent != nil {
		_ = s.agent.Close()
	}
	s.agent, s.settings = agent, settings
	s.resendEvents()
	s.stateChanged.Broadcast()
	return agent.encoder.Encode(HandshakeResponse{
		Instance: s.checkpoint.Instance, Taken: s.checkpoint.AckedSerial, Pid: os.Getpid(), Limits: s.driver.String(),
		TaskUser: s.user.name, HidesToken: s.user.credential != nil, MaxContainers: s.maxContainers,
		Revision: currentRevision, WorkRoot: s.checkpoint.WorkRoot,
	}) == nil
}

func (s *supervisor) finishIfIdle() bool {
	if !s.isFinished && len(s.queues) == 0 && len(s.tasks) == 0 && (s.agent == nil || s.isShuttingDown) {
		s.isFinished = true
		close(s.done)
	}
	return s.isFinished
}

func (s *supervisor) releaseAllResources() error {
	s.flushEvents()
	s.filesMu.Lock() // never released
	s.mu.Lock()      // never released
	s.watchdog.stopProcess()
	for _, slot := range s.idleSlots {
		slot.releaseHandles()
	}
	if s.isLockLost() { // the socket and the checkpoint may belong to another supervisor
		s.removeCgroupsAndWorkRoot()
		return nil
	}
	_ = os.Remove(s.directory.getFilePath("socket"))
	return s.releaseHost(!s.isShuttingDown)
}

func (s *supervisor) sweepOutput() {
	var lastSweepAt time.Time
	s.outputStore.MarkAllUnterminated() // the previous supervisor may have been killed
	s.outputStore.TerminateStreams()
	for now := range time.Tick(time.Second) {
		s.outputStore.TerminateStreams()
		s.mu.Lock()
		settings := s.settings
		s.mu.Unlock()
		if settings != nil && (now.Sub(lastSweepAt) > min(sweepPeriod, settings.Output.Age) || s.outputStore.IsSweepDue(settings.Output)) {
			s.outputStore.Sweep(settings.Output, now, s.hasSessionContainer)
			lastSweepAt = now
		}
		s.outputStore.ReclaimSpace(s.measureOutputDeficit())
	}
}

// hasSessionContainer also counts containers whose exit the manager has not acknowledged.
func (s *supervisor) hasSessionContainer(session string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, task := range s.tasks {
		if task.ID.Session == session {
			return true
		}
	}
	for _, exitEvent := range s.checkpoint.UnackedExits {
		if exitEvent.WroteIn == session {
			return true
		}
	}
	return false
}
