package store

import (
	"net"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// progressTimeout is how long an RPC may transfer no bytes. No timeout bounds its total duration.
	progressTimeout = 5 * time.Second
	// minBytesPerSecond is the rate at which a responsive peer must receive and process what is already written.
	minBytesPerSecond = 64 << 10
	writeChunkBytes   = 64 << 10
)

// peerActivity is shared by all outbound connections to one member.
type peerActivity struct {
	lastReadAt atomic.Pointer[time.Time]
}

func (p *peerActivity) hasRespondedWithin(period time.Duration) bool {
	lastReadAt := p.lastReadAt.Load()
	return lastReadAt != nil && time.Since(*lastReadAt) < period
}

// outboundConn closes itself when its RPC makes no progress. The sender cannot observe progress while socket
// buffers drain or the peer loads a snapshot. So the timeout is extended in proportion to the request's size, for as
// long as the peer responds to heartbeats on another connection. It uses a timer, because a TLS connection is
// unusable after an expired write deadline.
type outboundConn struct {
	net.Conn
	peer  *peerActivity
	timer *time.Timer

	requestBytes       atomic.Int64 // written since the last read
	blockedNanoseconds atomic.Int64 // duration of the current read or write, in multiples of progressTimeout
	isBlocked          atomic.Bool
}

func newOutboundConn(conn net.Conn, peer *peerActivity) *outboundConn {
	c := &outboundConn{Conn: conn, peer: peer}
	c.timer = time.AfterFunc(infiniteTimeout, c.checkProgress)
	c.timer.Stop()
	return c
}

func (c *outboundConn) checkProgress() {
	if !c.isBlocked.Load() {
		return
	}
	extension := time.Duration(c.requestBytes.Load()/minBytesPerSecond) * time.Second
	if time.Duration(c.blockedNanoseconds.Add(int64(progressTimeout))) <= extension && c.peer.hasRespondedWithin(progressTimeout) {
		c.timer.Reset(progressTimeout)
	} else {
		_ = c.Close()
	}
}

func (c *outboundConn) runWithTimeout(transfer func([]byte) (int, error), buffer []byte) (int, error) {
	c.blockedNanoseconds.Store(0)
	c.isBlocked.Store(true)
	c.timer.Reset(progressTimeout)
	defer c.timer.Stop()
	defer c.isBlocked.Store(false)
	return transfer(buffer)
}

func (c *outboundConn) Read(buffer []byte) (int, error) {
	byteCount, err := c.runWithTimeout(c.Conn.Read, buffer)
	if byteCount > 0 {
		c.requestBytes.Store(0)
		c.peer.lastReadAt.Store(new(time.Now()))
	}
	return byteCount, err
}

func (c *outboundConn) Write(buffer []byte) (total int, err error) {
	for chunk := range slices.Chunk(buffer, writeChunkBytes) {
		c.requestBytes.Add(int64(len(chunk)))
		byteCount, err := c.runWithTimeout(c.Conn.Write, chunk)
		total += byteCount
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// inboundConn fails when a partly received request makes no progress, and may be idle between requests. Raft reads
// a snapshot on its main goroutine, which a leader that stops sending would otherwise block.
type inboundConn struct {
	net.Conn
	isReceiving bool
}

func (c *inboundConn) Read(buffer []byte) (int, error) {
	var deadline time.Time
	if c.isReceiving {
		deadline = time.Now().Add(progressTimeout)
	}
	if err := c.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	byteCount, err := c.Conn.Read(buffer)
	c.isReceiving = true
	if err != nil {
		_ = c.Close() // Raft drains a snapshot after an error, which would wait for another timeout
	}
	return byteCount, err
}

func (c *inboundConn) Write(buffer []byte) (int, error) {
	c.isReceiving = false
	return c.Conn.Write(buffer)
}
