package clustermanager

import (
	"context"
	"fmt"
	"strings"

	"corona/clustermanager/state"
	"corona/internal/auth"
	"corona/model"
)

// Authenticate returns the identity of token. It fails on a follower, which may lack recent revocations.
func (m *Manager) Authenticate(_ context.Context, token string) (auth.TokenIdentity, error) {
	status := m.leaderStatus.Load()
	if status.term == nil {
		return auth.TokenIdentity{}, model.ErrNotLeader
	}
	return m.secret.Authenticate(token, status.keyring)
}

// AuthenticateLocally is Authenticate against the local state, which may lack recent revocations.
func (m *Manager) AuthenticateLocally(token string) (auth.TokenIdentity, error) {
	return m.secret.Authenticate(token, m.leaderStatus.Load().keyring)
}

// GetAdminToken returns the initial admin token of the current generation in the local state.
func (m *Manager) GetAdminToken() (token string, err error) {
	err = m.ReadState(func(s *state.State) { token = m.secret.SignAdminToken(s.AdminGeneration()) })
	return token, err
}

// CreateToken generates a token and stores its hash. A retry with the same caller.CallID returns the same token.
func (m *Manager) CreateToken(caller auth.Principal, name string, role auth.Role) (text string, token auth.StoredToken, err error) {
	if err := authorizeCluster(caller, auth.ActionAdminister); err != nil {
		return "", token, err
	}
	if err := auth.ValidateTokenName(name); err != nil {
		return "", token, err
	}
	if role != auth.RoleAdmin && strings.EqualFold(name, auth.InitialAdminName) {
		return "", token, fmt.Errorf("only an admin's token can be named %s: it would own the jobs of the initial admin token", name)
	}
	seed := ""
	if caller.CallID != "" {
		seed = fmt.Sprint(caller.IdempotencyKey(), " ", name, " ", role)
	}
	text = m.secret.NewToken(seed)
	token = auth.StoredToken{Hash: auth.HashToken(text), Name: name, Role: role, CreatedBy: caller.User, CreatedAt: m.getNowMillis()}
	return text, token, m.executeInSafeMode(caller, func(s *state.State) error { return s.AddToken(token) })
}

// ListTokens lists the stored tokens, oldest first.
func (m *Manager) ListTokens(caller auth.Principal) ([]auth.StoredToken, error) {
	if err := authorizeCluster(caller, auth.ActionAdminister); err != nil {
		return nil, err
	}
	keyring, err := m.readLinearizable(func(s *state.State) (*state.Keyring, error) { return &s.Keyring, nil })
	if err != nil {
		return nil, err
	}
	return keyring.ListTokens(), nil
}

// RevokeToken invalidates the token id for all subsequent calls.
func (m *Manager) RevokeToken(caller auth.Principal, id string) error {
	return m.executeAsAdmin(caller, func(s *state.State) error { return s.RevokeToken(id) })
}
