package state_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/applications"
	"corona/conf"
	"corona/internal/auth"
	"corona/model"
	"corona/sessions"
)

// fakeMaster is the client of a container API session.
type fakeMaster struct {
	*fixture
	principal  auth.Principal
	handle     string
	responseID int32
}

func (f *fixture) enableMasters() {
	f.MasterEnv = func(*sessions.Session, int32) []string { return nil }
	f.runUntilIdle()
}

func (f *fixture) startMaster(poolName string) *fakeMaster {
	f.enableMasters()
	master := &fakeMaster{fixture: f, principal: auth.Principal{User: "alice"}}
	var err error
	master.handle, err = f.StartMasterSession(master.principal, sessions.Info{Pool: poolName})
	require.NoError(f.t, err)
	return master
}

func newSleepSpec() *model.ContainerSpec {
	return &model.ContainerSpec{Argv: []string{"sleep", "600"}}
}

// submitApplication submits an application and returns the master of its first attempt.
func (f *fixture) submitApplication(poolName string, maxAttempts int32) *fakeMaster {
	handle, err := f.SubmitApplication(auth.Principal{User: "alice"}, sessions.Info{Pool: poolName},
		applications.Submission{Master: newSleepSpec(), MaxAttempts: maxAttempts})
	require.NoError(f.t, err)
	f.enableMasters()
	return &fakeMaster{fixture: f, principal: auth.Principal{User: "alice", Session: handle, Attempt: 1}, handle: handle}
}

func (m *fakeMaster) newNextAttempt() *fakeMaster {
	next := &fakeMaster{fixture: m.fixture, principal: m.principal, handle: m.handle}
	next.principal.Attempt++
	return next
}

func (f *fixture) registerWorker(name string, cpus int64) {
	require.NoError(f.t, f.RegisterAgent(model.AgentRegistration{
		AgentIdentity: model.AgentIdentity{Name: name, Instance: "i"}, Host: name, DirectoryID: "f",
		Capacity: model.Resources{CPUs: cpus, MemoryMB: 1024}, FirstPort: 1, LastPort: 9,
	}, 0, resolveRackByName))
	f.runUntilIdle()
}

func newAllocateRequest(id, count int32, constraints sessions.Constraints) applications.AllocateRequest {
	constraints.Type = model.TypeContainer
	return applications.AllocateRequest{Asks: []applications.Ask{{ID: id, Count: count, Constraints: &constraints}}}
}

// tryAllocate calls Allocate without advancing responseID, as if the response were lost.
func (m *fakeMaster) tryAllocate(changes applications.AllocateRequest) (applications.AllocateResponse, error) {
	if _, err := m.Allocate(m.principal, m.handle, m.responseID, &changes, resolveRackByName); err != nil {
		return applications.AllocateResponse{}, err
	}
	m.runUntilIdle()
	return m.BuildAllocateResponse(m.principal, m.handle, m.responseID)
}

func (m *fakeMaster) callAllocate(changes applications.AllocateRequest) applications.AllocateResponse {
	m.t.Helper()
	response, err := m.tryAllocate(changes)
	require.NoError(m.t, err)
	m.responseID = response.ResponseID
	return response
}

func (m *fakeMaster) readEvents() applications.AllocateResponse {
	m.t.Helper()
	return m.callAllocate(applications.AllocateRequest{})
}

func (m *fakeMaster) startContainer(grant int32) applications.Container {
	m.t.Helper()
	started, err := m.StartApplicationContainer(m.principal, m.handle, grant, "work", newSleepSpec())
	require.NoError(m.t, err)
	return started
}

func (m *fakeMaster) getReport() applications.Report {
	report, err := m.GetApplicationReport(auth.Principal{User: "alice"}, m.handle)
	require.NoError(m.t, err)
	return report
}

func listAskIDs(response applications.AllocateResponse) (asks []int32) {
	for _, grant := range response.Grants {
		asks = append(asks, grant.Ask)
	}
	slices.Sort(asks)
	return asks
}

