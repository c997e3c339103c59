package failover

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/stretchr/testify/require"

	wire "corona/gen-go/corona2013"
	"corona/internal/testutil"
)

// history implements SessionDriverService for all sessions, and validates each callback on arrival.
type history struct {
	t            testing.TB
	slotsPerNode int
	callbackAddr *net.TCPAddr

	mu             sync.Mutex
	handles        map[string]bool
	requests       map[requestKey]*request
	heldSlots      map[string]int // by node name; a slot counts from the receipt of its grant until just before its release is sent
	grantCount     int
	duplicateCount int
}

type requestKey struct {
	handle string
	id     int32
}

type request struct {
	grant   *wire.ResourceGrant
	granted chan<- int32 // receives the request's id
}

func newHistory(t testing.TB, slotsPerNode int) *history {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	h := &history{
		t: t, slotsPerNode: slotsPerNode, callbackAddr: listener.Addr().(*net.TCPAddr),
		handles: map[string]bool{}, requests: map[requestKey]*request{}, heldSlots: map[string]int{},
	}
	runInBackground(t, func(ctx context.Context) error {
		var handlers sync.WaitGroup
		defer handlers.Wait()
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		for {
			conn, err := listener.Accept()
			if err != nil {
				return err
			}
			handlers.Go(func() { h.serveConnection(ctx, conn) })
		}
	})
	return h
}

func newBinaryProtocol(conn net.Conn) thrift.TProtocol {
	return thrift.NewTBinaryProtocolConf(thrift.NewStreamTransportRW(conn), nil)
}

func (h *history) serveConnection(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	processor, protocol := wire.NewSessionDriverServiceProcessor(h), newBinaryProtocol(conn)
	for {
		if _, err := processor.Process(ctx, protocol, protocol); err != nil {
			return
		}
	}
}

func (h *history) GrantResource(_ context.Context, handle string, grants []*wire.ResourceGrant) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, grant := range grants {
		switch r := h.requests[requestKey{handle, grant.ID}]; {
		case r == nil:
			h.t.Errorf("session %s was granted %v, which it did not request", handle, grant)
		case r.grant == nil:
			r.grant = grant
			r.granted <- grant.ID
			h.grantCount++
			h.heldSlots[grant.NodeName]++
			if h.heldSlots[grant.NodeName] > h.slotsPerNode {
				h.t.Errorf("grant %v of session %s exceeds slotsPerNode = %d", grant, handle, h.slotsPerNode)
			}
		case r.grant.Equals(grant):
			h.duplicateCount++ // a new leader resends grants whose delivery is unconfirmed
		default:
			h.t.Errorf("session %s was granted %v, and then %v", handle, r.grant, grant)
		}
	}
	return nil
}

func (h *history) RevokeResource(_ context.Context, handle string, revoked []*wire.ResourceGrant, _ bool) error {
	h.t.Errorf("session %s received the unexpected revocation %v", handle, revoked)
	return nil
}

func (h *history) ProcessDeadNode(_ context.Context, handle, node string) error {
	h.t.Errorf("session %s was notified that the healthy node %s is dead", handle, node)
	return nil
}

func (h *history) recordHandle(handle string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.handles[handle] {
		h.t.Errorf("the handle %s was issued twice", handle)
	}
	h.handles[handle] = true
}

func (h *history) recordRequest(key requestKey, granted chan<- int32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests[key] = &request{granted: granted}
}

func (h *history) recordRelease(handle string, ids []int32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, id := range ids {
		h.heldSlots[h.requests[requestKey{handle, id}].grant.NodeName]--
	}
}

// driver simulates a legacy job client behind a load balancer: it has no call timeout, never resynchronizes,
// and retries a call only if the connection breaks.
type driver struct {
	*history
	group      *faultGroup
	random     *rand.Rand
	roundCount atomic.Int64

	member     *testutil.Member
	epoch      int64 // member's epoch at connection time
	disconnect func()
	service    *wire.ClusterManagerServiceClient
}

func (d *driver) connect(ctx context.Context) {
	for d.service == nil && ctx.Err() == nil {
		d.member = d.group.Members[d.random.IntN(len(d.group.Members))]
		d.epoch = d.group.epochs[d.member].Load()
		conn, err := net.Dial("tcp", d.member.Addr)
		if err != nil {
			time.Sleep(5 * time.Millisecond)
			continue
		}
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		d.disconnect = func() { stop(); _ = conn.Close(); d.service = nil }
		protocol := newBinaryProtocol(conn)
		d.service = wire.NewClusterManagerServiceClientProtocol(nil, protocol, protocol)
	}
}

