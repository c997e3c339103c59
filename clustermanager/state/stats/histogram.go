package stats

import "math/bits"

// Histogram buckets values by their four most significant bits, which is fast enough to run for every grant.
type Histogram struct {
	Buckets [256]int64 // eight per power of two; the last includes all larger values
	Sum     int64
}

func computeBucketIndex(value int64) int {
	shift := max(bits.Len64(uint64(value))-4, 0)
	return min(8*shift+int(value>>shift), len(Histogram{}.Buckets)-1)
}

func computeLowerBound(bucketIndex int) int64 {
	shift := max(bucketIndex/8-1, 0)
	return int64(bucketIndex-8*shift) << shift
}

// Observe adds value, clamped to a minimum of 0.
func (h *Histogram) Observe(value int64) {
	value = max(value, 0)
	h.Buckets[computeBucketIndex(value)]++
	h.Sum += value
}

func (h *Histogram) Count() int64 { return sumCounts(h.Buckets[:]) }

// CountBelow returns the number of values less than limit, which must be a power of two.
func (h *Histogram) CountBelow(limit int64) int64 {
	return sumCounts(h.Buckets[:computeBucketIndex(limit)])
}

func sumCounts(counts []int64) (sum int64) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

// Add adds other to h if sign is 1, and subtracts it if sign is -1.
func (h *Histogram) Add(other *Histogram, sign int64) {
	for i, count := range other.Buckets {
		h.Buckets[i] += sign * count
	}
	h.Sum += sign * other.Sum
}

// EstimateQuantile returns the quantile at fraction with a relative error of at most 1/8, or 0 if h is empty.
func (h *Histogram) EstimateQuantile(fraction float64) float64 {
	rank := fraction * float64(h.Count())
	for i, count := range h.Buckets {
		if count > 0 && rank <= float64(count) {
			lowerBound := computeLowerBound(i)
			return float64(lowerBound) + float64(computeLowerBound(i+1)-1-lowerBound)*rank/float64(count)
		}
		rank -= float64(count)
	}
	return 0
}
