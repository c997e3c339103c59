package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os/user"
	"strings"
	"sync"
	"time"

	"corona/gen-go/corona2011"
	"corona/gen-go/corona2013"
	"corona/internal/thriftcodec"
	"corona/model"
)

const defaultHeartbeatPeriod = 10 * time.Second

var (
	// ErrSessionLost means that the session was killed or has expired on the manager.
	ErrSessionLost = errors.New("the session is lost")
	// ErrSessionClosed is returned by a session's methods after End or Close.
	ErrSessionClosed = errors.New("the session is closed")
)

// SessionOptions configures a session on the Corona port. Only Addrs is required.
type SessionOptions struct {
	CoronaPort

	Name      string
	User      string // the default is this process's user
	Pool      string // "group.pool", or a pool name in the default group; defaults to the user's pool
	Priority  model.Priority
	NoPreempt bool
	URL       string // URL of the session's status page
	Deadline  time.Time

	// Listen is the HOST:PORT of the callback listener. The default is an ephemeral port on the local address of the
	// connection to the manager.
	Listen string
	// HeartbeatPeriod must be well below the manager's session expiry. The default is 10 seconds.
	HeartbeatPeriod time.Duration
}

// A Session requests slots on the Corona port. It sends heartbeats, retries calls across a manager restart or failover,
// and reports each grant and revocation exactly once. Its methods are safe for concurrent use.
type Session struct {
	options SessionOptions
	conn    *coronaConn
	address *net.TCPAddr
	handle  string
	pool    string

	ctx     context.Context // cancelled with the error that ended the session
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup

	callbackSignal chan struct{} // signalled when callbacks grows
	releaseSignal  chan struct{} // signalled when orphanedIDs grows

	mu          sync.Mutex
	lastID      int32
	requests    map[int32]slotState
	callbacks   []callback // not yet consumed by Next
	orphanedIDs []int32    // requests to release in the background
}

// StartSession registers a session. Unless End is called, its slots stay allocated until it expires.
func StartSession(ctx context.Context, options SessionOptions) (*Session, error) {
	if options.User == "" {
		currentUser, err := user.Current()
		if err != nil {
			return nil, fmt.Errorf("SessionOptions.User is empty, and the current user is unknown: %w", err)
		}
		options.User = currentUser.Username
	}
	s := &Session{
		options:        options,
		conn:           newCoronaConn(options.CoronaPort),
		callbackSignal: make(chan struct{}, 1),
		releaseSignal:  make(chan struct{}, 1),
		requests:       map[int32]slotState{},
	}
	listener, err := s.listenForCallbacks(ctx)
	if err != nil {
		s.conn.close()
		return nil, err
	}
	if err := s.registerSession(ctx); err != nil {
		s.conn.close()
		_ = listener.Close()
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	s.workers.Go(func() { s.serveCallbacks(listener) })
	s.workers.Go(s.runHeartbeats)
	return s, nil
}

func (s *Session) listenForCallbacks(ctx context.Context) (net.Listener, error) {
	if err := s.conn.runWithRetry(ctx, func() error { return nil }); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(s.options.Listen, net.JoinHostPort(s.conn.localIP.String(), "0")))
	if err != nil {
		return nil, err
	}
	s.address = new(*listener.Addr().(*net.TCPAddr))
	if s.address.IP.IsUnspecified() {
		s.address.IP = s.conn.localIP
	}
	return listener, nil
}

func (s *Session) registerSession(ctx context.Context) error {
	if s.conn.is2011() {
		var registration corona2011.SessionRegistrationData
		err := s.conn.callMethod(ctx, "sessionStart", s.newInfoWriter(1, s.options), func(in *thriftcodec.Decoder) { _ = in.ReadStruct(&registration) })
		s.handle, s.pool = registration.Handle, registration.GetPool()
		if s.pool != "" && !strings.Contains(s.pool, ".") {
			s.pool = model.DefaultGroup + "." + s.pool
		}
		return err
	}
	if err := s.conn.callMethod(ctx, "getNextSessionId", writeNoArguments, func(in *thriftcodec.Decoder) { s.handle = in.ReadText() }); err != nil {
		return err
	}
	return s.conn.callMethod(ctx, "sessionStart", s.prependHandle(s.newInfoWriter(2, s.options)), func(in *thriftcodec.Decoder) {
		var registration corona2013.SessionRegistrationData
		if in.ReadStruct(&registration) == nil {
			s.pool = registration.PoolInfoStrings.PoolGroupName + "." + registration.PoolInfoStrings.PoolName
		}
	})
}

func (s *Session) newInfoWriter(fieldID thriftcodec.Field, options SessionOptions) func(*thriftcodec.Encoder) {
	return func(out *thriftcodec.Encoder) { s.writeInfo(out.WriteFieldHeader(thriftcodec.Struct+fieldID), options) }
}

