package clustermanager

import (
	"fmt"

	"corona/clustermanager/state"
	"corona/internal/auth"
	"corona/nodes"
)

// HandleNodeHeartbeat records a task tracker's heartbeat, and reports whether the task tracker must restart. An
// unchanged heartbeat bypasses the event loop.
func (m *Manager) HandleNodeHeartbeat(caller auth.Principal, heartbeat *nodes.Heartbeat) (restart bool, err error) {
	if err := authorizeCluster(caller, auth.ActionUseCoronaPort); err != nil {
		return false, err
	}
	if status := m.leaderStatus.Load(); status.term != nil && !status.safeMode {
		isUnderPressure := heartbeat.IsUnderResourcePressure(m.config.Nodes.ReservedMemoryMB, m.config.Nodes.ReservedDiskGB)
		if heartbeatState := status.nodes.FindHeartbeatState(heartbeat.Name); heartbeatState != nil && heartbeatState.IsUnchanged(heartbeat, isUnderPressure) {
			heartbeatState.RecordHeartbeat(heartbeat, m.getNowMillis())
			return false, nil
		}
	}
	return m.handleChangedHeartbeat(*heartbeat)
}

func (m *Manager) handleChangedHeartbeat(heartbeat nodes.Heartbeat) (restart bool, err error) {
	err = m.executeWithRacks(auth.Principal{}, func(s *state.State, racks state.RackLookup) (err error) {
		restart, err = s.HandleNodeHeartbeat(&heartbeat, racks)
		return err
	})
	return restart, err
}

// HandleNodeFeedback adds a session's failure reports to the nodes' fault counters.
func (m *Manager) HandleNodeFeedback(caller auth.Principal, handle string, types []string, reports []nodes.FailureReport) error {
	if err := authorizeCluster(caller, auth.ActionUseCoronaPort); err != nil {
		return err
	}
	return m.executeMutation(caller, func(s *state.State) error {
		s.HandleNodeFeedback(handle, types, reports)
		return nil
	})
}

// RestartNodes begins a rolling restart of the task trackers.
func (m *Manager) RestartNodes(caller auth.Principal, force bool, batchSize int) error {
	if err := authorizeCluster(caller, auth.ActionAdminister); err != nil {
		return err
	}
	return m.executeMutation(caller, func(s *state.State) error { return s.RestartNodes(force, batchSize) })
}

// refreshRacks resolves the racks of all stored hosts, because the topology may have changed since they were stored.
func (m *Manager) refreshRacks() {
	var hosts []string
	_ = m.ReadState(func(s *state.State) {
		for host := range s.Nodes.Hosts.All() {
			hosts = append(hosts, host.Name)
		}
	})
	racks, err := m.rackResolver.ResolveRacks(m.ctx, hosts)
	if err != nil {
		m.log.Warn().Err(err).Msg("cannot resolve racks; nodes keep their previous racks")
		return
	}
	_ = m.executeInSafeMode(auth.Principal{}, func(s *state.State) error { // on failure, the next leader repeats the refresh
		s.SetRacks(racks)
		return nil
	})
}

// DrainNode disables or enables new grants on the named node, which need not be registered.
func (m *Manager) DrainNode(caller auth.Principal, name string, draining bool) error {
	return m.executeAsAdmin(caller, func(s *state.State) error { return s.SetDraining(name, draining) })
}

func (m *Manager) RemoveLostNode(caller auth.Principal, name string) error {
	return m.executeAsAdmin(caller, func(s *state.State) error { return s.RemoveLostNode(name) })
}

// ClearBlacklist resets the node's fault counters for every resource type.
func (m *Manager) ClearBlacklist(caller auth.Principal, name string) error {
	return m.mutateNode(caller, name, func(s *state.State, node *nodes.Node) error {
		for _, offer := range node.Offers {
			s.SetFaults(offer, nodes.FaultCounters{})
		}
		return nil
	})
}

// RestartNode schedules a restart of one task tracker at its next heartbeat.
func (m *Manager) RestartNode(caller auth.Principal, name string) error {
	return m.mutateNode(caller, name, (*state.State).RestartNode)
}

func (m *Manager) mutateNode(caller auth.Principal, name string, mutate func(*state.State, *nodes.Node) error) error {
	return m.executeAsAdmin(caller, func(s *state.State) error {
		node := s.Nodes.Find(name)
		if node == nil {
			return fmt.Errorf("there is no live node %.100q; `corona node list` shows the state of each", name)
		}
		return mutate(s, node)
	})
}
