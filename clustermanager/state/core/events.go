package core

import (
	"corona/clustermanager/state/record"
	"corona/sessions"
)

// findEventSink returns nil if the events of session go to its outbox.
func (s *Cluster) findEventSink(session *sessions.Session) EventSink {
	if sink := s.EventSinks[session.Dialect.Behavior().Delivery]; sink != nil && sink.HasSession(session) {
		return sink
	}
	return nil
}

// PostEvent delivers event to the session's EventSink or outbox. It is not logged: call it from Apply.
func (s *Cluster) PostEvent(session *sessions.Session, event sessions.Event) {
	if sink := s.findEventSink(session); sink != nil {
		sink.HandleEvent(session, event)
	} else {
		session.Outbox.PostEvent(event)
	}
	s.MarkSessionDirty(session)
}

// MarkSessionDirty adds session to the result of the next DrainDirtySessions.
func (s *Cluster) MarkSessionDirty(session *sessions.Session) {
	if !session.Outbox.Dirty {
		session.Outbox.Dirty, s.dirtySessions = true, append(s.dirtySessions, session)
	}
}

// ListDirtySessions returns the dirty sessions without clearing their flags.
func (s *Cluster) ListDirtySessions() []*sessions.Session { return s.dirtySessions }

// DrainDirtySessions returns the sessions marked dirty since the last call. The next MarkSessionDirty invalidates the slice.
func (s *Cluster) DrainDirtySessions() []*sessions.Session {
	dirtySessions := s.dirtySessions
	s.dirtySessions = s.dirtySessions[:0]
	for _, session := range dirtySessions {
		session.Outbox.Dirty = false
	}
	return dirtySessions
}

// ResumeEventDelivery schedules unacknowledged events for a new leader. All count as sent, because the previous
// leader may have sent any of them.
func (s *Cluster) ResumeEventDelivery() {
	for _, session := range s.Sessions.ListBySerial() {
		session.Outbox.SentSequence = session.Outbox.LastSequence
		if len(session.Outbox.Events) > 0 {
			s.MarkSessionDirty(session)
		}
	}
}

// AcknowledgeEvents deletes the session's events up to and including sequence. It does not require a flush.
func (s *Cluster) AcknowledgeEvents(session *sessions.Session, sequence uint64) {
	s.AppendAndApplyLazily(s, &eventsAcknowledged{session, sequence})
}

type eventsAcknowledged struct {
	session  *sessions.Session
	sequence uint64
}

func (*eventsAcknowledged) Kind() record.Kind { return record.KindEventsAcknowledged }
func (r *eventsAcknowledged) GetTarget() any  { return r.session }
func (r *eventsAcknowledged) Apply(*Cluster)  { r.session.Outbox.AcknowledgeEvents(r.sequence) }

func (r *eventsAcknowledged) CodeFields(c *record.Codec, s *Cluster) {
	s.CodeSession(c, &r.session)
	c.CodeInt(&r.sequence)
}
