package core

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// RackLookup returns the rack of a lower-case host name without blocking. rack is empty for a host that has none, and
// resolved is false if the result is not available yet.
type RackLookup func(host string) (rack string, resolved bool)

const undefinedHostID = math.MaxUint32

// AddRequests adds asks to session atomically. It ignores IDs that the session already has.
func (s *Cluster) AddRequests(session *sessions.Session, asks []sessions.Ask, lookupRack RackLookup) error {
	if err := s.validateAsks(session, asks); err != nil {
		return err
	}
	hostIDs, newHostRacks, err := s.resolveHosts(asks, lookupRack)
	if err != nil {
		return err
	}
	added := &s.buffers.added
	for len(asks) > 0 {
		constraints := asks[0].Constraints
		*added = requestsAdded{session: session, constraints: *constraints, requests: added.requests[:0]}
		added.constraints.Size.CPUs = max(1, constraints.Size.CPUs)
		for ; len(asks) > 0 && asks[0].Constraints == constraints; asks = asks[1:] {
			ids := hostIDs[:len(asks[0].Hosts)]
			for i, name := range asks[0].Hosts {
				if ids[i] == undefinedHostID {
					ids[i] = s.defineHost(name, newHostRacks[strings.ToLower(name)])
				}
			}
			added.requests, hostIDs = append(added.requests, addedRequest{asks[0].ID, ids}), hostIDs[len(ids):]
		}
		s.AppendAndApply(s, added)
	}
	return nil
}

// resolveHosts returns the IDs of the preferred hosts of asks in order, and the racks of those with undefinedHostID.
func (s *Cluster) resolveHosts(asks []sessions.Ask, lookupRack RackLookup) (ids []uint32, newHostRacks map[string]string, err error) {
	ids = s.buffers.hostIDs[:0]
	var unresolvedHosts []string
	for i := range asks {
		for _, name := range asks[i].Hosts {
			if id, found := s.Nodes.Hosts.FindID(name); found {
				ids = append(ids, id)
				continue
			}
			if err := validateLength("a host's name", maxNameBytes, name); err != nil {
				return nil, nil, err
			}
			ids, name = append(ids, undefinedHostID), strings.ToLower(name)
			if newHostRacks == nil {
				newHostRacks = map[string]string{}
			}
			if _, found := newHostRacks[name]; !found {
				rack, resolved := lookupRack(name)
				newHostRacks[name] = rack
				if !resolved {
					unresolvedHosts = append(unresolvedHosts, name)
				}
			}
		}
	}
	s.buffers.hostIDs = ids
	if hostCount := s.Nodes.Hosts.Len() + len(newHostRacks); hostCount > maxHosts {
		return nil, nil, fmt.Errorf("the requests would raise the cluster's host count to %d, above its limit of %d host names", hostCount, maxHosts)
	}
	if unresolvedHosts != nil {
		return nil, nil, &model.UnknownRacksError{Hosts: unresolvedHosts}
	}
	return ids, newHostRacks, nil
}

func (s *Cluster) defineHost(name, rack string) uint32 {
	if id, found := s.Nodes.Hosts.FindID(name); found {
		return id
	}
	id := s.Nodes.Hosts.NextID()
	s.AppendAndApply(s, &hostDefined{id, strings.Clone(strings.ToLower(name)), rack})
	return id
}

func (s *Cluster) validateAsks(session *sessions.Session, asks []sessions.Ask) error {
	if session.RequestCount()+len(asks) > maxSessionRequests || s.Sessions.RequestCount()+len(asks) > maxRequests {
		return fmt.Errorf("cannot add %d requests: a session may have %d, and the cluster %d", len(asks), maxSessionRequests, maxRequests)
	}
	var constraints *sessions.Constraints
	var excludedHosts map[string]bool
	var gangTypes map[string]string
	for i := range asks {
		ask := &asks[i]
		if ask.Constraints != constraints {
			constraints, excludedHosts = ask.Constraints, nil
			if err := s.ValidateConstraints(session, constraints); err != nil {
				return fmt.Errorf("request %d: %w", ask.ID, err)
			}
			if gang := constraints.Gang; gang != "" {
				if gangType, found := gangTypes[gang]; found && gangType != constraints.Type {
					return fmt.Errorf("request %d: gang %q mixes the types %s and %s", ask.ID, gang, gangType, constraints.Type)
				}
				if gangTypes == nil {
					gangTypes = map[string]string{}
				}
				gangTypes[gang] = constraints.Type
			}
		}
		if len(ask.Hosts) > maxPreferredHosts {
			return fmt.Errorf("request %d prefers %d hosts, and the limit is %d", ask.ID, len(ask.Hosts), maxPreferredHosts)
		}
		if len(ask.Hosts) > 0 && len(constraints.Exclude) > 0 {
			if excludedHosts == nil {
				excludedHosts = nodes.NewHostSet(constraints.Exclude)
			}
			if i := slices.IndexFunc(ask.Hosts, func(host string) bool { return excludedHosts[strings.ToLower(host)] }); i >= 0 {
				return fmt.Errorf("request %d both prefers and excludes host %.100q", ask.ID, ask.Hosts[i])
			}
		}
	}
	return s.validateRequestMax(session, asks)
}

