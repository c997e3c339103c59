//go:build linux

package supervisor

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"corona/internal/agent/driver"
)

// gobConnection is either end of the socket between agent and supervisor.
type gobConnection struct {
	net.Conn
	decoder *gob.Decoder
	encoder *gob.Encoder // safe for concurrent use
}

func newGobConnection(conn net.Conn) *gobConnection {
	return &gobConnection{Conn: conn, decoder: gob.NewDecoder(conn), encoder: gob.NewEncoder(conn)}
}

// withSocketPath calls open with a path through /proc/self/fd, because a Unix socket path is limited to 107 bytes.
func withSocketPath[T any](directory AgentDirectory, open func(network, path string) (T, error)) (result T, err error) {
	privateDirectory, err := os.Open(directory.PrivatePath())
	if err != nil {
		return result, err
	}
	defer privateDirectory.Close()
	return open("unix", fmt.Sprintf("/proc/self/fd/%d/supervisor.socket", privateDirectory.Fd()))
}

// Client is an agent's connection to its supervisor.
type Client struct {
	HandshakeResponse
	connection *gobConnection
	pid        int // the supervisor's pid in the caller's PID namespace, or zero if it is not visible there
}

// The handshake timeouts. A new supervisor first cleans up after its predecessor.
const (
	attachTimeout  = 5 * time.Second
	startupTimeout = 10 * time.Second
)

// RejectionError is a supervisor's permanent rejection of the settings or the machine.
type RejectionError struct{ Reason string }

func (e *RejectionError) Error() string { return e.Reason }

// Connect attaches to the supervisor of directory, or starts one. It kills a supervisor that does not complete the handshake.
func Connect(ctx context.Context, directory AgentDirectory, settings Settings) (*Client, error) {
	settings.Version = protocolVersion
	client := &Client{}
	conn, err := withSocketPath(directory, net.Dial)
	if err == nil {
		client.pid = getPeerPid(conn)
		err = client.performHandshake(ctx, conn, settings, attachTimeout)
	}
	if err != nil && ctx.Err() == nil && !IsNodeFault(err) {
		if conn, client.pid, err = startProcess(directory); err == nil {
			err = client.performHandshake(ctx, conn, settings, startupTimeout)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("starting the supervisor (its log is %s): %w", directory.getFilePath("log"), err)
	}
	if client.Refusal != "" {
		client.Close()
		if client.NodeFault {
			return nil, nodeFault{errors.New(client.Refusal)}
		}
		return nil, &RejectionError{client.Refusal}
	}
	return client, nil
}

func getPeerPid(conn net.Conn) (pid int) {
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

// performHandshake measures timeout in ticks, so that a pause of the calling process does not count toward it.
func (c *Client) performHandshake(ctx context.Context, conn net.Conn, settings Settings, timeout time.Duration) error {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	c.connection = newGobConnection(conn)
	result := make(chan error, 1)
	go func() {
		err := c.connection.encoder.Encode(settings)
		if err == nil {
			err = c.connection.decoder.Decode(&c.HandshakeResponse)
		}
		result <- err
	}()
	ticks := time.Tick(PingPeriod)
	for range timeout / PingPeriod {
		select {
		case err := <-result:
			if err != nil {
				_ = conn.Close()
			}
			return err
		case <-ticks:
		}
	}
	c.Kill()
	return fmt.Errorf("process %d did not complete the handshake within %v, and was killed (%v)", c.pid, timeout, <-result)
}

// PingPeriod is how often an agent checks that its supervisor responds.
const PingPeriod = 250 * time.Millisecond

// IsOutdated reports whether the supervisor's protocol revision is older than this binary's.
func (c *Client) IsOutdated() bool { return c.Revision < currentRevision }

// CanPing reports whether the supervisor implements AgentMessage.Ping.
func (c *Client) CanPing() bool { return c.Revision > 0 }

// Kill kills an unresponsive supervisor with its containers, and closes the connection.
func (c *Client) Kill() {
	if c.pid > 0 {
		driver.KillTree(c.pid)
	}
	c.Close()
}

// startProcess passes the first connection as standard input, so that the agent need not wait for the listening socket.
func startProcess(directory AgentDirectory) (conn net.Conn, pid int, err error) {
	socketFDs, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	agentEnd, supervisorEnd := os.NewFile(uintptr(socketFDs[0]), "agent"), os.NewFile(uintptr(socketFDs[1]), "supervisor")
	defer agentEnd.Close()
	defer supervisorEnd.Close()
	cmd := newSelfCommand(supervisorEnd, processName, string(directory))
	if log, err := os.OpenFile(directory.getFilePath("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil { // the disk may be full
		defer log.Close()
		cmd.Stderr = log
	}
	if err := cmd.Start(); err != nil {
		return nil, 0, err
	}
	pid = cmd.Process.Pid
	go cmd.Wait() //nolint:errcheck // Reaps the process; EOF on the socket reports its exit.
	conn, err = net.FileConn(agentEnd)
	return conn, pid, err
}

// newSelfCommand runs this program in a new session, with args[0] selecting its role.
func newSelfCommand(stdin *os.File, args ...string) *exec.Cmd {
	return &exec.Cmd{Path: "/proc/self/exe", Args: args, Env: []string{}, Dir: "/", Stdin: stdin, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
}

// Send is safe for concurrent use.
func (c *Client) Send(message AgentMessage) error { return c.connection.encoder.Encode(message) }

// Receive blocks until the next batch. It fails once the supervisor has exited or the connection is closed.
func (c *Client) Receive() (events EventBatch, err error) {
	err = c.connection.decoder.Decode(&events)
	return events, err
}

// Detach half-closes the connection. Receive fails once the supervisor has closed its end or, if it is idle, has exited.
func (c *Client) Detach() {
	_ = c.connection.SetReadDeadline(time.Now().Add(5 * time.Second))
	_ = c.connection.Conn.(*net.UnixConn).CloseWrite()
}

// Close closes the connection. The containers keep running.
func (c *Client) Close() { _ = c.connection.Close() }
