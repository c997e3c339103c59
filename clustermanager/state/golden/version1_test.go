package golden

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/applications"
	"corona/clustermanager/state"
	"corona/conf"
	"corona/internal/auth"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

const (
	startTime    = 1_800_000_000_000
	handlePrefix = "202701150800."
	fileDigest   = "e0ac3601005dfa1864f5392aabaf7d898b1b5bab854f1acb4491bcd806b76b0c"
)

var (
	smallSize  = model.Resources{CPUs: 1, MemoryMB: 256}
	killedExit = model.ExitStatus{Reason: model.ExitCompleted, Code: 137, Signal: 9, Diagnostics: "killed", RunTime: 1500 * time.Millisecond}
)

// Reencoding cannot detect two fields that are swapped for both reading and writing, so this test compares values.
func TestVersion1DecodesToExpectedValues(t *testing.T) {
	lines := readGoldenFile(t, 1)
	for label, check := range map[string]func(*testing.T, *state.State){
		"sessions":   func(t *testing.T, s *state.State) { checkCluster(t, s); checkNodes(t, s); checkSessions(t, s) },
		"containers": checkContainers,
		"frameworks": checkApplications,
		"safe-mode":  checkJobs,
	} {
		index := slices.IndexFunc(lines, func(line goldenLine) bool { return line.label == label })
		t.Run(label+" from the log", func(t *testing.T) {
			s := state.New(conf.Default())
			for _, line := range lines[:index] {
				if line.label == entryLabel {
					require.NoError(t, s.ApplyEntry(line.data))
				}
			}
			check(t, s)
		})
		t.Run(label+" from a snapshot", func(t *testing.T) {
			s, err := state.RestoreSnapshot(conf.Default(), bytes.NewReader(lines[index].data))
			require.NoError(t, err)
			check(t, s)
		})
	}
}

func checkCluster(t *testing.T, s *state.State) {
	require.False(t, s.SafeMode)
	require.Equal(t, conf.LocalityWait{Node: time.Second, Rack: 2 * time.Second}, s.Policy.Locality[model.TypeReduce])
	require.Equal(t, map[int]map[string]int{1: {model.TypeMap: 3, model.TypeReduce: 2}}, s.Policy.Slots)
	require.Equal(t, []string{"z9"}, s.Policy.Hosts.Exclude)
	require.Equal(t, []auth.StoredToken{{Hash: auth.HashToken("ada"), Name: "ada", Role: auth.RoleUser, CreatedBy: "root", CreatedAt: startTime}},
		s.ListTokens())
	require.EqualValues(t, 1, s.AdminGeneration())
	result, err := s.ExecuteIdempotent("call-bob", nil)
	require.NoError(t, err)
	require.Equal(t, "result-bob", result)
}

func checkNodes(t *testing.T, s *state.State) {
	require.Nil(t, s.Nodes.Find("tracker-c1"))
	nodeA, nodeB := s.Nodes.Find("tracker-a1"), s.Nodes.Find("tracker-b1")
	require.Equal(t, model.NodeIdentity{Name: "tracker-b1", Host: "b1", Port: 7002}, nodeB.NodeIdentity)
	require.Equal(t, []any{5, int64(8192), "rack-b", int64(startTime), true, nodes.RestartNow},
		[]any{nodeB.CPUs, nodeB.MemoryMB, nodeB.HostEntry.RackName(), nodeB.JoinedAt, nodeB.Draining, nodeB.Restart})
	require.Equal(t, nodes.FaultCounters{FailedConnections: 2, FailedTasks: 3, BlacklistReason: "too many failures"}, nodeB.FindOffer(model.TypeReduce).Faults)
	require.Nil(t, nodeA.FindOffer(model.TypeReduce))
	offer := nodeA.FindOffer(model.TypeMap)
	require.Equal(t, []any{"info-a1", int64(2), true}, []any{offer.AppInfo, offer.Slots, offer.Overcommitted})
}

func checkSessions(t *testing.T, s *state.State) {
	ended := s.Sessions.History.Find(handlePrefix + "1")
	require.Equal(t, []any{"report", sessions.DialectCorona2011, model.SessionFailed, "driver crashed"},
		[]any{ended.Name, ended.Dialect, ended.Status, ended.EndReason})

	live := s.Sessions.Find(handlePrefix + "2")
	require.Equal(t, sessions.Info{
		Name: "renamed", User: "ada", Groups: []string{"staff"}, Pool: "default.etl", Priority: 1, NoPreempt: true,
		URL: "http://driver/", Deadline: 1_900_000_000_000, Host: "driver", Port: 4000,
	}, live.Info)
	require.Equal(t, []any{sessions.DialectCorona2013, true, true}, []any{live.Dialect, live.Admin, live.Loopback})
	require.Equal(t, []int64{1000, 2000}, live.GetOrCreateUsage(model.TypeMap).PeakBytes)
	require.Equal(t, "tracker-b1", live.FindRequest(11).Offer.Node.Name)
	require.Equal(t, sessions.RequestRevoked, live.FindRequest(12).State)
	require.Equal(t, sessions.RevocationCause{Reason: sessions.ReasonPreempted, ForSession: "other-session", ForPool: "default.other"},
		live.Revocations[0].RevocationCause)
	require.Nil(t, live.FindRequest(15))
	require.Equal(t, sessions.Constraints{
		Type: model.TypeReduce, Size: model.Resources{CPUs: 2, MemoryMB: 512, Named: []model.NamedResource{{Name: "gpu", Amount: 3}}},
		Exclude: []string{"x1"}, OnlyHosts: []string{"y1"}, Labels: []string{"ssd"}, Racks: []string{"rack-y"}, Priority: 7, Gang: "gang", Tag: "tag",
	}, live.FindRequest(16).Shape.Constraints)

	i := slices.IndexFunc(live.Outbox.Events, func(event sessions.Event) bool { return event.Kind == sessions.EventRevoked })
	revocation := live.Outbox.Events[i]
	require.EqualValues(t, 12, revocation.Request.ID)
	require.Equal(t, &nodes.Endpoint{Identity: model.NodeIdentity{Name: "tracker-b1", Host: "b1", Port: 7002}, Type: model.TypeMap, AppInfo: "info-b1"},
		revocation.Endpoint)
	last := live.Outbox.Events[len(live.Outbox.Events)-1]
	require.Equal(t, []any{sessions.EventDeadNode, "tracker-c1"}, []any{last.Kind, last.Detail})
}

