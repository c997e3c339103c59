package state_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/state"
	"corona/conf"
	"corona/internal/auth"
	"corona/model"
	"corona/sessions"
)

// fakeAgent polls for commands, and reports the container events that the test specifies.
type fakeAgent struct {
	fixture      *fixture
	registration model.AgentRegistration
	ackedSerial  int64
	running      map[int64]model.LaunchCommand
	stopping     map[int64]bool
	launched     map[model.ContainerID]bool
}

func (f *fixture) addFakeAgent(name string, cpus int64) *fakeAgent {
	agent := &fakeAgent{fixture: f, running: map[int64]model.LaunchCommand{}, stopping: map[int64]bool{}, launched: map[model.ContainerID]bool{}}
	agent.registration = model.AgentRegistration{
		AgentIdentity: model.AgentIdentity{Name: name, Instance: "1"}, Host: "host", DirectoryID: name,
		Capacity: model.Resources{CPUs: cpus, MemoryMB: 1024}, FirstPort: 100, LastPort: 103,
	}
	require.NoError(f.t, agent.registerAgent())
	return agent
}

func (a *fakeAgent) registerAgent() error {
	defer a.fixture.runUntilIdle()
	return a.fixture.RegisterAgent(a.registration, a.ackedSerial, resolveRackByName)
}

func (a *fakeAgent) pollCommands() model.CommandBatch {
	poll, err := a.fixture.PollAgent(a.registration.AgentIdentity, a.ackedSerial)
	require.NoError(a.fixture.t, err)
	for _, command := range poll.Launches {
		if a.launched[command.ID] {
			a.fixture.t.Fatalf("%v is launched twice", command.ID)
		}
		a.running[command.Serial], a.launched[command.ID] = command, true
	}
	for _, serial := range poll.Stops {
		a.stopping[serial] = true
	}
	a.ackedSerial = poll.Through
	return poll.CommandBatch
}

func (a *fakeAgent) sendReport(report model.AgentReport) {
	a.fixture.HandleAgentReport(a.registration.AgentIdentity, report, false)
	a.fixture.runUntilIdle()
}

func (a *fakeAgent) endContainer(serial int64, reason model.ExitReason) {
	delete(a.running, serial)
	delete(a.stopping, serial)
	a.sendReport(model.AgentReport{Ended: []model.LaunchResult{{Serial: serial, Exit: model.ExitStatus{Reason: reason}}}})
}

// startContainerSession starts a session that does not acknowledge its events, so that snapshots include them.
func (f *fixture) startContainerSession(pool string, cpus ...int64) *fakeClient {
	client := f.startSession(pool, withToken)
	client.ignoresEvents = true
	for _, size := range cpus {
		client.addRequests(1, newContainerConstraints(size, 0, 0))
	}
	return client
}

var testSpec = &model.ContainerSpec{Argv: []string{"true", "\xff"}, User: "alice"}

func (c *fakeClient) launchContainer(name string, grant int32, modify ...func(*model.LaunchRequest)) error {
	launch := model.LaunchRequest{ID: model.ContainerID{Session: c.handle, Name: name}, GrantID: grant, Spec: testSpec}
	for _, modify := range modify {
		modify(&launch)
	}
	defer c.fixture.runUntilIdle()
	return c.fixture.StartContainer(launch)
}

func withKeepGrant(launch *model.LaunchRequest) { launch.KeepGrant = true }

func (c *fakeClient) listContainerEvents() (events []string) {
	for _, event := range c.findSession().Outbox.Events {
		switch event.Kind {
		case sessions.EventContainerStarted:
			events = append(events, event.End.ID.Name+" started")
		case sessions.EventContainerEnded:
			events = append(events, event.End.ID.Name+" "+event.End.Exit.Reason.String())
		}
	}
	return events
}

