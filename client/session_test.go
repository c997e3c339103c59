package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/conf"
	"corona/internal/auth"
	"corona/internal/server"
	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
	"corona/model"
	"corona/sessions"
)

// slotCluster is a manager with one node, accessed in one dialect. The first address in port has no listener.
type slotCluster struct {
	*testutil.Server
	t       *testing.T
	ctx     context.Context
	port    client.CoronaPort
	tracker *client.Tracker
	node    client.TrackerNode
}

func runInEachDialect(t *testing.T, adjust func(*conf.Config), test func(*testing.T, *slotCluster)) {
	for name, dialect := range map[string]client.Dialect{"2011": client.Dialect2011, "2013": client.Dialect2013} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), testutil.DefaultTimeout)
			defer cancel()
			c := &slotCluster{Server: testutil.StartServer(t, server.Options{AdjustConfig: adjust}), t: t, ctx: ctx}
			c.port = client.CoronaPort{Addrs: []string{testutil.FindFreeAddr(t), c.Addr}, Dialect: dialect}
			c.node = client.TrackerNode{Name: "n", Host: "n.test", Port: 7, CPUs: 2, Types: []string{"MAP", "REDUCE"}, AppInfo: "info"}
			c.tracker = client.NewTracker(c.port)
			defer c.tracker.Close()
			c.sendHeartbeat()
			test(t, c)
		})
	}
}

func (c *slotCluster) sendHeartbeat() {
	c.t.Helper()
	_, err := c.tracker.SendHeartbeat(c.ctx, &c.node)
	require.NoError(c.t, err)
}

func (c *slotCluster) startSession(options client.SessionOptions) *client.Session {
	c.t.Helper()
	options.CoronaPort = c.port
	s, err := client.StartSession(c.ctx, options)
	require.NoError(c.t, err)
	c.t.Cleanup(s.Close)
	return s
}

func (c *slotCluster) requestSlots(s *client.Session, count int) {
	c.t.Helper()
	_, err := s.Request(c.ctx, make([]client.SlotRequest, count)...)
	require.NoError(c.t, err)
}

// requireEvents consumes events until it has len(expected). A grant is its ID, and a revocation its negated ID.
func (c *slotCluster) requireEvents(s *client.Session, expected ...int32) {
	c.t.Helper()
	var actual []int32
	for len(actual) < len(expected) {
		event, err := s.Next(c.ctx)
		require.NoError(c.t, err)
		for _, grant := range event.Granted {
			actual = append(actual, grant.ID)
		}
		for _, id := range event.Revoked {
			actual = append(actual, -id)
		}
	}
	require.ElementsMatch(c.t, expected, actual)
}

func (c *slotCluster) getSessionInfo(s *client.Session) sessions.Info {
	c.t.Helper()
	info, err := c.Manager.GetSessionInfo(auth.Principal{}, s.Handle())
	require.NoError(c.t, err)
	return info
}

func TestSessionLifecycle(t *testing.T) {
	runInEachDialect(t, nil, func(t *testing.T, c *slotCluster) {
		s := c.startSession(client.SessionOptions{Name: "job", Pool: "p", Priority: model.PriorityHigh, NoPreempt: true, Deadline: time.UnixMilli(5)})
		require.NoError(c.t, s.Update(c.ctx, func(o *client.SessionOptions) { o.URL = "http://job.test" }))
		if info := c.getSessionInfo(s); s.Pool() != "default.p" || info.User == "" || info.Priority != model.PriorityHigh || !info.NoPreempt ||
			info.Deadline != 5 || info.URL != "http://job.test" || info.Name != "job" {
			t.Errorf("unexpected pool %s or session info %+v", s.Pool(), info)
		}

		ids, err := s.Request(c.ctx, client.SlotRequest{ExcludeHosts: []string{"n.test"}}, client.SlotRequest{Type: "REDUCE", Slots: 2, Hosts: []string{"n.test"}})
		require.NoError(c.t, err)
		event, err := s.Next(c.ctx)
		require.NoError(c.t, err)
		expected := client.SlotGrant{ID: ids[1], Type: "REDUCE", Node: "n", Host: "n.test", Port: 7, AppInfo: "info", GrantedAt: event.Granted[0].GrantedAt}
		if !slices.Equal(event.Granted, []client.SlotGrant{expected}) || time.Since(expected.GrantedAt).Abs() > time.Hour {
			t.Errorf("unexpected event %+v", event)
		}

		for text, request := range map[string]client.SlotRequest{"GPU": {Type: "GPU"}, "negative": {MemoryMB: -1}} {
			_, err := s.Request(c.ctx, request)
			require.ErrorContains(t, err, text)
		}
		require.NoError(c.t, s.End(c.ctx, model.SessionSuccessful))
		_, err = s.Next(c.ctx)
		require.ErrorIs(t, err, client.ErrSessionClosed)
		_, err = c.Manager.GetSessionInfo(auth.Principal{}, s.Handle())
		require.ErrorContains(t, err, "SUCCESSFUL")
	})
}