func checkContainers(t *testing.T, s *state.State) {
	const handle = handlePrefix + "3"
	node := s.Nodes.Find("agent-w1")
	require.Equal(t, []any{32, int64(65536), []model.NamedResource{{Name: "gpu", Amount: 4}}, []string{"w1"}, true, false},
		[]any{node.CPUs, node.MemoryMB, node.Named, node.Labels, node.Agent, node.AdminOnly})

	id := model.ContainerID{Session: handle, Name: "c1"}
	status, _ := s.FindContainer(id)
	require.Equal(t, model.ContainerStatus{ID: id, Grant: 1, Node: "agent-w1", Host: "w1", Ports: []int32{9000}, State: model.ContainerRunning}, status)
	poll, err := s.PollAgent(model.AgentIdentity{Name: "agent-w1", Instance: "instance-w1"}, 0)
	require.NoError(t, err)
	require.Len(t, poll.Stops, 1)
	require.Len(t, poll.Launches, 1)
	launch := poll.Launches[0]
	require.Equal(t, []any{id, []string{"arg"}, []string{"B=2"}}, []any{launch.ID, launch.Args, launch.Env})
	require.Equal(t, model.Resources{CPUs: 2, MemoryMB: 128, Named: []model.NamedResource{{Name: "gpu", Amount: 1}}}, launch.Size)
	require.Equal(t, []*model.ContainerSpec{{
		Argv: []string{"run", "\xff"}, Env: []string{"A=1"}, Timeout: time.Hour, Grace: 7 * time.Second,
		Outputs: []string{"out/*"}, Ports: []string{"http"}, User: "ada", Admin: true,
		Files: []model.InputFile{
			{Path: "tool", SHA256: fileDigest, Executable: true},
			{Path: "data", SHA256: strings.Repeat("0", 63) + "3", URL: "https://files.example/data.tgz", Unpack: true},
		},
	}}, poll.Specs)

	events := s.Sessions.Find(handle).Outbox.Events
	require.Equal(t, &model.ContainerEnd{ID: model.ContainerID{Session: handle, Name: "c2"}, Grant: 2, Node: "agent-w1", Exit: killedExit},
		events[len(events)-1].End)

	content, err := s.ReadUpload(fileDigest, 0)
	require.NoError(t, err)
	require.Equal(t, "file content", string(content))
	locations, err := s.ListOutputLocations("retained", auth.Principal{User: "bob"})
	require.NoError(t, err)
	require.Equal(t, "agent-w1", locations[0].NodeName)
	_, err = s.ListOutputLocations("evicted", auth.Principal{User: "bob"})
	require.ErrorContains(t, err, "does not know this session")
}

func checkApplications(t *testing.T, s *state.State) {
	const handle = handlePrefix + "4"
	admin := auth.Principal{User: "ada", Admin: true}
	getReportFields := func(handle string) []any {
		report, err := s.GetApplicationReport(admin, handle)
		require.NoError(t, err)
		return []any{report.Name, report.Attempt, report.Progress}
	}
	require.Equal(t, []any{"framework", int32(1), 0.25}, getReportFields(handle))
	require.Equal(t, []any{"finished", int32(1), 1.0}, getReportFields(handlePrefix+"5"))
	require.Equal(t, []any{"retried", int32(2), 0.0}, getReportFields(handlePrefix+"6"))

	container, err := s.GetApplicationContainer(admin, handle, 1)
	require.NoError(t, err)
	require.Equal(t, []any{int32(1), "agent-w1", "w1"}, []any{container.Grant, container.Node, container.Host})
	repeated, err := s.BuildAllocateResponse(admin, handle, 1)
	require.NoError(t, err)
	require.Len(t, repeated.Grants, 3)
	require.Equal(t, applications.Grant{ID: 7, Ask: 23, Node: &model.NodeIdentity{Name: "agent-x1", Host: "x1"}, Rack: "rack-x", Size: smallSize},
		repeated.Grants[0])
	require.Equal(t, &killedExit, repeated.Ended[0].Exit)
}

func checkJobs(t *testing.T, s *state.State) {
	require.True(t, s.SafeMode)
	require.EqualValues(t, 2, s.Jobs.LastID)
	retried, pending := s.Jobs.Get(1), s.Jobs.Get(2)
	require.Equal(t, []string{handlePrefix + "7", handlePrefix + "8"}, retried.Sessions)
	require.Equal(t, []any{"pipeline", "ada", "default.etl", "1-5:2"},
		[]any{retried.Spec.Name, retried.User, retried.Pool, retried.Spec.Groups[1].Array.String()})
	require.Equal(t, model.TaskCounts{Total: 7, Waiting: 4, Running: 2, Succeeded: 1}, retried.Summary().Tasks)
	require.Equal(t, model.TaskCounts{Total: 2, Waiting: 2}, pending.Summary().Tasks)
}
