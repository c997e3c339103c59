package connlimit

import (
	"math"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type fakeConn struct {
	slot               *Slot
	isActive, isClosed bool
}

func (c *fakeConn) Close() error {
	c.isClosed = true
	return nil
}

func openPending(pool *Pool) (*fakeConn, error) {
	conn := new(fakeConn)
	var err error
	conn.slot, _, err = pool.acquireSlot(conn, &pool.pending)
	return conn, err
}

func openConnections(t *testing.T, pool *Pool, count int, mark func(*Slot)) (conns []*fakeConn) {
	for range count {
		conn, err := openPending(pool)
		require.NoError(t, err)
		mark(conn.slot)
		conns = append(conns, conn)
	}
	return conns
}

func countClosed(conns []*fakeConn) (count int) {
	for _, conn := range conns {
		if conn.isClosed {
			count++
		}
	}
	return count
}

func newTestBudget() *Budget { return NewBudget(func() int { return 1024 }) }

func TestPendingConnectionsDoNotEvictEstablishedOnes(t *testing.T) {
	budget := newTestBudget()
	established := openConnections(t, budget.NewPool(math.MaxInt), 700, (*Slot).MarkIdle)
	pending := openConnections(t, budget.NewPool(math.MaxInt), 2000, func(*Slot) {})
	require.Zero(t, countClosed(established))
	require.Equal(t, 700+2000-896, countClosed(pending))
	require.False(t, pending[len(pending)-1].isClosed)
}

func TestLeastRecentlyUsedConnectionOfLargestPoolIsEvicted(t *testing.T) {
	budget := newTestBudget()
	smallPool := budget.NewPool(math.MaxInt)
	small := openConnections(t, smallPool, 196, (*Slot).MarkIdle)
	large := openConnections(t, budget.NewPool(math.MaxInt), 700, (*Slot).MarkIdle)
	large[0].slot.MarkIdle()
	openConnections(t, smallPool, 1, (*Slot).MarkIdle)
	require.True(t, large[1].isClosed)
	require.Equal(t, 1, countClosed(large)+countClosed(small))
}

func TestActiveConnectionsLeaveAMinimumForOtherPools(t *testing.T) {
	budget := newTestBudget()
	first, second := budget.NewPool(math.MaxInt), budget.NewPool(math.MaxInt)
	openConnections(t, first, first.Capacity(), (*Slot).MarkActive)
	openConnections(t, second, 896-first.Capacity(), (*Slot).MarkActive)
	for _, pool := range []*Pool{first, second} {
		_, err := openPending(pool)
		require.ErrorContains(t, err, "the limit on open files is 1024")
	}
	require.Zero(t, countClosed(openConnections(t, budget.NewPool(math.MaxInt), 12, func(*Slot) {})))
}

func TestBudgetKeepsReserveAndActiveConnections(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit = 40
		budget := NewBudget(func() int { return limit })
		pools := []*Pool{budget.NewPool(math.MaxInt), budget.NewPool(math.MaxInt), budget.NewPool(5)}
		var conns []*fakeConn
		for range 300 {
			action := rapid.IntRange(0, 5).Draw(t, "action")
			if action < len(pools) || len(conns) == 0 {
				if conn, err := openPending(pools[action%len(pools)]); err == nil {
					conns = append(conns, conn)
				}
			} else {
				switch conn := rapid.SampledFrom(conns).Draw(t, "conn"); action {
				case 3:
					conn.slot.MarkActive()
					conn.isActive = !conn.isClosed
				case 4:
					conn.slot.MarkIdle()
					conn.isActive = false
				default:
					conn.slot.Release()
					conn.isActive, conn.isClosed = false, true
				}
			}
			require.Equal(t, len(conns)-countClosed(conns), budget.connectionCount)
			require.LessOrEqual(t, budget.connectionCount, limit*3/4+len(pools))
			require.LessOrEqual(t, pools[2].connectionCount, 5)
		}
		for _, conn := range conns {
			require.False(t, conn.isActive && conn.isClosed, "an active connection was evicted")
		}
	})
}

type failingListener struct {
	net.Listener
	errs []error
}

func (l *failingListener) Accept() (net.Conn, error) {
	err := l.errs[0]
	l.errs = l.errs[1:]
	return nil, err
}

func TestAcceptRetriesEveryErrorUntilListenerIsClosed(t *testing.T) {
	pool := newTestBudget().NewPool(math.MaxInt)
	idle := openConnections(t, pool, 1, (*Slot).MarkIdle)
	errs := []error{syscall.ENOBUFS, syscall.EMFILE, syscall.ENOMEM, net.ErrClosed}
	var reported []error
	_, _, err := pool.Accept(&failingListener{errs: errs}, func(_ net.Addr, err error) { reported = append(reported, err) })
	require.ErrorIs(t, err, net.ErrClosed)
	require.Equal(t, errs[:3], reported)
	require.True(t, idle[0].isClosed, "EMFILE must free a descriptor")
}
