package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/model"
)

// fakeNetwork connects members with in-memory pipes, and can partition a member from the others.
type fakeNetwork struct {
	mu            sync.Mutex
	listeners     map[string]*pipeListener
	isPartitioned map[string]bool
	conns         map[string][]net.Conn
	// wrapConn, if set, wraps each connection that is dialled to address.
	wrapConn func(address string, conn net.Conn) net.Conn
}

type pipeListener struct {
	net.Listener
	conns  chan net.Conn
	closed chan struct{}
}

func (l *pipeListener) Close() error { close(l.closed); return nil }

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

type networkEndpoint struct {
	*fakeNetwork
	address string
}

func (e networkEndpoint) Listen(protocol string) net.Listener {
	e.mu.Lock()
	defer e.mu.Unlock()
	l := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	e.listeners[e.address+protocol] = l
	return l
}

func (e networkEndpoint) Dial(_ context.Context, address, protocol string) (net.Conn, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if listener := e.listeners[address+protocol]; listener != nil && !e.isPartitioned[address] && !e.isPartitioned[e.address] {
		clientConn, serverConn := net.Pipe()
		select {
		case listener.conns <- serverConn:
			e.conns[address], e.conns[e.address] = append(e.conns[address], serverConn), append(e.conns[e.address], clientConn)
			if e.wrapConn != nil {
				clientConn = e.wrapConn(address, clientConn)
			}
			return clientConn, nil
		case <-listener.closed:
		}
	}
	return nil, errors.New("connection refused")
}

func (n *fakeNetwork) setPartitioned(address string, isPartitioned bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isPartitioned[address] = isPartitioned
	if isPartitioned {
		for _, conn := range n.conns[address] {
			_ = conn.Close()
		}
	}
}

type testMember struct {
	*Store
	*listReplica
	name, dir string
	disk      faultyDisk
}

type testGroup struct {
	*fakeNetwork
	t       *testing.T
	members []*testMember
}

// startParallelGroup marks t as parallel, and converts a standalone server with the item "first" into a group of three.
func startParallelGroup(t *testing.T) *testGroup {
	t.Parallel()
	return startGroup(t, nil)
}

func startGroup(t *testing.T, wrapConn func(string, net.Conn) net.Conn) *testGroup {
	group := &testGroup{t: t, fakeNetwork: &fakeNetwork{listeners: map[string]*pipeListener{}, isPartitioned: map[string]bool{}, conns: map[string][]net.Conn{}}}
	group.wrapConn = wrapConn
	for _, name := range []string{"a", "b", "c"} {
		group.members = append(group.members, &testMember{name: name, dir: t.TempDir()})
	}
	s, l := openStore(t, Options{Dir: group.members[0].dir})
	l.commitItems(t, "first")
	require.NoError(t, s.Close())
	for _, m := range group.members {
		group.startMember(m)
	}
	for _, m := range group.members {
		group.addVoter(m)
	}
	return group
}

func (g *testGroup) startMember(m *testMember) {
	group := &GroupOptions{Name: m.name, Address: m.name, Network: networkEndpoint{g.fakeNetwork, m.name}, writeStallTimeout: time.Second}
	m.Store, m.listReplica = openStore(g.t, Options{Dir: m.dir, Group: group, SnapshotBytes: 16 << 10, beforeWrite: m.disk.beforeWrite})
}

func (g *testGroup) addVoter(m *testMember) {
	expected := Member{m.ID(), m.name, m.name, true}
	waitUntil(g.t, m.name+" votes", func() bool {
		return g.waitForLeader().AddMember(expected) == nil && slices.Contains(m.ListMembers(), expected)
	})
}

func (g *testGroup) waitForLeader(except ...*testMember) (leader *testMember) {
	g.t.Helper()
	waitUntil(g.t, "a member is the leader", func() bool {
		for _, leader = range g.members {
			if leader.LeadershipContext() != nil && !slices.Contains(except, leader) {
				return true
			}
		}
		return false
	})
	return leader
}

