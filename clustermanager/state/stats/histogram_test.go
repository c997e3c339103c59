package stats

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestHistogramMatchesSortedValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Int64Range(0, 1<<32), 1, 50).Draw(t, "values")
		var histogram Histogram
		for _, value := range values {
			histogram.Observe(value)
		}
		slices.Sort(values)
		median := float64(values[(len(values)-1)/2])
		require.InDelta(t, median, histogram.EstimateQuantile(0.5), median/8)
		for limit := int64(1); limit <= 1<<32; limit *= 2 {
			expectedCount, _ := slices.BinarySearch(values, limit)
			require.EqualValues(t, expectedCount, histogram.CountBelow(limit), "limit %d", limit)
		}
	})
}
