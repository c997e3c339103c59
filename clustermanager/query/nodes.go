package query

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"corona/clustermanager/state"
	"corona/conf"
	"corona/model"
	"corona/nodes"
)

// Node states, in ascending precedence: Node.State is the last one that applies.
const (
	NodeHealthy               = "healthy"
	NodeHeartbeatOverdue      = "late"      // no heartbeat for half of the expiry timeout
	NodeUnderResourcePressure = "short"     // free memory or disk is below the reserve
	NodeUnhealthy             = "unhealthy" // the agent reports a host fault, or has stopped polling
	NodeBlacklisted           = "blacklisted"
	NodeDraining              = "draining"
	NodeExcluded              = "excluded"
	NodeUnregistered          = "absent" // drained, and not registered
	NodeLost                  = "lost"   // heartbeat timeout expired
	// NodeSchedulable is only a filter value. It matches the nodes that can accept a grant.
	NodeSchedulable = "free"
)

// NodeStates lists the values of Node.State, in ascending precedence.
var NodeStates = []string{NodeHealthy, NodeHeartbeatOverdue, NodeUnderResourcePressure, NodeUnhealthy, NodeBlacklisted, NodeDraining, NodeExcluded, NodeUnregistered, NodeLost}

// NoRack is the value of Query.Rack that matches nodes without a rack.
const NoRack = "-"

// Node is a task tracker or an agent.
type Node struct {
	Name               string   `json:"name"`
	Host               string   `json:"host"`
	Port               int32    `json:"port"`
	Rack               string   `json:"rack"`
	Kind               string   `json:"kind"` // tracker or agent; empty if unknown
	State              string   `json:"state"`
	Labels             []string `json:"labels,omitempty"`
	Draining           bool     `json:"draining"`
	Reserved           bool     `json:"reserved"`
	RestartState       string   `json:"restart,omitempty"`  // queued or now
	ConflictingAddress string   `json:"conflict,omitempty"` // another address that sent a heartbeat with this name
	Problem            string   `json:"problem,omitempty"`  // cause of NodeUnhealthy

	Capacity   model.Resources `json:"capacity"`
	Allocated  model.Resources `json:"booked"` // CPUs is the sum of the slots of all types
	GrantCount int             `json:"grants"`
	Offers     []Offer         `json:"offers"`

	JoinedAt        int64 `json:"joined_at"`
	LastHeartbeatAt int64 `json:"seen_at"`
	LostAt          int64 `json:"lost_at,omitempty"`

	isHeartbeatOverdue, isUnderResourcePressure bool
}

// Offer is a node's slots of one type.
type Offer struct {
	Type            string `json:"type"`
	Slots           int64  `json:"slots"`
	UsedSlots       int64  `json:"used"`
	BlacklistReason string `json:"blacklisted,omitempty"` // blacklist reason
}

// GetUtilization returns the used fraction of the slots of resourceType. For an empty resourceType, it returns the
// greater of the slot and memory utilizations.
func (n *Node) GetUtilization(resourceType string) float64 {
	var used, slots int64
	for i := range n.Offers {
		if offer := &n.Offers[i]; resourceType == "" || offer.Type == resourceType {
			used, slots = used+offer.UsedSlots, slots+offer.Slots
		}
	}
	if resourceType != "" {
		return ComputeRatio(used, slots)
	}
	return max(ComputeRatio(used, slots), ComputeRatio(n.Allocated.MemoryMB, n.Capacity.MemoryMB))
}

// ComputeRatio returns part/total, capped at 1. It returns 0 if total is not positive.
func ComputeRatio(part, total int64) float64 {
	if total <= 0 {
		return 0
	}
	return min(float64(part)/float64(total), 1)
}

// IsInState reports whether state applies to the node, even if a state of higher precedence is in n.State.
func (n *Node) IsInState(state string) bool { return n.matchesState(state, "") }

