package testutil

import (
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/auth"
)

// ServerProcess is `corona serve` in a child process. Binary, Args and DataDir may be changed before a Restart.
type ServerProcess struct {
	*Process
	Addr, HTTPAddr, DataDir string
	Binary                  string
	Args                    []string // appended to the flags that set the addresses and the data directory
}

// NewServerProcess prepares a manager with free ports and an empty data directory. Restart starts it.
func NewServerProcess(t testing.TB, args ...string) *ServerProcess {
	t.Helper()
	return &ServerProcess{Addr: FindFreeAddr(t), HTTPAddr: FindFreeAddr(t), DataDir: t.TempDir(), Binary: BuildBinary(t), Args: args}
}

// StartServerProcess runs `corona serve` with the additional args, and waits until both ports accept connections.
func StartServerProcess(t testing.TB, args ...string) *ServerProcess {
	t.Helper()
	s := NewServerProcess(t, args...)
	s.Restart(t)
	return s
}

// Restart kills the manager with SIGKILL, if it is running, and starts it with the same ports and data.
func (s *ServerProcess) Restart(t testing.TB) {
	t.Helper()
	if s.Process != nil {
		s.Kill()
	}
	args := []string{"serve", "--data-dir", s.DataDir}
	for _, define := range formatAddressDefines(s.Addr, s.HTTPAddr) {
		args = append(args, "-D", define)
	}
	s.Process = startBinary(t, s.Binary, append(args, s.Args...))
	WaitUntil(t, "the manager listens", func() bool {
		require.False(t, s.HasExited(), "the manager exited during startup")
		conn, err := net.Dial("tcp", s.Addr) // the Corona port opens last
		return err == nil && conn.Close() == nil
	})
}

// Cluster is a single manager in a child process, with the admin's connection and shell.
type Cluster struct {
	*Shell  // locates the manager and the admin token through the data directory
	Manager *ServerProcess
	Admin   *client.Conn
	// AgentConn returns the connection, with the agent role, that StartAgent uses. The first call creates its token.
	AgentConn func() *client.Conn
}

// StartCluster starts a manager with the additional serveArgs, and no agents.
func StartCluster(t testing.TB, serveArgs ...string) *Cluster {
	t.Helper()
	manager := StartServerProcess(t, serveArgs...)
	c := &Cluster{Shell: NewShell(t, client.Options{DataDir: manager.DataDir}), Manager: manager, Admin: manager.ConnectAsAdmin(t)}
	c.AgentConn = sync.OnceValue(func() *client.Conn { return c.ConnectAs("rack", auth.RoleAgent) })
	return c
}

// ConnectAs creates a token for name and role, and returns a connection that uses it.
func (c *Cluster) ConnectAs(name string, role auth.Role) *client.Conn {
	c.T.Helper()
	return ConnectAs(c.T, c.Admin, name, role)
}

// NewUserShell creates a token for user, and returns a shell that uses it in a separate directory, as on another host.
func (c *Cluster) NewUserShell(user string) *Shell {
	c.T.Helper()
	return NewShell(c.T, c.ConnectAs(user, auth.RoleUser).Options())
}

// StartAgent calls StartAgentProcess with AgentConn.
func (c *Cluster) StartAgent(name string, args ...string) *Agent {
	c.T.Helper()
	return StartAgentProcess(c.T, c.AgentConn(), name, args...)
}
