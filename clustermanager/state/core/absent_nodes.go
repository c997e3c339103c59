package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"corona/clustermanager/state/record"
	"corona/nodes"
)

const (
	// LostNodeRetention is how long an expired node stays listed as lost.
	LostNodeRetention = 7 * 24 * time.Hour
	// MaxLostNodes bounds the lost nodes. Above it, the oldest is no longer listed as lost.
	MaxLostNodes = 100_000
	// MaxAbsentDrains is the number of drained absent nodes at which new drains are rejected. No drain is evicted.
	MaxAbsentDrains = 100_000
)

// CaptureAbsentNodes copies the absent nodes for a snapshot. There are none at record version 1.
func (s *Cluster) CaptureAbsentNodes() record.WriteFunc {
	absentNodes := s.Nodes.Absent.List()
	return func(w *record.EntryWriter) {
		slices.SortFunc(absentNodes, func(a, b *nodes.AbsentNode) int {
			return cmp.Or(cmp.Compare(a.LostAt, b.LostAt), strings.Compare(a.Name, b.Name))
		})
		for _, node := range absentNodes {
			w.AddRecord(s, &absentNodeSet{*node})
		}
	}
}

// absentNodeSet stores an absent node, or deletes it if it is neither lost nor draining.
type absentNodeSet struct{ node nodes.AbsentNode }

func (*absentNodeSet) Kind() record.Kind  { return record.KindAbsentNodeSet }
func (r *absentNodeSet) Apply(s *Cluster) { s.Nodes.Absent.Put(r.node) }

func (r *absentNodeSet) CodeFields(c *record.Codec, _ *Cluster) {
	c.CodeNodeIdentity(&r.node.NodeIdentity)
	c.CodeString(&r.node.Rack)
	c.CodeBool(&r.node.Agent)
	c.CodeInt(&r.node.JoinedAt)
	c.CodeInt(&r.node.LastHeartbeatAt)
	c.CodeInt(&r.node.LostAt)
	c.CodeBool(&r.node.Draining)
}

// SetDraining drains or undrains the node with the given name, whether or not it is registered.
func (s *Cluster) SetDraining(name string, draining bool) error {
	node, absent := s.Nodes.Find(name), s.Nodes.Absent.Find(name)
	wasDraining := node != nil && node.Draining || node == nil && absent != nil && absent.Draining
	switch drainedCount := s.Nodes.Absent.CountDrained(); {
	case draining && !wasDraining && drainedCount >= MaxAbsentDrains:
		return fmt.Errorf("%d absent nodes are drained, and the limit is %d: undrain some of `corona node list --state absent`", drainedCount, MaxAbsentDrains)
	case node != nil:
		s.DrainNode(node, draining)
		return nil
	case absent == nil && !draining:
		return newUnknownNodeError(name)
	case name == "":
		return errors.New("the node's name is empty")
	}
	if err := cmp.Or(validateLength("the node's name", maxNameBytes, name), s.RequireVersion(2, "draining an absent node")); err != nil {
		return err
	}
	if draining != wasDraining {
		updated := *cmp.Or(absent, &nodes.AbsentNode{Name: name})
		updated.Draining = draining
		s.AppendAndApply(s, &absentNodeSet{updated})
	}
	return nil
}

// RemoveLostNode stops listing a node as lost. Its drain, if it has one, remains.
func (s *Cluster) RemoveLostNode(name string) error {
	switch absent := s.Nodes.Absent.Find(name); {
	case s.Nodes.Find(name) != nil:
		return fmt.Errorf("node %.100q is live, and only a lost node can be removed: drain it, or stop it and wait for it to expire", name)
	case absent == nil:
		return newUnknownNodeError(name)
	case absent.LostAt == 0:
		return fmt.Errorf("node %.100q is not lost: it is listed because it is drained, until `corona node undrain`", name)
	default:
		s.clearLostStatus(*absent)
		return nil
	}
}

func newUnknownNodeError(name string) error {
	return fmt.Errorf("there is no node %.100q; `corona node list` shows the known ones", name)
}

func (s *Cluster) clearLostStatus(node nodes.AbsentNode) {
	node.LostAt = 0
	s.AppendAndApply(s, &absentNodeSet{node})
}

// recordAbsence stores the drain of a node that is about to be removed and, if isLost is true, its expiry.
func (s *Cluster) recordAbsence(node *nodes.Node, isLost bool) {
	if !isLost && !node.Draining || s.GetRecordVersion() < 2 {
		return
	}
	if latest := s.findLatestInstance(node.Name, node.HostEntry.ID); latest != nil && latest.JoinedAt > node.JoinedAt {
		return // the node has re-registered under a new name, and that instance has the drain
	}
	previous := s.Nodes.Absent.Find(node.Name)
	absent := nodes.AbsentNode{
		NodeIdentity: node.NodeIdentity, Rack: node.HostEntry.RackName(), Agent: node.Agent, JoinedAt: node.JoinedAt,
		LastHeartbeatAt: node.HeartbeatState.LastHeartbeatAt.Load(), Draining: node.Draining || previous != nil && previous.Draining,
	}
	if isLost {
		absent.LostAt = s.Now
	}
	s.AppendAndApply(s, &absentNodeSet{absent})
	if s.Nodes.Absent.CountLost() > MaxLostNodes {
		s.clearLostStatus(*s.Nodes.Absent.GetOldestLost())
	}
}

// findLatestInstance returns the most recently joined task tracker on hostID that has the stable name of name. It
// returns nil if name does not change at a restart.
func (s *Cluster) findLatestInstance(name string, hostID uint32) (latest *nodes.Node) {
	stableName := nodes.GetStableName(name)
	if stableName == name {
		return nil
	}
	for _, offer := range s.Scheduler.ListOffersOnHost(hostID) {
		if node := offer.Node; nodes.GetStableName(node.Name) == stableName && (latest == nil || node.JoinedAt > latest.JoinedAt) {
			latest = node
		}
	}
	return latest
}

// restoreDrain copies the drain of the previous instance to a newly joined node, and deletes its absent entry.
func (s *Cluster) restoreDrain(node *nodes.Node) {
	previous := s.findLatestInstance(node.Name, node.HostEntry.ID) // node has no offer yet, so it is not found
	draining := previous != nil && previous.Draining
	if absent := s.Nodes.Absent.Find(node.Name); absent != nil {
		draining = draining || absent.Draining
		s.AppendAndApply(s, &absentNodeSet{nodes.AbsentNode{Name: absent.Name}})
	}
	if draining {
		s.DrainNode(node, true)
	}
}

func (s *Cluster) expireLostNodes() (hasMore bool) {
	for range maxExpiriesPerSweep {
		oldest := s.Nodes.Absent.GetOldestLost()
		if oldest == nil || s.Now-oldest.LostAt < LostNodeRetention.Milliseconds() {
			return false
		}
		s.clearLostStatus(*oldest)
	}
	return true
}
