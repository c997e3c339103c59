package model

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
)

// IsInterleaved reports whether a stride begins before its predecessor ends. Record version 1 cannot store such a range.
func (r IndexRange) IsInterleaved() bool {
	for i := 1; i < len(r); i++ {
		if r[i].first <= r[i-1].lastIndex() {
			return true
		}
	}
	return false
}

func (s stride) containsIndex(index int) bool {
	return s.first <= index && index <= s.lastIndex() && (index-s.first)%s.step == 0
}

// mergeStrides checks that parts, sorted by first index, are disjoint, and rewrites them in ascending order of
// indices. It returns parts itself if that order needs more than MaxRangeParts strides.
//
// It marks the indices in a sliding bitmap, so its cost is linear in the index count, not quadratic in len(parts).
func mergeStrides(parts IndexRange) (IndexRange, error) {
	const maxWindowBits = 1 << 24
	indexCount, lastIndex := 0, 0
	nextIndices := make([]int, len(parts))
	for i, part := range parts {
		indexCount, lastIndex, nextIndices[i] = indexCount+part.count, max(lastIndex, part.lastIndex()), part.first
	}
	if indexCount > MaxJobTasks {
		return nil, fmt.Errorf("%d indices are more than the limit of %d; split them over several jobs", indexCount, MaxJobTasks)
	}
	bitmap := make([]uint64, min(lastIndex-parts[0].first, maxWindowBits)/64+1)
	var merged IndexRange
	for windowStart := parts[0].first; windowStart <= lastIndex; windowStart = slices.Min(nextIndices) {
		for i, part := range parts {
			index := nextIndices[i]
			for end := min(part.lastIndex()+1, windowStart+64*len(bitmap)); index < end; index += part.step {
				bitmapWord, mask := &bitmap[(index-windowStart)/64], uint64(1)<<((index-windowStart)%64)
				if *bitmapWord&mask != 0 {
					other := parts[slices.IndexFunc(parts, func(s stride) bool { return s.containsIndex(index) })]
					return nil, fmt.Errorf("%s and %s overlap at index %d; name each index once", other, part, index)
				}
				*bitmapWord |= mask
			}
			nextIndices[i] = index
			if index > part.lastIndex() {
				nextIndices[i] = math.MaxInt
			}
		}
		for wordIndex, bitmapWord := range bitmap {
			for ; bitmapWord != 0 && len(merged) <= MaxRangeParts; bitmapWord &= bitmapWord - 1 {
				merged.appendIndex(windowStart + 64*wordIndex + bits.TrailingZeros64(bitmapWord))
			}
		}
		clear(bitmap)
	}
	if len(merged) > MaxRangeParts {
		return parts, nil
	}
	return merged, nil
}

// appendIndex adds an index above all others, extending the last stride if possible.
func (r *IndexRange) appendIndex(index int) {
	if len(*r) > 0 {
		last := &(*r)[len(*r)-1]
		if last.count == 1 {
			last.step = index - last.first
		}
		if last.lastIndex()+last.step == index {
			last.count++
			return
		}
	}
	*r = append(*r, stride{first: index, step: 1, count: 1})
}
