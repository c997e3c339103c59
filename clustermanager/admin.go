package clustermanager

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"corona/clustermanager/state"
	"corona/conf"
	"corona/internal/auth"
	"corona/model"
)

// ProxyJobTracker receives the safe-mode flag, which makes Hadoop clients wait instead of failing.
type ProxyJobTracker interface {
	SetSafeMode(ctx context.Context, enabled bool) error
}

// executeAsAdmin is executeInSafeMode for a caller that is authorized for auth.ActionAdminister.
func (m *Manager) executeAsAdmin(caller auth.Principal, mutate func(*state.State) error) error {
	if err := authorizeCluster(caller, auth.ActionAdminister); err != nil {
		return err
	}
	return m.executeInSafeMode(caller, mutate)
}

// SetPolicy replaces the pools, the scheduler settings and the host lists.
func (m *Manager) SetPolicy(caller auth.Principal, policy conf.Policy) error {
	return m.executeAsAdmin(caller, func(s *state.State) error {
		s.SetPolicy(policy)
		return nil
	})
}

// SetHostLists replaces only Policy.Hosts.
func (m *Manager) SetHostLists(caller auth.Principal, lists conf.HostLists) error {
	if err := authorizeCluster(caller, auth.ActionAdminister); err != nil {
		return err
	}
	return m.executeMutation(caller, func(s *state.State) error {
		policy := *s.Policy
		policy.Hosts = lists
		s.SetPolicy(policy)
		return nil
	})
}

// IsInSafeMode reports whether this server is the leader and safe mode is enabled.
func (m *Manager) IsInSafeMode() bool {
	status := m.leaderStatus.Load()
	return status.term != nil && status.safeMode
}

// SetSafeMode enables or disables safe mode. The proxy job tracker's flag is set before calls are rejected and cleared
// after they are accepted again. A failure to update that flag is only logged.
func (m *Manager) SetSafeMode(caller auth.Principal, enabled bool) error {
	if err := authorizeCluster(caller, auth.ActionAdminister); err != nil {
		return err
	}
	if !m.IsLeader() {
		return model.ErrNotLeader
	}
	if enabled {
		m.setProxySafeMode(true)
	}
	err := m.executeInSafeMode(caller, func(s *state.State) error {
		s.SetSafeMode(enabled)
		return nil
	})
	if err == nil && !enabled {
		m.setProxySafeMode(false)
	}
	return err
}

func (m *Manager) setProxySafeMode(enabled bool) {
	if m.proxy == nil {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, 5*time.Second)
	defer cancel()
	if err := m.proxy.SetSafeMode(ctx, enabled); err != nil {
		m.log.Warn().Err(err).Bool("on", enabled).Msg("the proxy job tracker did not accept the safe-mode flag")
	}
}

func (m *Manager) CheckInvariants() (problems []string, err error) {
	err = m.ReadState(func(s *state.State) { problems = s.CheckInvariants() })
	return problems, err
}

// PlanPolicy computes the effect of policy on a copy of the state, outside the event loop.
func (m *Manager) PlanPolicy(policy conf.Policy) (model.PolicyPlan, error) {
	if err := policy.Validate(); err != nil {
		return model.PolicyPlan{}, err
	}
	m.planMu.Lock() // limits memory use to one copy of the state
	defer m.planMu.Unlock()
	var encoded bytes.Buffer
	snapshot, _ := m.CaptureSnapshot()
	if _, err := snapshot.WriteTo(&encoded); err != nil {
		return model.PolicyPlan{}, err
	}
	stateCopy, err := state.RestoreSnapshot(m.config, &encoded)
	if err != nil {
		return model.PolicyPlan{}, fmt.Errorf("copying the state: %w", err)
	}
	stateCopy.Now = m.getNowMillis()
	return stateCopy.PlanPolicy(policy), nil
}
