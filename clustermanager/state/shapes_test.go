package state_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"corona/clustermanager/state"
	"corona/conf"
	"corona/model"
	"corona/sessions"
)

// workload is a cluster for benchmarks: no follower, no checks, and clients that acknowledge at once.
type workload struct {
	*state.State
	*rand.Rand
	b           *testing.B
	config      conf.Config
	hosts       []string
	running     []*sessions.Request
	nextID      int32
	tickedAt    int64
	longestStep time.Duration // longest step that blocks the event loop
}

func newWorkload(b *testing.B, nodeCount int, options ...func(*conf.Config)) *workload {
	config := conf.Default()
	config.Policy.Pools, config.Policy.Slots = map[string]conf.Pool{}, map[int]map[string]int{1: {model.TypeMap: 1}}
	config.Nodes.Expiry, config.Sessions.Expiry = 1000*time.Hour, 1000*time.Hour
	for _, option := range options {
		option(&config)
	}
	w := &workload{State: state.New(config), Rand: rand.New(rand.NewPCG(1, 2)), b: b, config: config}
	w.Now = startTime
	w.BecomeLeader()
	w.SetPolicy(config.Policy)
	for i := range nodeCount {
		w.hosts = append(w.hosts, fmt.Sprintf("r%05d-%d", i/40, i%40))
		if _, err := w.HandleNodeHeartbeat(newHeartbeat(w.hosts[i], 20, 65536), resolveRackByPrefix); err != nil {
			b.Fatal(err)
		}
	}
	return w
}

func resolveRackByPrefix(host string) (string, bool) { return host[:6], true }

func (w *workload) startSession(pool string) *sessions.Session {
	session, err := w.StartSession(state.SessionOptions{Info: sessions.Info{Pool: pool}})
	if err != nil {
		w.b.Fatal(err)
	}
	return session
}

func (w *workload) addRequests(session *sessions.Session, count int, constraints sessions.Constraints, hosts func() []string) {
	asks := make([]sessions.Ask, count)
	for i := range asks {
		w.nextID++
		asks[i] = sessions.Ask{ID: w.nextID, Constraints: &constraints, Hosts: hosts()}
	}
	if err := w.AddRequests(session, asks, resolveRackByPrefix); err != nil {
		w.b.Fatal(err)
	}
}

func listNoHosts() []string { return nil }

func (w *workload) pickThreeHosts() []string {
	return []string{w.hosts[w.IntN(len(w.hosts))], w.hosts[w.IntN(len(w.hosts))], w.hosts[w.IntN(len(w.hosts))]}
}

func (w *workload) measureStep(step func()) {
	start := time.Now()
	step()
	w.longestStep = max(w.longestStep, time.Since(start))
}

// runIteration runs one event loop iteration, and advances Now by 1 ms.
func (w *workload) runIteration() {
	w.Now++
	if w.Now-w.tickedAt >= 100 {
		w.tickedAt = w.Now
		w.measureStep(w.Tick)
	}
	for hasMore := true; hasMore; {
		w.measureStep(func() { hasMore = w.RunScheduler() })
	}
	for _, session := range w.DrainDirtySessions() {
		for _, event := range session.Outbox.Events {
			if event.Kind == sessions.EventGranted {
				w.running = append(w.running, event.Request)
			}
		}
		session.Outbox.SentSequence = session.Outbox.LastSequence
		w.AcknowledgeEvents(session, session.Outbox.LastSequence)
	}
	w.DrainEntries()
}

// replaceGrants releases a random grant in each benchmark iteration, and adds an identical request.
func (w *workload) replaceGrants(hosts func() []string) {
	w.runIteration()
	w.longestStep = 0
	for i := 0; w.b.Loop(); i++ {
		if count := len(w.running); count > 0 {
			index := w.IntN(count)
			request := w.running[index]
			w.running[index], w.running = w.running[count-1], w.running[:count-1]
			w.ReleaseRequests(request.Session(), []int32{request.ID})
			w.addRequests(request.Session(), 1, request.Shape.Constraints, hosts)
		}
		if i%10 == 0 {
			w.runIteration()
		}
	}
	typeStats := w.Scheduler.ListResourceTypeStats()[0]
	w.b.ReportMetric(100*float64(typeStats.Allocated.CPUs)/float64(typeStats.Capacity.CPUs), "%busy")
	w.b.ReportMetric(float64(w.longestStep.Microseconds())/1000, "ms-longest-step")
}

