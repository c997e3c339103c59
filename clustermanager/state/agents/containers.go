package agents

import (
	"fmt"
	"slices"

	"corona/model"
	"corona/sessions"
)

const maxContainersPerGrant = 1024

func (c *containerEntry) buildID() model.ContainerID {
	return model.ContainerID{Session: c.allocation.sessionHandle, Name: c.name}
}

// CheckSpec validates spec, and that each of its input files without a URL has been uploaded.
func (t *AgentTable) CheckSpec(spec *model.ContainerSpec) error {
	if err := spec.Validate(); err != nil {
		return err
	}
	for _, file := range spec.Files {
		if file.URL == "" && !t.HasUpload(file.SHA256) {
			return fmt.Errorf("file %.200q: nothing with the sha256 %s has been uploaded, or the upload has expired", file.Path, file.SHA256)
		}
	}
	return nil
}

// StartContainer queues a launch command for the agent of launch.GrantID. The session later receives EventContainerEnded.
func (t *AgentTable) StartContainer(launch model.LaunchRequest) error {
	if err := launch.Validate(); err != nil {
		return err
	}
	if t.containersBySession[launch.ID.Session][launch.ID.Name] != nil {
		return model.ErrContainerExists
	}
	grant, err := t.getAgentGrant(launch.ID.Session, launch.GrantID)
	if err != nil {
		return err
	}
	if grant.Offer.Node.AdminOnly && !grant.Session().Admin {
		return fmt.Errorf("node %s accepts only admins' work", grant.Offer.Node.Name)
	}
	if alloc := t.allocations[grant]; alloc != nil && len(alloc.containers) > 0 &&
		(!launch.KeepGrant || !alloc.containers[0].keepGrant || len(alloc.containers) == maxContainersPerGrant) {
		return fmt.Errorf("grant %d already has the container %s", launch.GrantID, alloc.containers[0].name)
	}
	added := &containerAdded{containerFields: containerFields{
		name: launch.ID.Name, args: launch.Args, env: launch.Env, keepGrant: launch.KeepGrant, notifyOnStart: launch.NotifyOnStart,
	}}
	if shared := t.specsByPointer[launch.Spec]; shared != nil {
		added.specID = shared.id
	} else if err := t.CheckSpec(launch.Spec); err != nil {
		return err
	} else {
		added.specID, added.newSpec = t.lastSpecID+1, launch.Spec
	}
	alloc, err := t.ensureAllocation(grant, len(launch.Spec.Ports))
	if err != nil {
		return err
	}
	added.agent, added.allocationSerial, added.launchSerial = alloc.agent, alloc.serial, alloc.agent.lastSerial+1
	t.AppendAndApply(t, added)
	return nil
}

func (t *AgentTable) getAgentGrant(handle string, grantID int32) (*sessions.Request, error) {
	session, err := t.GetSession(handle)
	if err != nil {
		return nil, err
	}
	switch grant := session.FindRequest(grantID); {
	case grant == nil || grant.State != sessions.RequestGranted:
		return nil, fmt.Errorf("the session holds no grant %d", grantID)
	case t.agents[grant.Offer.Node] == nil:
		return nil, fmt.Errorf("grant %d is on a task tracker, and only agents run containers", grantID)
	default:
		return grant, nil
	}
}

// AssignPorts returns the first portCount ports of a grant. They stay reserved until its allocation is deleted.
func (t *AgentTable) AssignPorts(handle string, grantID int32, portCount int) ([]int32, error) {
	grant, err := t.getAgentGrant(handle, grantID)
	if err != nil || portCount == 0 {
		return nil, err
	}
	alloc, err := t.ensureAllocation(grant, portCount)
	if err != nil {
		return nil, err
	}
	return alloc.ports[:portCount:portCount], nil
}

// ensureAllocation returns the allocation of grant, created or extended to have at least portCount ports.
func (t *AgentTable) ensureAllocation(grant *sessions.Request, portCount int) (*allocation, error) {
	alloc, agent := t.allocations[grant], t.agents[grant.Offer.Node]
	if alloc != nil && len(alloc.ports) >= portCount {
		return alloc, nil
	}
	fields := allocationFields{serial: agent.lastSerial + 1, sessionHandle: grant.Session().Handle, grantID: grant.ID, size: *grant.Size()}
	if alloc != nil {
		fields = alloc.allocationFields
	}
	// Round-robin assignment delays the reuse of a port that the kernel may still have bound.
	for candidateCount := agent.LastPort - agent.FirstPort + 1; len(fields.ports) < portCount; candidateCount-- {
		if candidateCount == 0 {
			return nil, fmt.Errorf("node %s has too few ports free in %d-%d: %d are required", agent.Name, agent.FirstPort, agent.LastPort, portCount)
		}
		agent.lastAssignedPort++
		if agent.lastAssignedPort < agent.FirstPort || agent.lastAssignedPort > agent.LastPort {
			agent.lastAssignedPort = agent.FirstPort
		}
		if !t.assignedPorts[agent.buildPortKey(agent.lastAssignedPort)] {
			fields.ports = append(slices.Clip(fields.ports), agent.lastAssignedPort)
		}
	}
	t.AppendAndApply(t, &allocationSet{agent, fields, true})
	return t.allocations[grant], nil
}

// StopContainer queues a stop command: SIGTERM, then SIGKILL after the grace period. It reports whether id is live.
func (t *AgentTable) StopContainer(id model.ContainerID) bool {
	container := t.containersBySession[id.Session][id.Name]
	if container != nil && container.stopSerial == 0 {
		t.AppendAndApply(t, &containerStopRequested{containerRef{container.allocation.agent, container.launchSerial}})
	}
	return container != nil
}

func (t *AgentTable) FindContainer(id model.ContainerID) (model.ContainerStatus, bool) {
	container := t.containersBySession[id.Session][id.Name]
	if container == nil {
		return model.ContainerStatus{}, false
	}
	alloc := container.allocation
	status := model.ContainerStatus{
		ID: container.buildID(), Grant: alloc.grantID, Node: alloc.agent.Name, Host: alloc.agent.Host, Ports: alloc.ports, State: model.ContainerStarting,
	}
	if container.stopSerial != 0 {
		status.State = model.ContainerStopping
	} else if container.running {
		status.State = model.ContainerRunning
	}
	return status, true
}

// HasContainers reports whether the session handle, which may have ended, has live containers.
func (t *AgentTable) HasContainers(handle string) bool { return len(t.containersBySession[handle]) > 0 }
