package agents

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"corona/conf"
	"corona/model"
	"corona/sessions"
)

// targetBatchBytes is the size above which further commands are deferred to the next poll.
const targetBatchBytes = 1 << 20

// ComputePollTimeout returns the long-poll timeout. An agent polls at least four times per expiry period.
func ComputePollTimeout(config *conf.Nodes) time.Duration {
	return min(10*time.Second, config.GetExpiry(true)/4)
}

type PollResult struct {
	model.CommandBatch
	// Wakeup is nil if the batch has commands. Otherwise it is closed when commands may be available.
	Wakeup <-chan struct{}
	PollID int64 // the argument for HandleAgentDisconnect
	// IsReconnect is true if the agent's lease may have expired, which freezes its tasks until this poll returns.
	IsReconnect bool
}

// PollAgent records a heartbeat, and returns the commands after ackedSerial.
func (t *AgentTable) PollAgent(identity model.AgentIdentity, ackedSerial int64) (PollResult, error) {
	agent := t.findAgent(identity)
	if agent == nil || ackedSerial > agent.lastSerial {
		return PollResult{}, model.ErrUnknownAgent
	}
	isReconnect := agent.pollCount == 0 || agent.disconnected || agent.node.UnavailableReason == reasonUnreachable
	agent.node.HeartbeatState.LastHeartbeatAt.Store(t.Now)
	agent.pollCount, agent.disconnected = agent.pollCount+1, false
	t.updateAvailability(agent)
	result := PollResult{CommandBatch: t.buildCommandBatch(agent, ackedSerial), PollID: agent.pollCount, IsReconnect: isReconnect}
	result.Lease = t.Config.Nodes.GetExpiry(true)
	if result.Through == ackedSerial {
		if agent.pollWakeup == nil {
			agent.pollWakeup = make(chan struct{})
		}
		result.Wakeup = agent.pollWakeup
	}
	return result, nil
}

// getLastSerial lets a stop command supersede a launch command that the agent has not acknowledged.
func (c *containerEntry) getLastSerial() int64 { return max(c.launchSerial, c.stopSerial) }

func (t *AgentTable) buildCommandBatch(agent *agentEntry, ackedSerial int64) model.CommandBatch {
	var unacknowledged []*containerEntry
	for _, container := range agent.containers {
		if container.getLastSerial() > ackedSerial {
			unacknowledged = append(unacknowledged, container)
		}
	}
	slices.SortFunc(unacknowledged, func(x, y *containerEntry) int { return cmp.Compare(x.getLastSerial(), y.getLastSerial()) })
	batch, batchBytes := model.CommandBatch{Through: ackedSerial}, 0
	specIndexes := map[*sharedSpec]int32{}
	for _, container := range unacknowledged {
		if batchBytes > targetBatchBytes {
			break
		}
		batch.Through = container.getLastSerial()
		if container.stopSerial != 0 {
			batch.Stops = append(batch.Stops, container.launchSerial)
			continue
		}
		specIndex, found := specIndexes[container.spec]
		if !found {
			specIndex = int32(len(specIndexes))
			specIndexes[container.spec], batch.Specs = specIndex, append(batch.Specs, container.spec.ContainerSpec)
			batchBytes += estimateEncodedBytes(container.spec.Argv) + estimateEncodedBytes(container.spec.Env) + 256*len(container.spec.Files)
		}
		alloc := container.allocation
		batch.Launches = append(batch.Launches, model.LaunchCommand{
			Serial: container.launchSerial, ID: container.buildID(), Lane: alloc.serial, Size: alloc.size, Ports: alloc.ports,
			Spec: specIndex, Args: container.args, Env: container.env,
			RequiresLease: !container.notifyOnStart && t.JobHooks.IsJobSession(alloc.sessionHandle), // in a job, only services set notifyOnStart
		})
		batchBytes += 128 + estimateEncodedBytes(container.args) + estimateEncodedBytes(container.env)
	}
	return batch
}

func estimateEncodedBytes(values []string) (byteCount int) {
	for _, value := range values {
		byteCount += 4 + len(value)
	}
	return byteCount
}

// HandleAgentDisconnect suspends new grants on an agent whose connection closed during pollID, until it polls again.
func (t *AgentTable) HandleAgentDisconnect(identity model.AgentIdentity, pollID int64) {
	if agent := t.findAgent(identity); agent != nil && agent.pollCount == pollID {
		agent.disconnected = true
		t.updateAvailability(agent)
	}
}

// HandleAgentReport logs the container events of report, and removes the node if isLeaving is true. It ignores
// duplicate events and unknown instances.
func (t *AgentTable) HandleAgentReport(identity model.AgentIdentity, report model.AgentReport, isLeaving bool) {
	agent := t.findAgent(identity)
	if agent == nil {
		return
	}
	for _, handle := range report.SessionsWithOutput {
		t.recordOutputLocation(handle, agent, report.IndexIDs[handle])
	}
	for _, serial := range report.Started {
		if container := agent.containers[serial]; container != nil && !container.running {
			t.AppendAndApply(t, &containerStarted{containerRef{agent, serial}})
		}
	}
	for _, result := range report.Ended {
		if container := agent.containers[result.Serial]; container != nil {
			t.AppendAndApply(t, &containerEnded{containerRef{agent, result.Serial}, container.resolveExitStatus(result), result.NodeFault})
			agent.countFault(result, t.Now)
		}
	}
	t.updateAvailability(agent)
	if isLeaving {
		t.RemoveNode(agent.node, sessions.ReasonNodeLost)
	}
}

// resolveExitStatus refines result.Exit with c.stopReason, which the agent does not know.
func (c *containerEntry) resolveExitStatus(result model.LaunchResult) model.ExitStatus {
	exit := result.Exit
	if result.NodeFault {
		exit.Reason = model.ExitLost
	}
	if exit.Reason == model.ExitStopped && c.stopReason == model.ExitPreempted {
		exit.Reason = model.ExitPreempted
		if c.keepGrant && exit.Code == model.ExitCodeUnknown {
			exit.Reason = model.ExitNotStarted
		}
	}
	exit.Diagnostics = sanitizeDiagnostics(exit.Diagnostics)
	return exit
}

func sanitizeDiagnostics(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), model.MaxDiagnosticsBytes)], "\uFFFD")
}
