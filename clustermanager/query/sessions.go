package query

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"corona/clustermanager/scheduler"
	"corona/clustermanager/state"
	"corona/model"
	"corona/sessions"
)

// Filter values of Query.State for sessions.
const (
	StateRunning = "running" // the default
	StateWaiting = "waiting" // running, with a pending request
	StateEnded   = "ended"
	StateFailed  = "failed" // ended with a status other than SUCCESSFUL
	StateAll     = "all"
)

var SessionStates = []string{StateRunning, StateWaiting, StateEnded, StateFailed, StateAll}

// Session is a running or ended session. Its strings are client-supplied, except Handle, Pool and Status.
type Session struct {
	Handle    string `json:"handle"`
	Name      string `json:"name"`
	User      string `json:"user"`
	Pool      string `json:"pool"`
	Priority  string `json:"priority"`
	Kind      string `json:"kind"` // corona-2013, corona-2011, application or job
	Status    string `json:"status"`
	EndReason string `json:"end_reason,omitempty"`
	URL       string `json:"url,omitempty"`
	NoPreempt bool   `json:"no_preempt"`

	StartedAt int64 `json:"started_at"`
	EndedAt   int64 `json:"ended_at"`
	Deadline  int64 `json:"deadline"`

	RunningCount      int         `json:"running"` // current grant count
	PendingCount      int         `json:"pending"`
	WaitingSince      int64       `json:"waiting_since"` // time of the oldest pending request
	UnackedEventCount int         `json:"unsent"`
	Usages            []TypeUsage `json:"uses"`
}

// TypeUsage holds a session's current and cumulative request counts for one resource type.
type TypeUsage struct {
	Type             string   `json:"type"`
	RunningCount     int      `json:"running"`
	PendingCount     int      `json:"pending"`
	RequestCount     int64    `json:"asked"`
	GrantCount       int64    `json:"granted"`
	RevocationCount  int64    `json:"revoked"`
	Locality         Locality `json:"locality"`
	FirstRequestedAt int64    `json:"first_asked_at"`
	FirstGrantedAt   int64    `json:"first_granted_at"`
	PeakBytes        []int64  `json:"peak_bytes,omitempty"` // memory, instantaneous memory and RSS, as last reported
}

// Locality counts grants by locality level relative to the preferred hosts.
type Locality struct {
	Host         int64 `json:"host"`
	Rack         int64 `json:"rack"`
	OffRack      int64 `json:"elsewhere"`
	NoPreference int64 `json:"no_preference"`
}

// GetUsage returns the session's usage of resourceType, or the zero value if it never requested that type.
func (s *Session) GetUsage(resourceType string) TypeUsage {
	for _, usage := range s.Usages {
		if usage.Type == resourceType {
			return usage
		}
	}
	return TypeUsage{}
}

// IsInState reports whether the session matches state, which is one of SessionStates.
func (s *Session) IsInState(state string) bool {
	switch state {
	case StateAll:
		return true
	case StateWaiting:
		return s.PendingCount > 0
	case StateEnded:
		return s.EndedAt != 0
	case StateFailed:
		return s.EndedAt != 0 && s.Status != model.SessionSuccessful.String()
	default:
		return s.EndedAt == 0
	}
}

var sessionKindNames = [...]string{sessions.DialectCorona2013: "corona-2013", sessions.DialectCorona2011: "corona-2011", sessions.DialectContainerAPI: "application", sessions.DialectJob: "job"}

func newSessionRow(handle string, info *sessions.Info, dialect sessions.Dialect, startedAt int64, usageCount int) Session {
	return Session{
		Handle: handle, Name: info.Name, User: info.User, Pool: info.Pool, Priority: info.Priority.String(),
		Kind: sessionKindNames[dialect], Status: model.SessionRunning.String(),
		URL: info.URL, NoPreempt: info.NoPreempt, StartedAt: startedAt, Deadline: info.Deadline, Usages: make([]TypeUsage, 0, usageCount),
	}
}

