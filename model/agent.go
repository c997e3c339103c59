package model

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// AgentIdentity identifies the agent that sends an RPC.
type AgentIdentity struct {
	Name string `json:"name"`
	// Instance is a random secret. It changes when the agent loses the state of its containers.
	Instance string `json:"instance"`
}

// AgentRegistration holds the parameters with which an agent registers.
type AgentRegistration struct {
	AgentIdentity
	Host string `json:"host"`
	// DirectoryID is a random secret stored in the work directory. It distinguishes a restarted agent from another
	// agent with the same Name.
	DirectoryID      string    `json:"folder"`
	Capacity         Resources `json:"capacity"`
	Labels           []string  `json:"labels,omitempty"`
	AdminOnly        bool      `json:"admin_only,omitempty"`
	FirstPort        int32     `json:"first_port"`
	LastPort         int32     `json:"last_port"`
	LimitEnforcement string    `json:"limits"` // human-readable description
}

const (
	maxAgentLabels           = 256
	maxAgentNameBytes        = 253
	maxLimitEnforcementBytes = 1024
)

func (r *AgentRegistration) Validate() error {
	names := append([]string{r.Name, r.Host, r.Instance, r.DirectoryID}, r.Labels...)
	for _, resource := range r.Capacity.Named {
		names = append(names, resource.Name)
	}
	for _, name := range names {
		if !isValidAgentName(name) {
			return fmt.Errorf("%.100q cannot be a name, host, label or resource: use 1 to %d ASCII characters, and no spaces", name, maxAgentNameBytes)
		}
	}
	switch {
	case r.Capacity.CPUs < 1 || r.Capacity.MemoryMB < 1 || r.Capacity.HasNegativeAmount():
		return fmt.Errorf("an agent must offer CPUs and memory, and nothing negative; this one offers %v", r.Capacity)
	case len(r.Labels) > maxAgentLabels || len(r.Capacity.Named) > maxAgentLabels:
		return fmt.Errorf("an agent may have %d labels, and as many named resources; this one has %d and %d",
			maxAgentLabels, len(r.Labels), len(r.Capacity.Named))
	case r.FirstPort < 1 || r.LastPort < r.FirstPort || r.LastPort > math.MaxUint16:
		return fmt.Errorf("%d-%d is not a range of ports within 1-%d", r.FirstPort, r.LastPort, math.MaxUint16)
	case len(r.LimitEnforcement) > maxLimitEnforcementBytes:
		return fmt.Errorf("the description of the agent's limits is too long: %d bytes, limit is %d", len(r.LimitEnforcement), maxLimitEnforcementBytes)
	}
	return nil
}

func isValidAgentName(name string) bool {
	for _, character := range []byte(name) {
		if character <= ' ' || character > '~' {
			return false
		}
	}
	return name != "" && len(name) <= maxAgentNameBytes
}

// CommandBatch holds an agent's next commands. Serial numbers increase within an agent instance, and the agent
// acknowledges the last one received, so each command is executed exactly once.
type CommandBatch struct {
	Specs    []*ContainerSpec
	Launches []LaunchCommand
	Stops    []int64 // the serial numbers of launches
	Through  int64   // the highest serial number in the batch
	// Lease is the time after the manager received the poll before which it reschedules no container of this node.
	// It is zero if the manager grants no leases.
	Lease time.Duration
}

// LaunchCommand instructs an agent to start one container.
type LaunchCommand struct {
	Serial int64
	ID     ContainerID
	Lane   int64 // identifies the grant; launches with the same value run sequentially
	Size   Resources
	Ports  []int32
	Spec   int32 // an index into CommandBatch.Specs
	Args   []string
	Env    []string
	// RequiresLease is set for a job's task, which the manager starts elsewhere once CommandBatch.Lease has expired.
	RequiresLease bool
}

// AgentReport holds an agent's container events. Handling it is idempotent.
type AgentReport struct {
	Started            []int64 // the serial numbers of launches
	Ended              []LaunchResult
	SessionsWithOutput []string // session handles
	// IndexIDs maps each handle in SessionsWithOutput to the ID of the output index that was written.
	IndexIDs map[string]string
}

// LaunchResult is the exit status of the launch with the given Serial.
type LaunchResult struct {
	Serial int64      `json:"serial"`
	Exit   ExitStatus `json:"exit"`
	// NodeFault is true if the cause of the failure is the node, not the container.
	NodeFault bool `json:"node_fault,omitempty"`
}

// OutputReadRequest requests one page of the output stored on an agent.
type OutputReadRequest struct {
	ID       int64
	Query    OutputQuery
	MaxBytes int32
	// IndexID is the first ID in AgentReport.IndexIDs for the session, or empty if the manager has none.
	IndexID string
}

// AgentHealth is the condition of a node, as its agent reports it with each poll.
type AgentHealth struct {
	// Problem is why the node cannot run containers, such as a full disk. It is empty for a healthy node.
	Problem string
	// FreeMemoryMB and FreeDiskMB are negative if unknown. FreeDiskMB is that of the work directory's file system.
	FreeMemoryMB, FreeDiskMB int64
}

// UnknownAmount is the value of an amount that a heartbeat omits.
const UnknownAmount = -1

// NodeIdentity is a node's name and address. It is immutable, so any goroutine may read it.
type NodeIdentity struct {
	Name string `json:"name"`
	Host string `json:"host"` // in the letter case that the node reported
	Port int32  `json:"port"`
}

// FormatAddress matches net.JoinHostPort, which the state machine must not import.
func FormatAddress(host string, port int32) string {
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return fmt.Sprintf("%s:%d", host, port)
}
