package record

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

// Snapshot holds the state as of Log.StartSnapshot, but is encoded incrementally while the state changes. Its format
// is a sequence of entries, each prefixed with its length as a uvarint.
type Snapshot struct {
	Done chan struct{} // closed when WriteTo may be called

	sections            []Section
	incrementalSections []incrementalEncoder
}

// Section is a contiguous part of a Snapshot.
type Section interface {
	// ListEntries is called by Snapshot.WriteTo, possibly on another goroutine.
	ListEntries() [][]byte
}

type incrementalEncoder interface {
	encodeItem(item any) (byteCount int)
	encodeBatch(byteBudget *int) (done bool)
}

// StartSnapshot returns a snapshot of sections, in that order. Call AdvanceSnapshots until it is done.
func (l *Log) StartSnapshot(sections ...Section) *Snapshot {
	snapshot := &Snapshot{Done: make(chan struct{}), sections: sections}
	for _, section := range sections {
		if encoder, ok := section.(incrementalEncoder); ok {
			snapshot.incrementalSections = append(snapshot.incrementalSections, encoder)
		}
	}
	l.snapshots = append(l.snapshots, snapshot)
	return snapshot
}

// WriteClockAndVersion writes the first records of a snapshot.
func (l *Log) WriteClockAndVersion(w *EntryWriter) {
	w.AddRecord(l, &clockSet{l.loggedTime})
	if l.version >= 2 {
		w.AddRecord(l, &VersionRaised{l.version})
	}
}

// CopyOnWrite encodes item into each incomplete snapshot that still needs it. Call it before modifying item.
func (l *Log) CopyOnWrite(item any) {
	for _, snapshot := range l.snapshots {
		for _, section := range snapshot.incrementalSections {
			section.encodeItem(item)
		}
	}
}

func (l *Log) copyTarget(r any) {
	if mutator, ok := r.(Mutator); ok {
		l.CopyOnWrite(mutator.GetTarget())
	}
}

// AdvanceSnapshots encodes about bytesPerStep of each incomplete snapshot, and reports whether any is still incomplete.
func (l *Log) AdvanceSnapshots() (hasMore bool) {
	const bytesPerStep = 256 << 10
	l.snapshots = slices.DeleteFunc(l.snapshots, func(snapshot *Snapshot) bool {
		byteBudget := bytesPerStep
		for _, section := range snapshot.incrementalSections {
			if !section.encodeBatch(&byteBudget) {
				return false
			}
		}
		close(snapshot.Done)
		return true
	})
	return len(l.snapshots) > 0
}

// WriteTo writes the snapshot after Done is closed. It may run on any goroutine, but not concurrently with itself.
func (s *Snapshot) WriteTo(w io.Writer) (byteCount int64, err error) {
	buffered := bufio.NewWriterSize(w, 64<<10)
	for _, section := range s.sections {
		for _, entry := range section.ListEntries() {
			headerSize, _ := buffered.Write(binary.AppendUvarint(buffered.AvailableBuffer(), uint64(len(entry))))
			bodySize, _ := buffered.Write(entry) // Flush returns the error
			byteCount += int64(headerSize + bodySize)
		}
	}
	return byteCount, buffered.Flush()
}

// ReadSnapshot passes each entry of snapshot to applyEntry, which must not retain it.
func ReadSnapshot(snapshot io.Reader, applyEntry func([]byte) error) error {
	buffered := bufio.NewReaderSize(snapshot, 64<<10)
	var entry bytes.Buffer
	for {
		size, err := binary.ReadUvarint(buffered)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		entry.Reset()
		if _, err := io.CopyN(&entry, buffered, int64(size)); err != nil {
			return err
		}
		if err := applyEntry(entry.Bytes()); err != nil {
			return err
		}
	}
}
