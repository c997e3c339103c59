package thriftapi

import (
	"fmt"
	"slices"

	"corona/clustermanager/applications"
	"corona/gen-go/api"
	"corona/gen-go/common"
	"corona/internal/idlconv"
	"corona/model"
	"corona/sessions"
)

// convertList never returns nil, which generated code would encode as a missing result.
func convertList[A, B any](items []A, convert func(A) B) []B {
	return append([]B{}, idlconv.MapSlice(items, convert)...)
}

func parsePriority(priority int32) (model.Priority, error) {
	if priority < int32(model.PriorityVeryLow) || priority > int32(model.PriorityVeryHigh) {
		return 0, fmt.Errorf("session priority %d is out of range: expected -2 to 2", priority)
	}
	return model.Priority(priority), nil
}

func fromAllocateRequest(r *api.AllocateRequest) (applications.AllocateRequest, error) {
	request := applications.AllocateRequest{Asks: make([]applications.Ask, len(r.Asks)), Releases: r.Releases, Cancels: r.Cancels, Progress: r.Progress}
	var shared *sessions.Constraints
	for i, idl := range r.Asks {
		ask := applications.Ask{ID: idl.ID, Count: idl.Count, Hosts: idl.Hosts}
		constraints := sessions.Constraints{
			Type: model.TypeContainer, Size: idlconv.FromResources(idl.Size), Priority: idl.Priority,
			Racks: idl.Racks, Gang: idl.Gang, Exclude: idl.ExcludeHosts, Labels: idl.Labels,
		}
		if idl.OnlyHosts {
			if len(idl.Hosts) == 0 {
				return request, fmt.Errorf("ask %d has onlyHosts, but names no hosts", idl.ID)
			}
			ask.Hosts, constraints.OnlyHosts = nil, idl.Hosts
		}
		if shared == nil || !areConstraintsEqual(shared, &constraints) {
			shared = new(constraints)
		}
		ask.Constraints = shared
		request.Asks[i] = ask
	}
	return request, nil
}

func areConstraintsEqual(a, b *sessions.Constraints) bool {
	return a.Size.Equal(b.Size) && a.Priority == b.Priority && a.Gang == b.Gang && slices.Equal(a.Racks, b.Racks) &&
		slices.Equal(a.Exclude, b.Exclude) && slices.Equal(a.OnlyHosts, b.OnlyHosts) && slices.Equal(a.Labels, b.Labels)
}

func toAllocateResponse(response *applications.AllocateResponse) *api.AllocateResponse {
	return &api.AllocateResponse{
		ResponseId: response.ResponseID, NodeCount: int32(response.NodeCount), Headroom: idlconv.ToResources(response.Headroom),
		Grants: idlconv.MapSlice(response.Grants, func(g applications.Grant) *api.Grant {
			return &api.Grant{ID: g.ID, Ask: g.Ask, Node: g.Node.Name, Host: g.Node.Host, Rack: g.Rack, Size: idlconv.ToResources(g.Size)}
		}),
		Revocations: idlconv.MapSlice(response.Revocations, func(r applications.Revocation) *api.Revocation {
			return &api.Revocation{Grant: r.Grant, Cause: api.RevocationCause(r.Cause), Message: r.Text, HadContainer: r.HadContainer}
		}),
		Ended: idlconv.MapSlice(response.Ended, toContainer),
		NodeChanges: idlconv.MapSlice(response.NodeChanges, func(c applications.NodeChange) *api.NodeChange {
			return &api.NodeChange{Node: c.Node, Host: c.Host, Usable: c.Schedulable}
		}),
	}
}

func toContainer(c applications.Container) *api.Container {
	idl := &api.Container{Grant: c.Grant, Name: c.ID.Name, Node: c.Node, Host: c.Host, Ports: c.Ports, State: common.ContainerState(c.State)}
	if c.Exit != nil {
		idl.ExitStatus = idlconv.ToExit(*c.Exit)
	}
	return idl
}

func toReport(r applications.Report) *api.Report {
	return &api.Report{
		ID: r.ID, Name: r.Name, User: r.User, Pool: r.Pool, State: api.ApplicationState(r.Stage), Attempt: r.Attempt,
		Progress: r.Progress, Diagnostics: r.Diagnostics, Host: r.Host, Port: r.Port, TrackingUrl: r.URL, MasterContainer: r.Master,
		Used: idlconv.ToResources(r.Used), SubmittedAt: r.SubmittedAt, EndedAt: r.EndedAt, WaitingFor: r.PendingReason,
	}
}

func toNode(n applications.Node) *api.Node {
	return &api.Node{
		Name: n.Name, Host: n.Host, Rack: n.Rack, Labels: n.Labels,
		Capacity: idlconv.ToResources(n.Capacity), Used: idlconv.ToResources(n.Used), Usable: n.Schedulable,
	}
}
