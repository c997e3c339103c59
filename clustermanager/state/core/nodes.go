package core

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// HandleNodeHeartbeat registers a task tracker or updates its offers, and reports whether it must restart.
func (s *Cluster) HandleNodeHeartbeat(heartbeat *nodes.Heartbeat, lookupRack RackLookup) (mustRestart bool, err error) {
	node := s.Nodes.Find(heartbeat.Name)
	if node != nil && (node.Agent || !strings.EqualFold(node.Host, heartbeat.Host) || node.Port != heartbeat.Port) {
		return false, RecordAddressConflict(node, heartbeat.NodeIdentity)
	}
	if node != nil && node.Restart == nodes.RestartNow {
		if !heartbeat.CannotRestart {
			s.RemoveNode(node, sessions.ReasonNodeRestarted)
			return true, nil
		}
		s.setRestartState(node, nodes.RestartNone)
	}
	services, err := s.listServices(heartbeat)
	if err != nil {
		return false, err
	}
	isStillOffered := func(offer *nodes.Offer) bool {
		return slices.Contains(services, nodes.Service{Type: offer.Type, AppInfo: offer.AppInfo})
	}
	if node == nil || len(node.Offers) > 0 && !slices.ContainsFunc(node.Offers, isStillOffered) {
		if _, err := s.computeSlots(heartbeat.CPUs); err != nil {
			return false, err
		}
		spec := nodes.Spec{NodeIdentity: heartbeat.NodeIdentity, CPUs: heartbeat.CPUs, MemoryMB: heartbeat.MemoryMB}
		if node, err = s.RegisterNode(spec, lookupRack); err != nil {
			return false, err
		}
	}
	for _, offer := range slices.Clone(node.Offers) {
		if !isStillOffered(offer) {
			s.revokeGrantsOnNode(node, offer, sessions.ReasonNodeRestarted)
			s.AppendAndApply(s, &offerRemoved{offer})
		}
	}
	slots, _ := s.computeSlots(node.CPUs) // nil if the policy no longer has a row for node.CPUs
	for _, service := range services {
		s.SetOffer(node, service, slots[service.Type])
	}
	s.RecordFreeResources(node, heartbeat)
	node.HeartbeatState.CacheHeartbeat(heartbeat, node.UnderResourcePressure)
	return false, nil
}

// RecordFreeResources stores the free memory and disk space of heartbeat, and updates node.UnderResourcePressure.
func (s *Cluster) RecordFreeResources(node *nodes.Node, heartbeat *nodes.Heartbeat) {
	node.HeartbeatState.RecordHeartbeat(heartbeat, s.Now)
	underPressure := heartbeat.IsUnderResourcePressure(s.Config.Nodes.ReservedMemoryMB, s.Config.Nodes.ReservedDiskGB)
	if underPressure != node.UnderResourcePressure {
		node.UnderResourcePressure = underPressure
		s.Scheduler.UpdateNode(node)
	}
}

// RecordAddressConflict sets node.ConflictingAddress, and returns the error for the duplicate that uses its name.
func RecordAddressConflict(node *nodes.Node, duplicate model.NodeIdentity) error {
	node.ConflictingAddress = fmt.Sprintf("%.300s", model.FormatAddress(duplicate.Host, duplicate.Port))
	return fmt.Errorf("the name %q belongs to a live node at %s; rename this one, or wait for that one to expire", node.Name, model.FormatAddress(node.Host, node.Port))
}

// listServices returns the services of heartbeat whose types the policy defines, sorted by type.
func (s *Cluster) listServices(heartbeat *nodes.Heartbeat) (services []nodes.Service, err error) {
	for _, resourceType := range s.ListTrackerTypes() {
		service := nodes.Service{Type: resourceType, AppInfo: heartbeat.AppInfo}
		if i := slices.IndexFunc(heartbeat.Services, func(other nodes.Service) bool { return other.Type == resourceType }); i >= 0 {
			service = heartbeat.Services[i]
		} else if heartbeat.Services != nil {
			continue
		}
		if err := validateLength("the node's appInfo", maxTextBytes, service.AppInfo); err != nil {
			return nil, err
		}
		services = append(services, service)
	}
	return services, nil
}

func (s *Cluster) computeSlots(cpuCount int) (map[string]int64, error) {
	row, multiplier := s.Policy.Slots[cpuCount], 1
	if row == nil {
		row, multiplier = s.Policy.Slots[1], cpuCount
	}
	if row == nil {
		return nil, fmt.Errorf("the CPU partitioning has no row for %d CPUs, and none for 1", cpuCount)
	}
	slots := map[string]int64{}
	for resourceType, count := range row {
		slots[resourceType] = int64(count * multiplier)
	}
	return slots, nil
}

