package testutil

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"testing"
)

// OutputBuffer collects the output of a manager or a process. It is safe for concurrent use.
type OutputBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func newOutputBuffer(t testing.TB, source string) *OutputBuffer {
	const maxLoggedBytes = 8 << 10
	o := new(OutputBuffer)
	t.Cleanup(func() {
		if text := o.String(); t.Failed() && text != "" {
			t.Logf("%s printed:\n%s", source, text[max(0, len(text)-maxLoggedBytes):])
		}
	})
	return o
}

func (o *OutputBuffer) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *OutputBuffer) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// CountOccurrences returns the number of occurrences of text in the output.
func (o *OutputBuffer) CountOccurrences(text string) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return bytes.Count(o.text.Bytes(), []byte(text))
}

// WaitForText waits until the output contains text.
func (o *OutputBuffer) WaitForText(t testing.TB, text string) {
	t.Helper()
	WaitUntil(t, fmt.Sprintf("the output contains %q", text), func() bool { return o.CountOccurrences(text) > 0 })
}

// RequireContains fails the test unless text contains every substring.
func RequireContains(t testing.TB, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			t.Fatalf("%q is missing from:\n%.4000s", substring, text)
		}
	}
}
