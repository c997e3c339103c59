package testutil

import (
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/auth"
)

// Connect returns a connection that is closed when the test ends. If options has only DataDir, it uses the admin token.
func Connect(t testing.TB, options client.Options) *client.Conn {
	t.Helper()
	conn, err := client.Connect(options)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// ConnectAs creates a token for name and role through admin, and returns a connection that uses it.
func ConnectAs(t testing.TB, admin *client.Conn, name string, role auth.Role) *client.Conn {
	t.Helper()
	issued, err := admin.Tokens().CreateToken(t.Context(), name, role.String())
	require.NoError(t, err)
	return Connect(t, client.Options{Addrs: admin.Options().Addrs, Token: issued.Token})
}

// ConnectAsAdmin returns a connection that uses the initial admin token.
func (s *Server) ConnectAsAdmin(t testing.TB) *client.Conn {
	t.Helper()
	return Connect(t, client.Options{DataDir: s.DataDir})
}

// ConnectAsAdmin returns a connection that uses the initial admin token.
func (s *ServerProcess) ConnectAsAdmin(t testing.TB) *client.Conn {
	t.Helper()
	return Connect(t, client.Options{DataDir: s.DataDir})
}
