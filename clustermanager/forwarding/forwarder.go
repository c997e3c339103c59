// Package forwarding delivers opaque calls and HTTP requests from any member of a group to its leader. It retries
// them across a failover with the same call ID, so that the leader can deduplicate them.
package forwarding

import (
	"context"
	"crypto/rand"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"corona/internal/retry"
)

const (
	// Members of different releases negotiate these protocol names.
	rpcProtocol  = "corona-calls"
	httpProtocol = "corona-http"

	initialRetryDelay = 2 * time.Millisecond
	maxRetryDelay     = 200 * time.Millisecond
	localTermTimeout  = time.Second // see waitForLocalTerm
)

// Network provides mutually authenticated connections between members.
type Network interface {
	// Listen returns a listener for the connections that are dialled with protocol.
	Listen(protocol string) net.Listener
	// Dial fails unless the member at address listens for protocol.
	Dial(ctx context.Context, address, protocol string) (net.Conn, error)
}

// Leader is the destination of forwarded requests. The zero value means that no leader is known.
type Leader struct {
	Name        string
	LocalTerm   context.Context // set only if this member is the leader; cancelled when its term ends
	ID, Address string          // set only if another member is the leader
}

// Forwarder sends requests to the leader, and serves those that other members send.
type Forwarder struct {
	ctx     context.Context
	network Network
	log     zerolog.Logger
	workers sync.WaitGroup

	route             atomic.Pointer[route]
	handlers          sync.Map     // service name to RawHandler
	bufferedBodyBytes atomic.Int64 // limited by bodyBudgetBytes

	callIDPrefix string
	callCount    atomic.Uint64
}

// New returns a Forwarder that runs until ctx is cancelled. Requests wait until SetLeader provides a leader.
func New(ctx context.Context, network Network, log zerolog.Logger) *Forwarder {
	f := &Forwarder{ctx: ctx, network: network, log: log, callIDPrefix: rand.Text()[:10]}
	f.route.Store(f.newRoute(Leader{}))
	listener := network.Listen(rpcProtocol)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	f.workers.Go(func() { f.serveRPC(listener) })
	return f
}

// WaitForShutdown blocks until the context passed to New is cancelled and all server goroutines have exited.
func (f *Forwarder) WaitForShutdown() { f.workers.Wait() }

// route is the immutable forwarding state for one Leader.
type route struct {
	Leader
	client *leaderClient // nil unless another member is the leader

	ctx      context.Context // its cancellation aborts the requests in flight, whose outcome is then unknown
	cancel   context.CancelFunc
	replaced chan struct{} // closed by the next SetLeader
}

func (f *Forwarder) newRoute(leader Leader) *route {
	next := &route{Leader: leader, replaced: make(chan struct{})}
	if leader.LocalTerm != nil {
		// A child context is cancelled later than its parent, so a request that the term's end failed could miss its retry.
		next.ctx, next.cancel = leader.LocalTerm, func() {}
		return next
	}
	next.ctx, next.cancel = context.WithCancel(f.ctx)
	if leader.ID != "" {
		next.client = newLeaderClient(next.ctx, f.network, leader.Address)
	}
	return next
}

func (r *route) isUsable() bool { return (r.LocalTerm != nil || r.client != nil) && r.ctx.Err() == nil }

// SetLeader redirects new and in-flight requests to leader, and reports whether that differs from the previous
// leader. It is not safe for concurrent calls.
func (f *Forwarder) SetLeader(leader Leader) bool {
	previous := f.route.Load()
	if previous.Leader == leader {
		return false
	}
	f.route.Store(f.newRoute(leader))
	previous.cancel()
	close(previous.replaced)
	return true
}

// Leader returns the name of the member that requests are forwarded to. It is empty during an election.
func (f *Forwarder) Leader() string { return f.route.Load().Name }

// retryOnLeader calls attempt with the current route until it returns true. It returns false if ctx is cancelled, or
// once timeout has elapsed since the first failure.
func (f *Forwarder) retryOnLeader(ctx context.Context, timeout time.Duration, attempt func(*route) bool) bool {
	var timedOut <-chan time.Time
	var backoff *retry.Backoff // allocated at the first failure of each route
	for {
		current := f.route.Load()
		var retryDue <-chan time.Time
		if current.isUsable() {
			if attempt(current) {
				return true
			}
			if backoff == nil {
				backoff = retry.NewBackoff(initialRetryDelay, maxRetryDelay)
			}
			retryDue = time.After(backoff.NextDelay())
		}
		if timedOut == nil {
			timedOut = time.After(timeout)
		}
		select {
		case <-current.replaced:
			backoff = nil
		case <-retryDue:
		case <-timedOut:
			return false
		case <-ctx.Done():
			return false
		case <-f.ctx.Done():
			return false
		}
	}
}

// waitForLocalTerm returns this member's term, or nil if it is not the leader: a request is never forwarded twice.
// It waits during an election, because followers learn of a new leader before its term begins.
func (f *Forwarder) waitForLocalTerm(ctx context.Context) (term context.Context) {
	f.retryOnLeader(ctx, localTermTimeout, func(r *route) bool {
		term = r.LocalTerm
		return true
	})
	return term
}

func (f *Forwarder) newCallID() string {
	var id [24]byte
	return string(strconv.AppendUint(append(id[:0], f.callIDPrefix...), f.callCount.Add(1), 36))
}
