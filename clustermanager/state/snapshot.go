package state

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"time"

	"corona/clustermanager/state/record"
	"corona/clustermanager/state/stats"
	"corona/conf"
)

// BeginSnapshot starts a snapshot of the current state. Call AdvanceSnapshots until it is done.
//
// The order of the records is part of the stored format, and each may reference only what precedes it.
func (s *State) BeginSnapshot() *Snapshot {
	header := &record.EntryWriter{}
	s.WriteClockAndVersion(header)
	if s.restorePending {
		header.AddRecord(s, &backupRestored{pending: true})
	}
	s.WriteSettings(header)
	s.WriteLastJobID(header)
	s.WriteSessionHistory(header)
	s.resultCache.WriteResults(header)
	s.WriteNodes(header)
	return s.StartSnapshot(
		header,
		s.CaptureSessions(s.WriteMasterSession),
		s.CaptureAgents(),
		record.DeferredSection{s.CaptureAbsentNodes(), s.CaptureApplications(), s.CaptureTokens(), s.CaptureOutputLocations(), s.CaptureUploads()},
		s.CaptureJobs(),
	)
}

// RestoreSnapshot builds a state from the output of Snapshot.WriteTo.
func RestoreSnapshot(config conf.Config, snapshot io.Reader) (*State, error) {
	s := New(config)
	if err := record.ReadSnapshot(snapshot, s.ApplyEntry); err != nil {
		return nil, err
	}
	s.Counters = stats.Counters{}
	return s, nil
}

// backupRestored sets or clears State.restorePending, which is true from a restore until the first BecomeLeader.
type backupRestored struct{ pending bool }

func (*backupRestored) Kind() record.Kind                      { return record.KindBackupRestored }
func (r *backupRestored) CodeFields(c *record.Codec, _ *State) { c.CodeBool(&r.pending) }
func (r *backupRestored) Apply(s *State)                       { s.restorePending = r.pending }

// EncodeRestoreMarker returns the bytes to append to a backup's snapshot when it is restored.
func EncodeRestoreMarker() []byte {
	var entry record.Codec
	entry.WriteRecord[*record.Log](nil, &record.VersionRaised{Version: RecordVersion})
	entry.WriteRecord[*State](nil, &backupRestored{pending: true})
	return append(binary.AppendUvarint(nil, uint64(len(entry.Bytes))), entry.Bytes...)
}

// After a restore, each counter skips a random number of strides, because its value after the backup is unknown and
// the same backup may be restored again.
const (
	counterStride     = 1_000_000
	maxSkippedStrides = 1_000_000
	// Request IDs are 32 bits wide.
	minSkippedRequests = 20_000_000
	maxSkippedRequests = 60_000_000
)

// completeRestore prevents the reuse of handles, job IDs, command serials and request IDs issued after the backup.
// A node that joined after the backup may run a job's tasks until leasesEndAt, so active jobs wait until then.
func (s *State) completeRestore(leasesEndAt int64) {
	random := rand.New(rand.NewPCG(s.Nonce, 0))
	advanceCounter := func(counter int64) int64 {
		return (counter/counterStride + 2 + random.Int64N(maxSkippedStrides)) * counterStride
	}
	s.SkipHandles(advanceCounter)
	s.SkipJobIDs(advanceCounter)
	s.InvalidateAgentInstances()
	s.DiscardLaterAttempts(time.UnixMilli(leasesEndAt).UTC(), func() int { return minSkippedRequests + random.IntN(maxSkippedRequests-minSkippedRequests) })
	s.AppendAndApply(s, &backupRestored{pending: false})
}