func TestContainerLifecycle(t *testing.T) {
	f := newFixture(t)
	agent, client := f.addFakeAgent("a", 2), f.startContainerSession("p", 1, 1)
	idle, err := f.PollAgent(agent.registration.AgentIdentity, 0)
	require.NoError(f.t, err)
	require.NoError(f.t, client.launchContainer("x", 0, func(launch *model.LaunchRequest) { launch.NotifyOnStart = true }))
	<-idle.Wakeup
	require.NoError(f.t, client.launchContainer("y", 1, withKeepGrant))
	require.NoError(f.t, client.launchContainer("z", 1, withKeepGrant))
	require.True(t, errors.Is(client.launchContainer("x", 1, withKeepGrant), model.ErrContainerExists), "a name in use")
	require.ErrorContains(t, client.launchContainer("w", 0, withKeepGrant), "already has the container x")
	require.ErrorContains(t, client.launchContainer("w", 2), "holds no grant 2")
	require.ErrorContains(t, client.launchContainer("../w", 1), "container id")
	f.failOver()

	commands := agent.pollCommands()
	launchX, launchY, launchZ := commands.Launches[0], commands.Launches[1], commands.Launches[2]
	require.Equal(t, []any{1, testSpec.Argv, false, true},
		[]any{len(commands.Specs), commands.Specs[0].Argv, launchX.Lane == launchY.Lane, launchY.Lane == launchZ.Lane},
		"spec count, argv and Lane equality")
	agent.sendReport(model.AgentReport{Started: []int64{launchX.Serial, launchX.Serial, launchY.Serial}})
	f.StopContainer(launchZ.ID)
	f.failOver()
	var states []model.ContainerState
	for _, launch := range commands.Launches {
		status, _ := f.FindContainer(launch.ID)
		states = append(states, status.State)
	}
	require.Equal(t, []model.ContainerState{model.ContainerRunning, model.ContainerRunning, model.ContainerStopping}, states, "states")
	require.Equal(t, []int64{launchZ.Serial}, agent.pollCommands().Stops, "stops")
	agent.endContainer(launchX.Serial, model.ExitCompleted)
	agent.endContainer(launchX.Serial, model.ExitLost)
	agent.endContainer(launchY.Serial, model.ExitOutOfMemory)
	agent.endContainer(launchZ.Serial, model.ExitStopped)
	f.failOver()
	require.Equal(t, []string{"x started", "x exited", "y out of memory", "z stopped"}, client.listContainerEvents(), "events")
	require.Equal(t, []bool{true, false}, []bool{client.findSession().FindRequest(0) == nil, client.findSession().FindRequest(1) == nil},
		"only the kept grant is left")
}

func TestResourcesOfStoppingContainerAreNotGranted(t *testing.T) {
	f := newFixture(t)
	agent, client := f.addFakeAgent("a", 2), f.startContainerSession("p", 2)
	require.NoError(f.t, client.launchContainer("x", 0))
	next, launchX := f.startContainerSession("p", 1), agent.pollCommands().Launches[0]
	client.endSession()
	f.failOver()
	require.EqualValues(t, 0, next.countGrants(model.TypeContainer), "grants while the container stops")
	require.Equal(t, []int64{launchX.Serial}, agent.pollCommands().Stops, "stops")
	agent.endContainer(launchX.Serial, model.ExitStopped)
	require.EqualValues(t, 1, next.countGrants(model.TypeContainer), "grants after it")
}

func TestPreemptedContainerExitReasons(t *testing.T) {
	f := newFixture(t, withFastPreemption, withPool("default.vip", conf.Pool{Weight: 1, Min: newSlotQuota(model.TypeContainer, 1)}))
	agent, client := f.addFakeAgent("a", 1), f.startContainerSession("p", 1)
	require.NoError(f.t, client.launchContainer("x", 0, withKeepGrant))
	require.NoError(f.t, client.launchContainer("behind", 0, withKeepGrant))
	launches, starved := agent.pollCommands().Launches, f.startContainerSession("vip", 1)
	f.advanceClock(3 * time.Second)
	require.EqualValues(t, 1, starved.countGrants(model.TypeContainer), "the starved pool's grants")
	agent.sendReport(model.AgentReport{Ended: []model.LaunchResult{
		{Serial: launches[1].Serial, Exit: model.ExitStatus{Reason: model.ExitStopped, Code: model.ExitCodeUnknown}},
	}})
	agent.endContainer(launches[0].Serial, model.ExitStopped)
	require.Equal(t, []string{"behind returned", "x preempted"}, client.listContainerEvents(), "events")
}

