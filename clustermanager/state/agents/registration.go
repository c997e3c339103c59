package agents

import (
	"cmp"
	"fmt"
	"strings"

	"corona/clustermanager/state/core"
	"corona/clustermanager/state/record"
	"corona/model"
	"corona/nodes"
)

func toNodeSpec(registration *model.AgentRegistration) nodes.Spec {
	capacity := &registration.Capacity
	return nodes.Spec{
		NodeIdentity: model.NodeIdentity{Name: registration.Name, Host: registration.Host}, Agent: true,
		CPUs: int(capacity.CPUs), MemoryMB: capacity.MemoryMB, Named: capacity.Named, Labels: registration.Labels, AdminOnly: registration.AdminOnly,
	}
}

func (t *AgentTable) findAgent(identity model.AgentIdentity) *agentEntry {
	if agent := t.agents[t.Nodes.Find(identity.Name)]; agent != nil && agent.AgentIdentity == identity && identity.Instance != "" {
		return agent
	}
	return nil
}

// RegisterAgent adds an agent, or re-registers one that has restarted. ackedSerial is the last command that its
// instance accepted. If the manager has discarded that instance, the error is model.ErrUnknownAgent.
func (t *AgentTable) RegisterAgent(registration model.AgentRegistration, ackedSerial int64, lookupRack core.RackLookup) error {
	if err := cmp.Or(registration.Validate(), core.ValidateResources(registration.Capacity)); err != nil {
		return err
	}
	registration.LimitEnforcement = sanitizeDiagnostics(registration.LimitEnforcement)
	node := t.Nodes.Find(registration.Name)
	previous, lastSerial := t.agents[node], int64(0)
	switch {
	case previous != nil && previous.AgentIdentity == registration.AgentIdentity && ackedSerial <= previous.lastSerial:
		if previous.Host == registration.Host {
			return t.updateRegistration(previous, registration)
		} else if len(previous.containers) > 0 {
			return fmt.Errorf("containers still run on this node as host %s: keep that --host until they have ended", previous.Host)
		}
		lastSerial = previous.lastSerial
	case ackedSerial != 0:
		return model.ErrUnknownAgent
	case node != nil && (previous == nil || previous.DirectoryID != registration.DirectoryID ||
		!strings.EqualFold(previous.Host, registration.Host) && !previous.disconnected):
		return core.RecordAddressConflict(node, model.NodeIdentity{Name: registration.Name, Host: registration.Host})
	}
	node, err := t.RegisterNode(toNodeSpec(&registration), lookupRack)
	if err != nil {
		return err
	}
	t.SetOffer(node, nodes.Service{Type: model.TypeContainer}, registration.Capacity.CPUs)
	t.AppendAndApply(t, &agentRegistered{node, registration, lastSerial})
	return nil
}

func (t *AgentTable) updateRegistration(agent *agentEntry, registration model.AgentRegistration) error {
	var allocated model.Resources
	for _, grant := range t.Sessions.GetGrantsOnNode(agent.node) {
		allocated.Add(grant.Size(), 1)
	}
	if !allocated.CanFitIn(&registration.Capacity) {
		return fmt.Errorf("the node's grants total %v, which is more than the %v that it now offers", allocated, registration.Capacity)
	}
	agent.node.HeartbeatState.LastHeartbeatAt.Store(t.Now)
	t.AppendAndApply(t, &agentRegistered{agent.node, registration, agent.lastSerial})
	return nil
}

// InvalidateAgentInstances clears every agent's Instance, which forces it to stop its containers and register again.
// Until then its containers count as running.
func (t *AgentTable) InvalidateAgentInstances() {
	for agent := range t.iterateAgents {
		registration := agent.AgentRegistration
		registration.Instance = ""
		t.AppendAndApply(t, &agentRegistered{agent.node, registration, agent.lastSerial})
		t.updateAvailability(agent)
	}
}

// GetLimitEnforcement returns a human-readable description of how node enforces limits, or "" for a task tracker.
func (t *AgentTable) GetLimitEnforcement(node *nodes.Node) string {
	if agent := t.agents[node]; agent != nil {
		return agent.LimitEnforcement
	}
	return ""
}

// agentRegistered attaches an agent to node, or updates the registration of the existing one.
type agentRegistered struct {
	node         *nodes.Node
	registration model.AgentRegistration
	lastSerial   int64
}

func (*agentRegistered) Kind() record.Kind { return record.KindAgentRegistered }

func (r *agentRegistered) CodeFields(c *record.Codec, t *AgentTable) {
	t.CodeNode(c, &r.node)
	c.CodeJSON(&r.registration)
	c.CodeInt(&r.lastSerial)
}

func (r *agentRegistered) Apply(t *AgentTable) {
	agent := t.agents[r.node]
	if agent == nil {
		agent = &agentEntry{node: r.node, allocations: map[int64]*allocation{}, containers: map[int64]*containerEntry{}}
		t.agents[r.node] = agent
	}
	t.CopyOnWrite(agent)
	agent.AgentRegistration, agent.lastSerial = r.registration, r.lastSerial
	offer, spec := r.node.FindOffer(model.TypeContainer), toNodeSpec(&r.registration)
	t.Scheduler.RemoveOffer(offer)
	r.node.CPUs, r.node.MemoryMB, r.node.Named = spec.CPUs, spec.MemoryMB, spec.Named
	r.node.Labels, r.node.AdminOnly, offer.Slots = spec.Labels, spec.AdminOnly, r.registration.Capacity.CPUs
	t.Scheduler.AddOffer(offer)
}
