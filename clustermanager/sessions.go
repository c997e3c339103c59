package clustermanager

import (
	"cmp"
	"fmt"

	"corona/clustermanager/scheduler"
	"corona/clustermanager/state"
	"corona/internal/auth"
	"corona/model"
	"corona/sessions"
)

type SessionRegistration struct {
	Handle          string
	Pool            string // a dotted path with at least two components
	HistoryLocation string
}

// RunningSession is an element of Corona's getSessions response.
type RunningSession struct {
	Handle      string
	Info        sessions.Info    // Info.Pool is the resolved pool
	GrantCounts map[string]int32 // keyed by resource type
}

func (m *Manager) AllocateHandle(caller auth.Principal) (string, error) {
	if err := authorizeCluster(caller, auth.ActionUseCoronaPort); err != nil {
		return "", err
	}
	return m.executeAndCacheResult(caller, func(s *state.State) (string, error) { return s.AllocateHandle(), nil })
}

// StartSession starts a session in one of Corona's dialects. If handle is empty, it allocates one.
func (m *Manager) StartSession(caller auth.Principal, handle string, info sessions.Info, dialect sessions.Dialect) (SessionRegistration, error) {
	if err := authorizeCluster(caller, auth.ActionUseCoronaPort); err != nil {
		return SessionRegistration{}, err
	}
	start := func(s *state.State) (string, error) {
		session, err := s.StartSession(state.SessionOptions{Handle: handle, Info: info, Dialect: dialect, Loopback: caller.Addr.Unmap().IsLoopback()})
		if err != nil {
			return "", err
		}
		return session.Handle, nil
	}
	return m.executeWithResult(func(s *state.State) (SessionRegistration, error) {
		startedHandle, err := s.ExecuteIdempotent(caller.IdempotencyKey(), start)
		if err != nil {
			return SessionRegistration{}, err
		}
		session, err := s.GetSession(startedHandle)
		if err != nil {
			return SessionRegistration{}, err
		}
		return SessionRegistration{Handle: startedHandle, Pool: session.Pool, HistoryLocation: s.GetHistoryLocation(startedHandle)}, nil
	})
}

// touchCoronaSession returns a session that caller may use on the Corona port, and updates its LastHeartbeatAt.
func touchCoronaSession(s *state.State, caller auth.Principal, handle string) (*sessions.Session, error) {
	session, err := s.GetSession(handle)
	if err != nil {
		return nil, err
	}
	// The prefix of Object is added only on failure, to avoid an allocation in every call.
	owner := auth.Owner{Object: handle, Unauthenticated: !session.Dialect.Behavior().Authenticated}
	if err := auth.Authorize(caller, auth.ActionUseCoronaPort, owner); err != nil {
		return nil, &model.InvalidSessionError{Message: "session " + err.Error()}
	}
	session.LastHeartbeatAt = s.Now
	return session, nil
}

func bindSession(caller auth.Principal, handle string, mutate func(*state.State, *sessions.Session) error) func(*state.State) error {
	return func(s *state.State) error {
		session, err := touchCoronaSession(s, caller, handle)
		if err != nil {
			return err
		}
		return mutate(s, session)
	}
}

func (m *Manager) mutateSession(caller auth.Principal, handle string, mutate func(*state.State, *sessions.Session) error) error {
	return m.executeMutation(caller, bindSession(caller, handle, mutate))
}

// UpdateSession changes a session's name, URL, priority and deadline.
func (m *Manager) UpdateSession(caller auth.Principal, handle string, info sessions.Info) error {
	return m.mutateSession(caller, handle, func(s *state.State, session *sessions.Session) error { return s.UpdateSession(session, info) })
}

// EndSession ends a session with status, and releases its requests and grants.
func (m *Manager) EndSession(caller auth.Principal, handle string, status model.SessionStatus) error {
	return m.mutateSession(caller, handle, func(s *state.State, session *sessions.Session) error { return s.EndSession(session, status, "") })
}

// HandleSessionHeartbeat resets the session's expiry. usage is its peak memory by resource type, and may be nil.
func (m *Manager) HandleSessionHeartbeat(caller auth.Principal, handle string, usage map[string][]int64) error {
	caller.CallID = "" // heartbeats are idempotent, and would fill the idempotency cache
	return m.mutateSession(caller, handle, func(s *state.State, session *sessions.Session) error {
		s.ReportUsage(session, usage)
		return nil
	})
}

