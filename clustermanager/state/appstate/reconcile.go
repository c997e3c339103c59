package appstate

import (
	"fmt"
	"time"

	"corona/clustermanager/applications"
	"corona/clustermanager/state/core"
	"corona/model"
	"corona/sessions"
)

// masterExitTimeout is how long a master may keep running after FinishMasterSession.
const masterExitTimeout = 10 * time.Second

// reasonGrantUnused is stored in revocation records.
const reasonGrantUnused sessions.RevocationReason = "no container was started on it in time"

func (m masterRef) buildContainerID() model.ContainerID {
	return model.ContainerID{Session: m.session.Handle, Name: applications.FormatMasterName(m.Attempt)}
}

func (t *ApplicationTable) startAttempt(master masterRef) {
	t.releaseAllExcept(master, master.hasLiveContainer)
	t.AppendAndApply(t, &attemptStarted{master})
	constraints := &sessions.Constraints{Type: model.TypeContainer, Size: master.App.Size, Labels: master.App.Labels}
	if err := t.AddRequests(master.session, []sessions.Ask{{ID: master.App.MasterRequestID, Constraints: constraints}}, nil); err != nil {
		_ = t.EndSession(master.session, model.SessionFailed, "the request for its master's resources failed: "+err.Error())
	}
}

func (t *ApplicationTable) setStage(master masterRef, stage applications.Stage) {
	status := master.App.AttemptStatus
	status.Stage = stage
	t.AppendAndApply(t, &attemptStatusSet{masterRef: master, value: status})
}

// ReconcileDirtyMasters reconciles the master sessions that have events, and reports whether it logged a record.
func (t *ApplicationTable) ReconcileDirtyMasters() (changed bool) {
	if len(t.masters) == 0 || t.MasterEnv == nil {
		return false
	}
	recordCount := t.RecordCount()
	for _, session := range t.ListDirtySessions() {
		if master := t.findMaster(session); master.MasterSession != nil {
			t.reconcileMaster(master)
			t.EndCommand()
		}
	}
	return t.RecordCount() != recordCount
}

// reconcileMaster releases revoked grants. For an application, it then launches or retries the master, or ends the session.
func (t *ApplicationTable) reconcileMaster(master masterRef) {
	var revokedIDs []int32
	for _, usage := range master.session.Usages {
		for request := range usage.Revoked.All {
			revokedIDs = append(revokedIDs, request.ID)
		}
	}
	t.ReleaseRequests(master.session, revokedIDs)
	if master.App == nil {
		return
	}
	switch app, request := master.App, master.session.FindRequest(master.App.MasterRequestID); {
	case app.FinalStatus != 0 && (app.Exit != nil || request == nil):
		_ = t.EndSession(master.session, app.FinalStatus, app.Diagnostics)
	case app.Exit != nil && app.Exit.IsSuccess():
		_ = t.EndSession(master.session, model.SessionSuccessful, "")
	case app.Exit != nil:
		t.retryMaster(master, !app.Exit.IsInterrupted(), app.Exit.String())
	case request == nil:
		t.retryMaster(master, false, "its grant was revoked")
	case request.State == sessions.RequestGranted && app.Stage == applications.StageWaiting:
		env := append(master.buildEnvironment(), t.MasterEnv(master.session, master.Attempt)...)
		if err := t.StartContainer(model.LaunchRequest{ID: master.buildContainerID(), GrantID: request.ID, Spec: app.Master, Env: env}); err != nil {
			t.retryMaster(master, true, err.Error())
			return
		}
		master.session.LastHeartbeatAt = t.Now
		t.setStage(master, applications.StageStarting)
	}
}

func (t *ApplicationTable) retryMaster(master masterRef, countsAsFailure bool, cause string) {
	status := master.App.AttemptStatus
	status.Diagnostics = core.SanitizeText(fmt.Sprintf("the master of attempt %d ended: %s", master.Attempt, cause))
	if countsAsFailure {
		status.FailureCount++
	}
	if status.FailureCount >= master.App.MaxAttempts {
		_ = t.EndSession(master.session, model.SessionFailed, status.Diagnostics)
		return
	}
	t.AppendAndApply(t, &attemptStatusSet{masterRef: master, value: status})
	t.startAttempt(master)
}

// ResetMasterTimeouts restarts the expiry period of unused grants from t.Now.
func (t *ApplicationTable) ResetMasterTimeouts() {
	t.timeoutsResetAt, t.lastGrantCutoff, t.agentSummary = t.Now, 0, nil
}

// SweepMasters periodically logs node changes, and expires unused grants and unresponsive masters.
func (t *ApplicationTable) SweepMasters() {
	if len(t.masters) == 0 || t.Now < t.nextSweepAt || t.MasterEnv == nil {
		return
	}
	config := &t.Config.Sessions
	t.nextSweepAt = t.Now + min(time.Second, config.GrantExpiry/4, config.MasterExpiry/4).Milliseconds()
	t.refreshAgentSummary()
	cutoff := t.Now - config.GrantExpiry.Milliseconds()
	canExpireGrants := cutoff >= t.timeoutsResetAt
	for _, session := range t.listSessionsBySerial() {
		master := t.findMaster(session)
		if canExpireGrants {
			t.expireGrants(master, cutoff)
		}
		t.expireMaster(master)
		if !session.Ended {
			t.reconcileMaster(master) // events that were posted in safe mode are not reconciled otherwise
		}
		t.EndCommand()
	}
	if canExpireGrants {
		t.lastGrantCutoff = cutoff
	}
}

func (t *ApplicationTable) expireGrants(master masterRef, cutoff int64) {
	for _, usage := range master.session.Usages {
		for grant := usage.Granted.Last; grant != nil && grant.StateChangedAt > t.lastGrantCutoff; {
			previous := grant.Prev()
			if grant.StateChangedAt <= cutoff && !master.hasLiveContainer(grant.ID) && master.hasGrant(grant.ID) {
				t.RevokeGrant(grant, sessions.RevocationCause{Reason: reasonGrantUnused})
			}
			grant = previous
		}
	}
}

func (t *ApplicationTable) expireMaster(master masterRef) {
	timeout, idleTime := t.Config.Sessions.MasterExpiry, time.Duration(t.Now-master.session.LastHeartbeatAt)*time.Millisecond
	switch app := master.App; {
	case app == nil:
		if idleTime > timeout {
			_ = t.EndSession(master.session, model.SessionTimedOut, fmt.Sprint("no call for ", timeout))
		}
	case app.FinalStatus != 0:
		if idleTime > masterExitTimeout {
			_ = t.EndSession(master.session, app.FinalStatus, app.Diagnostics)
		}
	default:
		if status, _ := t.FindContainer(master.buildContainerID()); status.State != model.ContainerRunning {
			master.session.LastHeartbeatAt = t.Now // the timeout does not run while the master waits for a grant or input files
		} else if idleTime > timeout {
			t.retryMaster(master, true, fmt.Sprint("it made no call for ", timeout))
		}
	}
}
