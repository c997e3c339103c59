package model

import (
	"errors"
	"fmt"
)

// InvalidSessionError maps to Corona's InvalidSessionHandle, which clients treat as the end of their session.
type InvalidSessionError struct{ Message string }

func (e *InvalidSessionError) Error() string { return e.Message }

// DisallowedNodeError rejects a node whose Host the cluster's host lists do not allow.
type DisallowedNodeError struct{ Host string }

func (e *DisallowedNodeError) Error() string {
	return fmt.Sprintf("host %q is not allowed by the cluster's host lists", e.Host)
}

// InvalidPoolError reports a pool that is malformed or not permitted.
type InvalidPoolError struct{ Message string }

func (e *InvalidPoolError) Error() string { return e.Message }

// UnknownRacksError means that the caller must resolve the racks of Hosts and retry the command.
type UnknownRacksError struct{ Hosts []string }

func (e *UnknownRacksError) Error() string {
	return fmt.Sprintf("the racks of %d hosts are not known yet", len(e.Hosts))
}

// ErrUnknownAgent is returned to an agent instance that is not registered, or whose registration has expired.
var ErrUnknownAgent = errors.New("the manager does not know this instance of the agent")

// ErrContainerExists is returned if a live container of the session already has the requested name.
var ErrContainerExists = errors.New("the session already has a container of that name")

// UnknownJobError reports a job ID that was never assigned, or whose job was evicted from the history.
type UnknownJobError struct{ Message string }

func (e *UnknownJobError) Error() string { return e.Message }

// ErrOutputExpired is the error for a session whose output locations the manager does not have.
var ErrOutputExpired = errors.New("the manager does not know this session, or no longer knows which nodes hold its output")

// PermissionDeniedError rejects an operation on an object that another user owns.
type PermissionDeniedError struct{ Message string }

func (e *PermissionDeniedError) Error() string { return e.Message }

// ErrSafeMode rejects a call until the manager leaves safe mode.
var ErrSafeMode = errors.New("the manager is in safe mode")

// IsTransient reports whether a call that failed with err can be retried.
func IsTransient(err error) bool {
	return errors.Is(err, ErrNotLeader) || errors.Is(err, ErrSafeMode)
}

// ErrNotLeader is returned by a server that is not the Raft leader.
var ErrNotLeader = errors.New("this server does not lead its group")

// ErrorCode classifies an APIError. The values match the IDL.
type ErrorCode int

// An error that is not an APIError is reported as CodeInvalid.
const (
	CodeInvalid ErrorCode = iota + 1
	CodeNotFound
	CodeForbidden
	CodeFenced
	CodeGrantEnded
)

// APIError is an error with a Code that an application master can test.
type APIError struct {
	Code    ErrorCode
	Message string
}

func (e *APIError) Error() string { return e.Message }

func NewAPIError(code ErrorCode, format string, args ...any) error {
	return &APIError{code, fmt.Sprintf(format, args...)}
}
