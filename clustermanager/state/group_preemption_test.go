package state_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/scheduler"
	"corona/conf"
	"corona/model"
	"corona/sessions"
)

func withMinimumPreemptionOnly(config *conf.Config) {
	withFastPreemption(config)
	config.Policy.Preemption.AfterShare = time.Hour
}

func listStarvingPools(f *fixture) []scheduler.PoolStats {
	return slices.DeleteFunc(f.Scheduler.ListPoolStats(), func(s scheduler.PoolStats) bool { return !s.Starving })
}

func countGrants(clients ...*fakeClient) (count int) {
	for _, client := range clients {
		count += len(client.grants)
	}
	return count
}

func TestGroupMinimumPreempts(t *testing.T) {
	for name, test := range map[string]struct {
		group, victim string
		pools         []string
	}{
		"one pool":          {"prod", "batch.etl", []string{"prod.api"}},
		"fractional shares": {"prod", "batch.etl", []string{"prod.a", "prod.b", "prod.c", "prod.d", "prod.e", "prod.f", "prod.g"}},
		"deep pool":         {"prod", "batch.etl", []string{"prod.a.b.c"}},
		"nested group":      {"g.prod", "g.etl", []string{"g.prod.a", "g.prod.b.c"}},
		"victim in parent":  {"g.a.prod", "g.a", []string{"g.a.prod.x"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, withMinimumPreemptionOnly, withPool(test.group, conf.Pool{Min: newSlotQuota(model.TypeMap, 5)}), func(config *conf.Config) {
				for _, path := range test.pools {
					config.Policy.Pools[path] = conf.Pool{}
				}
			})
			f.addTracker("a1", 8, 0)
			victim := f.startSession(test.victim, withDialect2011).addRequests(8, mapConstraints)
			var clients []*fakeClient
			for _, path := range test.pools {
				clients = append(clients, f.startSession(path, withDialect2011).addRequests(8, mapConstraints))
			}
			f.advanceClock(3 * time.Second)
			require.Equal(t, 5, countGrants(clients...))
			require.Len(t, victim.revoked, 5)
			require.LessOrEqual(t, slices.Max(listGrantCounts(clients...))-slices.Min(listGrantCounts(clients...)), 1)
		})
	}
}

func TestGroupMinimumRespectsVictimMinimum(t *testing.T) {
	for _, protectedPath := range []string{"batch", "batch.etl"} {
		f := newFixture(t, withMinimumPreemptionOnly, withPool("prod", conf.Pool{Min: newSlotQuota(model.TypeMap, 5)}),
			withPool(protectedPath, conf.Pool{Min: newSlotQuota(model.TypeMap, 6)}))
		f.addTracker("a1", 8, 0)
		victim, api := f.startSession("batch.etl").addRequests(8, mapConstraints), f.startSession("prod.api").addRequests(8, mapConstraints)
		f.advanceClock(2 * time.Second)
		require.Equal(t, []int{6, 2}, listGrantCounts(victim, api))
		for _, poolStats := range listStarvingPools(f) {
			require.True(t, poolStats.NoVictims || poolStats.OverdueMs < 0, "%+v", poolStats)
		}
	}
}

func TestShareIsPreemptedFromManySmallPools(t *testing.T) {
	f := newFixture(t, withFastPreemption)
	f.addTracker("a1", 8, 0)
	for i := range 8 {
		f.startSession(fmt.Sprint("g.p", i)).addRequests(1, mapConstraints)
	}
	client := f.startSession("h.x").addRequests(8, mapConstraints)
	f.advanceClock(2 * time.Second)
	require.Len(t, client.grants, 4)
}

