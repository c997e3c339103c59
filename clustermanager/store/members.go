package store

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"corona/internal/retry"
	"corona/model"
)

const (
	// electionTimeout is how long a follower waits for a heartbeat. The leader sends five to ten in that period.
	electionTimeout = 300 * time.Millisecond
	// defaultWriteStallTimeout is how long a disk write may be pending before the leader steps down.
	defaultWriteStallTimeout = 2 * time.Second
	monitorInterval          = 50 * time.Millisecond
	standaloneAddress        = "alone"
)

type GroupOptions struct {
	Name    string
	Address string // advertised to the other members
	Network Network

	writeStallTimeout time.Duration
}

// Member is one manager of a group. Members of different releases exchange it, so the JSON names are fixed.
type Member struct {
	ID      string `json:"ID"`   // of its data directory
	Name    string `json:"Name"` // empty for a standalone server
	Address string `json:"Address"`
	Voter   bool   `json:"Voter"` // false until it has caught up with the leader's log
}

// getRaftAddress encodes ID, Name and Address, because Raft replicates no other attribute of a server.
func (m Member) getRaftAddress() raft.ServerAddress {
	return raft.ServerAddress(m.ID + " " + m.Name + " " + m.Address)
}

func parseRaftAddress(address raft.ServerAddress) Member {
	if parts := strings.SplitN(string(address), " ", 3); len(parts) == 3 {
		return Member{ID: parts[0], Name: parts[1], Address: parts[2]}
	}
	return Member{}
}

// startMember starts Raft. An empty store then waits for BootstrapCluster, or for a leader to add it.
func (s *Store) startMember(options *GroupOptions) error {
	config := s.newRaftConfig()
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = electionTimeout, electionTimeout, electionTimeout
	writeStallTimeout := cmp.Or(options.writeStallTimeout, defaultWriteStallTimeout)
	s.transport = newTransport(Member{ID: s.ID(), Name: options.Name, Address: options.Address}, options.Network, s.disk, writeStallTimeout, config.Logger)
	if err := s.startRaft(config, s.transport); err != nil {
		return err
	}
	s.transport.raft.Store(s.raft)
	s.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.LeaderObservation); ok {
			signalChannel(s.leadershipChanged)
		}
		return false
	}))
	s.workers.Go(s.monitorMembers)
	return nil
}

// ID returns the Raft server ID, which is unique to the data directory.
func (s *Store) ID() string { return string(s.id) }

// LastIndex returns the index of the last entry on this server's disk, or zero if the store is empty.
func (s *Store) LastIndex() uint64 { return s.raft.LastIndex() }

func (s *Store) GetCommitIndex() uint64 { return s.raft.CommitIndex() }