func (g *testGroup) getNextMember(current *testMember) *testMember {
	return g.members[(slices.Index(g.members, current)+1)%len(g.members)]
}

// commitItems appends items on the current leader, and retries those that an unexpected election discards.
func (g *testGroup) commitItems(items []string, except ...*testMember) {
	g.t.Helper()
	waitUntil(g.t, "the items commit", func() bool {
		leader := g.waitForLeader(except...)
		existing := leader.getItems()
		return leader.appendItems(slices.DeleteFunc(slices.Clone(items), func(item string) bool { return slices.Contains(existing, item) })...)()
	})
}

// waitForConvergence waits until all members have equal items, and returns them.
func (g *testGroup) waitForConvergence() (items []string) {
	g.t.Helper()
	waitUntil(g.t, "the members agree", func() bool {
		leader := g.waitForLeader()
		term := leader.getTerm()
		if term == nil || term.VerifyLeadership() != nil {
			return false
		}
		items = leader.getItems()
		return !slices.ContainsFunc(g.members, func(m *testMember) bool { return !slices.Equal(m.getItems(), items) })
	})
	return items
}

func (g *testGroup) requireItems(expected ...string) {
	g.t.Helper()
	require.Equal(g.t, expected, g.waitForConvergence())
}

func TestPartitionedLeaderCommitsNothing(t *testing.T) {
	group := startParallelGroup(t)
	oldLeader := group.waitForLeader()
	term := oldLeader.getTerm()
	group.setPartitioned(oldLeader.name, true)
	if oldLeader.appendItems(makeNumberedItems("uncommitted", 2*maxInFlightEntries)...)() || term.VerifyLeadership() == nil {
		t.Fatal("a partitioned leader committed an entry")
	}
	group.commitItems([]string{"second"}, oldLeader)
	group.setPartitioned(oldLeader.name, false)
	group.requireItems("first", "second")

	require.NoError(t, oldLeader.Close()) // its log has been truncated
	group.startMember(oldLeader)
	group.requireItems("first", "second")
}

func TestLeaderWithStalledDiskStepsDown(t *testing.T) {
	group := startParallelGroup(t)
	oldLeader := group.waitForLeader()
	oldLeader.disk.stallMutex.Lock()
	release := sync.OnceFunc(oldLeader.disk.stallMutex.Unlock)
	defer release()
	require.False(t, oldLeader.appendItems("stalled")(), "an unwritten entry was acknowledged")
	group.commitItems([]string{"second"}, oldLeader)
	_, hasLeader := oldLeader.Leader()
	require.False(t, hasLeader, "a member with a stalled disk must report no leader")
	release()
	group.requireItems("first", "second")
}

func TestTransferLeadershipAndRemoveMember(t *testing.T) {
	group := startParallelGroup(t)
	oldLeader := group.waitForLeader()
	next := group.getNextMember(oldLeader)
	requireErrorContains(t, oldLeader.TransferLeadership("z"), `"z"`, "a, b, c")
	require.ErrorIs(t, next.TransferLeadership(oldLeader.name), model.ErrNotLeader)
	waitUntil(t, "the chosen member is the leader", func() bool {
		return group.waitForLeader().TransferLeadership(next.name) == nil && group.waitForLeader() == next
	})
	group.requireItems("first")

	stopped := group.getNextMember(next)
	require.NoError(t, stopped.Close())
	waitUntil(t, "the stopped member is unreachable", func() bool { return !next.transport.isReachable(Member{ID: stopped.ID()}) })
	requireErrorContains(t, group.waitForLeader().TransferLeadership(stopped.name), "unreachable")
	requireErrorContains(t, group.waitForLeader().RemoveMember(oldLeader.name), "no majority")
	requireOpenError(t, Options{Dir: stopped.dir}, "member of a group", "--peers")

	require.NoError(t, group.waitForLeader().RemoveMember(stopped.name))
	waitUntil(t, "the leader is removed", func() bool { return group.waitForLeader().RemoveMember(next.name) == nil })
	requireErrorContains(t, group.waitForLeader().RemoveMember(oldLeader.name), "last member")
	require.NoError(t, oldLeader.Close())
	_, replica := openStore(t, Options{Dir: oldLeader.dir})
	replica.requireItems(t, []string{"first"})
}