// callWithRetry retries call on another connection if the member was stopped, and reports whether it did.
func (d *driver) callWithRetry(ctx context.Context, call func(*wire.ClusterManagerServiceClient) error) (wasRetried bool, err error) {
	for ; ; wasRetried = true {
		d.connect(ctx)
		if ctx.Err() != nil {
			return wasRetried, ctx.Err()
		}
		err := call(d.service)
		if _, isInvalidHandle := errors.AsType[*wire.InvalidSessionHandle](err); err == nil || isInvalidHandle || ctx.Err() != nil {
			return wasRetried, err
		}
		if d.epoch%2 == 0 && d.epoch == d.group.epochs[d.member].Load() {
			return wasRetried, fmt.Errorf("a call to %s failed, though that member never stopped: %w", d.member.Name, err)
		}
		d.disconnect()
	}
}

func (d *driver) callService(ctx context.Context, call func(*wire.ClusterManagerServiceClient) error) error {
	_, err := d.callWithRetry(ctx, call)
	return err
}

// runSession acquires and releases slots for roundCount rounds, and ends the session while it holds the last slots.
func (d *driver) runSession(ctx context.Context, roundCount, maxSlots int) error {
	var handle string
	if err := d.callService(ctx, func(s *wire.ClusterManagerServiceClient) (err error) {
		handle, err = s.GetNextSessionId(ctx)
		return err
	}); err != nil {
		return err
	}
	d.recordHandle(handle)
	info := &wire.SessionInfo{Address: &wire.InetAddress{Host: "127.0.0.1", Port: int32(d.callbackAddr.Port)}, Name: "load", UserId: "ada"}
	if err := d.callService(ctx, func(s *wire.ClusterManagerServiceClient) error {
		_, err := s.SessionStart(ctx, handle, info)
		return err
	}); err != nil {
		return err
	}
	for round := range int32(roundCount) {
		var ids []int32
		for i := range 1 + d.random.Int32N(int32(maxSlots)) {
			ids = append(ids, round*int32(maxSlots)+i)
		}
		if err := d.cycleSlots(ctx, handle, ids, int(round) == roundCount-1); err != nil {
			return err
		}
		d.roundCount.Add(1)
	}
	wasRetried, err := d.callWithRetry(ctx, func(s *wire.ClusterManagerServiceClient) error {
		return s.SessionEnd(ctx, handle, wire.SessionStatus_SUCCESSFUL)
	})
	if wasRetried && ctx.Err() == nil {
		if _, hasEnded := errors.AsType[*wire.InvalidSessionHandle](err); hasEnded {
			return nil
		}
	}
	return err
}

// cycleSlots requests ids, holds each grant for up to 10 ms, and releases it. keepLast skips the release of the last batch.
func (d *driver) cycleSlots(ctx context.Context, handle string, ids []int32, keepLast bool) error {
	granted := make(chan int32, len(ids))
	requests := testutil.MapSlice(ids, func(id int32) *wire.ResourceRequest {
		d.recordRequest(requestKey{handle, id}, granted)
		return &wire.ResourceRequest{ID: id, Specs: &wire.ComputeSpecs{NumCpus: 1}}
	})
	err := d.callService(ctx, func(s *wire.ClusterManagerServiceClient) error { return s.RequestResource(ctx, handle, requests) })
	for pendingCount := len(ids); pendingCount > 0 && err == nil; {
		select {
		case id := <-granted:
			grantedIDs := []int32{id}
			for len(granted) > 0 {
				grantedIDs = append(grantedIDs, <-granted)
			}
			time.Sleep(time.Duration(d.random.IntN(10)) * time.Millisecond)
			d.recordRelease(handle, grantedIDs)
			pendingCount -= len(grantedIDs)
			if pendingCount > 0 || !keepLast {
				err = d.callService(ctx, func(s *wire.ClusterManagerServiceClient) error { return s.ReleaseResource(ctx, handle, grantedIDs) })
			}
		case <-time.After(time.Second):
			err = d.callService(ctx, func(s *wire.ClusterManagerServiceClient) error { return s.SessionHeartbeat(ctx, handle) })
		}
	}
	return err
}
