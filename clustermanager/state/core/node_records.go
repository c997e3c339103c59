package core

import (
	"slices"

	"corona/clustermanager/state/record"
	"corona/nodes"
	"corona/sessions"
)

// hostDefined assigns an ID and a rack to a new host, or changes the rack of an existing one.
type hostDefined struct {
	id         uint32
	name, rack string
}

func (*hostDefined) Kind() record.Kind { return record.KindHostDefined }

func (r *hostDefined) CodeFields(c *record.Codec, _ *Cluster) {
	codeNewID(c, &r.id)
	c.CodeString(&r.name)
	c.CodeString(&r.rack)
}

func (r *hostDefined) Apply(s *Cluster) {
	offers := s.Scheduler.ListOffersOnHost(r.id)
	for _, offer := range offers {
		s.Scheduler.RemoveOffer(offer)
	}
	s.Nodes.Hosts.DefineHost(r.id, r.name, r.rack)
	for _, offer := range offers {
		s.Scheduler.AddOffer(offer)
	}
}

type nodeJoined struct {
	id, hostID uint32
	spec       nodes.Spec
	joinedAt   int64
}

func (*nodeJoined) Kind() record.Kind { return record.KindNodeJoined }

func (r *nodeJoined) CodeFields(c *record.Codec, s *Cluster) {
	codeNewID(c, &r.id)
	s.codeHostID(c, &r.hostID)
	c.CodeNodeIdentity(&r.spec.NodeIdentity)
	c.CodeInt(&r.spec.CPUs)
	c.CodeInt(&r.spec.MemoryMB)
	c.CodeNamedResources(&r.spec.Named)
	c.CodeStrings(&r.spec.Labels)
	c.CodeBool(&r.spec.Agent)
	c.CodeBool(&r.spec.AdminOnly)
	c.CodeInt(&r.joinedAt)
}

func (r *nodeJoined) Apply(s *Cluster) {
	s.Nodes.Add(r.id, r.hostID, r.spec, r.joinedAt)
	s.Counters.NodesJoined++
}

// nodeRemoved follows a grantRevoked for each grant on the node.
type nodeRemoved struct{ node *nodes.Node }

func (*nodeRemoved) Kind() record.Kind                        { return record.KindNodeRemoved }
func (r *nodeRemoved) CodeFields(c *record.Codec, s *Cluster) { s.CodeNode(c, &r.node) }

func (r *nodeRemoved) Apply(s *Cluster) {
	s.Hooks.OnNodeRemoved(r.node)
	for session := range s.Sessions.All() {
		for _, reportedNodes := range session.ReportedNodes {
			reportedNodes.Remove(r.node.ID) // node IDs are reused
		}
		if session.GrantedNodes.Has(r.node.ID) {
			s.CopyOnWrite(session)
			session.GrantedNodes.Remove(r.node.ID)
			if session.Dialect.Behavior().ReportsDeadNodes {
				s.PostEvent(session, sessions.Event{Kind: sessions.EventDeadNode, Detail: r.node.Name})
			}
		}
	}
	for _, offer := range r.node.Offers {
		s.Scheduler.RemoveOffer(offer)
	}
	s.Nodes.Remove(r.node)
}

// nodeFlagsSet stores the fields of a node that operators control.
type nodeFlagsSet struct {
	node         *nodes.Node
	draining     bool
	restartState nodes.RestartState
}

func (*nodeFlagsSet) Kind() record.Kind { return record.KindNodeFlagsSet }

func (r *nodeFlagsSet) CodeFields(c *record.Codec, s *Cluster) {
	s.CodeNode(c, &r.node)
	c.CodeBool(&r.draining)
	c.CodeInt(&r.restartState)
}

func (r *nodeFlagsSet) Apply(s *Cluster) {
	r.node.Draining, r.node.Restart = r.draining, r.restartState
	if r.restartState == nodes.RestartNow {
		r.node.HeartbeatState.InvalidateCache()
	}
	s.Scheduler.UpdateNode(r.node)
}

// offerSet adds an offer, or changes the slot count of an existing one.
type offerSet struct {
	node          *nodes.Node
	service       nodes.Service
	slots         int64
	overcommitted bool
}

func (*offerSet) Kind() record.Kind { return record.KindOfferSet }

func (r *offerSet) CodeFields(c *record.Codec, s *Cluster) {
	s.CodeNode(c, &r.node)
	c.CodeString(&r.service.Type)
	c.CodeString(&r.service.AppInfo)
	c.CodeInt(&r.slots)
	c.CodeBool(&r.overcommitted)
}

func (r *offerSet) Apply(s *Cluster) {
	offer := r.node.FindOffer(r.service.Type)
	if offer == nil {
		offer = &nodes.Offer{Node: r.node, NodeID: r.node.ID, HostEntry: r.node.HostEntry}
		offer.Endpoint = &nodes.Endpoint{Identity: r.node.NodeIdentity, Type: r.service.Type, AppInfo: r.service.AppInfo}
		r.node.Offers = append(r.node.Offers, offer)
	} else {
		s.Scheduler.RemoveOffer(offer)
	}
	offer.Slots, offer.Overcommitted = r.slots, r.overcommitted
	s.Scheduler.AddOffer(offer)
}

// offerRemoved follows a grantRevoked for each grant of the offer.
type offerRemoved struct{ offer *nodes.Offer }

func (*offerRemoved) Kind() record.Kind                        { return record.KindOfferRemoved }
func (r *offerRemoved) CodeFields(c *record.Codec, s *Cluster) { s.codeOffer(c, &r.offer) }

func (r *offerRemoved) Apply(s *Cluster) {
	s.Scheduler.RemoveOffer(r.offer)
	r.offer.Node.Offers = slices.DeleteFunc(r.offer.Node.Offers, func(other *nodes.Offer) bool { return other == r.offer })
}

type faultCountersSet struct {
	offer  *nodes.Offer
	faults nodes.FaultCounters
}

func (*faultCountersSet) Kind() record.Kind { return record.KindFaultCountersSet }

func (r *faultCountersSet) CodeFields(c *record.Codec, s *Cluster) {
	s.codeOffer(c, &r.offer)
	c.CodeInt(&r.faults.FailedConnections)
	c.CodeInt(&r.faults.FailedTasks)
	c.CodeString(&r.faults.BlacklistReason)
}

func (r *faultCountersSet) Apply(s *Cluster) {
	r.offer.Faults = r.faults
	s.Scheduler.UpdateNode(r.offer.Node)
}
