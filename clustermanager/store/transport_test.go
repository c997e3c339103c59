package store

import (
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// throttledConn counts and delays writes. A request ends with the read of its response.
type throttledConn struct {
	net.Conn
	link         *throttledLink
	requestBytes int64
}

type throttledLink struct {
	bytesPerSecond  int
	totalBytes      atomic.Int64
	maxRequestBytes atomic.Int64
}

func (c *throttledConn) Write(buffer []byte) (int, error) {
	time.Sleep(time.Duration(len(buffer)) * time.Second / time.Duration(c.link.bytesPerSecond))
	c.link.totalBytes.Add(int64(len(buffer)))
	c.requestBytes += int64(len(buffer))
	if c.requestBytes > c.link.maxRequestBytes.Load() {
		c.link.maxRequestBytes.Store(c.requestBytes)
	}
	return c.Conn.Write(buffer)
}

func (c *throttledConn) Read(buffer []byte) (int, error) {
	c.requestBytes = 0
	return c.Conn.Read(buffer)
}

func TestSlowFollowerCatchesUpWithoutElection(t *testing.T) {
	const payloadBytes = 4 << 20
	for name, test := range map[string]struct {
		entryCount, maxRequestBytes int
		needsSnapshot               bool
	}{
		"one large entry": {1, payloadBytes, false},
		"many entries":    {16, maxBatchBytes, false},
		"snapshot":        {4 * raftQueueCapacity, payloadBytes, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				link := &throttledLink{bytesPerSecond: 250_000} // the payload takes over three progress timeouts
				group := startGroup(t, func(address string, conn net.Conn) net.Conn {
					if address == "c" {
						return &throttledConn{Conn: conn, link: link}
					}
					return conn
				})
				leader, follower := group.waitForLeader(), group.members[2]
				term := leader.raft.CurrentTerm()
				group.setPartitioned(follower.name, test.needsSnapshot)
				items := makeNumberedItems(strings.Repeat("x", payloadBytes/test.entryCount), test.entryCount)
				leader.commitItems(t, items...)
				if test.needsSnapshot {
					require.NoError(t, leader.TakeSnapshot())
					first, err := leader.Store.disk.FirstIndex()
					require.NoError(t, err)
					require.Greater(t, first, follower.LastIndex()+1)
					group.setPartitioned(follower.name, false)
				}
				time.Sleep(25 * time.Second)
				require.True(t, slices.Equal(append([]string{"first"}, items...), follower.getItems()))
				require.Equal(t, term, leader.raft.CurrentTerm())
				require.Less(t, link.totalBytes.Load(), int64(payloadBytes*5/4), "data was sent twice")
				require.Less(t, link.maxRequestBytes.Load(), int64(test.maxRequestBytes+64<<10))
			})
		})
	}
}

func TestOutboundTimeout(t *testing.T) {
	const timeout = progressTimeout
	for name, test := range map[string]struct {
		requestBytes   int
		isPeerActive   bool
		expectedPeriod time.Duration
	}{
		"small request":                   {100, true, timeout},
		"large request, peer is inactive": {20 * minBytesPerSecond, false, timeout},
		"large request, peer heartbeats":  {20 * minBytesPerSecond, true, timeout + 20*time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				local, remote := net.Pipe()
				go func() { _, _ = io.Copy(io.Discard, remote) }()
				peer := &peerActivity{}
				if test.isPeerActive {
					peer.lastReadAt.Store(new(time.Now().Add(time.Hour)))
				}
				conn, start := newOutboundConn(local, peer), time.Now()
				_, err := conn.Write(make([]byte, test.requestBytes))
				require.NoError(t, err)
				_, err = conn.Read(make([]byte, 1))
				require.Error(t, err)
				require.Equal(t, test.expectedPeriod, time.Since(start))
			})
		})
	}
}

func TestInboundTimeoutAppliesOnlyWithinARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local, remote := net.Pipe()
		go func() {
			for range 2 {
				time.Sleep(time.Hour)
				_, _ = remote.Write([]byte{1})
				_, _ = remote.Read(make([]byte, 1))
			}
		}()
		conn, buffer, start := &inboundConn{Conn: local}, make([]byte, 1), time.Now()
		_, err := conn.Read(buffer)
		require.NoError(t, err)
		_, err = conn.Write(buffer)
		require.NoError(t, err)
		_, err = io.ReadFull(conn, make([]byte, 2))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.Equal(t, 2*time.Hour+progressTimeout, time.Since(start))
	})
}