// RegisterNode adds a node without offers. An existing node named spec.Name is removed first, as restarted.
func (s *Cluster) RegisterNode(spec nodes.Spec, lookupRack RackLookup) (*nodes.Node, error) {
	previous := s.Nodes.Find(spec.Name)
	switch {
	case spec.Name == "":
		return nil, errors.New("the node has no name")
	case !s.Nodes.IsHostAllowed(spec.Host):
		return nil, &model.DisallowedNodeError{Host: spec.Host}
	case previous == nil && s.Nodes.Len() >= maxNodes:
		return nil, fmt.Errorf("the cluster has %d nodes, which is the limit", maxNodes)
	}
	err := errors.Join(
		validateLength("the node's name or host", maxNameBytes, spec.Name, spec.Host),
		ValidateResources(model.Resources{CPUs: int64(spec.CPUs), MemoryMB: spec.MemoryMB, Named: spec.Named}),
	)
	if err != nil {
		return nil, err
	}
	var rack string
	var resolved bool
	if host := s.Nodes.Hosts.Find(spec.Host); host != nil {
		rack = host.RackName()
	} else if rack, resolved = lookupRack(strings.ToLower(spec.Host)); !resolved {
		return nil, &model.UnknownRacksError{Hosts: []string{strings.ToLower(spec.Host)}}
	}
	if previous != nil {
		s.unregisterNode(previous, sessions.ReasonNodeRestarted)
	}
	hostID := s.defineHost(spec.Host, rack)
	s.AppendAndApply(s, &nodeJoined{s.Nodes.NextID(), hostID, spec, s.Now})
	node := s.Nodes.Find(spec.Name)
	if previous != nil && previous.Draining {
		s.DrainNode(node, true)
	}
	s.restoreDrain(node)
	return node, nil
}

// SetOffer adds an offer of service.Type to node, or changes its slot count.
func (s *Cluster) SetOffer(node *nodes.Node, service nodes.Service, slots int64) {
	if offer := node.FindOffer(service.Type); offer == nil || offer.Slots != slots {
		s.AppendAndApply(s, &offerSet{node, service, slots, offer != nil && offer.UsedSlots > slots})
	}
}

// RemoveNode revokes the grants on node and unregisters it. Its drain persists, and it is not listed as lost.
func (s *Cluster) RemoveNode(node *nodes.Node, reason sessions.RevocationReason) {
	s.recordAbsence(node, false)
	s.unregisterNode(node, reason)
}

func (s *Cluster) unregisterNode(node *nodes.Node, reason sessions.RevocationReason) {
	s.revokeGrantsOnNode(node, nil, reason)
	s.AppendAndApply(s, &nodeRemoved{node})
}

// revokeGrantsOnNode revokes the grants of offer. A nil offer selects all grants of a node that is being removed.
func (s *Cluster) revokeGrantsOnNode(node *nodes.Node, offer *nodes.Offer, reason sessions.RevocationReason) {
	for _, grant := range slices.Clone(s.Sessions.GetGrantsOnNode(node)) {
		if grant.State == sessions.RequestGranted && (offer == nil || grant.Offer == offer) {
			s.recordRevocation(grant, sessions.RevocationCause{Reason: reason}, offer == nil)
		}
	}
}

// maxExpiriesPerSweep bounds the duration of one tick when many nodes expire together.
const maxExpiriesPerSweep = 100

// ExpireNodes removes nodes whose heartbeat has timed out, and reports whether it stopped at maxExpiriesPerSweep.
func (s *Cluster) ExpireNodes() (hasMore bool) {
	hasMore = s.expireLostNodes()
	expiredCount := 0
	for node := range s.Nodes.All() {
		idleMs, mayHoldLease := s.Now-node.HeartbeatState.LastHeartbeatAt.Load(), node.Agent && s.Now <= s.earlierLeasesEndAt
		if idleMs > s.Config.Nodes.GetExpiry(node.Agent).Milliseconds() && !mayHoldLease {
			s.recordAbsence(node, true)
			s.unregisterNode(node, sessions.ReasonNodeLost)
			s.EndCommand()
			expiredCount++
			if expiredCount == maxExpiriesPerSweep {
				return true
			}
		}
	}
	return hasMore
}

// DrainNode stops or resumes new grants on node. Existing grants are unaffected.
func (s *Cluster) DrainNode(node *nodes.Node, draining bool) {
	if node.Draining != draining {
		s.AppendAndApply(s, &nodeFlagsSet{node, draining, node.Restart})
	}
}

// SetRacks reassigns each defined host whose rack differs from its entry in racksByHost.
func (s *Cluster) SetRacks(racksByHost map[string]string) {
	for host := range s.Nodes.Hosts.All() {
		if rack, found := racksByHost[host.Name]; found && rack != host.RackName() {
			s.AppendAndApply(s, &hostDefined{host.ID, host.Name, rack})
		}
	}
}
