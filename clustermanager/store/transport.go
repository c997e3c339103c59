package store

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"corona/clustermanager/store/disklog"
)

const (
	// maxBatchBytes bounds the entries of one AppendEntries RPC. A larger entry is sent alone.
	maxBatchBytes  = 1 << 20
	maxIdleConns   = 2 // per member: one for heartbeats, one for entries
	resendDelay    = 20 * time.Millisecond
	contactTimeout = time.Second
)

var (
	errDiskStalled = errors.New("a disk write on this member exceeded the stall timeout")
	errNotFollower = errors.New("not yet a follower in the heartbeat's term")
)

// Network provides mutually authenticated connections between members.
type Network interface {
	// Listen returns a listener for the connections that are dialled with protocol.
	Listen(protocol string) net.Listener
	// Dial fails unless the member at address listens for protocol.
	Dial(ctx context.Context, address, protocol string) (net.Conn, error)
}

// getRaftProtocol includes m.ID, so a connection reaches only that data directory. A wiped member, which has lost its
// votes and entries, is therefore unreachable until it is added again, as is a member of another group.
func getRaftProtocol(m Member) string { return "corona-raft/" + m.ID }

// streamLayer implements raft.StreamLayer. Closing it closes its connections too.
type streamLayer struct {
	net.Listener
	self    Member
	network Network
	ctx     context.Context
	cancel  context.CancelFunc
	peers   sync.Map // raft.ServerAddress to *peerActivity
}

func (s *streamLayer) Addr() net.Addr  { return s }
func (s *streamLayer) Network() string { return "corona" }
func (s *streamLayer) String() string  { return string(s.self.getRaftAddress()) }

func (s *streamLayer) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &inboundConn{Conn: s.trackConnection(conn)}, nil
}

func (s *streamLayer) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.ctx, progressTimeout)
	defer cancel()
	target := parseRaftAddress(address)
	conn, err := s.network.Dial(ctx, target.Address, getRaftProtocol(target))
	if err != nil {
		return nil, err
	}
	peer, _ := s.peers.LoadOrStore(address, &peerActivity{})
	return newOutboundConn(s.trackConnection(conn), peer.(*peerActivity)), nil
}

func (s *streamLayer) trackConnection(conn net.Conn) net.Conn {
	return &trackedConn{conn, context.AfterFunc(s.ctx, func() { _ = conn.Close() })}
}

func (s *streamLayer) Close() error {
	s.cancel()
	return s.Listener.Close()
}

type trackedConn struct {
	net.Conn
	stopTracking func() bool
}

func (c *trackedConn) Close() error {
	c.stopTracking()
	return c.Conn.Close()
}

// transport adds batch limits, retries and disk stall detection to raft.NetworkTransport.
type transport struct {
	*raft.NetworkTransport
	disk              *disklog.Log
	writeStallTimeout time.Duration
	raft              atomic.Pointer[raft.Raft] // nil until raft.NewRaft returns

	mu        sync.Mutex
	followers map[raft.ServerID]followerProgress
}

// followerProgress is the leader's record of a follower's last AppendEntries response.
type followerProgress struct {
	lastContactAt time.Time
	matchIndex    uint64 // the follower's log matches the leader's up to this index
}

func newTransport(self Member, network Network, disk *disklog.Log, writeStallTimeout time.Duration, log hclog.Logger) *transport {
	ctx, cancel := context.WithCancel(context.Background())
	return &transport{
		disk: disk, writeStallTimeout: writeStallTimeout, followers: map[raft.ServerID]followerProgress{},
		NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream: &streamLayer{
				Listener: network.Listen(getRaftProtocol(self)), self: self, network: network, ctx: ctx, cancel: cancel,
			},
			MaxPool: maxIdleConns,
			// Pipelining is off, so entries accumulate during an RPC and every RPC passes through AppendEntries.
			MaxRPCsInFlight:         1,
			Timeout:                 0, // the stream's connections have progress-based timeouts
			Logger:                  log,
			MsgpackUseNewTimeFormat: true,
		}),
	}
}

func (t *transport) isDiskStalled() bool { return t.disk.PendingWriteDuration() > t.writeStallTimeout }

