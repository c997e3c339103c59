package thriftcodec_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"corona/internal/testutil"
	"corona/internal/thriftcodec"
	"corona/internal/thriftcodec/codectest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// readOnlyConn is a net.Conn that reads from source.
type readOnlyConn struct {
	net.Conn
	source io.Reader
}

func (s readOnlyConn) Read(p []byte) (int, error)    { return s.source.Read(p) }
func (readOnlyConn) SetReadDeadline(time.Time) error { return nil }

func TestReaderSplitsMessagesForAnyChunkSize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var sent [][]byte
		var frames []bool
		var data []byte
		for range rapid.IntRange(1, 6).Draw(t, "messages") {
			text := strings.Repeat("x", rapid.IntRange(0, 3000).Draw(t, "text"))
			list := slices.Repeat(codectest.List{codectest.Struct{1: text, 2: codectest.Map{1: codectest.List{int64(1)}}}}, rapid.IntRange(0, 70).Draw(t, "entries"))
			message, framed := codectest.NewCall("m", list, true).Bytes(), rapid.Bool().Draw(t, "framed")
			sent, frames = append(sent, message), append(frames, framed)
			if framed {
				message = codectest.FrameMessage(message)
			}
			data = append(data, message...)
		}
		var chunks []io.Reader
		for chunk := range slices.Chunk(data, rapid.IntRange(1, 1<<18).Draw(t, "chunk size")) {
			chunks = append(chunks, bytes.NewReader(chunk))
		}
		budget := &thriftcodec.Budget{Bytes: 1 << 30}
		reader := thriftcodec.NewReader(readOnlyConn{source: io.MultiReader(chunks...)}, thriftcodec.MaxMessageBytes, budget)
		for i, expected := range sent {
			actual, framed, err := reader.ReadMessage()
			require.NoError(t, err, "message %d", i)
			require.Equal(t, frames[i], framed, "message %d", i)
			require.Equal(t, expected, actual, "message %d", i)
		}
		_, _, err := reader.ReadMessage()
		require.ErrorIs(t, err, io.EOF)
		require.Zero(t, budget.UsedBytes())
	})
}

// The Thrift library is the oracle for the length of an unframed message.
func FuzzReader(f *testing.F) {
	for _, year := range []int{2011, 2013} {
		for _, exchange := range codectest.LoadCaptures(year)[:12] {
			f.Add(exchange.Raw)
			f.Add(codectest.FrameMessage(exchange.Raw))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		budget := &thriftcodec.Budget{Bytes: 1 << 30}
		reader := thriftcodec.NewReader(readOnlyConn{source: iotest.HalfReader(bytes.NewReader(data))}, thriftcodec.MaxMessageBytes, budget)
		message, framed, err := reader.ReadMessage()
		require.LessOrEqual(t, budget.UsedBytes(), int64(max(2*len(data), 128<<10)))
		if err != nil || framed {
			return
		}
		memory := &thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(data)}
		reference := thrift.NewTBinaryProtocolConf(memory, nil)
		if _, _, _, err = reference.ReadMessageBegin(t.Context()); err == nil {
			err = reference.Skip(t.Context(), thrift.STRUCT)
		}
		require.NoError(t, err)
		require.Len(t, message, len(data)-memory.Len())
	})
}

// startServer runs server with a Handler that returns each message's length, and returns its address.
func startServer(t *testing.T, server *thriftcodec.Server) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server.AcceptConnection = func(net.Addr) (thriftcodec.Handler, error) {
		return func(_ context.Context, reply, message []byte, framed bool) []byte {
			var out thriftcodec.Encoder
			out.BeginMessage(reply, thriftcodec.Header{Method: "m", Kind: thrift.REPLY, Seq: 7}, framed)
			out.WriteFieldHeader(thriftcodec.I32).WriteInt32(int32(len(message)))
			out.WriteStop()
			return out.EndMessage()
		}, nil
	}
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(t.Context(), listener) })
	t.Cleanup(serving.Wait)
	return listener.Addr().String()
}

func newTestServer() *thriftcodec.Server {
	return &thriftcodec.Server{MaxConnections: 100, Budget: &thriftcodec.Budget{Bytes: 512 << 20, ReadTimeout: time.Minute}}
}

func newLargeCall(size int) codectest.Message {
	return codectest.NewCall("m", slices.Repeat(codectest.List{strings.Repeat("x", 1020)}, size/1024))
}

func requireClosed(t *testing.T, conn *codectest.Conn) {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(testutil.DefaultTimeout))
	_, err := conn.Read(make([]byte, 1))
	require.Error(t, err)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the connection is still open")
}

func TestExceptionsNameExceededLimit(t *testing.T) {
	server := newTestServer()
	addr := startServer(t, server)
	unterminated := codectest.NewCall("m").Bytes()
	unterminated = unterminated[:len(unterminated)-1]
	appendField := func(rest ...byte) []byte { return slices.Concat(unterminated, rest) }
	for expected, data := range map[string][]byte{
		"a list of 1000001 entries":  binary.BigEndian.AppendUint32(appendField(thrift.LIST, 0, 1, thrift.STRUCT), thriftcodec.MaxListLength+1),
		"a list of -1 entries":       appendField(thrift.MAP, 0, 1, thrift.I32, thrift.I32, 255, 255, 255, 255),
		"a string of 65537 bytes":    appendField(thrift.STRING, 0, 1, 0, 1, 0, 1),
		"deeper than the limit of":   appendField(bytes.Repeat([]byte{thrift.STRUCT, 0, 1}, 1000)...),
		"99 is not a Thrift type":    appendField(99, 0, 1),
		"longer than the limit of 6": append(binary.BigEndian.AppendUint32(nil, thriftcodec.MaxMessageBytes+1), unterminated...),
	} {
		conn := codectest.Dial(t, addr, data[0] != 0x80)
		_, _ = conn.Write(data)
		reply := conn.Receive()
		require.Equal(t, "exception 7", reply.FormatOutcome(), expected)
		require.EqualValues(t, 7, reply.Seq)
		require.Contains(t, reply.Body[1], expected)
		requireClosed(t, conn)
	}
}

