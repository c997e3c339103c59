//go:build linux

package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/internal/agent/driver"
	"corona/internal/agent/logs"
	"corona/model"
)

// fixture acts as the agent of a real supervisor process.
type fixture struct {
	t               *testing.T
	directory       AgentDirectory
	sharedDirectory string // writable by containers, and exported to them as $SHARED
	settings        Settings
	client          *Client
	disconnected    chan struct{}
	lastSerial      int64

	mu             sync.Mutex
	startedSerials []int64
	exitEvents     map[int64]ExitEvent
	fetchRequests  []FetchRequest
	exitOrder      []int64
}

// runInEachMode runs test with the cgroup driver, if it is available, and with the watch driver.
func runInEachMode(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Parallel()
	for _, mode := range []driver.Mode{driver.ModeAuto, driver.ModeWatch} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, mode)
			if mode == driver.ModeAuto && !strings.HasPrefix(f.client.Limits, "cgroups") {
				t.Skip(f.client.Limits)
			}
			test(t, f)
		})
	}
}

func newFixture(t *testing.T, mode driver.Mode) *fixture {
	sharedDirectory, err := os.MkdirTemp("", "corona-shared-")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(sharedDirectory, 0o777))
	f := &fixture{t: t, directory: AgentDirectory(t.TempDir()), sharedDirectory: sharedDirectory, exitEvents: map[int64]ExitEvent{}}
	require.NoError(t, f.directory.CreateDirectories())
	f.settings = Settings{
		Fixed:    FixedSettings{Limits: mode},
		Capacity: model.Resources{CPUs: 4, MemoryMB: 4096, Named: model.NewNamedResources(map[string]int64{GPUResourceName: 2})},
		GPUs:     []string{"3", "5"}, Env: []string{"PATH=/usr/bin:/bin", "SHARED=" + sharedDirectory},
		Output: logs.Limits{LogBytes: 1 << 20, TotalBytes: 64 << 20, Age: time.Hour},
	}
	f.connectAgent()
	t.Cleanup(func() {
		f.shutDownSupervisor()
		_ = os.RemoveAll(sharedDirectory)
	})
	return f
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until " + description)
		}
	}
}

func (f *fixture) connectAgent() {
	client, err := Connect(f.t.Context(), f.directory, f.settings)
	require.NoError(f.t, err)
	f.client, f.disconnected = client, make(chan struct{})
	go func() {
		defer close(f.disconnected)
		for events, err := client.Receive(); err == nil; events, err = client.Receive() {
			f.mu.Lock()
			f.startedSerials, f.fetchRequests = append(f.startedSerials, events.Started...), append(f.fetchRequests, events.Needs...)
			for _, exitEvent := range events.Ended {
				f.exitEvents[exitEvent.Serial], f.exitOrder = exitEvent, append(f.exitOrder, exitEvent.Serial)
			}
			f.mu.Unlock()
		}
	}()
}

// disconnectAgent simulates an agent crash, which discards the received events.
func (f *fixture) disconnectAgent() {
	f.client.Close()
	<-f.disconnected
	f.startedSerials, f.fetchRequests, f.exitEvents = nil, nil, map[int64]ExitEvent{}
}

func (f *fixture) shutDownSupervisor() {
	_ = f.client.Send(AgentMessage{Shutdown: true})
	<-f.disconnected
	f.client.Close()
}

type launchOption func(*model.LaunchCommand, *model.ContainerSpec)

func withSize(cpus, memoryMB, gpus int64) launchOption {
	return func(launch *model.LaunchCommand, _ *model.ContainerSpec) {
		launch.Size = model.Resources{CPUs: cpus, MemoryMB: memoryMB, Named: model.NewNamedResources(map[string]int64{GPUResourceName: gpus})}
	}
}

func withQueue(serial int64) launchOption {
	return func(launch *model.LaunchCommand, _ *model.ContainerSpec) { launch.Lane = serial }
}

func withSpec(mutate func(*model.ContainerSpec)) launchOption {
	return func(_ *model.LaunchCommand, s *model.ContainerSpec) { mutate(s) }
}