func TestExpiredAgentMustRegisterNewInstance(t *testing.T) {
	f := newFixture(t)
	agent, client := f.addFakeAgent("a", 1), f.startContainerSession("p", 1)
	require.NoError(f.t, client.launchContainer("x", 0))
	launchX := agent.pollCommands().Launches[0]
	f.unresponsive["a"] = true
	f.advanceClock(time.Minute)
	require.Equal(t, "out of touch", f.Nodes.Find("a").Offers[0].GetUnschedulableReason(), "unschedulable reason")
	f.advanceClock(70 * time.Second)
	agent.endContainer(launchX.Serial, model.ExitCompleted)
	require.Equal(t, []string{"x lost"}, client.listContainerEvents(), "events")
	_, err := f.PollAgent(agent.registration.AgentIdentity, agent.ackedSerial)
	require.Equal(t, []error{model.ErrUnknownAgent, model.ErrUnknownAgent}, []error{err, agent.registerAgent()}, "the errors of PollAgent and RegisterAgent")
	agent.registration.Instance, agent.ackedSerial = "2", 0
	require.NoError(f.t, agent.registerAgent())
	require.Empty(t, agent.pollCommands().Launches, "launches")
}

func TestAgentRegistrationNameConflicts(t *testing.T) {
	f := newFixture(t)
	agent, client := f.addFakeAgent("a", 2), f.startContainerSession("p", 2)
	require.NoError(f.t, client.launchContainer("x", 0))
	agent.pollCommands()
	f.addTracker("tracker", 1, 0)
	tryRegister := func(modify func(*fakeAgent)) error {
		other := *agent
		modify(&other)
		return other.registerAgent()
	}
	require.ErrorContains(t, tryRegister(func(other *fakeAgent) {
		other.registration.Instance, other.registration.DirectoryID, other.ackedSerial = "2", "other", 0
	}), "belongs to a live node")
	require.ErrorContains(t, tryRegister(func(other *fakeAgent) {
		other.registration.Instance, other.registration.Host, other.ackedSerial = "2", "clone", 0
	}), "belongs to a live node")
	require.ErrorContains(t, tryRegister(func(other *fakeAgent) { other.registration.Name, other.ackedSerial = "tracker", 0 }), "belongs to a live node")
	require.ErrorContains(t, tryRegister(func(other *fakeAgent) { other.registration.Host = "moved" }), "keep that --host")
	require.ErrorContains(t, tryRegister(func(other *fakeAgent) { other.registration.Capacity.CPUs = 1 }), "more than the 1 CPU")
	require.ErrorContains(t, tryRegister(func(other *fakeAgent) { other.ackedSerial = 99 }), "does not know") // the manager was restored from a backup
	require.NoError(f.t, tryRegister(func(other *fakeAgent) {
		other.registration.Capacity.CPUs, other.registration.Labels = 3, []string{"ssd"}
	}))
	constraints := newContainerConstraints(1, 0, 0)
	constraints.Labels = []string{"ssd"}
	require.EqualValues(t, 2, client.addRequests(1, constraints).countGrants(model.TypeContainer), "grants after a restart with more CPUs")
	require.NoError(f.t, tryRegister(func(other *fakeAgent) { other.registration.Instance, other.ackedSerial = "2", 0 }))
	require.Equal(t, []string{"x lost"}, client.listContainerEvents(), "events after a reboot")
}

func TestRepeatedNodeFaultsSuspendGrants(t *testing.T) {
	f := newFixture(t)
	agent, client := f.addFakeAgent("a", 1), f.startContainerSession("p")
	failLaunch := func(nodeFault bool) {
		client.addRequests(1, newContainerConstraints(1, 0, 0))
		f.advanceClock(2100 * time.Millisecond)
		require.NoError(f.t, client.launchContainer(fmt.Sprint(client.nextID), client.nextID-1))
		exit := model.ExitStatus{Reason: model.ExitLaunchFailed}
		agent.sendReport(model.AgentReport{Ended: []model.LaunchResult{{Serial: agent.pollCommands().Launches[0].Serial, Exit: exit, NodeFault: nodeFault}}})
	}
	for i := range 25 {
		failLaunch(i >= 20)
	}
	f.advanceClock(30 * time.Second)
	require.EqualValues(t, 0, client.addRequests(1, newContainerConstraints(1, 0, 0)).countGrants(model.TypeContainer), "grants while the node is suspended")
	f.advanceClock(32 * time.Second)
	require.EqualValues(t, 1, client.countGrants(model.TypeContainer), "grants after it")
}

