package forwarding

import (
	"net"
	"runtime"
	"sync"
)

// maxPendingBytes is the size of coalescingConn.pending above which Write blocks.
const maxPendingBytes = 1 << 20

// coalescingConn merges concurrent writes into one system call, because one commit completes hundreds of calls. It
// closes the connection after a write error, so that Read fails too.
type coalescingConn struct {
	net.Conn

	mu         sync.Mutex
	flushed    sync.Cond
	pending    []byte
	isFlushing bool
	err        error
}

func newCoalescingConn(conn net.Conn) net.Conn {
	c := &coalescingConn{Conn: conn}
	c.flushed.L = &c.mu
	return c
}

func (c *coalescingConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.pending) > maxPendingBytes && c.err == nil {
		c.flushed.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	c.pending = append(c.pending, p...)
	if !c.isFlushing {
		c.isFlushing = true
		go c.flushPending()
	}
	return len(p), nil
}

func (c *coalescingConn) flushPending() {
	runtime.Gosched() // lets other runnable writers append first
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.pending) > 0 && c.err == nil {
		batch := c.pending
		c.pending = make([]byte, 0, min(len(batch), maxPendingBytes))
		c.mu.Unlock()
		_, err := c.Conn.Write(batch)
		if err != nil {
			_ = c.Close()
		}
		c.mu.Lock()
		c.err = err
		c.flushed.Broadcast()
	}
	c.isFlushing = false
}
