package duration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestParseAcceptsUnitsAndSlurmNotation(t *testing.T) {
	for text, expected := range map[string]string{
		"0": "0s", "1d": "24h", "1d12h": "36h", "1.5d": "36h", " 1h 30 m ": "90m", ".5s": "500ms", "010s": "10s", "-1d": "-24h",
		"00:30:00": "30m", "48:00:09": "48h9s", "1-00:30:00": "24h30m", "2-12": "60h", "1-08:09": "32h9m",
	} {
		expectedDuration, err := time.ParseDuration(expected)
		require.NoError(t, err)
		actual, err := Parse(text)
		require.NoError(t, err, text)
		require.Equal(t, expectedDuration, actual, text)
	}
}

func TestParseRejectsAmbiguousAndMalformedText(t *testing.T) {
	for text, expected := range map[string]string{
		"30": `write "30s" for seconds or "30m" for minutes`, "1:30": `write "1h30m" for hours and minutes, or "1m30s"`,
		"": "not a duration", "1 2h": "not a duration", "1M": "not a duration", "1h30": "not a duration", "1:2:3:4": "not a duration",
		"200000d": "292 years", "-1s": "cannot be negative",
	} {
		_, err := ParseNonNegative(text)
		require.ErrorContains(t, err, expected, text)
	}
}

func TestParseInvertsDurationString(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expected := time.Duration(rapid.Int64().Draw(t, "nanoseconds"))
		actual, err := Parse(expected.String())
		require.NoError(t, err)
		require.Equal(t, expected, actual)
	})
}
