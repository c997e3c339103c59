package state_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/scheduler"
	"corona/clustermanager/state"
	"corona/clustermanager/state/core"
	"corona/conf"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

func expireNode(f *fixture, name string) {
	f.unresponsive[name] = true
	f.advanceClock(11 * time.Minute)
	delete(f.unresponsive, name)
	require.Nil(f.t, f.Nodes.Find(name))
}

func newVersion2Fixture(t *testing.T) *fixture {
	f := newFixture(t)
	f.RaiseRecordVersion(2)
	return f
}

func TestDrainSurvivesNodeRemoval(t *testing.T) {
	for name, removeNode := range map[string]func(*fixture){
		"expiry":   func(f *fixture) { expireNode(f, "a1") },
		"shutdown": func(f *fixture) { f.removeNode("a1") },
		"restart": func(f *fixture) {
			require.NoError(f.t, f.RestartNode(f.Nodes.Find("a1")))
			require.True(f.t, f.sendHeartbeat(newHeartbeat("a1", 1, 0)))
		},
		"node remove": func(f *fixture) {
			expireNode(f, "a1")
			require.NoError(f.t, f.RemoveLostNode("a1"))
		},
		"retention": func(f *fixture) {
			expireNode(f, "a1")
			f.advanceClock(core.LostNodeRetention)
			require.Zero(f.t, f.Nodes.Absent.CountLost())
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.addTracker("a1", 1, 0)
			require.NoError(t, f.SetDraining("a1", true)) // stored at record version 1
			f.RaiseRecordVersion(2)
			removeNode(f)
			f.failOver()
			f.failOver() // the second leader is restored from a snapshot
			f.addTracker("a1", 1, 0)
			client := f.startSession("p").addRequests(1, mapConstraints)
			require.Empty(t, client.grants)
			require.Empty(t, f.Nodes.Absent.List())
			require.NoError(t, f.SetDraining("a1", false))
			f.runUntilIdle()
			require.Len(t, client.grants, 1)
		})
	}
}

func TestDrainFollowsHadoopTrackerAcrossPorts(t *testing.T) {
	f := newVersion2Fixture(t)
	startTracker := func(port int32) string {
		f.advanceClock(time.Second)
		heartbeat := newHeartbeat("a1", 1, 0)
		heartbeat.Name, heartbeat.Port = fmt.Sprint("tracker_a1:localhost/127.0.0.1:", port), port
		f.sendHeartbeat(heartbeat)
		return heartbeat.Name
	}
	first := startTracker(40001)
	require.NoError(t, f.SetDraining(first, true))
	second := startTracker(40002)
	require.True(t, f.Nodes.Find(second).Draining)
	expireNode(f, first)
	require.Empty(t, f.Nodes.Absent.List())
	expireNode(f, second)
	require.Equal(t, 1, f.Nodes.Absent.CountLost())
	require.True(t, f.Nodes.Find(startTracker(40003)).Draining)
	require.Empty(t, f.Nodes.Absent.List())
}

func TestAbsentNodeDrain(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a2", 1, 0)
	expireNode(f, "a2")
	require.Empty(t, f.Nodes.Absent.List())
	require.ErrorContains(t, f.SetDraining("a1", true), "requires record version 2")

	f.RaiseRecordVersion(2)
	require.ErrorContains(t, f.SetDraining("a1", false), "there is no node")
	require.ErrorContains(t, f.SetDraining(strings.Repeat("x", 1025), true), "the limit is 1024")
	require.NoError(t, f.SetDraining("a1", true))
	require.NoError(t, f.SetDraining("typo", true))
	require.ErrorContains(t, f.RemoveLostNode("typo"), "undrain")
	require.NoError(t, f.SetDraining("typo", false))
	f.addTracker("a1", 1, 0)
	require.True(t, f.Nodes.Find("a1").Draining)
	require.Empty(t, f.Nodes.Absent.List())
}

func TestLostNodeLifetime(t *testing.T) {
	f := newVersion2Fixture(t)
	f.addTrackers(4, 1, 0)
	require.ErrorContains(t, f.RemoveLostNode("a0"), "is live")
	f.removeNode("a3") // a deliberate shutdown
	for _, name := range []string{"a0", "a1", "a2"} {
		expireNode(f, name)
	}
	f.failOver()
	f.failOver()
	require.Equal(t, 3, f.Nodes.Absent.CountLost())
	f.addTracker("a0", 1, 0)
	require.EqualValues(t, 1, f.Scheduler.ListResourceTypeStats()[0].Capacity.CPUs)
	require.NoError(t, f.RemoveLostNode("a1"))
	f.advanceClock(core.LostNodeRetention - 12*time.Hour)
	require.Len(t, f.Nodes.Absent.List(), 1)
	f.advanceClock(12 * time.Hour)
	require.Empty(t, f.Nodes.Absent.List())
}

func TestAbsentNodesAreBounded(t *testing.T) {
	s := state.New(conf.Default())
	s.Now = startTime
	s.RaiseRecordVersion(2)
	for i := range core.MaxLostNodes {
		s.Nodes.Absent.Put(nodes.AbsentNode{Name: fmt.Sprint("n", i), LostAt: startTime, Draining: i < core.MaxAbsentDrains})
	}
	require.ErrorContains(t, s.SetDraining("extra", true), "the limit is 100000")
	_, err := s.HandleNodeHeartbeat(newHeartbeat("a1", 1, 0), resolveRackByName)
	require.NoError(t, err)
	s.Now += time.Hour.Milliseconds()
	s.Tick()
	require.Equal(t, core.MaxLostNodes, s.Nodes.Absent.CountLost())
	require.Equal(t, &nodes.AbsentNode{Name: "n0", Draining: true}, s.Nodes.Absent.Find("n0"))
	require.Equal(t, s.Now, s.Nodes.Absent.Find("a1").LostAt)
}

func TestPendingReasonShowsUnhealthyCause(t *testing.T) {
	f := newFixture(t)
	f.addAgentNode("a1", model.Resources{CPUs: 1})
	node := f.Nodes.Find("a1")
	node.UnavailableReason, node.Problem = "unhealthy", "no space left on device"
	f.Scheduler.UpdateNode(node)
	f.startSession("p", withToken).addRequests(1, sessions.Constraints{Type: model.TypeContainer}).requirePendingReason(scheduler.ReasonNoSuitableNode,
		"1 unhealthy (a1: no space left on device)")
}
