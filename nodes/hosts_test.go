package nodes

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFindHostIgnoresCase(t *testing.T) {
	hosts := &NewTable().Hosts
	hosts.DefineHost(7, "h1", "")
	require.Same(t, hosts.GetByID(7), hosts.Find("H1"))
	require.Nil(t, hosts.Find("h2"))
}

func TestDefineHostChangesRack(t *testing.T) {
	hosts := &NewTable().Hosts
	for _, rackName := range []string{"rack1", "rack1", "rack2", ""} {
		hosts.DefineHost(0, "h1", rackName)
		host := hosts.Find("h1")
		require.Equal(t, rackName, host.RackName())
		rackID, hasRack := hosts.GetRackID(0)
		require.Equal(t, rackName != "", hasRack)
		if hasRack {
			require.Equal(t, host.Rack.ID, rackID)
		}
	}
	require.Equal(t, 1, hosts.Len())
	require.Empty(t, hosts.racksByName)
}

func TestHostsAndRacksAreReferenceCounted(t *testing.T) {
	hosts := &NewTable().Hosts
	hosts.DefineHost(0, "retained", "rack1")
	hosts.DefineHost(1, "unreferenced", "rack1")
	hosts.RetainHost(0)
	hosts.RemoveUnreferenced([]uint32{0, 1, 1})
	require.NotNil(t, hosts.Find("retained"))
	require.Nil(t, hosts.Find("unreferenced"))

	rack := hosts.RetainRack("rack1")
	require.Same(t, hosts.Find("retained").Rack, rack)
	hosts.ReleaseHost(0)
	require.Zero(t, hosts.Len())
	require.Len(t, hosts.racksByName, 1)
	hosts.ReleaseRack(rack)
	require.Empty(t, hosts.racksByName)
}
