// Package state composes the cluster's deterministic state machine from its subpackages. It does no I/O and reads no
// clock.
//
// A command validates its input, makes its decisions and appends records. Only a record's Apply method modifies
// durable state, and the same method runs on the leader, on followers and during recovery. A command that returns an
// error has appended nothing. A snapshot is also a sequence of records.
package state

import (
	"fmt"
	"time"

	"corona/clustermanager/state/agents"
	"corona/clustermanager/state/appstate"
	"corona/clustermanager/state/artifacts"
	"corona/clustermanager/state/core"
	"corona/clustermanager/state/idempotency"
	"corona/clustermanager/state/jobstate"
	"corona/clustermanager/state/record"
	"corona/clustermanager/state/tokens"
	"corona/conf"
	"corona/sessions"
)

// Aliases, so that callers import only this package.
type (
	Snapshot       = record.Snapshot
	Keyring        = tokens.Keyring
	UploadChunk    = artifacts.UploadChunk
	RackLookup     = core.RackLookup
	SessionOptions = core.SessionOptions
	OutputLocation = agents.OutputLocation
	PollResult     = agents.PollResult
)

const RecordVersion = record.Version

func ComputePollTimeout(config *conf.Nodes) time.Duration { return agents.ComputePollTimeout(config) }

// State is a manager's entire state. It is not safe for concurrent use.
type State struct {
	*core.Cluster
	Keyring
	*artifacts.UploadTable
	*agents.AgentTable
	*appstate.ApplicationTable
	*jobstate.JobTable

	resultCache    *idempotency.Cache
	restorePending bool
	nextSweepAt    int64
}

// New returns an empty state, which uses config.Policy until SetPolicy is called.
func New(config conf.Config) *State {
	s := &State{Cluster: core.NewCluster(config)}
	s.resultCache = idempotency.NewCache(&s.Log)
	s.InitKeyring(&s.Log)
	s.UploadTable = artifacts.NewUploadTable(&s.Log)
	s.AgentTable = agents.NewAgentTable(s.Cluster, s.UploadTable)
	s.ApplicationTable = appstate.NewApplicationTable(s.AgentTable, &s.Keyring)
	s.JobTable = jobstate.NewJobTable(s.AgentTable)
	s.Register[backupRestored](s)

	s.Hooks = s // promoted from AgentTable and ApplicationTable
	s.EventSinks[sessions.DeliveryPoll] = s.ApplicationTable
	s.JobHooks = s.JobTable
	return s
}

// ApplyEntry applies an entry from the log or a snapshot. After an error the state is unusable.
func (s *State) ApplyEntry(entry []byte) error {
	defer s.DrainDirtySessions() // only a leader delivers events
	return s.ReplayEntry(entry, nil)
}

// ExecuteIdempotent runs command, or returns the cached result of an earlier call with the same non-empty callID.
func (s *State) ExecuteIdempotent(callID string, command func(*State) (string, error)) (string, error) {
	return s.resultCache.ExecuteOnce(callID, func() (string, error) { return command(s) })
}

// BecomeLeader prepares a state that was built from the log to accept commands.
func (s *State) BecomeLeader() {
	s.ResetTimeouts()
	s.RenewHandlePrefix()
	leasesEndAt := s.WaitForEarlierLeases()
	if s.restorePending {
		s.completeRestore(leasesEndAt)
	}
	s.RecordLeaseDuration()
	s.ResetOutputVersions()
	s.ResumeEventDelivery()
}

// ResetTimeouts restarts every timeout from s.Now, so that nothing expires because the manager was paused or not leader.
func (s *State) ResetTimeouts() {
	s.ResetCoreTimeouts()
	s.ResetUploadTimeouts()
	s.ResetMasterTimeouts()
	s.MarkAllJobsDue()
}

// SetSafeMode pauses or resumes scheduling and expiry.
func (s *State) SetSafeMode(enabled bool) {
	if enabled != s.SafeMode {
		s.RecordSafeMode(enabled)
		s.ResetTimeouts()
	}
}

// RunScheduler runs the scheduler and the reconcilers once, and reports whether another call may make progress.
func (s *State) RunScheduler() (hasMore bool) {
	if s.SafeMode {
		return false
	}
	// Reconciling before and after puts a task's end, the next grant and its launch in one commit.
	s.ReconcileDirtyJobs()
	hasMore = s.Scheduler.Run(s.Now)
	hasMore = s.ReconcileDirtyMasters() || hasMore
	return s.ReconcileDirtyJobs() || hasMore
}

// Tick processes timeouts. Call it about ten times per second, followed by RunScheduler.
func (s *State) Tick() {
	if s.SafeMode {
		return
	}
	if s.Now >= s.nextSweepAt {
		s.nextSweepAt = s.Now
		if hasMore := s.ExpireNodes(); !hasMore {
			s.nextSweepAt += min(time.Second, s.Config.Nodes.Expiry/4, s.Config.Sessions.Expiry/4).Milliseconds()
		}
		s.RecordLeaseDuration()
		s.UpdateAgentAvailability()
		s.ExpireUploads()
		s.ExpireSessions()
		s.AdvanceRollingRestart()
	}
	s.ReconcileDueJobs()
	s.SweepMasters()
	s.Scheduler.Tick(s.Now)
}

// CheckInvariants returns up to maxViolations inconsistencies. It visits every request, so it is only for tests and
// explicit operator commands.
func (s *State) CheckInvariants() []string {
	const maxViolations = 100
	violations := []string{}
	reportf := func(format string, args ...any) {
		if len(violations) < maxViolations {
			violations = append(violations, fmt.Sprintf(format, args...))
		}
	}
	s.CheckCoreInvariants(reportf)
	s.CheckAgentInvariants(reportf)
	s.CheckJobInvariants(reportf)
	return violations
}
