package web

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/clustermanager/query"
	"corona/clustermanager/scheduler"
	"corona/internal/auth"
	"corona/internal/testutil"
	"corona/model"
)

var spaceRunPattern = regexp.MustCompile(` +`)

// getTable runs corona and returns its stdout with runs of spaces collapsed.
func (c *cluster) getTable(args ...string) string {
	c.T.Helper()
	return spaceRunPattern.ReplaceAllString(c.mustRunCLI(args...), " ")
}

func TestCommandsPrintTables(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	capped := c.capped.Handle()
	testutil.RequireContains(t, c.getTable("status"), "Nodes: 3 healthy\n", "Sessions: 2 running, 2 with pending requests\n", "MAP 12 12 100% 12 16 0\n",
		"corona node missing\n", capped+" nightly etl 3 ", "Page: http://"+c.Manager.HTTPAddr+"/\n")
	testutil.RequireContains(t, c.getTable("status", "--check"), "agree")
	testutil.RequireContains(t, c.getTable("session", "list"), "HANDLE USER POOL STATUS GRANTS PENDING WAITED AGE NAME\n", capped+" ada ads.etl RUNNING 5 3 ")
	assertContainsNone(t, c.getTable("session", "list", "--user", "bob"), "ada")
	testutil.RequireContains(t, c.getTable("session", "list", "--state", "failed"), "FAILED")
	testutil.RequireContains(t, c.getTable("session", "show", capped), "Name: nightly etl\n", "Waiting: 3 requests for MAP", "MAP 5 3 8 5 0 0 0 0\n", capped+" 1 MAP n")
	testutil.RequireContains(t, c.getTable("pool", "list"), "ads.etl MAP 5 5 0 5 3 1 FIFO 1 -\n", "search.index MAP 7 7 2 - 13 1 FIFO 1 -\n")
	testutil.RequireContains(t, c.getTable("node", "list", "--type", "map"), "n10 right healthy 100% 4 ", "MAP=4/4,REDUCE=0/4")
	testutil.RequireContains(t, c.getTable("node", "show", "n2"), "Rack: left\n", "Machine: 4 CPUs, 8 GiB\n", " MAP n2 ")
	require.Equal(t, "HOST\n127.0.0.1\nabsent\n", c.mustRunCLI("node", "missing"), "missing")

	truncated := c.runCLI("node", "list", "--limit", "2")
	require.Equal(t, []any{3, "2 of 3 nodes; --limit 0 shows all\n"}, []any{strings.Count(truncated.stdout, "\n"), truncated.stderr}, "truncated list")
}

func TestCommandsPrintJSON(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	require.Equal(t, 3, len(decodeJSON[[]query.Node](t, c.mustRunCLI("node", "list", "--json"))), "nodes")
	require.Equal(t, "nightly etl", decodeJSON[[]query.Session](t, c.mustRunCLI("session", "list", "--json", "--sort", "name"))[0].Name, "sessions")
	require.Equal(t, 5, decodeJSON[[]query.Pool](t, c.mustRunCLI("pool", "list", "--json", "--pool", "ads.etl"))[0].GetUsage("MAP").RunningCount, "pools")
	require.Equal(t, 3, decodeJSON[query.Status](t, c.mustRunCLI("status", "--json")).Nodes.Total, "status")
	require.Equal(t, []any{}, decodeJSON[map[string]any](t, c.mustRunCLI("status", "--check", "--json"))["problems"], "problems")
	require.Equal(t, 7, len(decodeJSON[map[string]any](t, c.mustRunCLI("session", "show", "last", "--json"))["grant_list"].([]any)), "a session's grants")
	require.Equal(t, 4, len(decodeJSON[map[string]any](t, c.mustRunCLI("node", "show", "n1", "--json"))["grant_list"].([]any)), "a node's grants")
	require.Equal(t, []string{"n1", "n2"}, decodeJSON[[]string](t, c.mustRunCLI("node", "drain", "n1", "n2", "--json")), "drained")
	require.Equal(t, map[string]bool{"on": false}, decodeJSON[map[string]bool](t, c.mustRunCLI("safemode", "off", "--json")), "safe mode")
	testutil.RequireContains(t, decodeJSON[map[string]any](t, c.mustRunCLI("ui", "--json"))["url"].(string), "http://"+c.Manager.HTTPAddr+"/#signin=")
	testutil.RequireContains(t, c.mustRunCLI("version"), decodeJSON[map[string]string](t, c.mustRunCLI("version", "--json"))["go"])
	require.Equal(t, "[]\n", c.mustRunCLI("session", "why", c.ended.Handle(), "--json"), "pending reasons of an ended session")
}

func TestDefaultLimitAppliesOnlyToTables(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "")
	for n := range 1001 {
		c.addNodes(fmt.Sprint("n", n))
	}
	require.Equal(t, "1000 of 1001 nodes; --limit 0 shows all\n", c.runCLI("node", "list").stderr, "truncation message")
	require.Equal(t, 1001, len(decodeJSON[[]query.Node](t, c.mustRunCLI("node", "list", "--json"))), "nodes in JSON")
	require.Equal(t, 7, len(decodeJSON[[]query.Node](t, c.mustRunCLI("node", "list", "--json", "--limit", "7"))), "nodes with --limit 7")
}