// BenchmarkShapes times one release, request and grant in a full cluster. Each shape runs at its full size and at a
// tenth of it; the cost should be about the same.
func BenchmarkShapes(b *testing.B) {
	for _, shape := range []struct {
		name string
		run  func(b *testing.B, scale int)
	}{
		{"one-session-million-requests", func(b *testing.B, scale int) {
			w := newWorkload(b, 500*scale)
			w.addRequests(w.startSession("p"), 100_000*scale, mapConstraints, w.pickThreeHosts)
			w.replaceGrants(w.pickThreeHosts)
		}},
		{"20000-sessions", func(b *testing.B, scale int) {
			w := newWorkload(b, 50*scale, withPool("default.p", conf.Pool{Mode: conf.ModeFair}))
			for range 2000 * scale {
				w.addRequests(w.startSession("p"), 1, mapConstraints, w.pickThreeHosts)
			}
			w.replaceGrants(w.pickThreeHosts)
		}},
		{"5000-pools", func(b *testing.B, scale int) {
			w := newWorkload(b, 500*scale)
			for i := range 500 * scale {
				w.addRequests(w.startSession(fmt.Sprint("p", i)), 40, mapConstraints, listNoHosts)
			}
			w.replaceGrants(listNoHosts)
		}},
		{"pools-ten-deep", func(b *testing.B, scale int) {
			paths := make([]string, 100*scale)
			w := newWorkload(b, 500*scale, func(config *conf.Config) {
				for i := range paths {
					paths[i] = fmt.Sprint("g", i&1)
					for bit := 1; bit < 10; bit++ {
						paths[i] += fmt.Sprint(".", i>>bit&1)
					}
					config.Policy.Pools[paths[i]] = conf.Pool{Max: newSlotQuota(model.TypeMap, 150)}
				}
			})
			for _, path := range paths {
				w.addRequests(w.startSession(path), 200, mapConstraints, listNoHosts)
			}
			w.replaceGrants(listNoHosts)
		}},
		{"same-host", func(b *testing.B, scale int) {
			w := newWorkload(b, 500*scale, withLocalityWaits(100*time.Millisecond, 100*time.Millisecond))
			listFirstHost := func() []string { return w.hosts[:1] }
			for i := range 50 * scale {
				w.addRequests(w.startSession(fmt.Sprint("p", i)), 400, mapConstraints, listFirstHost)
			}
			for range 300 {
				w.runIteration()
			}
			w.replaceGrants(listFirstHost)
		}},
		{"long-exclude-lists", func(b *testing.B, scale int) {
			w := newWorkload(b, 500*scale)
			for i := range 50 {
				w.addRequests(w.startSession(fmt.Sprint("p", i)), 400*scale,
					sessions.Constraints{Type: model.TypeMap, Exclude: w.hosts[i*scale:][:100*scale]}, listNoHosts)
			}
			w.replaceGrants(listNoHosts)
		}},
		{"mixed-sizes-and-gangs", func(b *testing.B, scale int) {
			w := newWorkload(b, 500*scale)
			for i := range 50 * scale {
				constraints := newMapConstraints([]int64{1, 1, 2, 4, 16}[i%5], []int64{512, 2048, 8192}[i%3])
				count := 400 / int(constraints.Size.CPUs)
				if i%25 == 2 {
					constraints.Gang, count = "g", 20
				}
				w.addRequests(w.startSession(fmt.Sprint("p", i)), count, constraints, listNoHosts)
			}
			w.replaceGrants(listNoHosts)
		}},
		{"constant-preemption", func(b *testing.B, scale int) {
			w := newWorkload(b, 500*scale, withFastPreemption)
			for i := range 10 * scale {
				session := w.startSession(fmt.Sprint("p", i))
				w.addRequests(session, 2000, mapConstraints, listNoHosts)
				w.SetDialect(session, sessions.DialectCorona2011)
			}
			w.runIteration()
			w.longestStep = 0
			for b.Loop() { // new sessions preempt 5% of the cluster, then end
				var newSessions []*sessions.Session
				for i := range scale {
					newSessions = append(newSessions, w.startSession(fmt.Sprint("new", i)))
					w.addRequests(newSessions[i], 500, mapConstraints, listNoHosts)
				}
				for _, session := range newSessions {
					for session.Usages[0].PendingCount > 0 {
						w.Now += 99
						w.runIteration()
					}
				}
				for _, session := range newSessions {
					_ = w.EndSession(session, model.SessionSuccessful, "")
				}
				w.running = nil
				w.runIteration()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*500*scale), "ns/op")
			b.ReportMetric(float64(w.longestStep.Microseconds())/1000, "ms-longest-step")
		}},
	} {
		for _, scale := range []int{1, 10} {
			b.Run(fmt.Sprintf("%s/%d%%", shape.name, 10*scale), func(b *testing.B) { shape.run(b, scale) })
		}
	}
}
