// Package bench measures a Corona cluster manager's throughput and latency with simulated nodes and sessions.
package bench

import (
	"cmp"
	"fmt"
	"math"
	"time"
)

// Mode selects the load pattern of a scenario.
type Mode int

const (
	// ModeChurn releases each grant after TaskDuration, and requests a replacement.
	ModeChurn Mode = iota
	// ModeFill submits each session's requests once, and measures the time to grant them.
	ModeFill
	// ModeHeartbeats sends node heartbeats in a closed loop.
	ModeHeartbeats
)

type Scenario struct {
	Name        string
	Description string
	Mode        Mode

	NodeCount          int
	CPUsPerNode        int // per node; the results assume one MAP slot per CPU
	SessionCount       int
	PoolCount          int
	RequestWindow      int           // outstanding requests per session
	PreferredHostCount int           // preferred hosts in each request
	TaskDuration       time.Duration // mean task duration
}

var Scenarios = []Scenario{
	{
		Name: "one-request", Description: "the time from one request to its grant",
		NodeCount: 1000, CPUsPerNode: 20, SessionCount: 1, PoolCount: 1, RequestWindow: 1,
	},
	{
		Name: "small-jobs", Description: "many sessions, each with a few instant tasks",
		NodeCount: 1000, CPUsPerNode: 20, SessionCount: 200, PoolCount: 20, RequestWindow: 4,
	},
	{
		Name: "big-jobs", Description: "sessions with hundreds of instant tasks that prefer hosts",
		NodeCount: 5000, CPUsPerNode: 20, SessionCount: 100, PoolCount: 20, RequestWindow: 500, PreferredHostCount: 3,
	},
	{
		Name: "full-cluster", Description: "twice as many one-second tasks as there are slots",
		NodeCount: 5000, CPUsPerNode: 20, SessionCount: 500, PoolCount: 50, RequestWindow: 400, PreferredHostCount: 3, TaskDuration: time.Second,
	},
	{
		Name: "cold-fill", Description: "filling an empty cluster", Mode: ModeFill,
		NodeCount: 5000, CPUsPerNode: 40, SessionCount: 100, PoolCount: 20, RequestWindow: 2000, PreferredHostCount: 3,
	},
	{
		Name: "heartbeats", Description: "node heartbeats, in a closed loop", Mode: ModeHeartbeats,
		NodeCount: 5000, CPUsPerNode: 20,
	},
}

const (
	maxNodes          = 1_000_000
	maxSessions       = 10_000
	maxCPUs           = 64
	maxRequests       = 20_000_000
	maxPreferredHosts = 100
)

func (s Scenario) validateParameters() error {
	err := cmp.Or(validateRange("node count", s.NodeCount, 1, maxNodes), validateRange("CPU count", s.CPUsPerNode, 1, maxCPUs))
	if err != nil || s.Mode == ModeHeartbeats {
		return err
	}
	return cmp.Or(
		validateRange("session count", s.SessionCount, 1, maxSessions),
		validateRange("pool count", s.PoolCount, 1, math.MaxInt),
		validateRange("window", s.RequestWindow, 1, maxRequests/max(s.SessionCount, 1)),
		validateRange("preferred host count", s.PreferredHostCount, 0, maxPreferredHosts),
		validateRange("hold time", s.TaskDuration, 0, math.MaxInt64),
	)
}

func validateRange[N int | time.Duration](name string, value, minimum, maximum N) error {
	switch {
	case value < minimum:
		return fmt.Errorf("the scenario's %s is %v, expected at least %v", name, value, minimum)
	case value > maximum:
		return fmt.Errorf("the scenario's %s is %v, expected at most %v", name, value, maximum)
	}
	return nil
}

// Result holds a scenario's measurements. Those that do not apply to its mode are zero.
type Result struct {
	Scenario            string  `json:"scenario"`
	GrantsPerSecond     float64 `json:"grants_per_second"`
	MedianMillis        float64 `json:"p50_ms"` // latency from request to grant
	P99Millis           float64 `json:"p99_ms"`
	LocalPercent        float64 `json:"local_percent"` // grants on a preferred host
	BusyPercent         float64 `json:"busy_percent"`  // mean slot utilization
	HeartbeatsPerSecond float64 `json:"heartbeats_per_second"`
}