func convertUsageCounters(counters *sessions.UsageCounters) TypeUsage {
	byLocality := &counters.GrantsByLocality
	return TypeUsage{
		Type: counters.Type, RequestCount: counters.RequestCount, GrantCount: counters.GrantCount, RevocationCount: counters.RevocationCount,
		Locality:         Locality{byLocality[sessions.LocalityHost], byLocality[sessions.LocalityRack], byLocality[sessions.LocalityAny], byLocality[sessions.LocalityNoPreference]},
		FirstRequestedAt: counters.FirstRequestedAt, FirstGrantedAt: counters.FirstGrantedAt, PeakBytes: counters.PeakBytes,
	}
}

func copyRunningSession(session *sessions.Session) Session {
	row := newSessionRow(session.Handle, &session.Info, session.Dialect, session.StartedAt, len(session.Usages))
	row.UnackedEventCount = len(session.Outbox.Events)
	for _, usage := range session.Usages {
		copied := convertUsageCounters(&usage.UsageCounters)
		copied.RunningCount, copied.PendingCount = usage.Granted.Len, usage.PendingCount
		row.RunningCount, row.PendingCount, row.Usages = row.RunningCount+copied.RunningCount, row.PendingCount+copied.PendingCount, append(row.Usages, copied)
		if usage.PendingCount > 0 {
			since := findOldestPendingTime(usage)
			row.WaitingSince = min(cmp.Or(row.WaitingSince, since), cmp.Or(since, row.WaitingSince))
		}
	}
	return row
}

// findOldestPendingTime returns the time of the oldest pending request, from a sample of about 64 shapes.
func findOldestPendingTime(usage *sessions.TypeUsage) (since int64) {
	remainingShapes := 64
	for shape := range usage.Shapes {
		if first := shape.Pending.First; first != nil {
			since = min(cmp.Or(since, first.StateChangedAt), first.StateChangedAt)
		}
		remainingShapes--
		if remainingShapes <= 0 && since != 0 {
			break
		}
	}
	return since
}

func copyEndedSession(endedSession *sessions.EndedSession) Session {
	row := newSessionRow(endedSession.Handle, &endedSession.Info, endedSession.Dialect, endedSession.StartedAt, len(endedSession.UsageCounters))
	row.Status, row.EndReason, row.EndedAt = endedSession.Status.String(), endedSession.EndReason, endedSession.EndedAt
	for i := range endedSession.UsageCounters {
		row.Usages = append(row.Usages, convertUsageCounters(&endedSession.UsageCounters[i]))
	}
	return row
}

type sessionList struct {
	rows         []Session // running sessions, newest first; then ended sessions, last ended first
	runningCount int
}

func (qs *QueryService) copySessions() (sessionList, error) {
	const sessionsPerBatch = 2048
	type entry struct {
		serial  uint64
		session *sessions.Session
	}
	var entries []entry
	var endedSessions []*sessions.EndedSession
	err := qs.readState(func(s *state.State) {
		entries, endedSessions = make([]entry, 0, s.Sessions.Len()), slices.Clone(s.Sessions.History.Sessions)
		for session := range s.Sessions.All() {
			entries = append(entries, entry{session.Serial, session})
		}
	})
	if err != nil {
		return sessionList{}, err
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(b.serial, a.serial) })
	rows := make([]Session, 0, len(entries)+len(endedSessions))
	err = qs.visitInBatches(entries, sessionsPerBatch, func(_ *state.State, e entry) {
		if !e.session.Ended {
			rows = append(rows, copyRunningSession(e.session))
		}
	})
	runningCount := len(rows)
	for _, ended := range slices.Backward(endedSessions) {
		rows = append(rows, copyEndedSession(ended))
	}
	return sessionList{rows, runningCount}, err
}

var SessionSortOrders = SortOrders[Session]{
	"name":    func(a, b *Session) int { return compareNames(a.Name, b.Name) },
	"user":    newComparator(func(s *Session) string { return s.User }),
	"pool":    newComparator(func(s *Session) string { return s.Pool }),
	"status":  newComparator(func(s *Session) string { return s.Status }),
	"started": newComparator(func(s *Session) int64 { return s.StartedAt }),
	"ended":   newComparator(func(s *Session) int64 { return s.EndedAt }),
	"running": newComparator(func(s *Session) int { return s.RunningCount }),
	"pending": newComparator(func(s *Session) int { return s.PendingCount }),
	"wait":    newComparator(func(s *Session) int64 { return -cmp.Or(s.WaitingSince, 1<<62) }),
}

