// Package core is the part of the state machine that every protocol shares: the policy, nodes, sessions, requests
// and grants. It calls the components above it only through LifecycleHooks and EventSink.
package core

import (
	"bytes"
	"encoding/json"

	"corona/clustermanager/scheduler"
	"corona/clustermanager/state/record"
	"corona/clustermanager/state/stats"
	"corona/conf"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// LifecycleHooks are called synchronously while a record is applied. They must not append records.
type LifecycleHooks interface {
	// OnGrantEnding runs before grant ends. reason is empty unless it is revoked.
	OnGrantEnding(grant *sessions.Request, reason sessions.RevocationReason)
	// OnNodeRemoved runs after the grants on node were revoked, and before it is deleted from Cluster.Nodes.
	OnNodeRemoved(node *nodes.Node)
	// OnSessionEnded runs before session is deleted from Cluster.Sessions.
	OnSessionEnded(session *sessions.Session, status model.SessionStatus, reason string)
}

// EventSink replaces the outbox for sessions with one sessions.EventDelivery. It also owns their expiry.
type EventSink interface {
	// HasSession reports whether the sink handles session. If not, events go to session.Outbox.
	HasSession(session *sessions.Session) bool
	// HandleEvent is called while a record is applied, and must not append records.
	HandleEvent(session *sessions.Session, event sessions.Event)
}

// Cluster holds the core tables and the record log. It is not safe for concurrent use.
type Cluster struct {
	record.Log
	Config    conf.Config
	Nodes     *nodes.Table
	Sessions  *sessions.Table
	Scheduler *scheduler.Scheduler
	Policy    *conf.Policy
	SafeMode  bool
	Counters  stats.Counters
	// Nonce is a random value that differs for each leadership term. Set it before becoming leader.
	Nonce uint64

	// Set these before the first record is applied.
	Hooks      LifecycleHooks
	EventSinks [sessions.DeliveryInternal + 1]EventSink // indexed by SessionBehavior.Delivery; nil selects the outbox

	hasPolicy          bool
	handles            handleGenerator
	lastSessionSerial  uint64
	restartBatchSize   int
	nextRestartBatchAt int64 // leader only
	longestLeaseMs     int64
	earlierLeasesEndAt int64 // leader only
	dirtySessions      []*sessions.Session
	buffers            reusableBuffers
}

// reusableBuffers avoids allocations when requests are added, granted and released.
type reusableBuffers struct {
	added      requestsAdded
	granted    requestGranted
	released   requestsReleased
	hostIDs    []uint32
	prefetched [32]*sessions.Request
}

// NewCluster returns an empty cluster, which uses config.Policy until SetPolicy is called.
func NewCluster(config conf.Config) *Cluster {
	s := &Cluster{Config: config, Policy: &config.Policy, Nodes: nodes.NewTable()}
	s.Nodes.SetHostLists(s.Policy.Hosts)
	s.Sessions = sessions.NewTable(&s.Nodes.Hosts, config.Sessions.Retired)
	s.Scheduler = scheduler.New(s.Nodes, s.Sessions, s.Policy, decisionRecorder{s})
	s.Init()
	s.Register[policySet](s)
	s.Register[safeModeSet](s)
	s.Register[handleGenerator](s)
	s.Register[restartBatchSet](s)
	s.Register[longestLeaseSet](s)
	s.Register[sessionStarted](s)
	s.Register[sessionUpdated](s)
	s.Register[sessionEnded](s)
	s.RegisterReusable(s, &requestsAdded{})
	s.RegisterReusable(s, &requestGranted{})
	s.RegisterReusable(s, &requestsReleased{})
	s.Register[grantRevoked](s)
	s.Register[eventsAcknowledged](s)
	s.Register[usageReported](s)
	s.Register[hostDefined](s)
	s.Register[nodeJoined](s)
	s.Register[nodeRemoved](s)
	s.Register[nodeFlagsSet](s)
	s.Register[offerSet](s)
	s.Register[offerRemoved](s)
	s.Register[faultCountersSet](s)
	s.Register[absentNodeSet](s)
	s.Register[historyRestored](s)
	s.Register[requestsRestored](s)
	s.Register[eventRestored](s)
	s.Register[sessionRestored](s)
	return s
}

// ResetCoreTimeouts restarts the timers of nodes, sessions, the rolling restart and the scheduler from s.Now.
func (s *Cluster) ResetCoreTimeouts() {
	for node := range s.Nodes.All() {
		node.HeartbeatState.LastHeartbeatAt.Store(s.Now)
	}
	for session := range s.Sessions.All() {
		session.LastHeartbeatAt = s.Now
	}
	s.nextRestartBatchAt = s.Now + s.Config.Nodes.RestartInterval.Milliseconds()
	s.Scheduler.ResetTimers(s.Now)
}

// decisionRecorder converts the scheduler's decisions to records.
type decisionRecorder struct{ *Cluster }

func (d decisionRecorder) GrantRequest(request *sessions.Request, offer *nodes.Offer, locality sessions.Locality) {
	d.Counters.GetTypeCounters(request.Shape.Type).WaitMs.Observe(d.Now - request.StateChangedAt)
	d.buffers.granted = requestGranted{request, offer, locality}
	d.AppendAndApply(d.Cluster, &d.buffers.granted)
}

func (d decisionRecorder) EndDecision() { d.EndCommand() }

func (s *Cluster) HasPolicy() bool { return s.hasPolicy }

// SetPolicy logs policy if it differs from the stored one.
func (s *Cluster) SetPolicy(policy conf.Policy) (changed bool) {
	oldJSON, _ := json.Marshal(s.Policy)
	newJSON, _ := json.Marshal(policy)
	changed = !s.hasPolicy || !bytes.Equal(oldJSON, newJSON)
	if changed {
		s.AppendAndApply(s, &policySet{policy})
	}
	return changed
}

type policySet struct{ policy conf.Policy }

func (*policySet) Kind() record.Kind                        { return record.KindPolicySet }
func (r *policySet) CodeFields(c *record.Codec, _ *Cluster) { c.CodeJSON(&r.policy) }

func (r *policySet) Apply(s *Cluster) {
	s.Policy, s.hasPolicy = &r.policy, true
	s.Scheduler.SetPolicy(s.Policy)
	for _, node := range s.Nodes.SetHostLists(s.Policy.Hosts) {
		s.Scheduler.UpdateNode(node)
	}
	for node := range s.Nodes.All() {
		node.HeartbeatState.InvalidateCache() // the next heartbeat recomputes the node's slots
	}
}

func (s *Cluster) RecordSafeMode(enabled bool) { s.AppendAndApply(s, &safeModeSet{enabled}) }

type safeModeSet struct{ enabled bool }

func (*safeModeSet) Kind() record.Kind                        { return record.KindSafeModeSet }
func (r *safeModeSet) CodeFields(c *record.Codec, _ *Cluster) { c.CodeBool(&r.enabled) }
func (r *safeModeSet) Apply(s *Cluster)                       { s.SafeMode = r.enabled }
