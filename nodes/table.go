// Package nodes stores the registered and absent nodes, their offers and allocations, and the host and rack tables.
package nodes

import (
	"iter"
	"strings"
	"sync"

	"corona/conf"
	"corona/model"
)

// Table stores the registered and absent nodes. Only FindHeartbeatState is safe for concurrent use.
type Table struct {
	Hosts  HostTable
	Absent AbsentTable

	nodes  slab[Node]
	byName sync.Map // node name to *Node

	includedHosts, excludedHosts map[string]bool
}

func NewTable() *Table {
	return &Table{Hosts: HostTable{hostIDsByName: map[string]uint32{}, racksByName: map[string]*Rack{}}}
}

// Find returns the node with name, or nil.
func (t *Table) Find(name string) *Node {
	found, _ := t.byName.Load(name)
	node, _ := found.(*Node)
	return node
}

// FindHeartbeatState returns the HeartbeatState of the node with name, or nil.
func (t *Table) FindHeartbeatState(name string) *HeartbeatState {
	if node := t.Find(name); node != nil {
		return &node.HeartbeatState
	}
	return nil
}

// GetByID returns the node with id, or nil.
func (t *Table) GetByID(id uint32) *Node { return t.nodes.getItem(id) }

// All yields the nodes in ID order. The caller may remove nodes during iteration.
func (t *Table) All() iter.Seq[*Node] { return t.nodes.iterateItems }

func (t *Table) Len() int { return t.nodes.count }

func (t *Table) NextID() uint32 { return t.nodes.findUnusedID() }

// Add registers a node without offers, and retains hostID.
func (t *Table) Add(id, hostID uint32, spec Spec, joinedAt int64) *Node {
	t.Hosts.RetainHost(hostID)
	node := &Node{Spec: spec, ID: id, HostEntry: t.Hosts.GetByID(hostID), JoinedAt: joinedAt, Excluded: !t.IsHostAllowed(spec.Host)}
	node.HeartbeatState.RecordHeartbeat(&Heartbeat{FreeMemoryMB: model.UnknownAmount, FreeDiskGB: model.UnknownAmount}, joinedAt)
	t.nodes.putItem(id, node)
	t.byName.Store(spec.Name, node)
	return node
}

// Remove unregisters node and releases its host.
func (t *Table) Remove(node *Node) {
	node.HeartbeatState.InvalidateCache()
	t.nodes.removeItem(node.ID)
	t.byName.Delete(node.Name)
	t.Hosts.ReleaseHost(node.HostEntry.ID)
}

// IsHostAllowed reports whether the include and exclude lists allow host.
func (t *Table) IsHostAllowed(host string) bool {
	host = strings.ToLower(host)
	return (len(t.includedHosts) == 0 || t.includedHosts[host]) && !t.excludedHosts[host]
}

// SetHostLists replaces the host lists, and returns the nodes whose Excluded field changed.
func (t *Table) SetHostLists(lists conf.HostLists) (changed []*Node) {
	t.includedHosts, t.excludedHosts = NewHostSet(lists.Include), NewHostSet(lists.Exclude)
	for node := range t.All() {
		if excluded := !t.IsHostAllowed(node.Host); excluded != node.Excluded {
			node.Excluded = excluded
			changed = append(changed, node)
		}
	}
	return changed
}

// NewHostSet returns the names in lower case, or nil if there are none.
func NewHostSet(names []string) map[string]bool {
	if len(names) == 0 {
		return nil
	}
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[strings.ToLower(name)] = true
	}
	return set
}
