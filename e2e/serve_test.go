package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/bench"
	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
)

func TestCallbacksSurviveSIGKILL(t *testing.T) {
	for _, r := range revisions {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			manager := testutil.StartServerProcess(t)
			s := r.startSession(t, manager.Addr)
			s.MustCall("nodeHeartbeat", r.makeNodeInfo("n", "info", 3))
			s.requestSlots(1, 1)
			s.waitForCallbacks("grantResource", 1)

			// Grant 2 is sent but not acknowledged, grant 3 is queued behind it, and request 4 is pending.
			s.callbacks.SetDropReplies(true)
			s.requestSlots(2, 1)
			s.waitForCallbacks("grantResource", 2)
			s.requestSlots(3, 2)
			s.MustCall("sessionUpdateInfo", s.handle, s.info) // this log entry also persists the acknowledgement of grant 1
			manager.Kill()
			s.callbacks.SetDropReplies(false)
			manager.Restart(t)

			grants := s.waitForCallbacks("grantResource", 4)
			require.Equal(t, []int32{1, 2, 2, 3}, getGrantIDs(grants), "the grants")
			require.Equal(t, grants[1], grants[2], "redelivered grant")
			s.Conn = codectest.Dial(t, manager.Addr, r.framed)
			s.MustCall("releaseResource", s.handle, codectest.List{1})
			require.Equal(t, []int32{1, 2, 2, 3, 4}, getGrantIDs(s.waitForCallbacks("grantResource", 5)), "the grants after a release")
			if r.startSession(t, manager.Addr).handle == s.handle {
				t.Error("the session handle was reused after the restart")
			}
		})
	}
}

func TestPoolsReload(t *testing.T) {
	for trigger, period := range map[string]string{"on a change": "20ms", "on SIGHUP": "1h"} {
		t.Run(trigger, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "corona.toml")
			writePool := func(pool string) {
				replaceFile(t, path, fmt.Sprintf("[server]\nreload_period = %q\n[pools.p]\n%s\n", period, pool))
			}
			writePool("max.MAP = 1")
			manager := testutil.StartServerProcess(t, "--config", path)
			reloadPool := func(pool string) {
				writePool(pool)
				if trigger == "on SIGHUP" {
					manager.Signal(syscall.SIGHUP)
				}
			}
			s := revision2013.startSession(t, manager.Addr)
			s.MustCall("nodeHeartbeat", s.makeNodeInfo("n", "", 10))
			s.requestSlots(1, 10)
			s.waitForCallbacks("grantResource", 1)

			reloadPool("max.MAP = 3")
			s.waitForCallbacks("grantResource", 3)

			reloadPool("mxa.MAP = 5")
			manager.Output.WaitForText(t, "the old settings stay")
			if manager.Output.CountOccurrences(path) == 0 || manager.Output.CountOccurrences("mxa") == 0 {
				t.Error("the log does not contain both the file path and the key mxa")
			}
			require.Equal(t, int32(3), s.MustCall("getSessions").(codectest.List)[0].(codectest.Struct)[7].(codectest.Map)[0], "grants under the old settings")

			reloadPool("")
			s.waitForCallbacks("grantResource", 10)
		})
	}
}

func TestProxyJobTrackerFlagIsSetDuringRestart(t *testing.T) {
	t.Parallel()
	proxyAddr := testutil.FindFreeAddr(t)
	manager := testutil.StartServerProcess(t, "-D", "corona.proxy.job.tracker.thriftaddr="+proxyAddr)
	manager.Output.WaitForText(t, "clients; retrying")
	proxy := codectest.Listen(t, proxyAddr, true)
	var expected []any
	assertNextFlag := func(flag bool) {
		t.Helper()
		expected = append(expected, flag)
		testutil.WaitUntil(t, "the proxy is called", func() bool { return len(proxy.Calls()) >= len(expected) })
		var actual []any
		for _, call := range proxy.Calls() {
			actual = append(actual, call.Body[1])
		}
		require.Equal(t, expected, actual, "the flags")
	}
	assertNextFlag(false)

	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		require.Equal(t, 0, manager.Stop(t, signal), "the exit code")
		assertNextFlag(true)
		manager.Restart(t)
		assertNextFlag(false)
	}

	codectest.Dial(t, manager.Addr, true).MustCall("setSafeMode", true)
	assertNextFlag(true)
	manager.Restart(t)
	assertNextFlag(true)
	codectest.Dial(t, manager.Addr, true).MustCall("setSafeMode", false)
	assertNextFlag(false)

	for line := range strings.Lines(manager.Output.String()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("log line %q is not JSON, although stderr is not a terminal", line)
		}
	}
}