func (q Query) newSessionFilter() func(*Session) bool {
	matches, texts := q.newSearchMatcher(), make([]string, 0, 4)
	return func(s *Session) bool {
		return s.IsInState(q.State) && q.matchesOwner(s.User, s.Pool) && (q.Type == "" || s.GetUsage(q.Type).RequestCount > 0) &&
			matches(append(texts, s.Handle, s.Name, s.User, s.Pool))
	}
}

// ListSessions lists sessions. By default it returns the running ones, newest first.
func (qs *QueryService) ListSessions(q Query) (Page[Session], error) {
	list, err := qs.sessions.getValue()
	if err = cmp.Or(ValidateChoice("session state", q.State, SessionStates), err); err != nil {
		return Page[Session]{}, err
	}
	return SelectPage(list.rows, q, q.newSessionFilter(), SessionSortOrders)
}

// ListAllSessions returns every session that matches q, in the default order and without pagination.
func (qs *QueryService) ListAllSessions(q Query) ([]*Session, error) {
	list, err := qs.sessions.getValue()
	return filterRows(list.rows, q.newSessionFilter()), err
}

type SessionDetail struct {
	Session
	Job             int64                     `json:"job,omitempty"` // ID of the job that owns the session
	LastHeartbeatAt int64                     `json:"seen_at"`
	PendingReasons  []scheduler.PendingReason `json:"why"`
	Revocations     []sessions.Revocation     `json:"revocations"` // most recent revocations, newest first
}

// GetSession returns the details of a session. name is a handle, a unique handle prefix or "last".
func (qs *QueryService) GetSession(name string) (SessionDetail, error) {
	detail, err := qs.describeSession(name)
	if _, isNotFound := errors.AsType[*NotFoundError](err); !isNotFound {
		return detail, err
	}
	candidates, listErr := qs.ListAllSessions(Query{State: StateAll})
	if listErr != nil {
		return detail, listErr
	}
	if name == "last" && len(candidates) > 0 {
		return qs.describeSession(slices.MaxFunc(candidates, SessionSortOrders["started"]).Handle)
	}
	candidates = slices.DeleteFunc(candidates, func(s *Session) bool { return !strings.HasPrefix(s.Handle, name) })
	switch len(candidates) {
	case 0:
		return detail, err
	case 1:
		return qs.describeSession(candidates[0].Handle)
	}
	return detail, &QueryError{fmt.Sprintf("%d handles start with %q, such as %s and %s: give more of it", len(candidates), name, candidates[0].Handle, candidates[1].Handle)}
}

func (qs *QueryService) describeSession(handle string) (SessionDetail, error) {
	detail := SessionDetail{PendingReasons: []scheduler.PendingReason{}, Revocations: []sessions.Revocation{}}
	err := qs.withSession(handle, func(s *state.State, session *sessions.Session) {
		detail.Session, detail.LastHeartbeatAt, detail.PendingReasons = copyRunningSession(session), session.LastHeartbeatAt, s.ExplainPendingRequests(session)
		detail.Revocations = append(detail.Revocations, session.Revocations...)
		if job := s.Jobs.FindBySession(handle); job != nil {
			detail.Job = job.ID
		}
	}, func(endedSession *sessions.EndedSession) {
		detail.Session, detail.Revocations = copyEndedSession(endedSession), append(detail.Revocations, endedSession.Revocations...)
	})
	slices.Reverse(detail.Revocations)
	if detail.EndedAt != 0 && detail.Kind == sessionKindNames[sessions.DialectJob] {
		detail.Job = qs.findJobIDBySession(handle)
	}
	return detail, err
}

func (qs *QueryService) withSession(handle string, visitRunning func(*state.State, *sessions.Session), visitEnded func(*sessions.EndedSession)) (err error) {
	readErr := qs.readState(func(s *state.State) {
		if session := s.Sessions.Find(handle); session != nil {
			visitRunning(s, session)
		} else if endedSession := s.Sessions.History.Find(handle); endedSession != nil {
			visitEnded(endedSession)
		} else {
			err = &NotFoundError{fmt.Sprintf("session %.100q not found; `corona session list --state all` lists running and retained sessions", handle)}
		}
	})
	return cmp.Or(readErr, err)
}
