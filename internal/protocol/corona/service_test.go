package corona

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/stretchr/testify/require"

	"corona/clustermanager/forwarding"
	"corona/gen-go/corona2013"
	"corona/internal/auth"
	"corona/internal/thriftcodec/codectest"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

func withFields(base, changes codectest.Struct) codectest.Struct {
	base = maps.Clone(base)
	maps.Copy(base, changes)
	maps.DeleteFunc(base, func(_ int16, value any) bool { return value == nil })
	return base
}

var (
	wireInfo    = codectest.Struct{1: codectest.Struct{1: "127.0.0.1", 2: 9}, 2: "job", 3: "alice", 5: codectest.Struct{1: "g", 2: "a"}, 8: "http://job"}
	wireOldInfo = withFields(wireInfo, codectest.Struct{5: "g.a"})
	wireNode    = codectest.Struct{1: "n", 2: codectest.Struct{1: "Host", 2: 7}, 3: codectest.Struct{1: int16(8), 3: 4096}, 4: codectest.Struct{1: int16(0), 4: 3}, 5: codectest.Map{2: "j", 0: "m"}}
	wireOldNode = withFields(wireNode, codectest.Struct{4: nil, 5: "info"})
	wirePool    = codectest.Struct{1: codectest.Struct{1: "g", 2: "a"}, 2: int64(99)}
)