func TestPoolBlockedByMaximumIsNotStarving(t *testing.T) {
	gpuQuota := map[string]conf.Quota{model.TypeContainer: {Counts: map[string]int64{"gpu": 1}}}
	for name, settings := range map[string]conf.Pool{
		"user_max":            {UserMax: newSlotQuota(model.TypeContainer, 2)},
		"user_max, remainder": {UserMax: newSlotQuota(model.TypeContainer, 3)},
		"user_max on gpu":     {UserMax: gpuQuota},
		"max, remainder":      {Max: newSlotQuota(model.TypeContainer, 3)},
		"max on gpu":          {Max: gpuQuota},
	} {
		for _, path := range []string{"g", "g.a"} {
			t.Run(name+" in "+path, func(t *testing.T) {
				f := newFixture(t, withFastPreemption, withPool("g.a", conf.Pool{Min: newSlotQuota(model.TypeContainer, 3)}), withPool(path, settings))
				f.addAgentNode("a1", model.Resources{CPUs: 16, Named: model.NewNamedResources(map[string]int64{"gpu": 16})})
				constraints := sessions.Constraints{Type: model.TypeContainer,
					Size: model.Resources{CPUs: 2, Named: model.NewNamedResources(map[string]int64{"gpu": 1})}}
				first, second := f.startSession("g.a", withToken).addRequests(4, constraints), f.startSession("g.a", withToken).addRequests(4, constraints)
				other := f.startSession("h.b", withToken).addRequests(16, sessions.Constraints{Type: model.TypeContainer, Size: model.Resources{CPUs: 1}})
				f.advanceClock(2 * time.Second)
				require.Equal(t, []int{1, 0, 14}, listGrantCounts(first, second, other))
				require.Empty(t, listStarvingPools(f))
			})
		}
	}
}

func TestUserMaximumDoesNotPreemptSameUser(t *testing.T) {
	f := newFixture(t, withFastPreemption, withPool("g", conf.Pool{UserMax: newSlotQuota(model.TypeMap, 4)}))
	f.addTracker("a1", 8, 0)
	clientA, clientB := f.startSession("g.a").addRequests(4, mapConstraints), f.startSession("g.b").addRequests(4, mapConstraints)
	f.advanceClock(2 * time.Second)
	require.Equal(t, []int{4, 0}, listGrantCounts(clientA, clientB))
	require.Empty(t, listStarvingPools(f))
}

// Revoked requests of a 2011 session become pending again, so the demand is steady.
func TestRandomPoolTreesConverge(t *testing.T) {
	paths := []string{"g", "h", "i", "g.a", "g.b", "g.b.x", "g.b.y", "h.a", "h.b", "i.a"}
	leafPaths := []string{"g.a", "g.b.x", "g.b.y", "h.a", "h.b", "i.a"}
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, maxSize := rand.New(rand.NewPCG(seed, 0)), 1+int64(seed%3)
			f := newFixture(t, withFastPreemption, func(config *conf.Config) {
				for _, path := range paths {
					settings := conf.Pool{Weight: float64(1 + random.IntN(3))}
					switch quota := newSlotQuota(model.TypeMap, 1+random.Int64N(8)); random.IntN(7) {
					case 0, 1:
						settings.Min = quota
					case 2:
						settings.Max = quota
					case 3:
						settings.UserMax = quota
					}
					config.Policy.Pools[path] = settings
				}
			})
			f.addTrackers(2, 8, 0)
			var clients []*fakeClient
			for range 7 {
				client := f.startSession(leafPaths[random.IntN(len(leafPaths))], withDialect2011, withUser(fmt.Sprint("u", random.IntN(2))))
				clients = append(clients, client.addRequests(1+random.IntN(16), newMapConstraints(1+random.Int64N(maxSize), 0)))
			}
			countRevocations := func() (count int) {
				for _, client := range clients {
					count += len(client.revoked)
				}
				return count
			}
			f.advanceClock(3 * time.Second)
			expectedCount := countRevocations()
			f.advanceClock(time.Second)
			require.Equal(t, expectedCount, countRevocations(), "preemption continues under steady demand")
			for _, poolStats := range listStarvingPools(f) {
				require.True(t, poolStats.NoVictims, "%+v", poolStats)
			}
		})
	}
}
