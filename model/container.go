package model

import (
	"fmt"
	"strings"
	"time"
)

// MaxContainerNameBytes limits ContainerID.Session and ContainerID.Name.
const MaxContainerNameBytes = 128

// ContainerID identifies one execution of a command. The session chooses Name and never reuses it.
type ContainerID struct {
	Session string `json:"session"`
	Name    string `json:"name"`
}

func (id ContainerID) String() string { return id.Session + "/" + id.Name }

// Validate checks that Session and Name are safe to use as file names.
func (id ContainerID) Validate() error {
	if !isSafeFileName(id.Session) || !isSafeFileName(id.Name) {
		return fmt.Errorf("container id %q: each part must be 1 to %d letters, digits, '_', '-' or '.', and not begin with '.'",
			id.String(), MaxContainerNameBytes)
	}
	return nil
}

func isSafeFileName(name string) bool {
	return name != "" && len(name) <= MaxContainerNameBytes && name[0] != '.' &&
		!strings.ContainsFunc(name, func(r rune) bool { return !isIdentifierRune(r) && r != '-' && r != '.' })
}

func isIdentifierRune(r rune) bool {
	return r == '_' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}

// LaunchRequest is a session's request to run a command on a grant.
type LaunchRequest struct {
	ID      ContainerID
	GrantID int32 // the id of a granted request of ID.Session

	// Spec must not change once it is used. Launches that share the pointer are stored and sent with one copy.
	Spec *ContainerSpec
	Args []string // appended to Spec.Argv
	Env  []string // NAME=value entries that override Spec.Env

	// KeepGrant prevents the release of the grant when the container ends. Containers started on the same grant run
	// sequentially, in launch order.
	KeepGrant bool
	// NotifyOnStart requests an event when the process starts. A short-lived process may produce none.
	NotifyOnStart bool
}

// Validate checks every field except Spec, which many launches share.
func (l *LaunchRequest) Validate() error {
	if err := l.ID.Validate(); err != nil {
		return err
	}
	return validateArgvAndEnv(l.Args, l.Env)
}

// ContainerState is the lifecycle state of a container. The values are stored.
type ContainerState uint8

// A container passes through these states in order, and may skip any except ContainerEnded.
const (
	ContainerStarting ContainerState = iota + 1 // not yet delivered to the agent, or waiting there for input files or resources
	ContainerRunning
	ContainerStopping
	ContainerEnded
)

func (s ContainerState) String() string {
	return [...]string{"unknown", "starting", "running", "stopping", "ended"}[s]
}

// ContainerStatus describes a container that has not ended.
type ContainerStatus struct {
	ID    ContainerID    `json:"id"`
	Grant int32          `json:"grant"`
	Node  string         `json:"node"`
	Host  string         `json:"host"` // the node's externally reachable host name
	Ports []int32        `json:"ports,omitempty"`
	State ContainerState `json:"state"`
}

// ExitReason is the cause of a container's end. The values are stored, and match the IDL.
type ExitReason uint8

// A container that exits just before a stop command arrives has the reason ExitCompleted.
const (
	ExitCompleted    ExitReason = iota + 1 // the process exited, or a signal terminated it
	ExitOutOfMemory                        // killed for exceeding the grant's memory limit
	ExitTimedOut                           // stopped for exceeding ContainerSpec.Timeout
	ExitStopped                            // stopped by its owner, or because its grant was released
	ExitPreempted                          // its grant was revoked
	ExitLost                               // its node was lost or faulty; the result is unknown
	ExitLaunchFailed                       // its command never ran
	ExitNotStarted                         // returned unstarted, because the previous container on its grant ran too long
)

func (r ExitReason) IsValid() bool { return r >= ExitCompleted && r <= ExitNotStarted }

func (r ExitReason) String() string {
	return [...]string{"unknown", "exited", "out of memory", "timed out", "stopped", "preempted", "lost", "launch failed", "returned"}[r]
}

// Synthetic values of ExitStatus.Code.
const (
	ExitCodeUnknown       = -1 // no process ran, or its exit code is unknown
	ExitCodeCannotExecute = 126
	ExitCodeNotFound      = 127
	ExitCodeSignalBase    = 128 // plus the signal's number
)

// MaxDiagnosticsBytes limits ExitStatus.Diagnostics.
const MaxDiagnosticsBytes = 2048

// ExitStatus describes the end of a container.
type ExitStatus struct {
	Reason      ExitReason    `json:"reason"`
	Code        int32         `json:"code"` // in the shell's convention, or ExitCodeUnknown
	Signal      int32         `json:"signal,omitempty"`
	Diagnostics string        `json:"diagnostics,omitempty"`
	RunTime     time.Duration `json:"run_time,omitempty"`
}

// IsSuccess reports whether the process exited with code zero.
func (e ExitStatus) IsSuccess() bool { return e.Reason == ExitCompleted && e.Code == 0 }

// IsInterrupted reports whether the cluster, not the command or its owner, ended the container.
func (e ExitStatus) IsInterrupted() bool {
	return e.Reason == ExitPreempted || e.Reason == ExitLost || e.Reason == ExitNotStarted
}

func (e ExitStatus) String() string {
	text := e.Reason.String()
	if e.Reason == ExitCompleted {
		text = fmt.Sprint("exit code ", e.Code)
		if e.Signal != 0 {
			text = fmt.Sprint("killed by signal ", e.Signal)
		}
	}
	if e.Diagnostics != "" {
		text += ": " + e.Diagnostics
	}
	return text
}

// ContainerEnd is the event that a session receives exactly once for each container that it started.
type ContainerEnd struct {
	ID    ContainerID `json:"id"`
	Grant int32       `json:"grant"`
	Node  string      `json:"node"`
	Exit  ExitStatus  `json:"exit"`
	// NodeFault is LaunchResult.NodeFault. It is not stored, so only the leader that received the report has it.
	NodeFault bool `json:"-"`
}
