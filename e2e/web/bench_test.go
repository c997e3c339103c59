package web

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"
	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/clustermanager/query"
	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
	"corona/model"
)

// The large cluster has 250,000 REDUCE requests for 200,000 slots, so 50,000 are pending.
const (
	largeNodeCount    = 50_000
	largeSessionCount = 10_000
	largeRequestCount = 25 // per session
	largePoolCount    = 200
	largeConfig       = "[topology]\nby_address = true\n"
)

type largeCluster struct {
	*cluster
	pendingHandle string // handle of a session with pending requests
}

func startLargeCluster(b *testing.B) *largeCluster {
	const connectionCount = 50
	c := &largeCluster{cluster: startCluster(b, largeConfig)}
	runConcurrently := func(count int, call func(conn *codectest.Conn, n int)) {
		var workers sync.WaitGroup
		for first := range connectionCount {
			conn := codectest.Dial(b, c.Manager.Addr, true)
			workers.Go(func() {
				for n := first; n < count; n += connectionCount {
					call(conn, n)
				}
			})
		}
		workers.Wait()
	}
	runConcurrently(largeNodeCount, func(conn *codectest.Conn, n int) {
		address := codectest.Struct{1: fmt.Sprintf("127.%d.%d.%d", 1+n/40/256, n/40%256, 1+n%40), 2: 9}
		conn.MustCall("nodeHeartbeat", codectest.Struct{1: fmt.Sprint("node", n), 2: address, 3: codectest.Struct{1: int16(4), 3: 16384}, 5: codectest.Map{0: "", 1: ""}})
	})
	callbacks := codectest.Listen(b, "127.0.0.1:0", false).Address()
	var requests codectest.List
	for id := range largeRequestCount {
		requests = append(requests, codectest.Struct{1: id, 4: 1})
	}
	runConcurrently(largeSessionCount, func(conn *codectest.Conn, n int) {
		handle, pool := conn.MustCall("getNextSessionId"), codectest.Struct{1: fmt.Sprint("group", n%10), 2: fmt.Sprint("pool", n%largePoolCount)}
		conn.MustCall("sessionStart", handle, codectest.Struct{1: callbacks, 2: fmt.Sprint("daily-report-", n), 3: fmt.Sprint("user", n%500), 5: pool})
		conn.MustCall("requestResource", handle, requests)
	})
	testutil.WaitUntil(b, "all grants are delivered", func() bool {
		metrics := c.getMetrics()
		return metrics[`corona_slots_free{type="REDUCE"}`] == 0 && metrics["corona_notices_pending"] == 0 && metrics["corona_sessions_running"] == largeSessionCount
	})
	c.pendingHandle = getJSON[query.Page[query.Session]](c.cluster, "/sessions?state=waiting").Items[0].Handle
	return c
}

// measureMaxLatency runs work while it repeatedly calls getSessionInfo, which runs on the manager's event loop.
// The maximum latency is an upper bound on how long work blocked the loop.
func (c *largeCluster) measureMaxLatency(conn *codectest.Conn, work func()) (maxLatency time.Duration) {
	var done atomic.Bool
	var caller sync.WaitGroup
	caller.Go(func() {
		for ; !done.Load(); time.Sleep(time.Millisecond) {
			start := time.Now()
			conn.MustCall("getSessionInfo", c.pendingHandle)
			maxLatency = max(maxLatency, time.Since(start))
		}
	})
	work()
	done.Store(true)
	caller.Wait()
	return maxLatency
}

