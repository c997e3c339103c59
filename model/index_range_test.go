package model

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A parsed range must contain exactly the indices of its parts, and survive a round trip through String.
func FuzzParseRange(f *testing.F) {
	for _, seed := range []string{"1-100", "7-9,4, 1", "0-100:10,101", "5–6", "0-999999999:999999999", "1-2,2", "3-1", "1-9:0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := ParseIndexRange(text)
		if err != nil {
			return
		}
		expectedLength := 0
		for part := range strings.SplitSeq(text, ",") {
			var numbers []int
			for _, digits := range strings.FieldsFunc(part, func(c rune) bool { return c < '0' || c > '9' }) {
				number, _ := strconv.Atoi(digits)
				numbers = append(numbers, number)
			}
			numbers = append(numbers, []int{numbers[0], 1}[len(numbers)-1:]...)
			first, stepCount, step := numbers[0], (numbers[1]-numbers[0])/numbers[2], numbers[2]
			expectedLength += stepCount + 1
			for _, index := range []int{first, first + stepCount/2*step, first + stepCount*step} {
				if position, found := parsed.FindPosition(index); !found || parsed.GetIndex(position) != index {
					t.Fatalf("%s does not contain %d", parsed, index)
				}
			}
		}
		if reparsed, err := ParseIndexRange(parsed.String()); err != nil || reparsed.String() != parsed.String() || parsed.Len() != expectedLength {
			t.Fatalf("%s has %d indices, expected %d; it reparses as %s, %v", parsed, parsed.Len(), expectedLength, reparsed, err)
		}
	})
}

func TestParseIndexRangeErrors(t *testing.T) {
	for text, expectedError := range map[string]string{
		"": "not a range", "1..5": "write it like 1-100", "-3": "not a range", "1,": "not a range", "5-1": "write 1-5",
		"1-5:0": "step", "1-5,3": "overlap", "1-99999999999999999999": "too large",
	} {
		_, err := ParseIndexRange(text)
		require.ErrorContains(t, err, expectedError)
	}
}

func TestSelectPositionsRoundTrip(t *testing.T) {
	parsed, err := ParseIndexRange("100-120:5, 7,1-3 ,4,50–52")
	require.NoError(t, err)
	require.Equal(t, "1-4,7,50-52,100-120:5", parsed.String())
	rapid.Check(t, func(t *rapid.T) {
		var set IntervalSet
		for _, position := range rapid.SliceOfN(rapid.IntRange(0, parsed.Len()-1), 1, 20).Draw(t, "positions") {
			set.AddInterval(position, position+1)
		}
		selected, err := ParseIndexRange(parsed.SelectPositions(set).String())
		if err != nil || selected.Len() != set.Len() {
			t.Fatalf("%v became %v: %v", set, selected, err)
		}
		for i := range selected.Len() {
			if position, found := parsed.FindPosition(selected.GetIndex(i)); !found || !set.Has(position) {
				t.Fatalf("%v became %v", set, selected)
			}
		}
	})
}
