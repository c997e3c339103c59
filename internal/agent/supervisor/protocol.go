//go:build linux

// Package supervisor implements the long-lived parent process of an agent's containers. It holds their pipes and exit statuses,
// so the agent can restart while they run. It has no token and no network connection.
//
// Connect starts it by executing the current binary with a different argv[0], which the package's init function detects. It
// exits when it has neither an agent nor a container, and writes a checkpoint for its successor.
//
// The messages in this file are gob-encoded. Gob matches fields by name, so their field names are part of the protocol.
package supervisor

import (
	"cmp"
	"os"
	"path/filepath"
	"time"

	"corona/internal/agent/driver"
	"corona/internal/agent/logs"
	"corona/model"
)

// protocolVersion is incremented for an incompatible change. Gob ignores unknown fields, so an addition is compatible.
const protocolVersion = 1

// currentRevision is incremented for each compatible addition. An agent replaces an idle supervisor with a lower revision.
const currentRevision = 1

// AgentDirectory is the path of an agent's state directory (--work-dir).
type AgentDirectory string

// PrivatePath returns the subdirectory that containers must not access.
func (f AgentDirectory) PrivatePath() string { return filepath.Join(string(f), "private") }

// CachePath returns the directory of package filecache.
func (f AgentDirectory) CachePath() string { return filepath.Join(f.PrivatePath(), "cache") }

// OutputPath returns the directory of package logs.
func (f AgentDirectory) OutputPath() string { return filepath.Join(f.PrivatePath(), "output") }

// CreateDirectories creates the work directory and its fixed subdirectories where they are missing.
func (f AgentDirectory) CreateDirectories() error {
	// The task user must be able to traverse the top directory.
	if err := os.MkdirAll(string(f), 0o711); err != nil {
		return err
	}
	return cmp.Or(os.MkdirAll(f.CachePath(), 0o700), os.MkdirAll(f.OutputPath(), 0o700))
}

func (f AgentDirectory) getFilePath(suffix string) string {
	return filepath.Join(f.PrivatePath(), "supervisor."+suffix)
}

// FixedSettings cannot change while containers run.
type FixedSettings struct {
	TaskUser string // empty selects nobody for root, and the current user otherwise
	Limits   driver.Mode
}

// Settings is the first message of an agent.
type Settings struct {
	Version  int
	Fixed    FixedSettings
	Capacity model.Resources
	GPUs     []string // one id for each gpu in Capacity
	Env      []string // default environment of every container
	Output   logs.Limits
}

type HandshakeResponse struct {
	Refusal string
	// Instance changes whenever the exit statuses of earlier containers are lost.
	Instance string
	Taken    int64 // serial number of the last command that this instance accepted
	Pid      int
	Limits   string // describes how limits are enforced
	TaskUser string
	// HidesToken is true if containers cannot read the agent's files and memory.
	HidesToken    bool
	MaxContainers int64 // derived from RLIMIT_NOFILE
	// Revision is the supervisor's currentRevision. It is zero if the supervisor predates pings, leases and index ids.
	Revision int
	WorkRoot string // the parent of the containers' work directories
	// NodeFault is true if the cause of Refusal is a node fault, which may be transient.
	NodeFault bool
}

type AgentMessage struct {
	Orders
	Fetched  []FetchResult
	Recorded []int64 // serial numbers of the launches whose exits the manager has committed
	// Shutdown stops every container, then terminates the supervisor and discards its checkpoint.
	Shutdown bool
	// Ping requests an EventBatch with Pong set.
	Ping bool
	// LeaseDeadline, unless zero, replaces the driver.ReadBootClock value from which containers with RequiresLease are frozen.
	LeaseDeadline time.Duration
}

type FetchResult struct {
	Serial    int64
	Failure   string
	NodeFault bool // true if Failure is a node fault
}

// EventBatch is sent from the supervisor to the agent. After a handshake, all unacknowledged events are sent again.
type EventBatch struct {
	Started  []int64
	Ended    []ExitEvent
	Wrote    []string // the sessions with new output
	Needs    []FetchRequest
	IndexIDs map[string]string // by session in Wrote
	Pong     bool
	Problem  string // with Pong: why the supervisor cannot start containers, or empty
}

type ExitEvent struct {
	Outcome
	// WroteIn is the container's session, or empty if the container produced no output.
	WroteIn string
	IndexID string `json:",omitempty"` // id of the output index of session WroteIn
}

// FetchRequest requests the download of a launch's input files into the cache.
type FetchRequest struct {
	Serial int64
	Files  []model.InputFile
}

// These aliases fix the names of embedded fields, which gob matches by name.
type (
	Orders  = model.CommandBatch
	Outcome = model.LaunchResult
)