func TestMaxMessageSize(t *testing.T) {
	const limit = 3 << 20
	atLimit := newLargeCall(limit - 2048)
	atLimit.Body[2] = ""
	atLimit.Body[2] = strings.Repeat("x", limit-len(atLimit.Bytes()))
	tooLong := codectest.NewCall("mm", atLimit.Body[1], atLimit.Body[2])
	for _, frame := range []func([]byte) []byte{codectest.FrameMessage, bytes.Clone} {
		reader := thriftcodec.NewReader(readOnlyConn{source: bytes.NewReader(slices.Concat(frame(atLimit.Bytes()), frame(tooLong.Bytes())))}, limit, nil)
		message, _, err := reader.ReadMessage()
		require.NoError(t, err)
		require.Len(t, message, limit)
		_, _, err = reader.ReadMessage()
		require.ErrorContains(t, err, "longer than the limit")
	}
}

func TestNonThriftDataClosesOnlyItsConnection(t *testing.T) {
	addr := startServer(t, newTestServer())
	validConn := codectest.Dial(t, addr, true)
	for _, data := range []string{"GET / HTTP/1.1\r\n\r\n", "\x00\x00\x00\x00", "\xff\xff\xff\xff", "\x80\x02\x00\x01", "\x16\x03\x01\x02\x00\x01\x00\x01"} {
		conn := codectest.Dial(t, addr, false)
		conn.Send([]byte(data))
		requireClosed(t, conn)
		validConn.MustCall("m")
	}
}

func TestPartialMessagesShareBudget(t *testing.T) {
	server := &thriftcodec.Server{MaxConnections: 100, Budget: &thriftcodec.Budget{Bytes: 12 << 20, ReadTimeout: time.Minute}}
	addr := startServer(t, server)

	oversized := codectest.Dial(t, addr, false)
	oversized.Send(append(binary.BigEndian.AppendUint32(nil, thriftcodec.MaxMessageBytes), codectest.NewCall("m").Bytes()...))
	stalled := codectest.Dial(t, addr, false)
	stalled.Send(codectest.FrameMessage(newLargeCall(4 << 20).Bytes())[:3<<20])
	testutil.WaitUntil(t, "only received bytes are reserved", func() bool { return server.Budget.UsedBytes() == 4<<20 })

	require.Equal(t, "exception 6", codectest.Dial(t, addr, true).RoundTrip(newLargeCall(3<<20)).FormatOutcome())
	codectest.Dial(t, addr, true).MustCall("m", newLargeCall(900 << 10).Body[1])

	_ = stalled.Close()
	testutil.WaitUntil(t, "the budget is released", func() bool { return server.Budget.UsedBytes() == 0 })
	codectest.Dial(t, addr, true).MustCall("m", newLargeCall(3 << 20).Body[1])
}

func TestReadTimeoutAppliesOnlyToPartialMessages(t *testing.T) {
	server := &thriftcodec.Server{MaxConnections: 100, Budget: &thriftcodec.Budget{Bytes: 1 << 20, ReadTimeout: time.Second}}
	addr := startServer(t, server)
	idle, stalled := codectest.Dial(t, addr, true), codectest.Dial(t, addr, false)
	idle.MustCall("m", newLargeCall(8 << 10).Body[1])
	stalled.Send(newLargeCall(8 << 10).Bytes()[:5000])
	require.Equal(t, thrift.EXCEPTION, stalled.Receive().Kind)
	require.Zero(t, server.Budget.UsedBytes())
	idle.MustCall("m")
}

func TestConnectionsAreLimited(t *testing.T) {
	server := newTestServer()
	server.MaxConnections = 2
	addr := startServer(t, server)
	first := codectest.Dial(t, addr, true)
	codectest.Dial(t, addr, false).MustCall("m")
	requireClosed(t, codectest.Dial(t, addr, true))
	_ = first.Close()
	testutil.WaitUntil(t, "one connection remains", func() bool { return server.ConnectionCount() == 1 })
	codectest.Dial(t, addr, true).MustCall("m")
}

func TestClientValidatesReplyAndHonorsContext(t *testing.T) {
	dial := func(addr string) *thriftcodec.Client {
		return thriftcodec.NewClient(codectest.Dial(t, addr, false).Conn, false, 1<<10)
	}
	err := dial(startServer(t, newTestServer())).RoundTrip(time.Time{}, "other", (*thriftcodec.Encoder).WriteStop, nil)
	require.ErrorContains(t, err, `reply has method "m"`)

	unresponsive := codectest.Listen(t, "127.0.0.1:0", false)
	unresponsive.SetDropReplies(true)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	anyStruct := thrift.NewTApplicationException(0, "")
	_, err = dial(unresponsive.Addr.String()).Call(ctx, "m", anyStruct, anyStruct)
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestDecodedStringsDoNotAliasMessage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expected := rapid.SliceOf(rapid.StringN(0, 1500, -1)).Draw(t, "texts")
		var out thriftcodec.Encoder
		for _, text := range expected {
			out.WriteText(text)
		}
		message := out.EndMessage()
		var in thriftcodec.Decoder
		in.Reset(message)
		var actual []string
		for range expected {
			actual = append(actual, in.ReadText())
		}
		clear(message)
		require.NoError(t, in.FinishMessage())
		require.True(t, slices.Equal(actual, expected), "decoded %q", actual)
	})
}
