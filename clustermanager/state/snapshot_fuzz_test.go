package state_test

import (
	"bytes"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/state"
	"corona/conf"
	"corona/internal/auth"
	"corona/model"
	"corona/sessions"
)

// seedBuilders each create the records of one feature, because small seeds make fuzzing more effective.
var seedBuilders = []func(*fixture){
	func(f *fixture) {
		f.addTrackers(2, 1, 100)
		f.startSession("ended").endSession()
		client := f.startSession("p")
		client.ignoresEvents = true
		client.addRequests(3, newMapConstraints(1, 10), "a1")
		f.removeNode("a0")
	},
	func(f *fixture) {
		agent, client := f.addFakeAgent("a", 1), f.startContainerSession("p", 1)
		require.NoError(f.t, client.launchContainer("x", 0))
		agent.sendReport(model.AgentReport{SessionsWithOutput: []string{client.handle}})
		require.NoError(f.t, f.uploadFile("ada", computeDigest([]byte("file")), []byte("file")))
		require.NoError(f.t, f.AddToken(auth.StoredToken{Hash: auth.HashToken("t"), Name: "ada", Role: auth.RoleUser}))
	},
	func(f *fixture) {
		f.registerWorker("a", 2)
		master := f.submitApplication("p", 2)
		master.startContainer(master.callAllocate(newAllocateRequest(1, 2, sessions.Constraints{})).Grants[0].ID)
	},
	func(f *fixture) {
		f.registerWorker("a", 2)
		(&jobFixture{fixture: f}).submitJob("p", newServiceGroup("s", 1), newTaskGroup("g", 3))
	},
}

// Snapshots are checksummed, so malformed input models a writer bug. It must return an error and allocate little.
func FuzzRestore(fuzzer *testing.F) {
	for _, buildState := range seedBuilders {
		f := newFixture(fuzzer)
		buildState(f)
		seed := captureSnapshot(fuzzer, f.State)
		restored, err := state.RestoreSnapshot(conf.Default(), bytes.NewReader(seed))
		require.NoError(fuzzer, err, "a valid seed must restore")
		require.Empty(fuzzer, restored.CheckInvariants())
		require.Equal(fuzzer, seed, captureSnapshot(fuzzer, restored))
		fuzzer.Add(seed)
	}
	fuzzer.Fuzz(func(t *testing.T, encoded []byte) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		s, err := state.RestoreSnapshot(conf.Default(), bytes.NewReader(encoded))
		runtime.ReadMemStats(&after)
		if after.TotalAlloc-before.TotalAlloc > 512<<20 {
			t.Fatalf("restoring %d bytes allocated %d MiB", len(encoded), (after.TotalAlloc-before.TotalAlloc)>>20)
		}
		if err != nil || len(s.CheckInvariants()) > 0 {
			return
		}
		if _, err := state.RestoreSnapshot(conf.Default(), bytes.NewReader(captureSnapshot(t, s))); err != nil {
			t.Fatalf("the snapshot of a restored state does not restore: %v", err)
		}
	})
}
