package notifier

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/nodes"
	"corona/sessions"
)

// fakeConn implements Dialer and Conn. Send returns the next value of results, or blocks until Close.
type fakeConn struct {
	results   chan error
	closed    chan struct{}
	dialCount int
}

func (c *fakeConn) Dial(context.Context, Target) (Conn, error) {
	c.dialCount, c.closed = c.dialCount+1, make(chan struct{})
	return c, nil
}

func (c *fakeConn) Send(*Call, time.Time) error {
	select {
	case err := <-c.results:
		return err
	case <-c.closed:
		return net.ErrClosed
	}
}

func (c *fakeConn) Close() error {
	close(c.closed)
	return nil
}

// deliverCalls sends calls until results is consumed, and returns each DeliveryResult with its latency in seconds.
func deliverCalls(results ...error) (outcomes []string, dialCount int) {
	conn := &fakeConn{results: make(chan error, len(results))}
	for _, result := range results {
		conn.results <- result
	}
	n, reports := New(conf.Default().Notifier, conn), make(chan DeliveryResult)
	sender := n.OpenSender(Target{}, func(result DeliveryResult, _ error) { reports <- result })
	for len(conn.results) > 0 {
		start := time.Now()
		sender.Send(&Call{})
		outcomes = append(outcomes, fmt.Sprint([]string{"ok", "retry", "exhausted"}[<-reports], " ", time.Since(start).Seconds()))
	}
	sender.Send(&Call{}) // Close must interrupt a blocked Send
	synctest.Wait()
	sender.Close()
	n.Wait()
	return outcomes, conn.dialCount
}

func TestSenderRetriesWithBackoff(t *testing.T) {
	failure := errors.New("send failed")
	for name, test := range map[string]struct {
		results  []error
		expected string
	}{
		"the seventh consecutive failure exhausts the retries": {
			[]error{failure, failure, failure, failure, failure, failure, failure},
			"[retry 5 retry 20 retry 80 retry 320 retry 1280 retry 5120 exhausted 0] 8",
		},
		"the connection is reused":                  {[]error{nil, nil, nil}, "[ok 0 ok 0 ok 0] 1"},
		"a closed idle connection is not a failure": {[]error{nil, failure, nil}, "[ok 0 ok 0] 2"},
		"success resets the retry delay":            {[]error{failure, failure, nil, failure, failure}, "[retry 5 retry 20 ok 0 retry 5] 5"},
	} {
		synctest.Test(t, func(t *testing.T) {
			require.Equal(t, test.expected, fmt.Sprint(deliverCalls(test.results...)), name)
		})
	}
}

func TestBuildCallMergesConsecutiveEventsInOrder(t *testing.T) {
	session := &sessions.Session{}
	for id, kind := range []sessions.EventKind{
		sessions.EventGranted, sessions.EventRevoked, sessions.EventGranted, sessions.EventDeadNode,
		sessions.EventDeadNode, sessions.EventRevoked, sessions.EventGranted,
	} {
		event := sessions.Event{Kind: kind, Detail: fmt.Sprint("node", id)}
		if kind != sessions.EventDeadNode {
			event.Request, event.Endpoint = &sessions.Request{ID: int32(id)}, &nodes.Endpoint{}
		}
		session.Outbox.PostEvent(event)
	}
	session.Outbox.Events[1].Request.State = sessions.RequestReleased
	var calls []string
	for call := new(Call); len(session.Outbox.Events) > 0; {
		lastSequence, _ := BuildCall(call, session)
		text := []string{"grant", "revoke", "dead "}[call.Method] + call.DeadNode
		for _, grant := range call.Grants {
			text += fmt.Sprint(" ", grant.ID)
		}
		calls = append(calls, text)
		session.Outbox.AcknowledgeEvents(lastSequence)
	}
	require.Equal(t, []string{"grant 0 2", "dead node3", "dead node4", "revoke 5", "grant 6"}, calls)
}
