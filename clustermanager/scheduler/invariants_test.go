package scheduler

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

var randomPoolPaths = []string{"g.a", "g.b", "g.b.x", "h.a"}

func pickRandom[T any](random *rand.Rand, items ...T) T { return items[random.IntN(len(items))] }

func pickRandomHost(random *rand.Rand) string {
	return fmt.Sprintf("r%d/n%d", random.IntN(3), random.IntN(3))
}

func newRandomPolicy(random *rand.Rand) *conf.Policy {
	policy := newPolicy(map[string]conf.Pool{})
	policy.Preemption.AfterMinimum, policy.Preemption.AfterShare = time.Second, 2*time.Second
	policy.MaxReservations = random.IntN(4)
	policy.Locality = map[string]conf.LocalityWait{model.TypeMap: {Node: pickRandom(random, 0, time.Second), Rack: time.Second}}
	for _, path := range append([]string{"g", "h"}, randomPoolPaths...) {
		policy.Pools[path] = conf.Pool{
			Weight: float64(random.IntN(3)), Mode: pickRandom(random, "", conf.ModeFair), MaxSessions: pickRandom(random, 0, 0, 0, 2),
			Min: pickRandom(random, nil, newSlotQuota(3)), Max: pickRandom(random, nil, nil, newSlotQuota(8)), UserMax: pickRandom(random, nil, nil, newSlotQuota(6)),
		}
	}
	return policy
}

// applyRandomOperation changes the nodes, sessions, requests, policy or time.
func (f *fixture) applyRandomOperation(random *rand.Rand) {
	if f.sessionTable.Len() < 5 {
		f.startSessionWithInfo(sessions.Info{Pool: pickRandom(random, randomPoolPaths...), User: pickRandom(random, "ada", "bob")})
	}
	session, hostName := pickRandom(random, f.sessionTable.ListBySerial()...), pickRandomHost(random)
	switch operation, node := random.IntN(100), f.nodeTable.Find(hostName); {
	case operation < 10 && node == nil:
		f.addNodeWithSpec(hostName, nodes.Spec{CPUs: 1 + random.IntN(6), MemoryMB: 4000}, model.TypeMap, model.TypeContainer)
	case operation < 2:
		f.removeNode(node)
	case operation < 10:
		f.setDraining(node, random.IntN(3) == 0)
	case operation < 45:
		constraints := sessions.Constraints{
			Type: pickRandom(random, model.TypeMap, model.TypeMap, model.TypeContainer),
			Size: model.Resources{CPUs: pickRandom[int64](random, 1, 1, 2, 4), MemoryMB: pickRandom[int64](random, 0, 0, 1500)},
		}
		var preferredHosts []string
		switch random.IntN(6) {
		case 0:
			constraints.Gang = fmt.Sprint("gang", f.lastID)
		case 1:
			constraints.OnlyHosts = []string{hostName}
		case 2:
			constraints.Exclude = []string{hostName}
		case 3:
			preferredHosts = []string{hostName, pickRandomHost(random)}
		}
		f.addRequests(session, 1+random.IntN(4), constraints, preferredHosts...)
	case operation < 75:
		for id := range f.lastID + 1 {
			if r := session.FindRequest(id); r != nil && random.IntN(4) == 0 {
				f.sessionTable.ReleaseRequest(r)
			}
		}
	case operation < 79:
		f.endSession(session)
	case operation < 81:
		f.scheduler.SetPolicy(newRandomPolicy(random))
	default:
		f.advanceTime(1500 * time.Millisecond)
	}
}

// checkNewGrants verifies the host constraints and gang atomicity of f.grants, and then clears it.
func (f *fixture) checkNewGrants() {
	for _, r := range f.grants {
		if r.State != sessions.RequestGranted {
			continue
		}
		require.NotContains(f.t, r.Shape.Exclude, getNodeName(r))
		if r.Shape.OnlyHosts != nil {
			require.Contains(f.t, r.Shape.OnlyHosts, getNodeName(r))
		}
		if r.Shape.Gang != "" {
			require.Zero(f.t, r.Shape.Pending.Len, "gang %s is partially granted", r.Shape.Gang)
		}
	}
	f.grants = nil
}

func TestRandomOperationsPreserveInvariants(t *testing.T) {
	revocationCount := 0
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			f := newFixture(t, newRandomPolicy(random))
			f.onEndDecision = f.checkNewGrants
			for range 400 {
				f.applyRandomOperation(random)
				f.runScheduler()
			}
			revocationCount += len(f.revocations)

			for _, session := range f.sessionTable.ListBySerial() {
				f.endSession(session)
			}
			for node := range f.nodeTable.All() {
				f.removeNode(node)
			}
			f.runScheduler()
			require.Zero(t, f.nodeTable.Hosts.Len())
			require.Empty(t, f.scheduler.pools)
			for _, stats := range f.scheduler.ListResourceTypeStats() {
				require.Equal(t, ResourceTypeStats{Type: stats.Type}, stats)
			}
		})
	}
	require.Positive(t, revocationCount, "the operations never caused preemption")
}

// With 1-slot requests and constant demand, preemption must raise each pool above its share minus 1, and stop.
func TestPreemptionConvergesToShares(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			paths, pools := []string{"g.a", "g.b", "g.c", "g.d"}, map[string]conf.Pool{}
			for _, path := range paths {
				pools[path] = conf.Pool{Weight: float64(1 + random.IntN(4))}
			}
			f := newFixture(t, newPolicy(pools))
			slotCount := 8 + random.IntN(40)
			f.addNode("n1", slotCount)
			for _, path := range paths {
				f.submitRequests(f.startSession(path), 2*slotCount, newSlotConstraints(1))
			}
			f.advanceTime(time.Minute)
			require.EqualValues(t, slotCount, f.getPoolStats("g").Load)
			for _, path := range paths {
				stats := f.getPoolStats(path)
				require.Greater(t, stats.Load, stats.Share-1, "load of pool %s", path)
			}
			revocationCount := len(f.revocations)
			f.advanceTime(time.Minute)
			require.Len(t, f.revocations, revocationCount)
		})
	}
}

func TestCheckInvariantsReportsCorruption(t *testing.T) {
	for expected, corruptState := range map[string]func(*typeScheduler){
		`MAP: queue "" records 2 CPUs allocated and 1 CPU charged, expected 1 CPU allocated and 0 CPUs reserved`: func(ts *typeScheduler) { ts.root.allocated.CPUs++ },

		"MAP: node n1 has cached available resources 0 CPUs, 100 MiB, expected 1 CPU, 100 MiB": func(ts *typeScheduler) { ts.entries[0].available.CPUs-- },
		"MAP: node n1 is usable but fullHosts[0] is true":                                      func(ts *typeScheduler) { ts.fullHosts[0] = true },
	} {
		f := newFixture(t, newPolicy(nil))
		f.addNodeWithSpec("n1", nodes.Spec{CPUs: 2, MemoryMB: 100}, model.TypeMap)
		f.submitRequests(f.startSession("g.a"), 1, newSlotConstraints(1))
		corruptState(f.scheduler.typeSchedulers[0])
		var problems []string
		f.scheduler.CheckInvariants(func(problem string) { problems = append(problems, problem) })
		require.Contains(t, problems, expected)
	}
}