// AddRequests adds asks atomically. dialect is the encoding of the call, which subsequent callbacks use.
func (m *Manager) AddRequests(caller auth.Principal, handle string, dialect sessions.Dialect, asks []sessions.Ask) error {
	return m.executeWithRacks(caller, func(s *state.State, racks state.RackLookup) error {
		session, err := touchCoronaSession(s, caller, handle)
		if err == nil {
			err = s.AddRequests(session, asks, racks)
		}
		if err == nil && len(asks) > 0 {
			s.SetDialect(session, dialect)
		}
		return err
	})
}

// ReleaseRequests removes requests, whether pending, granted or revoked.
func (m *Manager) ReleaseRequests(caller auth.Principal, handle string, ids []int32) error {
	return m.executeWithDedup(caller, command{isRelease: true, mutate: bindSession(caller, handle, func(s *state.State, session *sessions.Session) error {
		s.ReleaseRequests(session, ids)
		return nil
	})})
}

// ResolvePool returns the pool for a job with inputSize that requests requestedPool, and that pool's whitelist.
func (m *Manager) ResolvePool(caller auth.Principal, requestedPool string, inputSize int64) (pool, whitelist string, err error) {
	if err := authorizeCluster(caller, auth.ActionReadSummary); err != nil {
		return "", "", err
	}
	err = m.executeWithoutDedup(func(s *state.State) (err error) {
		pool, whitelist, err = s.ResolvePool(requestedPool, inputSize)
		return err
	})
	return pool, whitelist, err
}

// ListRunningSessions lists the live sessions, oldest first.
func (m *Manager) ListRunningSessions(caller auth.Principal) ([]RunningSession, error) {
	if err := authorizeCluster(caller, auth.ActionReadSummary); err != nil {
		return nil, err
	}
	return m.executeWithResult(func(s *state.State) (running []RunningSession, _ error) {
		for _, session := range s.Sessions.ListBySerial() {
			row := RunningSession{Handle: session.Handle, Info: session.Info, GrantCounts: map[string]int32{}}
			for _, usage := range session.Usages {
				row.GrantCounts[usage.Type] = int32(usage.Granted.Len)
			}
			running = append(running, row)
		}
		return running, nil
	})
}

func (m *Manager) GetSessionInfo(caller auth.Principal, handle string) (sessions.Info, error) {
	if err := authorizeCluster(caller, auth.ActionReadSummary); err != nil {
		return sessions.Info{}, err
	}
	return m.executeWithResult(func(s *state.State) (sessions.Info, error) {
		session, err := s.GetSession(handle)
		if err != nil {
			return sessions.Info{}, err
		}
		return session.Info, nil
	})
}

// KillSessions ends the sessions atomically. requester is recorded in the end reason if caller.User is empty.
func (m *Manager) KillSessions(caller auth.Principal, handles []string, requester string) error {
	return m.executeMutation(caller, func(s *state.State) error {
		for _, handle := range handles {
			session := s.Sessions.Find(handle)
			if session == nil {
				return fmt.Errorf("there is no running session %.100q", handle)
			}
			owner := auth.Owner{Object: "session " + handle, User: session.User, Unauthenticated: !session.Dialect.Behavior().Authenticated}
			if err := auth.Authorize(caller, auth.ActionKillSession, owner); err != nil {
				return err
			}
		}
		reason := fmt.Sprintf("killed by %.200s", cmp.Or(caller.User, requester, caller.Addr.String()))
		for _, handle := range handles {
			if session := s.Sessions.Find(handle); session != nil { // handles may contain duplicates
				_ = s.EndSession(session, model.SessionKilled, reason)
			}
		}
		return nil
	})
}

func (m *Manager) ExplainPendingRequests(handle string) (reasons []scheduler.PendingReason, err error) {
	loopErr := m.ReadState(func(s *state.State) {
		var session *sessions.Session
		if session, err = s.GetSession(handle); err == nil {
			reasons = s.ExplainPendingRequests(session)
		}
	})
	return reasons, cmp.Or(loopErr, err)
}
