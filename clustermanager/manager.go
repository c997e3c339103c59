// Package clustermanager runs the event loop that owns the cluster state, and authorizes and executes commands on it.
package clustermanager

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"corona/clustermanager/outputrelay"
	"corona/clustermanager/state"
	"corona/clustermanager/store"
	"corona/clustermanager/topology"
	"corona/conf"
	"corona/internal/auth"
	"corona/nodes"
	"corona/notifier"
)

type Options struct {
	Config conf.Config
	Secret *auth.Secret // required for tokens and applications
	Dialer notifier.Dialer
	Proxy  ProxyJobTracker // may be nil
	Log    zerolog.Logger
	// Replicated is set if another server can become the leader at any time.
	Replicated     bool
	OnBecomeLeader func() // optional; runs on the event loop at the start of each term, and must not block
}

// Manager is the cluster manager, and implements store.Replica. Its methods are safe for concurrent use. Commands
// return only after the state that they wrote or read is durable.
type Manager struct {
	config         conf.Config
	secret         *auth.Secret
	proxy          ProxyJobTracker
	onBecomeLeader func()
	log            zerolog.Logger
	rackResolver   *topology.Resolver
	notifier       *notifier.Notifier
	startedAt      time.Time
	isReplicated   bool

	commandQueue chan *command
	// releaseQueue is separate because releases dominate the load of a full cluster. Behind a backlog of releases, a
	// request would miss the slots of its fair share, and callbacks would be delayed.
	releaseQueue chan *command

	commandPool     sync.Pool
	enqueueMu       sync.RWMutex // read-locked while enqueuing, so that Close can close commandQueue
	closed          bool
	ctx             context.Context // cancelled by Close
	cancel          context.CancelFunc
	stopped         chan struct{}
	backgroundTasks sync.WaitGroup
	planMu          sync.Mutex
	relay           outputrelay.Relay

	recordVersion atomic.Int64 // mirrors the state's record version for other goroutines

	leaderStatus atomic.Pointer[leaderStatus]
	loop         loop // accessed only by the event loop goroutine
}

// leaderStatus is an immutable view of the event loop's role, published for other goroutines.
type leaderStatus struct {
	term     store.Term // nil on a follower
	nodes    *nodes.Table
	keyring  *state.Keyring
	safeMode bool
	replaced chan struct{} // closed when a newer leaderStatus is published
}

// New starts a Manager with empty state. It rejects commands until BecomeLeader is called.
func New(options Options) *Manager {
	const queueCapacity = 8192
	m := &Manager{
		config: options.Config, secret: options.Secret, proxy: options.Proxy, onBecomeLeader: options.OnBecomeLeader, log: options.Log,
		startedAt: time.Now(), isReplicated: options.Replicated,
		rackResolver: topology.New(options.Config.Topology), notifier: notifier.New(options.Config.Notifier, options.Dialer),
		commandQueue: make(chan *command, queueCapacity), releaseQueue: make(chan *command, queueCapacity), stopped: make(chan struct{}),
	}
	m.commandPool.New = func() any { return &command{done: make(chan struct{}, 1)} }
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.loop = loop{Manager: m, state: state.New(m.config), stateReplaced: make(chan struct{})}
	m.leaderStatus.Store(&leaderStatus{replaced: make(chan struct{})})
	m.loop.publishRecordVersion()
	go m.loop.run()
	return m
}

// Close stops the manager. Close its store first.
func (m *Manager) Close() {
	m.cancel()
	m.enqueueMu.Lock()
	if !m.closed {
		m.closed = true
		close(m.commandQueue)
	}
	m.enqueueMu.Unlock()
	<-m.stopped
	m.notifier.Wait()
	m.backgroundTasks.Wait()
}

// IsLeader reports whether the manager has an active term and accepts commands.
func (m *Manager) IsLeader() bool { return m.leaderStatus.Load().term != nil }

// getNowMillis returns epoch milliseconds from a monotonic clock, so that a wall clock change triggers no timeouts.
func (m *Manager) getNowMillis() int64 { return m.startedAt.Add(time.Since(m.startedAt)).UnixMilli() }
