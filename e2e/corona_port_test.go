package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/conf/loader"
	"corona/internal/server"
	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
)

// revision describes the wire format of one release of Corona's clients.
type revision struct {
	name                                string
	framed, startsWithoutHandle, is2011 bool
	mapType, pool, expectedPool         any
}

var (
	revision2013 = revision{name: "2013", framed: true, mapType: int32(0), pool: codectest.Struct{1: "default", 2: "p"}, expectedPool: codectest.Struct{1: "default", 2: "p"}}
	revisions    = []revision{
		{name: "2011", startsWithoutHandle: true, is2011: true, mapType: "M", pool: "p", expectedPool: "p"},
		{name: "October 2012", startsWithoutHandle: true, mapType: int32(0), pool: "p", expectedPool: "p"},
		revision2013,
	}
)

func (r revision) makeNodeInfo(name, appInfo string, cpuCount int) codectest.Struct {
	node := codectest.Struct{1: name, 2: codectest.Struct{1: name + ".test", 2: 7000}, 3: codectest.Struct{1: int16(cpuCount)}, 5: codectest.Map{0: appInfo}}
	if r.is2011 {
		node[5] = appInfo
	}
	return node
}

// rawSession is a Corona session that uses only codectest, not package client.
type rawSession struct {
	*codectest.Conn
	revision
	t            *testing.T
	handle       string
	info         codectest.Struct
	registration codectest.Struct
	callbacks    *codectest.Peer
}

func (r revision) startSession(t *testing.T, addr string) *rawSession {
	t.Helper()
	callbacks := codectest.Listen(t, "127.0.0.1:0", false)
	s := r.startSessionWithCallbackAddress(t, addr, callbacks.Address())
	s.callbacks = callbacks
	return s
}

func (r revision) startSessionWithCallbackAddress(t *testing.T, addr string, callbacks codectest.Struct) *rawSession {
	t.Helper()
	s := &rawSession{Conn: codectest.Dial(t, addr, r.framed), revision: r, t: t, info: codectest.Struct{1: callbacks, 2: "job", 3: "alice", 5: r.pool}}
	if r.startsWithoutHandle {
		s.registration = s.MustCall("sessionStart", s.info).(codectest.Struct)
	} else {
		s.registration = s.MustCall("sessionStart", s.MustCall("getNextSessionId"), s.info).(codectest.Struct)
	}
	s.handle = s.registration[1].(string)
	return s
}

func (s *rawSession) makeRequests(first, count int) (list codectest.List) {
	for id := range count {
		list = append(list, codectest.Struct{1: first + id, 4: s.mapType})
	}
	return list
}

func (s *rawSession) requestSlots(first, count int) {
	s.t.Helper()
	s.MustCall("requestResource", s.handle, s.makeRequests(first, count))
}

// waitForCallbacks waits until callbacks of method have delivered count grants or nodes, and returns all delivered items.
func (s *rawSession) waitForCallbacks(method string, count int) (items codectest.List) {
	s.t.Helper()
	testutil.WaitUntil(s.t, fmt.Sprintf("%s has delivered %d items", method, count), func() bool {
		items = nil
		for _, call := range s.callbacks.Calls() {
			if list, ok := call.Body[2].(codectest.List); ok && call.Method == method {
				items = append(items, list...)
			} else if call.Method == method {
				items = append(items, call.Body[2])
			}
		}
		return len(items) >= count
	})
	return items
}

func getGrantIDs(grants codectest.List) (ids []int32) {
	for _, grant := range grants {
		ids = append(ids, grant.(codectest.Struct)[1].(int32))
	}
	return ids
}

func replaceFile(t *testing.T, path, text string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(path+".new", []byte(text), 0o600))
	require.NoError(t, os.Rename(path+".new", path))
	return path
}

func startManagerWithDefines(t *testing.T, defines ...string) *testutil.Server {
	t.Helper()
	s := testutil.StartServer(t, server.Options{Source: loader.Source{Defines: defines}})
	t.Cleanup(func() {
		if problems, _ := s.Manager.CheckInvariants(); len(problems) > 0 {
			t.Errorf("the state is inconsistent: %q", problems)
		}
	})
	return s
}

