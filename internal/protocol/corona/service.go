// Package corona implements the Corona port: it translates the calls of every ClusterManagerService dialect into
// manager commands, sends session callbacks, and updates the proxy job tracker.
package corona

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/rs/zerolog"

	"corona/clustermanager"
	"corona/clustermanager/forwarding"
	"corona/gen-go/corona2013"
	"corona/internal/auth"
	"corona/internal/retry"
	"corona/internal/thriftcodec"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// CoronaManager is the backend of the Corona port. AddRequests and HandleNodeHeartbeat must not retain slice arguments,
// except those in sessions.Constraints, because the buffers are reused.
type CoronaManager interface {
	AllocateHandle(auth.Principal) (string, error)
	StartSession(caller auth.Principal, handle string, info sessions.Info, dialect sessions.Dialect) (clustermanager.SessionRegistration, error)
	UpdateSession(caller auth.Principal, handle string, info sessions.Info) error
	EndSession(caller auth.Principal, handle string, status model.SessionStatus) error
	HandleSessionHeartbeat(caller auth.Principal, handle string, usage map[string][]int64) error
	AddRequests(caller auth.Principal, handle string, dialect sessions.Dialect, asks []sessions.Ask) error
	ReleaseRequests(caller auth.Principal, handle string, ids []int32) error
	HandleNodeHeartbeat(auth.Principal, *nodes.Heartbeat) (restart bool, err error)
	HandleNodeFeedback(caller auth.Principal, handle string, types []string, reports []nodes.FailureReport) error
	ResolvePool(caller auth.Principal, pool string, inputSize int64) (actual, whitelist string, err error)
	RestartNodes(caller auth.Principal, force bool, batchSize int) error
	ListRunningSessions(auth.Principal) ([]clustermanager.RunningSession, error)
	GetSessionInfo(caller auth.Principal, handle string) (sessions.Info, error)
	KillSessions(caller auth.Principal, handles []string, requester string) error
	SetSafeMode(caller auth.Principal, enabled bool) error

	RefreshNodes(auth.Principal) error
	PersistState(auth.Principal) error
}

// Clients from before November 2012 have no SafeModeException. They fail after a few errors but have no reply timeout,
// so their calls are retried here until safe mode ends. The timeout frees the connections of exited clients.
const (
	safeModeRetryTimeout  = 5 * time.Minute
	maxSafeModeRetryDelay = time.Second
)

// CoronaService implements every revision of ClusterManagerService.
type CoronaService struct {
	manager         CoronaManager
	networks        NetworkACL
	log             zerolog.Logger
	safeModeTimeout time.Duration

	largeListSemaphore chan struct{} // limits large request lists that are decoded and have no reply yet
}

// NewCoronaService returns a service that checks admin calls and callback addresses against networks.
func NewCoronaService(manager CoronaManager, networks NetworkACL, log zerolog.Logger) *CoronaService {
	return &CoronaService{manager: manager, networks: networks, log: log, safeModeTimeout: safeModeRetryTimeout, largeListSemaphore: make(chan struct{}, maxConcurrentLargeLists)}
}

// callContext is the state of one in-flight call. Instances are pooled.
type callContext struct {
	*CoronaService
	caller       auth.Principal
	messageBytes int
	in           thriftcodec.Decoder
	out          thriftcodec.Encoder

	// exceptions and isLegacy are initialized from coronaMethod. A handler overrides them if the arguments identify an
	// older client.
	exceptions exceptionSet
	isLegacy   bool // the client predates November 2012

	heartbeat nodes.Heartbeat
	services  [len(thriftcodec.ResourceTypes)]nodes.Service
}

var callContextPool = sync.Pool{New: func() any { return new(callContext) }}

// Handle appends the response to call to reply, in the dialect of call.
func (s *CoronaService) Handle(ctx context.Context, reply []byte, call forwarding.RawCall) ([]byte, error) {
	var waited time.Duration
	for {
		response, shouldRetry, err := s.dispatchCall(reply, call)
		if !shouldRetry || waited >= s.safeModeTimeout {
			return response, err
		}
		delay := min(waited+10*time.Millisecond, maxSafeModeRetryDelay)
		waited += delay
		if retry.Sleep(ctx, delay) != nil {
			return response, err
		}
	}
}