// ListMembers returns this server's latest Raft configuration, sorted by name.
func (s *Store) ListMembers() []Member {
	var members []Member
	for _, server := range s.raft.GetConfiguration().Configuration().Servers {
		m := parseRaftAddress(server.Address)
		m.ID, m.Voter = string(server.ID), server.Suffrage == raft.Voter
		members = append(members, m)
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

// BootstrapCluster makes an empty store the first member of a new group.
func (s *Store) BootstrapCluster() error {
	first := raft.Server{ID: s.id, Address: s.transport.LocalAddr()}
	return s.raft.BootstrapCluster(raft.Configuration{Servers: []raft.Server{first}}).Error()
}

// findMember returns model.ErrNotLeader unless this server is the leader.
func (s *Store) findMember(name string) (Member, error) {
	if s.LeadershipContext() == nil {
		return Member{}, model.ErrNotLeader
	}
	var names []string
	for _, m := range s.ListMembers() {
		if m.Name == name {
			return m, nil
		}
		names = append(names, m.Name)
	}
	return Member{}, fmt.Errorf("no member is named %q; the members are %s", name, strings.Join(names, ", "))
}

// AddMember adds m, or updates the name and address of the member with m.ID. A new member is a non-voter until it has
// caught up, so adding it cannot break the quorum.
func (s *Store) AddMember(m Member) error {
	s.membershipMutex.Lock()
	defer s.membershipMutex.Unlock()
	for _, other := range s.ListMembers() {
		if other.getRaftAddress() == m.getRaftAddress() {
			return nil
		}
		if other.ID != m.ID && (other.Name == m.Name || other.Address == m.Address) {
			return fmt.Errorf("the group already has %s at %s", other.Name, other.Address)
		}
	}
	return s.changeConfiguration(func() raft.Future { return s.raft.AddNonvoter(raft.ServerID(m.ID), m.getRaftAddress(), 0, 0) })
}

// RemoveMember fails if the remaining voters would have no reachable quorum. If name is the leader's, it transfers
// leadership and returns model.ErrNotLeader, so that the caller retries on the next leader.
func (s *Store) RemoveMember(name string) error {
	s.membershipMutex.Lock()
	defer s.membershipMutex.Unlock()
	removed, err := s.findMember(name)
	if err != nil {
		return err
	}
	voterCount, reachableCount := 0, 0
	for _, m := range s.ListMembers() {
		if m.Voter && m.ID != removed.ID {
			voterCount++
			if m.ID == s.ID() || s.transport.isReachable(m) {
				reachableCount++
			}
		}
	}
	switch {
	case voterCount == 0:
		return errors.New("the last member cannot be removed")
	case reachableCount <= voterCount/2:
		return fmt.Errorf("without %s only %d of %d voters would be reachable, which is no majority; first remove or restart the unreachable ones", name, reachableCount, voterCount)
	case removed.ID == s.ID():
		return cmp.Or(s.transferLeadershipToAny(), model.ErrNotLeader)
	}
	return s.changeConfiguration(func() raft.Future { return s.raft.RemoveServer(raft.ServerID(removed.ID), 0, 0) })
}

func (s *Store) changeConfiguration(start func() raft.Future) error {
	term := s.LeadershipContext()
	if term == nil {
		return model.ErrNotLeader
	}
	return mapLeadershipError(awaitFuture(term, start))
}

// monitorMembers, on the leader, promotes non-voters that have caught up and logs changes in reachability.
func (s *Store) monitorMembers() {
	isUnreachable := map[string]bool{}
	var previousCommitIndex uint64 // as of the previous iteration
	var leaderSince time.Time
	for ; retry.Sleep(s.ctx, monitorInterval) == nil; previousCommitIndex = s.raft.CommitIndex() {
		if s.LeadershipContext() == nil {
			leaderSince = time.Now()
			continue
		}
		for _, member := range s.ListMembers() {
			progress := s.transport.getProgress(member)
			if !member.Voter && progress.matchIndex > 0 && progress.matchIndex >= previousCommitIndex {
				s.promoteToVoter(member)
			}
			isMonitored := member.ID != s.ID() && member.Voter && time.Since(leaderSince) > contactTimeout
			if isReachable := s.transport.isReachable(member); isMonitored && isReachable == isUnreachable[member.ID] {
				isUnreachable[member.ID] = !isReachable
				s.logReachability(member, isReachable)
			}
		}
	}
}

func (s *Store) logReachability(m Member, isReachable bool) {
	if isReachable {
		s.log.Info().Str("member", m.Name).Msg("member is reachable again")
	} else {
		s.log.Warn().Str("member", m.Name).Str("address", m.Address).Msg("member is unreachable")
	}
}

func (s *Store) promoteToVoter(m Member) {
	s.membershipMutex.Lock()
	defer s.membershipMutex.Unlock()
	if slices.Contains(s.ListMembers(), m) && s.changeConfiguration(func() raft.Future { return s.raft.AddVoter(raft.ServerID(m.ID), m.getRaftAddress(), 0, 0) }) == nil {
		s.log.Info().Str("member", m.Name).Msg("new member has caught up; promoted to voter")
	}
}
