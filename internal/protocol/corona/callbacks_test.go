package corona

import (
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/internal/thriftcodec"
	"corona/internal/thriftcodec/codectest"
	"corona/model"
	"corona/nodes"
	"corona/notifier"
	"corona/sessions"
)

// toNotifierCall converts a captured callback to a notifier.Call.
func toNotifierCall(recorded codectest.Message, dialect sessions.Dialect) *notifier.Call {
	call := &notifier.Call{Method: notifier.Method(slices.Index(callbackNames[:], recorded.Method)), Handle: recorded.Body[1].(string), Dialect: dialect}
	call.DeadNode, _ = recorded.Body[2].(string)
	grants, _ := recorded.Body[2].(codectest.List)
	for _, entry := range grants {
		fields := entry.(codectest.Struct)
		address := fields[3].(codectest.Struct)
		grant := notifier.Grant{
			ID: fields[1].(int32), GrantedAt: fields[4].(int64), Endpoint: &nodes.Endpoint{AppInfo: fields[6].(string)},
		}
		grant.Endpoint.Identity = model.NodeIdentity{Name: fields[2].(string), Host: address[1].(string), Port: address[2].(int32)}
		if name, ok := fields[5].(string); ok {
			grant.Endpoint.Type = thriftcodec.NormalizeTypeName2011(name)
		} else {
			grant.Endpoint.Type = thriftcodec.ResourceTypes[fields[5].(int32)]
		}
		call.Grants = append(call.Grants, grant)
	}
	return call
}

func dialPeer(t testing.TB, peer *codectest.Peer) notifier.Conn {
	conn, err := CallbackDialer{defaultNetworks}.Dial(t.Context(), notifier.Target{Host: "127.0.0.1", Port: int32(peer.Addr.Port), FromLoopback: true})
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestCallbacksMatchCaptures(t *testing.T) {
	session, proxy := codectest.Listen(t, "127.0.0.1:0", false), codectest.Listen(t, "127.0.0.1:0", true)
	conn := dialPeer(t, session)
	seen := map[string]bool{}
	for year, dialect := range map[int]sessions.Dialect{2011: sessions.DialectCorona2011, 2013: sessions.DialectCorona2013} {
		for _, exchange := range codectest.LoadCaptures(year) {
			var err error
			peer := session
			switch exchange.Service {
			case "SessionDriverService":
				err = conn.Send(toNotifierCall(exchange.Call, dialect), time.Now().Add(time.Minute))
			case "CoronaProxyJobTrackerService":
				peer, err = proxy, ProxyJobTracker(proxy.Addr.String()).SetSafeMode(t.Context(), exchange.Call.Body[1].(bool))
			default:
				continue
			}
			require.NoError(t, err)
			calls := peer.Calls()
			if actual := calls[len(calls)-1]; actual.Method != exchange.Call.Method || !reflect.DeepEqual(actual.Body, exchange.Call.Body) {
				t.Errorf("sent %v where the original sent %v", actual, exchange.Call)
			}
			seen[exchange.Call.Method] = true
		}
	}
	if len(seen) != 4 {
		t.Errorf("the captures had only %v", seen)
	}
}

func TestCallbackTimesOutWithoutReply(t *testing.T) {
	session := codectest.Listen(t, "127.0.0.1:0", false)
	session.SetDropReplies(true)
	err := dialPeer(t, session).Send(&notifier.Call{}, time.Now().Add(20*time.Millisecond))
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("actual %v", err)
	}
}

func TestCallbackAddressesAreCheckedAfterResolving(t *testing.T) {
	session := codectest.Listen(t, "127.0.0.1:0", false)
	_, err := CallbackDialer{defaultNetworks}.Dial(t.Context(), notifier.Target{Host: "localhost", Port: int32(session.Addr.Port)})
	if err == nil || !strings.Contains(err.Error(), "is loopback") {
		t.Errorf("a session on another machine named localhost, and actual %v", err)
	}
}

func BenchmarkWriteGrants500(b *testing.B) {
	grant := notifier.Grant{Endpoint: &nodes.Endpoint{Identity: model.NodeIdentity{Name: "node1234", Host: "127.1.20.11"}, Type: "MAP", AppInfo: "tracker"}}
	call := &notifier.Call{Handle: "202701010000.1", Grants: slices.Repeat([]notifier.Grant{grant}, 500)}
	var out thriftcodec.Encoder
	var buf []byte
	b.ReportAllocs()
	for b.Loop() {
		out.BeginMessage(buf[:0], thriftcodec.Header{Method: "grantResource"}, false)
		writeCallback(&out, call)
		buf = out.EndMessage()
	}
}
