package testutil

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
)

// Shell runs CLI commands with a fixed binary, working directory and environment.
type Shell struct {
	T      testing.TB
	Binary string
	Dir    string // writable by tasks
	Env    []string
}

// NewShell returns a shell in a new shared directory. Its commands connect with the Addrs, Token and DataDir of options.
func NewShell(t testing.TB, options client.Options) *Shell {
	t.Helper()
	return (&Shell{T: t, Binary: BuildBinary(t), Dir: CreateSharedDirectory(t)}).WithOptions(options)
}

// WithOptions returns a copy of s whose environment is rebuilt from options. DataDir defaults to an empty directory.
func (s *Shell) WithOptions(options client.Options) *Shell {
	if options.DataDir == "" {
		options.DataDir = s.T.TempDir()
	}
	return &Shell{T: s.T, Binary: s.Binary, Dir: s.Dir, Env: buildEnvironment(options)}
}

func buildEnvironment(options client.Options) []string {
	return append(os.Environ(), "CORONA_DATA_DIR="+options.DataDir, client.AddrEnv+"="+strings.Join(options.Addrs, ","), client.TokenEnv+"="+options.Token)
}

// CreateSharedDirectory returns a temporary directory with mode 777. A root agent runs tasks as another user, who
// cannot access t.TempDir.
func CreateSharedDirectory(t testing.TB) string {
	t.Helper()
	directory, err := os.MkdirTemp("", "corona-shared-") //nolint:usetesting // the parent of t.TempDir has mode 700
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(directory) })
	require.NoError(t, os.Chmod(directory, 0o777))
	return directory
}

// ResolvePath returns the absolute path of name in s.Dir.
func (s *Shell) ResolvePath(name string) string { return filepath.Join(s.Dir, name) }

// WriteFile creates a file and its parent directories in s.Dir, and returns its path.
func (s *Shell) WriteFile(name, content string) string {
	s.T.Helper()
	path := s.ResolvePath(name)
	require.NoError(s.T, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(s.T, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// ReadFile returns the content of a file in s.Dir, or "" if it cannot be read.
func (s *Shell) ReadFile(name string) string {
	content, _ := os.ReadFile(s.ResolvePath(name))
	return string(content)
}

// NewCommand returns a CLI command that the caller can modify and pass to StartCommand.
func (s *Shell) NewCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(s.Binary, args...)
	cmd.Dir, cmd.Env = s.Dir, slices.Clone(s.Env)
	return cmd
}

// StartCommand starts cmd, and captures stdout and stderr separately.
func (s *Shell) StartCommand(cmd *exec.Cmd) *Command {
	s.T.Helper()
	stdout := new(OutputBuffer)
	cmd.Stdout = stdout
	process := StartProcess(s.T, cmd)
	return &Command{Process: process, Stdout: stdout, Stderr: process.Output, t: s.T}
}

// Start starts a CLI command without waiting for it.
func (s *Shell) Start(args ...string) *Command {
	s.T.Helper()
	return s.StartCommand(s.NewCommand(args...))
}

// Run runs a CLI command, and requires exit code 0.
func (s *Shell) Run(args ...string) *Command {
	s.T.Helper()
	return s.Start(args...).RequireExitCode(0)
}

// RunJSON runs a CLI command with --json, and decodes its stdout.
func (s *Shell) RunJSON[T any](args ...string) (result T) {
	s.T.Helper()
	require.NoError(s.T, json.Unmarshal([]byte(s.Run(append(args, "--json")...).Stdout.String()), &result))
	return result
}

// TryRun runs a CLI command with a timeout of 3*DefaultTimeout. The error includes stderr. It never fails the test,
// so any goroutine may call it.
func (s *Shell) TryRun(args ...string) (stdout string, err error) {
	ctx, cancel := context.WithTimeout(s.T.Context(), 3*DefaultTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, s.Binary, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = s.Dir, s.Env, &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("corona %q: %w: %s", args, err, &stderr)
	}
	return string(output), err
}

// WaitForStdout repeats a CLI command until its stdout contains expected.
func (s *Shell) WaitForStdout(expected string, args ...string) {
	s.T.Helper()
	WaitUntil(s.T, fmt.Sprintf("corona %q prints %q", args, expected), func() bool {
		stdout, _ := s.TryRun(args...)
		return strings.Contains(stdout, expected)
	})
}

// Command is a CLI process. Its Require methods return the receiver for chaining. Those that check a stream do not wait for the exit.
type Command struct {
	*Process
	Stdout, Stderr *OutputBuffer

	t testing.TB
}

// RequireExitCode waits for the command to exit with expected.
func (c *Command) RequireExitCode(expected int) *Command {
	c.t.Helper()
	if actual := c.Wait(c.t); actual != expected {
		c.t.Fatalf("exit code is %d, expected %d\nstdout: %.2000s\nstderr: %.2000s", actual, expected, c.Stdout, c.Stderr)
	}
	return c
}

// RequireFailure waits for a nonzero exit code, and requires every substring in stderr.
func (c *Command) RequireFailure(substrings ...string) *Command {
	c.t.Helper()
	require.NotZero(c.t, c.Wait(c.t), "exit code")
	return c.RequireStderrContains(substrings...)
}

// RequireStdout requires that stdout equals expected.
func (c *Command) RequireStdout(expected string) *Command {
	c.t.Helper()
	if actual := c.Stdout.String(); actual != expected {
		c.t.Fatalf("stdout is %.2000q, expected %.2000q", actual, expected)
	}
	return c
}

// RequireStdoutLines requires that stdout consists of the expected lines, in any order.
func (c *Command) RequireStdoutLines(expected ...string) *Command {
	c.t.Helper()
	actual := strings.Split(strings.TrimSuffix(c.Stdout.String(), "\n"), "\n")
	if !slices.Equal(slices.Sorted(slices.Values(actual)), slices.Sorted(slices.Values(expected))) {
		c.t.Fatalf("the %d lines of stdout differ from the %d expected lines:\n%.2000s", len(actual), len(expected), c.Stdout)
	}
	return c
}

// RequireStdoutContains requires every substring in stdout.
func (c *Command) RequireStdoutContains(substrings ...string) *Command {
	c.t.Helper()
	RequireContains(c.t, c.Stdout.String(), substrings...)
	return c
}

// RequireStderrContains requires every substring in stderr.
func (c *Command) RequireStderrContains(substrings ...string) *Command {
	c.t.Helper()
	RequireContains(c.t, c.Stderr.String(), substrings...)
	return c
}

// TrimStdout returns stdout without leading and trailing whitespace.
func (c *Command) TrimStdout() string { return strings.TrimSpace(c.Stdout.String()) }
