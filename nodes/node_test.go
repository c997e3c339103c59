package nodes

import (
	"testing"

	"github.com/stretchr/testify/require"

	"corona/model"
)

func TestOffersShareMemoryAndNamedResourcesButNotSlots(t *testing.T) {
	newGPUs := func(amount int64) []model.NamedResource { return []model.NamedResource{{Name: "gpu", Amount: amount}} }
	node := &Node{MemoryMB: 1000, Named: newGPUs(3)}
	first, second := &Offer{Node: node, Slots: 4}, &Offer{Node: node, Slots: 8}
	size := model.Resources{CPUs: 3, MemoryMB: 600, Named: newGPUs(1)}
	first.AddAllocation(&size, 1)
	require.Equal(t, 1, first.GrantCount)
	require.Equal(t, model.Resources{CPUs: 1, MemoryMB: 400, Named: newGPUs(2)}, first.Available())
	require.Equal(t, model.Resources{CPUs: 8, MemoryMB: 400, Named: newGPUs(2)}, second.Available())
	first.AddAllocation(&size, -1)
	require.Equal(t, model.Resources{CPUs: 4, MemoryMB: 1000, Named: newGPUs(3)}, first.Available())
	require.True(t, node.Allocated.IsZero())
}

func TestMemoryIsUnlimitedIfNotReported(t *testing.T) {
	offer := &Offer{Node: &Node{}, Slots: 2}
	offer.AddAllocation(&model.Resources{CPUs: 1, MemoryMB: 600}, 1)
	require.Equal(t, model.Resources{CPUs: 1, MemoryMB: unlimitedMemoryMB}, offer.Available())
}

func TestOvercommittedIsClearedWhenExcessIsReleased(t *testing.T) {
	offer := &Offer{Node: &Node{}, Slots: 1, UsedSlots: 3, Overcommitted: true}
	for _, expected := range []bool{true, false} {
		offer.AddAllocation(&model.Resources{CPUs: 1}, -1)
		require.Equal(t, expected, offer.Overcommitted)
	}
}

func TestUnschedulableReasonPrecedence(t *testing.T) {
	node := &Node{}
	offer := &Offer{Node: node}
	require.Empty(t, offer.GetUnschedulableReason())
	node.UnavailableReason = "unhealthy"
	require.Equal(t, "unhealthy", offer.GetUnschedulableReason())
	node.UnderResourcePressure = true
	require.Equal(t, "short of memory or disk", offer.GetUnschedulableReason())
	offer.Faults.BlacklistReason = "failed tasks"
	require.Equal(t, "blacklisted", offer.GetUnschedulableReason())
	node.Draining = true
	require.Equal(t, "draining", offer.GetUnschedulableReason())
	node.Excluded = true
	require.Equal(t, "excluded", offer.GetUnschedulableReason())
}

func TestGetProblemReturnsProblemOnlyIfUnhealthy(t *testing.T) {
	require.Equal(t, "disk full", (&Node{UnavailableReason: "unhealthy", Problem: "disk full"}).GetProblem())
	require.Equal(t, "unhealthy", (&Node{UnavailableReason: "unhealthy"}).GetProblem())
	require.Empty(t, (&Node{Problem: "disk full"}).GetProblem())
}
