package appstate

import (
	"fmt"
	"maps"
	"slices"

	"corona/clustermanager/applications"
	"corona/clustermanager/state/core"
	"corona/internal/auth"
	"corona/model"
	"corona/sessions"
)

func authorizeApplication(principal auth.Principal, handle, user string) error {
	if err := auth.Authorize(principal, auth.ActionUseApplication, auth.Owner{Object: handle, User: user, Session: handle}); err != nil {
		return model.NewAPIError(model.CodeForbidden, "%v", err)
	}
	return nil
}

// getAuthorizedMaster returns the live session handle if principal may use it. For an ended session it returns the
// final report as well as an error.
func (t *ApplicationTable) getAuthorizedMaster(principal auth.Principal, handle string) (masterRef, *applications.Report, error) {
	master := t.findMaster(t.Sessions.Find(handle))
	if master.MasterSession != nil {
		err := authorizeApplication(principal, handle, master.session.User)
		if err == nil && principal.Session != "" && principal.Attempt != master.Attempt {
			err = model.NewAPIError(model.CodeFenced, "attempt %d of application %s was replaced by attempt %d",
				principal.Attempt, handle, master.Attempt)
		}
		return master, nil, err
	}
	for i := range slices.Backward(t.endedReports) {
		if report := &t.endedReports[i]; report.ID == handle {
			if err := authorizeApplication(principal, handle, report.User); err != nil {
				return master, nil, err
			}
			return master, report, model.NewAPIError(model.CodeFenced, "session %s has ended as %s. %.500s", handle, report.Stage, report.Diagnostics)
		}
	}
	return master, nil, model.NewAPIError(model.CodeNotFound, "the container API has no session %.100q", handle)
}

// acceptMasterCall requires principal to be the current master of handle, and records the call as a heartbeat.
func (t *ApplicationTable) acceptMasterCall(principal auth.Principal, handle string) (masterRef, error) {
	master, _, err := t.getAuthorizedMaster(principal, handle)
	switch {
	case err != nil:
		return master, err
	case master.App != nil && principal.Session == "":
		return master, model.NewAPIError(model.CodeForbidden, "%s is an application, and this call requires its master's token", handle)
	case master.App != nil && master.App.FinalStatus != 0:
		return master, model.NewAPIError(model.CodeFenced, "application %s has finished", handle)
	}
	master.session.LastHeartbeatAt = t.Now
	return master, nil
}

// StartMasterSession starts a session for a master that the manager does not launch, and returns its handle.
func (t *ApplicationTable) StartMasterSession(principal auth.Principal, info sessions.Info) (string, error) {
	master, err := t.addMaster(principal, info, &applications.MasterSession{Attempt: 1})
	if err != nil {
		return "", err
	}
	return master.session.Handle, nil
}

func (t *ApplicationTable) addMaster(principal auth.Principal, info sessions.Info, state *applications.MasterSession) (masterRef, error) {
	info.User = principal.User
	session, err := t.StartSession(core.SessionOptions{Info: info, Dialect: sessions.DialectContainerAPI, Admin: principal.Admin})
	if err != nil {
		return masterRef{}, err
	}
	t.refreshAgentSummary()
	state.LiveContainers, state.NodeLogPosition = map[int32]applications.Container{}, t.nodeLog.Position
	master := masterRef{state, session}
	t.AppendAndApply(t, &masterSessionAdded{master})
	return master, nil
}

// RegisterMaster returns the parameters of a master's session. For an application it also stores the address in info.
func (t *ApplicationTable) RegisterMaster(principal auth.Principal, handle string, info sessions.Info) (applications.Registration, error) {
	master, err := t.acceptMasterCall(principal, handle)
	if err == nil && master.App != nil {
		err = t.SetSessionAddress(master.session, info)
	}
	if err != nil {
		return applications.Registration{}, err
	}
	t.refreshAgentSummary()
	if master.App != nil {
		t.setStage(master, applications.StageRunning)
	}
	registration := applications.Registration{
		Session: handle, Pool: master.session.Pool, Attempt: master.Attempt, Expiry: t.Config.Sessions.MasterExpiry,
		MinAllocation: model.Resources{CPUs: 1}, MaxAllocation: t.agentSummary.maxAllocation, NodeCount: t.nodeLog.CountNodes(master.session.Admin),
	}
	if master.session.Admin {
		registration.MaxAllocation = t.agentSummary.maxAdminAllocation
	}
	for _, grantID := range slices.Sorted(maps.Keys(master.LiveContainers)) {
		if master.App != nil && grantID < master.App.MasterRequestID {
			registration.PreviousContainers = append(registration.PreviousContainers, t.refreshContainerStatus(master.LiveContainers[grantID]))
		}
	}
	return registration, nil
}

