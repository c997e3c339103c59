//go:build linux

package limits

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

// TestConfiguration checks the limits in configuration.md by reloading files with SIGHUP.
func TestConfiguration(t *testing.T) {
	const reloadedMessage, rejectedMessage, builtInTypeCount = "reloaded the configuration", "the old settings stay", 4
	dir := t.TempDir()
	makeXML := func(elements string) string { return "<configuration>" + elements + "</configuration>" }
	validFiles := map[string]string{"corona.toml": "# nothing", "corona.xml": makeXML(""), "mapred-site.xml": makeXML(""), "empty.xml": makeXML("")}
	writeFile := func(name, content string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, content := range validFiles {
		writeFile(name, content)
	}
	m := startManager(t, gib, "--hadoop-conf", dir, "--config", filepath.Join(dir, "corona.toml"), "-D", "server.proxy_job_tracker=", "-D", "server.reload_period=1h")
	reloadFile := func(name, content string) (err error) {
		defer writeFile(name, validFiles[name])
		writeFile(name, content)
		outputOffset := len(m.Manager.Output.String())
		m.Manager.Signal(syscall.SIGHUP)
		testutil.WaitUntil(t, "the manager has read "+name, func() bool {
			newOutput := m.Manager.Output.String()[outputOffset:]
			if strings.Contains(newOutput, rejectedMessage) {
				err = errors.New(newOutput)
			}
			return err != nil || strings.Contains(newOutput, reloadedMessage)
		})
		return err
	}
	reloadTOML := func(format string, args ...any) error { return reloadFile("corona.toml", fmt.Sprintf(format, args...)) }
	m.assertLimits(
		limit{"a file", 8 * mib, "limit of 8 MiB", func(n int) error { return reloadTOML("#%s", makeString(n-1)) }},
		limit{"XML's nesting", 64, "limit of 64", func(n int) error {
			return reloadFile("corona.xml", makeXML(strings.Repeat("<a>", n-1)+strings.Repeat("</a>", n-1)))
		}},
		limit{"included files", 64, "more than 64 files", func(n int) error {
			return reloadFile("mapred-site.xml", makeXML(strings.Repeat(`<xi:include xmlns:xi="http://www.w3.org/2001/XInclude" href="empty.xml"/>`, n)))
		}},
		limit{"unknown elements", 10_000, "10000", func(n int) error { return reloadFile("corona.xml", makeXML(strings.Repeat("<unknown/>", n))) }},
		limit{"a pool's name", kib, "limit of 1024", func(n int) error { return reloadTOML("[pools.g.%s]", makeString(n-2)) }},
		limit{"a key", 2 * kib, "2048", func(n int) error { return reloadTOML("[topology.racks]\n%s=['h']", makeString(n)) }},
		limit{"resource types", 64, "limit of 64", func(n int) error {
			return reloadTOML("slots.1 = {%s = 1}", strings.ToUpper(strings.Join(makeNames(n-builtInTypeCount), " = 1, ")))
		}},
		limit{"CPUs in a row", 32_767, "32767", func(n int) error { return reloadTOML("slots.%d.MAP = 1", n) }},
		limit{"slots in a row", 32_767, "32767", func(n int) error { return reloadTOML("slots.1.MAP = %d", n) }},
		limit{"a weight", 1_000_000, "1000000", func(n int) error { return reloadTOML("pools.p.weight = %d", n) }},
	)
	m.assertRejected("TOML's nesting", reloadTOML("a = %s%s", strings.Repeat("[", 65), strings.Repeat("]", 65)), "limit of 64")
	m.assertRejected("TOML nested millions of levels", reloadTOML("a = %s", strings.Repeat("{a=", 2*mib)), "limit of 64")
	m.assertRejected("an infinite file", reloadTOML(`hosts.include_file = "/dev/zero"`), "limit of 8 MiB")
	require.NoError(t, reloadTOML(`preemption.after_share = "%dh"`, maxInt32))
}
