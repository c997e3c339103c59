package model

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// maxTaskIndex is low enough that no sum of indices overflows.
const maxTaskIndex = 999_999_999

// IndexRange holds a group's task indices in ascending order, written like 1-100, 1,4,7-9 or 0-100:10. A task's
// position is its zero-based offset in that order. The order is by stride instead if the strides interleave and merging
// them would exceed MaxRangeParts.
type IndexRange []stride

type stride struct {
	first, step, count int
	position           int // position of the index first
}

func (s stride) lastIndex() int { return s.first + (s.count-1)*s.step }

var stridePattern = regexp.MustCompile(`^\s*(\d+)\s*(?:[-–]\s*(\d+)\s*(?::\s*(\d+)\s*)?)?$`)

// ParseIndexRange parses comma-separated parts, which may be in any order but must not overlap.
func ParseIndexRange(text string) (IndexRange, error) {
	if partCount := strings.Count(text, ",") + 1; partCount > MaxRangeParts {
		return nil, fmt.Errorf("the range has %d parts, more than the limit of %d; list the indices in a file, one task for each line", partCount, MaxRangeParts)
	}
	var parts IndexRange
	for part := range strings.SplitSeq(text, ",") {
		parsed, err := parseStride(part)
		if err != nil {
			return nil, err
		}
		parts = append(parts, parsed)
	}
	slices.SortFunc(parts, func(a, b stride) int { return a.first - b.first })
	if parts.IsInterleaved() {
		var err error
		if parts, err = mergeStrides(parts); err != nil {
			return nil, err
		}
	}
	var r IndexRange
	for _, part := range parts {
		r.appendStride(part)
	}
	return r, nil
}

func parseStride(text string) (stride, error) {
	match := stridePattern.FindStringSubmatch(text)
	if match == nil {
		return stride{}, fmt.Errorf("%.40q is not a range; write it like 1-100, 1,4,7-9 or 0-100:10", text)
	}
	var numbers [3]int
	for i, digits := range []string{match[1], cmp.Or(match[2], match[1]), cmp.Or(match[3], "1")} {
		number, err := strconv.Atoi(digits)
		if err != nil || number > maxTaskIndex {
			return stride{}, fmt.Errorf("%.40s is too large; the highest index is %d", digits, maxTaskIndex)
		}
		numbers[i] = number
	}
	first, last, step := numbers[0], numbers[1], numbers[2]
	if last < first {
		return stride{}, fmt.Errorf("%d-%d runs backwards; write %d-%d", first, last, last, first)
	}
	if step == 0 {
		return stride{}, fmt.Errorf("%.40q has a step of 0; the step is at least 1", text)
	}
	return stride{first: first, step: step, count: (last-first)/step + 1}, nil
}

// NewConsecutiveRange returns count consecutive indices, starting at first.
func NewConsecutiveRange(first, count int) IndexRange {
	if count == 0 {
		return nil
	}
	return IndexRange{{first: first, step: 1, count: count}}
}

func (r *IndexRange) appendStride(s stride) {
	if s.count == 1 {
		s.step = 1
	}
	if n := len(*r); n > 0 && s.step == 1 && (*r)[n-1].step == 1 && (*r)[n-1].lastIndex()+1 == s.first {
		(*r)[n-1].count += s.count
		return
	}
	s.position = r.Len()
	*r = append(*r, s)
}

func (r IndexRange) Len() int {
	if len(r) == 0 {
		return 0
	}
	last := r[len(r)-1]
	return last.position + last.count
}

func (r IndexRange) findStride(position int) stride {
	return r[sort.Search(len(r), func(i int) bool { return r[i].position > position })-1]
}

// GetIndex returns the index at a position.
func (r IndexRange) GetIndex(position int) int {
	s := r.findStride(position)
	return s.first + (position-s.position)*s.step
}

// FindPosition is the inverse of At. found is false if the range does not contain index.
func (r IndexRange) FindPosition(index int) (position int, found bool) {
	i := sort.Search(len(r), func(i int) bool { return r[i].lastIndex() >= index })
	if i == len(r) || !r[i].containsIndex(index) {
		// Interleaved strides are not sorted by their last index.
		if i = slices.IndexFunc(r, func(s stride) bool { return s.containsIndex(index) }); i < 0 {
			return 0, false
		}
	}
	return r[i].position + (index-r[i].first)/r[i].step, true
}

// SelectPositions returns the indices at the given positions.
func (r IndexRange) SelectPositions(positions IntervalSet) IndexRange {
	var selected IndexRange
	for _, interval := range positions {
		for start := interval[0]; start < interval[1]; {
			s := r.findStride(start)
			end := min(interval[1], s.position+s.count)
			selected.appendStride(stride{first: r.GetIndex(start), step: s.step, count: end - start})
			start = end
		}
	}
	return selected
}

func (s stride) String() string {
	switch {
	case s.count == 1:
		return strconv.Itoa(s.first)
	case s.step == 1:
		return fmt.Sprintf("%d-%d", s.first, s.lastIndex())
	default:
		return fmt.Sprintf("%d-%d:%d", s.first, s.lastIndex(), s.step)
	}
}

func (r IndexRange) String() string {
	parts := make([]string, len(r))
	for i, s := range r {
		parts[i] = s.String()
	}
	return strings.Join(parts, ",")
}

func (r IndexRange) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

func (r *IndexRange) UnmarshalText(text []byte) (err error) {
	*r, err = ParseIndexRange(string(text))
	return err
}
