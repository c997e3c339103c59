package core

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"corona/clustermanager/scheduler"
	"corona/model"
	"corona/sessions"
)

// SessionOptions describes a new session. Info.User must come from a token if Dialect's behavior is Authenticated.
type SessionOptions struct {
	Handle   string // empty to allocate one
	Info     sessions.Info
	Dialect  sessions.Dialect
	Admin    bool
	Loopback bool
}

// StartSession starts a session. A retry with the same handle and callback address returns the existing session.
func (s *Cluster) StartSession(options SessionOptions) (*sessions.Session, error) {
	handle, info, behavior := options.Handle, options.Info, options.Dialect.Behavior()
	if err := normalizeInfo(&info); err != nil {
		return nil, err
	}
	if existing := s.Sessions.Find(handle); existing != nil {
		if existing.Dialect.Behavior().Delivery == sessions.DeliveryCallback && existing.Host == info.Host && existing.Port == info.Port {
			return existing, nil
		}
		return nil, &model.InvalidSessionError{Message: fmt.Sprintf("session %s is already running at another address", handle)}
	}
	if handle != "" && !s.isValidHandle(handle) {
		return nil, &model.InvalidSessionError{Message: fmt.Sprintf("%.100q is not a handle of this cluster; get one from getNextSessionId", handle)}
	}
	if s.Sessions.Len() >= maxSessions {
		return nil, fmt.Errorf("the cluster has %d sessions, which is the limit", maxSessions)
	}
	var err error
	if info.Pool, err = s.resolvePoolPath(info.Pool, info.User, behavior); err == nil {
		err = s.authorizePoolUser(info.Pool, info.User, behavior.Authenticated)
	}
	if err != nil {
		return nil, newPoolError(behavior, err.Error())
	}
	if handle == "" {
		handle = s.AllocateHandle()
		if behavior.Authenticated {
			// The session can store output on agents that an earlier cluster, or a copied data directory, also used.
			handle = fmt.Sprintf("%s-%08x", handle, uint32(s.Nonce))
		}
	}
	s.AppendAndApply(s, &sessionStarted{handle, s.lastSessionSerial + 1, info, options.Dialect, s.Now, options.Admin, options.Loopback})
	return s.Sessions.Find(handle), nil
}

// normalizeInfo validates info and replaces invalid UTF-8. JSON encoding would otherwise replace it only in the log,
// and followers would diverge from the leader.
func normalizeInfo(info *sessions.Info) error {
	if !info.Priority.IsValid() {
		return fmt.Errorf("%d is not a session priority", info.Priority-model.PriorityVeryLow)
	}
	info.Groups = slices.Clone(info.Groups)
	fields := []*string{&info.Name, &info.User, &info.Pool, &info.URL, &info.Host}
	for i := range info.Groups {
		fields = append(fields, &info.Groups[i])
	}
	for _, field := range fields {
		*field = strings.ToValidUTF8(*field, "\uFFFD")
	}
	return errors.Join(
		validateLength("the session's user, pool or host", maxNameBytes, info.User, info.Pool, info.Host),
		validateLength("the session's name, URL and groups", maxTextBytes, info.Name+info.URL+strings.Join(info.Groups, " ")),
	)
}

// GetSession returns the live session with the given handle, or a *model.InvalidSessionError.
func (s *Cluster) GetSession(handle string) (*sessions.Session, error) {
	if session := s.Sessions.Find(handle); session != nil {
		return session, nil
	}
	if ended := s.Sessions.History.Find(handle); ended != nil {
		message := fmt.Sprintf("session %s has ended as %s", handle, ended.Status)
		if ended.EndReason != "" {
			message += ": " + ended.EndReason
		}
		return nil, &model.InvalidSessionError{Message: message}
	}
	return nil, &model.InvalidSessionError{Message: fmt.Sprintf("there is no session %.100q", handle)}
}

