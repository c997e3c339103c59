package core

import (
	"fmt"
	"slices"

	"corona/conf"
	"corona/nodes"
	"corona/sessions"
)

// HandleNodeFeedback counts failure reports against task trackers, and blacklists offers that exceed a FaultLimit. A
// session counts once per offer, so it cannot blacklist a node alone. As in Corona, handle need not be a live session.
func (s *Cluster) HandleNodeFeedback(handle string, resourceTypes []string, reports []nodes.FailureReport) {
	reportedNodes := map[string]sessions.NodeSet{}
	if session := s.Sessions.Find(handle); session != nil && !session.Dialect.Behavior().Authenticated {
		if session.ReportedNodes == nil {
			session.ReportedNodes = reportedNodes
		}
		reportedNodes = session.ReportedNodes
	}
	for _, report := range reports {
		node := s.Nodes.Find(report.Node)
		if node == nil || node.Agent {
			continue
		}
		for _, offer := range node.Offers {
			if !slices.Contains(resourceTypes, offer.Type) || reportedNodes[offer.Type].Has(node.ID) {
				continue
			}
			faults := offer.Faults
			countReport := func(reportCount *int, failureCount int, limit conf.FaultLimit, category string) {
				if failureCount <= limit.PerReport {
					return
				}
				reportedNodes[offer.Type] = reportedNodes[offer.Type].WithNode(node.ID)
				*reportCount++
				if *reportCount > limit.Reports && faults.BlacklistReason == "" {
					faults.BlacklistReason = fmt.Sprintf("%d reports of more than %d failed %s", *reportCount, limit.PerReport, category)
				}
			}
			countReport(&faults.FailedConnections, report.FailedConnections, s.Config.Nodes.FailedConnections, "connections")
			countReport(&faults.FailedTasks, report.FailedTasks, s.Config.Nodes.FailedTasks, "tasks")
			s.SetFaults(offer, faults)
		}
	}
}

// SetFaults replaces offer.Faults. The zero value removes the offer from the blacklist.
func (s *Cluster) SetFaults(offer *nodes.Offer, faults nodes.FaultCounters) {
	if faults != offer.Faults {
		s.AppendAndApply(s, &faultCountersSet{offer, faults})
	}
}
