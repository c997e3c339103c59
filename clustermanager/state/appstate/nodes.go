package appstate

import (
	"corona/clustermanager/applications"
	"corona/clustermanager/state/agents"
	"corona/internal/auth"
	"corona/model"
	"corona/nodes"
)

func (t *ApplicationTable) iterateAgentOffers(yield func(*nodes.Offer) bool) {
	for node := range t.Nodes.All() {
		if !node.Agent {
			continue
		}
		if offer := node.FindOffer(model.TypeContainer); offer != nil && !yield(offer) {
			return
		}
	}
}

func isSchedulable(offer *nodes.Offer, admin bool) bool {
	return offer.GetUnschedulableReason() == "" && (admin || !offer.Node.AdminOnly)
}

// agentSummary caches a scan of all agents. It is valid while offerChangeCount matches the scheduler's.
type agentSummary struct {
	offerChangeCount                  int64
	maxAllocation, maxAdminAllocation model.Resources
}

// refreshAgentSummary updates t.agentSummary and t.nodeLog if an offer has changed.
func (t *ApplicationTable) refreshAgentSummary() {
	changeCount := t.Scheduler.GetOfferChangeCount(model.TypeContainer)
	if t.agentSummary == nil || t.agentSummary.offerChangeCount != changeCount {
		t.logNodeChanges()
		t.agentSummary = &agentSummary{changeCount, t.findMaxCapacity(false), t.findMaxCapacity(true)}
	}
}

// logNodeChanges logs the differences between the agents and t.nodeLog.SchedulableNodes, removals first.
func (t *ApplicationTable) logNodeChanges() {
	loggedNodes, unchangedCount := t.nodeLog.SchedulableNodes, 0
	var additions, removals []applications.NodeChange
	for offer := range t.iterateAgentOffers {
		if current := toNodeChange(offer); current == loggedNodes[current.Node] {
			unchangedCount++
		} else if current.Schedulable {
			additions = append(additions, current)
		}
	}
	if unchangedCount < len(loggedNodes) {
		for _, logged := range agents.ListValuesByKey(loggedNodes) {
			if !t.isNodeUnchanged(logged) {
				logged.Schedulable = false
				removals = append(removals, logged)
			}
		}
	}
	if changes := append(removals, additions...); len(changes) > 0 {
		t.AppendAndApply(t, &nodesChanged{changes})
	}
}

func (t *ApplicationTable) isNodeUnchanged(logged applications.NodeChange) bool {
	node := t.Nodes.Find(logged.Node)
	return node != nil && node.FindOffer(model.TypeContainer) != nil && toNodeChange(node.FindOffer(model.TypeContainer)) == logged
}

func toNodeChange(offer *nodes.Offer) applications.NodeChange {
	return applications.NodeChange{Node: offer.Node.Name, Host: offer.Node.Host, Schedulable: isSchedulable(offer, true), AdminOnly: offer.Node.AdminOnly}
}

// findMaxCapacity returns the largest capacity of a schedulable agent, compared by CPUs and then MemoryMB.
func (t *ApplicationTable) findMaxCapacity(admin bool) (largest model.Resources) {
	for offer := range t.iterateAgentOffers {
		capacity := offer.Capacity()
		if isSchedulable(offer, admin) && (capacity.CPUs > largest.CPUs || capacity.CPUs == largest.CPUs && capacity.MemoryMB > largest.MemoryMB) {
			largest = capacity
		}
	}
	return largest
}

// ListAgentNodes returns the agents, unsorted, with Schedulable evaluated for principal.
func (t *ApplicationTable) ListAgentNodes(principal auth.Principal) (agentNodes []applications.Node) {
	if session := t.Sessions.Find(principal.Session); session != nil {
		principal.Admin = session.Admin
	}
	for offer := range t.iterateAgentOffers {
		node, capacity := offer.Node, offer.Capacity()
		agentNodes = append(agentNodes, applications.Node{
			Name: node.Name, Host: node.Host, Rack: node.HostEntry.RackName(), Labels: node.Labels,
			Capacity: capacity, Used: capacity.Minus(offer.Available()), Schedulable: isSchedulable(offer, principal.Admin),
		})
	}
	return agentNodes
}
