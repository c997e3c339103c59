package scheduler

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// fixture connects a Scheduler to real node and session tables, and implements DecisionSink on them.
type fixture struct {
	t            *testing.T
	scheduler    *Scheduler
	nodeTable    *nodes.Table
	sessionTable *sessions.Table
	now          int64
	lastSerial   uint64
	lastID       int32

	grants      []*sessions.Request // in decision order
	revocations []*sessions.Request
	// onEndDecision, if non-nil, checks the state at each EndDecision call.
	onEndDecision func()
}

func newPolicy(pools map[string]conf.Pool) *conf.Policy {
	return &conf.Policy{
		DefaultMode: conf.ModeFIFO, MaxReservations: 8, Pools: pools,
		Preemption: conf.Preemption{
			ShareRatio: 1, AfterMinimum: 10 * time.Second, AfterShare: 20 * time.Second,
			MaxVictimAge: time.Minute, Rounds: 10, MinimumInterval: time.Second,
		},
	}
}

func newSlotQuota(slots int64) map[string]conf.Quota {
	return map[string]conf.Quota{model.TypeMap: {Counts: map[string]int64{conf.CPUs: slots}}}
}

func newSlotConstraints(slots int64) sessions.Constraints {
	return sessions.Constraints{Type: model.TypeMap, Size: model.Resources{CPUs: slots}}
}

func newFixture(t *testing.T, policy *conf.Policy) *fixture {
	f := &fixture{t: t, nodeTable: nodes.NewTable(), now: 1_000_000}
	f.sessionTable = sessions.NewTable(&f.nodeTable.Hosts, 10)
	f.scheduler = New(f.nodeTable, f.sessionTable, policy, f)
	return f
}

func (f *fixture) GrantRequest(r *sessions.Request, offer *nodes.Offer, locality sessions.Locality) {
	require.Equal(f.t, sessions.RequestPending, r.State)
	require.Empty(f.t, offer.GetUnschedulableReason())
	require.True(f.t, r.Size().CanFitIn(new(offer.Available())), "request for %s exceeds available %s", r.Size(), offer.Available())
	f.sessionTable.GrantRequest(r, offer, locality, f.now)
	f.grants = append(f.grants, r)
}

func (f *fixture) RevokeGrant(r *sessions.Request, cause sessions.RevocationCause) {
	require.Equal(f.t, sessions.RequestGranted, r.State)
	f.sessionTable.RevokeGrant(r, cause, false, f.now)
	f.revocations = append(f.revocations, r)
}

func (f *fixture) EndDecision() {
	if f.onEndDecision != nil {
		f.onEndDecision()
	}
}

// defineHost returns the ID of the host with name. A name of the form "rack/host" is in that rack.
func (f *fixture) defineHost(name string) uint32 {
	id, found := f.nodeTable.Hosts.FindID(name)
	if !found {
		id = f.nodeTable.Hosts.NextID()
		f.nodeTable.Hosts.DefineHost(id, name, name[:max(strings.IndexByte(name, '/'), 0)])
	}
	return id
}

// addNode adds a node with MAP slots, on a host of the same name.
func (f *fixture) addNode(name string, slots int) *nodes.Node {
	return f.addNodeWithSpec(name, nodes.Spec{CPUs: slots}, model.TypeMap)
}

func (f *fixture) addNodeWithSpec(name string, spec nodes.Spec, resourceTypes ...string) *nodes.Node {
	spec.Name, spec.Host = name, name
	node := f.nodeTable.Add(f.nodeTable.NextID(), f.defineHost(name), spec, f.now)
	for _, resourceType := range resourceTypes {
		offer := &nodes.Offer{Endpoint: &nodes.Endpoint{Type: resourceType}, Node: node, NodeID: node.ID, HostEntry: node.HostEntry, Slots: int64(spec.CPUs)}
		node.Offers = append(node.Offers, offer)
		f.scheduler.AddOffer(offer)
	}
	return node
}

func (f *fixture) removeNode(node *nodes.Node) {
	for len(f.sessionTable.GetGrantsOnNode(node)) > 0 {
		f.sessionTable.RevokeGrant(f.sessionTable.GetGrantsOnNode(node)[0], sessions.RevocationCause{Reason: sessions.ReasonNodeLost}, false, f.now)
	}
	for _, offer := range node.Offers {
		f.scheduler.RemoveOffer(offer)
	}
	f.nodeTable.Remove(node)
}

