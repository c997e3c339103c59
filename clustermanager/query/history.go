package query

import (
	"context"
	"slices"
	"sync"
	"time"

	"corona/clustermanager/state"
	"corona/clustermanager/state/stats"
)

// The history holds one sample per samplePeriod for the last hour, in memory only.
const (
	samplePeriod   = 5 * time.Second
	maxSampleCount = int(time.Hour / samplePeriod)
)

// Sample holds the resource usage at SampledAt, and the grant statistics since the previous sample.
type Sample struct {
	SampledAt       int64        `json:"at"`
	Types           []TypeSample `json:"types"`
	GrantsPerSecond float64      `json:"grants_per_second"`
	WaitP50Ms       float64      `json:"wait_p50_ms"`
	WaitP95Ms       float64      `json:"wait_p95_ms"`
}

// histogramSample is a Sample with its wait histogram, which is too large to retain for an hour.
type histogramSample struct {
	Sample
	waitHistogram stats.Histogram // cumulative
}

type TypeSample struct {
	Type         string `json:"type"`
	Capacity     int64  `json:"capacity"` // slots or CPUs
	Used         int64  `json:"used"`
	PendingCount int    `json:"pending"` // request count
}

// GetTypeSample returns the usage of resourceType, or the zero value if the sample has none.
func (s *Sample) GetTypeSample(resourceType string) TypeSample {
	for _, typeSample := range s.Types {
		if typeSample.Type == resourceType {
			return typeSample
		}
	}
	return TypeSample{}
}

// computeDelta returns the wait histogram and the rate of the grants between earlier and s.
func (s *histogramSample) computeDelta(earlier *histogramSample) (waits stats.Histogram, perSecond float64) {
	waits = s.waitHistogram
	waits.Add(&earlier.waitHistogram, -1)
	if slices.Min(waits.Buckets[:]) < 0 { // a state rebuild reset the counters
		waits = s.waitHistogram
	}
	return waits, float64(waits.Count()) * 1000 / float64(max(s.SampledAt-earlier.SampledAt, 1000))
}

type sampleHistory struct {
	mu         sync.Mutex
	samples    []Sample // elements are never overwritten, so readers may retain the slice
	lastMinute []histogramSample
}

func (h *sampleHistory) addSample(sample histogramSample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if count := len(h.lastMinute); count > 0 {
		var waits stats.Histogram
		waits, sample.GrantsPerSecond = sample.computeDelta(&h.lastMinute[count-1])
		sample.WaitP50Ms, sample.WaitP95Ms = waits.EstimateQuantile(0.5), waits.EstimateQuantile(0.95)
	}
	h.samples = append(h.samples[max(len(h.samples)-maxSampleCount, 0):], sample.Sample)
	h.lastMinute = append(h.lastMinute[max(len(h.lastMinute)-int(time.Minute/samplePeriod), 0):], sample)
}

// getMinuteBaseline returns the oldest sample of the last minute, or an empty sample at startMs if there is none.
func (h *sampleHistory) getMinuteBaseline(startMs int64) histogramSample {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.lastMinute) == 0 {
		return histogramSample{SampledAt: startMs}
	}
	return h.lastMinute[0]
}

// ListSamples returns the samples, oldest first.
func (qs *QueryService) ListSamples() []Sample {
	qs.history.mu.Lock()
	defer qs.history.mu.Unlock()
	return slices.Clip(qs.history.samples)
}

func (qs *QueryService) runSampler(ctx context.Context) {
	for ticks := time.Tick(samplePeriod); ; {
		var sample histogramSample
		var nodeCount int
		if qs.readState(func(s *state.State) { sample, nodeCount = collectSample(s), s.Nodes.Len() }) == nil {
			qs.history.addSample(sample)
			qs.warmNodeCache(nodeCount)
		}
		qs.sessions.evictIfExpired()
		qs.pools.evictIfExpired()
		qs.jobs.evictIfExpired()
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

func collectSample(s *state.State) histogramSample {
	sample := histogramSample{Sample{SampledAt: s.Now, Types: []TypeSample{}}, mergeWaitHistograms(&s.Counters)}
	for _, typeStats := range s.Scheduler.ListResourceTypeStats() {
		sample.Types = append(sample.Types, TypeSample{typeStats.Type, typeStats.Capacity.CPUs, typeStats.Allocated.CPUs, typeStats.Pending})
	}
	return sample
}

func mergeWaitHistograms(counters *stats.Counters) (waits stats.Histogram) {
	for _, typeCounters := range counters.ByType {
		waits.Add(&typeCounters.WaitMs, 1)
	}
	return waits
}