func (n *Node) matchesState(state, resourceType string) bool {
	hasOffer := func(predicate func(Offer) bool) bool {
		return slices.ContainsFunc(n.Offers, func(offer Offer) bool { return (resourceType == "" || offer.Type == resourceType) && predicate(offer) })
	}
	switch state {
	case "":
		return resourceType == "" || hasOffer(func(Offer) bool { return true })
	case NodeHeartbeatOverdue:
		return n.isHeartbeatOverdue
	case NodeUnderResourcePressure:
		return n.isUnderResourcePressure
	case NodeUnhealthy:
		return n.Problem != ""
	case NodeDraining:
		return n.Draining
	case NodeBlacklisted:
		return hasOffer(func(offer Offer) bool { return offer.BlacklistReason != "" })
	case NodeSchedulable:
		return !n.isUnderResourcePressure && n.Problem == "" && !n.Draining && n.State != NodeExcluded &&
			hasOffer(func(offer Offer) bool { return offer.BlacklistReason == "" && offer.UsedSlots < offer.Slots })
	default:
		return n.State == state
	}
}

// copyNode returns the row of node. offers is an empty slice whose capacity is reused for Node.Offers.
func (qs *QueryService) copyNode(s *state.State, node *nodes.Node, offers []Offer) Node {
	reservedFor, _ := s.Scheduler.GetReservation(node)
	row := Node{
		Name: node.Name, Host: node.Host, Port: node.Port, Rack: node.HostEntry.RackName(), Kind: formatNodeKind(node.Agent), State: NodeHealthy,
		Labels: node.Labels, Draining: node.Draining, Reserved: reservedFor != nil, ConflictingAddress: node.ConflictingAddress,
		RestartState: [...]string{"", "queued", "now"}[node.Restart],
		Capacity:     model.Resources{CPUs: int64(node.CPUs), MemoryMB: node.MemoryMB, Named: node.Named}, Allocated: node.Allocated,
		JoinedAt: node.JoinedAt, LastHeartbeatAt: node.HeartbeatState.LastHeartbeatAt.Load(), isUnderResourcePressure: node.UnderResourcePressure,
	}
	row.isHeartbeatOverdue = !s.SafeMode && s.Now-row.LastHeartbeatAt > qs.options.Nodes.GetExpiry(node.Agent).Milliseconds()/2
	if !row.isHeartbeatOverdue { // the last report of an overdue node is stale
		row.Problem = node.GetProblem()
	}
	for _, offer := range node.Offers {
		offers = append(offers, Offer{offer.Type, offer.Slots, offer.UsedSlots, offer.Faults.BlacklistReason})
		row.GrantCount += offer.GrantCount
	}
	row.Offers = offers
	isBlacklisted := slices.ContainsFunc(offers, func(offer Offer) bool { return offer.BlacklistReason != "" })
	for i, applies := range [...]bool{true, row.isHeartbeatOverdue, row.isUnderResourcePressure, row.Problem != "", isBlacklisted, node.Draining, node.Excluded} {
		if applies {
			row.State = NodeStates[i]
		}
	}
	return row
}

const nodesPerBatch = 8192

func (qs *QueryService) listLiveNodes() (liveNodes []*nodes.Node, hosts conf.HostLists, err error) {
	err = qs.readState(func(s *state.State) {
		liveNodes, hosts = slices.AppendSeq(make([]*nodes.Node, 0, s.Nodes.Len()), s.Nodes.All()), s.Policy.Hosts
	})
	return liveNodes, hosts, err
}

func (qs *QueryService) copyNodes() ([]Node, error) {
	const offersPerNode = 3
	liveNodes, _, err := qs.listLiveNodes()
	if err != nil {
		return nil, err
	}
	// Visit the nodes in table order for cache locality, because the event loop is blocked meanwhile.
	qs.nodeRows, qs.nodeOffers = slices.Grow(qs.nodeRows[:0], len(liveNodes)), slices.Grow(qs.nodeOffers[:0], offersPerNode*len(liveNodes))
	sortedIndices, rows, offers := qs.nodeOrder.getSortedIndices(liveNodes), qs.nodeRows[:len(liveNodes)], qs.nodeOffers
	clear(rows)
	err = qs.visitInBatches(liveNodes, nodesPerBatch, func(s *state.State, node *nodes.Node) {
		if offerOffset := offersPerNode * sortedIndices[0]; s.Nodes.GetByID(node.ID) == node {
			rows[sortedIndices[0]] = qs.copyNode(s, node, offers[offerOffset:offerOffset:offerOffset+offersPerNode])
		}
		sortedIndices = sortedIndices[1:]
	})
	absent, absentErr := qs.listAbsentNodes()
	qs.nodeRows = mergeAbsentNodes(slices.DeleteFunc(rows, func(row Node) bool { return row.State == "" }), absent)
	return qs.nodeRows, cmp.Or(err, absentErr)
}

