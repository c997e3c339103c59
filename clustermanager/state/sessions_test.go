package state_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/scheduler"
	"corona/clustermanager/state"
	"corona/conf"
	"corona/model"
	"corona/sessions"
)

func requireInvalidSession(t *testing.T, err error, expectedText string) {
	t.Helper()
	if _, invalid := errors.AsType[*model.InvalidSessionError](err); !invalid {
		t.Fatalf("actual %v, expected an invalid session", err)
	}
	require.ErrorContains(t, err, expectedText)
}

func TestHandles(t *testing.T) {
	f := newFixture(t)
	first := f.AllocateHandle()
	require.Equal(t, "202701150800.1", first, "the first handle")
	f.failOver()
	require.Equal(t, "202701150800.2", f.AllocateHandle(), "after a restart within the minute")
	f.Now += time.Hour.Milliseconds()
	f.failOver()
	require.Equal(t, "202701150900.3", f.AllocateHandle(), "after a later one")
	require.Equal(t, "/tmp/history/202701150800.2", f.GetHistoryLocation("202701150800.2345"), "history")

	start := state.SessionOptions{Handle: first, Info: sessions.Info{User: "alice", Host: "h", Port: 1}}
	session, err := f.StartSession(start)
	require.NoError(f.t, err)
	repeated, err := f.StartSession(start)
	require.True(t, repeated == session && err == nil, "a repeated start")
	start.Info.Port = 2
	_, err = f.StartSession(start)
	requireInvalidSession(t, err, "another address")
	start.Handle = "199901010000.1"
	_, err = f.StartSession(start)
	requireInvalidSession(t, err, "not a handle of this cluster")
}

func TestPoolResolution(t *testing.T) {
	f := newFixture(t, withPool("g.a.deep", conf.Pool{}), withPool("g.big", conf.Pool{Whitelist: "w"}), func(config *conf.Config) {
		config.Policy.Redirects = map[string]string{"old.x": "g.small", "g.small": "g.never"}
		config.Policy.SizeRedirects = []conf.SizeRedirect{{Source: "g.small", Destination: "g.big", MinInputSize: 100}}
	})
	for poolName, expected := range map[string]string{
		"": "default.alice", "g.": "default.alice", "x": "default.x", "g.x": "g.x", "old.x": "g.small", "g.a.deep": "g.a.deep",
		"Bad Name": model.DefaultPool, "g.a.unlisted": model.DefaultPool,
	} {
		require.Equal(t, expected, f.startSession(poolName).findSession().Pool, "the pool for "+poolName)
	}
	require.Equal(t, "default.ads", f.startSession("Ads", withDialect2011).findSession().Pool, "2011's upper case")
	_, err := f.StartSession(state.SessionOptions{Info: sessions.Info{Pool: "Bad Name"}, Dialect: sessions.DialectContainerAPI})
	require.ErrorContains(t, err, "a-z")
	for size, expected := range map[int64]string{99: "g.small ", 100: "g.big w"} {
		path, whitelist, err := f.ResolvePool("old.x", size)
		require.NoError(f.t, err)
		require.Equal(t, expected, path+" "+whitelist, "the actual pool")
	}
}

func TestOnlyATokenSatisfiesAUserList(t *testing.T) {
	f := newFixture(t, withPool("g", conf.Pool{Users: []string{"alice"}}))
	f.startSession("g.a", withToken)
	_, err := f.StartSession(state.SessionOptions{Info: sessions.Info{Pool: "g.a", User: "alice"}})
	requireInvalidSession(t, err, "requires a token")
	_, err = f.StartSession(state.SessionOptions{Info: sessions.Info{Pool: "g.a", User: "bob"}, Dialect: sessions.DialectContainerAPI})
	require.ErrorContains(t, err, `does not list user "bob"`)
}

