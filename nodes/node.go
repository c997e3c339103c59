package nodes

import (
	"math"

	"corona/model"
)

// Spec contains the identity, resources and attributes that a node registers with.
type Spec struct {
	model.NodeIdentity
	CPUs      int
	MemoryMB  int64 // zero if not reported, which disables memory accounting
	Named     []model.NamedResource
	Labels    []string
	Agent     bool // registered with a token, so calls on the Corona port cannot modify it
	AdminOnly bool // accepts only sessions with Admin set
}

// RestartState is a node's phase in a rolling restart.
type RestartState uint8

// The RestartState values, which are persisted.
const (
	RestartNone RestartState = iota
	RestartQueued
	RestartNow // the next heartbeat response requests the restart
)

// Node is a task tracker or an agent.
type Node struct {
	Spec
	ID        uint32
	HostEntry *Host
	JoinedAt  int64
	Offers    []*Offer

	Allocated model.Resources // memory and named resources, across types
	Stopping  model.Resources // released, but still used by terminating processes

	Draining bool
	Restart  RestartState
	Excluded bool // rejected by Table.IsHostAllowed

	// The remaining fields are not replicated.
	UnderResourcePressure bool   // reported free memory or disk is below the configured reserve
	UnavailableReason     string // non-empty while an agent must not receive new grants
	Problem               string // the agent's error message while UnavailableReason is "unhealthy"
	ConflictingAddress    string // the last other address that used this node's name
	HeartbeatState        HeartbeatState
}

// GetProblem returns Problem for an unhealthy node that reported one, and otherwise UnavailableReason.
func (n *Node) GetProblem() string {
	if n.UnavailableReason == "unhealthy" && n.Problem != "" {
		return n.Problem
	}
	return n.UnavailableReason
}

// FindOffer returns the node's offer of resourceType, or nil.
func (n *Node) FindOffer(resourceType string) *Offer {
	for _, offer := range n.Offers {
		if offer.Type == resourceType {
			return offer
		}
	}
	return nil
}

// Endpoint is the address and service of a grant. It is immutable, so it remains valid after its node is removed.
type Endpoint struct {
	Identity model.NodeIdentity
	Type     string
	AppInfo  string
}

// Offer is a node's slots of one type.
type Offer struct {
	*Endpoint
	Node *Node
	// Copied from Node to avoid a cache miss on each grant.
	NodeID    uint32
	HostEntry *Host

	Slots         int64
	UsedSlots     int64
	GrantCount    int
	Overcommitted bool // Slots was lowered below UsedSlots, and the excess is not yet released
	Faults        FaultCounters
}

// FaultCounters counts the failures that sessions reported for an offer.
type FaultCounters struct {
	FailedConnections int
	FailedTasks       int
	BlacklistReason   string // the reason; empty if not blacklisted
}

// unlimitedMemoryMB is the memory capacity of a node whose MemoryMB is zero.
const unlimitedMemoryMB = math.MaxInt32

// Capacity returns the offer's slots and the node's total memory and named resources.
func (o *Offer) Capacity() model.Resources {
	capacity := model.Resources{CPUs: o.Slots, MemoryMB: o.Node.MemoryMB, Named: o.Node.Named}
	if capacity.MemoryMB == 0 {
		capacity.MemoryMB = unlimitedMemoryMB
	}
	return capacity
}

// Available returns Capacity minus the allocated resources.
func (o *Offer) Available() model.Resources {
	free := o.Capacity()
	free.Add(&o.Node.Allocated, -1)
	free.CPUs = o.Slots - o.UsedSlots
	if o.Node.MemoryMB == 0 {
		free.MemoryMB = unlimitedMemoryMB
	}
	return free
}

// AddAllocation adds (sign 1) or subtracts (sign -1) one grant of size.
func (o *Offer) AddAllocation(size *model.Resources, sign int64) {
	o.UsedSlots += size.CPUs * sign
	o.GrantCount += int(sign)
	if !size.HasOnlyCPUs() {
		o.Node.Allocated.Add(&model.Resources{MemoryMB: size.MemoryMB, Named: size.Named}, sign)
	}
	o.Overcommitted = o.Overcommitted && (sign > 0 || o.UsedSlots > o.Slots)
}

// GetUnschedulableReason returns a short reason why the offer accepts no new grants, or "" if it accepts them.
func (o *Offer) GetUnschedulableReason() string {
	switch node := o.Node; {
	case node.Excluded:
		return "excluded"
	case node.Draining:
		return "draining"
	case o.Faults.BlacklistReason != "":
		return "blacklisted"
	case node.UnderResourcePressure:
		return "short of memory or disk"
	}
	return o.Node.UnavailableReason
}
