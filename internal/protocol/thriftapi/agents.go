// Package thriftapi implements the Thrift services of the HTTP port: agents, containers, files, jobs and tokens.
package thriftapi

import (
	"context"
	"errors"

	"corona/clustermanager"
	"corona/gen-go/agents"
	"corona/gen-go/common"
	"corona/internal/auth"
	"corona/internal/httpserver"
	"corona/internal/idlconv"
	"corona/model"
)

const AgentServicePath = agents.AGENTS_PATH

// AgentService implements the service in thrift/agent.thrift.
type AgentService struct {
	Manager *clustermanager.Manager
	server  *httpserver.Server
}

func (a AgentService) Mount(server *httpserver.Server) {
	a.server = server
	server.MountThrift(agents.AGENTS_PATH, agents.NewAgentsProcessor(a), httpserver.AccessPolicy{Roles: auth.RoleAgent})
}

func (a AgentService) Join(_ context.Context, registration *agents.Offer, ackedSequence int64) (bool, error) {
	err := a.Manager.RegisterAgent(idlconv.FromAgentRegistration(registration), ackedSequence)
	if errors.Is(err, model.ErrUnknownAgent) {
		return false, nil
	}
	return err == nil, err
}

func (a AgentService) Poll(ctx context.Context, agent *agents.Agent, ackedSequence int64, health *agents.Health) (*agents.Orders, error) {
	batch, reads, err := a.Manager.PollAgent(ctx, idlconv.FromAgent(agent), ackedSequence, idlconv.FromHealth(health))
	// Launch commands contain user secrets, so the token is checked again in case it was revoked during the long poll.
	if errors.Is(err, model.ErrUnknownAgent) || err == nil && !a.server.IsStillAuthorized(ctx) {
		return &agents.Orders{}, nil
	}
	return idlconv.ToCommandBatch(batch, reads), err
}

func (a AgentService) Report(_ context.Context, agent *agents.Agent, report *agents.Report, leaving bool) error {
	return a.Manager.HandleAgentReport(idlconv.FromAgent(agent), idlconv.FromAgentReport(report), leaving)
}

func (a AgentService) Deliver(_ context.Context, agent *agents.Agent, readID int64, page *common.OutputPage, failure string) error {
	a.Manager.DeliverOutput(idlconv.FromAgent(agent), readID, idlconv.FromOutputPage(page), failure)
	return nil
}

func (a AgentService) Download(_ context.Context, digest string, offset int64) ([]byte, error) {
	data, err := a.Manager.DownloadChunk(digest, offset)
	if data == nil {
		data = []byte{} // Thrift encodes nil as a missing result
	}
	return data, err
}