func requireErrorCode(t *testing.T, err error, code model.ErrorCode) {
	t.Helper()
	if apiError, ok := errors.AsType[*model.APIError](err); !ok || apiError.Code != code {
		t.Fatalf("actual %v, expected an APIError with code %d", err, code)
	}
}

func TestAllocateIsIdempotentAcrossFailover(t *testing.T) {
	f := newFixture(t)
	f.registerWorker("a1", 2)
	master := f.startMaster("p")
	first, err := master.tryAllocate(newAllocateRequest(7, 3, sessions.Constraints{}))
	require.NoError(f.t, err)
	require.Equal(t, []int32{7, 7}, listAskIDs(first), "grants")
	require.Equal(t, "a1 0", fmt.Sprint(first.Grants[0].Rack, first.NodeCount, first.Headroom.CPUs), "rack, nodes and headroom")

	f.registerWorker("b1", 2)
	f.failOver()
	f.failOver()
	repeated := master.callAllocate(newAllocateRequest(7, 3, sessions.Constraints{}))
	require.Equal(t, fmt.Sprint(1, 2, first.Grants[1].ID), fmt.Sprint(repeated.ResponseID, len(repeated.Grants), repeated.Grants[1].ID), "the retried response")
	require.Equal(t, []int32{7}, listAskIDs(master.readEvents()), "grants made during the failover")
	require.EqualValues(t, 0, master.callAllocate(applications.AllocateRequest{Releases: []int32{1, 2, 3}}).Len(), "events after the grants are released")
	require.EqualValues(t, 0, master.callAllocate(newAllocateRequest(7, 3, sessions.Constraints{})).Len(), "events after a repeated ask")

	master.responseID = 0
	_, err = master.tryAllocate(newAllocateRequest(8, 1, sessions.Constraints{}))
	require.ErrorContains(t, err, "the last response had 2")
	require.EqualValues(t, 0, f.Sessions.RequestCount(), "requests after a rejected call")
}

func TestAsksHavePrioritiesGangsAndCanBeCancelled(t *testing.T) {
	f := newFixture(t)
	master := f.startMaster("p")
	master.callAllocate(newAllocateRequest(1, 1, sessions.Constraints{}))
	master.callAllocate(newAllocateRequest(2, 1, sessions.Constraints{Priority: 1}))
	f.registerWorker("a1", 1)
	require.Equal(t, []int32{2}, listAskIDs(master.readEvents()), "the first grant")
	require.EqualValues(t, 0, master.callAllocate(applications.AllocateRequest{Cancels: []int32{1, 2}, Releases: []int32{2}}).Len(), "after a cancel")
	require.EqualValues(t, 0, master.callAllocate(newAllocateRequest(3, 2, sessions.Constraints{Gang: "g"})).Len(), "events while only part of the gang fits")
	f.registerWorker("b1", 1)
	require.Equal(t, []int32{3, 3}, listAskIDs(master.readEvents()), "a complete gang")
}

func TestAGrantWithNoContainerExpires(t *testing.T) {
	f := newFixture(t)
	f.registerWorker("a1", 2)
	master := f.startMaster("p")
	grants := master.callAllocate(newAllocateRequest(1, 2, sessions.Constraints{})).Grants
	require.Equal(t, master.startContainer(grants[0].ID).ID, master.startContainer(grants[0].ID).ID, "a second start")
	f.advanceClock(f.config.Sessions.GrantExpiry - 10*time.Second)
	f.failOver()
	f.enableMasters()
	f.advanceClock(f.config.Sessions.GrantExpiry - 10*time.Second)
	require.EqualValues(t, 0, master.readEvents().Len(), "events before GrantExpiry has elapsed on the new leader")
	f.advanceClock(20 * time.Second)
	revoked := master.readEvents().Revocations
	require.Equal(t, fmt.Sprint(1, grants[1].ID, applications.CauseExpired), fmt.Sprint(len(revoked), revoked[0].Grant, revoked[0].Cause), "revoked")
	_, err := master.StartApplicationContainer(master.principal, master.handle, grants[1].ID, "", newSleepSpec())
	requireErrorCode(t, err, model.CodeGrantEnded)
	require.EqualValues(t, 1, f.Sessions.RequestCount(), "requests")

	f.unresponsive[master.handle] = true
	f.advanceClock(f.config.Sessions.MasterExpiry + time.Minute)
	require.Equal(t, applications.StageFailed, master.getReport().Stage, "stage after the session expired")
}

