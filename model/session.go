package model

// Priority orders the sessions of a pool. The zero value is PriorityNormal; Corona's IDL values are 2 higher.
type Priority int8

// The priorities, lowest first.
const (
	PriorityVeryLow Priority = iota - 2
	PriorityLow
	PriorityNormal
	PriorityHigh
	PriorityVeryHigh
)

func (p Priority) IsValid() bool { return p >= PriorityVeryLow && p <= PriorityVeryHigh }

func (p Priority) String() string {
	return [...]string{"VERY_LOW", "LOW", "NORMAL", "HIGH", "VERY_HIGH"}[p-PriorityVeryLow]
}

// SessionStatus is a session's running or terminal status. The values match Corona's IDL.
type SessionStatus int8

// Every status except SessionRunning is terminal.
const (
	SessionRunning SessionStatus = iota + 1
	SessionFailed
	SessionSuccessful
	SessionKilled
	SessionTimedOut
	SessionKilledAborted
	SessionFailedJobTracker
)

// IsTerminal reports whether s is a status that a session can end with.
func (s SessionStatus) IsTerminal() bool { return s > SessionRunning && s <= SessionFailedJobTracker }

func (s SessionStatus) String() string {
	return [...]string{"", "RUNNING", "FAILED", "SUCCESSFUL", "KILLED", "TIMED_OUT", "KILLED_ABORTED", "FAILED_JOBTRACKER"}[s]
}

// The defaults for a session that specifies no group, or an invalid pool.
const (
	DefaultGroup = "default"
	DefaultPool  = "default.defaultpool"
)
