package state_test

import (
	"maps"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/scheduler"
	"corona/clustermanager/state"
	"corona/model"
	"corona/sessions"
)

// fakeClient models a session's owner. Its state derives only from the events that it has received.
type fakeClient struct {
	fixture       *fixture
	handle        string
	ignoresEvents bool
	nextID        int32
	grants        map[int32]string // the node of each grant
	revoked       []int32
	deadNodes     []string
}

func (f *fixture) startSession(poolName string, options ...func(*state.SessionOptions)) *fakeClient {
	f.t.Helper()
	start := state.SessionOptions{Info: sessions.Info{Name: "job", User: "alice", Pool: poolName, Host: "driver", Port: 1}}
	for _, option := range options {
		option(&start)
	}
	session, err := f.StartSession(start)
	require.NoError(f.t, err)
	client := &fakeClient{fixture: f, handle: session.Handle, grants: map[int32]string{}}
	f.clients = append(f.clients, client)
	return client
}

func withDialect2011(options *state.SessionOptions) { options.Dialect = sessions.DialectCorona2011 }
func withToken(options *state.SessionOptions)       { options.Dialect = sessions.DialectContainerAPI }

func withUser(name string) func(*state.SessionOptions) {
	return func(options *state.SessionOptions) { options.Info.User = name }
}

func (c *fakeClient) findSession() *sessions.Session { return c.fixture.Sessions.Find(c.handle) }

func (c *fakeClient) receiveEvents() {
	session := c.findSession()
	if session == nil {
		clear(c.grants)
	}
	if session == nil || c.ignoresEvents || len(session.Outbox.Events) == 0 {
		return
	}
	for _, event := range session.Outbox.Events {
		switch {
		case event.IsStale():
		case event.Kind == sessions.EventGranted:
			if _, isDuplicate := c.grants[event.Request.ID]; isDuplicate {
				c.fixture.t.Fatalf("request %d has two live grants", event.Request.ID)
			}
			c.grants[event.Request.ID] = event.Endpoint.Identity.Name
		case event.Kind == sessions.EventRevoked:
			delete(c.grants, event.Request.ID)
			c.revoked = append(c.revoked, event.Request.ID)
		case event.Kind == sessions.EventDeadNode:
			maps.DeleteFunc(c.grants, func(_ int32, node string) bool { return node == event.Detail })
			c.deadNodes = append(c.deadNodes, event.Detail)
		}
	}
	session.Outbox.SentSequence = session.Outbox.LastSequence
	c.fixture.AcknowledgeEvents(session, session.Outbox.LastSequence)
}

var (
	mapConstraints    = sessions.Constraints{Type: model.TypeMap}
	reduceConstraints = sessions.Constraints{Type: model.TypeReduce}
)

func newMapConstraints(cpus, memoryMB int64) sessions.Constraints {
	return sessions.Constraints{Type: model.TypeMap, Size: model.Resources{CPUs: cpus, MemoryMB: memoryMB}}
}

func (c *fakeClient) buildAsks(count int, constraints sessions.Constraints, hosts ...string) []sessions.Ask {
	asks := make([]sessions.Ask, count)
	for i := range asks {
		asks[i] = sessions.Ask{ID: c.nextID, Hosts: hosts, Constraints: &constraints}
		c.nextID++
	}
	return asks
}

func (c *fakeClient) sendAsks(asks ...[]sessions.Ask) error {
	err := c.fixture.AddRequests(c.findSession(), slices.Concat(asks...), resolveRackByName)
	c.fixture.runUntilIdle()
	return err
}

func (c *fakeClient) addRequests(count int, constraints sessions.Constraints, hosts ...string) *fakeClient {
	c.fixture.t.Helper()
	require.NoError(c.fixture.t, c.sendAsks(c.buildAsks(count, constraints, hosts...)))
	return c
}

func (c *fakeClient) releaseRequests(ids ...int32) {
	for _, id := range ids {
		delete(c.grants, id)
	}
	c.fixture.ReleaseRequests(c.findSession(), ids)
	c.fixture.runUntilIdle()
}

func (c *fakeClient) listGrantIDs() []int32 { return slices.Sorted(maps.Keys(c.grants)) }

func (c *fakeClient) listGrantsOn(node string) []int32 {
	return slices.DeleteFunc(c.listGrantIDs(), func(id int32) bool { return c.grants[id] != node })
}

func (c *fakeClient) listNodes() []string {
	return slices.Compact(slices.Sorted(maps.Values(c.grants)))
}

func (c *fakeClient) endSession() {
	require.NoError(c.fixture.t, c.fixture.EndSession(c.findSession(), model.SessionSuccessful, ""))
	c.fixture.runUntilIdle()
}

func (c *fakeClient) countPending() (count int) {
	for _, usage := range c.findSession().Usages {
		count += usage.PendingCount
	}
	return count
}

func (c *fakeClient) countGrants(resourceType string) int {
	for _, usage := range c.findSession().Usages {
		if usage.Type == resourceType {
			return usage.Granted.Len
		}
	}
	return 0
}

func (c *fakeClient) requirePendingReason(kind scheduler.PendingReasonKind, expectedText string) {
	c.fixture.t.Helper()
	reasons := c.fixture.ExplainPendingRequests(c.findSession())
	if !slices.ContainsFunc(reasons, func(reason scheduler.PendingReason) bool {
		return reason.Kind == kind && strings.Contains(reason.Text, expectedText)
	}) {
		c.fixture.t.Fatalf("actual %+v, expected %s with %q", reasons, kind, expectedText)
	}
}

func listGrantCounts(clients ...*fakeClient) (counts []int) {
	for _, client := range clients {
		counts = append(counts, len(client.grants))
	}
	return counts
}

func listPendingCounts(clients ...*fakeClient) (counts []int) {
	for _, client := range clients {
		counts = append(counts, client.countPending())
	}
	return counts
}
