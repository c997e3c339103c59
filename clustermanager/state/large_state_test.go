package state_test

import (
	"bytes"
	"fmt"
	"io"
	"testing"
	"time"

	"corona/clustermanager/applications"
	"corona/clustermanager/state"
	"corona/conf"
	"corona/internal/auth"
	"corona/model"
	"corona/sessions"
)

// BenchmarkHuge measures whole-state operations with 50,000 nodes, a million grants and a million pending requests.
func BenchmarkHuge(b *testing.B) {
	b.Run("trackers", func(b *testing.B) {
		w := newWorkload(b, 50_000)
		for i := range 2000 {
			w.addRequests(w.startSession(fmt.Sprint("p", i%200)), 1000, mapConstraints, w.pickThreeHosts)
		}
		w.measureWholeState(b)
	})
	b.Run("agents", func(b *testing.B) {
		w := newWorkload(b, 0, func(config *conf.Config) {
			config.Nodes.AgentExpiry, config.Sessions.MasterExpiry = config.Nodes.Expiry, config.Sessions.Expiry
		})
		w.runContainers(50_000, 2000, 1000)
		w.measureWholeState(b)
	})
}

// runContainers starts container API sessions, and a container with a distinct spec on each of their grants.
func (w *workload) runContainers(agentCount, masterCount, asksPerMaster int) {
	requireNoError := func(_ any, err error) {
		if err != nil {
			w.b.Fatal(err)
		}
	}
	w.MasterEnv = func(*sessions.Session, int32) []string { return nil }
	for i := range agentCount {
		w.hosts = append(w.hosts, fmt.Sprintf("r%05d-%d", i/40, i%40))
		requireNoError(nil, w.RegisterAgent(model.AgentRegistration{
			AgentIdentity: model.AgentIdentity{Name: w.hosts[i], Instance: "i"}, Host: w.hosts[i], DirectoryID: "f",
			Capacity: model.Resources{CPUs: 20, MemoryMB: 65536}, FirstPort: 1, LastPort: 9,
		}, 0, resolveRackByPrefix))
	}
	principal, constraints := auth.Principal{User: "alice"}, &sessions.Constraints{Type: model.TypeContainer}
	for i := range masterCount {
		handle, err := w.StartMasterSession(principal, sessions.Info{Pool: fmt.Sprint("p", i%200)})
		requireNoError(nil, err)
		var changes applications.AllocateRequest
		for id := range asksPerMaster {
			changes.Asks = append(changes.Asks, applications.Ask{ID: int32(id), Count: 1, Hosts: w.pickThreeHosts(), Constraints: constraints})
		}
		requireNoError(w.Allocate(principal, handle, 0, &changes, resolveRackByPrefix))
	}
	w.runIteration()
	for _, session := range w.Sessions.ListBySerial() {
		response, err := w.BuildAllocateResponse(principal, session.Handle, 0)
		requireNoError(nil, err)
		for _, grant := range response.Grants {
			requireNoError(w.StartApplicationContainer(principal, session.Handle, grant.ID, "", newSleepSpec()))
		}
		w.DrainEntries()
	}
}

func (w *workload) measureWholeState(b *testing.B) {
	w.runIteration()
	var encoded bytes.Buffer
	writeSnapshot := func(writer io.Writer) {
		var snapshot *state.Snapshot
		w.measureStep(func() { snapshot = w.BeginSnapshot() })
		for hasMore := true; hasMore; {
			w.measureStep(func() { hasMore = w.AdvanceSnapshots() })
		}
		_, _ = snapshot.WriteTo(writer)
	}
	writeSnapshot(&encoded)
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"snapshot", func() { writeSnapshot(io.Discard) }},
		{"restore", func() {
			if _, err := state.RestoreSnapshot(w.config, bytes.NewReader(encoded.Bytes())); err != nil {
				b.Fatal(err)
			}
		}},
		{"reload", func() {
			policy := *w.Policy
			policy.MaxReservations++
			w.measureStep(func() { w.SetPolicy(policy) })
			w.runIteration()
		}},
		{"review", func() { w.Now += 1000; w.measureStep(w.Tick) }},
		{"why", func() { w.measureStep(func() { w.ExplainPendingRequests(w.Sessions.FindBySerial(2000)) }) }},
		{"register", func() {
			w.measureStep(func() {
				principal := auth.Principal{User: "bob"}
				handle, _ := w.StartMasterSession(principal, sessions.Info{Pool: "p0"})
				if _, err := w.RegisterMaster(principal, handle, sessions.Info{}); err != nil {
					b.Fatal(err)
				}
			})
		}},
		{"check", func() { w.measureStep(func() { w.CheckInvariants() }) }},
		{"lose-1000-nodes", func() {
			for _, host := range w.hosts[:1000] {
				w.Nodes.Find(host).HeartbeatState.LastHeartbeatAt.Store(startTime - 2000*time.Hour.Milliseconds())
			}
			for w.hosts = w.hosts[1000:]; w.Nodes.Len() > len(w.hosts); {
				w.Now += 100
				w.measureStep(w.Tick)
				w.runIteration()
			}
		}},
	} {
		b.Run(step.name, func(b *testing.B) {
			w.longestStep = 0
			for b.Loop() {
				step.run()
			}
			b.ReportMetric(float64(w.longestStep.Microseconds())/1000, "ms-longest-step")
		})
	}
}
