package clustermanager

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/internal/auth"
	"corona/model"
	"corona/nodes"
	"corona/notifier"
	"corona/sessions"
)

// manualTerm is a store.Term that commits each entry immediately, unless stalled is set.
type manualTerm struct {
	mu        sync.Mutex
	entries   [][]byte
	committed int
	stalled   bool
	isStale   bool
	progress  chan struct{}
}

func (t *manualTerm) Append(entry []byte) uint64 {
	t.updateState(func() { t.entries = append(t.entries, entry) })
	return uint64(len(t.entries))
}

func (t *manualTerm) updateState(mutate func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	mutate()
	if !t.stalled {
		t.committed = len(t.entries)
	}
	select {
	case t.progress <- struct{}{}:
	default:
	}
}

func (t *manualTerm) Progress() <-chan struct{} { return t.progress }

func (t *manualTerm) CommittedIndex() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return uint64(t.committed)
}

func (t *manualTerm) VerifyLeadership() (err error) {
	t.updateState(func() {
		if t.isStale {
			err = model.ErrNotLeader
		}
	})
	return err
}

// fixture is a Manager on a manualTerm, with one node and one session whose callbacks it records.
type fixture struct {
	*Manager
	t      *testing.T
	term   *manualTerm
	handle string

	mu          sync.Mutex
	grantedIDs  []int32
	unreachable bool
}

func (f *fixture) Dial(context.Context, notifier.Target) (notifier.Conn, error) {
	return fakeCallbackConn{f}, nil
}

type fakeCallbackConn struct{ *fixture }

func (fakeCallbackConn) Close() error { return nil }

func (f fakeCallbackConn) Send(call *notifier.Call, _ time.Time) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.unreachable {
		return errors.New("not listening")
	}
	for _, grant := range call.Grants {
		f.grantedIDs = append(f.grantedIDs, grant.ID)
	}
	return nil
}

// startLeader replays committed into a new Manager, and makes it the leader.
func (f *fixture) startLeader(committed [][]byte) {
	config := conf.Default()
	config.Nodes.Expiry, config.Sessions.Expiry = 24*time.Hour, 24*time.Hour
	f.Manager, f.term = New(Options{Config: config, Secret: auth.NewSecret(), Dialer: f}), &manualTerm{progress: make(chan struct{}, 1)}
	f.t.Cleanup(f.Close)
	for _, entry := range committed {
		require.NoError(f.t, f.Apply(entry))
	}
	f.BecomeLeader(f.term)
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t}
	f.startLeader(nil)
	_, err := f.HandleNodeHeartbeat(auth.Principal{}, &nodes.Heartbeat{Name: "n", Host: "h", CPUs: 8})
	require.NoError(f.t, err)
	registration, err := f.StartSession(auth.Principal{}, "", sessions.Info{User: "alice"}, sessions.DialectCorona2013)
	require.NoError(f.t, err)
	f.handle = registration.Handle
	return f
}

func (f *fixture) addRequest(id int32) error {
	return f.AddRequests(auth.Principal{}, f.handle, sessions.DialectCorona2013, []sessions.Ask{{ID: id, Constraints: &sessions.Constraints{Type: model.TypeMap}}})
}

func (f *fixture) setUnreachable(unreachable bool) {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unreachable = unreachable
}

func (f *fixture) assertGranted(expected ...int32) {
	f.t.Helper()
	time.Sleep(time.Second)
	f.mu.Lock()
	defer f.mu.Unlock()
	require.Equal(f.t, expected, f.grantedIDs)
}

func TestRepliesAndCallbacksWaitForCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.term.updateState(func() { f.term.stalled = true })
		replies := make(chan error, 3)
		for _, call := range []func() error{
			func() error { return f.addRequest(1) },
			func() error { return f.HandleSessionHeartbeat(auth.Principal{}, f.handle, nil) },
			func() error { return f.ReleaseRequests(auth.Principal{}, "unknown", nil) },
		} {
			go func() { replies <- call() }()
			synctest.Wait()
		}
		f.assertGranted()
		require.Empty(t, replies, "replies sent before the commit")
		f.term.updateState(func() { f.term.stalled = false })
		f.assertGranted(1)
		require.Len(t, replies, 3)
	})
}

func TestStaleLeaderSendsNoGrantsOrFatalErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.term.updateState(func() { f.term.isStale = true })
		require.ErrorIs(t, f.ReleaseRequests(auth.Principal{}, "started on the new leader", nil), model.ErrNotLeader)
		f.term.updateState(func() { f.term.stalled = true })
		reply := make(chan error)
		go func() { reply <- f.addRequest(1) }()
		synctest.Wait()
		f.BecomeFollower()
		require.ErrorIs(t, <-reply, model.ErrNotLeader)
		f.assertGranted()
	})
}

func TestRecoveryResendsOnlyUnacknowledgedGrants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		require.NoError(f.t, f.addRequest(1))
		f.setUnreachable(true)
		require.NoError(f.t, f.addRequest(2))
		require.NoError(f.t, f.addRequest(3))
		require.NoError(f.t, f.ReleaseRequests(auth.Principal{}, f.handle, []int32{2}))
		f.Close()
		f.setUnreachable(false)
		f.startLeader(f.term.entries)
		f.assertGranted(1, 3)
	})
}

func TestUnreachableSessionTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.setUnreachable(true)
		require.NoError(f.t, f.addRequest(1))
		time.Sleep(6800 * time.Second)
		require.NoError(f.t, f.addRequest(2))
		time.Sleep(time.Minute)
		expected := fmt.Sprintf("session %s has ended as TIMED_OUT: its callbacks kept failing: not listening", f.handle)
		require.EqualError(t, f.addRequest(3), expected)
	})
}

func TestRequestRunsBeforeQueuedReleases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		var order []string
		resume := make(chan struct{})
		f.enqueueCommand(&command{loopFunc: func(*loop) { <-resume }})
		synctest.Wait()
		for _, name := range []string{"release", "release", "release", "request"} {
			f.enqueueCommand(&command{isRelease: name == "release", loopFunc: func(*loop) { order = append(order, name) }})
		}
		close(resume)
		synctest.Wait()
		require.Equal(t, []string{"request", "release", "release", "release"}, order)
	})
}
