package bench

import (
	"context"
	"fmt"
	"time"

	"corona/client"
	"corona/gen-go/agents"
	"corona/gen-go/api"
	"corona/gen-go/common"
	"corona/model"
)

const agentMemoryMB = 1 << 20

// apiDriver implements sessionDriver on the container API. It batches asks and releases into the next Allocate call. It
// starts no containers, so its results are comparable with the Corona port's.
type apiDriver struct {
	runCtx      context.Context // used instead of the poll context, because cancelling a call closes its connection
	service     api.Containers
	nextRequest api.AllocateRequest
	lastAskID   int32
}

func (r *scenarioRun) startAPISession(ctx context.Context, pool string) (sessionDriver, error) {
	service := r.options.API.Containers()
	registration, err := service.RegisterSession(ctx, &api.SessionSpec{Name: r.namePrefix + "job", Pool: pool})
	if err != nil {
		return nil, err
	}
	return &apiDriver{runCtx: ctx, service: service, nextRequest: api.AllocateRequest{Session: registration.Session}}, nil
}

func (d *apiDriver) Request(_ context.Context, requests ...client.SlotRequest) ([]int32, error) {
	ids, asks := make([]int32, len(requests)), make([]api.Ask, len(requests))
	for i := range requests {
		d.lastAskID++
		ids[i], asks[i] = d.lastAskID, api.Ask{ID: d.lastAskID, Count: 1, Hosts: requests[i].Hosts}
		d.nextRequest.Asks = append(d.nextRequest.Asks, &asks[i])
	}
	return ids, nil
}

// Release relies on grant IDs being equal to ask IDs, which holds because every ask has Count 1.
func (d *apiDriver) Release(_ context.Context, ids ...int32) error {
	d.nextRequest.Releases = append(d.nextRequest.Releases, ids...)
	return nil
}

func (d *apiDriver) Next(pollCtx context.Context) (event client.SessionEvent, err error) {
	d.nextRequest.WaitMs = 10_000
	if deadline, hasDeadline := pollCtx.Deadline(); hasDeadline {
		d.nextRequest.WaitMs = int32(time.Until(deadline).Milliseconds())
		if d.nextRequest.WaitMs <= 0 {
			return event, context.DeadlineExceeded
		}
	}
	response, err := d.service.Allocate(d.runCtx, &d.nextRequest)
	if err != nil {
		return event, err
	}
	d.nextRequest.ResponseId, d.nextRequest.Asks, d.nextRequest.Releases = response.ResponseId, d.nextRequest.Asks[:0], d.nextRequest.Releases[:0]
	event.Granted = make([]client.SlotGrant, len(response.Grants))
	for i, grant := range response.Grants {
		event.Granted[i] = client.SlotGrant{ID: grant.ID, Host: grant.Host}
	}
	for _, revocation := range response.Revocations {
		event.Revoked = append(event.Revoked, revocation.Grant)
	}
	return event, nil
}

func (d *apiDriver) End(ctx context.Context, _ model.SessionStatus) error {
	return d.service.FinishSession(ctx, d.nextRequest.Session, api.ApplicationState_SUCCEEDED, "")
}

func (r *scenarioRun) newAgentsClient() agents.Agents {
	return agents.NewAgentsClient(r.options.API.NewThriftClient(agents.AGENTS_PATH))
}

func (r *scenarioRun) runForEachAgent(work func(*agents.Agent, *client.TrackerNode) error) {
	r.runOnPartitions(func(nodes []client.TrackerNode) (err error) {
		for i := 0; i < len(nodes) && err == nil; i++ {
			err = work(&agents.Agent{Name: nodes[i].Name, Instance: r.agentInstance}, &nodes[i])
		}
		return err
	})
}

// registerAgents registers each agent and starts its long poll, which occupies one connection as for a real agent.
func (r *scenarioRun) registerAgents(ctx context.Context) {
	r.runForEachAgent(func(agent *agents.Agent, node *client.TrackerNode) error {
		_, err := r.newAgentsClient().Join(ctx, &agents.Offer{
			Agent: agent, Host: node.Host, Folder: r.agentInstance, FirstPort: 1, LastPort: 1, Limits: "simulated by corona bench",
			Capacity: &common.Resources{Cpus: int64(node.CPUs), MemoryMB: agentMemoryMB},
		}, 0)
		if err == nil {
			r.workers.Go(func() { r.cancelOnError(r.pollCommands(ctx, agent)) })
		}
		return err
	})
}

func (r *scenarioRun) pollCommands(ctx context.Context, agent *agents.Agent) error {
	for service := r.newAgentsClient(); ; {
		commands, err := service.Poll(ctx, agent, 0, nil)
		if err != nil {
			return err
		}
		if !commands.Known || len(commands.Launches) > 0 {
			return fmt.Errorf("simulated agent %s was unregistered or received a launch command; use an idle manager", agent.Name)
		}
	}
}

func (r *scenarioRun) unregisterAgents(ctx context.Context) {
	r.runForEachAgent(func(agent *agents.Agent, _ *client.TrackerNode) error {
		return r.newAgentsClient().Report(ctx, agent, &agents.Report{}, true)
	})
}
