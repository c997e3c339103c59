package record

import "fmt"

// Version identifies the record kinds, enum values and JSON fields that this binary can apply. Increment it in each
// release that adds one. A member that reports no version applies version 1.
const Version = 2

// Kind identifies a record type. The low byte is the tag that starts the encoded record, and the high byte is the
// record version that introduced it.
type Kind uint16

const (
	sinceVersion1 Kind = (iota + 1) << 8
	sinceVersion2
)

// All record kinds, grouped by owning package. Tags are stored: never renumber or reuse one.
const (
	// record
	KindClockSet      = 1 | sinceVersion1
	KindVersionRaised = 7 | sinceVersion2

	// state
	KindBackupRestored = 8 | sinceVersion2

	// idempotency
	KindResultCached = 5 | sinceVersion1

	// core
	KindPolicySet          = 2 | sinceVersion1
	KindSafeModeSet        = 3 | sinceVersion1
	KindHandleGeneratorSet = 4 | sinceVersion1
	KindRestartBatchSet    = 6 | sinceVersion1
	KindLongestLeaseSet    = 9 | sinceVersion2
	KindSessionStarted     = 10 | sinceVersion1
	KindSessionUpdated     = 11 | sinceVersion1
	KindSessionEnded       = 12 | sinceVersion1
	KindRequestsAdded      = 13 | sinceVersion1
	KindRequestGranted     = 14 | sinceVersion1
	KindGrantRevoked       = 15 | sinceVersion1
	KindRequestsReleased   = 16 | sinceVersion1
	KindEventsAcknowledged = 17 | sinceVersion1
	KindUsageReported      = 18 | sinceVersion1
	KindHostDefined        = 30 | sinceVersion1
	KindNodeJoined         = 31 | sinceVersion1
	KindNodeRemoved        = 32 | sinceVersion1
	KindNodeFlagsSet       = 33 | sinceVersion1
	KindOfferSet           = 34 | sinceVersion1
	KindOfferRemoved       = 35 | sinceVersion1
	KindFaultCountersSet   = 36 | sinceVersion1
	KindAbsentNodeSet      = 37 | sinceVersion2
	KindHistoryRestored    = 50 | sinceVersion1
	KindRequestsRestored   = 51 | sinceVersion1
	KindEventRestored      = 52 | sinceVersion1
	KindSessionRestored    = 53 | sinceVersion1

	// agents
	KindAgentRegistered        = 70 | sinceVersion1
	KindAllocationSet          = 71 | sinceVersion1
	KindContainerAdded         = 72 | sinceVersion1
	KindContainerStarted       = 73 | sinceVersion1
	KindContainerStopRequested = 74 | sinceVersion1
	KindContainerEnded         = 75 | sinceVersion1
	KindOutputLocationsAdded   = 76 | sinceVersion1
	KindSpecRestored           = 82 | sinceVersion1
	KindOutputIndexIDSet       = 83 | sinceVersion2

	// artifacts
	KindUploadStarted  = 77 | sinceVersion1
	KindChunkAppended  = 78 | sinceVersion1
	KindUploadVerified = 79 | sinceVersion1
	KindUploadDeleted  = 80 | sinceVersion1
	KindChunkRestored  = 81 | sinceVersion1

	// appstate
	KindMasterSessionAdded       = 100 | sinceVersion1
	KindAsksOpened               = 101 | sinceVersion1
	KindAsksCancelled            = 102 | sinceVersion1
	KindProgressSet              = 103 | sinceVersion1
	KindResponseAdvanced         = 104 | sinceVersion1
	KindContainerBound           = 105 | sinceVersion1
	KindAttemptStarted           = 106 | sinceVersion1
	KindAttemptStatusSet         = 107 | sinceVersion1
	KindNodesChanged             = 108 | sinceVersion1
	KindApplicationTableRestored = 109 | sinceVersion1
	KindMasterListsRestored      = 110 | sinceVersion1

	// tokens
	KindTokenAdded         = 120 | sinceVersion1
	KindTokenRevoked       = 121 | sinceVersion1
	KindAdminTokenReplaced = 122 | sinceVersion1

	// jobstate
	KindJobSubmitted = 130 | sinceVersion1
	KindJobChanged   = 131 | sinceVersion1
	KindJobRestored  = 132 | sinceVersion1
	KindLastJobIDSet = 133 | sinceVersion1
)

func (k Kind) getTag() byte           { return byte(k) }
func (k Kind) getMinimumVersion() int { return int(k >> 8) }

// GetRecordVersion returns the version that every member can apply. It never decreases.
func (l *Log) GetRecordVersion() int { return l.version }

// RaiseRecordVersion enables the records of version. The caller has verified that every member can apply them.
func (l *Log) RaiseRecordVersion(version int) {
	if version > l.version {
		l.version = version // first, because VersionRaised itself requires version 2
		l.AppendAndApply(l, &VersionRaised{version})
	}
}

// RequireVersion returns an error that names feature if the group is below version, as during a rolling upgrade.
func (l *Log) RequireVersion(version int, feature string) error {
	if l.version >= version {
		return nil
	}
	return fmt.Errorf("%s requires record version %d, but the group is at version %d: upgrade every manager in `corona member list`",
		feature, version, l.version)
}

type VersionRaised struct{ Version int }

func (*VersionRaised) Kind() Kind     { return KindVersionRaised }
func (r *VersionRaised) Apply(l *Log) { l.version = max(r.Version, 1) }

func (r *VersionRaised) CodeFields(c *Codec, _ *Log) {
	c.CodeInt(&r.Version)
	if r.Version > Version {
		c.Failf("record version %d is newer than this binary's %d: upgrade corona", r.Version, Version)
	}
}