// callCases lists every method in every dialect, with the expected command and result.
var callCases = []struct {
	call    codectest.Message
	command []any
	result  any
}{
	{codectest.NewCall("getNextSessionId"), []any{"NextHandle"}, "h.1"},
	{
		codectest.NewCall("sessionStart", "h.1", wireInfo), []any{"StartSession", "h.1", sampleInfo, sessions.DialectCorona2013},
		codectest.Struct{1: "h.1", 2: codectest.Struct{1: "", 2: "/history"}, 3: codectest.Struct{1: "default", 2: "p"}},
	},
	{
		codectest.NewCall("sessionStart", wireOldInfo), []any{"StartSession", "", sampleInfo, sessions.DialectCorona2011},
		codectest.Struct{1: "h.1", 2: codectest.Struct{1: "", 2: "/history"}, 3: "p"},
	},
	{
		codectest.NewCall("sessionUpdateInfo", "h.1", withFields(wireOldInfo, codectest.Struct{4: codectest.List{"x"}, 6: 4, 7: true, 8: nil, 9: int64(5)})),
		[]any{"UpdateSession", "h.1", sessions.Info{
			Name: "job", User: "alice", Groups: []string{"x"}, Priority: model.PriorityVeryHigh, NoPreempt: true, Deadline: 5, Host: "127.0.0.1", Port: 9,
		}}, nil,
	},
	{codectest.NewCall("sessionEnd", "h.1", 7), []any{"EndSession", "h.1", model.SessionFailedJobTracker}, nil},
	{codectest.NewCall("sessionHeartbeat", "h.1", "an unknown field"), []any{"SessionHeartbeat", "h.1", map[string][]int64(nil)}, nil},
	{codectest.NewCall("sessionHeartbeatV2", "h.1", codectest.Struct{1: 1, 2: 1}), []any{"SessionHeartbeat", "h.1", map[string][]int64(nil)}, nil},
	{
		codectest.NewCall("sessionHeartbeatV2", "h.1", codectest.Struct{1: 1, 2: 1, 3: codectest.Map{1: codectest.List{int64(4)}}}),
		[]any{"SessionHeartbeat", "h.1", map[string][]int64{"REDUCE": {4}}}, nil,
	},
	{
		codectest.NewCall("requestResource", "h.1", codectest.List{codectest.Struct{1: 5, 2: codectest.List{"a"}, 3: codectest.Struct{1: int16(2), 3: 300}, 4: 2, 5: codectest.List{"b"}}}),
		[]any{"Request", "h.1", sessions.DialectCorona2013, []sessions.Ask{{ID: 5, Hosts: []string{"a"}, Constraints: &sessions.Constraints{
			Type: "JOBTRACKER", Size: model.Resources{CPUs: 2, MemoryMB: 300}, Exclude: []string{"b"},
		}}}}, nil,
	},
	{
		codectest.NewCall("requestResource", "h.1", codectest.List{codectest.Struct{1: 5, 4: "R"}}),
		[]any{"Request", "h.1", sessions.DialectCorona2011, []sessions.Ask{{ID: 5, Constraints: &sessions.Constraints{Type: "REDUCE", Size: model.Resources{CPUs: 1}}}}}, nil,
	},
	{codectest.NewCall("releaseResource", "h.1", codectest.List{3, -4}), []any{"Release", "h.1", []int32{3, -4}}, nil},
	{
		codectest.NewCall("nodeHeartbeat", wireNode),
		[]any{"NodeHeartbeat", nodes.Heartbeat{
			Name: "n", Host: "Host", Port: 7, CPUs: 8, MemoryMB: 4096, FreeMemoryMB: model.UnknownAmount, FreeDiskGB: 3,
			Services: []nodes.Service{{Type: "MAP", AppInfo: "m"}, {Type: "JOBTRACKER", AppInfo: "j"}},
		}}, codectest.Struct{1: true},
	},
	{
		codectest.NewCall("nodeHeartbeat", wireOldNode),
		[]any{"NodeHeartbeat", nodes.Heartbeat{
			Name: "n", Host: "Host", Port: 7, CPUs: 8, MemoryMB: 4096, FreeMemoryMB: model.UnknownAmount,
			FreeDiskGB: model.UnknownAmount, AppInfo: "info",
		}}, codectest.Struct{1: true},
	},
	{
		codectest.NewCall("nodeFeedback", "h.1", codectest.List{1}, codectest.List{codectest.Struct{1: "n", 2: 2, 3: 3, 4: 4, 5: 5, 6: 6, 7: 7, 8: 8}}),
		[]any{"NodeFeedback", "h.1", []string{"REDUCE"}, []nodes.FailureReport{{Node: "n", FailedTasks: 5, FailedConnections: 8}}}, nil,
	},
	{codectest.NewCall("getActualPoolInfo", wirePool), []any{"ActualPool", "g.a", int64(99)}, codectest.Struct{1: "g", 2: "a.x"}},
	{codectest.NewCall("getActualPoolInfo", wirePool[1]), []any{"ActualPool", "g.a", int64(0)}, codectest.Struct{1: "g", 2: "a.x"}},
	{codectest.NewCall("getActualPoolInfoV2", wirePool), []any{"ActualPool", "g.a", int64(99)}, codectest.Struct{1: codectest.Struct{1: "g", 2: "a.x"}, 2: ""}},
	{
		codectest.NewCall("getSessions"), []any{"RunningSessions"},
		codectest.List{codectest.Struct{1: "h.1", 2: "job", 3: "alice", 4: codectest.Struct{1: "g", 2: "a"}, 5: 2, 6: int64(0), 7: codectest.Map{0: 0, 1: 2, 2: 0}}},
	},
	{codectest.NewCall("getSessionInfo", "h.1"), []any{"SessionInfo", "h.1"}, withFields(wireInfo, codectest.Struct{6: 2, 7: false})},
	{codectest.NewCall("killSession", "h.1"), []any{"KillSessions", []string{"h.1"}, "127.0.0.1"}, nil},
	{codectest.NewCall("killSessions", codectest.Struct{1: codectest.List{"a", "b"}, 2: "bob"}), []any{"KillSessions", []string{"a", "b"}, "bob"}, nil},
	{codectest.NewCall("refreshNodes"), []any{"RefreshNodes"}, nil},
	{codectest.NewCall("restartNodes", codectest.Struct{1: true, 2: 5}), []any{"RestartNodes", true, 5}, codectest.Struct{}},
	{codectest.NewCall("setSafeMode", true), []any{"SetSafeMode", true}, true},
	{codectest.NewCall("persistState"), []any{"PersistState"}, true},
}

func TestEveryCallIsTranslated(t *testing.T) {
	f := newPortFixture()
	untested := corona2013.NewClusterManagerServiceProcessor(nil).ProcessorMap()
	if len(untested) != len(coronaMethods) {
		t.Errorf("the IDL has %d methods and the port %d", len(untested), len(coronaMethods))
	}
	for _, testCase := range callCases {
		delete(untested, testCase.call.Method)
		for _, framed := range []bool{true, false} {
			reply := f.sendMessage(t, testCase.call.Bytes(), framed)
			expected := slices.Clone(testCase.command)
			if heartbeat, ok := expected[len(expected)-1].(nodes.Heartbeat); ok {
				heartbeat.CannotRestart = !framed || heartbeat.Services == nil // the revisions in which the call is void
				expected[1] = heartbeat
			}
			if !reflect.DeepEqual(f.lastCommand, expected) {
				t.Errorf("%v became %+v, expected %+v", testCase.call, f.lastCommand, expected)
			}
			if reply.FormatOutcome() != "ok" || reply.Seq != testCase.call.Seq || fmt.Sprint(reply.Body[0]) != fmt.Sprint(testCase.result) ||
				codectest.FormatSchema(reply.Body[0]) != codectest.FormatSchema(testCase.result) {
				t.Errorf("%v actual %+v, expected %v", testCase.call, reply, testCase.result)
			}
		}
	}
	if len(untested) > 0 {
		t.Errorf("no test of %v", slices.Collect(maps.Keys(untested)))
	}
}

