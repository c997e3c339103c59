package web

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/query"
)

func TestDownsamplingPreservesPeak(t *testing.T) {
	samples := make([]query.Sample, 721)
	for i := range samples {
		samples[i].SampledAt = int64(i) * 5000
	}
	samples[333].GrantsPerSecond = 1234
	timeRange := newTimeline(samples, 3_600_000)
	c := timeRange.drawChart(func(sample *query.Sample) float64 { return sample.GrantsPerSecond }, nil, FormatCount)
	width, peakCount := 0, 0
	for _, tooltip := range c.Tooltips {
		width += tooltip.Width
		peakCount += boolToInt(strings.HasPrefix(tooltip.Text, "1,234 at "))
	}
	require.Equal(t, 60, timeRange.Minutes())
	require.EqualValues(t, 1234, c.Peak)
	require.Equal(t, 1, peakCount)
	require.Equal(t, chartWidth, width)
	require.LessOrEqual(t, len(c.Tooltips), chartPoints+2)
}
