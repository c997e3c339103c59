package e2e

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/gen-go/api"
	"corona/gen-go/common"
	"corona/gen-go/corona2013"
	"corona/internal/auth"
	"corona/internal/testutil"
	"corona/model"
)

// apiCluster is a manager process, two agent processes with 2 CPUs each, and connections for the admin and user ada.
type apiCluster struct {
	*testutil.Cluster
	ctx context.Context
	ada *client.Conn
}

func startAPICluster(t *testing.T, serveArgs ...string) *apiCluster {
	c := &apiCluster{Cluster: testutil.StartCluster(t, serveArgs...)}
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(t.Context(), 3*testutil.DefaultTimeout)
	t.Cleanup(cancel)
	c.ada = c.ConnectAs("ada", auth.RoleUser)
	c.StartAgent("one", "--cpus", "2")
	c.StartAgent("two", "--cpus", "2", "--label", "ssd")
	return c
}

func (c *apiCluster) assertErrorCode(err error, code api.RefusalCode) {
	c.T.Helper()
	if !client.HasErrorCode(err, code) {
		c.T.Errorf("error is %v, expected code %v", err, code)
	}
}

func (c *apiCluster) registerMaster(conn *client.Conn) *client.Master {
	c.T.Helper()
	m, err := conn.Register(c.ctx, &api.SessionSpec{Name: "test", Host: "front", Port: 80, TrackingUrl: "http://front"})
	require.NoError(c.T, err)
	c.T.Cleanup(m.Close)
	return m
}

// waitForEvents sends changes, then calls Allocate until it has received grantCount grants and endedCount ended containers.
func (c *apiCluster) waitForEvents(m *client.Master, changes client.Changes, grantCount, endedCount int) (events api.AllocateResponse) {
	c.T.Helper()
	for ; len(events.Grants) < grantCount || len(events.Ended) < endedCount; changes = (client.Changes{}) {
		response, err := m.Allocate(c.ctx, changes)
		require.NoError(c.T, err)
		events.Grants, events.Ended = append(events.Grants, response.Grants...), append(events.Ended, response.Ended...)
	}
	return events
}

func (c *apiCluster) acquireGrants(m *client.Master, ask *api.Ask) []*api.Grant {
	c.T.Helper()
	return c.waitForEvents(m, client.Changes{Asks: []*api.Ask{ask}}, int(ask.Count), 0).Grants
}

func makeShellLaunch(script string) *common.LaunchSpec {
	return &common.LaunchSpec{Argv: []string{"sh", "-c", script}}
}

// waitForOutputLine returns a container's stdout as soon as it contains a newline.
func (c *apiCluster) waitForOutputLine(session, container string) string {
	c.T.Helper()
	query, text := model.OutputQuery{Session: session, Name: container, Streams: model.StreamStdout, Wait: model.MaxOutputWait}, ""
	for !strings.Contains(text, "\n") {
		page, err := c.ada.ReadOutput(c.ctx, query)
		require.NoError(c.T, err)
		for _, chunk := range page.Chunks {
			text += string(chunk.Data)
		}
		query.Cursor = page.Cursor
	}
	return strings.TrimSpace(text)
}

// credentialsScript prints the master's address, token and PID, so that the test can call the API as that master.
const credentialsScript = "echo $CORONA_ADDR $CORONA_TOKEN $$; exec sleep 600"

func (c *apiCluster) killMaster(id string, attempt int) {
	c.T.Helper()
	pid, err := strconv.Atoi(strings.Fields(c.waitForOutputLine(id, fmt.Sprint("master-", attempt)))[2])
	require.NoError(c.T, err)
	require.NoError(c.T, syscall.Kill(pid, syscall.SIGKILL))
}

// connectAsMaster connects with the address and token that credentialsScript printed in the given attempt.
func (c *apiCluster) connectAsMaster(id string, attempt int) *client.Conn {
	c.T.Helper()
	fields := strings.Fields(c.waitForOutputLine(id, fmt.Sprint("master-", attempt)))
	return testutil.Connect(c.T, client.Options{Addrs: fields[:1], Token: fields[1]})
}

func (c *apiCluster) submitApplication(script string, maxAttempts int32) string {
	c.T.Helper()
	id, err := c.ada.Containers().SubmitApplication(c.ctx, &api.ApplicationSpec{Name: "app", Master: makeShellLaunch(script), MaxAttempts: maxAttempts})
	require.NoError(c.T, err)
	return id
}

