package nodes

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGetStableNameRemovesOnlyTrackerPort(t *testing.T) {
	require.Equal(t, "tracker_h1:localhost/127.0.0.1", GetStableName("tracker_h1:localhost/127.0.0.1:40123"))
	require.Equal(t, "h1:40123", GetStableName("h1:40123"))
}

func TestAbsentTableFindsTrackerAfterPortChange(t *testing.T) {
	var table AbsentTable
	table.Put(AbsentNode{Name: "tracker_h1:localhost/127.0.0.1:1", Draining: true})
	require.NotNil(t, table.Find("tracker_h1:localhost/127.0.0.1:2"))
	require.Nil(t, table.Find("tracker_h2:localhost/127.0.0.1:1"))
}

func TestAbsentTableMatchesReferenceMap(t *testing.T) {
	random, expected := rand.New(rand.NewPCG(1, 0)), map[string]AbsentNode{}
	var table AbsentTable
	for now := range int64(2000) {
		name := fmt.Sprint("n", random.IntN(6))
		node := AbsentNode{Name: name, Draining: random.IntN(2) == 0, LostAt: []int64{0, expected[name].LostAt, now}[random.IntN(3)]}
		table.Put(node)
		expected[name] = node
		if node.LostAt == 0 && !node.Draining {
			delete(expected, name)
			require.Nil(t, table.Find(name))
		}

		var lostCount, drainedCount int
		var oldestLost *AbsentNode
		for name, node := range expected {
			require.Equal(t, &node, table.Find(name))
			if node.Draining {
				drainedCount++
			}
			if node.LostAt != 0 {
				lostCount++
				if oldestLost == nil || node.LostAt < oldestLost.LostAt {
					oldestLost = &node
				}
			}
		}
		require.Len(t, table.List(), len(expected))
		require.Equal(t, lostCount, table.CountLost())
		require.Equal(t, drainedCount, table.CountDrained())
		require.Equal(t, oldestLost, table.GetOldestLost())
	}
}
