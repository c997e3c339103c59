package core

import (
	"fmt"

	"corona/clustermanager/state/record"
	"corona/nodes"
)

// RestartNodes queues every task tracker for a restart in batches of batchSize. force also requeues those that are
// already in state RestartNow.
func (s *Cluster) RestartNodes(force bool, batchSize int) error {
	if batchSize < 1 {
		return fmt.Errorf("a restart's batch size must be at least 1, and is %d", batchSize)
	}
	s.AppendAndApply(s, &restartBatchSet{batchSize})
	for node := range s.Nodes.All() {
		if !node.Agent && (force || node.Restart == nodes.RestartNone) {
			s.setRestartState(node, nodes.RestartQueued)
		}
	}
	s.nextRestartBatchAt = s.Now
	s.AdvanceRollingRestart()
	return nil
}

// RestartNode restarts one task tracker at its next heartbeat, regardless of a rolling restart.
func (s *Cluster) RestartNode(node *nodes.Node) error {
	if node.Agent {
		return fmt.Errorf("node %q is an agent: restart it on its machine, and its tasks will keep running", node.Name)
	}
	s.setRestartState(node, nodes.RestartNow)
	return nil
}

// AdvanceRollingRestart restarts one batch of queued nodes, at most once per Config.Nodes.RestartInterval.
func (s *Cluster) AdvanceRollingRestart() {
	if s.Now < s.nextRestartBatchAt {
		return
	}
	s.nextRestartBatchAt = s.Now + s.Config.Nodes.RestartInterval.Milliseconds()
	remainingCount := s.restartBatchSize
	for node := range s.Nodes.All() {
		if remainingCount > 0 && node.Restart == nodes.RestartQueued {
			s.setRestartState(node, nodes.RestartNow)
			remainingCount--
		}
	}
}

func (s *Cluster) setRestartState(node *nodes.Node, state nodes.RestartState) {
	s.AppendAndApply(s, &nodeFlagsSet{node, node.Draining, state})
}

type restartBatchSet struct{ batchSize int }

func (*restartBatchSet) Kind() record.Kind                        { return record.KindRestartBatchSet }
func (r *restartBatchSet) CodeFields(c *record.Codec, _ *Cluster) { c.CodeInt(&r.batchSize) }
func (r *restartBatchSet) Apply(s *Cluster)                       { s.restartBatchSize = r.batchSize }
