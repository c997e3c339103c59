package agents

import (
	"corona/clustermanager/state/record"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

func (t *AgentTable) codeAgent(c *record.Codec, agent **agentEntry) {
	if !c.Decoding {
		t.CodeNode(c, &(*agent).node)
		return
	}
	var node *nodes.Node
	t.CodeNode(c, &node)
	if *agent = t.agents[node]; *agent == nil {
		c.Failf("record references node %q, which is not an agent", node.Name)
	}
}

// codeSpec does not use JSON, because arguments need not be valid UTF-8.
func codeSpec(c *record.Codec, pointer **model.ContainerSpec) {
	if c.Decoding {
		*pointer = &model.ContainerSpec{}
	}
	spec := *pointer
	c.CodeStrings(&spec.Argv)
	c.CodeStrings(&spec.Env)
	c.CodeList(&spec.Files, func(c *record.Codec, file *model.InputFile) {
		c.CodeString(&file.Path)
		c.CodeString(&file.SHA256)
		c.CodeString(&file.URL)
		c.CodeBool(&file.Executable)
		c.CodeBool(&file.Unpack)
	})
	c.CodeString(&spec.Cwd)
	c.CodeInt(&spec.Timeout)
	c.CodeInt(&spec.Grace)
	c.CodeStrings(&spec.Outputs)
	c.CodeStrings(&spec.Ports)
	c.CodeString(&spec.User)
	c.CodeBool(&spec.Admin)
}

// allocationSet creates an allocation or adds ports to it.
type allocationSet struct {
	agent *agentEntry
	allocationFields
	hasGrant bool // false only in a snapshot
}

func (*allocationSet) Kind() record.Kind { return record.KindAllocationSet }
func (r *allocationSet) GetTarget() any  { return r.agent }

func (r *allocationSet) CodeFields(c *record.Codec, t *AgentTable) {
	t.codeAgent(c, &r.agent)
	c.CodeInt(&r.serial)
	c.CodeString(&r.sessionHandle)
	c.CodeInt(&r.grantID)
	c.CodeResources(&r.size)
	c.CodeInts(&r.ports)
	c.CodeBool(&r.hasGrant)
}

func (r *allocationSet) Apply(t *AgentTable) {
	agent := r.agent
	alloc := agent.allocations[r.serial]
	if alloc == nil {
		alloc = &allocation{agent: agent}
		agent.allocations[r.serial], agent.lastSerial = alloc, max(agent.lastSerial, r.serial)
		if r.hasGrant {
			alloc.grant = t.Sessions.Find(r.sessionHandle).FindRequest(r.grantID)
			t.allocations[alloc.grant] = alloc
		} else {
			t.addStoppingResources(agent.node, &r.size, 1)
		}
	}
	alloc.allocationFields = r.allocationFields
	for _, port := range alloc.ports {
		t.assignedPorts[agent.buildPortKey(port)] = true
	}
}

type containerAdded struct {
	agent            *agentEntry
	allocationSerial int64
	containerFields
	newSpec *model.ContainerSpec // nil if specID is already in AgentTable.specsByID
}

func (*containerAdded) Kind() record.Kind { return record.KindContainerAdded }
func (r *containerAdded) GetTarget() any  { return r.agent }

func (r *containerAdded) CodeFields(c *record.Codec, t *AgentTable) {
	t.codeAgent(c, &r.agent)
	c.CodeInt(&r.allocationSerial)
	c.CodeInt(&r.launchSerial)
	c.CodeString(&r.name)
	c.CodeStrings(&r.args)
	c.CodeStrings(&r.env)
	c.CodeBool(&r.keepGrant)
	c.CodeBool(&r.notifyOnStart)
	c.CodeBool(&r.running)
	c.CodeInt(&r.stopSerial)
	c.CodeInt(&r.stopReason)
	c.CodeInt(&r.specID)
	hasSpec := r.newSpec != nil
	c.CodeBool(&hasSpec)
	if hasSpec {
		codeSpec(c, &r.newSpec)
	}
	if c.Decoding && (r.agent.allocations[r.allocationSerial] == nil || !hasSpec && t.specsByID[r.specID] == nil) {
		c.Failf("record references unknown allocation serial %d or spec ID %d", r.allocationSerial, r.specID)
	}
}

func (r *containerAdded) Apply(t *AgentTable) {
	if r.newSpec != nil {
		t.addSpec(r.specID, r.newSpec)
	}
	alloc, agent := r.agent.allocations[r.allocationSerial], r.agent
	container := &containerEntry{containerFields: r.containerFields, allocation: alloc, spec: t.specsByID[r.specID]}
	container.spec.referenceCount++
	alloc.containers = append(alloc.containers, container)
	agent.containers[container.launchSerial], agent.lastSerial = container, max(agent.lastSerial, container.launchSerial)
	if t.containersBySession[alloc.sessionHandle] == nil {
		t.containersBySession[alloc.sessionHandle] = map[string]*containerEntry{}
	}
	t.containersBySession[alloc.sessionHandle][container.name] = container
	agent.wakePoller()
}

func (t *AgentTable) addSpec(id int64, spec *model.ContainerSpec) {
	shared := &sharedSpec{ContainerSpec: spec, id: id}
	t.specsByID[id], t.specsByPointer[spec], t.lastSpecID = shared, shared, max(t.lastSpecID, id)
	t.AddFileReferences(spec, 1)
}

// containerRef is the first field of each record that modifies an existing container.
type containerRef struct {
	agent        *agentEntry
	launchSerial int64
}

func (r *containerRef) GetTarget() any                { return r.agent }
func (r *containerRef) getContainer() *containerEntry { return r.agent.containers[r.launchSerial] }

func (r *containerRef) CodeFields(c *record.Codec, t *AgentTable) {
	t.codeAgent(c, &r.agent)
	c.CodeInt(&r.launchSerial)
	if c.Decoding && r.getContainer() == nil {
		c.Failf("record references unknown container serial %d on node %q", r.launchSerial, r.agent.Name)
	}
}

type containerStarted struct{ containerRef }

func (*containerStarted) Kind() record.Kind { return record.KindContainerStarted }

func (r *containerStarted) Apply(t *AgentTable) {
	container := r.getContainer()
	container.running = true
	if container.notifyOnStart {
		t.postContainerEvent(container, sessions.EventContainerStarted, model.ContainerEnd{})
	}
}

type containerStopRequested struct{ containerRef }

func (*containerStopRequested) Kind() record.Kind   { return record.KindContainerStopRequested }
func (r *containerStopRequested) Apply(*AgentTable) { r.getContainer().requestStop(model.ExitStopped) }

type containerEnded struct {
	containerRef
	exit      model.ExitStatus
	nodeFault bool // not stored; see model.ContainerEnd
}

func (*containerEnded) Kind() record.Kind { return record.KindContainerEnded }

func (r *containerEnded) CodeFields(c *record.Codec, t *AgentTable) {
	r.containerRef.CodeFields(c, t)
	c.CodeExitStatus(&r.exit)
}

func (r *containerEnded) Apply(t *AgentTable) {
	t.endContainer(r.getContainer(), model.ContainerEnd{Exit: r.exit, NodeFault: r.nodeFault})
}
