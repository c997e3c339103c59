package nodes

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/model"
)

func TestIsUnchangedComparesSchedulingFields(t *testing.T) {
	for name, test := range map[string]struct {
		modify   func(*Heartbeat)
		expected bool
	}{
		"free memory":     {func(h *Heartbeat) { h.FreeMemoryMB++ }, true},
		"service order":   {func(h *Heartbeat) { slices.Reverse(h.Services) }, true},
		"port":            {func(h *Heartbeat) { h.Port++ }, false},
		"AppInfo":         {func(h *Heartbeat) { h.AppInfo = "new" }, false},
		"service AppInfo": {func(h *Heartbeat) { h.Services[0].AppInfo = "new" }, false},
		"service removed": {func(h *Heartbeat) { h.Services = h.Services[:1] }, false},
	} {
		var state HeartbeatState
		heartbeat := &Heartbeat{Services: []Service{{Type: model.TypeMap}, {Type: model.TypeReduce}}}
		require.False(t, state.IsUnchanged(heartbeat, false), "the cache is empty")
		state.CacheHeartbeat(heartbeat, false)
		require.False(t, state.IsUnchanged(heartbeat, true), "isUnderPressure changed")
		test.modify(heartbeat)
		require.Equal(t, test.expected, state.IsUnchanged(heartbeat, false), name)
	}
}

func TestIsUnderResourcePressure(t *testing.T) {
	for _, test := range []struct {
		freeMemoryMB, freeDiskGB int64
		expected                 bool
	}{{100, 10, false}, {99, 10, true}, {100, 0, true}, {model.UnknownAmount, model.UnknownAmount, false}} {
		heartbeat := Heartbeat{FreeMemoryMB: test.freeMemoryMB, FreeDiskGB: test.freeDiskGB}
		require.Equal(t, test.expected, heartbeat.IsUnderResourcePressure(100, 10), "%+v", test)
	}
}
