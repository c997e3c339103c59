package clustermanager

import (
	"errors"
	"maps"

	"corona/clustermanager/state"
	"corona/internal/auth"
	"corona/model"
)

// command is a unit of work for the event loop. Exactly one of mutate and loopFunc is set.
type command struct {
	mutate            func(*state.State) error // runs only on the leader, and completes once its records are durable
	allowedInSafeMode bool
	isRelease         bool
	loopFunc          func(*loop) // runs in any role, and completes immediately

	err  error
	done chan struct{} // nil for an asynchronous command
}

func (c *command) completeCommand(err error) {
	c.err = err
	if c.done != nil {
		c.done <- struct{}{}
	}
}

// enqueueCommand returns false if the Manager is closed.
func (m *Manager) enqueueCommand(request *command) bool {
	m.enqueueMu.RLock()
	defer m.enqueueMu.RUnlock()
	if m.closed {
		return false
	}
	if request.isRelease {
		m.releaseQueue <- request
	} else {
		m.commandQueue <- request
	}
	return true
}

// submitCommand enqueues request and blocks until it completes.
func (m *Manager) submitCommand(request command) error {
	pooled := m.commandPool.Get().(*command)
	request.done = pooled.done
	*pooled = request
	if !m.enqueueCommand(pooled) {
		return model.ErrNotLeader
	}
	<-pooled.done
	err := pooled.err
	*pooled = command{done: pooled.done}
	m.commandPool.Put(pooled)
	return err
}

// ReadState runs query on the event loop, on a leader or a follower, so it may observe uncommitted state. query must
// return quickly, and must neither modify the state nor retain references to mutable parts of it.
func (m *Manager) ReadState(query func(*state.State)) error {
	return m.runOnLoop(func(l *loop) {
		l.state.Now = m.getNowMillis()
		query(l.state)
	})
}

func (m *Manager) runOnLoop(loopFunc func(*loop)) error {
	return m.submitCommand(command{loopFunc: loopFunc})
}

// readLinearizable runs read on the leader, also in safe mode, and returns once the state that it observed is durable.
func (m *Manager) readLinearizable[T any](read func(*state.State) (T, error)) (result T, err error) {
	err = m.executeInSafeMode(auth.Principal{}, func(s *state.State) (err error) {
		result, err = read(s)
		return err
	})
	return result, err
}

// executeMutation runs mutate at most once per idempotency key of caller. In safe mode it returns model.ErrSafeMode.
func (m *Manager) executeMutation(caller auth.Principal, mutate func(*state.State) error) error {
	return m.executeWithDedup(caller, command{mutate: mutate})
}

// executeInSafeMode is executeMutation for commands that are also allowed in safe mode.
func (m *Manager) executeInSafeMode(caller auth.Principal, mutate func(*state.State) error) error {
	return m.executeWithDedup(caller, command{mutate: mutate, allowedInSafeMode: true})
}

// executeWithoutDedup is executeMutation for commands that are idempotent, or whose retry must compute a new result.
func (m *Manager) executeWithoutDedup(mutate func(*state.State) error) error {
	return m.executeMutation(auth.Principal{}, mutate)
}

// executeWithResult is executeWithoutDedup for a command with a result.
func (m *Manager) executeWithResult[T any](mutate func(*state.State) (T, error)) (result T, err error) {
	err = m.executeWithoutDedup(func(s *state.State) (err error) {
		result, err = mutate(s)
		return err
	})
	return result, err
}

// executeAndCacheResult is executeMutation for a command with a result, which is cached for retries.
func (m *Manager) executeAndCacheResult(caller auth.Principal, mutate func(*state.State) (string, error)) (string, error) {
	return m.executeWithResult(func(s *state.State) (string, error) { return s.ExecuteIdempotent(caller.IdempotencyKey(), mutate) })
}

func (m *Manager) executeWithDedup(caller auth.Principal, c command) error {
	if key, mutate := caller.IdempotencyKey(), c.mutate; key != "" {
		c.mutate = func(s *state.State) error {
			_, err := s.ExecuteIdempotent(key, func(s *state.State) (string, error) { return "", mutate(s) })
			return err
		}
	}
	err := m.submitCommand(c)
	if err == nil {
		return nil
	}
	// InvalidSessionError fails the client's job, so a stale leader must not return it.
	if _, isFatal := errors.AsType[*model.InvalidSessionError](err); isFatal {
		if term := m.leaderStatus.Load().term; term == nil || term.VerifyLeadership() != nil {
			return model.ErrNotLeader
		}
	}
	return err
}

// executeWithRacks retries mutate after resolving the hosts of its UnknownRacksError on the calling goroutine, so that
// the event loop never blocks on DNS or the topology script.
func (m *Manager) executeWithRacks(caller auth.Principal, mutate func(*state.State, state.RackLookup) error) error {
	var resolvedRacks map[string]string
	lookupRack := func(host string) (string, bool) {
		if rack, ok := resolvedRacks[host]; ok {
			return rack, true
		}
		return m.rackResolver.LookupCachedRack(host)
	}
	for {
		err := m.executeMutation(caller, func(s *state.State) error { return mutate(s, lookupRack) })
		racksErr, ok := errors.AsType[*model.UnknownRacksError](err)
		if !ok {
			return err
		}
		newRacks, err := m.rackResolver.ResolveRacks(m.ctx, racksErr.Hosts)
		if err != nil {
			return err
		}
		maps.Copy(newRacks, resolvedRacks)
		resolvedRacks = newRacks
	}
}

// authorizeCluster authorizes an action whose object has no owner. Commands on applications and on session output
// call auth.Authorize in package state, which stores their owners.
func authorizeCluster(caller auth.Principal, action auth.Action) error {
	return auth.Authorize(caller, action, auth.ClusterOwner)
}
