// Package store provides a durable, Raft-replicated log of opaque entries, with snapshots and backups.
package store

import "io"

// Replica is the state machine that a Store applies its log to. The Store never calls it concurrently.
type Replica interface {
	// Reset replaces the state with snapshot, or empties it if snapshot is nil.
	Reset(snapshot io.Reader) error
	// Apply applies a committed entry that the state does not include yet. It must not retain entry.
	Apply(entry []byte) error
	// BecomeLeader starts term. The state includes the entire log, and may include uncommitted changes until
	// BecomeFollower.
	BecomeLeader(term Term)
	// BecomeFollower ends the term. The replica must not call Term.Append after it returns.
	BecomeFollower()
	// CaptureSnapshot captures the state. During a term, appended is the last result of Term.Append (zero if none), and
	// snapshot includes exactly the entries up to it. snapshot.WriteTo runs later, concurrently with other calls, and
	// fails after a Reset.
	CaptureSnapshot() (snapshot io.WriterTo, appended uint64)
}

// Term is one period of leadership. It ends when leadership is lost or a commit fails.
type Term interface {
	// Append starts to commit entry without blocking, and returns its sequence number, counted from 1. The caller must
	// not modify entry afterwards.
	Append(entry []byte) uint64
	// Progress is signalled whenever CommittedIndex increases.
	Progress() <-chan struct{}
	// CommittedIndex returns the sequence number up to which all entries are durable.
	CommittedIndex() uint64
	// VerifyLeadership returns nil if this server was the leader at some time after the call began.
	VerifyLeadership() error
}
