package testutil

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// AnyHost makes a rule of a Proxy apply to every source IP address.
const AnyHost = ""

// Proxy forwards TCP connections, and partitions or throttles them by source IP address.
type Proxy struct {
	Addr           string
	ForwardedBytes atomic.Int64 // both directions; updated after each write

	ctx              context.Context
	mu               sync.Mutex
	partitionedHosts map[string]bool
	bytesPerSecond   map[string]int
	healed           chan struct{} // closed and replaced by Heal
}

// StartProxy forwards connections from addr to targetAddr until the test ends.
func StartProxy(t testing.TB, addr, targetAddr string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	p := &Proxy{Addr: listener.Addr().String(), ctx: t.Context(), partitionedHosts: map[string]bool{}, bytesPerSecond: map[string]int{}, healed: make(chan struct{})}
	context.AfterFunc(p.ctx, func() { _ = listener.Close() })
	var workers sync.WaitGroup
	t.Cleanup(workers.Wait)
	workers.Go(func() {
		for {
			downstream, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial("tcp", targetAddr)
			if err != nil {
				_ = downstream.Close()
				continue
			}
			sourceHost := extractHost(downstream.RemoteAddr().String())
			workers.Go(func() { p.forwardBytes(sourceHost, downstream, upstream) })
			workers.Go(func() { p.forwardBytes(sourceHost, upstream, downstream) })
		}
	})
	return p
}

func extractHost(addr string) string {
	host, _, _ := net.SplitHostPort(addr)
	return host
}

// Partition blocks both directions of the connections from sourceHost until Heal. As in a real partition, neither end gets an error.
func (p *Proxy) Partition(sourceHost string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.partitionedHosts[sourceHost] = true
}

// Throttle limits each direction of each connection from sourceHost until Heal.
func (p *Proxy) Throttle(sourceHost string, bytesPerSecond int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bytesPerSecond[sourceHost] = bytesPerSecond
}

// Heal removes all partitions and rate limits.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.partitionedHosts)
	clear(p.bytesPerSecond)
	close(p.healed)
	p.healed = make(chan struct{})
}

func (p *Proxy) delayTransfer(sourceHost string, byteCount int) {
	p.mu.Lock()
	isPartitioned, healed := p.partitionedHosts[sourceHost] || p.partitionedHosts[AnyHost], p.healed
	rate := max(p.bytesPerSecond[sourceHost], p.bytesPerSecond[AnyHost])
	p.mu.Unlock()
	if isPartitioned {
		select {
		case <-healed:
		case <-p.ctx.Done():
		}
	} else if rate > 0 {
		time.Sleep(time.Duration(byteCount) * time.Second / time.Duration(rate))
	}
}

func (p *Proxy) forwardBytes(sourceHost string, source, destination net.Conn) {
	defer destination.Close()
	defer context.AfterFunc(p.ctx, func() { _ = source.Close() })()
	buffer := make([]byte, 32<<10)
	for {
		byteCount, readErr := source.Read(buffer)
		p.delayTransfer(sourceHost, byteCount)
		writtenCount, writeErr := destination.Write(buffer[:byteCount])
		p.ForwardedBytes.Add(int64(writtenCount))
		if writeErr != nil || readErr != nil {
			return
		}
	}
}
