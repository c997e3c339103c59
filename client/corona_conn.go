package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"corona/internal/retry"
	"corona/internal/thriftcodec"
)

// Dialect is a revision of the Corona protocol.
type Dialect int

// Supported dialects. The library's behaviour is the same in both.
const (
	Dialect2013 Dialect = iota
	Dialect2011
)

// CoronaPort holds the connection options for a manager's Corona port.
type CoronaPort struct {
	// Addrs holds the HOST:PORT of each manager. They are tried round-robin.
	Addrs   []string
	Dialect Dialect
	// RetryTimeout is how long a call is retried while no manager accepts it. The default is 10 minutes. Before the first
	// successful connection, a call fails after one attempt per address.
	RetryTimeout time.Duration
}

const (
	defaultCoronaRetryTimeout = 10 * time.Minute
	replyTimeout              = 30 * time.Second
)

var errSafeMode = errors.New("the manager is in safe mode")

// declaredError is the message of an IDL exception other than SafeModeException.
type declaredError string

func (e declaredError) Error() string { return string(e) }

func isDeclaredError(err error) bool {
	_, isDeclared := errors.AsType[declaredError](err)
	return isDeclared
}

// coronaConn serializes calls to the Corona port, and retries each until a manager accepts it.
type coronaConn struct {
	CoronaPort
	callLock chan struct{} // cancellable mutex that guards the fields below

	conn         *thriftcodec.Client
	addrIndex    int // index in Addrs
	hasConnected bool
	localIP      net.IP // local address of the last connection
}

func newCoronaConn(port CoronaPort) *coronaConn {
	port.RetryTimeout = cmp.Or(port.RetryTimeout, defaultCoronaRetryTimeout)
	return &coronaConn{CoronaPort: port, callLock: make(chan struct{}, 1)}
}

func (c *coronaConn) is2011() bool { return c.Dialect == Dialect2011 }

// callMethod calls method with retries. writeArgs must omit the Stop field. readResult may be nil.
func (c *coronaConn) callMethod(ctx context.Context, method string, writeArgs func(*thriftcodec.Encoder), readResult func(*thriftcodec.Decoder)) error {
	return c.runWithRetry(ctx, func() error {
		conn := c.conn
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		var exception error
		err := conn.RoundTrip(time.Now().Add(replyTimeout), method,
			func(out *thriftcodec.Encoder) { writeArgs(out); out.WriteStop() },
			func(in *thriftcodec.Decoder) { exception = readReply(in, readResult) })
		return cmp.Or(err, exception)
	})
}

func readReply(in *thriftcodec.Decoder, readResult func(*thriftcodec.Decoder)) error {
	switch field := in.ReadFieldHeader(); {
	case int16(field) != 0 && in.SeekField(thriftcodec.String+1):
		return declaredError(in.ReadText())
	case int16(field) != 0:
		return errSafeMode
	case field != thriftcodec.Stop && readResult != nil:
		readResult(in)
	}
	return nil
}

// runWithRetry connects and runs attempt until it succeeds or returns a non-retryable error.
func (c *coronaConn) runWithRetry(ctx context.Context, attempt func() error) error {
	if len(c.Addrs) == 0 {
		return errors.New("CoronaPort.Addrs is empty: expected at least one HOST:PORT")
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case c.callLock <- struct{}{}:
		defer func() { <-c.callLock }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	var failingSince time.Time
	for failureCount, backoff := 1, retry.NewBackoff(initialRetryDelay, maxRetryDelay); ; failureCount++ {
		err := c.connect(ctx)
		if err == nil {
			if err = attempt(); isFinalResult(err) {
				return err
			}
		}
		c.disconnect()
		if failureCount == 1 || errors.Is(err, errSafeMode) {
			failingSince = time.Now()
		}
		if failureCount%len(c.Addrs) == 0 && ctx.Err() == nil {
			if !c.hasConnected || time.Since(failingSince) > c.RetryTimeout {
				return fmt.Errorf("%w: %w", ErrUnreachable, err)
			}
			_ = backoff.Wait(ctx) // ctx is checked below
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

func isFinalResult(err error) bool {
	if exception, ok := errors.AsType[thrift.TApplicationException](err); ok {
		return exception.TypeId() != thriftcodec.ExceptionRetryable
	}
	return err == nil || isDeclaredError(err)
}

func (c *coronaConn) connect(ctx context.Context) error {
	if c.conn != nil {
		return nil
	}
	dialer := net.Dialer{Timeout: dialTimeout, KeepAliveConfig: keepAliveConfig}
	conn, err := dialer.DialContext(ctx, "tcp", c.Addrs[c.addrIndex])
	if err != nil {
		return err
	}
	c.conn, c.hasConnected = thriftcodec.NewClient(conn, !c.is2011(), thriftcodec.MaxMessageBytes), true
	c.localIP = conn.LocalAddr().(*net.TCPAddr).IP
	return nil
}

// disconnect closes the connection and advances addrIndex.
func (c *coronaConn) disconnect() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
	c.addrIndex = (c.addrIndex + 1) % max(len(c.Addrs), 1)
}

// close waits for the call in flight, if any.
func (c *coronaConn) close() {
	c.callLock <- struct{}{}
	c.disconnect()
	<-c.callLock
}

// CountSessions returns the number of running sessions. Dialect2011 does not support it.
func (p CoronaPort) CountSessions(ctx context.Context) (count int, err error) {
	c := newCoronaConn(p)
	defer c.close()
	err = c.callMethod(ctx, "getSessions", writeNoArguments, func(in *thriftcodec.Decoder) { count = in.ReadListHeader(thrift.STRUCT) })
	return count, err
}