func TestWipedMemberReceivesNoEntriesUntilAddedAgain(t *testing.T) {
	group := startParallelGroup(t)
	wiped := group.getNextMember(group.waitForLeader())
	require.NoError(t, wiped.Close())
	require.NoError(t, os.RemoveAll(wiped.dir))
	group.startMember(wiped)
	expected := append([]string{"first"}, makeNumberedItems(strings.Repeat("x", 100), 500)...)
	group.commitItems(expected[1:])
	require.NoError(t, group.waitForLeader().TakeSnapshot())
	require.Zero(t, wiped.LastIndex(), "the wiped member received entries for its previous ID")
	require.NoError(t, group.waitForLeader().RemoveMember(wiped.name))
	group.addVoter(wiped)
	group.requireItems(expected...)
}

func TestAcknowledgedEntriesSurviveRandomFaults(t *testing.T) {
	group := startParallelGroup(t)
	random := rand.New(rand.NewPCG(1, 2))
	var acknowledged []string
	for round := range 8 {
		leader := group.waitForLeader()
		items := makeNumberedItems(fmt.Sprint("round ", round, " item "), 200)
		if leader.appendItems(items[:100]...)() {
			acknowledged = append(acknowledged, items[:100]...)
		}
		committed := leader.appendItems(items[100:]...)
		switch random.IntN(3) {
		case 0:
			group.setPartitioned(leader.name, true)
			group.waitForLeader(leader).appendItems(fmt.Sprint("during partition ", round))()
			group.setPartitioned(leader.name, false)
		case 1:
			_ = leader.TransferLeadership(group.getNextMember(leader).name)
		case 2:
			_ = leader.StepDown()
			require.NoError(t, leader.Close())
			group.startMember(leader)
		}
		if committed() {
			acknowledged = append(acknowledged, items[100:]...)
		}
	}
	retained := slices.DeleteFunc(group.waitForConvergence(), func(item string) bool { return !slices.Contains(acknowledged, item) })
	require.NotEmpty(t, acknowledged)
	require.Equal(t, acknowledged, retained)
}

func TestBackupAndRestore(t *testing.T) {
	group := startParallelGroup(t)
	group.commitItems([]string{"second"})
	var backup bytes.Buffer
	opened, err := group.waitForLeader().OpenBackup()
	require.NoError(t, err)
	defer opened.Close()
	group.commitItems([]string{"too late"})
	require.NoError(t, group.waitForLeader().TakeSnapshot())
	require.NoError(t, opened.Write(&backup, map[string][]byte{"secret": []byte("secret contents")}))
	complete, dir, saved := backup.Bytes(), t.TempDir(), t.TempDir()+"/backup"
	require.NoError(t, SaveBackup(bytes.NewReader(complete), saved))

	flipped := bytes.Clone(complete)
	flipped[len(flipped)-6]++
	for _, invalid := range [][]byte{nil, []byte("some other file, of some length"), complete[:len(complete)/2], complete[:len(complete)-1], flipped} {
		requireErrorContains(t, SaveBackup(bytes.NewReader(invalid), saved), "not a complete backup")
		requireErrorContains(t, Restore(bytes.NewReader(invalid), dir, nil), "not a complete backup")
	}
	require.NoError(t, Restore(bytes.NewReader(readFile(t, saved)), dir, nil))
	requireErrorContains(t, Restore(bytes.NewReader(complete), dir, nil), "not empty")
	require.Equal(t, "secret contents", string(readFile(t, dir+"/secret")))
	s, l := openStore(t, Options{Dir: dir})
	l.commitItems(t, "third")
	require.NoError(t, s.Close())
	_, l = openStore(t, Options{Dir: dir})
	l.requireItems(t, []string{"first", "second", "third"})
}
