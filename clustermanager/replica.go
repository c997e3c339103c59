package clustermanager

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"

	"corona/clustermanager/state"
	"corona/clustermanager/store"
	"corona/internal/auth"
	"corona/model"
	"corona/sessions"
)

var _ store.Replica = (*Manager)(nil)

func (m *Manager) Reset(snapshot io.Reader) (err error) {
	next := state.New(m.config)
	if snapshot != nil {
		if next, err = state.RestoreSnapshot(m.config, snapshot); err != nil {
			return err
		}
	}
	return m.runOnLoop(func(l *loop) {
		close(l.stateReplaced)
		l.state, l.stateReplaced = next, make(chan struct{})
		l.publishRecordVersion()
		l.publishLeaderStatus()
	})
}

func (m *Manager) Apply(entry []byte) (err error) {
	loopErr := m.runOnLoop(func(l *loop) {
		err = l.state.ApplyEntry(entry)
		l.publishRecordVersion()
	})
	return cmp.Or(loopErr, err)
}

func (m *Manager) BecomeLeader(term store.Term) {
	_ = m.runOnLoop(func(l *loop) {
		l.term, l.lastAppendedIndex = term, 0
		l.senders, l.watchers = map[*sessions.Session]*callbackSender{}, map[*sessions.Session]chan struct{}{}
		l.state.Now = m.getNowMillis()
		l.lastTickAt = l.state.Now
		l.state.MasterEnv, l.afterScheduling = m.buildMasterEnv, nil
		if !m.isReplicated {
			l.state.RaiseRecordVersion(state.RecordVersion)
			l.publishRecordVersion()
		}
		l.state.Nonce = rand.Uint64()
		l.state.BecomeLeader()
		if !l.state.HasPolicy() { // the first leader of a group initializes the policy from its configuration
			l.state.SetPolicy(m.config.Policy)
		}
		l.publishLeaderStatus()
		m.log.Info().Int("nodes", l.state.Nodes.Len()).Int("sessions", l.state.Sessions.Len()).
			Int("requests", l.state.Sessions.RequestCount()).Bool("safe_mode", l.state.SafeMode).Msg("leading")
		m.backgroundTasks.Go(m.refreshRacks)
		if m.onBecomeLeader != nil {
			m.onBecomeLeader()
		}
	})
}

// GetRecordVersions implements membership.Replica.
func (m *Manager) GetRecordVersions() (supported, enabled int) {
	return state.RecordVersion, int(m.recordVersion.Load())
}

// RaiseRecordVersion implements membership.Replica.
func (m *Manager) RaiseRecordVersion(term context.Context, version int) error {
	return m.executeInSafeMode(auth.Principal{}, func(s *state.State) error {
		if term.Err() != nil {
			return model.ErrNotLeader // another leader may have added a member since the caller checked the versions
		}
		s.RaiseRecordVersion(version)
		m.loop.publishRecordVersion()
		return nil
	})
}

func (l *loop) publishRecordVersion() { l.recordVersion.Store(int64(l.state.GetRecordVersion())) }

func (m *Manager) BecomeFollower() { _ = m.runOnLoop((*loop).stepDown) }

func (l *loop) stepDown() {
	if l.term == nil {
		return
	}
	l.completeDurableBatches()
	for _, uncommitted := range append(l.inFlight, l.openBatch) {
		for _, c := range uncommitted.replies {
			c.completeCommand(model.ErrNotLeader)
		}
	}
	for _, sender := range l.senders {
		sender.close()
	}
	for _, watcher := range l.watchers {
		close(watcher)
	}
	l.term, l.inFlight, l.openBatch, l.senders, l.watchers = nil, nil, batch{}, nil, nil
	l.publishLeaderStatus()
}

func (l *loop) publishLeaderStatus() {
	next := &leaderStatus{term: l.term, nodes: l.state.Nodes, keyring: &l.state.Keyring, safeMode: l.state.SafeMode, replaced: make(chan struct{})}
	close(l.leaderStatus.Swap(next).replaced)
}

func (m *Manager) CaptureSnapshot() (snapshot io.WriterTo, appended uint64) {
	pending := &pendingSnapshot{stopped: m.stopped}
	_ = m.runOnLoop(func(l *loop) {
		if l.term != nil {
			l.closeBatch(true)
			appended = l.lastAppendedIndex
		}
		pending.capture = l.state.BeginSnapshot()
		pending.done, pending.discarded = pending.capture.Done, l.stateReplaced
	})
	return pending, appended
}

type pendingSnapshot struct {
	capture                  *state.Snapshot
	done, discarded, stopped <-chan struct{}
}

func (p *pendingSnapshot) WriteTo(w io.Writer) (int64, error) {
	select {
	case <-p.done:
		return p.capture.WriteTo(w)
	case <-p.discarded:
	case <-p.stopped:
	}
	return 0, errors.New("the state was replaced before its snapshot was complete")
}

// RestoreBackup extracts backup into the empty dataDirectory, and marks the state as restored.
func RestoreBackup(backup io.Reader, dataDirectory string) error {
	return store.Restore(backup, dataDirectory, state.EncodeRestoreMarker())
}
