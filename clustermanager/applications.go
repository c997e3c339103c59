package clustermanager

import (
	"cmp"
	"context"
	"slices"
	"time"

	"corona/clustermanager/applications"
	"corona/clustermanager/state"
	"corona/internal/auth"
	"corona/model"
	"corona/sessions"
)

// buildMasterEnv returns the credentials of an application master. The agent adds the manager's address.
func (m *Manager) buildMasterEnv(session *sessions.Session, attempt int32) []string {
	return []string{
		"CORONA_TOKEN=" + m.secret.SignSessionToken(session.User, session.Handle, attempt),
		"CORONA_CA_PEM=" + string(m.secret.CAPEM()),
	}
}

// RegisterMaster starts a container API session, or attaches an application master to caller.Session.
func (m *Manager) RegisterMaster(caller auth.Principal, info sessions.Info) (applications.Registration, error) {
	return m.executeWithResult(func(s *state.State) (applications.Registration, error) {
		if caller.Session != "" {
			return s.RegisterMaster(caller, caller.Session, info)
		}
		handle, err := s.ExecuteIdempotent(caller.IdempotencyKey(), func(s *state.State) (string, error) {
			if err := authorizeCluster(caller, auth.ActionSubmit); err != nil {
				return "", err
			}
			return s.StartMasterSession(caller, info)
		})
		if err != nil {
			return applications.Registration{}, err
		}
		return s.RegisterMaster(caller, handle, info)
	})
}

// Allocate applies request and waits for up to wait for the events after responseID. request is idempotent, so
// caller.CallID is ignored.
func (m *Manager) Allocate(
	ctx context.Context, caller auth.Principal, handle string, responseID int32, request applications.AllocateRequest, wait time.Duration,
) (applications.AllocateResponse, error) {
	if err := request.Validate(); err != nil {
		return applications.AllocateResponse{}, err
	}
	deadline := time.Now().Add(min(wait, applications.MaxWait, m.config.Sessions.MasterExpiry/2))
	for ; ; request = (applications.AllocateRequest{}) {
		canWait := responseID != applications.SkipEvents && time.Now().Before(deadline)
		response, wakeup, err := m.allocateOnce(caller, handle, responseID, &request, canWait)
		if err != nil || wakeup == nil {
			return response, err
		}
		select {
		case <-wakeup:
		case <-time.After(time.Until(deadline)):
		case <-ctx.Done():
			return response, ctx.Err()
		}
	}
}

// allocateOnce returns a non-nil wakeup if the response is empty and canWait is set.
func (m *Manager) allocateOnce(
	caller auth.Principal, handle string, responseID int32, request *applications.AllocateRequest, canWait bool,
) (response applications.AllocateResponse, wakeup <-chan struct{}, err error) {
	var responseErr error
	err = m.executeWithRacks(auth.Principal{}, func(s *state.State, racks state.RackLookup) error {
		session, err := s.Allocate(caller, handle, responseID, request, racks)
		if err != nil {
			return err
		}
		// Building the response after scheduling lets the asks and their grants share one commit.
		m.loop.afterScheduling = append(m.loop.afterScheduling, func() {
			if response, responseErr = s.BuildAllocateResponse(caller, handle, responseID); responseErr == nil && canWait && response.ResponseID == responseID {
				wakeup = m.loop.watchSession(session)
			}
		})
		return nil
	})
	return response, wakeup, cmp.Or(err, responseErr)
}

// StartApplicationContainer starts a container on grant, or returns the one that was already started on it.
func (m *Manager) StartApplicationContainer(caller auth.Principal, handle string, grant int32, label string, spec *model.ContainerSpec) (started applications.Container, err error) {
	err = m.executeWithoutDedup(func(s *state.State) (err error) {
		started, err = s.StartApplicationContainer(caller, handle, grant, label, spec)
		return err
	})
	return started, err
}

func (m *Manager) GetApplicationContainer(caller auth.Principal, handle string, grant int32) (applications.Container, error) {
	return m.readLinearizable(func(s *state.State) (applications.Container, error) {
		return s.GetApplicationContainer(caller, handle, grant)
	})
}

// StopApplicationContainer stops the container on grant. It is a no-op for a container that has exited.
func (m *Manager) StopApplicationContainer(caller auth.Principal, handle string, grant int32) error {
	return m.executeWithoutDedup(func(s *state.State) error {
		container, err := s.GetApplicationContainer(caller, handle, grant)
		if err == nil {
			s.StopContainer(container.ID)
		}
		return err
	})
}

// FinishMasterSession ends a session with the final stage that its master reports.
func (m *Manager) FinishMasterSession(caller auth.Principal, handle string, stage applications.Stage, diagnostics string) error {
	return m.executeWithoutDedup(func(s *state.State) error { return s.FinishMasterSession(caller, handle, stage, diagnostics) })
}

// SubmitApplication validates submission, starts the application and returns its session handle.
func (m *Manager) SubmitApplication(caller auth.Principal, info sessions.Info, submission applications.Submission) (string, error) {
	if err := authorizeCluster(caller, auth.ActionSubmit); err != nil {
		return "", err
	}
	if err := submission.Validate(); err != nil {
		return "", err
	}
	return m.executeAndCacheResult(caller, func(s *state.State) (string, error) { return s.SubmitApplication(caller, info, submission) })
}

// GetApplicationReport returns the report of an application or of an unmanaged container API session.
func (m *Manager) GetApplicationReport(caller auth.Principal, id string) (applications.Report, error) {
	return m.readLinearizable(func(s *state.State) (applications.Report, error) { return s.GetApplicationReport(caller, id) })
}

// ListApplicationReports returns the reports that caller is authorized to read, newest first.
func (m *Manager) ListApplicationReports(caller auth.Principal) ([]applications.Report, error) {
	reports, err := m.readLinearizable(func(s *state.State) ([]applications.Report, error) { return s.ListApplicationReports(caller), nil })
	slices.SortFunc(reports, func(a, b applications.Report) int { return cmp.Compare(b.Serial, a.Serial) })
	return reports, err
}

// KillApplication ends application id and stops its containers.
func (m *Manager) KillApplication(caller auth.Principal, id string) error {
	return m.executeWithoutDedup(func(s *state.State) error { return s.KillApplication(caller, id) })
}

// ListAgentNodes returns the agent nodes, sorted by name.
func (m *Manager) ListAgentNodes(caller auth.Principal) ([]applications.Node, error) {
	if err := authorizeCluster(caller, auth.ActionUseAgents); err != nil {
		return nil, err
	}
	agentNodes, err := m.readLinearizable(func(s *state.State) ([]applications.Node, error) { return s.ListAgentNodes(caller), nil })
	slices.SortFunc(agentNodes, func(a, b applications.Node) int { return cmp.Compare(a.Name, b.Name) })
	return agentNodes, err
}
