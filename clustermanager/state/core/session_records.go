package core

import (
	"strings"

	"corona/clustermanager/state/record"
	"corona/model"
	"corona/sessions"
)

type sessionStarted struct {
	Handle    string           `json:"handle"`
	Serial    uint64           `json:"serial"`
	Info      sessions.Info    `json:"info"`
	Dialect   sessions.Dialect `json:"dialect"`
	StartedAt int64            `json:"at"`
	Admin     bool             `json:"admin,omitempty"`
	Loopback  bool             `json:"loopback,omitempty"`
}

func (*sessionStarted) Kind() record.Kind { return record.KindSessionStarted }

func (r *sessionStarted) CodeFields(c *record.Codec, _ *Cluster) {
	c.CodeJSON(r)
	validateDialect(c, r.Dialect)
	if !r.Info.Priority.IsValid() || r.Info.Pool == "" {
		c.Failf("session has invalid priority %d or pool %.100q", r.Info.Priority, r.Info.Pool)
	}
}

func (r *sessionStarted) Apply(s *Cluster) {
	session := &sessions.Session{
		Info: r.Info, Handle: r.Handle, Serial: r.Serial, Dialect: r.Dialect, StartedAt: r.StartedAt,
		Admin: r.Admin, Loopback: r.Loopback, LastHeartbeatAt: s.Now,
	}
	s.lastSessionSerial = max(s.lastSessionSerial, r.Serial)
	s.Sessions.Add(session)
	s.Scheduler.AddSession(session)
	s.Counters.SessionsStarted++
}

type sessionUpdated struct {
	session *sessions.Session
	info    sessions.Info
	dialect sessions.Dialect
}

func (*sessionUpdated) Kind() record.Kind { return record.KindSessionUpdated }
func (r *sessionUpdated) GetTarget() any  { return r.session }

func (r *sessionUpdated) CodeFields(c *record.Codec, s *Cluster) {
	s.CodeSession(c, &r.session)
	c.CodeJSON(&r.info)
	c.CodeInt(&r.dialect)
	validateDialect(c, r.dialect)
}

func (r *sessionUpdated) Apply(s *Cluster) {
	r.session.Info, r.session.Dialect = r.info, r.dialect
	s.Scheduler.UpdateSession(r.session)
}

type sessionEnded struct {
	session *sessions.Session
	status  model.SessionStatus
	reason  string
}

func (*sessionEnded) Kind() record.Kind { return record.KindSessionEnded }
func (r *sessionEnded) GetTarget() any  { return r.session }

func (r *sessionEnded) CodeFields(c *record.Codec, s *Cluster) {
	s.CodeSession(c, &r.session)
	c.CodeInt(&r.status)
	c.CodeString(&r.reason)
	if !r.status.IsTerminal() {
		c.Failf("session status %d is not terminal", r.status)
	}
}

func (r *sessionEnded) Apply(s *Cluster) {
	session := r.session
	for _, usage := range session.Usages {
		s.Counters.GetTypeCounters(usage.Type).Released += int64(usage.Granted.Len)
		for grant := range usage.Granted.All {
			s.Hooks.OnGrantEnding(grant, "")
		}
	}
	s.Hooks.OnSessionEnded(session, r.status, r.reason)
	s.Sessions.EndSession(session, r.status, r.reason, s.Now)
	s.Scheduler.RemoveSession(session)
	s.Counters.SessionsEnded[r.status]++
	// The URL of a job tracker that runs in the client's process contains the handle.
	hasRemoteTracker := session.Dialect.Behavior().Delivery == sessions.DeliveryCallback && session.URL != "" && !strings.Contains(session.URL, session.Handle)
	if r.status == model.SessionTimedOut && hasRemoteTracker {
		s.Counters.RemoteTrackersLost++
	}
	s.MarkSessionDirty(session)
}

type usageReported struct {
	session      *sessions.Session
	resourceType string
	peakBytes    []int64
}

func (*usageReported) Kind() record.Kind { return record.KindUsageReported }
func (r *usageReported) GetTarget() any  { return r.session }
func (r *usageReported) Apply(*Cluster) {
	r.session.GetOrCreateUsage(r.resourceType).PeakBytes = r.peakBytes
}

func (r *usageReported) CodeFields(c *record.Codec, s *Cluster) {
	s.CodeSession(c, &r.session)
	c.CodeString(&r.resourceType)
	c.CodeInts(&r.peakBytes)
}