func (c *apiCluster) waitForOutcome(id string) string {
	c.T.Helper()
	report, err := c.ada.FollowApplication(c.ctx, id, nil)
	require.NoError(c.T, err)
	return fmt.Sprintf("%v at attempt %d: %s", report.State, report.Attempt, report.Diagnostics)
}

func (c *apiCluster) assertFormatsAs(actual any, expected string) {
	c.T.Helper()
	if fmt.Sprint(actual) != expected {
		c.T.Errorf("actual %q, expected %q", fmt.Sprint(actual), expected)
	}
}

func (c *apiCluster) waitUntilIdle() {
	c.T.Helper()
	testutil.WaitUntil(c.T, "no CPU is allocated", func() bool {
		nodes, err := c.ada.Containers().ListNodes(c.ctx)
		return err == nil && len(nodes) == 2 && nodes[0].Used.Cpus+nodes[1].Used.Cpus == 0
	})
}

func TestContainersSurviveManagerRestart(t *testing.T) {
	t.Parallel()
	c := startAPICluster(t)
	m := c.registerMaster(c.ada)
	c.assertFormatsAs([]any{m.Pool, m.Attempt, m.NodeCount, m.Smallest.Cpus, m.Largest.Cpus, m.Largest.MemoryMB}, "[default.ada 1 2 1 2 4096]")

	labelledGrant := c.acquireGrants(m, &api.Ask{ID: 1, Count: 1, Labels: []string{"ssd"}, Size: &common.Resources{Cpus: 2}})[0]
	secondGrant := c.acquireGrants(m, &api.Ask{ID: 2, Count: 1, Hosts: []string{"127.0.0.1"}, OnlyHosts: true})[0]
	c.assertFormatsAs([]any{labelledGrant.Ask, labelledGrant.Node, secondGrant.Ask, secondGrant.Node}, "[1 two 2 one]")
	sleeper, err := m.Start(c.ctx, labelledGrant.ID, "sleeper", makeShellLaunch("echo $CORONA_APPLICATION_ID $CORONA_APPLICATION_ATTEMPT $CORONA_CONTAINER_ID [$CORONA_TOKEN]; sleep 600"))
	require.NoError(t, err)
	c.assertFormatsAs(strings.Replace(c.waitForOutputLine(m.Session, sleeper.Name), m.Session+"/", "", 1), m.Session+" 1 sleeper.1 []")
	_, err = m.Start(c.ctx, secondGrant.ID, "", makeShellLaunch("exit 7"))
	require.NoError(t, err)

	c.Manager.Restart(t)
	ended := c.waitForEvents(m, client.Changes{}, 0, 1).Ended[0]
	c.assertFormatsAs([]any{ended.Name, ended.ExitStatus.Reason, ended.ExitStatus.Code}, "[container.2 EXITED 7]")
	repeated, err := m.Start(c.ctx, secondGrant.ID, "", makeShellLaunch("exit 8"))
	require.NoError(t, err)
	c.assertFormatsAs([]any{repeated.State, repeated.ExitStatus.Code}, "[ENDED 7]")
	testutil.WaitUntil(t, "the sleeper container is running", func() bool {
		status, err := m.GetContainer(c.ctx, labelledGrant.ID)
		return err == nil && status.State == common.ContainerState_RUNNING
	})
	require.NoError(t, m.Stop(c.ctx, labelledGrant.ID))
	c.assertFormatsAs(c.waitForEvents(m, client.Changes{}, 0, 1).Ended[0].ExitStatus.Reason, "STOPPED")

	require.NoError(t, m.Finish(c.ctx, errors.New("test failure")))
	c.assertFormatsAs(c.waitForOutcome(m.Session), "FAILED at attempt 1: test failure")
	c.assertErrorCode(m.Send(c.ctx, client.Changes{}), api.RefusalCode_FENCED)
	c.waitUntilIdle()
}

// waitForResponse calls Allocate until a response satisfies predicate, and returns that response.
func (c *apiCluster) waitForResponse(m *client.Master, predicate func(*api.AllocateResponse) bool) *api.AllocateResponse {
	c.T.Helper()
	for {
		response, err := m.Allocate(c.ctx, client.Changes{})
		require.NoError(c.T, err)
		if predicate(response) {
			return response
		}
	}
}

