package testutil

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/client"
)

var buildDir string

// Main runs a package's tests and then removes the binary. TestMain must call it, directly or through
// goleak.VerifyTestMain, in every package that starts corona as a process.
type Main struct{ *testing.M }

// Run runs the tests and returns their exit code.
func (m Main) Run() int {
	var err error
	if buildDir, err = os.MkdirTemp("", "corona-test-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(buildDir) }()
	return m.M.Run()
}

var buildBinaryOnce = sync.OnceValues(func() (string, error) {
	path := filepath.Join(buildDir, "corona")
	// Omitting debug information halves the link time.
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "corona/cmd/corona").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return path, nil
})

// BuildBinary returns the path of the corona command, which is built once for a package's tests.
func BuildBinary(t testing.TB) string {
	t.Helper()
	if buildDir == "" {
		t.Fatal("add to the package: func TestMain(m *testing.M) { os.Exit(testutil.Main{M: m}.Run()) }")
	}
	path, err := buildBinaryOnce()
	require.NoError(t, err, "building corona")
	return path
}

// Process is a child process of a test.
type Process struct {
	Output *OutputBuffer // stdout and stderr, except a stream that the exec.Cmd already redirects

	cmd    *exec.Cmd
	exited chan struct{}
}

// StartCommand starts the corona command in an empty directory, which is also its default data directory.
func StartCommand(t testing.TB, args ...string) *Process {
	t.Helper()
	return startBinary(t, BuildBinary(t), args)
}

func startBinary(t testing.TB, binary string, args []string) *Process {
	t.Helper()
	cmd := exec.Command(binary, args...)
	cmd.Dir = t.TempDir()
	cmd.Env = buildEnvironment(client.Options{DataDir: cmd.Dir})
	return StartProcess(t, cmd)
}

// StartProcess starts any command, and kills it when the test ends. A failed test prints its output.
func StartProcess(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Output: newOutputBuffer(t, strings.Join(cmd.Args, " ")), cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = p.Output
	}
	if cmd.Stderr == nil {
		cmd.Stderr = p.Output
	}
	cmd.WaitDelay = time.Second // descendants may keep the output pipes open
	require.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(p.Kill)
	return p
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits for the process to exit.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Stop sends signal, waits for the process to exit, and returns its exit code.
func (p *Process) Stop(t testing.TB, signal syscall.Signal) int {
	t.Helper()
	p.Signal(signal)
	return p.Wait(t)
}

// HasExited reports whether the process has exited.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait waits for the process to exit, and returns its exit code.
func (p *Process) Wait(t testing.TB) int {
	t.Helper()
	WaitUntil(t, "the process exits", p.HasExited)
	return p.cmd.ProcessState.ExitCode()
}
