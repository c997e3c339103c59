package agents

import (
	"slices"

	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// The functions in this file run while a record is applied, and append none.

func (c *containerEntry) requestStop(reason model.ExitReason) {
	if agent := c.allocation.agent; c.stopSerial == 0 {
		agent.lastSerial++
		c.stopSerial, c.stopReason = agent.lastSerial, reason
		agent.wakePoller()
	}
}

func (t *AgentTable) endContainer(container *containerEntry, end model.ContainerEnd) {
	alloc := container.allocation
	t.postContainerEvent(container, sessions.EventContainerEnded, end)
	delete(alloc.agent.containers, container.launchSerial)
	delete(t.containersBySession[alloc.sessionHandle], container.name)
	if !t.HasContainers(alloc.sessionHandle) {
		delete(t.containersBySession, alloc.sessionHandle)
	}
	container.spec.referenceCount--
	if container.spec.referenceCount == 0 {
		delete(t.specsByID, container.spec.id)
		delete(t.specsByPointer, container.spec.ContainerSpec)
		t.AddFileReferences(container.spec.ContainerSpec, -1)
	}
	i := slices.Index(alloc.containers, container)
	alloc.containers = slices.Delete(alloc.containers, i, i+1)
	switch {
	case alloc.grant == nil && len(alloc.containers) == 0:
		t.addStoppingResources(alloc.agent.node, &alloc.size, -1)
		t.deleteAllocation(alloc)
	case alloc.grant != nil && !container.keepGrant:
		t.ApplyRelease(alloc.grant.Session(), []int32{alloc.grantID}) // postContainerEvent called CopyOnWrite
	}
}

func (t *AgentTable) postContainerEvent(container *containerEntry, kind sessions.EventKind, end model.ContainerEnd) {
	if session := t.Sessions.Find(container.allocation.sessionHandle); session != nil {
		t.CopyOnWrite(session)
		end.ID, end.Grant, end.Node = container.buildID(), container.allocation.grantID, container.allocation.agent.Name
		t.PostEvent(session, sessions.Event{Kind: kind, End: &end})
	}
}

func (t *AgentTable) deleteAllocation(alloc *allocation) {
	delete(alloc.agent.allocations, alloc.serial)
	for _, port := range alloc.ports {
		delete(t.assignedPorts, alloc.agent.buildPortKey(port))
	}
}

func (t *AgentTable) addStoppingResources(node *nodes.Node, size *model.Resources, sign int64) {
	node.Stopping.Add(size, sign)
	t.Scheduler.UpdateNode(node)
}

// OnGrantEnding implements core.LifecycleHooks by stopping the containers on grant.
func (t *AgentTable) OnGrantEnding(grant *sessions.Request, reason sessions.RevocationReason) {
	alloc := t.allocations[grant]
	if alloc == nil {
		return
	}
	t.CopyOnWrite(alloc.agent)
	alloc.grant = nil
	delete(t.allocations, grant)
	if len(alloc.containers) == 0 {
		t.deleteAllocation(alloc)
		return
	}
	stopReason := model.ExitStopped
	if reason != "" {
		stopReason = model.ExitPreempted // for a lost node, OnNodeRemoved then ends the containers as ExitLost
	}
	for _, container := range alloc.containers {
		container.requestStop(stopReason)
	}
	t.addStoppingResources(alloc.agent.node, &alloc.size, 1)
}

// OnNodeRemoved implements core.LifecycleHooks by ending the containers on node.
func (t *AgentTable) OnNodeRemoved(node *nodes.Node) {
	agent := t.agents[node]
	if agent == nil {
		return
	}
	t.CopyOnWrite(agent)
	for _, container := range ListValuesByKey(agent.containers) {
		exit := model.ExitStatus{Reason: model.ExitLost, Code: model.ExitCodeUnknown, Diagnostics: "its node " + node.Name + " was lost"}
		t.endContainer(container, model.ContainerEnd{Exit: exit})
	}
	agent.wakePoller()
	delete(t.agents, node)
}
