package model

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestSteppedPartsOverlapOnlyIfTheyShareAnIndex(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		scale := rapid.SampledFrom([]int{1, 1, 1, 1_000_003}).Draw(t, "scale")
		var parts []string
		var expected, actual []int
		for range rapid.IntRange(1, 4).Draw(t, "partCount") {
			first, step := rapid.IntRange(0, 30).Draw(t, "first")*scale, rapid.IntRange(1, 12).Draw(t, "step")*scale
			last := first + rapid.IntRange(0, 40).Draw(t, "length")*scale
			parts = append(parts, fmt.Sprintf("%d-%d:%d", first, last, step))
			for index := first; index <= last; index += step {
				expected = append(expected, index)
			}
		}
		slices.Sort(expected)
		parsed, err := ParseIndexRange(strings.Join(parts, ","))
		if len(slices.Compact(slices.Clone(expected))) < len(expected) {
			require.ErrorContains(t, err, "overlap at index")
			return
		}
		require.NoError(t, err)
		require.False(t, parsed.IsInterleaved())
		for position := range parsed.Len() {
			actual = append(actual, parsed.GetIndex(position))
		}
		require.Equal(t, expected, actual)
	})
}

func TestLargeInterleavedRangesKeepTheirPositions(t *testing.T) {
	var manyParts []string
	for first := range MaxRangeParts {
		manyParts = append(manyParts, fmt.Sprintf("%d-999999999:10000000", first*first%9_999_991))
	}
	for text, expectedLength := range map[string]int{
		"0-9999998:2,1-9999999:2": 10_000_000, "1-3000000:3,2-3000000:3": 2_000_000, strings.Join(manyParts, ","): 10_000_000,
	} {
		parsed, err := ParseIndexRange(text)
		require.NoError(t, err)
		require.Equal(t, expectedLength, parsed.Len())
		stored, err := ParseIndexRange(parsed.String())
		require.NoError(t, err)
		require.True(t, slices.Equal(parsed, stored))
		for position := 0; position < expectedLength; position += 99_991 {
			actual, isFound := parsed.FindPosition(parsed.GetIndex(position))
			require.True(t, isFound)
			require.Equal(t, position, actual)
		}
	}
	_, err := ParseIndexRange("0-999999999:2,1-999999999:2")
	require.ErrorContains(t, err, "limit of 10000000")
}
