package clustermanager

import (
	"time"

	"corona/model"
	"corona/notifier"
	"corona/sessions"
)

// callbackSender is the event loop's callback state for one Corona session. At most one call is in flight, and events
// that occur meanwhile are batched into the next call.
type callbackSender struct {
	connection   *notifier.Sender
	call         notifier.Call
	lastSequence uint64 // sequence number of the last event in call
	sentAt       time.Time
	inFlight     bool
	closed       bool
}

func (sender *callbackSender) sendCall() {
	if !sender.closed {
		sender.sentAt = time.Now()
		sender.connection.Send(&sender.call)
	}
}

func (sender *callbackSender) close() {
	sender.closed = true
	sender.connection.Close()
}

// dispatchEvents notifies watchers and queues callbacks for sessions that have new events or have ended.
func (l *loop) dispatchEvents() {
	for _, session := range l.state.DrainDirtySessions() {
		if watcher := l.watchers[session]; watcher != nil && (session.Dialect.Behavior().Delivery != sessions.DeliveryInternal || session.Ended) {
			close(watcher)
			delete(l.watchers, session)
		}
		switch {
		case session.Ended:
			if sender := l.senders[session]; sender != nil {
				sender.close()
				delete(l.senders, session)
			}
		case session.Dialect.Behavior().Delivery == sessions.DeliveryCallback:
			l.queueCallback(session)
		}
	}
}

// watchSession returns a channel that is closed when session has events, when it ends, or when leadership is lost.
// Events with DeliveryInternal do not close it. It must run on the event loop.
func (l *loop) watchSession(session *sessions.Session) <-chan struct{} {
	if l.watchers[session] == nil {
		l.watchers[session] = make(chan struct{})
	}
	return l.watchers[session]
}

// queueCallback adds the session's next call to openBatch, unless a call is in flight.
func (l *loop) queueCallback(session *sessions.Session) {
	sender := l.senders[session]
	if sender == nil {
		sender = l.openSender(session)
	}
	if sender.inFlight || len(session.Outbox.Events) == 0 {
		return
	}
	sender.lastSequence, sender.inFlight = notifier.BuildCall(&sender.call, session)
	if !sender.inFlight {
		l.state.AcknowledgeEvents(session, sender.lastSequence)
		return
	}
	session.Outbox.SentSequence = max(session.Outbox.SentSequence, sender.lastSequence)
	l.openBatch.callbacks = append(l.openBatch.callbacks, sender)
}

func (l *loop) openSender(session *sessions.Session) *callbackSender {
	sender := &callbackSender{}
	var result notifier.DeliveryResult
	var failure error
	// resultCommand is reusable, because the next call is sent only after it has run.
	resultCommand := &command{loopFunc: func(l *loop) {
		sender.inFlight = false
		if !sender.closed && !session.Ended {
			l.handleCallbackResult(session, sender, result, failure)
		}
	}}
	target := notifier.Target{Host: session.Host, Port: session.Port, FromLoopback: session.Loopback}
	sender.connection = l.notifier.OpenSender(target, func(callResult notifier.DeliveryResult, err error) {
		result, failure = callResult, err
		l.enqueueCommand(resultCommand)
	})
	l.senders[session] = sender
	return sender
}

func (l *loop) handleCallbackResult(session *sessions.Session, sender *callbackSender, result notifier.DeliveryResult, failure error) {
	if failure == nil {
		l.state.Counters.CallbackMicros.Observe(time.Since(sender.sentAt).Microseconds())
	} else {
		l.state.Counters.CallbacksFailed++
	}
	const maxRetainedGrants = 256
	if cap(sender.call.Grants) > maxRetainedGrants {
		sender.call.Grants = nil
	}
	switch result {
	case notifier.ResultDelivered:
		l.state.AcknowledgeEvents(session, sender.lastSequence)
	case notifier.ResultRetry:
		l.log.Warn().Err(failure).Str("session", session.Handle).Msg("a callback failed; retrying")
	case notifier.ResultRetriesExhausted:
		l.state.Now = l.getNowMillis()
		_ = l.state.EndSession(session, model.SessionTimedOut, "its callbacks kept failing: "+failure.Error())
		return
	}
	l.queueCallback(session)
}
