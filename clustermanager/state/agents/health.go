package agents

import (
	"cmp"

	"corona/model"
	"corona/nodes"
)

// After a node fault, an agent receives no grants for faultSuspensionMs, so that its health probe can report the
// cause. repeatedFaultCount consecutive launch failures that the probe misses suspend it for repeatedFaultSuspensionMs.
const (
	faultSuspensionMs         = 1000
	repeatedFaultSuspensionMs = 60_000
	repeatedFaultCount        = 5
)

// Values of Node.UnavailableReason, which users see.
const (
	reasonUnreachable = "out of touch"
	reasonUnhealthy   = "unhealthy"
)

// agentHealth is leader-only state.
type agentHealth struct {
	reportedProblem string
	faultCount      int // consecutive
	lastFault       string
	suspendedUntil  int64
}

func (t *AgentTable) SetAgentHealth(identity model.AgentIdentity, health model.AgentHealth) {
	agent := t.findAgent(identity)
	if agent == nil {
		return
	}
	if health.Problem != "" || agent.reportedProblem != "" { // the probe detects this fault, so it also detects the recovery
		agent.agentHealth = agentHealth{reportedProblem: sanitizeDiagnostics(health.Problem)}
	}
	t.RecordFreeResources(agent.node, &nodes.Heartbeat{
		FreeMemoryMB: max(health.FreeMemoryMB, model.UnknownAmount), FreeDiskGB: max(health.FreeDiskMB>>10, model.UnknownAmount),
	})
	t.updateAvailability(agent)
}

func (h *agentHealth) countFault(result model.LaunchResult, now int64) {
	if !result.NodeFault {
		if result.Exit.Reason == model.ExitCompleted {
			h.faultCount = 0
		}
		return
	}
	if result.Exit.RunTime == 0 { // a container that ran may have filled the disk itself
		h.faultCount++
	}
	h.lastFault = cmp.Or(sanitizeDiagnostics(result.Exit.Diagnostics), "a container failed through a node fault")
	h.suspendedUntil = max(h.suspendedUntil, now+faultSuspensionMs)
	if h.faultCount >= repeatedFaultCount {
		h.suspendedUntil = now + repeatedFaultSuspensionMs
	}
}

// UpdateAgentAvailability re-evaluates every agent, because polls and suspensions time out.
func (t *AgentTable) UpdateAgentAvailability() {
	for agent := range t.iterateAgents {
		t.updateAvailability(agent)
	}
}

// updateAvailability recomputes Node.Problem and Node.UnavailableReason. The latter blocks new grants.
func (t *AgentTable) updateAvailability(agent *agentEntry) {
	agent.node.Problem = agent.reportedProblem
	if agent.reportedProblem == "" && t.Now < agent.suspendedUntil {
		agent.node.Problem = agent.lastFault
	}
	var reason string
	idleMs := t.Now - agent.node.HeartbeatState.LastHeartbeatAt.Load()
	if agent.disconnected || agent.Instance == "" || idleMs > 2*ComputePollTimeout(&t.Config.Nodes).Milliseconds() {
		reason = reasonUnreachable
	} else if agent.node.Problem != "" {
		reason = reasonUnhealthy
	}
	if reason != agent.node.UnavailableReason {
		agent.node.UnavailableReason = reason
		t.Scheduler.UpdateNode(agent.node)
	}
}
