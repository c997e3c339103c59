//go:build linux

package limits

import (
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
)

const descriptorLimit = 200

func limitDescriptors(t *testing.T, pid int) {
	require.NoError(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: descriptorLimit, Max: descriptorLimit}, nil))
}

func requireDescriptorReserve(t *testing.T, pid int) {
	t.Helper()
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	require.NoError(t, err)
	require.LessOrEqual(t, len(descriptors), descriptorLimit-10)
}

func TestIdleConnectionsDoNotBlockClientsOrStore(t *testing.T) {
	for name, openIdleConnection := range map[string]func(*testing.T, *manager){
		"idle on both ports": func(t *testing.T, m *manager) {
			codectest.Dial(t, m.Manager.Addr, true)
			codectest.Dial(t, m.Manager.HTTPAddr, false)
		},
		"after one Corona call": func(t *testing.T, m *manager) { codectest.Dial(t, m.Manager.Addr, true).MustCall("getNextSessionId") },
		"after one HTTP request": func(t *testing.T, m *manager) {
			conn := codectest.Dial(t, m.Manager.HTTPAddr, false)
			conn.Send([]byte("GET /ping HTTP/1.1\r\nHost: localhost\r\n\r\n"))
			_, err := conn.Read(make([]byte, kib))
			require.NoError(t, err)
		},
		"stalled in an HTTP body": func(t *testing.T, m *manager) {
			codectest.Dial(t, m.Manager.HTTPAddr, false).Send([]byte("POST /thrift/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nx"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := startManager(t, gib)
			limitDescriptors(t, m.Manager.Pid())
			for range 2 * descriptorLimit {
				openIdleConnection(t, m)
			}
			require.NoError(t, m.callMethod("persistState"))
			require.NoError(t, discardResult(m.Admin.Containers().ListNodes(t.Context())))
			requireDescriptorReserve(t, m.Manager.Pid())
		})
	}
}

func TestCallbackConnectionsShareTheDescriptorBudget(t *testing.T) {
	m := startManager(t, gib)
	limitDescriptors(t, m.Manager.Pid())
	callbacks, conn := codectest.Listen(t, "127.0.0.1:0", false), codectest.Dial(t, m.Manager.Addr, true)
	node := makeTrackerInfo("node", "127.0.0.1")
	node[5] = codectest.Map{0: ""}
	for index := range descriptorLimit + 20 {
		node[1] = fmt.Sprint("node", index)
		conn.MustCall("nodeHeartbeat", node)
		handle := conn.MustCall("getNextSessionId").(string)
		conn.MustCall("sessionStart", handle, codectest.Struct{1: callbacks.Address(), 2: "", 3: "ada", 5: codectest.Struct{1: "g", 2: "p"}})
		conn.MustCall("requestResource", handle, codectest.List{codectest.Struct{1: 1, 4: 0}})
		testutil.WaitUntil(t, "the grant arrives", func() bool { return len(callbacks.Calls()) > index })
	}
	requireDescriptorReserve(t, m.Manager.Pid())
}

func TestIdleConnectionsDoNotBlockMembers(t *testing.T) {
	group := testutil.NewGroup(t, 2)
	first, second := group.Members[0], group.Members[1]
	group.StartMember(first)
	limitDescriptors(t, first.Pid())
	for range descriptorLimit {
		for _, address := range []string{first.Addr, first.HTTPAddr, first.PeerAddr} {
			conn, err := net.Dial("tcp", address)
			require.NoError(t, err)
			defer conn.Close()
		}
	}
	requireDescriptorReserve(t, first.Pid())
	group.StartMember(second)
	// A group of two commits only if both members communicate.
	codectest.Dial(t, second.Addr, true).MustCall("getNextSessionId")
}