func TestServeReportsStartupErrors(t *testing.T) {
	t.Parallel()
	running := testutil.StartServerProcess(t)
	for expected, args := range map[string][]string{
		"cm.server.address":  {"-D", "cm.server.address=" + running.Addr},
		running.DataDir:      {"--data-dir", running.DataDir},
		"absent.toml":        {"--config", "absent.toml"},
		"use debug, info":    {"--log-level", "loud"},
		"cm.node.expiryinte": {"-D", "cm.node.expiryinterval=soon"},
	} {
		p := testutil.StartCommand(t, append([]string{"serve", "-D", "cm.server.address=127.0.0.1:0", "-D", "cm.server.http.address=127.0.0.1:0"}, args...)...)
		if code := p.Wait(t); code != 1 || !strings.Contains(getLastLine(p.Output.String()), expected) {
			t.Errorf("%v: exit code %d, expected 1 and a last line containing %q", args, code, expected)
		}
	}
}

func getLastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndexByte(text, '\n')+1:]
}

func TestServeExitsOnWriteError(t *testing.T) {
	t.Parallel()
	manager := testutil.StartServerProcess(t)
	s := revision2013.startSession(t, manager.Addr)
	// With RLIMIT_FSIZE=1, every write beyond a file's first byte fails.
	if out, err := exec.Command("prlimit", "--fsize=1", "--pid", fmt.Sprint(manager.Pid())).CombinedOutput(); err != nil {
		t.Skipf("this test needs prlimit: %v %s", err, out)
	}
	s.Send(codectest.NewCall("sessionEnd", s.handle, 3).Bytes())
	if code := manager.Wait(t); code != 1 || !strings.Contains(getLastLine(manager.Output.String()), "cannot write to the data directory") {
		t.Errorf("exit code %d, expected 1 and a write error in the log", code)
	}
	manager.Restart(t)
	codectest.Dial(t, manager.Addr, true).MustCall("sessionHeartbeat", s.handle)
}

func TestIDLIsPrintedAndWritten(t *testing.T) {
	t.Parallel()
	expected, err := os.ReadFile("../thrift/corona2013.thrift")
	require.NoError(t, err)
	dir := filepath.Join(t.TempDir(), "idl")
	printOne, printAll, writeAll, unknown := testutil.StartCommand(t, "idl", "corona2013"), testutil.StartCommand(t, "idl"), testutil.StartCommand(t, "idl", "--out", dir), testutil.StartCommand(t, "idl", "../go.mod")
	require.Equal(t, []int{0, 0, 0, 1}, []int{printOne.Wait(t), printAll.Wait(t), writeAll.Wait(t), unknown.Wait(t)}, "exit codes")
	written, _ := os.ReadFile(filepath.Join(dir, "corona2013.thrift"))
	if printOne.Output.String() != string(expected) || string(written) != string(expected) || printAll.Output.CountOccurrences(string(expected)) != 1 ||
		printAll.Output.CountOccurrences("==> corona2011.thrift") != 1 || unknown.Output.CountOccurrences("corona2011.thrift") != 1 {
		t.Error("the output of corona idl differs from the files in thrift/")
	}
}

func TestBenchRunsOnlyOnIdleManager(t *testing.T) {
	t.Parallel()
	manager := startManagerWithDefines(t)
	args := []string{"bench", manager.Addr, "cold-fill", "--nodes", "5", "--sessions", "2", "--window", "50", "--json"}
	var stdout strings.Builder
	cmd := exec.Command(testutil.BuildBinary(t), args...)
	cmd.Stdout = &stdout
	var results []bench.Result
	if testutil.StartProcess(t, cmd).Wait(t) != 0 || json.Unmarshal([]byte(stdout.String()), &results) != nil || results[0].GrantsPerSecond == 0 {
		t.Errorf("corona bench failed or reported no grant rate: %s", &stdout)
	}

	// The benchmark's nodes must be unschedulable now, so the only grant is on the new tracker.
	s := revision2013.startSession(t, manager.Addr)
	s.requestSlots(1, 5)
	tracker := testutil.StartCommand(t, "simulate-tracker", manager.Addr, "--name", "real", "--cpus", "1")
	require.Equal(t, "real", s.waitForCallbacks("grantResource", 1)[0].(codectest.Struct)[2], "the node")
	tracker.Output.WaitForText(t, "has joined")
	require.Equal(t, 0, tracker.Stop(t, syscall.SIGINT), "the tracker's exit code")

	if repeated := testutil.StartCommand(t, args...); repeated.Wait(t) != 1 || repeated.Output.CountOccurrences("--force") != 1 {
		t.Error("corona bench ran without --force on a manager that has a session")
	}
}