// Allocate applies the asks, cancellations and releases of request atomically, and returns the session.
func (t *ApplicationTable) Allocate(principal auth.Principal, handle string, responseID int32, request *applications.AllocateRequest,
	lookupRack core.RackLookup) (*sessions.Session, error) {
	master, err := t.acceptMasterCall(principal, handle)
	if err != nil {
		return nil, err
	}
	if responseID != applications.SkipEvents && responseID != master.ResponseID && applications.IncrementResponseID(responseID) != master.ResponseID {
		return nil, fmt.Errorf("responseId is %d, but the last response had %d", responseID, master.ResponseID)
	}
	if err := t.openAsks(master, request.Asks, lookupRack); err != nil {
		return nil, err
	}
	t.cancelAsks(master, request.Cancels)
	t.ReleaseRequests(master.session, slices.DeleteFunc(request.Releases, func(id int32) bool { return !master.hasGrant(id) }))
	if request.Progress != nil && *request.Progress != master.Progress {
		t.AppendAndApplyLazily(t, &progressSet{masterRef: master, value: *request.Progress})
	}
	return master.session, nil
}

func (t *ApplicationTable) openAsks(master masterRef, asks []applications.Ask, lookupRack core.RackLookup) error {
	newAsks, err := master.FilterNewRequests(asks)
	if len(newAsks) == 0 {
		return err
	}
	requestCount := 0
	for i, ask := range newAsks {
		if i == 0 || ask.Constraints != newAsks[i-1].Constraints {
			if err := t.ValidateConstraints(master.session, ask.Constraints); err != nil {
				return fmt.Errorf("ask %d: %w", ask.ID, err)
			}
		}
		requestCount += int(ask.Count)
	}
	requests, requestID := make([]sessions.Ask, 0, requestCount), master.LastRequestID
	for _, ask := range newAsks {
		for range ask.Count {
			requestID++
			requests = append(requests, sessions.Ask{ID: requestID, Hosts: ask.Hosts, Constraints: ask.Constraints})
		}
	}
	if err := t.AddRequests(master.session, requests, lookupRack); err != nil {
		return err
	}
	t.AppendAndApply(t, &asksOpened{master, newAsks})
	return nil
}

func (t *ApplicationTable) cancelAsks(master masterRef, askIDs []int32) {
	if len(askIDs) == 0 {
		return
	}
	cancelled := &asksCancelled{master, slices.Sorted(slices.Values(askIDs))}
	var pendingIDs []int32
	for _, ask := range master.OpenAsks {
		if ask.RemainingCount > 0 && cancelled.hasAsk(ask) {
			for id := ask.FirstRequestID; id < ask.FirstRequestID+ask.Count; id++ {
				if request := master.session.FindRequest(id); request != nil && request.State == sessions.RequestPending {
					pendingIDs = append(pendingIDs, id)
				}
			}
		}
	}
	if len(pendingIDs) > 0 {
		t.ReleaseRequests(master.session, pendingIDs)
		t.AppendAndApply(t, cancelled)
	}
}

// BuildAllocateResponse returns the events after a responseID that Allocate accepted. Without events, the response
// repeats responseID.
func (t *ApplicationTable) BuildAllocateResponse(principal auth.Principal, handle string, responseID int32) (applications.AllocateResponse, error) {
	master, err := t.acceptMasterCall(principal, handle)
	if err != nil {
		return applications.AllocateResponse{}, err
	}
	response := applications.AllocateResponse{
		ResponseID: responseID, NodeCount: t.nodeLog.CountNodes(master.session.Admin),
		Headroom: t.Scheduler.ComputeHeadroom(master.session, model.TypeContainer),
	}
	if responseID == master.ResponseID &&
		(master.UnreadEvents.Len() > 0 || len(t.nodeLog.ListChangesSince(master.NodeLogPosition, master.session.Admin)) > 0) {
		t.AppendAndApply(t, &responseAdvanced{master})
	}
	if responseID != master.ResponseID && responseID != applications.SkipEvents {
		response.ResponseID, response.EventBatch = master.ResponseID, master.LastResponse
	}
	return response, nil
}

