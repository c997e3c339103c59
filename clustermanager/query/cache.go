package query

import (
	"sync"
	"sync/atomic"
	"time"
)

// A cached value's TTL is ttlFactor times its build time, up to maxTTL. A small cluster is thus always current, and each
// cache of a large one uses about 1% of a CPU regardless of the reader count.
const (
	ttlFactor = 100
	maxTTL    = 5 * time.Second
)

type valueCache[T any] struct {
	build      func() (T, error)
	generation *atomic.Int64

	mu              sync.Mutex // held during build, so that concurrent readers share the result
	value           T
	valueGeneration int64 // generation at which value was built
	expiresAt       time.Time
}

func (c *valueCache[T]) init(generation *atomic.Int64, build func() (T, error)) {
	c.generation, c.build = generation, build
}

func (c *valueCache[T]) getValue() (T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.rebuildIfStale()
}

// withValue calls read under the lock, for a value whose memory the next build reuses. read must not retain it.
func (c *valueCache[T]) withValue(read func(T)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	value, err := c.rebuildIfStale()
	if err == nil {
		read(value)
	}
	return err
}

func (c *valueCache[T]) rebuildIfStale() (_ T, err error) {
	start, generation := time.Now(), c.generation.Load()
	if start.Before(c.expiresAt) && generation == c.valueGeneration {
		return c.value, nil
	}
	c.expiresAt = time.Time{}
	if c.value, err = c.build(); err == nil {
		c.valueGeneration, c.expiresAt = generation, time.Now().Add(min(ttlFactor*time.Since(start), maxTTL))
	}
	return c.value, err
}

func (c *valueCache[T]) evictIfExpired() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.expiresAt) {
		c.value = *new(T)
	}
}
