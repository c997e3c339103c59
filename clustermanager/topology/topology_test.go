package topology

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/conf"
)

func newScriptResolver(t *testing.T, body string) (resolver *Resolver, logPath string) {
	path := filepath.Join(t.TempDir(), "racks")
	require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\necho \"$@\" >>\"$0.log\"\n"+body), 0o700))
	return New(conf.Topology{Script: path, ScriptArgs: 10}), path + ".log"
}

func TestResolveRacksWithoutScript(t *testing.T) {
	for _, test := range []struct {
		config   conf.Topology
		expected string
	}{
		{conf.Topology{}, "map[127.1.2.3: ::1: localhost:]"},
		{conf.Topology{ByAddress: true, RackPrefix: "/"}, "map[127.1.2.3:/127.1.2 ::1: localhost:/127.0.0]"},
		{conf.Topology{Table: map[string]string{"127.0.0.1": "/a", "::1": defaultRack, "127.1.2.3": "/b"}}, "map[127.1.2.3:/b ::1: localhost:/a]"},
	} {
		racks, err := New(test.config).ResolveRacks(t.Context(), []string{"127.1.2.3", "::1", "localhost"})
		if actual := fmt.Sprint(racks); err != nil || actual != test.expected {
			t.Errorf("%+v: actual %s, %v", test.config, actual, err)
		}
	}
}

func TestScriptRunsAreSharedAndCached(t *testing.T) {
	resolver, logPath := newScriptResolver(t, `sleep 0.2; for host; do echo "/rack-${host##*.}"; done`)
	var callers sync.WaitGroup
	for i := range 100 {
		callers.Go(func() {
			host := fmt.Sprint("127.0.0.", i)
			racks, err := resolver.ResolveRacks(t.Context(), []string{host})
			if cached, _ := resolver.LookupCachedRack(host); err != nil || racks[host] != fmt.Sprint("/rack-", i) || cached != racks[host] {
				t.Errorf("%s: actual %v and %q, %v", host, racks, cached, err)
			}
		})
	}
	callers.Wait()
	runs, _ := os.ReadFile(logPath)
	if count := strings.Count(string(runs), "\n"); count < 10 || count > 60 {
		t.Errorf("100 hosts took %d runs of at most 10", count)
	}
}

func TestScriptReceivesOnlyValidHostNames(t *testing.T) {
	resolver, logPath := newScriptResolver(t, `for host; do echo /r; done`)
	addresses := []string{"-rf", "a b", "$(x)", "node-1.example"}
	require.NoError(t, resolver.script.replaceWithRacks(t.Context(), addresses))
	if runs, _ := os.ReadFile(logPath); string(runs) != "node-1.example\n" || strings.Join(addresses, ",") != ",,,/r" {
		t.Errorf("the script actual %q, and the racks are %q", runs, addresses)
	}
}

func TestScriptFailureIsReportedAndNotCached(t *testing.T) {
	for body, expected := range map[string]string{"echo no table >&2; exit 3": "no table", "echo /a /b": "2 racks for 1 hosts"} {
		resolver, _ := newScriptResolver(t, body)
		_, err := resolver.ResolveRacks(t.Context(), []string{"127.0.0.1"})
		if _, cached := resolver.LookupCachedRack("127.0.0.1"); cached || !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("actual %v, expected %q and nothing cached", err, expected)
		}
	}
}