func (s *CoronaService) dispatchCall(reply []byte, call forwarding.RawCall) (response []byte, shouldRetry bool, err error) {
	c := callContextPool.Get().(*callContext)
	defer func() {
		*c = callContext{}
		callContextPool.Put(c)
	}()
	c.CoronaService, c.caller, c.messageBytes = s, call.Caller, len(call.Message)
	c.in.Reset(call.Message)
	header := c.in.ReadHeader()
	method, kind, err := c.findMethod(header)
	if err != nil {
		return thriftcodec.AppendException(reply, header, call.Framed, kind, err), false, err
	}

	// findMethod has checked Addr against admin_networks. Admin is set here, on the leader, so that it does not depend
	// on the version of a forwarding member, and only for admin methods, so that it never applies to killSession.
	c.caller.Admin = method.requiresAdmin
	header.Kind = thrift.REPLY
	c.exceptions, c.isLegacy = method.exceptions, method.isLegacy && !call.Framed
	c.out.BeginMessage(reply, header, call.Framed)
	if err = c.invokeMethod(method); err == nil {
		c.out.WriteStop()
		return c.out.EndMessage(), false, nil
	}
	if id, exception := c.toDeclaredException(err); exception != nil {
		c.out.BeginMessage(reply, header, call.Framed)
		c.out.WriteFieldHeader(thriftcodec.Struct + id).WriteStruct(exception)
		c.out.WriteStop()
		return c.out.EndMessage(), false, err
	}
	switch {
	case c.in.Err() != nil:
		kind = thriftcodec.ExceptionMalformed
	case errors.Is(err, model.ErrSafeMode), errors.Is(err, model.ErrNotLeader):
		kind = thriftcodec.ExceptionRetryable
	default:
		kind = thriftcodec.ExceptionRejected
	}
	shouldRetry = c.isLegacy && !method.requiresAdmin && errors.Is(err, model.ErrSafeMode)
	return thriftcodec.AppendException(reply, header, call.Framed, kind, fmt.Errorf("%s: %w", header.Method, err)), shouldRetry, err
}

// findMethod returns the method that header names, or an application exception kind and an error.
func (c *callContext) findMethod(header thriftcodec.Header) (method *coronaMethod, kind int32, err error) {
	method = coronaMethods[header.Method]
	switch {
	case c.in.Err() != nil:
		return nil, thriftcodec.ExceptionMalformed, c.in.Err()
	case header.Kind != thrift.CALL:
		return nil, thrift.INVALID_MESSAGE_TYPE_EXCEPTION, fmt.Errorf("a message of kind %d is not a call", header.Kind)
	case method == nil:
		return nil, thrift.UNKNOWN_METHOD, fmt.Errorf("ClusterManagerService has no method %.80q", header.Method)
	case method.requiresAdmin && !c.networks.CanAdminister(c.caller.Addr):
		return nil, thriftcodec.ExceptionRejected, fmt.Errorf("%s: %s is not in the manager's admin_networks", header.Method, c.caller.Addr)
	}
	return method, 0, nil
}

var errPanicked = errors.New("the manager failed; its log has the cause")

func (c *callContext) invokeMethod(method *coronaMethod) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			c.log.Error().Interface("cause", cause).Bytes("stack", debug.Stack()).Msg("a call panicked")
			err = errPanicked
		}
	}()
	return method.handle(c)
}

// exceptionSet is a bit set of the exceptions that a client can decode. A void call treats any other as success.
type exceptionSet uint8

const (
	throwsInvalidSession exceptionSet = 1 << iota
	throwsDisallowedNode
	throwsInvalidPool
	throwsSafeMode
)

// toDeclaredException returns the field ID and the exception that represent err, or nil if the client has none.
func (c *callContext) toDeclaredException(err error) (thriftcodec.Field, thrift.TStruct) {
	if cause, ok := errors.AsType[*model.InvalidSessionError](err); ok && c.exceptions&throwsInvalidSession != 0 {
		return 1, &corona2013.InvalidSessionHandle{Handle: cause.Message}
	}
	if cause, ok := errors.AsType[*model.DisallowedNodeError](err); ok && c.exceptions&throwsDisallowedNode != 0 {
		return 1, &corona2013.DisallowedNode{Host: cause.Host}
	}
	if cause, ok := errors.AsType[*model.InvalidPoolError](err); ok && c.exceptions&throwsInvalidPool != 0 {
		return 1, &corona2013.InvalidPoolInfo{PoolInfo: cause.Message}
	}
	if !errors.Is(err, model.ErrSafeMode) || c.exceptions&throwsSafeMode == 0 || c.isLegacy {
		return 0, nil
	}
	// SafeModeException is the last entry of every throws clause.
	if c.exceptions == throwsSafeMode {
		return 1, &corona2013.SafeModeException{}
	}
	return 2, &corona2013.SafeModeException{}
}