func withGracePeriod(d time.Duration) launchOption {
	return withSpec(func(s *model.ContainerSpec) { s.Grace = d })
}

func withArgv(args ...string) launchOption {
	return withSpec(func(s *model.ContainerSpec) { s.Argv = args })
}

func (f *fixture) buildCommands(script string, options ...launchOption) model.CommandBatch {
	f.lastSerial++
	launch := model.LaunchCommand{
		Serial: f.lastSerial, Lane: f.lastSerial, ID: model.ContainerID{Session: "s", Name: fmt.Sprint("c", f.lastSerial)}, Size: model.Resources{CPUs: 1},
	}
	s := &model.ContainerSpec{Argv: []string{"sh", "-c", script}}
	for _, option := range options {
		option(&launch, s)
	}
	return model.CommandBatch{Specs: []*model.ContainerSpec{s}, Launches: []model.LaunchCommand{launch}, Through: f.lastSerial}
}

func (f *fixture) startScript(script string, options ...launchOption) int64 {
	require.NoError(f.t, f.client.Send(AgentMessage{Orders: f.buildCommands(script, options...)}))
	return f.lastSerial
}

func (f *fixture) stopTask(serial int64) {
	require.NoError(f.t, f.client.Send(AgentMessage{Stops: []int64{serial}}))
}

func (f *fixture) waitForEvent(description string, condition func() bool) {
	f.t.Helper()
	waitUntil(f.t, description, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return condition()
	})
}

func (f *fixture) waitForStart(serial int64) {
	f.t.Helper()
	f.waitForEvent("the container starts", func() bool { return slices.Contains(f.startedSerials, serial) })
}

func (f *fixture) waitForExit(serial int64) (exit model.ExitStatus) {
	f.t.Helper()
	f.waitForEvent("the container exits", func() bool {
		exit = f.exitEvents[serial].Exit
		return exit.Reason != 0
	})
	return exit
}

// requireExit waits for the exit of serial, and requires its text to contain expected.
func (f *fixture) requireExit(serial int64, expected string) model.ExitStatus {
	f.t.Helper()
	exit := f.waitForExit(serial)
	if !strings.Contains(exit.String(), expected) {
		f.t.Fatalf("exit is %q, expected %q; stderr: %s", exit, expected, f.readStream(serial, model.StreamStderr))
	}
	return exit
}

// runScript requires script to succeed, and returns its standard output.
func (f *fixture) runScript(script string, options ...launchOption) string {
	f.t.Helper()
	serial := f.startScript(script, options...)
	f.requireExit(serial, "exit code 0")
	return f.readStream(serial, model.StreamStdout)
}

// readStream returns the stored content of stream. Each output file is prefixed with its path.
func (f *fixture) readStream(serial int64, stream model.OutputStream) string {
	var text strings.Builder
	query := model.OutputQuery{Session: "s", Name: fmt.Sprint("c", serial), Streams: stream}
	for hasMore := true; hasMore; {
		page, err := logs.Read(f.directory.OutputPath(), "node", model.OutputReadRequest{Query: query, MaxBytes: 1 << 20})
		require.NoError(f.t, err)
		for _, chunk := range page.Chunks {
			text.WriteString(chunk.Path)
			text.Write(chunk.Data)
		}
		query.Cursor, hasMore = page.Cursor, page.HasMore
	}
	return text.String()
}

// waitForPid returns the pid that a container writes to the shared file name.
func (f *fixture) waitForPid(name string) (pid int) {
	f.t.Helper()
	waitUntil(f.t, name+" is written", func() bool {
		text, _ := os.ReadFile(filepath.Join(f.sharedDirectory, name))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid > 0
	})
	return pid
}

func (f *fixture) createSharedFile(name string) {
	require.NoError(f.t, os.WriteFile(filepath.Join(f.sharedDirectory, name), nil, 0o644))
}

func buildWaitScript(name string) string {
	return "until [ -e $SHARED/" + name + " ]; do sleep 0.02; done; "
}

func requireExited(t *testing.T, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		require.False(t, isAlive(pid), "process %d is alive", pid)
	}
}

func isAlive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}
