package model

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestIntervalSetMatchesMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set IntervalSet
		expected := map[int]bool{}
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			start := rapid.IntRange(0, 40).Draw(t, "start")
			end, isAddition := start+rapid.IntRange(0, 8).Draw(t, "length"), rapid.Bool().Draw(t, "add")
			if isAddition {
				set.AddInterval(start, end)
			} else {
				set.RemoveInterval(start, end)
			}
			for position := start; position < end; position++ {
				expected[position] = true
				if !isAddition {
					delete(expected, position)
				}
			}
			require.Equal(t, slices.Sorted(maps.Keys(expected)), slices.Collect(set.All()))
			require.Equal(t, expected[start], set.Has(start))
			require.True(t, slices.Equal(set, MergeIntervalSets(set)), "adjacent intervals in %v", set)
		}
	})
}
