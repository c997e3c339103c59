package corona

import (
	"context"
	"net/netip"
	"slices"
	"testing"

	"github.com/rs/zerolog"

	"corona/clustermanager"
	"corona/clustermanager/forwarding"
	"corona/conf"
	"corona/internal/auth"
	"corona/internal/thriftcodec/codectest"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// fakeManager records the last command, and returns fixed values.
type fakeManager struct {
	injectError   func() error
	lastCommand   []any
	lastCaller    auth.Principal // recorded by KillSessions, RestartNodes and SetSafeMode
	skipRecording bool           // avoids allocations in benchmarks
}

func (m *fakeManager) recordCommand(command ...any) error {
	m.lastCommand = command
	if m.injectError != nil {
		return m.injectError()
	}
	return nil
}

var sampleInfo = sessions.Info{Name: "job", User: "alice", Pool: "g.a", URL: "http://job", Host: "127.0.0.1", Port: 9}

func (m *fakeManager) AllocateHandle(auth.Principal) (string, error) {
	return "h.1", m.recordCommand("NextHandle")
}

func (m *fakeManager) StartSession(_ auth.Principal, handle string, info sessions.Info, d sessions.Dialect) (clustermanager.SessionRegistration, error) {
	return clustermanager.SessionRegistration{Handle: "h.1", Pool: "default.p", HistoryLocation: "/history"}, m.recordCommand("StartSession", handle, info, d)
}

func (m *fakeManager) UpdateSession(_ auth.Principal, handle string, info sessions.Info) error {
	return m.recordCommand("UpdateSession", handle, info)
}

func (m *fakeManager) EndSession(_ auth.Principal, handle string, status model.SessionStatus) error {
	return m.recordCommand("EndSession", handle, status)
}

func (m *fakeManager) HandleSessionHeartbeat(_ auth.Principal, handle string, usage map[string][]int64) error {
	return m.recordCommand("SessionHeartbeat", handle, usage)
}

func (m *fakeManager) AddRequests(_ auth.Principal, handle string, dialect sessions.Dialect, asks []sessions.Ask) error {
	if m.skipRecording {
		return nil
	}
	cloned := slices.Clone(asks)
	for i := range cloned {
		cloned[i].Hosts = slices.Clone(cloned[i].Hosts)
	}
	return m.recordCommand("Request", handle, dialect, cloned)
}

func (m *fakeManager) ReleaseRequests(_ auth.Principal, handle string, ids []int32) error {
	return m.recordCommand("Release", handle, ids)
}

func (m *fakeManager) HandleNodeHeartbeat(_ auth.Principal, heartbeat *nodes.Heartbeat) (bool, error) {
	if m.skipRecording {
		return false, nil
	}
	cloned := *heartbeat
	cloned.Services = slices.Clone(heartbeat.Services)
	return true, m.recordCommand("NodeHeartbeat", cloned)
}

func (m *fakeManager) HandleNodeFeedback(_ auth.Principal, handle string, types []string, reports []nodes.FailureReport) error {
	return m.recordCommand("NodeFeedback", handle, types, reports)
}

func (m *fakeManager) ResolvePool(_ auth.Principal, pool string, inputSize int64) (string, string, error) {
	return "g.a.x", "", m.recordCommand("ActualPool", pool, inputSize)
}

func (m *fakeManager) RestartNodes(caller auth.Principal, force bool, batch int) error {
	m.lastCaller = caller
	return m.recordCommand("RestartNodes", force, batch)
}

func (m *fakeManager) ListRunningSessions(auth.Principal) ([]clustermanager.RunningSession, error) {
	return []clustermanager.RunningSession{{Handle: "h.1", Info: sampleInfo, GrantCounts: map[string]int32{model.TypeReduce: 2}}}, m.recordCommand("RunningSessions")
}

func (m *fakeManager) GetSessionInfo(_ auth.Principal, handle string) (sessions.Info, error) {
	return sampleInfo, m.recordCommand("SessionInfo", handle)
}

func (m *fakeManager) KillSessions(caller auth.Principal, handles []string, requester string) error {
	m.lastCaller = caller
	return m.recordCommand("KillSessions", handles, requester)
}

func (m *fakeManager) SetSafeMode(caller auth.Principal, enabled bool) error {
	m.lastCaller = caller
	return m.recordCommand("SetSafeMode", enabled)
}
func (m *fakeManager) RefreshNodes(auth.Principal) error { return m.recordCommand("RefreshNodes") }
func (m *fakeManager) PersistState(auth.Principal) error { return m.recordCommand("PersistState") }

var defaultNetworks = NetworkACL{Trusted: conf.Default().Server.TrustedNetworks, Admin: conf.Default().Server.AdminNetworks}

// portFixture is a CoronaService on a fakeManager. callerAddr defaults to loopback.
type portFixture struct {
	*fakeManager
	service    *CoronaService
	callerAddr netip.Addr
}

func newPortFixture() *portFixture {
	f := &portFixture{fakeManager: new(fakeManager), callerAddr: netip.MustParseAddr("127.0.0.1")}
	f.service = NewCoronaService(f.fakeManager, defaultNetworks, zerolog.Nop())
	f.service.safeModeTimeout = 0
	return f
}

func (f *portFixture) sendMessage(t testing.TB, message []byte, framed bool) codectest.Message {
	t.Helper()
	f.lastCommand, f.lastCaller = nil, auth.Principal{}
	raw, _ := f.service.Handle(context.Background(), nil, forwarding.RawCall{Message: message, Framed: framed, Caller: auth.Principal{Addr: f.callerAddr}})
	reply, err := codectest.ParseMessage(raw)
	if err != nil || (raw[0] != 0x80) != framed {
		t.Fatalf("the reply %x to a call with framed=%v: %v", raw, framed, err)
	}
	return reply
}
