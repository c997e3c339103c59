package failover

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/testutil"
)

// populateCluster creates 100,000 live grants and 4,000 free slots.
func populateCluster(b *testing.B, port client.CoronaPort) {
	nodes := newTrackerNodes(2600, 40)
	registerNodes(b, port, nodes)
	startHeartbeats(b, port, 3*time.Second, nodes...)
	for range 100 {
		mustAcquireSlots(b, startSession(b, port, ""), 1000)
	}
}

// measureGrantLatency returns the time from calling injectFault until the next request of probe is granted.
func measureGrantLatency(b *testing.B, probe *client.Session, injectFault func()) time.Duration {
	start := time.Now()
	injectFault()
	ids := mustAcquireSlots(b, probe, 1)
	elapsed := time.Since(start)
	require.NoError(b, probe.Release(testutil.NewTimeoutContext(b), ids...))
	return elapsed
}

func reportLatencies(b *testing.B, latencies []time.Duration) {
	slices.Sort(latencies)
	b.Log(testutil.MapSlice(latencies, func(d time.Duration) time.Duration { return d.Round(time.Millisecond) }))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(latencies[len(latencies)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(latencies[len(latencies)-1].Seconds()*1000, "worst-ms")
}

func benchmarkLeaderLoss(b *testing.B, signal syscall.Signal) {
	g := testutil.NewGroup(b, 3).StartMembers()
	populateCluster(b, testutil.NewCoronaPort(g.Members...))
	probes := map[*testutil.Member]*client.Session{}
	for _, m := range g.Members {
		probes[m] = startSession(b, testutil.NewCoronaPort(m), "")
	}
	var latencies []time.Duration
	for b.Loop() {
		leader := g.WaitUntilHealthy()
		probe := probes[g.ListMembersExcept(leader)[len(latencies)%2]]
		time.Sleep(time.Second) // lets the restarted member load its state
		latencies = append(latencies, measureGrantLatency(b, probe, func() {
			leader.Signal(signal)
			if signal == syscall.SIGTERM {
				leader.Output.WaitForText(b, "stopping")
			}
		}))
		leader.Restart(b)
	}
	reportLatencies(b, latencies)
}

// BenchmarkKillLeader measures the downtime after SIGKILL. Run it with -benchtime=20x.
func BenchmarkKillLeader(b *testing.B) { benchmarkLeaderLoss(b, syscall.SIGKILL) }

// BenchmarkFreezeLeader measures the downtime after the leader stops responding, as on power loss.
func BenchmarkFreezeLeader(b *testing.B) { benchmarkLeaderLoss(b, syscall.SIGSTOP) }

// BenchmarkStopLeader measures the downtime during a rolling upgrade.
func BenchmarkStopLeader(b *testing.B) { benchmarkLeaderLoss(b, syscall.SIGTERM) }

// BenchmarkRestartSingleServer measures the time from SIGKILL and an immediate restart to the next grant.
func BenchmarkRestartSingleServer(b *testing.B) {
	m := startSingleServer(b)
	populateCluster(b, testutil.NewCoronaPort(m))
	probe := startSession(b, testutil.NewCoronaPort(m), "")
	var latencies []time.Duration
	for b.Loop() {
		latencies = append(latencies, measureGrantLatency(b, probe, func() { m.Restart(b) }))
	}
	reportLatencies(b, latencies)
}

// BenchmarkFullLoad acquires and releases slots through every member in a closed loop, and fails if leadership changes.
// Run it with -benchtime=10m.
func BenchmarkFullLoad(b *testing.B) {
	g := testutil.NewGroup(b, 3).StartMembers()
	populateCluster(b, testutil.NewCoronaPort(g.Members...))
	countLeaderLosses := func() (count int) {
		for _, m := range g.Members {
			count += m.Output.CountOccurrences("no leader")
		}
		return count
	}
	initialLossCount := countLeaderLosses()
	var grantCount atomic.Int64
	var workers sync.WaitGroup
	ctx, cancel := context.WithCancel(b.Context())
	for i := range 48 {
		s, slotCount := startSession(b, testutil.NewCoronaPort(g.Members[i%3]), ""), []int{1, 10, 100, 200}[i%4]
		workers.Go(func() {
			for ctx.Err() == nil {
				ids, err := acquireSlots(ctx, s, slotCount)
				if err == nil {
					err = s.Release(ctx, ids...)
				}
				if err != nil && ctx.Err() == nil {
					b.Error(err)
					return
				}
				grantCount.Add(int64(slotCount))
			}
		})
	}
	grantCount.Store(0)
	for b.Loop() {
		time.Sleep(100 * time.Millisecond)
	}
	b.ReportMetric(float64(grantCount.Load())/b.Elapsed().Seconds(), "grants/s")
	cancel()
	workers.Wait()
	b.ReportMetric(0, "ns/op")
	lossCount := countLeaderLosses() - initialLossCount
	b.ReportMetric(float64(lossCount), "leader-losses")
	if lossCount > 0 {
		b.Errorf("members lost contact with the leader %d times, expected 0", lossCount)
	}
}
