package state_test

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/scheduler"
	"corona/clustermanager/state"
	"corona/conf"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the simulation's first seed")
	seedCount = flag.Uint64("seeds", 60, "the number of seeds to simulate")
)

// simulation applies a seeded random sequence of commands to the state machine.
type simulation struct {
	*fixture
	*rand.Rand
	hasMixedRequests bool // requests differ in size and constraints
}

var simulatedPools = []string{"g.a", "g.b", "g.c.x", "g.c.y", "h.a", "default.p"}

// Run more with: go test ./clustermanager/state -run Simulation -seed 1000 -seeds 5000
func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := &simulation{fixture: newFixture(t, withFastPreemption), Rand: rand.New(rand.NewPCG(seed, 0)), hasMixedRequests: seed%4 != 0}
			s.reloadPolicy(s.randomizePolicy)
			for range 300 {
				s.runStep()
			}
			s.assertConvergence()
		})
	}
}

func pickRandom[T any](s *simulation, items ...T) T { return items[s.IntN(len(items))] }

func (s *simulation) pickHost() string { return fmt.Sprintf("%c%d", "abc1"[s.IntN(4)], s.IntN(3)) }

func (s *simulation) randomizePolicy(config *conf.Config) {
	generateQuota := func(maxAmount int) map[string]conf.Quota {
		if s.IntN(3) > 0 {
			return nil
		}
		quota := pickRandom(s, conf.Quota{Percent: float64(5 * (1 + s.IntN(maxAmount)))},
			conf.Quota{Counts: map[string]int64{conf.CPUs: int64(1 + s.IntN(maxAmount))}})
		return map[string]conf.Quota{model.TypeMap: quota, model.TypeContainer: quota}
	}
	for _, path := range append([]string{"g", "g.c"}, simulatedPools...) {
		config.Policy.Pools[path] = conf.Pool{
			Weight: float64(1 + s.IntN(3)), Priority: s.IntN(5) / 4, Min: generateQuota(6), Max: generateQuota(20), UserMax: generateQuota(20),
			MaxSessions: pickRandom(s, 0, 0, 0, 2), Protected: s.IntN(10) == 0,
		}
	}
	config.Policy.DefaultMode = pickRandom(s, conf.ModeFIFO, conf.ModeFair, conf.ModeDeadline)
	config.Policy.MaxReservations = pickRandom(s, 1, 3, 64)
	withLocalityWaits(pickRandom(s, 0, 300*time.Millisecond), pickRandom(s, 0, 500*time.Millisecond))(config)
}

func (s *simulation) generateConstraints(client *fakeClient) sessions.Constraints {
	constraints := sessions.Constraints{Type: pickRandom(s, model.TypeMap, model.TypeMap, model.TypeReduce)}
	if client.findSession().Dialect.Behavior().Authenticated {
		constraints.Type = model.TypeContainer
	}
	if !s.hasMixedRequests {
		return constraints
	}
	constraints.Size = model.Resources{CPUs: pickRandom[int64](s, 1, 1, 1, 2, 4, 9), MemoryMB: pickRandom[int64](s, 0, 512, 1024, 3000)}
	switch s.IntN(10) {
	case 0:
		constraints.OnlyHosts = []string{s.pickHost(), s.pickHost()}
	case 1:
		constraints.Labels = []string{"ssd"}
	case 2:
		constraints.Exclude = []string{"a0", "b1"}
	case 3, 4:
		constraints.Gang = pickRandom(s, "one", "two") + constraints.Type
	case 5:
		constraints.Size.Named = model.NewNamedResources(map[string]int64{"gpu": 1})
	case 6:
		constraints.Priority, constraints.Racks = 1, []string{"b"}
	}
	return constraints
}

func (s *simulation) runStep() {
	s.Now += int64(s.IntN(3))
	s.clients = slices.DeleteFunc(s.clients, func(client *fakeClient) bool { return client.findSession() == nil })
	randomPercent := s.IntN(100)
	if len(s.clients) == 0 || randomPercent < 6 && len(s.clients) < 10 {
		s.startSession(pickRandom(s, simulatedPools...), withUser(pickRandom(s, "alice", "bob")), func(start *state.SessionOptions) {
			start.Dialect = pickRandom(s, sessions.DialectCorona2011, sessions.DialectCorona2013, sessions.DialectContainerAPI)
			start.Info.Priority, start.Info.Deadline = model.Priority(s.IntN(5)/4), s.Int64N(3)
		})
		return
	}
	switch client := pickRandom(s, s.clients...); {
	case randomPercent < 36:
		constraints := s.generateConstraints(client)
		var hosts []string
		for range s.IntN(3) {
			hosts = append(hosts, s.pickHost())
		}
		hosts = slices.DeleteFunc(hosts, func(host string) bool { return slices.Contains(constraints.Exclude, host) })
		client.nextID = max(0, client.nextID-int32(s.IntN(8)/7))
		client.addRequests(1+s.IntN(6), constraints, hosts...)
	case randomPercent < 62:
		ids := slices.DeleteFunc(client.listGrantIDs(), func(int32) bool { return s.IntN(3) > 0 })
		client.releaseRequests(append(ids, s.Int32N(client.nextID+1))...)
	case randomPercent < 64:
		client.endSession()
	case randomPercent < 68:
		client.ignoresEvents = !client.ignoresEvents
	case randomPercent < 80:
		s.applyNodeEvent()
	case randomPercent < 82:
		s.reloadPolicy(s.randomizePolicy)
	case randomPercent < 84:
		s.failOver()
	default:
		s.advanceClock(time.Duration(1+s.IntN(4)) * 100 * time.Millisecond)
	}
}