// StartApplicationContainer runs spec on grantID as the session's user. If the grant has or had a container, it
// returns that container instead.
func (t *ApplicationTable) StartApplicationContainer(principal auth.Principal, handle string, grantID int32, label string,
	spec *model.ContainerSpec) (applications.Container, error) {
	master, err := t.acceptMasterCall(principal, handle)
	if err != nil {
		return applications.Container{}, err
	}
	if master.hasLiveContainer(grantID) || !master.hasGrant(grantID) {
		if container, found := master.FindContainer(grantID); found {
			return t.refreshContainerStatus(container), nil
		}
		return applications.Container{}, model.NewAPIError(model.CodeGrantEnded, "session %s does not hold grant %d", handle, grantID)
	}
	spec.User, spec.Admin = master.session.User, master.session.Admin
	id := model.ContainerID{Session: handle, Name: applications.FormatContainerName(label, grantID)}
	if err := t.StartContainer(model.LaunchRequest{ID: id, GrantID: grantID, Spec: spec, Env: master.buildEnvironment()}); err != nil {
		return applications.Container{}, err
	}
	status, _ := t.FindContainer(id)
	t.AppendAndApply(t, &containerBound{masterRef: master, value: applications.Container{ContainerStatus: status}})
	return master.LiveContainers[grantID], nil
}

func (t *ApplicationTable) refreshContainerStatus(container applications.Container) applications.Container {
	if status, isLive := t.FindContainer(container.ID); isLive {
		container.ContainerStatus = status
	}
	return container
}

// GetApplicationContainer returns the live or recently ended container on grantID.
func (t *ApplicationTable) GetApplicationContainer(principal auth.Principal, handle string, grantID int32) (applications.Container, error) {
	master, _, err := t.getAuthorizedMaster(principal, handle)
	if err != nil {
		return applications.Container{}, err
	}
	container, found := master.FindContainer(grantID)
	if !found {
		return container, model.NewAPIError(model.CodeNotFound, "session %s has no container on grant %d", handle, grantID)
	}
	return t.refreshContainerStatus(container), nil
}

// FinishMasterSession ends a session with the stage that its master reports. An application's session ends only
// after the master's container exits.
func (t *ApplicationTable) FinishMasterSession(principal auth.Principal, handle string, stage applications.Stage, diagnostics string) error {
	status, isTerminal := stage.ToSessionStatus()
	if !isTerminal {
		return fmt.Errorf("a session finishes as SUCCEEDED, FAILED or KILLED, and not as %s", stage)
	}
	master, report, err := t.getAuthorizedMaster(principal, handle)
	if report != nil && report.Stage == stage || err == nil && master.App != nil && master.App.FinalStatus == status {
		return nil // a retry
	}
	if master, err = t.acceptMasterCall(principal, handle); err != nil {
		return err
	}
	if master.App == nil {
		return t.EndSession(master.session, status, diagnostics)
	}
	t.releaseAllExcept(master, master.isMasterRequest)
	attemptStatus := master.App.AttemptStatus
	attemptStatus.FinalStatus, attemptStatus.Diagnostics = status, core.SanitizeText(diagnostics)
	t.AppendAndApply(t, &attemptStatusSet{masterRef: master, value: attemptStatus})
	return nil
}

// releaseAllExcept cancels all open asks, and releases each grant for which isRetained returns false.
func (t *ApplicationTable) releaseAllExcept(master masterRef, isRetained func(grantID int32) bool) {
	var askIDs, grantIDs []int32
	for _, ask := range master.OpenAsks {
		askIDs = append(askIDs, ask.ID)
	}
	t.cancelAsks(master, askIDs)
	for _, usage := range master.session.Usages {
		for grant := range usage.Granted.All {
			if !isRetained(grant.ID) {
				grantIDs = append(grantIDs, grant.ID)
			}
		}
	}
	t.ReleaseRequests(master.session, grantIDs)
}
