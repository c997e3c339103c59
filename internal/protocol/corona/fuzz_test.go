package corona

import (
	"bytes"
	"io"
	"net"
	"reflect"
	"slices"
	"testing"

	"corona/gen-go/corona2011"
	"corona/gen-go/corona2013"
	"corona/internal/thriftcodec"
	"corona/internal/thriftcodec/codectest"
	"corona/nodes"
	"corona/sessions"
)

type readerConn struct {
	net.Conn
	reader io.Reader
}

func (r readerConn) Read(p []byte) (int, error) { return r.reader.Read(p) }

// normalizeCommand clears the heartbeat fields that depend on framing: an unframed task tracker is legacy, so it cannot
// restart, and supports every type unless it lists services.
func normalizeCommand(command []any) []any {
	for i, argument := range command {
		if heartbeat, ok := argument.(nodes.Heartbeat); ok {
			heartbeat.CannotRestart, heartbeat.Services = false, append([]nodes.Service{}, heartbeat.Services...)
			command[i] = heartbeat
		}
	}
	return command
}

// A call decodes to the same command with and without framing, also when both share a connection. A session starts in
// the dialect whose generated code decodes its sessionStart.
func FuzzDialectAndFraming(f *testing.F) {
	for _, testCase := range callCases {
		f.Add(testCase.call.Bytes())
	}
	for _, exchange := range slices.Concat(codectest.LoadCaptures(2011)[:12], codectest.LoadCaptures(2013)[:12]) {
		f.Add(exchange.Raw)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		message, _, err := thriftcodec.NewReader(readerConn{reader: bytes.NewReader(data)}, thriftcodec.MaxMessageBytes, nil).ReadMessage()
		port := newPortFixture()
		if err != nil || port.sendMessage(t, message, true).FormatOutcome() != "ok" {
			return
		}
		command := normalizeCommand(port.lastCommand)
		reader := thriftcodec.NewReader(readerConn{reader: bytes.NewReader(slices.Concat(message, codectest.FrameMessage(message), message))}, thriftcodec.MaxMessageBytes, nil)
		for _, expectedFramed := range []bool{false, true, false} {
			actual, framed, err := reader.ReadMessage()
			if err != nil || framed != expectedFramed || !bytes.Equal(actual, message) {
				t.Fatalf("with framed=%v the decoded message is %x, framed=%v, %v", expectedFramed, actual, framed, err)
			}
			port.sendMessage(t, actual, framed)
			if !reflect.DeepEqual(normalizeCommand(port.lastCommand), command) {
				t.Fatalf("with framed=%v the command is %v, expected %v", framed, port.lastCommand, command)
			}
		}
		if command[0] != "StartSession" {
			return
		}
		var legacy corona2011.ClusterManagerServiceSessionStartArgs
		var current corona2013.ClusterManagerServiceSessionStartArgs
		user := command[2].(sessions.Info).User
		isLegacy := readGenerated(message, &legacy) == nil && legacy.Info != nil && legacy.Info.UserId == user
		isCurrent := readGenerated(message, &current) == nil && current.Info != nil && current.Info.UserId == user && current.Handle == command[1]
		if dialect := command[3]; dialect == sessions.DialectCorona2011 && !isLegacy || dialect == sessions.DialectCorona2013 && !isCurrent {
			t.Fatalf("command %v has the wrong dialect", command)
		}
	})
}
