package web

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/testutil"
	"corona/model"
)

// getMetrics returns the value of each series, keyed by name and labels in exposition format.
func (c *cluster) getMetrics() map[string]float64 {
	c.T.Helper()
	series := map[string]float64{}
	for line := range strings.Lines(c.getPage("/metrics")) {
		if index := strings.LastIndexByte(line, ' '); !strings.HasPrefix(line, "#") {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[index:]), 64)
			require.NoError(c.T, err)
			series[line[:index]] = value
		}
	}
	return series
}

func (c *cluster) waitForMetric(series string, value float64) (metrics map[string]float64) {
	c.T.Helper()
	testutil.WaitUntil(c.T, fmt.Sprint(series, " is ", value), func() bool {
		metrics = c.getMetrics()
		return metrics[series] == value
	})
	return metrics
}

// TestMetricsCoverLegacyMetrics maps each metric of the original Corona to the series that replaces it.
func TestMetricsCoverLegacyMetrics(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	require.NoError(t, c.startSession(client.SessionOptions{}, 0).End(t.Context(), model.SessionSuccessful))
	c.blacklistNode("n1")
	c.mustRunCLI("session", "kill", c.startSession(client.SessionOptions{}, 0).Handle())
	actual := c.waitForMetric("corona_notices_pending", 0)
	const anyValue, etl = -1, `{pool="ads.etl",type="MAP"}`
	for _, expected := range []struct {
		original, series string
		value            float64
	}{
		{"requested_map", `requested_total{type="MAP"}`, 30},
		{"granted_map", `granted_total{type="MAP"}`, 14},
		{"revoked_map", `revoked_total{type="MAP"}`, 0},
		{"released_map", `released_total{type="MAP"}`, 2},
		{"pending_map", `requests_pending{type="MAP"}`, 16},
		{"running_map", `requests_running{type="MAP"}`, 12},
		{"total_map", `slots{type="MAP"}`, 12},
		{"free_reduce", `slots_free{type="REDUCE"}`, 12},
		{"scheduler_runtime", "schedule_seconds_sum", anyValue},
		{"alive_nodes", "nodes_alive", 3},
		{"dead_nodes", "nodes_missing", 2},
		{"blacklisted_nodes", `nodes{state="blacklisted"}`, 1},
		{"num_running_sessions", "sessions_running", 2},
		{"num_pending_calls", "notices_pending", 0},
		{"total_sessions", "sessions_started_total", 5},
		{"successful_sessions", `sessions_ended_total{status="successful"}`, 1},
		{"failed_sessions", `sessions_ended_total{status="failed"}`, 1},
		{"killed_sessions", `sessions_ended_total{status="killed"}`, 1},
		{"timed_out_sessions", `sessions_ended_total{status="timed_out"}`, 0},
		{"killed_aborted_sessions", `sessions_ended_total{status="killed_aborted"}`, 0},
		{"failed_jobtracker_sessions, num_cjt_failures", `sessions_ended_total{status="failed_jobtracker"}`, 0},
		{"num_task_tracker_restarted", "nodes_joined_total", 3},
		{"num_remotejt_timedout", "remote_job_trackers_lost_total", 0},
		{"fairness_difference_count", `fairness_difference{type="MAP"}`, anyValue},
		{"fairness_difference_per_pool", `fairness_difference_per_pool{type="MAP"}`, anyValue},
		{"fairness_percent_unfair", `fairness_unfair_ratio{type="MAP"}`, anyValue},
		{"fairness_unfair_std_dev", `fairness_difference_stddev{type="MAP"}`, anyValue},
		{"a group's granted", `pool_requests_running{pool="search",type="MAP"}`, 7},
		{"sessions", "pool_sessions" + etl, 1},
		{"requested, less granted", "pool_requests_pending" + etl, 3},
		{"granted", "pool_requests_running" + etl, 5},
		{"share", "pool_share" + etl, 5},
		{"min", `pool_minimum{pool="search.index",type="MAP"}`, 2},
		{"max", "pool_maximum" + etl, 5},
		{"weight", `pool_weight{pool="ads.etl"}`, 1},
		{"starvingtime", "pool_starving_seconds" + etl, 0},
		{"averagefirstwaitms", "pool_first_wait_seconds" + etl, anyValue},
		{"", `grant_wait_seconds_bucket{type="MAP",le="16777.216"}`, 14},
	} {
		if value, found := actual["corona_"+expected.series]; !found || value != expected.value && expected.value != anyValue {
			t.Errorf("%s, for Corona's %s: found=%v, value is %v, expected %v", expected.series, expected.original, found, value, expected.value)
		}
	}
	for _, histogram := range []string{"commit", "callback", "schedule"} {
		if name := "corona_" + histogram + "_seconds"; actual[name+"_count"] == 0 || actual[name+"_sum"] == 0 {
			t.Errorf("%s has no observations", name)
		}
	}
}

