// Package connlimit divides the process's file descriptors between pools of connections, one pool for each listener
// or dialer. It keeps a reserve for files and for authenticated members, and evicts idle connections to admit new ones.
package connlimit

import (
	"container/list"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	// firstRequestGracePeriod is how long a new connection is assumed to be sending its first request.
	firstRequestGracePeriod = time.Second
	acceptRetryDelay        = 50 * time.Millisecond
)

var errEvicted = errors.New("closed an idle connection to admit a new one; raise the limit on open files")

// ProcessBudget is the budget of this process. The limit is read at each admission, since prlimit can change it.
var ProcessBudget = NewBudget(getDescriptorLimit)

func getDescriptorLimit() int {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // fails only for an invalid argument
	return int(min(limit.Cur, math.MaxInt32))
}

// Budget counts the connections of all its pools against one descriptor limit.
type Budget struct {
	getLimit func() int

	mu              sync.Mutex
	pools           map[*Pool]struct{} // those with connections
	connectionCount int
}

// NewBudget returns a budget for a process that may open getLimit() descriptors.
func NewBudget(getLimit func() int) *Budget {
	return &Budget{getLimit: getLimit, pools: map[*Pool]struct{}{}}
}

// connectionLimits are connection counts that follow from the descriptor limit.
type connectionLimits struct {
	descriptors int
	total       int // of all pools together
	poolMax     int // so that the active connections of one pool cannot exhaust total
	poolMin     int // admitted from the reserve if necessary, and never evicted for another pool
}

func (b *Budget) getLimits() connectionLimits {
	descriptors := b.getLimit()
	reserve := max(descriptors/10, min(descriptors/4, 128))
	total := descriptors - reserve
	return connectionLimits{descriptors: descriptors, total: total, poolMax: total - total/10, poolMin: max(1, reserve/10)}
}

// Pool tracks the connections of one listener or dialer.
type Pool struct {
	budget   *Budget
	maxCount int

	connectionCount int
	// Both lists hold *Slot, oldest first. An active connection is in neither.
	pending list.List // no request has arrived yet
	idle    list.List
}

func (b *Budget) NewPool(maxCount int) *Pool { return &Pool{budget: b, maxCount: maxCount} }

// Capacity returns how many connections the pool can have if the other pools are empty.
func (p *Pool) Capacity() int { return min(p.maxCount, p.budget.getLimits().poolMax) }

// Slot is the descriptor of one connection. All methods accept a nil Slot.
type Slot struct {
	pool       *Pool
	conn       io.Closer
	acquiredAt time.Time
	queue      *list.List
	element    *list.Element
	isReleased bool
}

// AcquireActive returns a slot for a connection that is about to be dialled. After MarkIdle, eviction may close conn.
// It fails only if the limit is reached and no connection can be evicted.
func (p *Pool) AcquireActive(conn io.Closer) (*Slot, error) {
	slot, _, err := p.acquireSlot(conn, nil)
	return slot, err
}

func (p *Pool) acquireSlot(conn io.Closer, queue *list.List) (slot *Slot, evicted bool, err error) {
	budget, limits := p.budget, p.budget.getLimits()
	budget.mu.Lock()
	var victim *Slot
	if poolFull := p.connectionCount >= min(p.maxCount, limits.poolMax); poolFull || budget.connectionCount >= limits.total {
		victim = p.findVictim(limits, poolFull)
		if victim == nil && (poolFull || p.connectionCount >= limits.poolMin) {
			err := fmt.Errorf("%d connections are open, %d of them in this pool, and none is idle; the limit on open files is %d",
				budget.connectionCount, p.connectionCount, limits.descriptors)
			budget.mu.Unlock()
			return nil, false, err
		}
	}
	if victim != nil {
		victim.removeFromPool()
	}
	slot = &Slot{pool: p, conn: conn, acquiredAt: time.Now()}
	slot.moveToQueue(queue)
	budget.pools[p] = struct{}{}
	budget.connectionCount++
	p.connectionCount++
	budget.mu.Unlock()
	if victim != nil {
		_ = victim.conn.Close()
	}
	return slot, victim != nil, nil
}