// BenchmarkLargeCluster measures each page, API list and CLI query with empty caches. Run it with -benchtime 5x.
func BenchmarkLargeCluster(b *testing.B) {
	c := startLargeCluster(b)
	conn, admin := codectest.Dial(b, c.Manager.Addr, true), makeBearerHeader(c.readAdminToken())
	job := c.submitJob(c.Admin, "waits for agents", 100_000, "true")
	runBenchmark := func(name string, work func()) {
		b.Run(strings.ReplaceAll(name, c.pendingHandle, "HANDLE"), func(b *testing.B) {
			var maxDuration, maxLoopLatency, total time.Duration
			for b.Loop() {
				c.requireStatus(http.StatusNoContent, "POST /api/v1/nodes/node0/undrain", "", admin...) // a mutation invalidates the query caches
				maxLoopLatency = max(maxLoopLatency, c.measureMaxLatency(conn, func() {
					start := time.Now()
					work()
					maxDuration, total = max(maxDuration, time.Since(start)), total+time.Since(start)
				}))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(total.Seconds()*1000/float64(b.N), "mean-ms")
			b.ReportMetric(maxDuration.Seconds()*1000, "worst-ms")
			b.ReportMetric(maxLoopLatency.Seconds()*1000, "loop-held-ms")
		})
	}
	for _, path := range []string{
		"/", "/pools", "/sessions", "/sessions?q=report+77&sort=name", "/sessions/" + c.pendingHandle, "/jobs", job,
		"/nodes", "/nodes?sort=-use", "/nodes?q=node4&sort=rack", "/nodes/node7", "/metrics", "/active_json.jsp", "/pool_json.jsp",
		"/api/v1/status", "/api/v1/pools", "/api/v1/sessions?limit=10000", "/api/v1/nodes?limit=10000&sort=-name", "/api/v1/racks",
	} {
		runBenchmark("GET "+strings.ReplaceAll(path, "/", `\`), func() { c.getPage(path) })
	}
	for _, command := range []string{
		"status", "pool list", "session list", "session list --json", "session list --limit 0", "session why " + c.pendingHandle,
		"node list", "node list --json", "node list --limit 0", "status --check",
	} {
		runBenchmark("corona "+command, func() { c.mustRunCLI(strings.Fields(command)...) })
	}
	for name, change := range map[string]string{"same": "", "preempting": "[groups.group9]\nmin.REDUCE = \"15%\"\n"} {
		file := writeTempFile(b, "new.toml", largeConfig+change)
		runBenchmark("corona config plan "+name, func() { c.mustRunCLI("config", "plan", file) })
	}
}

// runGrantChurn releases each MAP grant on arrival, requests a replacement, and increments grantCount.
func runGrantChurn(ctx context.Context, session *client.Session, grantCount *atomic.Int64) {
	for ctx.Err() == nil {
		event, _ := session.Next(ctx)
		var ids []int32
		for _, grant := range event.Granted {
			ids = append(ids, grant.ID)
		}
		grantCount.Add(int64(len(ids)))
		_ = session.Release(ctx, ids...)
		_, _ = session.Request(ctx, make([]client.SlotRequest, len(ids))...)
	}
}

// pollPage requests path at the interval in the Corona-Refresh-Ms header, as app.js does, while enabled is true.
func (c *cluster) pollPage(ctx context.Context, path string, interval time.Duration, enabled *atomic.Bool) {
	for next := interval; ; next = interval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(next):
		}
		if enabled.Load() {
			result, err := c.trySendRequest("GET "+path, "")
			ms, _ := strconv.Atoi(result.header.Get("Corona-Refresh-Ms"))
			if interval = time.Duration(ms) * time.Millisecond; err != nil || result.status != http.StatusOK || interval == 0 {
				c.T.Errorf("%s: status %d, %v", path, result.status, err)
				return
			}
		}
	}
}

// BenchmarkTenOpenPages compares the large cluster's grant rate with and without ten open pages. Each iteration
// has four rounds of 1.5 seconds: without, with, with, without. Run it with -benchtime 20x.
func BenchmarkTenOpenPages(b *testing.B) {
	const roundDuration, sessionCount, window = 1500 * time.Millisecond, 50, 100
	c := startLargeCluster(b)
	ctx, stop := context.WithCancel(b.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	var enabled atomic.Bool
	for i, path := range []string{"/", "/", "/", "/pools", "/sessions", "/sessions?state=waiting&sort=-wait", "/sessions/" + c.pendingHandle, "/nodes", "/nodes?sort=-use", "/nodes/node7"} {
		workers.Go(func() { c.pollPage(ctx, path, time.Second+time.Duration(i)*300*time.Millisecond, &enabled) })
	}
	idleCPU := c.measureCPUUsage(5 * time.Second)
	enabled.Store(true)
	time.Sleep(4 * time.Second)
	pollingCPU := c.measureCPUUsage(20 * time.Second)

	var grantCount atomic.Int64
	for n := range sessionCount {
		session := c.startSession(client.SessionOptions{User: "churn", Pool: fmt.Sprint(model.DefaultGroup, ".churn", n%10)}, window)
		workers.Go(func() { runGrantChurn(ctx, session, &grantCount) })
	}
	time.Sleep(roundDuration)
	measureGrantRate := func(withPages bool) float64 {
		enabled.Store(withPages)
		start, before := time.Now(), grantCount.Load()
		time.Sleep(roundDuration)
		return float64(grantCount.Load()-before) / time.Since(start).Seconds()
	}
	var baselineRate, pollingRate, sumOfSquares float64
	for b.Loop() {
		first, second, third, fourth := measureGrantRate(false), measureGrantRate(true), measureGrantRate(true), measureGrantRate(false)
		baselineRate, pollingRate = baselineRate+(first+fourth)/2, pollingRate+(second+third)/2
		difference := (first + fourth - second - third) / 2
		sumOfSquares += difference * difference
	}
	n := float64(b.N)
	meanDifference := (baselineRate - pollingRate) / n
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(baselineRate/n, "grants/s-without")
	b.ReportMetric(pollingRate/n, "grants/s-with")
	b.ReportMetric(100*(1-pollingRate/baselineRate), "cost-%")
	b.ReportMetric(100*math.Sqrt((sumOfSquares/n-meanDifference*meanDifference)/max(n-1, 1))/(baselineRate/n), "stderr-%")
	b.ReportMetric(100*(pollingCPU-idleCPU), "idle-cpu-%")
}

// measureCPUUsage returns the fraction of one CPU that the manager uses during the next interval.
func (c *cluster) measureCPUUsage(interval time.Duration) float64 {
	percent, err := (&process.Process{Pid: int32(c.Manager.Pid())}).Percent(interval)
	require.NoError(c.T, err)
	return percent / 100
}
