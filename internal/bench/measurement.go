package bench

import (
	"math"
	"sync/atomic"
	"time"
)

// The latency histogram has logarithmic buckets that are 2% wide, from 1 ns to over one hour.
const (
	bucketsPerDoubling = 35
	bucketCount        = 42 * bucketsPerDoubling
)

// measurement accumulates the counters of one measurement interval.
type measurement struct {
	startedAt                                   time.Time
	grantCount, localGrantCount, heartbeatCount atomic.Int64
	latencyBuckets                              [bucketCount]atomic.Int64
}

func newMeasurement() *measurement { return &measurement{startedAt: time.Now()} }

func (m *measurement) recordGrants(latency time.Duration, grantCount int) {
	bucket := int(math.Log2(float64(max(latency, 1))) * bucketsPerDoubling)
	m.latencyBuckets[min(bucket, bucketCount-1)].Add(int64(grantCount))
	m.grantCount.Add(int64(grantCount))
}

func (m *measurement) estimateQuantileMs(quantile float64) float64 {
	remainingCount := int64(math.Ceil(quantile * float64(m.grantCount.Load())))
	for bucket := range m.latencyBuckets {
		if count := m.latencyBuckets[bucket].Load(); count > 0 {
			remainingCount -= count
			if remainingCount <= 0 {
				return math.Exp2((float64(bucket)+0.5)/bucketsPerDoubling) / float64(time.Millisecond)
			}
		}
	}
	return 0
}

func (m *measurement) buildResult(name string) Result {
	seconds, grants := time.Since(m.startedAt).Seconds(), float64(m.grantCount.Load())
	return Result{
		Scenario:            name,
		GrantsPerSecond:     grants / seconds,
		MedianMillis:        m.estimateQuantileMs(0.5),
		P99Millis:           m.estimateQuantileMs(0.99),
		LocalPercent:        100 * float64(m.localGrantCount.Load()) / max(grants, 1),
		HeartbeatsPerSecond: float64(m.heartbeatCount.Load()) / seconds,
	}
}