func TestEmptyListsPrintEmptyArrayOrHeaderRow(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "")
	for _, command := range []string{"session list", "pool list", "node list", "node missing"} {
		require.Equal(t, "[]\n", c.mustRunCLI(strings.Fields(command+" --json")...), command)
		require.Equal(t, 1, strings.Count(c.mustRunCLI(strings.Fields(command)...), "\n"), command)
	}
	testutil.RequireContains(t, c.mustRunCLI("status"), "corona token create --role agent")
	testutil.RequireContains(t, c.mustRunCLI("config", "plan", c.configPath), "no share would change")
}

func TestSessionWhyReportsBindingConstraint(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	require.Equal(t, "3 requests for MAP, each of 1 slot: pool ads.etl uses 5 slots, and its maximum is 5 slots\n", c.mustRunCLI("session", "why", c.capped.Handle()), "at the maximum")
	testutil.RequireContains(t, c.mustRunCLI("session", "why", c.uncapped.Handle()), "13 requests for MAP", "no room on 3 suitable nodes")
	testutil.RequireContains(t, c.mustRunCLI("session", "why", c.ended.Handle()), "ended as FAILED")
	large := c.startSession(client.SessionOptions{}, 0)
	testutil.RequireContains(t, c.mustRunCLI("session", "why", large.Handle()), "no pending request")
	_, err := large.Request(t.Context(), client.SlotRequest{MemoryMB: 9000})
	require.NoError(t, err)
	testutil.RequireContains(t, c.mustRunCLI("session", "why", large.Handle()), "3 too small (the nearest has 4 slots, 8192 MiB)")
	c.mustRunCLI("safemode", "on")
	require.Equal(t, scheduler.ReasonSafeMode, decodeJSON[[]scheduler.PendingReason](t, c.mustRunCLI("session", "why", "last", "--json"))[0].Kind, "in safe mode")
}

func TestConfigPlanListsPreemptionsWithoutSideEffects(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	testutil.RequireContains(t, c.getTable("config", "plan", c.configPath), "ads.etl MAP 5 5 5 5\n", "No session would be preempted.")
	changed := writeTempFile(t, "new.toml", strings.Replace(busyConfig, "min.MAP = 2", "min.MAP = 10\n[groups.search]\nmin.MAP = 10", 1))
	testutil.RequireContains(t, c.getTable("config", "plan", changed), "ads.etl MAP 5 2 5 2\n", "search.index MAP 7 10 7 10\n", c.capped.Handle()+" ada ads.etl MAP 3 search.index nightly etl\n")
	require.Equal(t, int64(3), decodeJSON[model.PolicyPlan](t, c.mustRunCLI("config", "plan", changed, "--json")).Preempted[0].GrantCount, "preempted grants")
	testutil.RequireContains(t, c.getTable("pool", "list"), "ads.etl MAP 5 5 0 5 3 ", "search.index MAP 7 7 2 ")
	require.Equal(t, 0.0, c.getMetrics()[`corona_revoked_total{type="MAP"}`], "revoked")
}

func TestCommandsChangeTheCluster(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	getNodeState := func(node string) string {
		return decodeJSON[query.Node](t, c.mustRunCLI("node", "show", node, "--json")).State
	}
	require.Equal(t, "Draining n1\ndraining", c.mustRunCLI("node", "drain", "n1")+getNodeState("n1"), "drain")
	require.Equal(t, "Undrained n1\nhealthy", c.mustRunCLI("node", "undrain", "n1")+getNodeState("n1"), "undrain")
	c.blacklistNode("n1")
	testutil.RequireContains(t, c.mustRunCLI("node", "show", "n1"), "blacklisted for MAP: 2 reports")
	require.Equal(t, "Cleared n1\nhealthy", c.mustRunCLI("node", "unblacklist", "n1")+getNodeState("n1"), "unblacklist")

	c.mustRunCLI("node", "restart", "n2")
	require.Equal(t, []bool{false, true}, []bool{c.sendHeartbeat("n1", "n1"), c.sendHeartbeat("n2", "n2")}, "restart flags")
	testutil.RequireContains(t, c.mustRunCLI("node", "restart", "--all", "--batch", "2"), "2 to restart")

	require.NoError(t, os.WriteFile(c.configPath, []byte(strings.Replace(busyConfig, "[hosts]", "[hosts]\nexclude = [\"n10\"]", 1)), 0o600))
	testutil.RequireContains(t, c.mustRunCLI("node", "refresh"), "1 excluded")

	c.mustRunCLI("safemode", "on")
	testutil.RequireContains(t, c.mustRunCLI("status"), "corona safemode off")
	rejected := c.runCLI("session", "kill", c.uncapped.Handle())
	require.Equal(t, 1, rejected.code, "a kill in safe mode")
	testutil.RequireContains(t, rejected.stderr, "corona safemode off")
	c.mustRunCLI("safemode", "off")
	require.Equal(t, "Killed "+c.uncapped.Handle()+"\n", c.mustRunCLI("session", "kill", c.uncapped.Handle()), "kill")
	testutil.RequireContains(t, c.getTable("session", "show", c.uncapped.Handle()), "Status: KILLED\n", "Cause: killed by admin\n")
}