func hasRevocations(response *api.AllocateResponse) bool { return len(response.Revocations) > 0 }

func TestUnusedGrantExpires(t *testing.T) {
	t.Parallel()
	c := startAPICluster(t, "-D", "sessions.grant_expiry=200ms")
	m := c.registerMaster(c.ada)
	require.NoError(t, m.Send(c.ctx, client.Changes{Asks: []*api.Ask{{ID: 1, Count: 1}}}))
	revoked := c.waitForResponse(m, hasRevocations).Revocations[0]
	c.assertFormatsAs([]any{revoked.Cause, revoked.HadContainer}, "[EXPIRED false]")
	_, err := m.Start(c.ctx, revoked.Grant, "", makeShellLaunch("true"))
	c.assertErrorCode(err, api.RefusalCode_GRANT_GONE)
	c.waitUntilIdle()
}

func TestMasterReceivesPreemptionAndNodeEvents(t *testing.T) {
	t.Parallel()
	c := startAPICluster(t, "-D", "preemption.after_share=100ms", "-D", "preemption.minimum_interval=100ms")
	m := c.registerMaster(c.ada)
	for _, grant := range c.acquireGrants(m, &api.Ask{ID: 1, Count: 4}) {
		started, err := m.Start(c.ctx, grant.ID, "", makeShellLaunch("trap 'exit 5' TERM; echo up; sleep 600 & wait"))
		require.NoError(t, err)
		c.waitForOutputLine(m.Session, started.Name)
	}
	bob := c.registerMaster(c.ConnectAs("bob", auth.RoleUser))
	c.acquireGrants(bob, &api.Ask{ID: 1, Count: 1})
	var revocations []*api.Revocation
	ended := c.waitForResponse(m, func(response *api.AllocateResponse) bool {
		revocations = append(revocations, response.Revocations...)
		return len(response.Ended) > 0
	}).Ended[0]
	c.assertFormatsAs([]any{len(revocations), ended.ExitStatus.Reason, ended.ExitStatus.Code}, "[1 PREEMPTED 5]")
	c.assertFormatsAs([]any{revocations[0].Cause, revocations[0].HadContainer, revocations[0].Grant == ended.Grant}, "[PREEMPTED true true]")

	c.StartAgent("three", "--cpus", "3")
	response := c.waitForResponse(m, func(response *api.AllocateResponse) bool {
		return slices.ContainsFunc(response.NodeChanges, func(n *api.NodeChange) bool { return n.Node == "three" && n.Usable })
	})
	c.assertFormatsAs([]any{response.NodeCount, response.Headroom.Cpus}, "[3 3]")
}

func TestApplicationMasterIsRetriedAndFenced(t *testing.T) {
	t.Parallel()
	c := startAPICluster(t)
	id := c.submitApplication(credentialsScript, 0)
	firstMaster := c.registerMaster(c.connectAsMaster(id, 1))
	grants := c.acquireGrants(firstMaster, &api.Ask{ID: 1, Count: 3})
	worker, err := firstMaster.Start(c.ctx, grants[0].ID, "worker", makeShellLaunch("sleep 600"))
	require.NoError(t, err)
	require.NoError(t, firstMaster.Send(c.ctx, client.Changes{Progress: new(0.5)}))
	report, err := c.ada.Containers().GetReport(c.ctx, id)
	require.NoError(t, err)
	c.assertFormatsAs([]any{report.State, report.User, report.Progress, report.TrackingUrl, report.Used.Cpus}, "[RUNNING ada 0.5 http://front 4]")

	allocateResult := make(chan error)
	go func() {
		_, err := firstMaster.Allocate(c.ctx, client.Changes{})
		allocateResult <- err
	}()
	c.killMaster(id, 1)
	c.assertErrorCode(<-allocateResult, api.RefusalCode_FENCED)
	_, err = firstMaster.Start(c.ctx, grants[1].ID, "", makeShellLaunch("true"))
	c.assertErrorCode(err, api.RefusalCode_FENCED)
	c.assertErrorCode(firstMaster.Finish(c.ctx, nil), api.RefusalCode_FENCED)

	secondMaster := c.registerMaster(c.connectAsMaster(id, 2))
	c.assertFormatsAs([]any{secondMaster.Attempt, len(secondMaster.Survivors), secondMaster.Survivors[0].Name}, "[2 1 "+worker.Name+"]")
	c.assertFormatsAs(len(c.acquireGrants(secondMaster, &api.Ask{ID: 1, Count: 2})), "2")
	require.NoError(t, secondMaster.FinishAs(c.ctx, api.ApplicationState_SUCCEEDED, "all done"))
	c.killMaster(id, 2)
	c.assertFormatsAs(c.waitForOutcome(id), "SUCCEEDED at attempt 2: all done")

	c.assertFormatsAs(c.waitForOutcome(c.submitApplication("exit 3", 2)), "FAILED at attempt 2: the master of attempt 2 ended: exit code 3")
	c.assertFormatsAs(c.waitForOutcome(c.submitApplication("true", 0)), "SUCCEEDED at attempt 1: ")
	killedID := c.submitApplication("sleep 600", 0)
	require.NoError(t, errors.Join(c.ada.Containers().KillApplication(c.ctx, killedID), c.ada.Containers().KillApplication(c.ctx, killedID)))
	c.assertFormatsAs(c.waitForOutcome(killedID), "KILLED at attempt 1: killed by ada")
	c.waitUntilIdle()
}