// findVictim returns the oldest pending connection, or else the least recently used idle one of the largest pool.
// A few recent pending connections rank after the idle ones, so that new clients do not evict each other.
func (p *Pool) findVictim(limits connectionLimits, ownPoolOnly bool) *Slot {
	var pending, idle *Slot
	pendingCount := 0
	for pool := range p.budget.pools {
		if pool != p && (ownPoolOnly || pool.connectionCount <= limits.poolMin) {
			continue
		}
		pendingCount += pool.pending.Len()
		if oldest := getFront(&pool.pending); oldest != nil && (pending == nil || oldest.acquiredAt.Before(pending.acquiredAt)) {
			pending = oldest
		}
		if oldest := getFront(&pool.idle); oldest != nil && (idle == nil || pool.connectionCount > idle.pool.connectionCount) {
			idle = oldest
		}
	}
	switch {
	case pending == nil:
		return idle
	case pendingCount > limits.total/16 || time.Since(pending.acquiredAt) > firstRequestGracePeriod:
		return pending
	case idle == nil && p.connectionCount >= limits.poolMin:
		return pending
	}
	return idle
}

// evictConnection closes one connection that is not active, if there is one.
func (p *Pool) evictConnection() {
	limits := p.budget.getLimits()
	p.budget.mu.Lock()
	victim := p.findVictim(limits, false)
	if victim != nil {
		victim.removeFromPool()
	}
	p.budget.mu.Unlock()
	if victim != nil {
		_ = victim.conn.Close()
	}
}

func getFront(queue *list.List) *Slot {
	if front := queue.Front(); front != nil {
		return front.Value.(*Slot)
	}
	return nil
}

// MarkActive protects the connection from eviction while a request is in flight.
func (s *Slot) MarkActive() { s.updateIfAcquired(func() { s.moveToQueue(nil) }) }

// MarkIdle makes the connection the last of its pool's idle connections to be evicted.
func (s *Slot) MarkIdle() { s.updateIfAcquired(func() { s.moveToQueue(&s.pool.idle) }) }

// Release returns the slot to the budget, without closing the connection. It is idempotent.
func (s *Slot) Release() { s.updateIfAcquired(func() { s.removeFromPool() }) }

func (s *Slot) updateIfAcquired(change func()) {
	if s == nil {
		return
	}
	s.pool.budget.mu.Lock()
	defer s.pool.budget.mu.Unlock()
	if !s.isReleased {
		change()
	}
}

func (s *Slot) moveToQueue(queue *list.List) {
	if s.queue != nil {
		s.queue.Remove(s.element)
	}
	s.queue, s.element = queue, nil
	if queue != nil {
		s.element = queue.PushBack(s)
	}
}

func (s *Slot) removeFromPool() {
	s.moveToQueue(nil)
	s.isReleased = true
	s.pool.budget.connectionCount--
	s.pool.connectionCount--
	if s.pool.connectionCount == 0 {
		delete(s.pool.budget.pools, s.pool)
	}
}

// Accept returns the next connection that the pool admits, with its slot. It fails only when listener is closed.
// report receives every other error, and every eviction; peer is nil unless a new connection was rejected.
// A nil Pool admits every connection, with a nil slot.
func (p *Pool) Accept(listener net.Listener, report func(peer net.Addr, err error)) (net.Conn, *Slot, error) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return nil, nil, err
		case err != nil:
			report(nil, err)
			if p != nil && (errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)) {
				p.evictConnection()
			}
			time.Sleep(acceptRetryDelay)
			continue
		case p == nil:
			return conn, nil, nil
		}
		slot, evicted, err := p.admitConnection(conn)
		if evicted {
			report(nil, errEvicted)
		}
		if err == nil {
			return conn, slot, nil
		}
		report(conn.RemoteAddr(), err)
		_ = conn.Close()
	}
}

// admitConnection also accounts for descriptors that no pool counts, such as those of an agent in the same process. The
// kernel assigns the lowest free number, so every descriptor below that of conn is in use.
func (p *Pool) admitConnection(conn net.Conn) (slot *Slot, evicted bool, err error) {
	limits := p.budget.getLimits()
	if descriptor := getDescriptor(conn); descriptor >= limits.descriptors-2*limits.poolMin {
		p.evictConnection()
		return nil, false, fmt.Errorf("%d file descriptors are in use, and the limit on open files is %d", descriptor+1, limits.descriptors)
	}
	return p.acquireSlot(conn, &p.pending)
}

func getDescriptor(conn net.Conn) (descriptor int) {
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { descriptor = int(fd) })
		}
	}
	return descriptor
}