// UpdateSession copies Name, URL, Priority and Deadline from info, and ignores its other fields.
func (s *Cluster) UpdateSession(session *sessions.Session, info sessions.Info) error {
	if err := normalizeInfo(&info); err != nil {
		return err
	}
	updated := session.Info
	updated.Name, updated.URL, updated.Priority, updated.Deadline = info.Name, info.URL, info.Priority, info.Deadline
	s.AppendAndApply(s, &sessionUpdated{session, updated, session.Dialect})
	return nil
}

// SetSessionAddress copies Host, Port and URL from info, and ignores its other fields.
func (s *Cluster) SetSessionAddress(session *sessions.Session, info sessions.Info) error {
	updated := session.Info
	updated.Host, updated.Port, updated.URL = info.Host, info.Port, info.URL
	if err := normalizeInfo(&updated); err != nil {
		return err
	}
	s.AppendAndApply(s, &sessionUpdated{session, updated, session.Dialect})
	return nil
}

// SetDialect records a dialect that was detected after the session started.
func (s *Cluster) SetDialect(session *sessions.Session, dialect sessions.Dialect) {
	if session.Dialect != dialect {
		s.AppendAndApply(s, &sessionUpdated{session, session.Info, dialect})
	}
}

// ReportUsage stores UsageCounters.PeakBytes for each resource type that the session has requested.
func (s *Cluster) ReportUsage(session *sessions.Session, peakBytesByType map[string][]int64) {
	const maxMeasurements = 3
	for _, resourceType := range slices.Sorted(maps.Keys(peakBytesByType)) {
		peakBytes := peakBytesByType[resourceType]
		peakBytes = peakBytes[:min(len(peakBytes), maxMeasurements)]
		i := slices.IndexFunc(session.Usages, func(usage *sessions.TypeUsage) bool { return usage.Type == resourceType })
		if i >= 0 && !slices.Equal(session.Usages[i].PeakBytes, peakBytes) {
			s.AppendAndApplyLazily(s, &usageReported{session, resourceType, slices.Clone(peakBytes)})
		}
	}
}

// EndSession releases the session's requests and moves it to the history. reason is human-readable and may be empty.
// It fails only if status is not terminal.
func (s *Cluster) EndSession(session *sessions.Session, status model.SessionStatus, reason string) error {
	if !status.IsTerminal() {
		return fmt.Errorf("a session cannot end with status %d", status)
	}
	s.AppendAndApply(s, &sessionEnded{session, status, SanitizeText(reason)})
	return nil
}

// ExpireSessions ends the sessions without an EventSink whose last heartbeat is older than Config.Sessions.Expiry.
func (s *Cluster) ExpireSessions() {
	timeout := s.Config.Sessions.Expiry
	var expired []*sessions.Session
	for session := range s.Sessions.All() {
		if session.Dialect.Behavior().ExpiresWithoutHeartbeat && s.Now-session.LastHeartbeatAt > timeout.Milliseconds() && s.findEventSink(session) == nil {
			expired = append(expired, session)
		}
	}
	slices.SortFunc(expired, CompareSerials)
	for _, session := range expired {
		s.AppendAndApply(s, &sessionEnded{session, model.SessionTimedOut, "no heartbeat for " + timeout.Round(time.Millisecond).String()})
		s.EndCommand()
	}
}

func CompareSerials(a, b *sessions.Session) int { return cmp.Compare(a.Serial, b.Serial) }

// ExplainPendingRequests returns the scheduler's reasons for the session's pending requests, or ReasonSafeMode.
func (s *Cluster) ExplainPendingRequests(session *sessions.Session) []scheduler.PendingReason {
	reasons := s.Scheduler.ExplainPendingRequests(session, s.Now)
	for i := range reasons {
		if s.SafeMode {
			reasons[i].Kind, reasons[i].Text = scheduler.ReasonSafeMode, "the manager is in safe mode, and grants nothing; `corona safemode off` ends it"
		}
	}
	return reasons
}
