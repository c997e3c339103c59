package server

import (
	"context"
	"fmt"
	"math"
	"time"

	"corona/internal/connlimit"
	"corona/internal/retry"
	"corona/notifier"
)

const slotRetryDelay = 50 * time.Millisecond

// limitedDialer charges callback connections to the file descriptor budget. The notifier redials after an eviction.
type limitedDialer struct {
	dialer notifier.Dialer
	pool   *connlimit.Pool
}

func newLimitedDialer(dialer notifier.Dialer, budget *connlimit.Budget) limitedDialer {
	return limitedDialer{dialer, budget.NewPool(math.MaxInt)}
}

// Dial waits for a slot until ctx is cancelled, because a failure would consume one of the session's callback retries.
func (d limitedDialer) Dial(ctx context.Context, target notifier.Target) (notifier.Conn, error) {
	conn := new(limitedConn)
	var err error
	for {
		if conn.slot, err = d.pool.AcquireActive(conn); err == nil {
			break
		}
		if retry.Sleep(ctx, slotRetryDelay) != nil {
			return nil, fmt.Errorf("no file descriptor for a callback: %w", err)
		}
	}
	if conn.Conn, err = d.dialer.Dial(ctx, target); err != nil {
		conn.slot.Release()
		return nil, err
	}
	return conn, nil
}

type limitedConn struct {
	notifier.Conn
	slot *connlimit.Slot
}

func (c *limitedConn) Send(call *notifier.Call, deadline time.Time) error {
	c.slot.MarkActive()
	defer c.slot.MarkIdle()
	return c.Conn.Send(call, deadline)
}

func (c *limitedConn) Close() error {
	defer c.slot.Release()
	return c.Conn.Close()
}
