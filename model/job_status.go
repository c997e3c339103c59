package model

import (
	"cmp"
	"fmt"
	"strings"
)

type TaskCounts struct {
	Total     int `json:"total"`
	Waiting   int `json:"waiting"`
	Running   int `json:"running"`
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
	Stopped   int `json:"stopped"`
}

// EndedCount returns the number of tasks in a terminal state.
func (c TaskCounts) EndedCount() int { return c.Succeeded + c.Failed + c.Cancelled + c.Stopped }

func (c TaskCounts) String() string {
	var parts []string
	for i, count := range []int{c.Succeeded, c.Failed, c.Cancelled, c.Stopped, c.Running, c.Waiting} {
		if count > 0 {
			parts = append(parts, fmt.Sprint(count, " ", []JobState{StateSucceeded, StateFailed, StateCancelled, StateStopped, StateRunning, StateWaiting}[i]))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// JobSummary is a row of the job list, visible to every user. All timestamps in this file are Unix milliseconds, or
// zero if the event has not occurred.
type JobSummary struct {
	ID          int64      `json:"id"`
	Name        string     `json:"name"`
	User        string     `json:"user"`
	Pool        string     `json:"pool"`
	Session     string     `json:"session"` // handle of the latest session
	State       JobState   `json:"state"`
	Reason      string     `json:"reason,omitempty"` // cancellation reason
	SubmittedAt int64      `json:"submitted_at"`
	StartedAt   int64      `json:"started_at"`
	EndedAt     int64      `json:"ended_at"`
	Tasks       TaskCounts `json:"tasks"`
}

// JobStatus describes a job and its groups, without individual tasks.
type JobStatus struct {
	JobSummary
	Groups         []TaskGroupStatus `json:"groups"`
	PendingReasons []string          `json:"why"`
	// ExcludedNodes lists the nodes that receive no more tasks, because tasks fail there and succeed on other nodes.
	ExcludedNodes []string `json:"excluded_nodes,omitempty"`
}

type TaskGroupStatus struct {
	Name    string     `json:"name"`
	Service bool       `json:"service"`
	Size    Resources  `json:"size"`
	Tasks   TaskCounts `json:"tasks"`
	// FailedRange is the range of the failed tasks. It ends in "..." if it has too many parts to show.
	FailedRange string `json:"failed"`
	// WarningCount counts the tasks that succeeded with diagnostics, such as an output pattern that matched no file.
	WarningCount int `json:"warning_count,omitempty"`

	// These fields are set only for the owner and admins.
	Command      []string `json:"command,omitempty"`
	Env          []string `json:"env,omitempty"`
	Outputs      []string `json:"outputs,omitempty"`
	FirstWarning string   `json:"first_warning,omitempty"`
}

type TaskStatus struct {
	TaskAttempt          // the latest attempt; Number is zero before the first
	State       JobState `json:"state"`
	// Node is the node of the running attempt, or else of the attempt that Exit describes.
	Node      string            `json:"node,omitempty"`
	Addresses map[string]string `json:"addresses,omitempty"` // by port name
	StartedAt int64             `json:"started_at,omitempty"`
	DueAt     int64             `json:"due_at,omitempty"` // scheduled restart time
	// Exit is the status of the last ended attempt. A large group retains it only for the first failures.
	Exit    *ExitStatus `json:"exit,omitempty"`
	EndedAt int64       `json:"ended_at,omitempty"`
	Line    string      `json:"line,omitempty"` // set only for the owner and admins, like Exit.Diagnostics
}

// MaxPageSize is the maximum and default Limit of a JobQuery or TaskQuery.
const MaxPageSize = 1000

// TaskQuery selects a page of a job's tasks, in the order of their groups and indices. Empty fields select all.
type TaskQuery struct {
	Group         string
	State         JobState
	Offset, Limit int
}

type TaskPage struct {
	Total int          `json:"total"` // number of matches on all pages
	Tasks []TaskStatus `json:"tasks"`
}

// TaskStates lists the valid values of TaskQuery.State.
var TaskStates = []JobState{StateWaiting, StateRunning, StateSucceeded, StateFailed, StateCancelled, StateStopped}

// JobState is the lifecycle state of a job or a task.
type JobState string

// StateStopped applies only to tasks, and StateCancelling only to jobs.
const (
	StateWaiting    JobState = "waiting"
	StateRunning    JobState = "running"
	StateSucceeded  JobState = "succeeded"
	StateFailed     JobState = "failed"
	StateCancelled  JobState = "cancelled"
	StateStopped    JobState = "stopped" // a service that was stopped because the job's tasks ended
	StateCancelling JobState = "cancelling"

	StateRemoved JobState = "removed" // a service instance removed by scaling down
)

// IsTerminal reports whether only a retry can change the state.
func (s JobState) IsTerminal() bool {
	return s == StateSucceeded || s == StateFailed || s == StateCancelled || s == StateStopped
}

// JobQuery selects a page of jobs, newest first. Empty fields select all.
type JobQuery struct {
	User, Pool    string // Pool includes its descendants
	State         JobState
	OwnedByCaller bool
	Active        bool   // only jobs in a non-terminal state
	Search        string // a job ID, or a case-insensitive substring of the name or user

	Offset, Limit int
}

type JobPage struct {
	Total int          `json:"total"` // number of matches on all pages
	Jobs  []JobSummary `json:"jobs"`
}

// JobStates lists the valid values of JobQuery.State.
var JobStates = []JobState{StateWaiting, StateRunning, StateCancelling, StateSucceeded, StateFailed, StateCancelled}