func TestUnresponsiveMasterIsReplaced(t *testing.T) {
	t.Parallel()
	c := startAPICluster(t, "-D", "sessions.master_expiry=300ms")
	c.assertFormatsAs(c.waitForOutcome(c.submitApplication("sleep 600", 2)), "FAILED at attempt 2: the master of attempt 2 ended: it made no call for 300ms")
	c.waitUntilIdle()
}

func TestSessionAccessRequiresOwnership(t *testing.T) {
	t.Parallel()
	c := startAPICluster(t)
	adaMaster := c.registerMaster(c.ada)
	grant := c.acquireGrants(adaMaster, &api.Ask{Count: 1})[0].ID
	id := c.submitApplication(credentialsScript, 0)
	master, bob := c.connectAsMaster(id, 1), c.ConnectAs("bob", auth.RoleUser)
	for _, nonOwner := range []*client.Conn{bob, master} {
		containers := nonOwner.Containers()
		_, allocateErr := containers.Allocate(c.ctx, &api.AllocateRequest{Session: adaMaster.Session, Releases: []int32{grant}})
		_, startErr := containers.StartContainer(c.ctx, &api.StartRequest{Session: adaMaster.Session, Grant: grant, Launch: makeShellLaunch("true")})
		_, getErr := containers.GetContainer(c.ctx, adaMaster.Session, grant)
		_, reportErr := containers.GetReport(c.ctx, adaMaster.Session)
		for _, err := range []error{
			allocateErr, startErr, getErr, reportErr,
			containers.StopContainer(c.ctx, adaMaster.Session, grant), containers.FinishSession(c.ctx, adaMaster.Session, api.ApplicationState_FAILED, ""),
		} {
			c.assertErrorCode(err, api.RefusalCode_FORBIDDEN)
		}
	}
	c.assertErrorCode(bob.Containers().KillApplication(c.ctx, id), api.RefusalCode_FORBIDDEN)
	c.assertErrorCode(c.ada.Containers().FinishSession(c.ctx, id, api.ApplicationState_SUCCEEDED, ""), api.RefusalCode_FORBIDDEN)
	if _, err := bob.ReadOutput(c.ctx, model.OutputQuery{Session: id, Streams: model.StreamStdout}); err == nil {
		t.Error("bob read the output of ada's master")
	}
	for conn, expected := range map[*client.Conn]string{bob: "0", c.ada: "2", c.Admin: "2"} {
		reports, err := conn.Containers().ListApplications(c.ctx)
		require.NoError(t, err)
		c.assertFormatsAs(len(reports), expected)
	}

	for _, route := range testutil.ListForbiddenRoutes(t, auth.RoleSession) {
		if status := testutil.ProbeRoute(t, c.Manager.HTTPAddr, route, master.Options().Token); status != 403 {
			t.Errorf("route %v returned %d for a master's token, expected 403", route, status)
		}
	}
	c.assertCoronaPortDeniesAccess(adaMaster.Session)
	_, err := adaMaster.Start(c.ctx, grant, "", makeShellLaunch("true"))
	require.NoError(t, err)
	require.NoError(t, c.Admin.Containers().KillApplication(c.ctx, id))
}