func TestMetricsMeasureUnfairness(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "[preemption]\nrounds = 0\n")
	c.addNodes("n1", "n2")
	c.startSession(client.SessionOptions{Pool: "first"}, 8)
	c.startSession(client.SessionOptions{Pool: "second"}, 8)
	actual := c.waitForMetric(`corona_fairness_difference{type="MAP"}`, 8) // each pool differs from its share by 4 slots
	require.Equal(t, 4.0, actual[`corona_fairness_difference_per_pool{type="MAP"}`], "per pool")
	require.Equal(t, 0.5, actual[`corona_fairness_unfair_ratio{type="MAP"}`], "unfair")
}

func TestLabelCardinalityIsBounded(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "[pools.listed.idle]\nmin.MAP = 1\n")
	addNodesAndSessions := func(from, to int) map[string]float64 {
		for n := from; n < to; n++ {
			c.addNodes(fmt.Sprint("node", n))
			c.startSession(client.SessionOptions{Name: fmt.Sprint("job", n), User: fmt.Sprint("user", n)}, 1) // each user has a pool
		}
		c.waitForMetric("corona_sessions_running", float64(to))
		return c.waitForMetric("corona_pools_unreported", float64(to+1-100))
	}
	before, after := addNodesAndSessions(0, 110), addNodesAndSessions(110, 140)
	require.Equal(t, len(before), len(after), "series")
	require.Equal(t, 1.0, after[`corona_pool_minimum{pool="listed.idle",type="MAP"}`], "a configured pool")
	require.Equal(t, 140.0, after[`corona_pool_sessions{pool="default",type="MAP"}`], "the busiest unconfigured pool")
}

const alertRulesPath = "../../packaging/alerts.yml"

var metricNamePattern = regexp.MustCompile(`corona_[a-z_]+`)

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestAlertRulesAndManualMatchTheMetrics(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	served, rules, manual := c.getPage("/metrics"), readFile(t, alertRulesPath), readFile(t, "../../docs/monitoring.md")
	for _, name := range metricNamePattern.FindAllString(rules+manual, -1) {
		// These two metrics require a manager group or an unhealthy node; other tests cover them.
		if name != "corona_member_up" && name != "corona_node_unhealthy" && !regexp.MustCompile(`(?m)^(# TYPE )?`+name+`[ {]`).MatchString(served) {
			t.Errorf("metric %s is documented but not exported", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (corona_\w+)`).FindAllStringSubmatch(served, -1) {
		if !strings.Contains(manual, "`"+match[1]+"`") {
			t.Errorf("metric %s is missing from docs/monitoring.md", match[1])
		}
	}
	for _, match := range regexp.MustCompile(`next: corona (.*)`).FindAllStringSubmatch(rules, -1) {
		if !strings.HasPrefix(match[1], "member") {
			c.mustRunCLI(strings.Fields(match[1])...)
		}
	}
}

func TestPromtoolAcceptsTheRulesAndTheMetrics(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("this test needs promtool on the PATH; Debian's package prometheus has it")
	}
	served := startBusyCluster(t).getPage("/metrics")
	for _, args := range [][]string{{"check", "rules", alertRulesPath}, {"check", "metrics"}, {"test", "rules", "testdata/alerts_test.yml"}} {
		cmd := exec.CommandContext(t.Context(), "promtool", args...)
		cmd.Stdin = strings.NewReader(served)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %q: %v\n%s", args, err, out)
		}
	}
}