func TestClientAndTrackerRevisionsInteroperate(t *testing.T) {
	for _, client := range revisions {
		for _, tracker := range revisions {
			t.Run(client.name+" on "+tracker.name, func(t *testing.T) {
				t.Parallel()
				manager := startManagerWithDefines(t)
				node := codectest.Dial(t, manager.Addr, tracker.framed)
				node.MustCall("nodeHeartbeat", tracker.makeNodeInfo("n", "first", 1))
				s := client.startSession(t, manager.Addr)
				require.Equal(t, client.expectedPool, s.registration[3], "the pool")

				s.requestSlots(1, 2)
				grant := s.waitForCallbacks("grantResource", 1)[0].(codectest.Struct)
				require.Equal(t, codectest.Struct{
					1: int32(1), 2: "n", 3: codectest.Struct{1: "n.test", 2: int32(7000)}, 4: grant[4], 5: client.mapType, 6: "first",
				}, grant, "the grant")
				s.MustCall("releaseResource", s.handle, codectest.List{1})
				s.waitForCallbacks("grantResource", 2)

				node.MustCall("nodeHeartbeat", tracker.makeNodeInfo("n", "restarted", 1))
				if client.is2011 {
					require.Equal(t, []int32{2}, getGrantIDs(s.waitForCallbacks("revokeResource", 1)), "revoked")
					require.Equal(t, []int32{1, 2, 2}, getGrantIDs(s.waitForCallbacks("grantResource", 3)), "granted")
				} else {
					require.Equal(t, codectest.List{"n"}, s.waitForCallbacks("processDeadNode", 1), "lost")
				}
				s.MustCall("sessionEnd", s.handle, 3)
				require.Equal(t, "throws 1", s.RoundTrip(codectest.NewCall("sessionHeartbeat", s.handle)).FormatOutcome(), "after the end")
			})
		}
	}
}

func TestCoronaMethodSemantics(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	pools := replaceFile(t, filepath.Join(dir, "pools.xml"), `<configuration><group name="g">
		<pool name="a"/><pool name="b"><whitelist>text</whitelist></pool>
		<redirectJobWithLimit source="a" destination="b" inputSizeLimit="100"/></group></configuration>`)
	excludes := replaceFile(t, filepath.Join(dir, "excludes"), "")
	manager := startManagerWithDefines(t, "cm.pools.config.file="+pools, "cm.hosts.exclude="+excludes, "cm.node.max.failed.connections=0")
	r := revision2013
	s, otherSession := r.startSession(t, manager.Addr), r.startSession(t, manager.Addr)

	s.info[2], s.info[8] = "renamed", "http://job.test"
	s.MustCall("sessionUpdateInfo", s.handle, s.info)
	info := s.MustCall("getSessionInfo", s.handle).(codectest.Struct)
	require.Equal(t, []any{s.info[1], "renamed", r.pool, "http://job.test"}, []any{info[1], info[2], info[5], info[8]}, "the updated info")
	s.MustCall("sessionHeartbeat", s.handle)
	s.MustCall("sessionHeartbeatV2", s.handle, codectest.Struct{1: 99, 2: 99}) // the format used until February 2013, with unknown IDs

	smallJobPool := codectest.Struct{1: "g", 2: "a"}
	require.Equal(t, smallJobPool, s.MustCall("getActualPoolInfo", smallJobPool), "November 2012's pool")
	require.Equal(t, smallJobPool, s.MustCall("getActualPoolInfo", codectest.Struct{1: smallJobPool, 2: int64(99)}), "a small job's pool")
	require.Equal(t, codectest.Struct{1: codectest.Struct{1: "g", 2: "b"}, 2: "text"}, s.MustCall("getActualPoolInfoV2", codectest.Struct{1: smallJobPool, 2: int64(100)}), "a large job's pool")

	s.MustCall("nodeHeartbeat", r.makeNodeInfo("faulty", "", 8))
	s.MustCall("nodeHeartbeat", r.makeNodeInfo("healthy", "", 1))
	s.MustCall("nodeFeedback", s.handle, codectest.List{0}, codectest.List{codectest.Struct{1: "faulty", 2: 0, 3: 0, 4: 0, 5: 0, 6: 0, 7: 0, 8: 2}})
	s.requestSlots(1, 4)
	require.Equal(t, "healthy", s.waitForCallbacks("grantResource", 1)[0].(codectest.Struct)[2], "the node after feedback")
	rows := s.MustCall("getSessions").(codectest.List)
	require.Equal(t, codectest.Map{0: int32(1), 1: int32(0), 2: int32(0)}, rows[0].(codectest.Struct)[7], "running grants")

	replaceFile(t, excludes, "excluded.test")
	s.MustCall("refreshNodes")
	require.Equal(t, codectest.Struct{1: codectest.Struct{1: "excluded.test"}}, s.RoundTrip(codectest.NewCall("nodeHeartbeat", r.makeNodeInfo("excluded", "", 1))).Body, "an excluded node")
	s.MustCall("restartNodes", codectest.Struct{1: true, 2: 10})
	testutil.WaitUntil(t, "the heartbeat response requests a restart", func() bool {
		return s.MustCall("nodeHeartbeat", r.makeNodeInfo("faulty", "", 8)).(codectest.Struct)[1].(bool)
	})

	require.Equal(t, true, s.MustCall("setSafeMode", true), "entering safe mode")
	require.Equal(t, "throws 2", s.RoundTrip(codectest.NewCall("releaseResource", s.handle, codectest.List{1})).FormatOutcome(), "a release in safe mode")
	require.Equal(t, true, s.MustCall("persistState"), "persistState")
	s.MustCall("setSafeMode", false)

	require.Equal(t, "exception 0", s.RoundTrip(codectest.NewCall("killSession", "nobody")).FormatOutcome(), "killing an unknown session")
	s.MustCall("killSession", s.handle)
	s.MustCall("killSessions", codectest.Struct{1: codectest.List{otherSession.handle}, 2: "bob"})
	require.Equal(t, codectest.List{}, s.MustCall("getSessions"), "remaining sessions")
	if reply := s.RoundTrip(codectest.NewCall("sessionEnd", otherSession.handle, 3)); reply.FormatOutcome() != "throws 1" || !strings.Contains(fmt.Sprint(reply.Body), "bob") {
		t.Errorf("sessionEnd of a killed session returned %v, expected exception 1 naming bob", reply)
	}
}

