package outputrelay

import "sync"

// waiterSet notifies the goroutines that wait on a key. The zero value is ready for use.
type waiterSet[K comparable] struct {
	mu      sync.Mutex
	waiters map[K]map[chan struct{}]bool
}

// addWaiter returns a channel that receives a value after notifyWaiters(key). Unread notifications are coalesced.
func (s *waiterSet[K]) addWaiter(key K) (notified <-chan struct{}, remove func()) {
	waiter := make(chan struct{}, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiters == nil {
		s.waiters = map[K]map[chan struct{}]bool{}
	}
	if s.waiters[key] == nil {
		s.waiters[key] = map[chan struct{}]bool{}
	}
	s.waiters[key][waiter] = true
	return waiter, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.waiters[key], waiter)
		if len(s.waiters[key]) == 0 {
			delete(s.waiters, key)
		}
	}
}

func (s *waiterSet[K]) notifyWaiters(key K) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for waiter := range s.waiters[key] {
		select {
		case waiter <- struct{}{}:
		default:
		}
	}
}
