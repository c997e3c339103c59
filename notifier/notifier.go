package notifier

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"corona/conf"
	"corona/internal/retry"
)

const maxRetryDelay = 24 * time.Hour

type DeliveryResult uint8

const (
	ResultDelivered DeliveryResult = iota
	// ResultRetry is reported after a failure and its backoff delay. The caller must rebuild the call, because requests
	// may have been released during the delay.
	ResultRetry
	// ResultRetriesExhausted is reported after RetryMax+2 consecutive failures, as in Corona.
	ResultRetriesExhausted
)

// Notifier runs one Sender goroutine per session, so that a slow session cannot delay the others.
type Notifier struct {
	config  conf.Notifier
	dialer  Dialer
	senders sync.WaitGroup
}

func New(config conf.Notifier, dialer Dialer) *Notifier {
	return &Notifier{config: config, dialer: dialer}
}

// Wait blocks until every Sender has been closed and its goroutine has exited.
func (n *Notifier) Wait() { n.senders.Wait() }

// Sender delivers one session's calls over a persistent connection.
type Sender struct {
	*Notifier
	target Target
	calls  chan *Call
	ctx    context.Context
	cancel context.CancelFunc

	conn          Conn
	stopAutoClose func() bool // unregisters the context.AfterFunc that closes conn
}

// OpenSender starts a Sender. Its goroutine calls report once for each call, until the Sender is closed.
func (n *Notifier) OpenSender(target Target, report func(DeliveryResult, error)) *Sender {
	s := &Sender{Notifier: n, target: target, calls: make(chan *Call, 1)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	n.senders.Go(func() { s.processCalls(report) })
	return s
}

// Send delivers call asynchronously. The result of the previous call must have been reported.
func (s *Sender) Send(call *Call) { s.calls <- call }

// Close cancels the in-flight call and stops the Sender. Send must not be called after Close.
func (s *Sender) Close() {
	s.cancel()
	close(s.calls)
}

func (s *Sender) processCalls(report func(DeliveryResult, error)) {
	failureCount, retryDelay := 0, s.config.RetryStart
	for call := range s.calls {
		err := s.deliverCall(call)
		if s.ctx.Err() != nil {
			return
		}
		if err == nil {
			failureCount, retryDelay = 0, s.config.RetryStart
			report(ResultDelivered, nil)
			continue
		}
		if failureCount++; failureCount >= s.config.RetryMax+2 {
			report(ResultRetriesExhausted, err)
			continue
		}
		if retry.Sleep(s.ctx, retryDelay) != nil {
			return
		}
		retryDelay = min(retryDelay*time.Duration(s.config.RetryFactor), maxRetryDelay)
		report(ResultRetry, err)
	}
}

func (s *Sender) deliverCall(call *Call) error {
	deadline := time.Now().Add(s.config.Timeout)
	if s.conn != nil {
		// Clients close idle connections, so an error other than a timeout causes a reconnect and is not counted.
		if err := s.writeCall(call, deadline); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	if err := s.ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithDeadline(s.ctx, deadline)
	defer cancel()
	conn, err := s.dialer.Dial(ctx, s.target)
	if err != nil {
		return err
	}
	s.conn, s.stopAutoClose = conn, context.AfterFunc(s.ctx, func() { _ = conn.Close() })
	return s.writeCall(call, deadline)
}

func (s *Sender) writeCall(call *Call, deadline time.Time) error {
	err := s.conn.Send(call, deadline)
	if err != nil {
		if s.stopAutoClose() {
			_ = s.conn.Close()
		}
		s.conn = nil
	}
	return err
}