func TestInvalidCallsChangeNothing(t *testing.T) {
	f := newFixture(t, withPool("default.p", conf.Pool{Max: newSlotQuota(model.TypeMap, 2), RequestMax: true}))
	client := f.startSession("p")
	f.runUntilIdle()
	before := string(captureSnapshot(t, f.State))
	for expectedText, constraints := range map[string]sessions.Constraints{
		"not one of this cluster's resource types": {Type: model.TypeContainer},
		"cannot be negative":                       newMapConstraints(1, -1),
		"amount must be at most":                   newMapConstraints(1, 1<<40),
	} {
		require.ErrorContains(t, client.sendAsks(client.buildAsks(1, mapConstraints, "new-host"), client.buildAsks(1, constraints)), expectedText)
	}
	require.ErrorContains(t, client.sendAsks(client.buildAsks(1, mapConstraints, strings.Repeat("h", 2000))), "the limit is 1024")
	requireInvalidSession(t, client.sendAsks(client.buildAsks(3, mapConstraints)), "has a maximum of 2 slots")
	require.ErrorContains(t, f.EndSession(client.findSession(), model.SessionRunning, ""), "cannot end")
	require.ErrorContains(t, f.UpdateSession(client.findSession(), sessions.Info{Priority: 7}), "9 is not a session priority")
	require.True(t, string(captureSnapshot(t, f.State)) == before, "unchanged")
	client.addRequests(2, mapConstraints).addRequests(2, mapConstraints)
}

func TestRepeatedRequestAddsNothing(t *testing.T) {
	f := newFixture(t)
	client := f.startSession("p").addRequests(1, mapConstraints, "a1")
	client.nextID = 0
	client.addRequests(1, mapConstraints, "elsewhere")
	client.releaseRequests(0)
	f.addTracker("a1", 2, 0)
	require.EqualValues(t, 0, f.Nodes.Find("a1").Offers[0].GrantCount, "grants")
}

func TestExpiryAndHistory(t *testing.T) {
	f := newFixture(t, func(config *conf.Config) { config.Sessions.Expiry, config.Sessions.Retired = 2*time.Second, 2 })
	f.addTracker("a1", 1, 0)
	expiring, next := f.startSession("p", func(options *state.SessionOptions) { options.Info.Name = "not UTF-8: \xff" }).addRequests(1, mapConstraints),
		f.startSession("p").addRequests(1, mapConstraints)
	f.unresponsive[expiring.handle] = true
	f.advanceClock(3 * time.Second)
	require.Len(t, next.grants, 1, "grants")
	f.failOver()
	_, err := f.GetSession(expiring.handle)
	requireInvalidSession(t, err, "has ended as TIMED_OUT: no heartbeat for 2s")
	require.EqualValues(t, 1, f.Sessions.History.Find(expiring.handle).UsageCounters[0].GrantCount, "its grants")
	f.startSession("p").endSession()
	next.endSession()
	_, err = f.GetSession(expiring.handle)
	requireInvalidSession(t, err, "there is no session")
}

func TestSafeModePausesGrantsAndExpiry(t *testing.T) {
	f := newFixture(t)
	f.addTracker("a1", 1, 0)
	first, second := f.startSession("p").addRequests(1, mapConstraints), f.startSession("p").addRequests(1, mapConstraints)
	f.SetSafeMode(true)
	first.endSession()
	f.failOver()
	f.unresponsive["a1"] = true
	f.advanceClock(time.Hour)
	second.requirePendingReason(scheduler.ReasonSafeMode, "safe mode")
	f.SetSafeMode(false)
	f.advanceClock(time.Minute)
	require.Len(t, second.grants, 1, "grants")
}

func TestCallWithIDIsIdempotent(t *testing.T) {
	f := newFixture(t)
	allocateHandle := func(s *state.State) (string, error) { return s.AllocateHandle(), nil }
	first, _ := f.ExecuteIdempotent("call", allocateHandle)
	f.failOver()
	f.failOver()
	repeated, _ := f.ExecuteIdempotent("call", allocateHandle)
	other, _ := f.ExecuteIdempotent("other", allocateHandle)
	require.Equal(t, []string{"202701150800.1", "202701150800.1", "202701150800.2"}, []string{first, repeated, other}, "handles")
}
