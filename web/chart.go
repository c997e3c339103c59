package web

import (
	"fmt"
	"strings"
	"time"

	"corona/clustermanager/query"
)

// The SVG viewBox size, and the target point count of a series.
const (
	chartWidth  = 600
	chartHeight = 100
	chartPoints = 90
)

// chart holds a time series as SVG path data.
type chart struct {
	Line, Area string
	Limit      string  // optional second path, such as the capacity
	Peak       float64 // maximum of the series
	Tooltips   []chartTooltip
}

// chartTooltip is the hover text of one vertical strip of a chart.
type chartTooltip struct {
	X, Width int
	Text     string
}

// timeline is the time range shared by a page's charts. Length grows with the history, so that it fills the width.
type timeline struct {
	samples []query.Sample
	endMs   int64
	Length  time.Duration
}

func newTimeline(samples []query.Sample, now int64) timeline {
	tl := timeline{samples: samples, endMs: now}
	for _, tl.Length = range []time.Duration{time.Minute, 2 * time.Minute, 5 * time.Minute, 15 * time.Minute, 30 * time.Minute, time.Hour} {
		if len(samples) == 0 || now-samples[0].SampledAt <= tl.Length.Milliseconds() {
			break
		}
	}
	return tl
}

func (tl timeline) Minutes() int { return int(tl.Length / time.Minute) }

// drawChart plots series, and limit unless it is nil.
func (tl timeline) drawChart(series, limit func(*query.Sample) float64, formatValue func(float64) string) (result chart) {
	points, maxValue := tl.downsampleSeries(series), 1.0
	if len(points) == 0 {
		return result
	}
	for i, point := range points {
		tooltip := formatValue(series(point))
		result.Peak = max(result.Peak, series(point))
		if limit != nil {
			maxValue, tooltip = max(maxValue, limit(point)), tooltip+" of "+formatValue(limit(point))
		}
		previous, next := points[max(i-1, 0)], points[min(i+1, len(points)-1)]
		from, to := int(tl.computeX((previous.SampledAt+point.SampledAt)/2)), int(tl.computeX((point.SampledAt+next.SampledAt)/2))
		result.Tooltips = append(result.Tooltips, chartTooltip{from, to - from, tooltip + " at " + time.UnixMilli(point.SampledAt).Format("15:04:05 MST")})
	}
	maxValue = max(maxValue, result.Peak)
	result.Line = tl.buildPath(points, series, maxValue)
	result.Area = fmt.Sprintf("%sV%dH%.1fZ", result.Line, chartHeight, tl.computeX(points[0].SampledAt))
	if limit != nil {
		result.Limit = tl.buildPath(points, limit, maxValue)
	}
	return result
}

// downsampleSeries keeps the first and last samples, and the maximum of each interval between them.
func (tl timeline) downsampleSeries(series func(*query.Sample) float64) (points []*query.Sample) {
	step := tl.Length.Milliseconds() / chartPoints
	for i := range tl.samples {
		sample, last := &tl.samples[i], len(points)-1
		if last < 1 || i+1 == len(tl.samples) || points[last].SampledAt/step != sample.SampledAt/step {
			points = append(points, sample)
		} else if series(sample) > series(points[last]) {
			points[last] = sample
		}
	}
	return points
}

func (tl timeline) computeX(timeMs int64) float64 {
	return max(0, chartWidth*(1-float64(tl.endMs-timeMs)/float64(tl.Length.Milliseconds())))
}

func (tl timeline) buildPath(points []*query.Sample, series func(*query.Sample) float64, maxValue float64) string {
	const margin = 2 // prevents clipping of a stroke at the edge
	var path strings.Builder
	command := 'M'
	for _, point := range points {
		fmt.Fprintf(&path, "%c%.1f %.1f", command, tl.computeX(point.SampledAt), chartHeight-margin-(chartHeight-2*margin)*series(point)/maxValue)
		command = 'L'
	}
	return fmt.Sprint(path.String(), "H", chartWidth)
}