// A client treats an undeclared exception from a void call as success.
func TestRepliesUseOnlyDeclaredExceptions(t *testing.T) {
	var (
		safeModeErr = model.ErrSafeMode
		sessionErr  = &model.InvalidSessionError{Message: "why"}
		nodeErr     = &model.DisallowedNodeError{Host: "why"}
		poolErr     = &model.InvalidPoolError{Message: "why"}
	)
	const retryable, rejected = "exception 6", "exception 0"
	for _, testCase := range []struct {
		call             codectest.Message
		err              error
		framed, unframed string
	}{
		{codectest.NewCall("getNextSessionId"), safeModeErr, "throws 1", "throws 1"},
		{codectest.NewCall("sessionStart", "h", wireInfo), safeModeErr, "throws 2", "throws 2"},
		{codectest.NewCall("sessionStart", "h", wireInfo), sessionErr, "throws 1", "throws 1"},
		{codectest.NewCall("sessionStart", wireOldInfo), safeModeErr, retryable, retryable},
		{codectest.NewCall("sessionStart", wireOldInfo), sessionErr, rejected, rejected},
		{codectest.NewCall("sessionHeartbeat", "h"), safeModeErr, "throws 2", retryable},
		{codectest.NewCall("sessionHeartbeat", "h"), sessionErr, "throws 1", "throws 1"},
		{codectest.NewCall("sessionHeartbeat", "h"), model.ErrNotLeader, retryable, retryable},
		{codectest.NewCall("sessionHeartbeat", "h"), poolErr, rejected, rejected},
		{codectest.NewCall("sessionUpdateInfo", "h", wireInfo), safeModeErr, "throws 2", retryable},
		{codectest.NewCall("sessionEnd", "h", 3), safeModeErr, "throws 2", retryable},
		{codectest.NewCall("releaseResource", "h", codectest.List{1}), safeModeErr, "throws 2", retryable},
		{codectest.NewCall("requestResource", "h", codectest.List{codectest.Struct{1: 1, 4: 0}}), safeModeErr, "throws 2", retryable},
		{codectest.NewCall("requestResource", "h", codectest.List{codectest.Struct{1: 1, 4: "M"}}), safeModeErr, retryable, retryable},
		{codectest.NewCall("requestResource", "h", codectest.List{codectest.Struct{1: 1, 4: "M"}}), sessionErr, "throws 1", "throws 1"},
		{codectest.NewCall("nodeFeedback", "h", codectest.List{}, codectest.List{}), safeModeErr, "throws 2", retryable},
		{codectest.NewCall("nodeHeartbeat", wireNode), safeModeErr, "throws 2", retryable},
		{codectest.NewCall("nodeHeartbeat", wireNode), nodeErr, "throws 1", "throws 1"},
		{codectest.NewCall("nodeHeartbeat", wireOldNode), safeModeErr, retryable, retryable},
		{codectest.NewCall("nodeHeartbeat", wireOldNode), nodeErr, rejected, rejected},
		{codectest.NewCall("nodeHeartbeat", withFields(wireNode, codectest.Struct{5: nil})), nodeErr, "throws 1", rejected},
		{codectest.NewCall("getActualPoolInfo", wirePool), poolErr, "throws 1", "throws 1"},
		{codectest.NewCall("getActualPoolInfoV2", wirePool), safeModeErr, "throws 2", "throws 2"},
		{codectest.NewCall("getSessions"), safeModeErr, "throws 1", "throws 1"},
		{codectest.NewCall("refreshNodes"), safeModeErr, "throws 1", retryable},
		{codectest.NewCall("killSession", "h"), sessionErr, rejected, rejected},
		{codectest.NewCall("setSafeMode", true), errors.New("why"), rejected, rejected},
	} {
		f := newPortFixture()
		f.injectError = func() error { return testCase.err }
		for framed, expected := range map[bool]string{true: testCase.framed, false: testCase.unframed} {
			reply := f.sendMessage(t, testCase.call.Bytes(), framed)
			if reply.FormatOutcome() != expected || reply.Body[0] != nil {
				t.Errorf("%v with %q, framed %v: actual %v, expected %s", testCase.call, testCase.err, framed, reply, expected)
			}
			if strings.Contains(testCase.err.Error(), "why") && !strings.Contains(fmt.Sprint(reply.Body), "why") {
				t.Errorf("%v with %q: %v omits the cause", testCase.call, testCase.err, reply)
			}
		}
	}
}

