// Package stats holds the state machine's in-memory counters and histograms.
package stats

import "corona/model"

// Counters counts events since this process started. It is not stored.
type Counters struct {
	ByType          []*TypeCounters
	SessionsStarted int64
	SessionsEnded   [model.SessionFailedJobTracker + 1]int64 // indexed by status
	NodesJoined     int64
	// RemoteTrackersLost counts Corona sessions that timed out while their job tracker ran on a node.
	RemoteTrackersLost int64

	// Updated by the leader's event loop.
	CommitMicros, CallbackMicros, ScheduleMicros Histogram
	CallbacksFailed                              int64
}

type TypeCounters struct {
	Type                                  string
	Requested, Granted, Revoked, Released int64
	WaitMs                                Histogram // latency from request to grant, under this leader
}

// GetTypeCounters returns the counters of resourceType, creating them if necessary.
func (c *Counters) GetTypeCounters(resourceType string) *TypeCounters {
	for _, counters := range c.ByType {
		if counters.Type == resourceType {
			return counters
		}
	}
	c.ByType = append(c.ByType, &TypeCounters{Type: resourceType})
	return c.ByType[len(c.ByType)-1]
}
