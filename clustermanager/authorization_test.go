package clustermanager

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/applications"
	"corona/conf"
	"corona/internal/auth"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

var (
	ownerPrincipal = auth.Principal{User: "alice"}
	adminPrincipal = auth.Principal{User: "root", Admin: true}
	// errRedacted represents a response that omits the data that the caller may not read.
	errRedacted = &model.PermissionDeniedError{Message: "redacted"}
)

// authorizationFixture adds objects of ownerPrincipal to fixture, whose Corona session has the same user.
type authorizationFixture struct {
	*fixture
	jobID            int64
	application      string
	unmanagedSession string
}

func newAuthorizationFixture(t *testing.T) *authorizationFixture {
	f := &authorizationFixture{fixture: newFixture(t)}
	require.NoError(t, f.RegisterAgent(model.AgentRegistration{
		Name: "agent1", Instance: "1", Host: "host1", DirectoryID: "1",
		Capacity: model.Resources{CPUs: 8, MemoryMB: 8192}, FirstPort: 20000, LastPort: 20100,
	}, 0))
	job, err := f.SubmitJob(ownerPrincipal, newJobSpec())
	require.NoError(t, err)
	f.application, err = f.SubmitApplication(ownerPrincipal, sessions.Info{Name: "app"}, newSubmission())
	require.NoError(t, err)
	registration, err := f.RegisterMaster(ownerPrincipal, sessions.Info{Name: "unmanaged"})
	require.NoError(t, err)
	f.jobID, f.unmanagedSession = job.ID, registration.Session
	return f
}

func newContainerSpec() *model.ContainerSpec { return &model.ContainerSpec{Argv: []string{"true"}} }

func newJobSpec() *model.JobSpec {
	return &model.JobSpec{Name: "job", Groups: []model.TaskGroupSpec{{
		Name: "main", Container: *newContainerSpec(), Size: model.Resources{CPUs: 1, MemoryMB: 1}, Lines: []string{"private"},
	}}}
}

func newSubmission() applications.Submission {
	return applications.Submission{Size: model.Resources{CPUs: 1, MemoryMB: 1}, Master: newContainerSpec()}
}

func discardResult[T any](_ T, err error) error { return err }

func checkVisible(isVisible bool, err error) error {
	if err == nil && !isVisible {
		return errRedacted
	}
	return err
}

func isPermissionDenied(err error) bool {
	_, isDenied := errors.AsType[*model.PermissionDeniedError](err)
	apiErr, isAPIError := errors.AsType[*model.APIError](err)
	return isDenied || isAPIError && apiErr.Code == model.CodeForbidden
}

type authorizationCase struct {
	name    string // the Manager method, optionally followed by "/" and a variant
	allowed string // the principal kinds that are authorized
	// failsLater is set if an authorized call fails for another reason, such as a missing grant.
	failsLater bool
	call       func(*authorizationFixture, auth.Principal) error
}

