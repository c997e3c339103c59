package store

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const waitTimeout = 30 * time.Second

// listReplica is a Replica whose state is the list of all entries.
type listReplica struct {
	mu       sync.Mutex
	items    []string
	term     Term
	appended uint64
}

func (l *listReplica) Reset(snapshot io.Reader) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = nil
	if snapshot == nil {
		return nil
	}
	return gob.NewDecoder(snapshot).Decode(&l.items)
}

func (l *listReplica) Apply(entry []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.term != nil {
		return fmt.Errorf("entry %q applied to a leading replica", entry)
	}
	l.items = append(l.items, string(entry))
	return nil
}

func (l *listReplica) BecomeLeader(term Term) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.term, l.appended = term, 0
}

func (l *listReplica) BecomeFollower() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.term = nil
}

func (l *listReplica) CaptureSnapshot() (io.WriterTo, uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var b bytes.Buffer
	_ = gob.NewEncoder(&b).Encode(l.items)
	return &b, l.appended
}

func (l *listReplica) getTerm() Term {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.term
}

func (l *listReplica) getItems() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

// appendItems applies items before they commit. The returned function blocks, and reports whether they committed.
func (l *listReplica) appendItems(items ...string) (committed func() bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.term == nil {
		return func() bool { return false }
	}
	for _, item := range items {
		l.items = append(l.items, item)
		l.appended = l.term.Append([]byte(item))
	}
	t, last := l.term.(*term), l.appended
	return func() bool {
		for t.CommittedIndex() < last {
			select {
			case <-t.Progress():
			case <-t.ctx.Done():
				return t.CommittedIndex() >= last
			}
		}
		return true
	}
}

func (l *listReplica) commitItems(t testing.TB, items ...string) {
	t.Helper()
	require.True(t, l.appendItems(items...)(), "the entries did not commit")
}

func (l *listReplica) requireItems(t testing.TB, expected []string) {
	t.Helper()
	actual := l.getItems()
	require.True(t, slices.Equal(actual, expected), "%d items, expected %d:\n%.300q\n%.300q", len(actual), len(expected), fmt.Sprint(actual), fmt.Sprint(expected))
}

func makeNumberedItems(prefix string, count int) []string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprint(prefix, i)
	}
	return items
}

// waitUntil duplicates testutil.WaitUntil, whose package imports this one.
func waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", description)
		}
	}
}

// faultyDisk blocks writes while stallMutex is locked, and fails them with err.
type faultyDisk struct {
	stallMutex sync.RWMutex
	err        error
}

func (d *faultyDisk) beforeWrite() error {
	d.stallMutex.RLock()
	defer d.stallMutex.RUnlock()
	return d.err
}

func (d *faultyDisk) setError(err error) {
	d.stallMutex.Lock()
	defer d.stallMutex.Unlock()
	d.err = err
}