// warmNodeCache builds a large cluster's node list in advance, to hide allocation and sorting from the first reader.
func (qs *QueryService) warmNodeCache(nodeCount int) {
	const minNodeCount = 20_000
	qs.nodes.mu.Lock()
	defer qs.nodes.mu.Unlock()
	if nodeCount > max(cap(qs.nodeRows), minNodeCount) {
		_, _ = qs.nodes.rebuildIfStale() // fails only during shutdown
	}
}

// nodeOrderCache caches the name order of the nodes until the node set changes.
type nodeOrderCache struct {
	nodes         []*nodes.Node
	sortedIndices []int
}

// getSortedIndices returns the index of each node in name order.
func (n *nodeOrderCache) getSortedIndices(liveNodes []*nodes.Node) []int {
	if slices.Equal(liveNodes, n.nodes) {
		return n.sortedIndices
	}
	type entry struct {
		name  string
		index int
	}
	entries := make([]entry, len(liveNodes))
	for i, node := range liveNodes {
		entries[i] = entry{node.Name, i}
	}
	slices.SortFunc(entries, func(a, b entry) int { return compareNames(a.name, b.name) })
	n.nodes, n.sortedIndices = liveNodes, make([]int, len(liveNodes))
	for index, e := range entries {
		n.sortedIndices[e.index] = index
	}
	return n.sortedIndices
}

// NewNodeSortOrders returns the node comparators. The key "use" compares the utilization of resourceType.
func NewNodeSortOrders(resourceType string) SortOrders[Node] {
	return SortOrders[Node]{
		"name":   func(a, b *Node) int { return compareNames(a.Name, b.Name) },
		"rack":   func(a, b *Node) int { return compareNames(a.Rack, b.Rack) },
		"state":  newComparator(func(n *Node) int { return slices.Index(NodeStates, n.State) }),
		"use":    newComparator(func(n *Node) float64 { return n.GetUtilization(resourceType) }),
		"grants": newComparator(func(n *Node) int { return n.GrantCount }),
		"memory": newComparator(func(n *Node) int64 { return n.Allocated.MemoryMB }),
		"seen":   newComparator(func(n *Node) int64 { return n.LastHeartbeatAt }),
	}
}

// withNodeRows calls read with all node rows and the filter of q. read must not retain the rows.
func (qs *QueryService) withNodeRows(q Query, read func(rows []Node, filter func(*Node) bool)) error {
	if err := ValidateChoice("node state", q.State, slices.Concat(NodeStates, []string{NodeSchedulable})); err != nil {
		return err
	}
	return qs.nodes.withValue(func(rows []Node) { read(rows, q.newNodeFilter()) })
}

func (q Query) newNodeFilter() func(*Node) bool {
	matches := q.newSearchMatcher()
	var texts []string
	return func(n *Node) bool {
		if q.Rack != "" && q.Rack != cmp.Or(n.Rack, NoRack) || !n.matchesState(q.State, q.Type) || !n.matchesState("", q.Type) {
			return false
		}
		if q.Search == "" {
			return true
		}
		texts = append(append(texts[:0], n.Name, n.Host, n.Rack, n.Kind), n.Labels...)
		return matches(texts)
	}
}

// ListNodes lists nodes. The default order is by name.
func (qs *QueryService) ListNodes(q Query) (page Page[Node], err error) {
	listErr := qs.withNodeRows(q, func(rows []Node, filter func(*Node) bool) {
		page, err = SelectPage(rows, q, filter, NewNodeSortOrders(q.Type))
		for i := range page.Items {
			page.Items[i].Offers = slices.Clone(page.Items[i].Offers)
		}
	})
	return page, cmp.Or(listErr, err)
}

// Rack aggregates the live nodes of one rack that match a query.
type Rack struct {
	Name           string  `json:"name"` // NoRack for nodes without a rack
	NodeCount      int     `json:"nodes"`
	UnhealthyCount int     `json:"unhealthy"`
	Utilization    float64 `json:"use"` // mean node utilization, from 0 to 1
}