func TestSessionReportsEachGrantOnce(t *testing.T) {
	runInEachDialect(t, nil, func(t *testing.T, c *slotCluster) {
		s := c.startSession(client.SessionOptions{})
		c.requestSlots(s, 3)
		c.requireEvents(s, 1, 2)
		info := c.getSessionInfo(s)
		driver := codectest.Dial(t, fmt.Sprint(info.Host, ":", info.Port), false)
		newGrantList := func(id int) codectest.List { return codectest.List{codectest.Struct{1: id, 2: "n"}} }

		driver.MustCall("grantResource", s.Handle(), newGrantList(1))
		driver.MustCall("grantResource", s.Handle(), newGrantList(3)) // released below, before Next delivers it
		require.NoError(c.t, s.Release(c.ctx, 3))
		driver.MustCall("processDeadNode", s.Handle(), "another")
		for _, call := range []codectest.Message{codectest.NewCall("revokeResource", "another", newGrantList(1)), codectest.NewCall("purgeSession"), codectest.NewCall("grantResource", s.Handle(), codectest.List{1})} {
			reply := driver.RoundTrip(call)
			require.NotEqual(t, "ok", reply.FormatOutcome(), "call %v", call)
		}
		for range 2 {
			driver.MustCall("revokeResource", s.Handle(), newGrantList(2), false)
			driver.MustCall("grantResource", s.Handle(), newGrantList(2))
		}
		c.requireEvents(s, -2)
		c.requestSlots(s, 1) // granted only if the session has released the revoked slot
		c.requireEvents(s, 4)
	})
}

func TestSessionReportsRevocationsOnNodeRestart(t *testing.T) {
	runInEachDialect(t, nil, func(t *testing.T, c *slotCluster) {
		s := c.startSession(client.SessionOptions{})
		c.requestSlots(s, 2)
		c.requireEvents(s, 1, 2)
		c.node.AppInfo = "restarted"
		c.sendHeartbeat()
		c.requireEvents(s, -1, -2)
		c.requestSlots(s, 2)
		c.requireEvents(s, 3, 4)
	})
}

func TestSessionRecoversFromSafeModeAndRestart(t *testing.T) {
	runInEachDialect(t, nil, func(t *testing.T, c *slotCluster) {
		s := c.startSession(client.SessionOptions{HeartbeatPeriod: 5 * time.Millisecond})
		c.requestSlots(s, 3)
		c.requireEvents(s, 1, 2)
		require.NoError(c.t, c.Manager.SetSafeMode(auth.Principal{Admin: true}, true))

		// Both calls time out. The session must still release request 1 and must not leak request 4.
		timeoutCtx, cancel := context.WithTimeout(c.ctx, 50*time.Millisecond)
		defer cancel()
		_, err := s.Request(timeoutCtx, client.SlotRequest{})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, s.Release(timeoutCtx, 1), context.DeadlineExceeded)

		c.Restart(t)
		require.NoError(c.t, c.Manager.SetSafeMode(auth.Principal{Admin: true}, false))
		c.requireEvents(s, 3)
		require.NoError(c.t, s.Release(c.ctx, 2))
		c.requestSlots(s, 1)
		c.requireEvents(s, 5)
	})
}

func TestSessionDistinguishesRejectedCallFromLostSession(t *testing.T) {
	setPoolMaximum := func(config *conf.Config) {
		config.Policy.Pools = map[string]conf.Pool{"default.p": {RequestMax: true, Max: map[string]conf.Quota{"MAP": {Counts: map[string]int64{conf.CPUs: 1}}}}}
	}
	runInEachDialect(t, setPoolMaximum, func(t *testing.T, c *slotCluster) {
		s := c.startSession(client.SessionOptions{Pool: "p", HeartbeatPeriod: 5 * time.Millisecond})
		_, err := s.Request(c.ctx, make([]client.SlotRequest, 2)...)
		require.Error(t, err, "the request exceeds the pool maximum")
		require.NotErrorIs(t, err, client.ErrSessionLost)
		require.NoError(c.t, c.Manager.KillSessions(auth.Principal{}, []string{s.Handle()}, "bob"))
		_, err = s.Next(c.ctx)
		require.ErrorIs(t, err, client.ErrSessionLost)
		require.ErrorContains(t, err, "bob")
		require.ErrorIs(t, s.End(c.ctx, model.SessionSuccessful), client.ErrSessionLost)
	})
}

func TestSessionFailsAfterRetryTimeout(t *testing.T) {
	runInEachDialect(t, nil, func(t *testing.T, c *slotCluster) {
		c.port.RetryTimeout = 20 * time.Millisecond
		s := c.startSession(client.SessionOptions{HeartbeatPeriod: 5 * time.Millisecond})
		require.NoError(c.t, c.Close())
		_, err := s.Next(c.ctx)
		require.ErrorIs(t, err, client.ErrUnreachable)
		c.port.RetryTimeout = time.Hour
		_, err = client.StartSession(c.ctx, client.SessionOptions{CoronaPort: c.port})
		require.ErrorIs(t, err, client.ErrUnreachable)
	})
}

func TestTrackerReportsDisallowedHostAndRestart(t *testing.T) {
	runInEachDialect(t, func(config *conf.Config) { config.Policy.Hosts.Exclude = []string{"excluded.test"} }, func(t *testing.T, c *slotCluster) {
		is2013 := c.port.Dialect == client.Dialect2013
		err := c.tracker.Run(c.ctx, time.Millisecond, c.node, client.TrackerNode{Name: "b", Host: "excluded.test", CPUs: 1})
		require.ErrorContains(t, err, "excluded.test")
		require.Equal(t, is2013, errors.Is(err, client.ErrNodeDisallowed), "error %v", err)
		require.NoError(c.t, c.Manager.RestartNodes(auth.Principal{Admin: true}, true, 1))
		testutil.WaitUntil(t, "restart is true only in Dialect2013", func() bool {
			restart, err := c.tracker.SendHeartbeat(c.ctx, &c.node)
			return err == nil && restart == is2013
		})
	})
}
