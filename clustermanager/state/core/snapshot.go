package core

import (
	"cmp"
	"slices"

	"corona/clustermanager/state/record"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// WriteSettings writes the snapshot records of the policy, safe mode, handle generator and restart batch size.
func (s *Cluster) WriteSettings(w *record.EntryWriter) {
	if s.hasPolicy {
		w.AddRecord(s, &policySet{*s.Policy})
	}
	w.AddRecord(s, &safeModeSet{s.SafeMode})
	w.AddRecord(s, &s.handles)
	w.AddRecord(s, &restartBatchSet{s.restartBatchSize})
	if s.longestLeaseMs > 0 {
		w.AddRecord(s, &longestLeaseSet{s.longestLeaseMs})
	}
}

func (s *Cluster) WriteSessionHistory(w *record.EntryWriter) {
	w.AddRecord(s, &historyRestored{s.lastSessionSerial, s.Sessions.History.Sessions})
}

func (s *Cluster) WriteNodes(w *record.EntryWriter) {
	// Reusing these records avoids an allocation per item.
	var hostRecord hostDefined
	var nodeRecord nodeJoined
	var offerRecord offerSet
	for host := range s.Nodes.Hosts.All() {
		hostRecord = hostDefined{host.ID, host.Name, host.RackName()}
		w.AddRecord(s, &hostRecord)
	}
	for node := range s.Nodes.All() {
		nodeRecord = nodeJoined{node.ID, node.HostEntry.ID, node.Spec, node.JoinedAt}
		w.AddRecord(s, &nodeRecord)
		for _, offer := range node.Offers {
			offerRecord = offerSet{node, nodes.Service{Type: offer.Type, AppInfo: offer.AppInfo}, offer.Slots, offer.Overcommitted}
			w.AddRecord(s, &offerRecord)
			if offer.Faults != (nodes.FaultCounters{}) {
				w.AddRecord(s, &faultCountersSet{offer, offer.Faults})
			}
		}
		if node.Draining || node.Restart != nodes.RestartNone {
			w.AddRecord(s, &nodeFlagsSet{node, node.Draining, node.Restart})
		}
	}
}

// CaptureSessions returns the snapshot section of the live sessions. writeExtension appends another component's
// records to each session's entry.
func (s *Cluster) CaptureSessions(writeExtension func(*record.Codec, *sessions.Session)) record.Section {
	return record.NewIncrementalSection(s.Sessions.ListBySerial(), func(session *sessions.Session) []byte {
		encoder := record.Codec{Bytes: make([]byte, 0, 512+24*session.RequestCount())}
		s.writeSession(&encoder, session)
		writeExtension(&encoder, session)
		return encoder.Bytes
	})
}

func (s *Cluster) writeSession(c *record.Codec, session *sessions.Session) {
	c.WriteRecord(s, &sessionStarted{session.Handle, session.Serial, session.Info, session.Dialect, session.StartedAt, session.Admin, session.Loopback})
	trailer := sessionRestored{session: session, lastEventSequence: session.Outbox.LastSequence, grantedNodes: session.GrantedNodes}
	trailer.accounting.Revocations = session.Revocations
	for _, usage := range session.Usages {
		trailer.accounting.UsageCounters = append(trailer.accounting.UsageCounters, usage.UsageCounters)
		var listHeads []*sessions.Request
		for shape := range usage.Shapes {
			if head := shape.Pending.First; head != nil {
				listHeads = append(listHeads, head)
			}
		}
		slices.SortFunc(listHeads, func(a, b *sessions.Request) int { return cmp.Compare(a.ID, b.ID) })
		for _, head := range append(listHeads, usage.Granted.First, usage.Revoked.First) {
			for batch := (requestsRestored{cursor: head}); batch.cursor != nil; {
				c.WriteRecord(s, &batch)
			}
		}
	}
	for _, event := range session.Outbox.Events {
		if !event.IsStale() {
			c.WriteRecord(s, &eventRestored{session, event})
		}
	}
	c.WriteRecord(s, &trailer)
}

// requestsRestored occurs only in snapshots, and holds consecutive requests with one shape and state. A session can
// have millions, so CodeFields restores each as it is decoded.
type requestsRestored struct {
	cursor *sessions.Request // the next request to encode
}

func (*requestsRestored) Kind() record.Kind { return record.KindRequestsRestored }
func (*requestsRestored) Apply(*Cluster)    {}

func (r *requestsRestored) CodeFields(c *record.Codec, s *Cluster) {
	var session *sessions.Session
	var shape *sessions.Shape
	var constraints sessions.Constraints
	var mask sessions.LocalityMask
	var state sessions.RequestState
	if !c.Decoding {
		session, shape, state = r.cursor.Session(), r.cursor.Shape, r.cursor.State
		constraints, mask = shape.Constraints, shape.LocalityMask
	}
	s.CodeSession(c, &session)
	codeConstraints(c, &constraints)
	c.CodeInt(&mask)
	c.CodeInt(&state)
	if c.Decoding {
		shape = s.Sessions.GetOrCreateShape(session, &constraints, mask)
	}
	var item restoredRequest
	for hasMore := true; hasMore; c.CodeBool(&hasMore) {
		if c.Decoding {
			item.codeFields(c, s, shape, state)
			item.addToSession(c, s, shape, state)
			continue
		}
		item.id, item.hostIDs, item.sessionAgeMs = r.cursor.ID, r.cursor.Hosts, r.cursor.StateChangedAt-session.StartedAt
		if state == sessions.RequestGranted {
			item.offer, item.locality = r.cursor.Offer, r.cursor.Locality
		}
		item.codeFields(c, s, shape, state)
		r.cursor = r.cursor.Next()
		hasMore = r.cursor != nil && r.cursor.Shape == shape
	}
}

type restoredRequest struct {
	id           int32
	hostIDs      []uint32
	sessionAgeMs int64 // Request.StateChangedAt relative to Session.StartedAt
	offer        *nodes.Offer
	locality     sessions.Locality
}

func (r *restoredRequest) codeFields(c *record.Codec, s *Cluster, shape *sessions.Shape, state sessions.RequestState) {
	c.CodeInt(&r.id)
	c.CodeInt(&r.sessionAgeMs)
	c.CodeList(&r.hostIDs, s.codeHostID)
	if state == sessions.RequestGranted {
		s.codeOfferOfType(c, &r.offer, shape.Type)
		c.CodeInt(&r.locality)
	}
}

func (r *restoredRequest) addToSession(c *record.Codec, s *Cluster, shape *sessions.Shape, state sessions.RequestState) {
	session := shape.Usage.Session
	if session.FindRequest(r.id) != nil {
		c.Failf("session %s has duplicate request ID %d", session.Handle, r.id)
	}
	changedAt := session.StartedAt + r.sessionAgeMs
	request := s.Sessions.AddRequest(shape, r.id, r.hostIDs, changedAt)
	switch state {
	case sessions.RequestGranted:
		s.Sessions.GrantRequest(request, r.offer, r.locality, changedAt)
	case sessions.RequestRevoked:
		s.Sessions.MarkRevoked(request)
	}
}

// eventRestored occurs only in snapshots, and holds an unacknowledged event.
type eventRestored struct {
	session *sessions.Session
	event   sessions.Event
}

func (*eventRestored) Kind() record.Kind { return record.KindEventRestored }
func (r *eventRestored) Apply(*Cluster)  { r.session.Outbox.RestoreEvent(r.event) }

func (r *eventRestored) CodeFields(c *record.Codec, s *Cluster) {
	event := &r.event
	s.CodeSession(c, &r.session)
	c.CodeInt(&event.Sequence)
	c.CodeInt(&event.Kind)
	c.CodeString(&event.Detail)
	switch event.Kind {
	case sessions.EventContainerStarted, sessions.EventContainerEnded:
		if c.Decoding {
			event.End = &model.ContainerEnd{}
		}
		c.CodeString(&event.End.ID.Session)
		c.CodeString(&event.End.ID.Name)
		c.CodeInt(&event.End.Grant)
		c.CodeString(&event.End.Node)
		c.CodeExitStatus(&event.End.Exit)
	case sessions.EventGranted, sessions.EventRevoked:
		var requestID int32
		if c.Decoding {
			event.Endpoint = &nodes.Endpoint{}
		} else {
			requestID = event.Request.ID
		}
		c.CodeInt(&requestID)
		c.CodeInt(&event.GrantedAt)
		c.CodeNodeIdentity(&event.Endpoint.Identity)
		c.CodeString(&event.Endpoint.Type)
		c.CodeString(&event.Endpoint.AppInfo)
		if event.Request = r.session.FindRequest(requestID); event.Request == nil {
			c.Failf("event references unknown request %d of session %s", requestID, r.session.Handle)
		}
	}
}

// sessionRestored occurs only in snapshots. It overwrites the counters that the preceding requestsRestored incremented.
type sessionRestored struct {
	session           *sessions.Session
	lastEventSequence uint64
	grantedNodes      []uint64
	accounting        struct {
		UsageCounters []sessions.UsageCounters `json:"tallies,omitempty"`
		Revocations   []sessions.Revocation    `json:"revocations,omitempty"`
	}
}

func (*sessionRestored) Kind() record.Kind { return record.KindSessionRestored }

func (r *sessionRestored) CodeFields(c *record.Codec, s *Cluster) {
	s.CodeSession(c, &r.session)
	c.CodeInt(&r.lastEventSequence)
	c.CodeInts(&r.grantedNodes)
	c.CodeJSON(&r.accounting)
}

func (r *sessionRestored) Apply(*Cluster) {
	session := r.session
	session.Outbox.LastSequence, session.GrantedNodes, session.Revocations = r.lastEventSequence, r.grantedNodes, r.accounting.Revocations
	var usages []*sessions.TypeUsage
	for _, counters := range r.accounting.UsageCounters {
		usage := session.GetOrCreateUsage(counters.Type)
		usage.UsageCounters, usages = counters, append(usages, usage)
	}
	session.Usages = usages
}

// historyRestored occurs only in snapshots.
type historyRestored struct {
	LastSerial    uint64                   `json:"serial"`
	EndedSessions []*sessions.EndedSession `json:"retired,omitempty"`
}

func (*historyRestored) Kind() record.Kind { return record.KindHistoryRestored }

func (r *historyRestored) CodeFields(c *record.Codec, _ *Cluster) {
	c.CodeJSON(r)
	for _, session := range r.EndedSessions {
		validateDialect(c, session.Dialect)
	}
}

func (r *historyRestored) Apply(s *Cluster) {
	s.lastSessionSerial = r.LastSerial
	for _, session := range r.EndedSessions {
		s.Sessions.History.Add(session)
	}
}