func TestLegacyCallsBlockDuringSafeMode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newPortFixture()
		f.service.safeModeTimeout = safeModeRetryTimeout
		var safeModeEnd time.Time
		f.injectError = func() error {
			if time.Now().Before(safeModeEnd) {
				return model.ErrSafeMode
			}
			return nil
		}
		release := codectest.NewCall("releaseResource", "h", codectest.List{1}).Bytes()
		for duration, expected := range map[time.Duration]string{time.Minute: "ok", time.Hour: "exception 6"} {
			start := time.Now()
			safeModeEnd = start.Add(duration)
			actual, extraDelay := f.sendMessage(t, release, false).FormatOutcome(), time.Since(start)-min(duration, safeModeRetryTimeout)
			if actual != expected || extraDelay < 0 || extraDelay > maxSafeModeRetryDelay {
				t.Errorf("safe mode of %v: %s, %v late", duration, actual, extraDelay)
			}
		}

		safeModeEnd = time.Now().Add(time.Hour)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		if _, err := f.service.Handle(ctx, nil, forwarding.RawCall{Message: release}); err == nil || time.Since(start) != time.Second {
			t.Errorf("the call returned %v after it started, with error %v; expected a failure on cancellation", time.Since(start), err)
		}
	})
}

func TestInvalidCallsAreRejectedWithCause(t *testing.T) {
	request := func(changes codectest.Struct) codectest.Message {
		return codectest.NewCall("requestResource", "h", codectest.List{codectest.Struct{1: 1, 4: 0}, withFields(codectest.Struct{1: 2, 4: 0}, changes)})
	}
	start := func(changes codectest.Struct) codectest.Message {
		return codectest.NewCall("sessionStart", "h", withFields(wireInfo, changes))
	}
	f := newPortFixture()
	for _, testCase := range []struct {
		call     codectest.Message
		expected string
	}{
		{codectest.NewCall("sessionBegin"), `exception 1: ClusterManagerService has no method "sessionBegin"`},
		{codectest.Message{Method: "getSessions", Kind: thrift.ONEWAY, Body: codectest.Struct{}}, "exception 2: a message of kind 4 is not a call"},
		{codectest.NewCall("sessionHeartbeat"), "exception 7: sessionHeartbeat: argument 1 is missing"},
		{codectest.NewCall("sessionHeartbeat", "\xff"), "not UTF-8"},
		{codectest.NewCall("sessionHeartbeatV2", "h", codectest.Struct{1: 1, 2: 1, 3: codectest.Map{9: codectest.List{}}}), "9 is not a ResourceType"},
		{codectest.NewCall("setSafeMode", 1), "argument 1 is missing, or is not of type BOOL"},
		{codectest.NewCall("sessionEnd", "h", 259), "259 is not a SessionStatus"},
		{codectest.NewCall("sessionStart", "", wireInfo), "getNextSessionId"},
		{codectest.NewCall("sessionStart", withFields(wireOldInfo, codectest.Struct{3: nil})), "UserId"},
		{start(codectest.Struct{6: 258}), "258 is not a SessionPriority"},
		{start(codectest.Struct{1: codectest.Struct{1: "", 2: 9}}), "no host"},
		{start(codectest.Struct{1: codectest.Struct{1: "127.0.0.1", 2: 65536}}), "port 65536"},
		{start(codectest.Struct{1: codectest.Struct{1: "192.0.2.1", 2: 9}}), "trusted_networks"},
		{codectest.NewCall("requestResource", "h"), "a handle and a list"},
		{codectest.NewCall("requestResource", "h", codectest.List{1}), "element type is I32, expected STRUCT"},
		{request(codectest.Struct{1: nil}), "ResourceRequest.id is missing"},
		{request(codectest.Struct{4: nil}), "ResourceRequest.type is missing"},
		{request(codectest.Struct{4: 3}), "exception 0: requestResource: request 2: 3 is not a ResourceType"},
		{request(codectest.Struct{4: "M"}), "mixes string and enum resource types"},
		{request(codectest.Struct{4: "CONTAINER"}), "only on the HTTP port"},
		{request(codectest.Struct{3: codectest.Struct{3: 5}}), "numCpus is missing"},
		{request(codectest.Struct{3: codectest.Struct{1: int16(1), 4: -1}}), "request 2: ComputeSpecs has a negative amount"},
		{codectest.NewCall("releaseResource", "h", codectest.List{int64(1)}), "element type is I64, expected I32"},
		{codectest.NewCall("nodeFeedback", "h", codectest.List{int64(1)}, codectest.List{}), "exception 7"},
		{codectest.NewCall("nodeFeedback", "h", codectest.List{5}, codectest.List{}), "5 is not a ResourceType"},
		{codectest.NewCall("nodeHeartbeat"), "ClusterNodeInfo"},
		{codectest.NewCall("nodeHeartbeat", withFields(wireNode, codectest.Struct{2: codectest.Struct{1: "h"}})), "InetAddress.port is missing"},
		{codectest.NewCall("nodeHeartbeat", withFields(wireNode, codectest.Struct{5: codectest.Map{7: "x"}})), "resourceInfos: 7 is not a ResourceType"},
		{codectest.NewCall("nodeHeartbeat", withFields(wireNode, codectest.Struct{5: codectest.Map{0: 1}})), "map type is I32 to I32"},
	} {
		reply := f.sendMessage(t, testCase.call.Bytes(), true)
		if actual := fmt.Sprint(reply.FormatOutcome(), ": ", reply.Body[1]); !strings.Contains(actual, testCase.expected) || f.lastCommand != nil {
			t.Errorf("%v: actual %q and command %v, expected %q", testCase.call, actual, f.lastCommand, testCase.expected)
		}
	}
}

