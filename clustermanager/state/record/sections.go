package record

import "slices"

// EntryWriter is a Section that encodes records immediately, into entries of about targetEntryBytes.
type EntryWriter struct {
	encoder       Codec
	closedEntries [][]byte
}

func (w *EntryWriter) AddRecord[S any](state S, r Record[S]) {
	w.encoder.WriteRecord(state, r)
	if len(w.encoder.Bytes) >= targetEntryBytes {
		w.closedEntries = append(w.closedEntries, w.encoder.Bytes)
		w.encoder.Bytes = make([]byte, 0, targetEntryBytes+targetEntryBytes/64)
	}
}

// AddRecordWithEntries closes the current entry with r, and appends entries without copying them.
func (w *EntryWriter) AddRecordWithEntries[S any](state S, r Record[S], entries [][]byte) {
	w.encoder.WriteRecord(state, r)
	w.closedEntries, w.encoder.Bytes = append(append(w.closedEntries, w.encoder.Bytes), entries...), nil
}

func (w *EntryWriter) ListEntries() [][]byte {
	return append(slices.Clone(w.closedEntries), w.encoder.Bytes)
}

// WriteFunc encodes data that was copied when the snapshot started. It may run on another goroutine.
type WriteFunc func(*EntryWriter)

// DeferredSection is a Section that is encoded during Snapshot.WriteTo, off the event loop.
type DeferredSection []WriteFunc

func (s DeferredSection) ListEntries() [][]byte {
	var w EntryWriter
	for _, writeRecords := range s {
		writeRecords(&w)
	}
	return w.ListEntries()
}

// IncrementalSection is a Section with one entry per item of a large table. An item is encoded by
// Log.AdvanceSnapshots or by Log.CopyOnWrite, whichever comes first.
type IncrementalSection[T comparable] struct {
	items       []T
	entries     map[T][]byte // nil until the item is encoded
	nextIndex   int
	encodeEntry func(T) []byte
}

func NewIncrementalSection[T comparable](items []T, encodeEntry func(T) []byte) *IncrementalSection[T] {
	s := &IncrementalSection[T]{items: items, entries: make(map[T][]byte, len(items)), encodeEntry: encodeEntry}
	for _, item := range items {
		s.entries[item] = nil
	}
	return s
}

// encodeItem ignores a candidate that is not in s.items or is already encoded.
func (s *IncrementalSection[T]) encodeItem(candidate any) (byteCount int) {
	item, ok := candidate.(T)
	if !ok {
		return 0
	}
	if entry, found := s.entries[item]; !found || entry != nil {
		return 0
	}
	entry := s.encodeEntry(item)
	s.entries[item] = entry
	return len(entry)
}

// encodeBatch encodes items until byteBudget is exhausted, and reports whether all are encoded.
func (s *IncrementalSection[T]) encodeBatch(byteBudget *int) (done bool) {
	for ; s.nextIndex < len(s.items) && *byteBudget > 0; s.nextIndex++ {
		*byteBudget -= s.encodeItem(s.items[s.nextIndex])
	}
	return s.nextIndex == len(s.items)
}

func (s *IncrementalSection[T]) ListEntries() [][]byte {
	entries := make([][]byte, len(s.items))
	for i, item := range s.items {
		entries[i] = s.entries[item]
	}
	return entries
}