func TestMasterReceivesPreemptionAndNodeEvents(t *testing.T) {
	f := newFixture(t, withFastPreemption)
	f.registerWorker("a1", 2)
	master := f.startMaster("p")
	for _, grant := range master.callAllocate(newAllocateRequest(1, 2, sessions.Constraints{})).Grants {
		master.startContainer(grant.ID)
	}
	f.startMaster("q").callAllocate(newAllocateRequest(1, 1, sessions.Constraints{}))
	f.advanceClock(3 * time.Second)
	revoked := master.readEvents().Revocations
	require.Equal(t, fmt.Sprint(1, applications.CausePreempted, true), fmt.Sprint(len(revoked), revoked[0].Cause, revoked[0].HadContainer), "revoked")

	f.registerWorker("b1", 1)
	f.removeNode("a1")
	f.advanceClock(2 * time.Second)
	events := master.readEvents()
	require.Equal(t, []applications.NodeChange{{Node: "a1", Host: "a1"}, {Node: "b1", Host: "b1", Schedulable: true}}, events.NodeChanges, "node changes")
	require.Equal(t, applications.CauseNodeLost, events.Revocations[0].Cause, "the lost grant")
	require.Len(t, events.Ended, 2, "ended containers")
	f.DrainNode(f.Nodes.Find("b1"), true)
	f.advanceClock(2 * time.Second)
	events = master.readEvents()
	require.Equal(t, "1 0", fmt.Sprint(len(events.NodeChanges), events.NodeCount), "after a drain")
}

func TestMasterOnLostNodeIsFencedAndRestartedWithoutFailure(t *testing.T) {
	f := newFixture(t)
	first := f.submitApplication("p", 1)
	require.Equal(t, "WAITING true", fmt.Sprint(first.getReport().Stage, first.getReport().PendingReason != ""), "without capacity")
	f.registerWorker("a1", 1)
	f.registerWorker("b1", 3)
	grants := first.callAllocate(newAllocateRequest(1, 4, sessions.Constraints{})).Grants
	previousContainer := first.startContainer(grants[0].ID)
	f.failOver()
	f.enableMasters()
	f.removeNode("a1")

	_, err := first.tryAllocate(applications.AllocateRequest{})
	requireErrorCode(t, err, model.CodeFenced)
	require.Equal(t, "false true", fmt.Sprint(f.IsCurrentAttempt(first.handle, 1), f.IsCurrentAttempt(first.handle, 2)), "current attempts")
	second := first.newNextAttempt()
	registration, err := f.RegisterMaster(second.principal, second.handle, sessions.Info{URL: "http://b1"})
	require.NoError(f.t, err)
	require.Equal(t, fmt.Sprint(1, previousContainer.ID), fmt.Sprint(len(registration.PreviousContainers), registration.PreviousContainers[0].ID),
		"PreviousContainers")
	report := second.getReport()
	require.Equal(t, "RUNNING 2 2 master-2 http://b1", fmt.Sprint(report.Stage, report.Attempt, report.Used.CPUs, " ", report.Master, " ", report.URL),
		"the report")
	require.Equal(t, []int32{1}, listAskIDs(second.callAllocate(newAllocateRequest(1, 1, sessions.Constraints{}))), "an id of the last attempt")

	require.NoError(f.t, f.FinishMasterSession(second.principal, second.handle, applications.StageFailed, "bad input"))
	require.NoError(f.t, f.FinishMasterSession(second.principal, second.handle, applications.StageFailed, "bad input"))
	require.EqualValues(t, 1, second.getReport().Used.CPUs, "CPUs allocated while the master exits")
	f.unresponsive[second.handle] = true
	f.advanceClock(15 * time.Second)
	require.Equal(t, "FAILED bad input", fmt.Sprint(second.getReport().Stage, " ", second.getReport().Diagnostics), "final stage and diagnostics")
	require.False(t, f.IsCurrentAttempt(first.handle, 2), "its token")
}

