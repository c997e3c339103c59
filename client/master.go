package client

import (
	"context"
	"sync"
	"time"

	"corona/gen-go/api"
	"corona/gen-go/common"
	"corona/internal/retry"
)

const allocateWaitMs = 20_000

// Master is one session of the container API. It sends heartbeats, and delivers each event exactly once and in order,
// even across a failover. It is safe for concurrent use.
type Master struct {
	*api.Registration
	conn           *Conn
	stopHeartbeats context.CancelFunc

	allocateMu sync.Mutex // serializes Allocate and guards responseID
	responseID int32
}

// Changes holds the updates that a master sends with an allocate call. All of them are idempotent.
type Changes struct {
	Asks     []*api.Ask
	Releases []int32  // grant IDs
	Cancels  []int32  // ask IDs
	Progress *float64 // from 0 to 1
}

// Register starts a session. In an application master, it attaches to the application's session instead.
func (c *Conn) Register(ctx context.Context, spec *api.SessionSpec) (*Master, error) {
	registration, err := c.Containers().RegisterSession(ctx, spec)
	if err != nil {
		return nil, err
	}
	m := &Master{Registration: registration, conn: c}
	ctx, m.stopHeartbeats = context.WithCancel(context.WithoutCancel(ctx))
	go m.runHeartbeats(ctx)
	return m, nil
}

func (m *Master) runHeartbeats(ctx context.Context) {
	for retry.Sleep(ctx, time.Duration(m.ExpiryMs)*time.Millisecond/5) == nil {
		if HasErrorCode(m.Send(ctx, Changes{}), api.RefusalCode_FENCED) {
			return
		}
	}
}

// Allocate sends changes and blocks until there are events. After an error, the next call returns the undelivered events.
func (m *Master) Allocate(ctx context.Context, changes Changes) (*api.AllocateResponse, error) {
	m.allocateMu.Lock()
	defer m.allocateMu.Unlock()
	for ; ; changes = (Changes{}) {
		response, err := m.callAllocate(ctx, changes, m.responseID)
		if err != nil {
			return nil, err
		}
		if response.ResponseId != m.responseID {
			m.responseID = response.ResponseId
			return response, nil
		}
	}
}

// Send sends changes without waiting for events. It does not block on a concurrent Allocate.
func (m *Master) Send(ctx context.Context, changes Changes) error {
	_, err := m.callAllocate(ctx, changes, api.NO_NEWS)
	return err
}

func (m *Master) callAllocate(ctx context.Context, changes Changes, responseID int32) (*api.AllocateResponse, error) {
	return m.conn.Containers().Allocate(ctx, &api.AllocateRequest{
		Session: m.Session, ResponseId: responseID, WaitMs: allocateWaitMs,
		Asks: changes.Asks, Releases: changes.Releases, Cancels: changes.Cancels, Progress: changes.Progress,
	})
}

// Start starts a container on grant. label is an optional prefix of the container name.
func (m *Master) Start(ctx context.Context, grant int32, label string, launch *common.LaunchSpec) (*api.Container, error) {
	return m.conn.Containers().StartContainer(ctx, &api.StartRequest{Session: m.Session, Grant: grant, Label: label, Launch: launch})
}

// GetContainer returns the status of the container on a grant.
func (m *Master) GetContainer(ctx context.Context, grant int32) (*api.Container, error) {
	return m.conn.Containers().GetContainer(ctx, m.Session, grant)
}

// Stop stops the container on grant. Allocate reports its exit.
func (m *Master) Stop(ctx context.Context, grant int32) error {
	return m.conn.Containers().StopContainer(ctx, m.Session, grant)
}

// Finish ends the session and its containers. A non-nil failure sets the state FAILED and becomes the diagnostics.
func (m *Master) Finish(ctx context.Context, failure error) error {
	if failure != nil {
		return m.FinishAs(ctx, api.ApplicationState_FAILED, failure.Error())
	}
	return m.FinishAs(ctx, api.ApplicationState_SUCCEEDED, "")
}

// FinishAs is like Finish, with an explicit final state and diagnostics.
func (m *Master) FinishAs(ctx context.Context, state api.ApplicationState, diagnostics string) error {
	defer m.Close()
	return m.conn.Containers().FinishSession(ctx, m.Session, state, diagnostics)
}

// Close stops the heartbeats. A session that was not finished then expires.
func (m *Master) Close() { m.stopHeartbeats() }