func (c *apiCluster) assertCoronaPortDeniesAccess(handle string) {
	socket := thrift.NewTSocketConf(c.Manager.Addr, nil)
	require.NoError(c.T, socket.Open())
	defer socket.Close()
	protocol := thrift.NewTBinaryProtocolConf(thrift.NewTFramedTransportConf(socket, nil), nil)
	port := corona2013.NewClusterManagerServiceClient(thrift.NewTStandardClient(protocol, protocol))
	for call, err := range map[string]error{
		"request":   port.RequestResource(c.ctx, handle, []*corona2013.ResourceRequest{{ID: 99, Type: corona2013.ResourceType_MAP}}),
		"release":   port.ReleaseResource(c.ctx, handle, []int32{1}),
		"heartbeat": port.SessionHeartbeat(c.ctx, handle),
		"end":       port.SessionEnd(c.ctx, handle, corona2013.SessionStatus_SUCCESSFUL),
		"kill":      port.KillSession(c.ctx, handle),
	} {
		if err == nil || !strings.Contains(fmt.Sprint(err), "token") {
			c.T.Errorf("%s on the Corona port: %v", call, err)
		}
	}
}

func TestInvalidCallsHaveNoEffect(t *testing.T) {
	t.Parallel()
	c := startAPICluster(t)
	m, containers := c.registerMaster(c.ada), c.ada.Containers()
	validAsk := &api.Ask{ID: 1, Count: 1}
	for _, invalid := range []*api.Ask{
		{ID: -1, Count: 1}, {ID: 2}, {ID: 2, Count: math.MaxInt32}, {ID: 2, Count: 1, OnlyHosts: true},
		{ID: 2, Count: 1, Size: &common.Resources{MemoryMB: -1}}, {ID: 2, Count: 1, Hosts: []string{"a"}, ExcludeHosts: []string{"A"}},
	} {
		c.assertErrorCode(m.Send(c.ctx, client.Changes{Asks: []*api.Ask{validAsk, invalid}}), api.RefusalCode_INVALID)
	}
	c.assertErrorCode(m.Send(c.ctx, client.Changes{Progress: new(math.NaN())}), api.RefusalCode_INVALID)
	c.assertErrorCode(m.FinishAs(c.ctx, api.ApplicationState_RUNNING, ""), api.RefusalCode_INVALID)
	unknownFile := &common.LaunchSpec{Argv: []string{"x"}, Files: []*common.File{{Path: "x", Sha256: strings.Repeat("0", 64)}}}
	for _, invalid := range []*api.ApplicationSpec{
		{}, {Master: unknownFile}, {Master: makeShellLaunch("\xff")}, {Master: makeShellLaunch("true"), Priority: 256},
		{Master: makeShellLaunch("true"), MaxAttempts: -1}, {Master: makeShellLaunch("true"), Pool: "no such pool"},
	} {
		_, err := containers.SubmitApplication(c.ctx, invalid)
		c.assertErrorCode(err, api.RefusalCode_INVALID)
	}
	c.assertErrorCode(containers.KillApplication(c.ctx, "1.1"), api.RefusalCode_NOT_FOUND)
	c.waitUntilIdle()

	grant := c.acquireGrants(m, validAsk)[0].ID
	_, err := m.Start(c.ctx, grant, "../x", makeShellLaunch("true"))
	c.assertErrorCode(err, api.RefusalCode_INVALID)
	_, err = m.Start(c.ctx, grant, "", &common.LaunchSpec{Argv: []string{"no-such-program"}})
	require.NoError(t, err)
	c.assertFormatsAs(c.waitForEvents(m, client.Changes{}, 0, 1).Ended[0].ExitStatus.Reason, "LAUNCH_FAILED")

	fixedCallID := client.WithCallID(c.ctx, "one submission")
	for range 2 {
		_, err := containers.SubmitApplication(fixedCallID, &api.ApplicationSpec{Master: makeShellLaunch("true")})
		require.NoError(t, err)
	}
	reports, err := containers.ListApplications(c.ctx)
	require.NoError(t, err)
	c.assertFormatsAs(len(reports), "2")
}