// writeInfo encodes a SessionInfo struct, whose pool field differs between the dialects.
func (s *Session) writeInfo(out *thriftcodec.Encoder, options SessionOptions) {
	out.WriteFieldHeader(thriftcodec.Struct+1).WriteAddress(s.address.IP.String(), int32(s.address.Port))
	out.WriteFieldHeader(thriftcodec.String + 2).WriteText(options.Name)
	out.WriteFieldHeader(thriftcodec.String + 3).WriteText(options.User)
	if s.conn.is2011() {
		out.WriteFieldHeader(thriftcodec.String + 5).WriteText(strings.TrimPrefix(options.Pool, model.DefaultGroup+"."))
	} else {
		group, pool, hasGroup := strings.Cut(options.Pool, ".")
		if !hasGroup {
			group, pool = model.DefaultGroup, options.Pool
		}
		out.WriteFieldHeader(thriftcodec.Struct + 5).WriteStruct(&corona2013.PoolInfoStrings{PoolGroupName: group, PoolName: pool})
	}
	out.WriteFieldHeader(thriftcodec.I32 + 6).WriteInt32(int32(options.Priority) + int32(corona2013.SessionPriority_NORMAL))
	out.WriteFieldHeader(thriftcodec.Bool + 7).WriteBool(options.NoPreempt)
	if options.URL != "" {
		out.WriteFieldHeader(thriftcodec.String + 8).WriteText(options.URL)
	}
	if !options.Deadline.IsZero() {
		out.WriteFieldHeader(thriftcodec.I64 + 9).WriteInt64(options.Deadline.UnixMilli())
	}
	out.WriteStop()
}

func writeNoArguments(*thriftcodec.Encoder) {}

func (s *Session) prependHandle(writeArgs func(*thriftcodec.Encoder)) func(*thriftcodec.Encoder) {
	return func(out *thriftcodec.Encoder) {
		out.WriteFieldHeader(thriftcodec.String + 1).WriteText(s.handle)
		writeArgs(out)
	}
}

// callMethod calls a void method whose first argument is the handle. The call is cancelled when the session ends.
func (s *Session) callMethod(ctx context.Context, method string, writeArgs func(*thriftcodec.Encoder)) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.ctx, func() { cancel(context.Cause(s.ctx)) })()
	return s.conn.callMethod(ctx, method, s.prependHandle(writeArgs), nil)
}

// Handle returns the session's cluster-wide identifier.
func (s *Session) Handle() string { return s.handle }

// Pool returns the pool that the session runs in, after any redirect.
func (s *Session) Pool() string { return s.pool }

// Update applies change to the options, and sends Name, URL, Priority and Deadline to the manager.
func (s *Session) Update(ctx context.Context, change func(*SessionOptions)) error {
	s.mu.Lock()
	change(&s.options)
	options := s.options
	s.mu.Unlock()
	return s.classifyError(ctx, s.callMethod(ctx, "sessionUpdateInfo", s.newInfoWriter(2, options)))
}

// classifyError uses a heartbeat to determine whether InvalidSessionHandle means a rejected call or a lost session.
func (s *Session) classifyError(ctx context.Context, err error) error {
	if isDeclaredError(err) {
		return cmp.Or(s.sendHeartbeat(ctx), err)
	}
	return err
}

func (s *Session) sendHeartbeat(ctx context.Context) error {
	err := s.callMethod(ctx, "sessionHeartbeat", writeNoArguments)
	if isDeclaredError(err) {
		s.cancel(fmt.Errorf("%w: %w", ErrSessionLost, err))
		return context.Cause(s.ctx)
	}
	return err
}

func (s *Session) runHeartbeats() {
	s.mu.Lock()
	ticks := time.Tick(cmp.Or(s.options.HeartbeatPeriod, defaultHeartbeatPeriod))
	s.mu.Unlock()
	for {
		var err error
		select {
		case <-s.ctx.Done():
			return
		case <-ticks:
			err = s.sendHeartbeat(s.ctx)
		case <-s.releaseSignal:
			err = s.releaseOrphanedRequests()
		}
		if err != nil {
			s.cancel(err)
		}
	}
}

// End releases all slots and closes the session. status must be terminal, such as [model.SessionSuccessful].
func (s *Session) End(ctx context.Context, status model.SessionStatus) error {
	if !status.IsTerminal() {
		return fmt.Errorf("status %d is not a terminal session status", int(status))
	}
	// Stop the heartbeats first, because one sent after sessionEnd would report ErrSessionLost.
	s.Close()
	defer s.conn.close()
	if cause := context.Cause(s.ctx); errors.Is(cause, ErrSessionLost) {
		return cause
	}
	err := s.conn.callMethod(ctx, "sessionEnd", s.prependHandle(func(out *thriftcodec.Encoder) { out.WriteFieldHeader(thriftcodec.I32 + 2).WriteInt32(int32(status)) }), nil)
	if isDeclaredError(err) {
		return nil // a retried sessionEnd finds the session already ended
	}
	return err
}

// Close stops the heartbeats and the callback listener without notifying the manager. It is safe to call after End.
func (s *Session) Close() {
	s.cancel(ErrSessionClosed)
	s.workers.Wait()
	s.conn.close()
}
