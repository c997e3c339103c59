package query

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"corona/clustermanager/state"
	"corona/nodes"
)

// NodeCounts counts nodes by state. A node may be in several states. Lost and absent nodes are counted only in ByState
// under those two states.
type NodeCounts struct {
	Total      int            `json:"total"`
	ByState    map[string]int `json:"by_state"`
	Restarting int            `json:"restarting"`
	Conflicts  int            `json:"conflicts"`
	Missing    int            `json:"missing"` // included hosts without a registered node
}

// nodeSummary holds the node data for the overview and the metrics. It is cheaper to build than the node list.
type nodeSummary struct {
	NodeCounts
	missingHosts []string
	lostNames    []string      // sorted
	problems     []NodeProblem // sorted by node
}

type NodeProblem struct{ Node, Cause string }

func (qs *QueryService) buildNodeSummary() (nodeSummary, error) {
	liveNodes, hosts, err := qs.listLiveNodes()
	if err != nil {
		return nodeSummary{}, err
	}
	summary, missingHosts := nodeSummary{ByState: map[string]int{}}, nodes.NewHostSet(hosts.Include)
	for _, state := range NodeStates {
		summary.ByState[state] = 0
	}
	var row Node
	err = qs.visitInBatches(liveNodes, nodesPerBatch, func(s *state.State, node *nodes.Node) {
		if s.Nodes.GetByID(node.ID) == node {
			row = qs.copyNode(s, node, row.Offers[:0])
			if row.Problem != "" {
				summary.problems = append(summary.problems, NodeProblem{row.Name, row.Problem})
			}
			summary.addNode(&row)
			if len(missingHosts) > 0 {
				delete(missingHosts, strings.ToLower(row.Host))
			}
		}
	})
	for _, host := range hosts.Exclude {
		delete(missingHosts, host)
	}
	summary.missingHosts, summary.Missing = slices.SortedFunc(maps.Keys(missingHosts), compareNames), len(missingHosts)
	absentNodes, absentErr := qs.listAbsentNodes()
	for _, node := range absentNodes {
		summary.ByState[copyAbsentNode(node).State]++
		if node.LostAt != 0 {
			summary.lostNames = append(summary.lostNames, node.Name)
		}
	}
	slices.SortFunc(summary.lostNames, compareNames)
	slices.SortFunc(summary.problems, func(a, b NodeProblem) int { return compareNames(a.Node, b.Node) })
	return summary, cmp.Or(err, absentErr)
}

func (c *NodeCounts) addNode(node *Node) {
	c.Total++
	for _, state := range NodeStates {
		if node.State == state || node.State != NodeHealthy && node.IsInState(state) {
			c.ByState[state]++
		}
	}
	if node.RestartState != "" {
		c.Restarting++
	}
	if node.ConflictingAddress != "" {
		c.Conflicts++
	}
}

func (qs *QueryService) CountNodes() (NodeCounts, error) {
	summary, err := qs.nodeSummary.getValue()
	return summary.NodeCounts, err
}

// ListNodeProblems returns the unhealthy nodes by name. The caller must not modify the result.
func (qs *QueryService) ListNodeProblems() ([]NodeProblem, error) {
	summary, err := qs.nodeSummary.getValue()
	return summary.problems, err
}

// ListMissingHosts lists the included, non-excluded hosts that have no registered node.
func (qs *QueryService) ListMissingHosts(q Query) (Page[string], error) {
	summary, err := qs.nodeSummary.getValue()
	if err != nil {
		return Page[string]{}, err
	}
	matches := q.newSearchMatcher()
	q.Sort = ""
	return SelectPage(summary.missingHosts, q, func(host *string) bool { return matches([]string{*host}) }, nil)
}
