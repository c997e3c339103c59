// Package agents is the part of the state machine that tracks agents, the containers on their grants, and the
// locations of container output.
package agents

import (
	"cmp"
	"maps"
	"slices"

	"corona/clustermanager/state/artifacts"
	"corona/clustermanager/state/core"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// JobHooks is what this package needs from the job table, which is a layer above it.
type JobHooks interface {
	// IsJobSession reports whether handle is the current session of a job.
	IsJobSession(handle string) bool
	// FindOutputOwner returns the user of the job that has or had the session handle.
	FindOutputOwner(handle string) (user string, outputExpired, found bool)
	// OnOutputExpired is called while a record that evicts the output locations of handle is applied.
	OnOutputExpired(handle string)
}

type AgentTable struct {
	*core.Cluster
	*artifacts.UploadTable
	// JobHooks must be set before the first record is applied.
	JobHooks JobHooks

	agents              map[*nodes.Node]*agentEntry
	allocations         map[*sessions.Request]*allocation     // by grant
	containersBySession map[string]map[string]*containerEntry // by handle, then by container name
	assignedPorts       map[portKey]bool
	specsByID           map[int64]*sharedSpec
	specsByPointer      map[*model.ContainerSpec]*sharedSpec
	lastSpecID          int64
	output              outputLocationIndex
}

func NewAgentTable(cluster *core.Cluster, uploads *artifacts.UploadTable) *AgentTable {
	t := &AgentTable{
		Cluster: cluster, UploadTable: uploads, agents: map[*nodes.Node]*agentEntry{}, allocations: map[*sessions.Request]*allocation{},
		containersBySession: map[string]map[string]*containerEntry{}, assignedPorts: map[portKey]bool{},
		specsByID: map[int64]*sharedSpec{}, specsByPointer: map[*model.ContainerSpec]*sharedSpec{},
		output: outputLocationIndex{byHandle: map[string]*sessionOutput{}},
	}
	t.Register[agentRegistered](t)
	t.Register[allocationSet](t)
	t.Register[containerAdded](t)
	t.Register[containerStarted](t)
	t.Register[containerStopRequested](t)
	t.Register[containerEnded](t)
	t.Register[specRestored](t)
	t.Register[outputLocationsAdded](t)
	t.Register[outputIndexIDSet](t)
	return t
}

type agentEntry struct {
	model.AgentRegistration
	node        *nodes.Node
	lastSerial  int64                     // commands and allocations share one sequence
	allocations map[int64]*allocation     // by serial
	containers  map[int64]*containerEntry // by launch serial

	// Leader only.
	agentHealth
	pollWakeup       chan struct{}
	pollCount        int64
	disconnected     bool
	lastAssignedPort int32
}

func (a *agentEntry) wakePoller() {
	if a.pollWakeup != nil {
		close(a.pollWakeup)
		a.pollWakeup = nil
	}
}

// portKey has a host ID instead of a node ID, because several agents can run on one host.
type portKey struct {
	hostID uint32
	port   int32
}

func (a *agentEntry) buildPortKey(port int32) portKey { return portKey{a.node.HostEntry.ID, port} }

// allocation holds the containers and ports of one grant. It outlives the grant until its last container ends, and
// meanwhile its size counts toward Node.Stopping.
type allocation struct {
	allocationFields
	agent      *agentEntry
	grant      *sessions.Request // nil after the grant ends
	containers []*containerEntry // in execution order
}

// allocationFields is the stored part of an allocation.
type allocationFields struct {
	serial        int64
	sessionHandle string
	grantID       int32
	size          model.Resources
	ports         []int32
}

type containerEntry struct {
	containerFields
	allocation *allocation
	spec       *sharedSpec
}

// containerFields is the stored part of a container.
type containerFields struct {
	launchSerial             int64
	name                     string
	specID                   int64
	args, env                []string
	keepGrant, notifyOnStart bool
	running                  bool
	stopSerial               int64 // 0 until a stop is requested
	stopReason               model.ExitReason
}

// sharedSpec is an immutable spec that is stored once for all containers that use it.
type sharedSpec struct {
	*model.ContainerSpec
	id             int64
	referenceCount int
}

// iterateAgents yields the agents in node ID order.
func (t *AgentTable) iterateAgents(yield func(*agentEntry) bool) {
	for node := range t.Nodes.All() {
		if node.Agent && t.agents[node] != nil && !yield(t.agents[node]) {
			return
		}
	}
}

func ListValuesByKey[K cmp.Ordered, V any](items map[K]V) []V {
	values := make([]V, 0, len(items))
	for _, key := range slices.Sorted(maps.Keys(items)) {
		values = append(values, items[key])
	}
	return values
}

// CheckAgentInvariants compares the table's indexes and reference counts with the agents' allocations.
func (t *AgentTable) CheckAgentInvariants(reportf core.ReportFunc) {
	containerCount, grantCount, portCount := 0, 0, 0
	for node, agent := range t.agents {
		var stopping model.Resources
		listedCount := 0
		for _, alloc := range agent.allocations {
			listedCount += len(alloc.containers)
			portCount += len(alloc.ports)
			if alloc.grant == nil {
				stopping.Add(&alloc.size, 1)
				continue
			}
			grantCount++
			if alloc.grant.State != sessions.RequestGranted || alloc.grant.Offer.Node != node {
				reportf("node %s has an allocation for request %d of session %s, which is not granted on it", node.Name, alloc.grantID, alloc.sessionHandle)
			}
		}
		containerCount += listedCount
		if listedCount != len(agent.containers) || !stopping.Equal(node.Stopping) || t.Nodes.GetByID(node.ID) != node {
			reportf("node %s is unregistered, or its %d containers and %s stopping differ from its allocations' %d and %s",
				node.Name, len(agent.containers), node.Stopping, listedCount, stopping)
		}
	}
	indexedCount, referenceCount := 0, 0
	for _, containersByName := range t.containersBySession {
		indexedCount += len(containersByName)
	}
	for _, spec := range t.specsByID {
		referenceCount += spec.referenceCount
	}
	expected := [...]int{containerCount, containerCount, grantCount, portCount}
	if actual := [...]int{indexedCount, referenceCount, len(t.allocations), len(t.assignedPorts)}; actual != expected {
		reportf("the counts of containers, spec references, allocations and ports are %v in the indexes, but %v on the agents", actual, expected)
	}
}