func TestTruncatedOrPaddedCallIsRejected(t *testing.T) {
	f := newPortFixture()
	for _, testCase := range callCases {
		encoded := testCase.call.Bytes()
		for count := range len(encoded) + 1 {
			message := encoded[:count]
			if count == len(encoded) {
				message = append(encoded, 0)
			}
			if reply := f.sendMessage(t, message, true); reply.FormatOutcome() != "exception 7" || f.lastCommand != nil {
				t.Errorf("%d of the %d bytes of %s: actual %v and command %v", len(message), len(encoded), testCase.call.Method, reply, f.lastCommand)
			}
		}
	}
}

func TestPanicFailsOnlyTheCall(t *testing.T) {
	f := newPortFixture()
	f.injectError = func() error { panic("a secret") }
	if reply := f.sendMessage(t, codectest.NewCall("getSessions").Bytes(), true); reply.FormatOutcome() != "exception 0" || strings.Contains(fmt.Sprint(reply), "secret") {
		t.Errorf("actual %v", reply)
	}
}

func TestOnlyAdminCallsHaveAnAdminPrincipal(t *testing.T) {
	expected := map[string]bool{"setSafeMode": true, "restartNodes": true, "killSession": false, "killSessions": false}
	f := newPortFixture()
	for _, testCase := range callCases {
		if isAdmin, ok := expected[testCase.call.Method]; ok {
			f.sendMessage(t, testCase.call.Bytes(), true)
			require.Equal(t, auth.Principal{Addr: f.callerAddr, Admin: isAdmin}, f.lastCaller, testCase.call.Method)
		}
	}
}

func TestAdminCallsRequireAdminNetwork(t *testing.T) {
	f := newPortFixture()
	f.callerAddr = netip.MustParseAddr("10.0.0.1")
	var rejected []string
	for _, testCase := range callCases {
		if reply := f.sendMessage(t, testCase.call.Bytes(), true); strings.Contains(fmt.Sprint(reply), "admin_networks") && f.lastCommand == nil {
			rejected = append(rejected, testCase.call.Method)
		}
	}
	if expected := []string{"refreshNodes", "restartNodes", "setSafeMode", "persistState"}; !slices.Equal(rejected, expected) {
		t.Errorf("rejected methods: %v", rejected)
	}
	if reply := f.sendMessage(t, codectest.NewCall("sessionStart", "h", wireInfo).Bytes(), true); !strings.Contains(fmt.Sprint(reply), "is loopback") {
		t.Errorf("a session on another machine named a loopback callback, and actual %v", reply)
	}
}
