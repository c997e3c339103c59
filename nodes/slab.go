package nodes

// slab assigns small integer IDs to items, so that records are compact and indexes can be slices.
type slab[T any] struct {
	items  []*T
	count  int
	cursor int
}

// findUnusedID returns an unused ID. To keep the scan short, it reuses IDs only if more than a quarter are free.
func (s *slab[T]) findUnusedID() uint32 {
	if s.count*4 >= len(s.items)*3 {
		return uint32(len(s.items))
	}
	for s.items[s.cursor] != nil {
		s.cursor = (s.cursor + 1) % len(s.items)
	}
	return uint32(s.cursor)
}

func (s *slab[T]) getItem(id uint32) *T {
	if int(id) >= len(s.items) {
		return nil
	}
	return s.items[id]
}

func (s *slab[T]) putItem(id uint32, item *T) {
	s.items = GrowToIndex(s.items, id)
	s.items[id] = item
	s.count++
}

func (s *slab[T]) removeItem(id uint32) {
	s.items[id] = nil
	s.count--
}

func (s *slab[T]) iterateItems(yield func(*T) bool) {
	for _, item := range s.items {
		if item != nil && !yield(item) {
			return
		}
	}
}

// GrowToIndex appends zero values to items until index is in range.
func GrowToIndex[T any](items []T, index uint32) []T {
	if missingCount := int(index) + 1 - len(items); missingCount > 0 {
		return append(items, make([]T, missingCount)...)
	}
	return items
}
