package model

import (
	"iter"
	"slices"
	"sort"
)

// IntervalSet is a set of integers, stored as sorted, non-adjacent, half-open intervals.
type IntervalSet [][2]int

// NewIntervalSet returns the set [start, end).
func NewIntervalSet(start, end int) IntervalSet {
	if start >= end {
		return nil
	}
	return IntervalSet{{start, end}}
}

func (s IntervalSet) Len() int {
	count := 0
	for _, interval := range s {
		count += interval[1] - interval[0]
	}
	return count
}

func (s IntervalSet) Has(position int) bool {
	i := s.findIntervalEndingAfter(position)
	return i < len(s) && s[i][0] <= position
}

// All yields the positions in order.
func (s IntervalSet) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, interval := range s {
			for position := interval[0]; position < interval[1]; position++ {
				if !yield(position) {
					return
				}
			}
		}
	}
}

func (s IntervalSet) findIntervalEndingAfter(position int) int {
	return sort.Search(len(s), func(i int) bool { return s[i][1] > position })
}

// AddInterval adds the positions in [start, end).
func (s *IntervalSet) AddInterval(start, end int) {
	if start >= end {
		return
	}
	first := s.findIntervalEndingAfter(start - 1)
	last := first
	for ; last < len(*s) && (*s)[last][0] <= end; last++ {
		start, end = min(start, (*s)[last][0]), max(end, (*s)[last][1])
	}
	*s = slices.Replace(*s, first, last, [2]int{start, end})
}

// RemoveInterval removes the positions in [start, end).
func (s *IntervalSet) RemoveInterval(start, end int) {
	first := s.findIntervalEndingAfter(start)
	last := first
	for last < len(*s) && (*s)[last][0] < end {
		last++
	}
	if first == last || start >= end {
		return
	}
	remainder := append(NewIntervalSet((*s)[first][0], start), NewIntervalSet(end, (*s)[last-1][1])...)
	if first == 0 && len(remainder) == 0 { // tasks are removed from the front, so this case must not copy
		*s = (*s)[last:]
		return
	}
	*s = slices.Replace(*s, first, last, remainder...)
}

// MergeIntervalSets returns the union of sets in newly allocated memory.
func MergeIntervalSets(sets ...IntervalSet) IntervalSet {
	intervals := slices.Concat(sets...)
	slices.SortFunc(intervals, func(a, b [2]int) int { return a[0] - b[0] })
	var union IntervalSet
	for _, interval := range intervals {
		union.AddInterval(interval[0], interval[1])
	}
	return union
}
