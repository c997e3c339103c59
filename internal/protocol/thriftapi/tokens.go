package thriftapi

import (
	"context"

	"corona/clustermanager"
	"corona/gen-go/tokens"
	"corona/internal/auth"
	"corona/internal/httpserver"
	"corona/internal/idlconv"
)

// TokenService implements the service in thrift/tokens.thrift.
type TokenService struct {
	Manager *clustermanager.Manager
	// ListAddresses returns the managers' externally reachable HTTP addresses.
	ListAddresses func() []string
	// OnRevoke is called before RevokeToken returns.
	OnRevoke func()
}

// Mount registers the service for RoleAdmin only.
func (t TokenService) Mount(server *httpserver.Server) {
	server.MountThrift(tokens.TOKENS_PATH, tokens.NewTokensProcessor(t), httpserver.AccessPolicy{MaxBodyBytes: 4 << 10})
}

func (t TokenService) CreateToken(ctx context.Context, name, roleName string) (*tokens.IssuedToken, error) {
	role, err := auth.ParseRole(roleName)
	if err != nil {
		return nil, err
	}
	text, token, err := t.Manager.CreateToken(httpserver.GetPrincipal(ctx), name, role)
	if err != nil {
		return nil, err
	}
	return &tokens.IssuedToken{Info: toTokenInfo(token), Token: text, Addresses: t.ListAddresses()}, nil
}

func (t TokenService) ListTokens(ctx context.Context) ([]*tokens.TokenInfo, error) {
	stored, err := t.Manager.ListTokens(httpserver.GetPrincipal(ctx))
	initialAdmin := &tokens.TokenInfo{ID: auth.InitialAdminName, Name: auth.InitialAdminName, Role: auth.RoleAdmin.String()}
	return append([]*tokens.TokenInfo{initialAdmin}, idlconv.MapSlice(stored, toTokenInfo)...), err
}

func (t TokenService) RevokeToken(ctx context.Context, id string) error {
	defer t.OnRevoke()
	return t.Manager.RevokeToken(httpserver.GetPrincipal(ctx), id)
}

func toTokenInfo(t auth.StoredToken) *tokens.TokenInfo {
	return &tokens.TokenInfo{ID: t.Hash.ID(), Name: t.Name, Role: t.Role.String(), CreatedBy: t.CreatedBy, CreatedAt: t.CreatedAt}
}