// AppendEntries sends request in batches of at most maxBatchBytes, as Raft bounds only the entry count. So a
// connection failure on a slow link repeats one batch, and the follower's writes stay short.
func (t *transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	remaining := *request
	for {
		batch := remaining
		batch.Entries = remaining.Entries[:countBatchEntries(remaining.Entries)]
		if len(batch.Entries) == len(remaining.Entries) {
			return t.sendBatch(id, target, &batch, response)
		}
		last := batch.Entries[len(batch.Entries)-1]
		// The follower's entries after last are not yet known to match the leader's.
		batch.LeaderCommitIndex = min(batch.LeaderCommitIndex, last.Index)
		if err := t.sendBatch(id, target, &batch, response); err != nil || !response.Success {
			return err
		}
		remaining.PrevLogEntry, remaining.PrevLogTerm, remaining.Entries = last.Index, last.Term, remaining.Entries[len(batch.Entries):]
	}
}

// countBatchEntries returns the length of the longest prefix within maxBatchBytes, which includes the first entry.
func countBatchEntries(entries []*raft.Log) int {
	byteCount := 0
	for i, entry := range entries {
		byteCount += len(entry.Data)
		if byteCount > maxBatchBytes && i > 0 {
			return i
		}
	}
	return len(entries)
}

// sendBatch sends nothing during a disk stall, because heartbeats would prevent the election of a leader that can commit.
// It retries a failed RPC itself, because Raft's backoff would delay a restarted member by up to ten seconds.
func (t *transport) sendBatch(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	for {
		err := errDiskStalled
		if !t.isDiskStalled() {
			err = t.NetworkTransport.AppendEntries(id, target, request, response)
		}
		if err == nil {
			t.recordProgress(id, request, response)
			return nil
		}
		if !t.isReplicatingTo(request.Term, target) {
			return err
		}
		time.Sleep(resendDelay)
	}
}

func (t *transport) isReplicatingTo(term uint64, follower raft.ServerAddress) bool {
	r := t.raft.Load()
	return r != nil && !t.IsShutdown() && r.State() == raft.Leader && r.CurrentTerm() == term &&
		slices.ContainsFunc(r.GetConfiguration().Configuration().Servers, func(s raft.Server) bool { return s.Address == follower })
}

func (t *transport) recordProgress(id raft.ServerID, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) {
	t.mu.Lock()
	defer t.mu.Unlock()
	latest := followerProgress{time.Now(), t.followers[id].matchIndex}
	if matchIndex := request.PrevLogEntry + uint64(len(request.Entries)); response.Success && matchIndex > 0 {
		latest.matchIndex = matchIndex
	}
	t.followers[id] = latest
}

func (t *transport) getProgress(m Member) followerProgress {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.followers[raft.ServerID(m.ID)]
}

func (t *transport) isReachable(m Member) bool {
	return time.Since(t.getProgress(m).lastContactAt) < contactTimeout
}

// SetHeartbeatHandler lets a heartbeat bypass Raft's main goroutine only if it changes neither term nor role. Otherwise
// it would race with that goroutine, and a deposed leader could store an entry under its successor's term. The leader's
// other RPCs run on the main goroutine, and update term and role.
func (t *transport) SetHeartbeatHandler(handle func(raft.RPC)) {
	t.NetworkTransport.SetHeartbeatHandler(func(call raft.RPC) {
		r, term := t.raft.Load(), call.Command.(*raft.AppendEntriesRequest).Term
		if r != nil && (term < r.CurrentTerm() || term == r.CurrentTerm() && r.State() == raft.Follower) {
			handle(call)
		} else {
			call.Respond(&raft.AppendEntriesResponse{}, errNotFollower)
		}
	})
}

// retryOnStaleConns retries call, because up to maxIdleConns pooled connections may predate a member's restart. Raft
// would wait for the next election.
func retryOnStaleConns(call func() error) (err error) {
	for range maxIdleConns + 1 {
		if err = call(); err == nil {
			break
		}
	}
	return err
}

func (t *transport) RequestPreVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	return retryOnStaleConns(func() error { return t.NetworkTransport.RequestPreVote(id, target, request, response) })
}

func (t *transport) RequestVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	return retryOnStaleConns(func() error { return t.NetworkTransport.RequestVote(id, target, request, response) })
}
