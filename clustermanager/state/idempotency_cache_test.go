package state_test

import (
	"strconv"
	"testing"

	"corona/clustermanager/state"
)

func TestCallsWithoutResultDoNotEvictResults(t *testing.T) {
	f := newFixture(t)
	allocateHandle := func(s *state.State) (string, error) { return s.AllocateHandle(), nil }
	first, _ := f.ExecuteIdempotent("submission", allocateHandle)
	for i := range 100_001 {
		_, _ = f.ExecuteIdempotent(strconv.Itoa(i), func(s *state.State) (string, error) { s.AllocateHandle(); return "", nil })
	}
	if repeated, _ := f.ExecuteIdempotent("submission", allocateHandle); repeated != first {
		t.Errorf("the retry returned %q, expected %q", repeated, first)
	}
	if oldest, _ := f.ExecuteIdempotent("0", allocateHandle); oldest == "" {
		t.Error("the idempotency cache grows without bound")
	}
}