func listAuthorizationCases() []authorizationCase {
	const (
		everyone = "anonymous owner other admin agent master"
		users    = "owner other admin"
		owners   = "owner admin"
	)
	type (
		F = *authorizationFixture
		P = auth.Principal
	)
	info := sessions.Info{User: "alice"}
	return []authorizationCase{
		{"SetPolicy", "admin", false, func(f F, p P) error { return f.SetPolicy(p, conf.Default().Policy) }},
		{"SetHostLists", "admin", false, func(f F, p P) error { return f.SetHostLists(p, conf.HostLists{}) }},
		{"SetSafeMode", "admin", false, func(f F, p P) error { return f.SetSafeMode(p, true) }},
		{"DrainNode", "admin", false, func(f F, p P) error { return f.DrainNode(p, "n", true) }},
		{"RemoveLostNode", "admin", true, func(f F, p P) error { return f.RemoveLostNode(p, "n") }},
		{"ClearBlacklist", "admin", false, func(f F, p P) error { return f.ClearBlacklist(p, "n") }},
		{"RestartNode", "admin", false, func(f F, p P) error { return f.RestartNode(p, "n") }},
		{"RestartNodes", "admin", false, func(f F, p P) error { return f.RestartNodes(p, true, 1) }},
		{"ListTokens", "admin", false, func(f F, p P) error { return discardResult(f.ListTokens(p)) }},
		{"RevokeToken", "admin", false, func(f F, p P) error { return f.RevokeToken(p, auth.InitialAdminName) }},
		{"CreateToken", "admin", false, func(f F, p P) error {
			_, _, err := f.CreateToken(p, "carol", auth.RoleUser)
			return err
		}},

		{"AllocateHandle", everyone, false, func(f F, p P) error { return discardResult(f.AllocateHandle(p)) }},
		{"StartSession", everyone, false, func(f F, p P) error { return discardResult(f.StartSession(p, "", info, sessions.DialectCorona2013)) }},
		{"UpdateSession", everyone, false, func(f F, p P) error { return f.UpdateSession(p, f.handle, info) }},
		{"EndSession", everyone, false, func(f F, p P) error { return f.EndSession(p, f.handle, model.SessionSuccessful) }},
		{"HandleSessionHeartbeat", everyone, false, func(f F, p P) error { return f.HandleSessionHeartbeat(p, f.handle, nil) }},
		{"AddRequests", everyone, false, func(f F, p P) error { return f.AddRequests(p, f.handle, sessions.DialectCorona2013, nil) }},
		{"ReleaseRequests", everyone, false, func(f F, p P) error { return f.ReleaseRequests(p, f.handle, nil) }},
		{"HandleNodeFeedback", everyone, false, func(f F, p P) error { return f.HandleNodeFeedback(p, f.handle, nil, nil) }},
		{"ListRunningSessions", everyone, false, func(f F, p P) error { return discardResult(f.ListRunningSessions(p)) }},
		{"GetSessionInfo", everyone, false, func(f F, p P) error { return discardResult(f.GetSessionInfo(p, f.handle)) }},
		{"HandleNodeHeartbeat", everyone, false, func(f F, p P) error {
			return discardResult(f.HandleNodeHeartbeat(p, &nodes.Heartbeat{Name: "n2", Host: "h", CPUs: 1}))
		}},
		{"ResolvePool", everyone, false, func(f F, p P) error {
			_, _, err := f.ResolvePool(p, "", 0)
			return err
		}},
		{"KillSessions/unauthenticated", "anonymous owner admin", false, func(f F, p P) error { return f.KillSessions(p, []string{f.handle}, "") }},
		{"KillSessions/authenticated", owners, false, func(f F, p P) error { return f.KillSessions(p, []string{f.application}, "") }},

		{"SubmitJob", users, false, func(f F, p P) error { return discardResult(f.SubmitJob(p, newJobSpec())) }},
		{"ListJobs", everyone, false, func(f F, p P) error { return discardResult(f.ListJobs(p, model.JobQuery{})) }},
		{"CancelJob", owners, false, func(f F, p P) error { return discardResult(f.CancelJob(p, f.jobID)) }},
		{"RetryJob", owners, true, func(f F, p P) error { return discardResult(f.RetryJob(p, f.jobID)) }},
		{"ScaleJob", owners, true, func(f F, p P) error { return discardResult(f.ScaleJob(p, f.jobID, "", 2)) }},
		{"GetJobStatus", owners, false, func(f F, p P) error {
			status, err := f.GetJobStatus(p, f.jobID)
			return checkVisible(len(status.Groups[0].Command) > 0, err)
		}},
		{"ListJobTasks", owners, false, func(f F, p P) error {
			page, err := f.ListJobTasks(p, f.jobID, model.TaskQuery{})
			return checkVisible(page.Tasks[0].Line != "", err)
		}},
		{"ReadJobOutput", owners, false, func(f F, p P) error {
			return discardResult(f.ReadJobOutput(f.t.Context(), p, f.jobID, model.JobOutputQuery{}))
		}},

		{"SubmitApplication", users, false, func(f F, p P) error { return discardResult(f.SubmitApplication(p, info, newSubmission())) }},
		{"RegisterMaster", users + " master", false, func(f F, p P) error { return discardResult(f.RegisterMaster(p, info)) }},
		{"ListAgentNodes", users + " master", false, func(f F, p P) error { return discardResult(f.ListAgentNodes(p)) }},
		{"UploadChunk", users + " master", false, func(f F, p P) error { return discardResult(f.UploadChunk(p, strings.Repeat("0", 64), 1, 0, nil)) }},
		{"Allocate/application", "master", false, func(f F, p P) error {
			return discardResult(f.Allocate(f.t.Context(), p, f.application, applications.SkipEvents, applications.AllocateRequest{}, 0))
		}},
		{"Allocate/unmanaged", owners, false, func(f F, p P) error {
			return discardResult(f.Allocate(f.t.Context(), p, f.unmanagedSession, applications.SkipEvents, applications.AllocateRequest{}, 0))
		}},
		{"StartApplicationContainer", "master", true, func(f F, p P) error {
			return discardResult(f.StartApplicationContainer(p, f.application, 99, "", newContainerSpec()))
		}},
		{"FinishMasterSession", "master", false, func(f F, p P) error { return f.FinishMasterSession(p, f.application, applications.StageSucceeded, "") }},
		{"GetApplicationContainer", owners + " master", true, func(f F, p P) error { return discardResult(f.GetApplicationContainer(p, f.application, 99)) }},
		{"StopApplicationContainer", owners + " master", true, func(f F, p P) error { return f.StopApplicationContainer(p, f.application, 99) }},
		{"KillApplication", owners + " master", false, func(f F, p P) error { return f.KillApplication(p, f.application) }},
		{"GetApplicationReport", owners + " master", false, func(f F, p P) error { return discardResult(f.GetApplicationReport(p, f.application)) }},
		{"GetApplicationReport/other session", owners, false, func(f F, p P) error { return discardResult(f.GetApplicationReport(p, f.unmanagedSession)) }},
		{"ListApplicationReports", owners + " master", false, func(f F, p P) error {
			reports, err := f.ListApplicationReports(p)
			return checkVisible(len(reports) > 0, err)
		}},
		{"ReadOutput", owners + " master", false, func(f F, p P) error {
			return discardResult(f.ReadOutput(f.t.Context(), p, model.OutputQuery{Session: f.application}))
		}},
		{"ReadOutput/other session", owners, false, func(f F, p P) error {
			return discardResult(f.ReadOutput(f.t.Context(), p, model.OutputQuery{Session: f.unmanagedSession}))
		}},
	}
}

