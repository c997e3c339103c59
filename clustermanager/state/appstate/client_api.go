package appstate

import (
	"cmp"
	"slices"

	"corona/clustermanager/applications"
	"corona/clustermanager/state/core"
	"corona/internal/auth"
	"corona/model"
	"corona/sessions"
)

// SubmitApplication starts a session whose master the manager launches, and returns its handle.
func (t *ApplicationTable) SubmitApplication(principal auth.Principal, info sessions.Info, submission applications.Submission) (string, error) {
	submission.Master.User, submission.Master.Admin = principal.User, principal.Admin
	if err := cmp.Or(core.ValidateResources(submission.Size), core.ValidateLabels(submission.Labels), t.CheckSpec(submission.Master)); err != nil {
		return "", err
	}
	master, err := t.addMaster(principal, info, &applications.MasterSession{App: &applications.Application{Submission: submission}})
	if err != nil {
		return "", err
	}
	t.startAttempt(master)
	return master.session.Handle, nil
}

// GetApplicationReport returns the report of a live or recently ended master session.
func (t *ApplicationTable) GetApplicationReport(principal auth.Principal, handle string) (applications.Report, error) {
	master, finalReport, err := t.getAuthorizedMaster(principal, handle)
	if finalReport != nil {
		return *finalReport, nil
	} else if err != nil {
		return applications.Report{}, err
	}
	report := master.BuildReport(master.session)
	for _, usage := range master.session.Usages {
		for grant := range usage.Granted.All {
			report.Used.Add(grant.Size(), 1)
		}
	}
	if report.Stage == applications.StageWaiting {
		if reasons := t.ExplainPendingRequests(master.session); len(reasons) > 0 {
			report.PendingReason = reasons[0].Text
		}
	}
	return report, nil
}

// ListApplicationReports returns the reports that principal may read, unsorted and without Used and PendingReason.
func (t *ApplicationTable) ListApplicationReports(principal auth.Principal) []applications.Report {
	reports := slices.Clone(t.endedReports)
	for session, state := range t.masters {
		reports = append(reports, state.BuildReport(session))
	}
	return slices.DeleteFunc(reports, func(report applications.Report) bool {
		return auth.Authorize(principal, auth.ActionUseApplication, auth.Owner{User: report.User, Session: report.ID}) != nil
	})
}

// KillApplication ends a master session immediately. It succeeds if the session has already ended.
func (t *ApplicationTable) KillApplication(principal auth.Principal, handle string) error {
	switch master, finalReport, err := t.getAuthorizedMaster(principal, handle); {
	case finalReport != nil:
		return nil
	case err != nil:
		return err
	case master.App != nil && master.App.FinalStatus != 0:
		return t.EndSession(master.session, master.App.FinalStatus, master.App.Diagnostics)
	default:
		return t.EndSession(master.session, model.SessionKilled, "killed by "+principal.User)
	}
}
