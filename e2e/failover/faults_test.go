package failover

import (
	"context"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

var (
	faultCount = flag.Int("faults", len(faults), "the number of faults that TestFaults injects")
	faultSeed  = flag.Uint64("seed", 1, "the seed of TestFaults")
	groupSize  = flag.Int("members", 3, "the size of the group in TestFaults")
)

// faultGroup is a group that tracks when its members are down.
type faultGroup struct {
	*testutil.Group
	// epochs counts the stops and restarts of each member, so a member's epoch is odd while it is down.
	epochs map[*testutil.Member]*atomic.Int64
}

func startFaultGroup(t *testing.T, serveArgs ...string) *faultGroup {
	g := &faultGroup{testutil.NewGroup(t, *groupSize).EnableProxies().StartMembers(serveArgs...), map[*testutil.Member]*atomic.Int64{}}
	for _, m := range g.Members {
		g.epochs[m] = new(atomic.Int64)
	}
	return g
}

func (g *faultGroup) stopMember(m *testutil.Member, signal syscall.Signal) (exitCode int) {
	g.epochs[m].Add(1)
	return m.Stop(g.T, signal)
}

func (g *faultGroup) restartMember(m *testutil.Member) {
	m.Restart(g.T)
	g.epochs[m].Add(1)
}

// fault is a failure scenario. inject applies it to target, calls wait for its duration, and reverts it.
type fault struct {
	name   string
	inject func(g *faultGroup, target *testutil.Member, wait func())
}

var faults = []fault{
	{"kill", func(g *faultGroup, m *testutil.Member, wait func()) {
		g.stopMember(m, syscall.SIGKILL)
		wait()
		g.restartMember(m)
	}},
	{"pause", func(_ *faultGroup, m *testutil.Member, wait func()) {
		m.Signal(syscall.SIGSTOP)
		wait()
		m.Signal(syscall.SIGCONT)
	}},
	{"partition", func(g *faultGroup, m *testutil.Member, wait func()) {
		g.PartitionMember(m, g.ListMembersExcept(m)...)
		wait()
		g.HealNetwork()
	}},
	{"partition one link", func(g *faultGroup, m *testutil.Member, wait func()) {
		g.PartitionMember(m, g.ListMembersExcept(m)[0])
		wait()
		g.HealNetwork()
	}},
	{"partition, then kill", func(g *faultGroup, m *testutil.Member, wait func()) {
		g.PartitionMember(m, g.ListMembersExcept(m)...)
		wait()
		g.stopMember(m, syscall.SIGKILL)
		g.HealNetwork()
		g.restartMember(m)
	}},
	{"terminate", func(g *faultGroup, m *testutil.Member, _ func()) {
		if exitCode := g.stopMember(m, syscall.SIGTERM); exitCode != 0 {
			g.T.Errorf("%s exited with code %d, expected 0", m.Name, exitCode)
		}
		g.restartMember(m)
	}},
	{"snapshot, then kill all", func(g *faultGroup, _ *testutil.Member, _ func()) {
		require.NoError(g.T, g.Admin.DownloadBackup(testutil.NewTimeoutContext(g.T), func(r io.Reader) error { _, err := io.Copy(io.Discard, r); return err }))
		for _, m := range g.Members {
			g.epochs[m].Add(1)
			m.Signal(syscall.SIGKILL)
		}
		for _, m := range g.Members {
			g.restartMember(m)
		}
	}},
	{"delete the data directory", func(g *faultGroup, m *testutil.Member, _ func()) {
		g.stopMember(m, syscall.SIGKILL)
		require.NoError(g.T, os.RemoveAll(m.DataDir))
		g.restartMember(m)
	}},
}

// TestFaults injects faults under load, and validates every event that the clients observe. Demand exceeds
// the slot count, so each released slot is granted again immediately.
func TestFaults(t *testing.T) {
	const nodeCount, slotsPerNode, driverCount, maxSlots = 4, 4, 6, 8
	t.Parallel()
	t.Logf("seed %d", *faultSeed)
	g := startFaultGroup(t, "-D", "nodes.expiry=10s", "-D", "sessions.expiry=10s", "-D", "nodes.agent_expiry=20s")
	for i, node := range newTrackerNodes(nodeCount, slotsPerNode) {
		firstIndex := i % len(g.Members)
		startHeartbeats(t, testutil.NewCoronaPort(slices.Concat(g.Members[firstIndex:], g.Members[:firstIndex])...), 200*time.Millisecond, node)
	}
	h := newHistory(t, slotsPerNode)
	submitter := newSubmitter(g.Group)
	progressCounters := []*atomic.Int64{&submitter.jobCount}
	var workers sync.WaitGroup
	var isStopping atomic.Bool
	ctx, cancel := context.WithCancel(t.Context())
	defer workers.Wait()
	defer cancel()
	startWorker := func(work func() error) {
		workers.Go(func() {
			for !isStopping.Load() && !t.Failed() {
				if err := work(); err != nil && !t.Failed() {
					t.Error(err)
				}
			}
		})
	}
	startWorker(func() error { return submitter.runJob(ctx) })
	for i := range driverCount {
		d := &driver{history: h, group: g, random: rand.New(rand.NewPCG(*faultSeed, uint64(i)))}
		progressCounters = append(progressCounters, &d.roundCount)
		startWorker(func() error { return d.runSession(ctx, 1+d.random.IntN(50), maxSlots) })
	}

	random, countsByFault := rand.New(rand.NewPCG(*faultSeed, 0)), map[string]int{}
	var order []int
	for n := range *faultCount {
		if n%len(faults) == 0 {
			order = random.Perm(len(faults))
		}
		f, target, role := faults[order[n%len(faults)]], g.WaitUntilHealthy(), " of the leader"
		if random.IntN(4) == 0 {
			target, role = g.ListMembersExcept(target)[random.IntN(len(g.Members)-1)], " of a follower"
		}
		duration := time.Duration(200+random.IntN(1200)) * time.Millisecond
		t.Logf("%s %d: %s%s, %s, for %v", time.Now().Format(time.TimeOnly), n, f.name, role, target.Name, duration)
		f.inject(g, target, func() { time.Sleep(duration) })
		countsByFault[f.name]++
		for i, initialCount := range testutil.MapSlice(progressCounters, (*atomic.Int64).Load) {
			testutil.WaitUntil(t, "every worker makes progress", func() bool { return t.Failed() || progressCounters[i].Load() > initialCount })
		}
		if t.Failed() {
			return
		}
	}

	isStopping.Store(true)
	defer time.AfterFunc(testutil.DefaultTimeout, cancel).Stop()
	workers.Wait()
	// All slots are free unless an acknowledged release or session end was lost.
	mustAcquireSlots(t, startSession(t, testutil.NewCoronaPort(g.Members...), ""), nodeCount*slotsPerNode)
	h.mu.Lock()
	defer h.mu.Unlock()
	t.Logf("faults: %v; %d sessions, %d grants, %d sent twice; %d tasks", countsByFault, len(h.handles), h.grantCount, h.duplicateCount, submitter.jobCount.Load()*tasksPerJob)
}
