package conf

import "time"

// Mode is the scheduling order of a pool's sessions or child pools.
type Mode string

// ModeFIFO, ModeFair and ModeDeadline order sessions. ModePriority orders only the pools of a group.
const (
	ModeFIFO     Mode = "FIFO"
	ModeFair     Mode = "FAIR"
	ModeDeadline Mode = "DEADLINE"
	ModePriority Mode = "PRIORITY"
)

// Policy is the reloadable scheduling configuration. It is stored in the replicated log as JSON, so its tags are part of the
// data format.
type Policy struct {
	// Slots maps a task tracker's CPU count to its slots of each type. A count without a row uses row 1 times the count.
	Slots map[int]map[string]int `json:"slots"`

	DefaultMode     Mode                    `json:"default_mode"`
	Locality        map[string]LocalityWait `json:"locality,omitempty"` // keyed by resource type
	Preemption      Preemption              `json:"preemption"`
	MaxReservations int                     `json:"max_reservations"` // per resource type

	// Pools is keyed by dotted path: "g" is a group, "g.a" a pool in it, and "g.a.x" a child of "g.a". Ancestors need not be
	// listed.
	Pools               map[string]Pool   `json:"pools,omitempty"`
	Redirects           map[string]string `json:"redirects,omitempty"` // source path to destination path; not transitive
	SizeRedirects       []SizeRedirect    `json:"size_redirects,omitempty"`
	ConfiguredPoolsOnly bool              `json:"configured_pools_only,omitempty"`

	Hosts HostLists `json:"hosts"`
}

// LocalityWait is the delay-scheduling timeout for a preferred host (Node), and then for its rack (Rack).
type LocalityWait struct {
	Node time.Duration `json:"node"`
	Rack time.Duration `json:"rack"`
}

// Preemption holds the thresholds for pool starvation and victim selection.
type Preemption struct {
	ShareRatio      float64       `json:"share_ratio"`
	AfterShare      time.Duration `json:"after_share"`
	AfterMinimum    time.Duration `json:"after_minimum"`
	MaxVictimAge    time.Duration `json:"max_victim_age"` // doubled in each round that finds no victim
	Rounds          int           `json:"rounds"`         // 0 disables preemption
	MinimumInterval time.Duration `json:"minimum_interval"`
}

// Pool holds the settings of a group or pool. The zero value is an unconfigured pool.
type Pool struct {
	Weight   float64 `json:"weight,omitempty"` // 0 means the default weight of 1
	Priority int     `json:"priority,omitempty"`
	Mode     Mode    `json:"mode,omitempty"` // empty means Policy.DefaultMode

	// Min, Max and UserMax are keyed by resource type.
	Min     map[string]Quota `json:"min,omitempty"`
	Max     map[string]Quota `json:"max,omitempty"`
	UserMax map[string]Quota `json:"user_max,omitempty"` // per user; a percentage is relative to Max

	MaxSessions int      `json:"max_sessions,omitempty"` // further sessions are queued; 0 means unlimited
	Users       []string `json:"users,omitempty"`        // users allowed in it and its descendants; empty allows all

	Protected       bool   `json:"protected,omitempty"`         // exempts the pool's grants from preemption
	ForbidNoPreempt bool   `json:"forbid_no_preempt,omitempty"` // forbids sessions to opt out of preemption
	RequestMax      bool   `json:"request_max,omitempty"`       // reject a single call that requests more than Max
	Whitelist       string `json:"whitelist,omitempty"`         // opaque; returned by getActualPoolInfoV2
}

// CPUs and MemoryMB are keys of Quota.Counts. Any other key is a named resource, such as gpu.
const (
	CPUs     = "cpus" // counts slots for types other than CONTAINER
	MemoryMB = "memory"
)

// Quota is either a percentage of the cluster or absolute counts. A resource that is absent from Counts is unlimited.
type Quota struct {
	Percent float64          `json:"percent,omitempty"` // applies only if Counts is empty
	Counts  map[string]int64 `json:"counts,omitempty"`
}

// SizeRedirect redirects a job with at least MinInputSize bytes of input from Source to Destination.
type SizeRedirect struct {
	Source       string `json:"source"`
	Destination  string `json:"destination"`
	MinInputSize int64  `json:"min_input_size"`
}

// HostLists hold lower-case host names. An empty Include allows every host that is not excluded.
type HostLists struct {
	Include []string `json:"include,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
}
