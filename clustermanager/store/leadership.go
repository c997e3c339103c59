package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"corona/model"
)

// monitorLeadership starts and ends terms as Raft gains and loses leadership.
func (s *Store) monitorLeadership() {
	defer s.fsm.stopReplica()
	var tick <-chan time.Time
	if s.transport != nil {
		tick = time.Tick(monitorInterval)
	}
	for {
		select {
		case <-s.raft.LeaderCh():
		case <-s.recheckLeadership:
		case <-tick:
		case <-s.ctx.Done():
			return
		}
		switch {
		case s.hasFailed.Load():
			return
		case s.raft.State() != raft.Leader || s.isTransferring.Load():
			s.fsm.cancelBarrier(nil)
		case s.transport != nil && s.transport.isDiskStalled():
			if s.LeadershipContext() != nil {
				s.log.Error().Str("data_dir", s.directory.path).Msgf("a disk write has been pending for over %v; stepping down as leader", s.transport.writeStallTimeout)
			}
			s.fsm.cancelBarrier(nil)
		default:
			s.proposeBarrier()
		}
	}
}

// proposeBarrier proposes the entry that starts a term. When it is applied, every earlier entry has been applied.
func (s *Store) proposeBarrier() {
	barrier := &leadershipBarrier{
		raftTerm: s.raft.CurrentTerm(),
		token:    []byte(rand.Text()),
		newTerm:  func(epoch uint64) *term { return newTerm(s.raft, epoch, s.transport == nil) },
	}
	if s.fsm.setBarrier(barrier) {
		s.workers.Go(func() {
			if awaitFuture(s.ctx, func() raft.Future { return s.raft.ApplyLog(addEntryHeader(barrierPosition, barrier.token), 0) }) != nil {
				s.fsm.cancelBarrier(barrier)
			}
		})
	}
}

func (s *Store) publishTerm(t *term) {
	s.term.Store(t)
	signalChannel(s.leadershipChanged)
	signalChannel(s.recheckLeadership)
}

// LeadershipContext returns a context that is cancelled just before Replica.BecomeFollower, or nil between terms.
func (s *Store) LeadershipContext() context.Context {
	if t := s.term.Load(); t != nil {
		return t.ctx
	}
	return nil
}

// LeadershipChanges is signalled when LeadershipContext or Leader may have changed. It supports one receiver.
func (s *Store) LeadershipChanges() <-chan struct{} { return s.leadershipChanged }

// Leader returns the leader according to Raft. It returns false during a disk stall, which makes Raft's state stale.
func (s *Store) Leader() (Member, bool) {
	address, id := s.raft.LeaderWithID()
	return parseRaftAddress(address), id != "" && (s.transport == nil || !s.transport.isDiskStalled())
}

func (s *Store) TransferLeadership(name string) error {
	s.membershipMutex.Lock()
	defer s.membershipMutex.Unlock()
	target, err := s.findMember(name)
	switch {
	case err != nil || target.ID == s.ID():
		return err
	case !target.Voter:
		return fmt.Errorf("cannot transfer leadership to %s: it is a non-voter that is still catching up", name)
	case !s.transport.isReachable(target):
		return fmt.Errorf("cannot transfer leadership to %s: it is unreachable at %s", name, target.Address)
	}
	return s.transferLeadershipTo(target)
}

// StepDown stops all calls to the replica and, on the leader, transfers leadership. Call it before Close.
func (s *Store) StepDown() error {
	s.fsm.stopReplica()
	s.membershipMutex.Lock()
	defer s.membershipMutex.Unlock()
	if s.raft.State() != raft.Leader || len(s.ListMembers()) == 1 {
		return nil
	}
	return s.transferLeadershipToAny()
}

func (s *Store) transferLeadershipToAny() error {
	var target Member
	for _, m := range s.ListMembers() {
		if m.Voter && s.transport.isReachable(m) && (target.ID == "" || s.transport.getProgress(m).matchIndex > s.transport.getProgress(target).matchIndex) {
			target = m
		}
	}
	if target.ID == "" {
		return errors.New("cannot transfer leadership: no other voter is reachable")
	}
	return s.transferLeadershipTo(target)
}

// transferLeadershipTo ends the term first, because Raft rejects entries during a transfer.
func (s *Store) transferLeadershipTo(target Member) error {
	s.isTransferring.Store(true)
	defer s.isTransferring.Store(false)
	s.fsm.cancelBarrier(nil)
	err := awaitFuture(s.ctx, func() raft.Future {
		return s.raft.LeadershipTransferToServer(raft.ServerID(target.ID), target.getRaftAddress())
	})
	s.fsm.cancelBarrier(nil) // a barrier may have been proposed before the transfer began
	if err != nil {
		return fmt.Errorf("cannot transfer leadership to %s: %w", target.Name, mapLeadershipError(err))
	}
	return nil
}

// mapLeadershipError converts the Raft errors that require a retry on another member to model.ErrNotLeader.
func mapLeadershipError(err error) error {
	for _, raftErr := range []error{raft.ErrNotLeader, raft.ErrLeadershipLost, raft.ErrLeadershipTransferInProgress, raft.ErrRaftShutdown} {
		if errors.Is(err, raftErr) {
			return model.ErrNotLeader
		}
	}
	return err
}
