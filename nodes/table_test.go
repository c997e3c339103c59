package nodes

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/model"
)

func addNode(table *Table, name, hostName string) *Node {
	hostID, found := table.Hosts.FindID(hostName)
	if !found {
		hostID = table.Hosts.NextID()
		table.Hosts.DefineHost(hostID, hostName, "rack1")
	}
	return table.Add(table.NextID(), hostID, Spec{Name: name, Host: hostName}, 1000)
}

func TestAddAndRemoveNode(t *testing.T) {
	table := NewTable()
	first, second := addNode(table, "n1", "h1"), addNode(table, "n2", "h1")
	require.Same(t, first, table.Find("n1"))
	require.Same(t, second, table.GetByID(second.ID))
	require.Same(t, first.HostEntry, second.HostEntry)
	require.Nil(t, table.GetByID(99))
	state := table.FindHeartbeatState("n1")
	require.EqualValues(t, 1000, state.LastHeartbeatAt.Load())
	require.EqualValues(t, model.UnknownAmount, state.FreeMemoryMB.Load())

	state.CacheHeartbeat(&Heartbeat{}, false)
	table.Remove(first)
	require.False(t, state.IsUnchanged(&Heartbeat{}, false), "Remove must invalidate the cached heartbeat")
	require.Nil(t, table.Find("n1"))
	require.Nil(t, table.FindHeartbeatState("n1"))
	require.NotNil(t, table.Hosts.Find("h1"))
	table.Remove(second)
	require.Nil(t, table.Hosts.Find("h1"))
}

func TestSetHostListsReturnsChangedNodes(t *testing.T) {
	table := NewTable()
	first, second := addNode(table, "n1", "h1"), addNode(table, "n2", "h2")
	require.Equal(t, []*Node{first}, table.SetHostLists(conf.HostLists{Exclude: []string{"H1"}}))
	require.True(t, first.Excluded)
	require.Equal(t, []*Node{second}, table.SetHostLists(conf.HostLists{Include: []string{"h1", "h3"}, Exclude: []string{"h1"}}))
	require.True(t, table.IsHostAllowed("H3"))
	require.True(t, addNode(table, "n4", "h4").Excluded)
	require.Len(t, table.SetHostLists(conf.HostLists{}), 3)
	require.False(t, first.Excluded)
}

func TestRandomAddsAndRemovesReuseIDs(t *testing.T) {
	const nameCount = 50
	random, table, expected := rand.New(rand.NewPCG(1, 0)), NewTable(), map[string]*Node{}
	for range 3000 {
		index := random.IntN(nameCount)
		name := fmt.Sprint("n", index)
		if node := expected[name]; node != nil {
			table.Remove(node)
			delete(expected, name)
		} else {
			require.Nil(t, table.GetByID(table.NextID()))
			require.Less(t, table.NextID(), uint32(2*nameCount))
			expected[name] = addNode(table, name, fmt.Sprint("h", index/3))
		}
		hostNames := map[string]bool{}
		for node := range table.All() {
			require.Same(t, expected[node.Name], node)
			require.Same(t, node.HostEntry, table.Hosts.Find(node.Host))
			hostNames[node.Host] = true
		}
		require.Equal(t, len(expected), table.Len())
		require.Len(t, slices.Collect(table.All()), len(expected))
		require.Len(t, slices.Collect(table.Hosts.All()), len(hostNames))
	}
}
