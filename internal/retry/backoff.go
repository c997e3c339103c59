// Package retry provides the exponential backoff of every retry loop.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// Backoff produces delays that double up to a maximum. It is for one goroutine.
type Backoff struct{ delays backoff.ExponentialBackOff }

// NewBackoff returns a Backoff whose first delay is initial.
func NewBackoff(initial, maximum time.Duration) *Backoff {
	return &Backoff{backoff.ExponentialBackOff{InitialInterval: initial, MaxInterval: maximum, Multiplier: 2}}
}

// NextDelay returns the next delay, for a caller that waits on further channels.
func (b *Backoff) NextDelay() time.Duration { return b.delays.NextBackOff() }

// Wait sleeps for the next delay. It returns the cause of ctx if that ends first.
func (b *Backoff) Wait(ctx context.Context) error { return Sleep(ctx, b.NextDelay()) }

// Sleep waits for delay. It returns the cause of ctx if that ends first.
func Sleep(ctx context.Context, delay time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(delay):
		return nil
	}
}
