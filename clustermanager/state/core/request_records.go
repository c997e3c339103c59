package core

import (
	"slices"

	"corona/clustermanager/state/record"
	"corona/nodes"
	"corona/sessions"
)

// requestsAdded adds requests that share constraints. It ignores IDs that the session already has.
type requestsAdded struct {
	session     *sessions.Session
	constraints sessions.Constraints
	requests    []addedRequest
}

type addedRequest struct {
	id      int32
	hostIDs []uint32
}

func (*requestsAdded) Kind() record.Kind { return record.KindRequestsAdded }
func (r *requestsAdded) GetTarget() any  { return r.session }

func (r *requestsAdded) CodeFields(c *record.Codec, s *Cluster) {
	s.CodeSession(c, &r.session)
	codeConstraints(c, &r.constraints)
	c.CodeList(&r.requests, func(c *record.Codec, request *addedRequest) {
		c.CodeInt(&request.id)
		c.CodeList(&request.hostIDs, s.codeHostID)
	})
}

func (r *requestsAdded) Apply(s *Cluster) {
	var shapesByMask [4]*sessions.Shape
	var unusedHostIDs []uint32
	counters := s.Counters.GetTypeCounters(r.constraints.Type)
	for _, request := range r.requests {
		if r.session.FindRequest(request.id) != nil {
			unusedHostIDs = append(unusedHostIDs, request.hostIDs...)
			continue
		}
		mask := s.Sessions.ComputeLocalityMask(&r.constraints, request.hostIDs)
		if shapesByMask[mask] == nil {
			shapesByMask[mask] = s.Sessions.GetOrCreateShape(r.session, &r.constraints, mask)
		}
		s.Sessions.AddRequest(shapesByMask[mask], request.id, request.hostIDs, s.Now)
		counters.Requested++
	}
	s.Nodes.Hosts.RemoveUnreferenced(unusedHostIDs)
}

type requestGranted struct {
	request  *sessions.Request
	offer    *nodes.Offer
	locality sessions.Locality
}

func (*requestGranted) Kind() record.Kind { return record.KindRequestGranted }
func (r *requestGranted) GetTarget() any  { return r.request.Session() }

func (r *requestGranted) CodeFields(c *record.Codec, s *Cluster) {
	s.codeRequest(c, &r.request, sessions.RequestPending)
	s.codeOfferOfType(c, &r.offer, r.request.Shape.Type)
	c.CodeInt(&r.locality)
}

func (r *requestGranted) Apply(s *Cluster) {
	s.Sessions.GrantRequest(r.request, r.offer, r.locality, s.Now)
	s.PostEvent(r.request.Session(), sessions.Event{Kind: sessions.EventGranted, Request: r.request, Endpoint: r.offer.Endpoint, GrantedAt: s.Now})
	s.Counters.GetTypeCounters(r.request.Shape.Type).Granted++
}

// revocationDelivery selects how a session is notified of a revocation. The values are stored.
type revocationDelivery uint8

const (
	deliverRevokedEvent  revocationDelivery = iota
	deliverDeadNodeEvent                    // posted by the nodeRemoved record that follows
	deliverNoEvent                          // the grant was never sent, so the request becomes pending again
)

type grantRevoked struct {
	request  *sessions.Request
	cause    sessions.RevocationCause
	delivery revocationDelivery
}

func (*grantRevoked) Kind() record.Kind { return record.KindGrantRevoked }
func (r *grantRevoked) GetTarget() any  { return r.request.Session() }

func (r *grantRevoked) CodeFields(c *record.Codec, s *Cluster) {
	s.codeRequest(c, &r.request, sessions.RequestGranted)
	c.CodeString((*string)(&r.cause.Reason))
	c.CodeString(&r.cause.ForSession)
	c.CodeString(&r.cause.ForPool)
	c.CodeInt(&r.delivery)
}

func (r *grantRevoked) Apply(s *Cluster) {
	request := r.request
	event := sessions.Event{
		Kind: sessions.EventRevoked, Request: request, Endpoint: request.Offer.Endpoint, GrantedAt: request.StateChangedAt,
		Reason: r.cause.Reason, Detail: r.cause.String(),
	}
	s.Hooks.OnGrantEnding(request, r.cause.Reason)
	s.Sessions.RevokeGrant(request, r.cause, r.delivery == deliverNoEvent, s.Now)
	if r.delivery == deliverRevokedEvent {
		s.PostEvent(request.Session(), event)
	}
	s.Counters.GetTypeCounters(event.Endpoint.Type).Revoked++
}

type requestsReleased struct {
	session *sessions.Session
	ids     []int32
}

func (*requestsReleased) Kind() record.Kind  { return record.KindRequestsReleased }
func (r *requestsReleased) GetTarget() any   { return r.session }
func (r *requestsReleased) Apply(s *Cluster) { s.ApplyRelease(r.session, r.ids) }

func (r *requestsReleased) CodeFields(c *record.Codec, s *Cluster) {
	s.CodeSession(c, &r.session)
	c.CodeInts(&r.ids)
}

// ApplyRelease is ReleaseRequests without logging. Call it from Apply, after CopyOnWrite(session).
func (s *Cluster) ApplyRelease(session *sessions.Session, ids []int32) {
	buffer := &s.buffers.prefetched
	defer clear(buffer[:])
	for batch := range slices.Chunk(ids, len(buffer)) {
		for _, request := range s.Sessions.PrefetchRequests(buffer[:0], session, batch) {
			if request.State == sessions.RequestGranted {
				s.Counters.GetTypeCounters(request.Shape.Type).Released++
				s.Hooks.OnGrantEnding(request, "")
			}
			if request.State != sessions.RequestReleased { // ids may contain duplicates
				s.Sessions.ReleaseRequest(request)
			}
		}
	}
}