func TestFailuresExitNonZeroWithHint(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	eve := " --token " + c.createToken("eve", auth.RoleUser)
	for command, expectedHint := range map[string]string{
		"sesion list":                               "session",
		"node drian n1":                             "drain",
		"node drain":                                "Usage: corona node drain NAME...",
		"node restart n1 --all":                     "either name the nodes",
		"node restart --all --batch 0":              "batch",
		"node show nowhere":                         "corona node list",
		"node list --state odd":                     "healthy, late",
		"node list --limit -1":                      "0 for all",
		"node list --colour":                        "corona node list --help",
		"node drain n1" + eve:                       "ask an admin",
		"status --check" + eve:                      "ask an admin",
		"config plan " + c.configPath + eve:         "ask an admin",
		"config plan absent.toml":                   "absent.toml",
		"session kill " + c.uncapped.Handle() + eve: "that user's token or an admin's",
		"session kill " + c.ended.Handle():          "corona session list",
		"session why nobody":                        "corona session list --state all",
		"session list --sort size":                  "pending, pool",
		"safemode maybe":                            "on|off",
		"status --addr " + testutil.FindFreeAddr(t): "corona serve",
	} {
		result := c.runCLI(strings.Fields(command)...)
		if result.code != 1 || result.stdout != "" || !strings.Contains(result.stderr, expectedHint) {
			t.Errorf("corona %s: result is %+v, expected code 1 and only an error with %q", command, result, expectedHint)
		}
	}
	partialFailure := c.runCLI("node", "undrain", "nowhere", "n1")
	require.Equal(t, []any{1, "Undrained n1\n"}, []any{partialFailure.code, partialFailure.stdout}, "partial failure")
}

func TestCommandsEscapeControlCharacters(t *testing.T) {
	t.Parallel()
	const text = "a\x1b[2J\x07\r\n\t\x7f\u009b\u202e\u2028z"
	c := startCluster(t, "")
	c.sendHeartbeat(text, "host")
	handle := c.startSession(client.SessionOptions{Name: text, User: text, URL: text}, 5).Handle()
	c.mustRunCLI("node", "undrain", text)
	for _, args := range [][]string{
		{"status"}, {"session", "list"}, {"session", "show", handle}, {"node", "list"}, {"node", "show", text}, {"node", "drain", text},
		{"node", "show", text + "?"}, {"session", "kill", text},
	} {
		for _, format := range []string{"--json=false", "--json"} {
			result := c.runCLI(append(args, format)...)
			output := result.stdout + result.stderr
			if strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) || !strings.Contains(output, "[2J") {
				t.Errorf("corona %q %s printed %q", args, format, output)
			}
		}
	}
	require.Equal(t, 2, strings.Count(c.mustRunCLI("session", "list"), "\n"), "rows")
	require.Equal(t, text, decodeJSON[[]query.Node](t, c.mustRunCLI("node", "list", "--json"))[0].Name, "JSON keeps the text")
	assertContainsNone(t, c.mustRunCLI("__complete", "session", "show", "")+c.mustRunCLI("__complete", "node", "show", ""), "\x1b", "\r")
}

func TestShellCompletionQueriesCluster(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	getCompletions := func(args ...string) []string {
		lines := strings.Split(strings.TrimSpace(c.mustRunCLI(append([]string{"__complete"}, args...)...)), "\n")
		return slices.Clip(lines[:len(lines)-1]) // the last line is cobra's completion directive
	}
	require.Equal(t, []string{"n1\thealthy", "n10\thealthy"}, getCompletions("node", "drain", "n1"), "nodes")
	require.Equal(t, []string{c.uncapped.Handle() + "\treindex", c.capped.Handle() + "\tnightly etl"}, getCompletions("session", "why", ""), "sessions")
	require.Equal(t, query.PoolStates, getCompletions("pool", "list", "--state", ""), "states")
	require.Equal(t, []string{"on", "off"}, getCompletions("safemode", "o"), "safe mode")
	require.Equal(t, []string{}, getCompletions("node", "drain", "--addr", testutil.FindFreeAddr(t), ""), "no manager")
	for _, shell := range []string{"bash", "zsh", "fish"} {
		testutil.RequireContains(t, c.mustRunCLI("completion", shell), "__complete")
	}
}

func TestManualDocumentsEveryCommand(t *testing.T) {
	t.Parallel()
	shell, manual := testutil.NewShell(t, client.Options{}), readFile(t, "../../docs/commands.md")
	for line := range strings.Lines(shell.Run("__complete", "").Stdout.String()) {
		if name, _, isCommand := strings.Cut(line, "\t"); isCommand && name != "help" && !strings.Contains(manual, fmt.Sprint("`corona ", name)) {
			t.Errorf("corona %s is missing from docs/commands.md", name)
		}
	}
}