// ValidateConstraints enforces the input limits, and that session may request constraints.Type.
func (s *Cluster) ValidateConstraints(session *sessions.Session, constraints *sessions.Constraints) error {
	if !s.isTrackerType(constraints.Type) && (!session.Dialect.Behavior().Authenticated || constraints.Type != model.TypeContainer) {
		return fmt.Errorf("%.100q is not one of this cluster's resource types, which are %s", constraints.Type, strings.Join(s.ListTrackerTypes(), ", "))
	}
	return cmp.Or(
		ValidateResources(constraints.Size),
		validateLength("a gang's name or a tag", maxNameBytes, constraints.Gang, constraints.Tag),
		validateLength("an excluded host's name", maxNameBytes, constraints.Exclude...),
		validateNames("hosts", maxPreferredHosts, constraints.OnlyHosts),
		validateNames("racks", maxPreferredHosts, constraints.Racks),
		ValidateLabels(constraints.Labels),
	)
}

func (s *Cluster) isTrackerType(resourceType string) bool {
	_, found := s.Policy.Slots[1][resourceType] // the common case, which does not allocate
	return found || slices.Contains(s.ListTrackerTypes(), resourceType)
}

// ListTrackerTypes returns the sorted resource types that task trackers offer.
func (s *Cluster) ListTrackerTypes() []string {
	var types []string
	for _, slotsByType := range s.Policy.Slots {
		types = slices.AppendSeq(types, maps.Keys(slotsByType))
	}
	slices.Sort(types)
	return slices.Compact(types)
}

func (s *Cluster) validateRequestMax(session *sessions.Session, asks []sessions.Ask) error {
	if !s.Policy.Pools[session.Pool].RequestMax {
		return nil
	}
	totals := map[string]model.Resources{}
	for _, ask := range asks {
		size := ask.Constraints.Size
		size.CPUs = max(1, size.CPUs)
		totals[ask.Constraints.Type] = totals[ask.Constraints.Type].Plus(size)
	}
	for _, resourceType := range slices.Sorted(maps.Keys(totals)) {
		if maximum, exceeded := s.Scheduler.IsAboveMaximum(session.Pool, resourceType, totals[resourceType]); exceeded {
			return newPoolError(session.Dialect.Behavior(), fmt.Sprintf("session %s requested %d of %s in one call, but pool %s has a maximum of %s",
				session.Handle, totals[resourceType].CPUs, resourceType, session.Pool, maximum))
		}
	}
	return nil
}

// ReleaseRequests removes pending, granted or revoked requests. It ignores unknown ids.
func (s *Cluster) ReleaseRequests(session *sessions.Session, ids []int32) {
	if len(ids) > 0 {
		s.buffers.released = requestsReleased{session, ids}
		s.AppendAndApply(s, &s.buffers.released)
	}
}

// RevokeGrant revokes a grant on a node that remains registered.
func (s *Cluster) RevokeGrant(grant *sessions.Request, cause sessions.RevocationCause) {
	s.recordRevocation(grant, cause, false)
}

// recordRevocation logs a grantRevoked. If isNodeRemoval is true, the caller must log a nodeRemoved next.
func (s *Cluster) recordRevocation(grant *sessions.Request, cause sessions.RevocationCause, isNodeRemoval bool) {
	revoked, session := &grantRevoked{request: grant, cause: cause}, grant.Session()
	if behavior := session.Dialect.Behavior(); behavior.Delivery == sessions.DeliveryCallback && session.Outbox.IsGrantUnsent(grant) {
		revoked.delivery = deliverNoEvent
	} else if behavior.ReportsDeadNodes && isNodeRemoval {
		revoked.delivery = deliverDeadNodeEvent
	}
	s.AppendAndApply(s, revoked)
}
