//go:build linux

package limits

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
)

// startCoronaSession returns the handle and the SessionInfo of a new session.
func (m *manager) startCoronaSession() (string, codectest.Struct) {
	info := codectest.Struct{1: codectest.Listen(m.T, "127.0.0.1:0", false).Address(), 2: "", 3: "ada", 5: codectest.Struct{1: "g", 2: "p"}}
	conn := codectest.Dial(m.T, m.Manager.Addr, true)
	handle := conn.MustCall("getNextSessionId").(string)
	conn.MustCall("sessionStart", handle, info)
	return handle, info
}

func toThriftList[T any](items []T) codectest.List {
	return makeSlice(len(items), func(i int) any { return items[i] })
}

// makeTrackerInfo returns the ClusterNodeInfo of a task tracker without slots.
func makeTrackerInfo(name, host string) codectest.Struct {
	return codectest.Struct{1: name, 2: codectest.Struct{1: host, 2: 1}, 3: codectest.Struct{1: int16(1)}, 5: codectest.Map{}}
}

// encodeTruncatedCall encodes a call that ends after the given field header and a declared length.
func encodeTruncatedCall(method string, length uint32, field ...byte) []byte {
	emptyCall := codectest.NewCall(method).Bytes()
	return binary.BigEndian.AppendUint32(slices.Concat(emptyCall[:len(emptyCall)-1], field), length)
}

// encodeCallOfSize encodes a getNextSessionId call padded to exactly size bytes.
func encodeCallOfSize(size int) []byte {
	call := codectest.NewCall("getNextSessionId", slices.Repeat(codectest.List{makeString(kib - 4)}, size/kib-1), "")
	call.Body[2] = makeString(size - len(call.Bytes()))
	return call.Bytes()
}

// TestCoronaPort checks the limits in writing-a-client.md and scheduling.md.
func TestCoronaPort(t *testing.T) {
	m := startManager(t, gib)
	handle, info := m.startCoronaSession()
	updateSession := func(changes codectest.Struct) error {
		changed := maps.Clone(info)
		maps.Copy(changed, changes)
		return m.callMethod("sessionUpdateInfo", handle, changed)
	}
	requestHosts := func(field int16, hosts []string) error {
		return m.callMethod("requestResource", handle, codectest.List{codectest.Struct{1: 1, 4: 0, field: toThriftList(hosts)}})
	}
	m.assertLimits(
		limit{"a framed message", 64 * mib, "limit of 67108864 bytes", func(n int) error { return m.sendRawMessage(codectest.FrameMessage(encodeCallOfSize(n)), true) }},
		limit{"a message without a frame", 64 * mib, "limit of 67108864 bytes", func(n int) error { return m.sendRawMessage(encodeCallOfSize(n), false) }},
		limit{"a list", 1_000_000, "limit of 1000000", func(n int) error { return m.callMethod("releaseResource", handle, slices.Repeat(codectest.List{0}, n)) }},
		limit{"a string", 64 * kib, "limit of 65536", func(n int) error { return m.callMethod("getNextSessionId", makeString(n)) }},
		limit{"nesting", 32, "limit of 32", func(n int) error {
			nested := codectest.Struct{}
			for range n - 1 {
				nested = codectest.Struct{1: nested}
			}
			return m.callMethod("getNextSessionId", nested)
		}},
		limit{"a node's name", kib, "limit is 1024", func(n int) error { return m.callMethod("nodeHeartbeat", makeTrackerInfo(makeString(n), "h")) }},
		limit{"a node's host", kib, "limit is 1024", func(n int) error { return m.callMethod("nodeHeartbeat", makeTrackerInfo(fmt.Sprint(n), makeString(n))) }},
		limit{"a user", kib, "limit is 1024", func(n int) error { return updateSession(codectest.Struct{3: makeString(n)}) }},
		limit{"a pool", kib, "limit is 1024", func(n int) error {
			return m.callMethod("sessionStart", codectest.Struct{1: info[1], 2: "", 3: "ada", 5: "g." + makeString(n-2)})
		}},
		limit{"a name, URL and groups", 64 * kib, "limit is 65536", func(n int) error {
			return updateSession(codectest.Struct{2: makeString(n - 2), 4: codectest.List{"g"}, 8: "u"})
		}},
		limit{"a preferred host", kib, "limit is 1024", func(n int) error { return requestHosts(2, []string{makeString(n)}) }},
		limit{"an excluded host", kib, "limit is 1024", func(n int) error { return requestHosts(5, []string{makeString(n)}) }},
		limit{"preferred hosts", 10_000, "limit is 10000", func(n int) error { return requestHosts(2, makeNames(n)) }},
	)
	m.assertRejected("a string that is not UTF-8", updateSession(codectest.Struct{2: "\xff"}), "not UTF-8")

	for name, field := range map[string][]byte{
		"a list":   {thrift.LIST, 0, 2, thrift.STRUCT},
		"a map":    {thrift.MAP, 0, 2, thrift.I32, thrift.STRING},
		"a string": {thrift.STRING, 0, 1},
	} {
		for _, method := range []string{"requestResource", "nodeFeedback"} { // one hand-written decoder and one generated decoder
			for _, length := range []uint32{maxInt32, maxInt32 + 1} {
				truncatedCall := encodeTruncatedCall(method, length, field...)
				m.assertRejected(name+" that declares gigabytes", m.sendRawMessage(truncatedCall, false), "outside the limit")
				m.assertRejected(name+" that declares gigabytes in a frame", m.sendRawMessage(codectest.FrameMessage(truncatedCall), true), "outside the limit")
			}
		}
	}
	frame := append(binary.BigEndian.AppendUint32(nil, maxInt32), codectest.NewCall("getNextSessionId").Bytes()...)
	m.assertRejected("a frame that declares gigabytes", m.sendRawMessage(frame, true), "limit of 67108864 bytes")
}

func TestIncompleteMessageMemoryLimit(t *testing.T) {
	m := startManager(t, gib)
	large, small := codectest.FrameMessage(encodeCallOfSize(4*mib-4)), codectest.FrameMessage(encodeCallOfSize(mib-4))
	fillBudget := func(message []byte, count int) {
		for range count {
			_, _ = codectest.Dial(t, m.Manager.Addr, true).Write(message[:len(message)-1])
		}
		var err error
		testutil.WaitUntil(t, "a further message is rejected", func() bool { err = m.sendRawMessage(message, true); return err != nil })
		m.assertRejected("incomplete messages", err, "retry later")
	}
	fillBudget(large, 80)
	require.NoError(t, m.sendRawMessage(small, true))
	fillBudget(small, 300)
}

func waitForClose(t *testing.T, conn net.Conn, timeout time.Duration) {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(timeout))
	var err error
	for buffer := make([]byte, kib); err == nil; {
		_, err = conn.Read(buffer)
	}
	if strings.Contains(err.Error(), "timeout") {
		t.Errorf("the connection is still open after %v", timeout)
	}
}
