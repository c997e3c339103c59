package query

import (
	"slices"

	"corona/clustermanager/state"
	"corona/nodes"
)

// IsLive reports whether the node is registered, that is, neither lost nor absent.
func (n *Node) IsLive() bool { return n.State != NodeLost && n.State != NodeUnregistered }

// copyAbsentNode returns the row of an absent node, which has no capacity or offers.
func copyAbsentNode(node *nodes.AbsentNode) Node {
	row := Node{
		Name: node.Name, Host: node.Host, Port: node.Port, Rack: node.Rack, State: NodeUnregistered, Draining: node.Draining,
		Offers: []Offer{}, JoinedAt: node.JoinedAt, LastHeartbeatAt: node.LastHeartbeatAt, LostAt: node.LostAt,
	}
	if node.JoinedAt != 0 {
		row.Kind = formatNodeKind(node.Agent)
	}
	if node.LostAt != 0 {
		row.State = NodeLost
	}
	return row
}

func formatNodeKind(isAgent bool) string {
	if isAgent {
		return "agent"
	}
	return "tracker"
}

func (qs *QueryService) listAbsentNodes() (absent []*nodes.AbsentNode, err error) {
	err = qs.readState(func(s *state.State) { absent = s.Nodes.Absent.List() })
	return absent, err
}

// mergeAbsentNodes inserts the absent nodes into rows, which are sorted by name. A node that expired after rows were
// copied replaces its row.
func mergeAbsentNodes(rows []Node, absent []*nodes.AbsentNode) []Node {
	slices.SortFunc(absent, func(a, b *nodes.AbsentNode) int { return compareNames(b.Name, a.Name) })
	unmergedCount := len(rows)
	rows = slices.Grow(rows, len(absent))[:len(rows)+len(absent)]
	mergedStart := len(rows)
	for _, node := range absent {
		index, found := slices.BinarySearchFunc(rows[:unmergedCount], node.Name, func(row Node, name string) int { return compareNames(row.Name, name) })
		following := rows[index:unmergedCount]
		if found && following[0].Name == node.Name {
			following = following[1:]
		}
		mergedStart -= len(following) + 1
		copy(rows[mergedStart+1:], following)
		rows[mergedStart], unmergedCount = copyAbsentNode(node), index
	}
	return slices.Delete(rows, unmergedCount, mergedStart)
}