// ListRacks lists the racks of the nodes that the query selects, by name.
func (qs *QueryService) ListRacks(q Query) (Page[Rack], error) {
	var racks []Rack
	if err := qs.withNodeRows(q, func(rows []Node, filter func(*Node) bool) { racks = aggregateRacks(rows, filter, q.Type) }); err != nil {
		return Page[Rack]{}, err
	}
	q.Sort = "name"
	return SelectPage(racks, q, nil, SortOrders[Rack]{"name": func(a, b *Rack) int { return compareNames(a.Name, b.Name) }})
}

func aggregateRacks(rows []Node, filter func(*Node) bool, resourceType string) (racks []Rack) {
	indexByRack := map[string]int{}
	for i := range rows {
		node := &rows[i]
		if !node.IsLive() || !filter(node) {
			continue
		}
		index, found := indexByRack[node.Rack]
		if !found {
			index, indexByRack[node.Rack] = len(racks), len(racks)
			racks = append(racks, Rack{Name: cmp.Or(node.Rack, NoRack)})
		}
		rack := &racks[index]
		rack.NodeCount++
		rack.Utilization += (node.GetUtilization(resourceType) - rack.Utilization) / float64(rack.NodeCount)
		if node.State != NodeHealthy {
			rack.UnhealthyCount++
		}
	}
	return racks
}

type NodeDetail struct {
	Node
	FreeMemoryMB     int64           `json:"free_memory_mb"` // last reported value, or -1
	FreeDiskGB       int64           `json:"free_disk_gb"`
	Stopping         model.Resources `json:"stopping"`
	AdminOnly        bool            `json:"admin_only"`
	LimitEnforcement string          `json:"limits"` // the agent's limit enforcement mechanism
	Reservation      *Reservation    `json:"reservation,omitempty"`
}

// FormatFreeResources formats the free memory and disk that the node last reported, or returns "" if it reported neither.
func (n *NodeDetail) FormatFreeResources() string {
	var parts []string
	if n.FreeMemoryMB >= 0 {
		parts = append(parts, FormatBytes(n.FreeMemoryMB<<20)+" of memory")
	}
	if n.FreeDiskGB >= 0 {
		parts = append(parts, fmt.Sprint(n.FreeDiskGB, " GiB of disk"))
	}
	return strings.Join(parts, ", ")
}

// Reservation holds resources for a session as they are freed on a node.
type Reservation struct {
	Session string          `json:"session"`
	Type    string          `json:"type"`
	Amount  model.Resources `json:"amount"`
}

// GetNode returns the details of a live or absent node, or a NotFoundError.
func (qs *QueryService) GetNode(name string) (detail NodeDetail, err error) {
	err = qs.withNode(name, func(s *state.State, node *nodes.Node) {
		detail = NodeDetail{
			FreeMemoryMB: node.HeartbeatState.FreeMemoryMB.Load(), FreeDiskGB: node.HeartbeatState.FreeDiskGB.Load(),
			Stopping: node.Stopping, AdminOnly: node.AdminOnly, LimitEnforcement: s.GetLimitEnforcement(node),
			Node: qs.copyNode(s, node, []Offer{}),
		}
		if session, amount := s.Scheduler.GetReservation(node); session != nil {
			detail.Reservation = &Reservation{session.Handle, s.Scheduler.GetReservedType(node), amount}
		}
	}, func(node *nodes.AbsentNode) {
		detail = NodeDetail{Node: copyAbsentNode(node), FreeMemoryMB: model.UnknownAmount, FreeDiskGB: model.UnknownAmount}
	})
	return detail, err
}

func (qs *QueryService) withNode(name string, visitLive func(*state.State, *nodes.Node), visitAbsent func(*nodes.AbsentNode)) (err error) {
	readErr := qs.readState(func(s *state.State) {
		if node := s.Nodes.Find(name); node != nil {
			visitLive(s, node)
		} else if absentNode := s.Nodes.Absent.Find(name); absentNode != nil {
			visitAbsent(absentNode)
		} else {
			err = &NotFoundError{fmt.Sprintf("node %.100q not found; `corona node list` lists the nodes", name)}
		}
	})
	return cmp.Or(readErr, err)
}
