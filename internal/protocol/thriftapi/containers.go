package thriftapi

import (
	"context"
	"errors"
	"time"

	"corona/clustermanager"
	"corona/clustermanager/applications"
	"corona/gen-go/api"
	"corona/internal/auth"
	"corona/internal/httpserver"
	"corona/internal/idlconv"
	"corona/model"
	"corona/sessions"
)

// ContainerService implements the service in thrift/api.thrift.
type ContainerService struct{ Manager *clustermanager.Manager }

// Mount admits RoleFenced, so that the master of a superseded attempt receives CodeFenced.
func (c ContainerService) Mount(server *httpserver.Server) {
	server.MountThrift(api.CONTAINERS_PATH, api.NewContainersProcessor(c), httpserver.AccessPolicy{
		Roles: auth.RoleUser | auth.RoleSession | auth.RoleFenced,
		Methods: map[string]auth.Role{
			"submitApplication": auth.RoleUser,
			"listApplications":  auth.RoleUser,
			"killApplication":   auth.RoleUser,
			"getReport":         auth.RoleUser | auth.RoleSession,
			"listNodes":         auth.RoleUser | auth.RoleSession,
		},
	})
}

// toAPIError converts err to the IDL's exception type, unless the call is retryable.
func toAPIError(err error) error {
	if err == nil || model.IsTransient(err) || errors.Is(err, context.Canceled) {
		return err
	}
	code := model.CodeInvalid
	if apiErr, ok := errors.AsType[*model.APIError](err); ok {
		code = apiErr.Code
	}
	return &api.Refusal{Code: api.RefusalCode(code), Message: err.Error()}
}

var errMissingArgument = &api.Refusal{Code: api.RefusalCode_INVALID, Message: "the call's argument is missing"}

func (c ContainerService) RegisterSession(ctx context.Context, spec *api.SessionSpec) (*api.Registration, error) {
	if spec == nil {
		return nil, errMissingArgument
	}
	priority, err := parsePriority(spec.Priority)
	if err != nil {
		return nil, toAPIError(err)
	}
	info := sessions.Info{Name: spec.Name, Pool: spec.Pool, Priority: priority, Host: spec.Host, Port: spec.Port, URL: spec.TrackingUrl}
	r, err := c.Manager.RegisterMaster(httpserver.GetPrincipal(ctx), info)
	return &api.Registration{
		Session: r.Session, Pool: r.Pool, Smallest: idlconv.ToResources(r.MinAllocation), Largest: idlconv.ToResources(r.MaxAllocation),
		NodeCount: int32(r.NodeCount), Attempt: r.Attempt, Survivors: idlconv.MapSlice(r.PreviousContainers, toContainer), ExpiryMs: r.Expiry.Milliseconds(),
	}, toAPIError(err)
}

func (c ContainerService) Allocate(ctx context.Context, idl *api.AllocateRequest) (*api.AllocateResponse, error) {
	if idl == nil {
		return nil, errMissingArgument
	}
	request, err := fromAllocateRequest(idl)
	if err != nil {
		return nil, toAPIError(err)
	}
	response, err := c.Manager.Allocate(ctx, httpserver.GetPrincipal(ctx), idl.Session, idl.ResponseId, request, time.Duration(idl.WaitMs)*time.Millisecond)
	return toAllocateResponse(&response), toAPIError(err)
}

func (c ContainerService) StartContainer(ctx context.Context, r *api.StartRequest) (*api.Container, error) {
	if r == nil {
		return nil, errMissingArgument
	}
	container, err := c.Manager.StartApplicationContainer(httpserver.GetPrincipal(ctx), r.Session, r.Grant, r.Label, idlconv.FromLaunchSpec(r.Launch, "", false))
	return toContainer(container), toAPIError(err)
}

func (c ContainerService) GetContainer(ctx context.Context, session string, grant int32) (*api.Container, error) {
	container, err := c.Manager.GetApplicationContainer(httpserver.GetPrincipal(ctx), session, grant)
	return toContainer(container), toAPIError(err)
}

func (c ContainerService) StopContainer(ctx context.Context, session string, grant int32) error {
	return toAPIError(c.Manager.StopApplicationContainer(httpserver.GetPrincipal(ctx), session, grant))
}

func (c ContainerService) FinishSession(ctx context.Context, session string, state api.ApplicationState, diagnostics string) error {
	return toAPIError(c.Manager.FinishMasterSession(httpserver.GetPrincipal(ctx), session, applications.Stage(state), diagnostics))
}

func (c ContainerService) SubmitApplication(ctx context.Context, spec *api.ApplicationSpec) (string, error) {
	if spec == nil {
		return "", errMissingArgument
	}
	priority, err := parsePriority(spec.Priority)
	if err != nil {
		return "", toAPIError(err)
	}
	id, err := c.Manager.SubmitApplication(httpserver.GetPrincipal(ctx), sessions.Info{Name: spec.Name, Pool: spec.Pool, Priority: priority}, applications.Submission{
		Size: idlconv.FromResources(spec.Size), Labels: spec.Labels, Master: idlconv.FromLaunchSpec(spec.Master, "", false), MaxAttempts: spec.MaxAttempts,
	})
	return id, toAPIError(err)
}

func (c ContainerService) GetReport(ctx context.Context, id string) (*api.Report, error) {
	report, err := c.Manager.GetApplicationReport(httpserver.GetPrincipal(ctx), id)
	return toReport(report), toAPIError(err)
}

func (c ContainerService) ListApplications(ctx context.Context) ([]*api.Report, error) {
	reports, err := c.Manager.ListApplicationReports(httpserver.GetPrincipal(ctx))
	return convertList(reports, toReport), toAPIError(err)
}

func (c ContainerService) KillApplication(ctx context.Context, id string) error {
	return toAPIError(c.Manager.KillApplication(httpserver.GetPrincipal(ctx), id))
}

func (c ContainerService) ListNodes(ctx context.Context) ([]*api.Node, error) {
	nodes, err := c.Manager.ListAgentNodes(httpserver.GetPrincipal(ctx))
	return convertList(nodes, toNode), toAPIError(err)
}
