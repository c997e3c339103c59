package applications

import (
	"fmt"

	"corona/model"
	"corona/sessions"
)

// Stage is the lifecycle state of an application. The values are stored, and match the IDL.
type Stage int64

// StageSucceeded, StageFailed and StageKilled are terminal.
const (
	StageWaiting Stage = iota + 1
	StageStarting
	StageRunning
	StageSucceeded
	StageFailed
	StageKilled
)

func (s Stage) String() string {
	if s < StageWaiting || s > StageKilled {
		return fmt.Sprint(int64(s))
	}
	return [...]string{"WAITING", "STARTING", "RUNNING", "SUCCEEDED", "FAILED", "KILLED"}[s-StageWaiting]
}

func (s Stage) ToSessionStatus() (status model.SessionStatus, isTerminal bool) {
	switch s {
	case StageSucceeded:
		return model.SessionSuccessful, true
	case StageFailed:
		return model.SessionFailed, true
	case StageKilled:
		return model.SessionKilled, true
	}
	return model.SessionRunning, false
}

func ConvertStatusToStage(status model.SessionStatus) Stage {
	switch status {
	case model.SessionSuccessful:
		return StageSucceeded
	case model.SessionKilled, model.SessionKilledAborted:
		return StageKilled
	}
	return StageFailed
}

// Application is the state of a session whose master the manager launches.
type Application struct {
	Submission
	AttemptStatus
	Exit *model.ExitStatus `json:"exit,omitempty"` // of the current master
}

type AttemptStatus struct {
	Stage           Stage  `json:"stage"`
	MasterRequestID int32  `json:"request"` // the request for the master's container
	FailureCount    int32  `json:"failures,omitempty"`
	Diagnostics     string `json:"diagnostics,omitempty"`
	// FinalStatus is set once the master has finished. The session ends with it when the master exits.
	FinalStatus model.SessionStatus `json:"outcome,omitempty"`
}

// FormatMasterName returns the name of an attempt's master container. It has no dot, so it cannot collide with a result
// of FormatContainerName.
func FormatMasterName(attempt int32) string { return fmt.Sprint("master-", attempt) }

// BeginNextAttempt resets the previous master's asks and responses. It keeps the containers and their unread end
// events.
func (s *MasterSession) BeginNextAttempt() {
	s.LastRequestID++
	s.Attempt++
	s.App.Stage, s.App.MasterRequestID, s.App.Exit = StageWaiting, s.LastRequestID, nil
	s.AskIDs, s.OpenAsks, s.ClosedAskCount, s.Progress = nil, nil, 0, 0
	s.UnreadEvents, s.LastResponse, s.ResponseID = EventBatch{Ended: s.UnreadEvents.Ended}, EventBatch{}, 0
}

// Report describes an application, or a session with an unmanaged master.
type Report struct {
	sessions.Info
	ID            string          `json:"id"`
	Serial        uint64          `json:"serial"`
	Stage         Stage           `json:"stage"`
	Attempt       int32           `json:"attempt"`
	Progress      float64         `json:"progress,omitempty"`
	Diagnostics   string          `json:"diagnostics,omitempty"`
	Master        string          `json:"master,omitempty"` // name of the master's container
	Used          model.Resources `json:"-"`
	PendingReason string          `json:"-"` // why the master's request is not granted
	SubmittedAt   int64           `json:"submitted_at"`
	EndedAt       int64           `json:"ended_at,omitempty"`
}

func (s *MasterSession) BuildReport(session *sessions.Session) Report {
	report := Report{
		Info: session.Info, ID: session.Handle, Serial: session.Serial, SubmittedAt: session.StartedAt,
		Stage: StageRunning, Attempt: s.Attempt, Progress: s.Progress,
	}
	if app := s.App; app != nil {
		report.Stage, report.Diagnostics, report.Master = app.Stage, app.Diagnostics, FormatMasterName(s.Attempt)
	}
	return report
}