func (f *authorizationFixture) listPrincipals() map[string]auth.Principal {
	return map[string]auth.Principal{
		"anonymous": {},
		"owner":     ownerPrincipal,
		"other":     {User: "bob"},
		"admin":     adminPrincipal,
		"agent":     {User: auth.TokenIdentity{Role: auth.RoleAgent, Name: ownerPrincipal.User}.Owner()},
		"master":    {User: ownerPrincipal.User, Session: f.application, Attempt: 1},
	}
}

func TestEveryCommandAuthorizesEveryPrincipalKind(t *testing.T) {
	for _, testCase := range listAuthorizationCases() {
		for kind := range new(authorizationFixture).listPrincipals() {
			t.Run(testCase.name+"/"+kind, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					f := newAuthorizationFixture(t)
					err := testCase.call(f, f.listPrincipals()[kind])
					isAllowed := slices.Contains(strings.Fields(testCase.allowed), kind)
					require.Equal(t, isAllowed, !isPermissionDenied(err), "error: %v", err)
					if isAllowed && !testCase.failsLater {
						require.NoError(t, err)
					}
				})
			})
		}
	}
}

func TestAuthorizationTableCoversEveryCommand(t *testing.T) {
	var expected []string
	for method := range reflect.TypeFor[*Manager]().Methods() {
		if slices.Contains(slices.Collect(method.Type.Ins()), reflect.TypeFor[auth.Principal]()) {
			expected = append(expected, method.Name)
		}
	}
	covered := map[string]bool{}
	for _, testCase := range listAuthorizationCases() {
		method, _, _ := strings.Cut(testCase.name, "/")
		covered[method] = true
	}
	require.ElementsMatch(t, expected, slices.Collect(maps.Keys(covered)))
}

func TestCoronaCommandsRejectAuthenticatedSessions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newAuthorizationFixture(t)
		expected := &model.InvalidSessionError{Message: "session " + f.application + " was started with a token, and cannot be used on the Corona port"}
		for _, caller := range f.listPrincipals() {
			require.Equal(t, expected, f.UpdateSession(caller, f.application, sessions.Info{}))
			require.Equal(t, expected, f.HandleSessionHeartbeat(caller, f.application, nil))
			require.Equal(t, expected, f.AddRequests(caller, f.application, sessions.DialectCorona2013, nil))
			require.Equal(t, expected, f.ReleaseRequests(caller, f.application, nil))
			require.Equal(t, expected, f.EndSession(caller, f.application, model.SessionKilled))
		}
	})
}
