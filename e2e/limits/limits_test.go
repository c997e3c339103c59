//go:build linux

// Package limits sends input at and just above each documented limit to a manager whose memory is capped.
// Tests of cluster-wide limits and timeouts take minutes and gigabytes, so they run only with -full:
//
//	go test ./e2e/limits -full
package limits

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"corona/client"
	"corona/gen-go/api"
	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
)

func TestMain(m *testing.M) { os.Exit(testutil.Main{M: m}.Run()) }

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
	// maxInt32 is the largest length that a Thrift message can declare.
	maxInt32 = 1<<31 - 1
)

// manager adds raw protocol calls and limit assertions to a cluster without agents.
type manager struct{ *testutil.Cluster }

// startManager starts a manager process with RLIMIT_DATA set to memoryLimit bytes.
func startManager(t *testing.T, memoryLimit uint64, args ...string) *manager {
	m := &manager{testutil.StartCluster(t, args...)}
	require.NoError(m.T, unix.Prlimit(m.Manager.Pid(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryLimit, Max: memoryLimit}, nil))
	return m
}

// limit describes a documented maximum: send(maximum) must succeed, and send(maximum+1) must fail with expectedError.
type limit struct {
	name          string
	maximum       int
	expectedError string
	send          func(n int) error
}

func (m *manager) assertLimits(limits ...limit) {
	m.T.Helper()
	for _, l := range limits {
		if err := l.send(l.maximum); err != nil {
			m.T.Errorf("%s: %d was rejected: %.300v", l.name, l.maximum, client.FormatAPIError(err))
		}
		m.assertRejected(l.name, l.send(l.maximum+1), l.expectedError)
	}
}

// assertRejected checks that err contains expectedError and is at most 1 KiB long, and that both ports still respond.
func (m *manager) assertRejected(name string, err error, expectedError string) {
	m.T.Helper()
	if text := fmt.Sprint(client.FormatAPIError(err)); err == nil || !strings.Contains(text, expectedError) || len(text) > kib {
		m.T.Errorf("%s: expected an error of at most 1 KiB containing %q, actual has %d bytes: %.300s", name, expectedError, len(text), text)
	}
	if m.Manager.HasExited() {
		m.T.Fatalf("%s: the manager exited", name)
	}
	require.NoError(m.T, m.callMethod("getNextSessionId"))
	_, err = m.Admin.Containers().GetReport(m.T.Context(), "none")
	if !client.HasErrorCode(err, api.RefusalCode_NOT_FOUND) {
		m.T.Fatalf("%s: the next GetReport returned %v, expected NOT_FOUND", name, err)
	}
}

// sendRawMessage sends data to the Corona port on a new connection, and returns the reply's error.
func (m *manager) sendRawMessage(data []byte, framed bool) error {
	conn := codectest.Dial(m.T, m.Manager.Addr, framed)
	defer conn.Close()
	_, _ = conn.Write(data) // the manager may reject the message and close before the write completes
	return getReplyError(conn.Receive())
}

func (m *manager) callMethod(method string, args ...any) error {
	return m.sendRawMessage(codectest.FrameMessage(codectest.NewCall(method, args...).Bytes()), true)
}

func getReplyError(reply codectest.Message) error {
	if reply.FormatOutcome() == "ok" {
		return nil
	}
	return errors.New(fmt.Sprint(reply.Body[1]))
}

func makeString(length int) string { return string(bytes.Repeat([]byte("x"), length)) }

func makeSlice[T any](count int, item func(i int) T) []T {
	items := make([]T, count)
	for i := range items {
		items[i] = item(i)
	}
	return items
}

func makeNames(count int) []string {
	return makeSlice(count, func(i int) string { return fmt.Sprint("n", i) })
}

// makeStrings returns the fewest strings of at most maxLength bytes that sum to totalBytes, counting one separator byte each.
func makeStrings(totalBytes, maxLength int) (values []string) {
	for ; totalBytes > 0; totalBytes -= len(values[len(values)-1]) + 1 {
		values = append(values, makeString(min(totalBytes-1, maxLength)))
	}
	return values
}

func discardResult[T any](_ T, err error) error { return err }
