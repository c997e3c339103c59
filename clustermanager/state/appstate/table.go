// Package appstate is the part of the state machine behind the container API: master sessions, their asks and
// events, and the attempts of applications whose master the manager launches.
package appstate

import (
	"maps"
	"slices"
	"strconv"

	"corona/clustermanager/applications"
	"corona/clustermanager/state/agents"
	"corona/clustermanager/state/core"
	"corona/clustermanager/state/tokens"
	"corona/model"
	"corona/sessions"
)

const maxEndedReports = 1000

type ApplicationTable struct {
	*agents.AgentTable
	// MasterEnv returns the environment variables with which a master connects to the manager. Only a leader sets it.
	MasterEnv func(session *sessions.Session, attempt int32) []string

	keyring      *tokens.Keyring
	masters      map[*sessions.Session]*applications.MasterSession
	endedReports []applications.Report // oldest first
	nodeLog      applications.NodeLog

	// Leader only.
	agentSummary    *agentSummary
	timeoutsResetAt int64
	nextSweepAt     int64
	lastGrantCutoff int64 // grants up to this time have been checked for expiry
}

func NewApplicationTable(agentTable *agents.AgentTable, keyring *tokens.Keyring) *ApplicationTable {
	t := &ApplicationTable{AgentTable: agentTable, keyring: keyring, masters: map[*sessions.Session]*applications.MasterSession{}}
	t.Register[masterSessionAdded](t)
	t.Register[asksOpened](t)
	t.Register[asksCancelled](t)
	t.Register[progressSet](t)
	t.Register[responseAdvanced](t)
	t.Register[containerBound](t)
	t.Register[attemptStarted](t)
	t.Register[attemptStatusSet](t)
	t.Register[nodesChanged](t)
	t.Register[applicationTableRestored](t)
	t.Register[masterListsRestored](t)
	return t
}

// masterRef pairs a session with its container API state. MasterSession is nil for any other session.
type masterRef struct {
	*applications.MasterSession
	session *sessions.Session
}

func (t *ApplicationTable) findMaster(session *sessions.Session) masterRef {
	return masterRef{t.masters[session], session}
}

func (t *ApplicationTable) listSessionsBySerial() []*sessions.Session {
	return slices.SortedFunc(maps.Keys(t.masters), core.CompareSerials)
}

// isMasterRequest reports whether requestID is the request for the master's own container.
func (m masterRef) isMasterRequest(requestID int32) bool {
	return m.App != nil && requestID == m.App.MasterRequestID
}

// hasGrant reports whether grantID is a live grant that the master requested.
func (m masterRef) hasGrant(grantID int32) bool {
	request := m.session.FindRequest(grantID)
	return request != nil && request.State == sessions.RequestGranted && !m.isMasterRequest(grantID)
}

func (m masterRef) hasLiveContainer(grantID int32) bool {
	_, found := m.LiveContainers[grantID]
	return found
}

func (m masterRef) buildEnvironment() []string {
	return []string{"CORONA_APPLICATION_ID=" + m.session.Handle, "CORONA_APPLICATION_ATTEMPT=" + strconv.Itoa(int(m.Attempt))}
}

func (t *ApplicationTable) HasSession(session *sessions.Session) bool {
	return t.masters[session] != nil
}

// HandleEvent implements core.EventSink by adding event to the master's next allocate response.
func (t *ApplicationTable) HandleEvent(session *sessions.Session, event sessions.Event) {
	switch master, request := t.findMaster(session), event.Request; {
	case event.End != nil && master.isMasterRequest(event.End.Grant):
		master.App.Exit = new(event.End.Exit)
	case event.End != nil:
		master.RecordContainerEnd(event.End)
	case request == nil || master.isMasterRequest(request.ID): // reconcileMaster reads the request's state instead
	case event.Kind == sessions.EventGranted:
		master.RecordGrant(applications.Grant{ID: request.ID, Node: &event.Endpoint.Identity, Rack: request.Offer.HostEntry.RackName(), Size: *request.Size()})
	case event.Kind == sessions.EventRevoked:
		revocation := applications.Revocation{Grant: request.ID, Cause: applications.CauseNodeLost, Text: event.Detail}
		switch event.Reason {
		case sessions.ReasonPreempted:
			revocation.Cause = applications.CausePreempted
		case reasonGrantUnused:
			revocation.Cause = applications.CauseExpired
		}
		master.RecordRevocation(revocation)
	}
}

// OnSessionEnded implements core.LifecycleHooks by replacing a master session with its final report.
func (t *ApplicationTable) OnSessionEnded(session *sessions.Session, status model.SessionStatus, reason string) {
	if !t.HasSession(session) {
		return
	}
	report := t.masters[session].BuildReport(session)
	report.Stage, report.Diagnostics, report.EndedAt = applications.ConvertStatusToStage(status), reason, t.Now
	if report.Stage == applications.StageSucceeded {
		report.Progress = 1
	}
	t.endedReports = append(t.endedReports[max(0, len(t.endedReports)+1-maxEndedReports):], report)
	delete(t.masters, session)
	t.keyring.DeleteCurrentAttempt(session.Handle)
	t.UnpinFiles(session.Handle)
}
