package fairshare

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestDivideByWeightSharesSumToTotal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		amount := rapid.Map(rapid.IntRange(0, 1000), func(n int) float64 { return float64(n) })
		members := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Member {
			return Member{Demand: amount.Draw(t, "demand"), Minimum: amount.Draw(t, "minimum") / 4, Weight: rapid.Float64Range(0.01, 100).Draw(t, "weight")}
		}), 1, 20).Draw(t, "members")
		total := 5 * amount.Draw(t, "total")
		DivideByWeight(total, members)
		var sum, lowerBound, upperBound float64
		for _, m := range members {
			sum, lowerBound, upperBound = sum+m.Share, lowerBound+min(m.Minimum, m.Demand), upperBound+m.Demand
		}
		require.InDelta(t, min(max(total, lowerBound), upperBound), sum, 1e-6)
	})
}

func TestDivideByPriorityServesMinimumsThenTiers(t *testing.T) {
	members := []Member{
		{Priority: 2, Demand: 4, Weight: 1},
		{Priority: 1, Demand: 10, Weight: 1},
		{Priority: 1, Demand: 10, Weight: 3},
		{Priority: 0, Demand: 10, Weight: 1, Minimum: 2},
	}
	DivideByPriority(14, members)
	for i, expected := range []float64{4, 2, 6, 2} {
		require.InDelta(t, expected, members[i].Share, 1e-6, "member %d", i)
	}
}