func (s *simulation) applyNodeEvent() {
	name := s.pickHost()
	switch node := s.Nodes.Find(name); {
	case node == nil && s.IntN(3) == 0:
		s.addAgentNode(name, newContainerConstraints(pickRandom[int64](s, 2, 4, 8), 8192, s.Int64N(3)).Size, pickRandom(s, "ssd", "disk"))
	case node == nil:
		s.addTracker(name, pickRandom(s, 1, 4, 8), pickRandom[int64](s, 0, 4096, 8192))
	case s.IntN(3) == 0:
		s.removeNode(name)
	case s.IntN(4) == 0:
		s.SetRacks(map[string]string{name: pickRandom(s, "a", "b", "")})
	default:
		s.DrainNode(node, s.IntN(4) == 0)
	}
	s.runUntilIdle()
}

// assertConvergence holds demand constant, and requires that preemption stops and every feasible request is granted.
func (s *simulation) assertConvergence() {
	for _, client := range s.clients {
		client.ignoresEvents = false
	}
	countDecisions := func() (count int64) {
		for _, counters := range s.Counters.ByType {
			count += counters.Granted + counters.Revoked
		}
		return count
	}
	for roundCount, previousCount := 0, int64(-1); countDecisions() != previousCount; roundCount++ {
		previousCount = countDecisions()
		if roundCount == 20 {
			s.t.Fatal("preemption does not stop under steady demand")
		}
		s.advanceClock(2 * time.Second)
	}
	for _, client := range s.clients {
		if session := client.findSession(); session != nil {
			s.checkClient(client, session)
		}
	}
}

func (s *simulation) checkClient(client *fakeClient, session *sessions.Session) {
	grantCount := 0
	isLimited := slices.ContainsFunc(s.ExplainPendingRequests(session),
		func(reason scheduler.PendingReason) bool { return reason.Kind == scheduler.ReasonSessionLimit })
	for _, usage := range session.Usages {
		for grant := range usage.Granted.All {
			grantCount++
			require.Equal(s.t, grant.Offer.Node.Name, client.grants[grant.ID], "the client's node for the grant")
		}
		for shape := range usage.Shapes {
			headroom := s.Scheduler.ComputeHeadroom(session, usage.Type)
			for _, poolStats := range s.Scheduler.ListPoolStats() {
				if poolStats.Type == usage.Type && scheduler.GetParentPath(poolStats.Pool) == "" {
					headroom.Add(&poolStats.Reserved, -1)
				}
			}
			if isLimited || shape.Pending.Len == 0 || shape.Gang != "" || !shape.Size.CanFitIn(&headroom) {
				continue
			}
			if node := s.findFeasibleNode(shape); node != nil {
				s.t.Fatalf("session %s waits with %+v though %s has capacity: %+v", session.Handle, shape.Constraints, node.Name,
					s.ExplainPendingRequests(session))
			}
		}
	}
	require.Len(s.t, client.grants, grantCount, "the client's grant count")
}

// findFeasibleNode is a linear search, used as the reference for the scheduler's indexes.
func (s *simulation) findFeasibleNode(shape *sessions.Shape) *nodes.Node {
	for node := range s.Nodes.All() {
		offer := node.FindOffer(shape.Type)
		if owner, _ := s.Scheduler.GetReservation(node); owner != nil || offer == nil || node.Draining {
			continue
		}
		free := offer.Available()
		if shape.Size.CanFitIn(&free) && !slices.Contains(shape.Exclude, node.Host) &&
			(len(shape.OnlyHosts) == 0 || slices.Contains(shape.OnlyHosts, node.Host)) &&
			(len(shape.Labels) == 0 || slices.Contains(node.Labels, shape.Labels[0])) {
			return node
		}
	}
	return nil
}

// Corrupt records must return an error, without a panic or an excessive allocation.
func FuzzApply(fuzzer *testing.F) {
	f := newFixture(fuzzer)
	_, _ = f.HandleNodeHeartbeat(newHeartbeat("a1", 2, 100), resolveRackByName)
	client := f.startSession("p")
	_ = f.AddRequests(client.findSession(), client.buildAsks(3, newMapConstraints(1, 10), "a1"), resolveRackByName)
	f.RunScheduler()
	f.RemoveNode(f.Nodes.Find("a1"), sessions.ReasonNodeLost)
	entry := f.DrainEntries()[0]
	require.NoError(f.t, f.follower.ApplyEntry(entry))
	fuzzer.Add(entry)
	fuzzer.Add(captureSnapshot(fuzzer, f.State))
	fuzzer.Fuzz(func(t *testing.T, data []byte) {
		s := state.New(conf.Default())
		if s.ApplyEntry(data) == nil && len(data) > 0 && data[0] == 0 {
			t.Fatal("a record of kind 0 was applied")
		}
		_, _ = state.RestoreSnapshot(conf.Default(), bytes.NewReader(data))
	})
}
