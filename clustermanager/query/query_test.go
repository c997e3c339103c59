package query

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestCompareNamesUsesNaturalOrder(t *testing.T) {
	expected := []string{"", "a", "a1", "a1b", "a2", "a10", "a10.2", "a10.11", "a19", "a100", "ab", "b"}
	actual := slices.Clone(expected)
	slices.Reverse(actual)
	slices.SortFunc(actual, compareNames)
	require.Equal(t, expected, actual)
}

// Pagination requires a total order: otherwise a row could appear on two pages or on none.
func TestCompareNamesIsTotalOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfN(rapid.StringMatching(`[019a.]{0,4}`), 2, 30).Draw(t, "names")
		slices.SortFunc(names, compareNames)
		for i, a := range names {
			for _, b := range names[i:] {
				if order := compareNames(a, b); order > 0 || (order == 0) != (a == b) {
					t.Fatalf("%q is sorted before %q, but compareNames returns %d", a, b, order)
				}
			}
		}
	})
}

func TestHistoryRetainsOneHourAndHandlesCounterReset(t *testing.T) {
	var h sampleHistory
	var sample histogramSample
	for range maxSampleCount + 50 {
		sample.SampledAt += samplePeriod.Milliseconds()
		for range 10 {
			sample.waitHistogram.Observe(7)
		}
		h.addSample(sample)
	}
	samples := h.samples
	last := samples[len(samples)-1]
	require.EqualValues(t, 3_600_000, last.SampledAt-samples[0].SampledAt)
	require.EqualValues(t, 2, last.GrantsPerSecond)
	require.EqualValues(t, 7, last.WaitP50Ms)
	rebuilt := histogramSample{SampledAt: sample.SampledAt + samplePeriod.Milliseconds()}
	rebuilt.waitHistogram.Observe(3)
	h.addSample(rebuilt)
	require.Equal(t, 0.2, h.samples[maxSampleCount].GrantsPerSecond)
}
