package idlconv

import (
	"cmp"
	"time"

	"corona/gen-go/agents"
	"corona/model"
)

func ToAgent(a model.AgentIdentity) *agents.Agent {
	return &agents.Agent{Name: a.Name, Instance: a.Instance}
}

func FromAgent(idl *agents.Agent) model.AgentIdentity {
	idl = defaultIfNil(idl)
	return model.AgentIdentity{Name: idl.Name, Instance: idl.Instance}
}

func ToAgentRegistration(source model.AgentRegistration) *agents.Offer {
	return &agents.Offer{
		Agent: ToAgent(source.AgentIdentity), Host: source.Host, Folder: source.DirectoryID, Capacity: ToResources(source.Capacity), Labels: source.Labels,
		AdminOnly: source.AdminOnly, FirstPort: source.FirstPort, LastPort: source.LastPort, Limits: source.LimitEnforcement,
	}
}

func FromAgentRegistration(idl *agents.Offer) model.AgentRegistration {
	idl = defaultIfNil(idl)
	return model.AgentRegistration{
		AgentIdentity: FromAgent(idl.Agent), Host: idl.Host, DirectoryID: idl.Folder, Capacity: FromResources(idl.Capacity), Labels: idl.Labels,
		AdminOnly: idl.AdminOnly, FirstPort: idl.FirstPort, LastPort: idl.LastPort, LimitEnforcement: idl.Limits,
	}
}

// ToCommandBatch builds the poll response for a registered agent.
func ToCommandBatch(source model.CommandBatch, reads []model.OutputReadRequest) *agents.Orders {
	return &agents.Orders{
		Known: true, Specs: MapSlice(source.Specs, ToLaunchSpec), Stops: source.Stops, Through: source.Through, LeaseMs: source.Lease.Milliseconds(),
		Launches: MapSlice(source.Launches, func(l model.LaunchCommand) *agents.Launch {
			return &agents.Launch{
				Serial: l.Serial, Session: l.ID.Session, Name: l.ID.Name, Lane: l.Lane, Size: ToResources(l.Size),
				Ports: l.Ports, Spec: l.Spec, Arguments: l.Args, Env: l.Env, RequiresLease: l.RequiresLease,
			}
		}),
		Reads: MapSlice(reads, func(r model.OutputReadRequest) *agents.OutputRead {
			return &agents.OutputRead{Number: r.ID, Query: ToOutputQuery(r.Query), MaxBytes: r.MaxBytes, IndexId: r.IndexID}
		}),
	}
}

// FromCommandBatch requires a non-nil idl.
func FromCommandBatch(idl *agents.Orders) (model.CommandBatch, []model.OutputReadRequest) {
	batch := model.CommandBatch{Stops: idl.Stops, Through: idl.Through, Lease: ToDuration(idl.LeaseMs, time.Millisecond)}
	for _, spec := range idl.Specs {
		batch.Specs = append(batch.Specs, FromLaunchSpec(spec, "", false))
	}
	batch.Launches = MapSlice(idl.Launches, func(l *agents.Launch) model.LaunchCommand {
		return model.LaunchCommand{
			Serial: l.Serial, ID: model.ContainerID{Session: l.Session, Name: l.Name}, Lane: l.Lane, Size: FromResources(l.Size),
			Ports: l.Ports, Spec: l.Spec, Args: l.Arguments, Env: l.Env, RequiresLease: l.RequiresLease,
		}
	})
	return batch, MapSlice(idl.Reads, func(r *agents.OutputRead) model.OutputReadRequest {
		return model.OutputReadRequest{ID: r.Number, Query: FromOutputQuery(r.Query), MaxBytes: r.MaxBytes, IndexID: r.IndexId}
	})
}

func ToAgentReport(r model.AgentReport) *agents.Report {
	return &agents.Report{Started: r.Started, Wrote: r.SessionsWithOutput, IndexIds: r.IndexIDs, Ended: MapSlice(r.Ended, func(source model.LaunchResult) *agents.Outcome {
		return &agents.Outcome{Serial: source.Serial, Status: ToExit(source.Exit), NodeFault: source.NodeFault}
	})}
}

func FromAgentReport(idl *agents.Report) model.AgentReport {
	idl = defaultIfNil(idl)
	return model.AgentReport{Started: idl.Started, SessionsWithOutput: idl.Wrote, IndexIDs: idl.IndexIds, Ended: MapSlice(idl.Ended, func(source *agents.Outcome) model.LaunchResult {
		return model.LaunchResult{Serial: source.Serial, Exit: FromExit(source.Status), NodeFault: source.NodeFault}
	})}
}

func ToHealth(h model.AgentHealth) *agents.Health {
	return &agents.Health{Problem: h.Problem, FreeMemoryMB: h.FreeMemoryMB, FreeDiskMB: h.FreeDiskMB}
}

// FromHealth maps nil to a healthy node with unknown free amounts.
func FromHealth(idl *agents.Health) model.AgentHealth {
	idl = cmp.Or(idl, &agents.Health{FreeMemoryMB: model.UnknownAmount, FreeDiskMB: model.UnknownAmount})
	return model.AgentHealth{Problem: idl.Problem, FreeMemoryMB: idl.FreeMemoryMB, FreeDiskMB: idl.FreeDiskMB}
}