func (f *fixture) setDraining(node *nodes.Node, isDraining bool) {
	node.Draining = isDraining
	f.scheduler.UpdateNode(node)
}

func (f *fixture) startSession(poolPath string) *sessions.Session {
	return f.startSessionWithInfo(sessions.Info{Pool: poolPath, User: "ada"})
}

func (f *fixture) startSessionWithInfo(info sessions.Info) *sessions.Session {
	f.lastSerial++
	session := &sessions.Session{Info: info, Serial: f.lastSerial, Handle: fmt.Sprint("s", f.lastSerial)}
	f.sessionTable.Add(session)
	f.scheduler.AddSession(session)
	return session
}

func (f *fixture) endSession(session *sessions.Session) {
	var status model.SessionStatus
	f.sessionTable.EndSession(session, status, "", f.now)
	f.scheduler.RemoveSession(session)
}

// addRequests adds count pending requests without running the scheduler.
func (f *fixture) addRequests(session *sessions.Session, count int, constraints sessions.Constraints, preferredHosts ...string) (requests []*sessions.Request) {
	var hostIDs []uint32
	for _, name := range preferredHosts {
		hostIDs = append(hostIDs, f.defineHost(name))
	}
	shape := f.sessionTable.GetOrCreateShape(session, &constraints, f.sessionTable.ComputeLocalityMask(&constraints, hostIDs))
	for range count {
		f.lastID++
		requests = append(requests, f.sessionTable.AddRequest(shape, f.lastID, hostIDs, f.now))
	}
	return requests
}

// submitRequests adds count requests and runs the scheduler.
func (f *fixture) submitRequests(session *sessions.Session, count int, constraints sessions.Constraints, preferredHosts ...string) []*sessions.Request {
	f.t.Helper()
	requests := f.addRequests(session, count, constraints, preferredHosts...)
	f.runScheduler()
	return requests
}

// releaseRequests releases requests and runs the scheduler.
func (f *fixture) releaseRequests(requests ...*sessions.Request) {
	f.t.Helper()
	for _, r := range requests {
		f.sessionTable.ReleaseRequest(r)
	}
	f.runScheduler()
}

// runScheduler calls Run until it has no more work, and then CheckInvariants.
func (f *fixture) runScheduler() {
	f.t.Helper()
	const maxRunCount = 20
	for runCount := 0; f.scheduler.Run(f.now); runCount++ {
		require.Less(f.t, runCount, maxRunCount, "Run does not converge")
	}
	f.scheduler.CheckInvariants(func(problem string) { require.Fail(f.t, problem) })
}

// advanceTime calls Tick and Run at intervals of at most 500 ms until duration has elapsed.
func (f *fixture) advanceTime(duration time.Duration) {
	f.t.Helper()
	for end := f.now + duration.Milliseconds(); f.now < end; {
		f.now = min(f.now+500, end)
		f.scheduler.Tick(f.now)
		f.runScheduler()
	}
}

func (f *fixture) getPoolStats(path string) PoolStats {
	f.t.Helper()
	for _, stats := range f.scheduler.ListPoolStats() {
		if stats.Pool == path {
			return stats
		}
	}
	require.FailNow(f.t, "ListPoolStats omits pool "+path)
	return PoolStats{}
}

func (f *fixture) requireReason(session *sessions.Session, expectedKind PendingReasonKind, expectedText string) {
	f.t.Helper()
	reasons := f.scheduler.ExplainPendingRequests(session, f.now)
	require.NotEmpty(f.t, reasons)
	require.Equal(f.t, expectedText, reasons[0].Text)
	require.Equal(f.t, expectedKind, reasons[0].Kind)
}

// countGrants returns the number of currently granted requests of each session.
func countGrants(sessionList ...*sessions.Session) []int {
	counts := make([]int, len(sessionList))
	for i, session := range sessionList {
		for _, usage := range session.Usages {
			counts[i] += usage.Granted.Len
		}
	}
	return counts
}

// getNodeName returns the name of the node of r, or "" if r is not granted.
func getNodeName(r *sessions.Request) string {
	if r.Offer == nil {
		return ""
	}
	return r.Offer.Node.Name
}