func TestRegistrationReturnsCurrentAgents(t *testing.T) {
	f := newFixture(t)
	requireRegistration := func(description, expected string) {
		t.Helper()
		master := f.startMaster("p")
		registration, err := f.RegisterMaster(master.principal, master.handle, sessions.Info{})
		require.NoError(f.t, err)
		require.Equal(t, expected, fmt.Sprintf("%d nodes, of up to %d CPUs", registration.NodeCount, registration.MaxAllocation.CPUs), description)
	}
	requireRegistration("without agents", "0 nodes, of up to 0 CPUs")
	f.registerWorker("a1", 2)
	f.registerWorker("a2", 4)
	requireRegistration("after two agents registered", "2 nodes, of up to 4 CPUs")
	f.registerWorker("a2", 8)
	requireRegistration("after a2 added CPUs", "2 nodes, of up to 8 CPUs")
	f.DrainNode(f.Nodes.Find("a2"), true)
	requireRegistration("while it drains", "1 nodes, of up to 2 CPUs")
	f.failOver()
	f.DrainNode(f.Nodes.Find("a2"), false)
	requireRegistration("under the next leader", "2 nodes, of up to 8 CPUs")
	f.reloadPolicy(func(config *conf.Config) { config.Policy.Hosts.Exclude = []string{"a2"} })
	requireRegistration("after a2 was excluded", "1 nodes, of up to 2 CPUs")
	f.removeNode("a1")
	requireRegistration("after a1 was lost", "0 nodes, of up to 0 CPUs")
}

// Under lost responses, retries and failovers, a master must receive each grant once, before any other event about it.
func TestMasterSessionsUnderFaults(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			f, random := newFixture(t, withFastPreemption), rand.New(rand.NewPCG(seed, 0))
			master, competitor := f.startMaster("p"), f.startMaster("q")
			remainingCounts, grants, receivedGrants := map[int32]int32{}, map[int32]bool{}, map[int32]bool{}
			callAllocate := func(changes applications.AllocateRequest) {
				for random.IntN(3) == 0 {
					_, err := master.tryAllocate(changes)
					require.NoError(f.t, err)
					if random.IntN(3) == 0 {
						f.failOver()
						f.enableMasters()
					}
				}
				events := master.callAllocate(changes)
				for _, grant := range events.Grants {
					remainingCounts[grant.Ask]--
					if remainingCounts[grant.Ask] < 0 || receivedGrants[grant.ID] {
						t.Fatalf("grant %+v is a duplicate or exceeds its ask", grant)
					}
					grants[grant.ID], receivedGrants[grant.ID] = true, true
				}
				for _, revocation := range events.Revocations {
					require.True(t, receivedGrants[revocation.Grant], "a revoked grant was received first")
					delete(grants, revocation.Grant)
				}
			}
			for step := range int32(150) {
				switch name, randomID := fmt.Sprint("a", random.IntN(4)), random.Int32N(step+1); random.IntN(7) {
				case 0, 1:
					if _, isAsked := remainingCounts[randomID]; !isAsked {
						remainingCounts[randomID] = 3
					}
					callAllocate(newAllocateRequest(randomID, 3, sessions.Constraints{}))
				case 2:
					if grants[randomID] {
						delete(grants, randomID)
						callAllocate(applications.AllocateRequest{Releases: []int32{randomID}})
					}
				case 3:
					if f.Nodes.Find(name) == nil {
						f.registerWorker(name, 8)
					} else {
						f.removeNode(name)
					}
				case 4:
					_, _ = master.StartApplicationContainer(master.principal, master.handle, randomID, "", newSleepSpec())
					competitor.callAllocate(newAllocateRequest(step, 1, sessions.Constraints{}))
				case 5:
					callAllocate(applications.AllocateRequest{Cancels: []int32{randomID}})
				default:
					f.advanceClock(time.Second)
				}
			}
			callAllocate(applications.AllocateRequest{})
			callAllocate(applications.AllocateRequest{})
			require.Equal(t, master.getReport().Used.CPUs, int64(len(grants)), "the master's grant count")
		})
	}
}
