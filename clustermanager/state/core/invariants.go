package core

import (
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// ReportFunc receives an invariant violation as a fmt format and its arguments.
type ReportFunc func(format string, args ...any)

// CheckCoreInvariants recomputes the counters of sessions, nodes and the scheduler from the requests.
func (s *Cluster) CheckCoreInvariants(reportf ReportFunc) {
	sessionGrantCount, nodeGrantCount := s.checkSessions(reportf), 0
	for node := range s.Nodes.All() {
		nodeGrantCount += len(s.Sessions.GetGrantsOnNode(node))
		s.checkNode(node, reportf)
	}
	if sessionGrantCount != nodeGrantCount {
		reportf("the sessions have %d grants, but the nodes have %d", sessionGrantCount, nodeGrantCount)
	}
	s.Scheduler.CheckInvariants(func(violation string) { reportf("%s", violation) })
}

func (s *Cluster) checkSessions(reportf ReportFunc) (grantCount int) {
	totalCount := 0
	for _, session := range s.Sessions.ListBySerial() {
		listedCount := 0
		checkList := func(list *sessions.RequestList, state sessions.RequestState) {
			for request := range list.All {
				listedCount++
				if request.State != state || session.FindRequest(request.ID) != request {
					reportf("request %d of session %s is in the wrong list", request.ID, session.Handle)
				} else if state == sessions.RequestGranted && s.Nodes.GetByID(request.Offer.Node.ID) != request.Offer.Node {
					reportf("request %d of session %s is granted on unregistered node %s", request.ID, session.Handle, request.Offer.Node.Name)
				}
			}
		}
		for _, usage := range session.Usages {
			pendingCount := 0
			for shape := range usage.Shapes {
				checkList(&shape.Pending, sessions.RequestPending)
				pendingCount += shape.Pending.Len
			}
			if pendingCount != usage.PendingCount {
				reportf("session %s counts %d pending requests of type %s, but has %d", session.Handle, usage.PendingCount, usage.Type, pendingCount)
			}
			checkList(&usage.Granted, sessions.RequestGranted)
			checkList(&usage.Revoked, sessions.RequestRevoked)
			grantCount += usage.Granted.Len
		}
		totalCount += listedCount
		if listedCount != session.RequestCount() {
			reportf("session %s has %d requests, but lists %d", session.Handle, session.RequestCount(), listedCount)
		}
	}
	if totalCount != s.Sessions.RequestCount() {
		reportf("the cluster counts %d requests, but the sessions have %d", s.Sessions.RequestCount(), totalCount)
	}
	return grantCount
}

func (s *Cluster) checkNode(node *nodes.Node, reportf ReportFunc) {
	var allocated model.Resources
	for _, offer := range node.Offers {
		var used model.Resources
		grantCount := 0
		for _, grant := range s.Sessions.GetGrantsOnNode(node) {
			if grant.Offer == offer {
				used.Add(grant.Size(), 1)
				grantCount++
			}
		}
		allocated.Add(&used, 1)
		if used.CPUs != offer.UsedSlots || grantCount != offer.GrantCount {
			reportf("node %s counts %d used slots of type %s, but its grants total %d", node.Name, offer.UsedSlots, offer.Type, used.CPUs)
		}
		available := offer.Available()
		if offer.Overcommitted {
			available.CPUs = 0
		}
		if available.HasNegativeAmount() {
			reportf("node %s exceeds its capacity of type %s: %s available", node.Name, offer.Type, available)
		}
	}
	allocated.CPUs = 0 // CPUs are accounted per offer
	if !allocated.Equal(node.Allocated) {
		reportf("node %s counts %s allocated, but its grants total %s", node.Name, node.Allocated, allocated)
	}
}
