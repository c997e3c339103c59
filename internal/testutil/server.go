// Package testutil is the harness of the integration and end-to-end tests. Server runs a manager in the test's process.
// Cluster and Group run managers as child processes, Agent runs an agent, Shell runs the CLI, and Proxy injects network faults.
package testutil

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"corona/internal/server"
)

// DefaultTimeout bounds every wait in a test. It allows for the race detector on a loaded machine.
const DefaultTimeout = 30 * time.Second

// WaitUntil polls condition, and fails the test if it is still false after DefaultTimeout.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(DefaultTimeout)
	for interval := time.Millisecond; !condition(); interval = min(2*interval, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting until %s", DefaultTimeout, description)
		}
		time.Sleep(interval)
	}
}

// NewTimeoutContext returns a context that expires after DefaultTimeout, for calls that would otherwise retry for minutes.
func NewTimeoutContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), DefaultTimeout)
	t.Cleanup(cancel)
	return ctx
}

// FindFreeAddr returns a loopback address whose port is reserved until the test ends, so that a server can bind it again
// after a restart. Connections are refused while no server listens.
func FindFreeAddr(t testing.TB) string {
	t.Helper()
	// A socket that is bound but does not listen reserves the port, but lets a listener with SO_REUSEADDR share it.
	socketFD, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	syscall.CloseOnExec(socketFD)
	if closeSocket := func() { _ = syscall.Close(socketFD) }; runtime.GOOS == "linux" {
		t.Cleanup(closeSocket)
	} else {
		defer closeSocket() // other kernels do not share a bound port
	}
	errReuse := syscall.SetsockoptInt(socketFD, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	errBind := syscall.Bind(socketFD, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	boundAddr, err := syscall.Getsockname(socketFD)
	require.NoError(t, errors.Join(errReuse, errBind, err))
	return fmt.Sprint("127.0.0.1:", boundAddr.(*syscall.SockaddrInet4).Port)
}

// Server is a manager in the test's process.
type Server struct {
	*server.Server
	DataDir string
	Log     *OutputBuffer

	options server.Options
}

// StartServer runs a manager on free ports until the test ends. options.DataDir defaults to a temporary directory.
// Settings go in options.Source.Defines or options.Adjust. A failed test prints the log.
func StartServer(t testing.TB, options server.Options) *Server {
	t.Helper()
	if options.DataDir == "" {
		options.DataDir = t.TempDir()
	}
	s := &Server{DataDir: options.DataDir, Log: newOutputBuffer(t, "the manager")}
	options.Log = zerolog.New(s.Log).With().Timestamp().Logger()
	options.Source.Defines = append(formatAddressDefines(FindFreeAddr(t), FindFreeAddr(t)), options.Source.Defines...)
	s.options = options
	s.Restart(t)
	t.Cleanup(func() { s.stop(t) })
	return s
}

func formatAddressDefines(addr, httpAddr string) []string {
	return []string{"cm.server.address=" + addr, "cm.server.http.address=" + httpAddr}
}

// Restart stops the manager, unless it is stopped, and starts it again with the same ports and data.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	if s.Server != nil {
		s.stop(t)
	}
	started, err := server.Start(t.Context(), s.options)
	require.NoError(t, err, "starting the manager")
	s.Server = started
}

func (s *Server) stop(t testing.TB) {
	if err := s.Close(); err != nil {
		t.Errorf("closing the manager: %v", err)
	}
}
