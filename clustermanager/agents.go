package clustermanager

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"corona/clustermanager/state"
	"corona/internal/auth"
	"corona/model"
)

// RegisterAgent adds or renews an agent. ackedSequence is the last command that its instance acknowledged.
func (m *Manager) RegisterAgent(registration model.AgentRegistration, ackedSequence int64) error {
	err := m.executeWithRacks(auth.Principal{}, func(s *state.State, racks state.RackLookup) error {
		return s.RegisterAgent(registration, ackedSequence, racks)
	})
	if err == nil {
		m.relay.ResendReads(registration.AgentIdentity)
		m.log.Info().Str("node", registration.Name).Stringer("offers", registration.Capacity).Str("limits", registration.LimitEnforcement).Msg("an agent joined")
	}
	return err
}

// PollAgent long-polls for commands after ackedSequence and for output read requests.
func (m *Manager) PollAgent(ctx context.Context, agent model.AgentIdentity, ackedSequence int64, health model.AgentHealth) (model.CommandBatch, []model.OutputReadRequest, error) {
	readRequested, unsubscribe := m.relay.SubscribeToReads(agent)
	defer unsubscribe()
	timeout := time.NewTimer(state.ComputePollTimeout(&m.config.Nodes))
	defer timeout.Stop()
	for isFirst := true; ; isFirst = false {
		var poll state.PollResult
		statusChanged := m.leaderStatus.Load().replaced
		err := m.executeInSafeMode(auth.Principal{}, func(s *state.State) (err error) {
			poll, err = s.PollAgent(agent, ackedSequence)
			if isFirst {
				s.SetAgentHealth(agent, health)
			}
			return err
		})
		if err != nil {
			return poll.CommandBatch, nil, err
		}
		if reads := m.relay.DrainUnsentReads(agent); poll.Wakeup == nil || poll.IsReconnect || len(reads) > 0 {
			return poll.CommandBatch, reads, nil
		}
		select {
		case <-poll.Wakeup:
		case <-statusChanged:
		case <-readRequested:
			return poll.CommandBatch, m.relay.DrainUnsentReads(agent), nil
		case <-timeout.C:
			return poll.CommandBatch, nil, nil
		case <-ctx.Done():
			_ = m.executeInSafeMode(auth.Principal{}, func(s *state.State) error { // on failure, the next leader's timeout applies
				s.HandleAgentDisconnect(agent, poll.PollID)
				return nil
			})
			return poll.CommandBatch, nil, ctx.Err()
		}
	}
}

// DeliverOutput passes an agent's response to the pending read readID. It ignores an unknown or expired readID.
func (m *Manager) DeliverOutput(agent model.AgentIdentity, readID int64, page model.OutputPage, failure string) {
	m.relay.DeliverOutput(agent, readID, page, failure)
}

// HandleAgentReport applies report. If leaving is set, it then removes the agent's node.
func (m *Manager) HandleAgentReport(agent model.AgentIdentity, report model.AgentReport, leaving bool) error {
	err := m.executeWithoutDedup(func(s *state.State) error {
		s.HandleAgentReport(agent, report, leaving)
		return nil
	})
	for _, handle := range report.SessionsWithOutput {
		m.relay.NotifyOutput(handle)
	}
	return err
}

// UploadChunk stores data at offset, and returns the next offset to upload, which equals size once the file is
// complete.
func (m *Manager) UploadChunk(caller auth.Principal, digest string, size, offset int64, data []byte) (nextOffset int64, err error) {
	if err := authorizeCluster(caller, auth.ActionUseAgents); err != nil {
		return 0, err
	}
	chunk := state.UploadChunk{User: caller.User, Digest: digest, Size: size, Offset: offset, Data: data}
	var unverifiedChunks [][]byte
	err = m.executeWithoutDedup(func(s *state.State) (err error) {
		nextOffset, unverifiedChunks, err = s.StoreUploadChunk(chunk)
		return err
	})
	if err != nil || unverifiedChunks == nil {
		return nextOffset, err
	}
	sum := sha256.New()
	for _, part := range unverifiedChunks {
		sum.Write(part)
	}
	matches := hex.EncodeToString(sum.Sum(nil)) == digest
	return nextOffset, m.executeWithoutDedup(func(s *state.State) error { return s.FinishUpload(chunk, unverifiedChunks, matches) })
}

// DownloadChunk returns a chunk of an uploaded file, starting at offset. The chunk is empty at EOF.
func (m *Manager) DownloadChunk(digest string, offset int64) ([]byte, error) {
	return m.readLinearizable(func(s *state.State) ([]byte, error) { return s.ReadUpload(digest, offset) })
}
