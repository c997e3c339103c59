package nodes

import (
	"slices"
	"sync/atomic"

	"corona/model"
)

// Heartbeat is a task tracker's periodic status report.
type Heartbeat struct {
	model.NodeIdentity
	CPUs     int
	MemoryMB int64 // zero if not reported

	// Currently free resources, or model.UnknownAmount.
	FreeMemoryMB int64
	FreeDiskGB   int64

	// Services lists the supported resource types. If it is nil, every type is supported, each with AppInfo.
	Services []Service
	AppInfo  string

	// CannotRestart is true for protocol revisions that ignore the heartbeat response.
	CannotRestart bool
}

// Service is a resource type that a task tracker supports, and the AppInfo included in grants of that type.
type Service struct {
	Type    string
	AppInfo string
}

// FailureReport contains the failure counts that one session reports for a node.
type FailureReport struct {
	Node              string
	FailedTasks       int
	FailedConnections int
}

// HeartbeatState is safe for concurrent use, so that unchanged heartbeats bypass the event loop.
type HeartbeatState struct {
	LastHeartbeatAt atomic.Int64 // epoch milliseconds
	FreeMemoryMB    atomic.Int64
	FreeDiskGB      atomic.Int64
	cached          atomic.Pointer[cachedHeartbeat]
}

type cachedHeartbeat struct {
	model.NodeIdentity
	services        []Service
	appInfo         string
	isUnderPressure bool
}

// RecordHeartbeat stores now and the free memory and disk of heartbeat.
func (s *HeartbeatState) RecordHeartbeat(heartbeat *Heartbeat, now int64) {
	s.LastHeartbeatAt.Store(now)
	s.FreeMemoryMB.Store(heartbeat.FreeMemoryMB)
	s.FreeDiskGB.Store(heartbeat.FreeDiskGB)
}

// CacheHeartbeat stores the values that IsUnchanged compares against.
func (s *HeartbeatState) CacheHeartbeat(heartbeat *Heartbeat, isUnderPressure bool) {
	s.cached.Store(&cachedHeartbeat{heartbeat.NodeIdentity, slices.Clone(heartbeat.Services), heartbeat.AppInfo, isUnderPressure})
}

// InvalidateCache makes IsUnchanged return false until the next CacheHeartbeat.
func (s *HeartbeatState) InvalidateCache() { s.cached.Store(nil) }

// IsUnchanged reports whether the identity, services, AppInfo and isUnderPressure equal the cached values.
func (s *HeartbeatState) IsUnchanged(heartbeat *Heartbeat, isUnderPressure bool) bool {
	cached := s.cached.Load()
	if cached == nil || cached.NodeIdentity != heartbeat.NodeIdentity || cached.isUnderPressure != isUnderPressure || cached.appInfo != heartbeat.AppInfo ||
		len(cached.services) != len(heartbeat.Services) {
		return false
	}
	for _, service := range heartbeat.Services { // decoded from a map, so the order varies
		if !slices.Contains(cached.services, service) {
			return false
		}
	}
	return true
}

// IsUnderResourcePressure reports whether the reported free memory is below memoryMB or the free disk is below diskGB.
func (h *Heartbeat) IsUnderResourcePressure(memoryMB, diskGB int64) bool {
	isBelow := func(free, reserve int64) bool { return free >= 0 && free < reserve }
	return isBelow(h.FreeMemoryMB, memoryMB) || isBelow(h.FreeDiskGB, diskGB)
}