func TestPortsArePerHostAndReleasedWithGrant(t *testing.T) {
	f := newFixture(t)
	f.addFakeAgent("a", 1)
	f.addFakeAgent("b", 1)
	client := f.startContainerSession("p", 1, 1)
	assignPorts := func(grant int32, count int) []int32 {
		ports, err := f.AssignPorts(client.handle, grant, count)
		require.NoError(f.t, err)
		return ports
	}
	require.Equal(t, [][]int32{{100}, {101, 102}, {100, 103}}, [][]int32{assignPorts(0, 1), assignPorts(1, 2), assignPorts(0, 2)}, "ports")
	f.failOver()
	withThreePorts := func(launch *model.LaunchRequest) {
		launch.Spec = &model.ContainerSpec{Argv: testSpec.Argv, Ports: []string{"a", "b", "c"}}
	}
	require.ErrorContains(t, client.launchContainer("x", 1, withThreePorts), "too few ports")
	client.releaseRequests(0)
	require.NoError(f.t, client.launchContainer("x", 1, withThreePorts))
	status, _ := f.FindContainer(model.ContainerID{Session: client.handle, Name: "x"})
	require.Equal(t, []int32{101, 102}, status.Ports[:2], "ports")
}

func TestOutputIsFoundAfterItsSessionHasEnded(t *testing.T) {
	f := newFixture(t)
	agent, client := f.addFakeAgent("a", 1), f.startContainerSession("p", 1)
	require.NoError(f.t, client.launchContainer("x", 0))
	f.addFakeAgent("unrelated", 1).sendReport(model.AgentReport{SessionsWithOutput: []string{client.handle}})
	versions := map[int64]bool{}
	for _, event := range []func(){client.endSession, f.failOver, func() {}} {
		agent.sendReport(model.AgentReport{SessionsWithOutput: []string{client.handle}})
		f.Now++
		event()
		locations, err := f.ListOutputLocations(client.handle, auth.Principal{User: "alice"})
		if err != nil || len(locations) != 1 || locations[0].NodeName != "a" || versions[locations[0].Version] {
			t.Fatalf("unexpected locations %v, error %v", locations, err)
		}
		versions[locations[0].Version] = true
	}
	_, err := f.ListOutputLocations(client.handle, auth.Principal{User: "eve"})
	require.ErrorContains(t, err, "belongs to")
}

func (f *fixture) uploadFile(user string, digest string, content []byte) error {
	const chunkBytes = 8 << 10
	for chunk := (state.UploadChunk{User: user, Digest: digest, Size: int64(len(content))}); ; f.failOver() {
		chunk.Data = content[chunk.Offset:min(chunk.Offset+chunkBytes, chunk.Size)]
		_, _, _ = f.StoreUploadChunk(chunk) // simulates a lost response
		storedBytes, unverifiedChunks, err := f.StoreUploadChunk(chunk)
		if unverifiedChunks != nil {
			return f.FinishUpload(chunk, unverifiedChunks, computeDigest(bytes.Join(unverifiedChunks, nil)) == digest)
		}
		chunk.Offset = storedBytes
		if err != nil || storedBytes == chunk.Size {
			return err
		}
	}
}