func TestLegacyClientCallIsDeferredInSafeMode(t *testing.T) {
	t.Parallel()
	manager := startManagerWithDefines(t)
	admin, s := codectest.Dial(t, manager.Addr, true), revisions[0].startSession(t, manager.Addr)
	admin.MustCall("nodeHeartbeat", revision2013.makeNodeInfo("n", "", 1))
	admin.MustCall("setSafeMode", true)
	s.Send(codectest.NewCall("requestResource", s.handle, s.makeRequests(1, 1)).Bytes())
	admin.MustCall("persistState") // gives requestResource time to reach the manager
	admin.MustCall("setSafeMode", false)
	require.Equal(t, "ok", s.Receive().FormatOutcome(), "the reply")
	s.waitForCallbacks("grantResource", 1)
}

func TestRepliesMatchRecordedSchemas(t *testing.T) {
	for _, year := range []int{2011, 2013} {
		t.Run(fmt.Sprint(year), func(t *testing.T) {
			t.Parallel()
			excludes := replaceFile(t, filepath.Join(t.TempDir(), "excludes"), "")
			manager := startManagerWithDefines(t, "cm.hosts.exclude="+excludes)
			callbacks := codectest.Listen(t, "127.0.0.1:0", false)
			conns, handles := map[int]*codectest.Conn{}, map[any]any{}
			for _, recorded := range codectest.LoadCaptures(year) {
				if recorded.Service != "ClusterManagerService" {
					continue
				}
				if conns[recorded.Conn] == nil {
					conns[recorded.Conn] = codectest.Dial(t, manager.Addr, recorded.Framed)
				}
				call, conn := recorded.Call, conns[recorded.Conn]
				if handle, ok := call.Body[1].(string); ok && handles[handle] != nil {
					call.Body[1] = handles[handle]
				}
				if call.Method == "sessionStart" {
					call.Body[slices.Max(slices.Collect(maps.Keys(call.Body)))].(codectest.Struct)[1] = callbacks.Address()
				}
				if recorded.Reply == nil { // the original server closed the connection
					require.Equal(t, "exception 0", conn.RoundTrip(call).FormatOutcome(), call.Method)
					continue
				}
				if excludedHost, ok := recorded.Reply.Body[1].(codectest.Struct); ok && call.Method == "nodeHeartbeat" {
					replaceFile(t, excludes, excludedHost[1].(string))
					conn.MustCall("refreshNodes")
				}

				actual, expected := conn.RoundTrip(call).Body, recorded.Reply.Body
				switch {
				case call.Method == "getNextSessionId":
					handles[expected[0]] = actual[0]
				case call.Method == "sessionStart" && year == 2011:
					handles[expected[0].(codectest.Struct)[1]] = actual[0].(codectest.Struct)[1]
					delete(actual[0].(codectest.Struct), 3) // field 3 is for October 2012 clients; 2011 clients skip it
				case call.Method == "nodeHeartbeat" && year == 2011:
					delete(actual, 0) // 2011 clients also skip the return value
				}
				require.Equal(t, codectest.FormatSchema(expected), codectest.FormatSchema(actual), fmt.Sprint(call.Method, " on connection ", recorded.Conn, " ", actual))
			}
		})
	}
}
