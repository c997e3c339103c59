package appstate

import (
	"slices"

	"corona/clustermanager/applications"
	"corona/clustermanager/state/record"
)

// GetTarget implements record.Mutator for each record that embeds masterRef.
func (m *masterRef) GetTarget() any { return m.session }

// CodeFields codes the reference that starts each record that embeds masterRef.
func (m *masterRef) CodeFields(c *record.Codec, t *ApplicationTable) {
	t.CodeSession(c, &m.session)
	if !c.Decoding {
		return
	}
	if *m = t.findMaster(m.session); m.MasterSession == nil {
		c.Failf("record references session %s, which is not a master session", m.session.Handle)
	}
}

// masterSessionAdded follows the record that starts its session, in the log and in snapshots.
type masterSessionAdded struct{ masterRef }

func (*masterSessionAdded) Kind() record.Kind { return record.KindMasterSessionAdded }

func (r *masterSessionAdded) CodeFields(c *record.Codec, t *ApplicationTable) {
	t.CodeSession(c, &r.session)
	c.CodeJSON(&r.MasterSession)
	if r.MasterSession == nil || r.LiveContainers == nil {
		c.Failf("master session %s is null or has no LiveContainers", r.session.Handle)
	}
}

func (r *masterSessionAdded) Apply(t *ApplicationTable) {
	t.masters[r.session] = r.MasterSession
	if r.App != nil {
		t.keyring.SetCurrentAttempt(r.session.Handle, r.Attempt)
		t.PinFiles(r.session.Handle, r.App.Master)
	}
}

// asksOpened follows the records that add the asks' requests, so it stores only each ID and Count.
type asksOpened struct {
	masterRef
	asks []applications.Ask
}

func (*asksOpened) Kind() record.Kind { return record.KindAsksOpened }

func (r *asksOpened) CodeFields(c *record.Codec, t *ApplicationTable) {
	r.masterRef.CodeFields(c, t)
	c.CodeList(&r.asks, func(c *record.Codec, ask *applications.Ask) {
		c.CodeInt(&ask.ID)
		c.CodeInt(&ask.Count)
	})
}

func (r *asksOpened) Apply(*ApplicationTable) {
	for _, ask := range r.asks {
		r.AddOpenAsk(ask.ID, ask.Count)
	}
}

// asksCancelled follows the record that releases the asks' pending requests.
type asksCancelled struct {
	masterRef
	sortedIDs []int32
}

func (*asksCancelled) Kind() record.Kind         { return record.KindAsksCancelled }
func (r *asksCancelled) Apply(*ApplicationTable) { r.RemoveOpenAsks(r.hasAsk) }

func (r *asksCancelled) CodeFields(c *record.Codec, t *ApplicationTable) {
	r.masterRef.CodeFields(c, t)
	c.CodeInts(&r.sortedIDs)
}

func (r *asksCancelled) hasAsk(ask applications.OpenAsk) bool {
	_, found := slices.BinarySearch(r.sortedIDs, ask.ID)
	return found
}

// masterUpdate is the content of a record that stores one JSON value for a master session.
type masterUpdate[T any] struct {
	masterRef
	value T
}

func (r *masterUpdate[T]) CodeFields(c *record.Codec, t *ApplicationTable) {
	r.masterRef.CodeFields(c, t)
	c.CodeJSON(&r.value)
}

type progressSet struct{ masterUpdate[float64] }

func (*progressSet) Kind() record.Kind         { return record.KindProgressSet }
func (r *progressSet) Apply(*ApplicationTable) { r.Progress = r.value }

// responseAdvanced moves the unread events to LastResponse, so that any leader returns the same response to a retry.
type responseAdvanced struct{ masterRef }

func (*responseAdvanced) Kind() record.Kind { return record.KindResponseAdvanced }

func (r *responseAdvanced) Apply(t *ApplicationTable) {
	r.AdvanceResponse(t.nodeLog.ListChangesSince(r.NodeLogPosition, r.session.Admin))
	r.NodeLogPosition = t.nodeLog.Position
}

// containerBound associates a container that the master started with its grant.
type containerBound struct {
	masterUpdate[applications.Container]
}

func (*containerBound) Kind() record.Kind         { return record.KindContainerBound }
func (r *containerBound) Apply(*ApplicationTable) { r.LiveContainers[r.value.Grant] = r.value }

// attemptStarted fences the previous master. The request for the new master's container follows it.
type attemptStarted struct{ masterRef }

func (*attemptStarted) Kind() record.Kind { return record.KindAttemptStarted }

func (r *attemptStarted) Apply(t *ApplicationTable) {
	r.BeginNextAttempt()
	t.keyring.SetCurrentAttempt(r.session.Handle, r.Attempt)
	t.MarkSessionDirty(r.session)
}

type attemptStatusSet struct {
	masterUpdate[applications.AttemptStatus]
}

func (*attemptStatusSet) Kind() record.Kind { return record.KindAttemptStatusSet }

func (r *attemptStatusSet) Apply(t *ApplicationTable) {
	if r.App.Stage < applications.StageRunning {
		r.NodeLogPosition = t.nodeLog.Position // a master receives only the node changes after its registration
	}
	r.App.AttemptStatus = r.value
	t.MarkSessionDirty(r.session)
}

type nodesChanged struct{ changes []applications.NodeChange }

func (*nodesChanged) Kind() record.Kind                                 { return record.KindNodesChanged }
func (r *nodesChanged) CodeFields(c *record.Codec, _ *ApplicationTable) { c.CodeJSON(&r.changes) }

func (r *nodesChanged) Apply(t *ApplicationTable) {
	minPosition := t.nodeLog.Position
	for _, session := range t.listSessionsBySerial() {
		minPosition = min(minPosition, t.masters[session].NodeLogPosition)
		t.MarkSessionDirty(session)
	}
	t.nodeLog.Add(r.changes, minPosition)
}