func computeDigest(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

func TestUploads(t *testing.T) {
	f := newFixture(t)
	content := []byte(strings.Repeat("0123456789", 2000))
	digest := computeDigest(content)
	spec := &model.ContainerSpec{Argv: testSpec.Argv, Files: []model.InputFile{{Path: "f", SHA256: digest}}}
	_, _, err := f.StoreUploadChunk(state.UploadChunk{User: "eve", Digest: digest, Size: int64(len(content)), Data: make([]byte, 8<<10)})
	require.NoError(f.t, err)
	require.ErrorContains(t, f.uploadFile("mallory", digest, content[1:]), "does not have the sha256")
	require.ErrorContains(t, f.CheckSpec(spec), "nothing with the sha256")
	require.NoError(f.t, f.uploadFile("alice", digest, content))
	require.NoError(f.t, f.uploadFile("alice", computeDigest(nil), nil))
	f.failOver()
	var actual []byte
	for data := []byte{}; data != nil; actual = append(actual, data...) {
		data, err = f.ReadUpload(digest, int64(len(actual)))
		require.NoError(f.t, err)
	}
	require.True(t, bytes.Equal(actual, content), "the download")

	beginUpload := func(name byte, size int64) error {
		_, _, err := f.StoreUploadChunk(state.UploadChunk{User: "alice", Digest: computeDigest([]byte{name}), Size: size})
		return err
	}
	require.ErrorContains(t, beginUpload(0, model.MaxUploadBytes+1), "give it by URL")
	require.NoError(f.t, errors.Join(beginUpload(1, model.MaxUploadBytes), beginUpload(2, model.MaxUploadBytes), beginUpload(3, model.MaxUploadBytes)))
	require.ErrorContains(t, beginUpload(4, model.MaxUploadBytes), "at most 256 MiB")
	f.PinFiles("job", spec)
	f.advanceClock(2 * time.Minute)
	require.NoError(f.t, beginUpload(4, model.MaxUploadBytes))
	f.advanceClock(8 * 24 * time.Hour)
	require.NoError(f.t, f.CheckSpec(spec))
	f.UnpinFiles("job")
	f.advanceClock(8 * 24 * time.Hour)
	require.ErrorContains(t, f.CheckSpec(spec), "the upload has expired")
}

// Under random grant, agent and leader failures, each container must launch at most once and end exactly once.
func TestEveryContainerEndsOnce(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			f, random := newFixture(t), rand.New(rand.NewPCG(seed, 0))
			agents, client := []*fakeAgent{f.addFakeAgent("a", 3), f.addFakeAgent("b", 2)}, f.startContainerSession("p", 1)
			var started []string
			for step := range 200 {
				agent, grant := agents[random.IntN(2)], client.nextID-1-random.Int32N(min(client.nextID, 6))
				switch name := fmt.Sprint("c", step); random.IntN(12) {
				case 0, 1:
					client.addRequests(1, newContainerConstraints(1+random.Int64N(2), 0, 0))
				case 2, 3, 4:
					if client.launchContainer(name, grant, func(launch *model.LaunchRequest) { launch.KeepGrant = random.IntN(3) > 0 }) == nil {
						started = append(started, name)
					}
				case 5:
					client.releaseRequests(grant, grant-5)
				case 6:
					f.StopContainer(model.ContainerID{Session: client.handle, Name: fmt.Sprint("c", step-random.IntN(8))})
					_, _ = f.AssignPorts(client.handle, grant, 1)
				case 7, 8:
					agent.pollCommands()
				case 9:
					agent.endAllContainers()
				case 10:
					f.failOver()
				case 11:
					if random.IntN(4) == 0 {
						agent.registration.Instance, agent.ackedSerial, agent.running, agent.stopping = name, 0, map[int64]model.LaunchCommand{},
							map[int64]bool{}
					}
					require.NoError(f.t, agent.registerAgent())
				}
			}
			for _, agent := range agents {
				agent.pollCommands()
				agent.endAllContainers()
			}
			var ended []string
			for _, event := range client.listContainerEvents() {
				ended = append(ended, strings.Fields(event)[0])
			}
			require.Equal(t, slices.Sorted(slices.Values(started)), slices.Sorted(slices.Values(ended)), "ends")
		})
	}
}

func (a *fakeAgent) endAllContainers() {
	for serial := range a.ackedSerial + 1 {
		if _, isRunning := a.running[serial]; isRunning || a.stopping[serial] {
			a.endContainer(serial, model.ExitCompleted)
		}
	}
}
