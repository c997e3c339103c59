package core

import (
	"corona/clustermanager/state/record"
	"corona/nodes"
	"corona/sessions"
)

func codeConstraints(c *record.Codec, constraints *sessions.Constraints) {
	if c.Decoding {
		*constraints = sessions.Constraints{} // a Shape may still reference the previous record's slices
	}
	c.CodeString(&constraints.Type)
	c.CodeResources(&constraints.Size)
	c.CodeStrings(&constraints.Exclude)
	c.CodeStrings(&constraints.OnlyHosts)
	c.CodeStrings(&constraints.Labels)
	c.CodeStrings(&constraints.Racks)
	c.CodeInt(&constraints.Priority)
	c.CodeString(&constraints.Gang)
	c.CodeString(&constraints.Tag)
}

// codeNewID codes the ID of a new node or host. IDs are dense slice indexes, so a large one indicates corruption.
func codeNewID(c *record.Codec, id *uint32) {
	c.CodeInt(id)
	if *id >= 2*maxHosts {
		c.Failf("node or host ID %d is out of range: the limit is %d", *id, 2*maxHosts-1)
	}
}

func validateDialect(c *record.Codec, dialect sessions.Dialect) {
	if !dialect.IsValid() {
		c.Failf("unknown session dialect %d", dialect)
	}
}

func (s *Cluster) codeHostID(c *record.Codec, id *uint32) {
	c.CodeInt(id)
	if c.Decoding && s.Nodes.Hosts.GetByID(*id) == nil {
		c.Failf("record references unknown host ID %d", *id)
	}
}

func (s *Cluster) CodeNode(c *record.Codec, node **nodes.Node) {
	if !c.Decoding {
		c.CodeInt(&(*node).ID)
		return
	}
	var id uint32
	c.CodeInt(&id)
	if *node = s.Nodes.GetByID(id); *node == nil {
		c.Failf("record references unknown node ID %d", id)
	}
}

func (s *Cluster) codeOffer(c *record.Codec, offer **nodes.Offer) {
	var resourceType string
	if !c.Decoding {
		resourceType = (*offer).Type
	}
	c.CodeString(&resourceType)
	s.codeOfferOfType(c, offer, resourceType)
}

func (s *Cluster) codeOfferOfType(c *record.Codec, offer **nodes.Offer, resourceType string) {
	if !c.Decoding {
		c.CodeInt(&(*offer).NodeID)
		return
	}
	var nodeID uint32
	c.CodeInt(&nodeID)
	if *offer = s.Scheduler.FindOffer(resourceType, nodeID); *offer == nil {
		c.Failf("record references unknown offer of type %.100q on node ID %d", resourceType, nodeID)
	}
}

func (s *Cluster) CodeSession(c *record.Codec, session **sessions.Session) {
	if !c.Decoding {
		c.CodeInt(&(*session).Serial)
		return
	}
	var serial uint64
	c.CodeInt(&serial)
	if *session = s.Sessions.FindBySerial(serial); *session == nil {
		c.Failf("record references unknown session serial %d", serial)
	}
}

func (s *Cluster) codeRequest(c *record.Codec, request **sessions.Request, expectedState sessions.RequestState) {
	var session *sessions.Session
	var id int32
	if !c.Decoding {
		session, id = (*request).Session(), (*request).ID
	}
	s.CodeSession(c, &session)
	c.CodeInt(&id)
	if !c.Decoding {
		return
	}
	if *request = session.FindRequest(id); *request == nil || (*request).State != expectedState {
		c.Failf("session %s has no request %d in state %d", session.Handle, id, expectedState)
	}
}
