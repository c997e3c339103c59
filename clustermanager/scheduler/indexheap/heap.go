// Package indexheap provides a binary min-heap whose items store their index, for O(log n) update and removal.
package indexheap

import "slices"

// NotInHeap is the index of an item that is in no heap. A new item must be initialized with it.
const NotInHeap = -1

// Item is the constraint on heap elements.
type Item[T any] interface {
	// Precedes is a strict total order.
	Precedes(other T) bool
	// HeapIndex returns the field in which the heap stores the item's index.
	HeapIndex() *int
}

// Heap stores its minimum at index 0. Unlike container/heap it does not box items, which is measurable in each grant.
type Heap[T Item[T]] []T

// Update inserts or reorders item if isMember is true, and otherwise removes it if present.
func (h *Heap[T]) Update(item T, isMember bool) {
	index := item.HeapIndex()
	switch i := *index; {
	case isMember && i == NotInHeap:
		*h = append(*h, item)
		h.siftItem(item, len(*h)-1)
	case isMember:
		h.siftItem(item, i)
	case i != NotInHeap:
		var zero T
		end := len(*h) - 1
		last := (*h)[end]
		(*h)[end], *h, *index = zero, (*h)[:end], NotInHeap
		if i != end {
			h.siftItem(last, i)
		}
	}
}

// siftItem moves item up or down from index i until the heap is ordered.
func (h Heap[T]) siftItem(item T, i int) {
	start := i
	for i > 0 && item.Precedes(h[(i-1)/2]) {
		h.storeItem(h[(i-1)/2], i)
		i = (i - 1) / 2
	}
	for child := 2*i + 1; i >= start && child < len(h); child = 2*i + 1 {
		if child+1 < len(h) && h[child+1].Precedes(h[child]) {
			child++
		}
		if !h[child].Precedes(item) {
			break
		}
		h.storeItem(h[child], i)
		i = child
	}
	h.storeItem(item, i)
}

func (h Heap[T]) storeItem(item T, i int) {
	h[i] = item
	*item.HeapIndex() = i
}

// Sorted returns a copy of items in Precedes order.
func Sorted[T Item[T]](items []T) []T {
	sorted := slices.Clone(items)
	slices.SortFunc(sorted, func(a, b T) int {
		if a.Precedes(b) {
			return -1
		}
		return 1
	})
	return sorted
}
