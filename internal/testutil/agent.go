package testutil

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"corona/client"
	"corona/internal/agent"
)

// Default host and resources of a test's agent.
const (
	agentHost     = "127.0.0.1"
	agentCPUs     = 4
	agentMemoryMB = 4096
)

// StartAgent runs an agent in this process, and waits until it has joined. It accepts containers of any user.
// It stops, with its containers, when the test ends or stop is called. Only options.Conn and Name are required.
func StartAgent(t testing.TB, options agent.Options) (stop func()) {
	t.Helper()
	joined, runErr := make(chan struct{}), make(chan error, 1)
	options.Dir, options.Host, options.AnyUser, options.StopOnExit = t.TempDir(), agentHost, true, true
	options.Joined = sync.OnceFunc(func() { close(joined) })
	if options.CPUs == 0 {
		options.CPUs = agentCPUs
	}
	if options.MemoryMB == 0 {
		options.MemoryMB = agentMemoryMB
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() { runErr <- agent.Run(ctx, options) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-runErr; err != nil {
			t.Errorf("agent %s: %v", options.Name, err)
		}
	})
	t.Cleanup(stop)
	WaitUntil(t, "the agent joins", func() bool {
		select {
		case <-joined:
			return true
		default:
			return len(runErr) > 0
		}
	})
	return stop
}

// Agent is `corona agent` in a child process.
type Agent struct {
	*Process
	Dir string
	// Args may be changed before a Restart.
	Args []string

	env           []string
	supervisorPid int
}

// StartAgentProcess runs `corona agent` with the addresses and token of conn and the additional args, and waits until it
// has joined. It accepts containers of any user. Its supervisor and containers are stopped when the test ends.
func StartAgentProcess(t testing.TB, conn *client.Conn, name string, args ...string) *Agent {
	t.Helper()
	a := NewAgent(t, conn, name, append([]string{"--any-user"}, args...)...)
	a.Restart(t)
	return a
}

// NewAgent prepares an agent that is not started yet. Args[0] is its binary.
func NewAgent(t testing.TB, conn *client.Conn, name string, args ...string) *Agent {
	t.Helper()
	a := &Agent{Dir: t.TempDir()}
	a.env = buildEnvironment(conn.Options())
	a.Args = append([]string{
		BuildBinary(t), "agent", "--work-dir", a.Dir, "--name", name, "--host", agentHost,
		"--cpus", strconv.Itoa(agentCPUs), "--memory", strconv.Itoa(agentMemoryMB) + "MiB",
	}, args...)
	t.Cleanup(func() {
		if a.Process != nil && a.IsSupervisorRunning() {
			_ = syscall.Kill(a.supervisorPid, syscall.SIGTERM)
			WaitUntil(t, "the supervisor exits", func() bool { return !a.IsSupervisorRunning() })
		}
	})
	return a
}

// Start kills the agent with SIGKILL, if it runs, and starts it again in the same directory, without waiting for it to join.
func (a *Agent) Start(t testing.TB) {
	t.Helper()
	if a.Process != nil {
		a.Kill()
		a.SupervisorPid()
	}
	cmd := exec.Command(a.Args[0], a.Args[1:]...)
	cmd.Env = a.env
	a.Process = StartProcess(t, cmd)
}

// Restart calls Start and waits until the agent has joined.
func (a *Agent) Restart(t testing.TB) {
	t.Helper()
	a.Start(t)
	a.Output.WaitForText(t, "joined the cluster")
}

var supervisorPidPattern = regexp.MustCompile(`"supervisor":(\d+)`)

// SupervisorPid returns the supervisor's pid as the agent last logged it.
func (a *Agent) SupervisorPid() int {
	for _, match := range supervisorPidPattern.FindAllStringSubmatch(a.Output.String(), -1) {
		a.supervisorPid, _ = strconv.Atoi(match[1])
	}
	return a.supervisorPid
}

// IsSupervisorRunning reports whether SupervisorPid still belongs to this agent's supervisor.
func (a *Agent) IsSupervisorRunning() bool {
	arguments, _ := os.ReadFile("/proc/" + strconv.Itoa(a.SupervisorPid()) + "/cmdline")
	return string(arguments) == "corona-supervisor\x00"+a.Dir+"\x00"
}
