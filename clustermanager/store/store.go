package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"

	"corona/clustermanager/store/disklog"
	"corona/internal/atomicfile"
	"corona/internal/retry"
)

const (
	defaultSnapshotBytes = 16 << 20
	segmentsPerSnapshot  = 4
	snapshotRetryDelay   = time.Second
	idKey                = "ID"
	infiniteTimeout      = 1000 * time.Hour
)

type Options struct {
	Dir string // the data directory; created if missing
	Log zerolog.Logger
	// SnapshotBytes is the minimum number of log bytes between two snapshots. Zero means 16 MiB.
	SnapshotBytes int64
	Group         *GroupOptions // nil for a standalone server

	beforeWrite  func() error
	segmentBytes int
}

// Store applies a durable log to a Replica.
type Store struct {
	log       zerolog.Logger
	directory *dataDirectory
	disk      *disklog.Log
	snapshots *snapshotStore
	fsm       *fsm
	raft      *raft.Raft
	id        raft.ServerID
	transport *transport // nil for a standalone server

	term              atomic.Pointer[term]
	leadershipChanged chan struct{}
	recheckLeadership chan struct{} // signals monitorLeadership
	isTransferring    atomic.Bool
	membershipMutex   sync.Mutex // serializes configuration changes and leadership transfers
	failed            chan error
	hasFailed         atomic.Bool
	ctx               context.Context // cancelled by Close
	cancel            context.CancelFunc
	workers           sync.WaitGroup
	closeOnce         func() error
}

// Open locks the data directory and loads replica. A standalone server is the leader when Open returns.
func Open(options Options, replica Replica) (*Store, error) {
	s := &Store{
		log:               options.Log,
		leadershipChanged: make(chan struct{}, 1),
		recheckLeadership: make(chan struct{}, 1),
		failed:            make(chan error, 1),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.closeOnce = sync.OnceValue(s.shutDown)
	err := s.openFiles(options)
	if err == nil {
		err = s.recoverAndStart(replica, options.Group)
	}
	if err != nil {
		_ = s.Close()
		return nil, addRecoveryHint(err)
	}
	return s, nil
}

// openFiles modifies no existing data directory.
func (s *Store) openFiles(options Options) (err error) {
	if s.directory, err = lockDataDirectory(options.Dir, (*dataDirectory).checkFormat); err != nil {
		return err
	}
	snapshotBytes := cmp.Or(options.SnapshotBytes, defaultSnapshotBytes)
	s.disk, err = s.directory.openLog(disklog.Options{
		SegmentBytes: cmp.Or(options.segmentBytes, int(snapshotBytes/segmentsPerSnapshot)),
		Log:          s.log,
		BeforeWrite:  options.beforeWrite,
		OnFailure: func(err error) {
			s.reportFailure(fmt.Errorf("cannot write to the data directory %s, so no further request is acknowledged: %w. "+
				"Free space or repair the disk, then restart the manager; no acknowledged data is lost", options.Dir, err))
		},
	})
	if err != nil {
		return err
	}
	s.snapshots, err = openSnapshotStore(s.directory.getStoreDir(), s.disk, snapshotBytes, newRaftLogger(s.log))
	return err
}

// recoverFiles removes incomplete writes and upgrades the format. It runs only after every check has passed.
func (s *Store) recoverFiles(snapshot raft.SnapshotMeta) error {
	if err := s.disk.Recover(); err != nil {
		return err
	}
	if err := s.snapshots.recoverFiles(); err != nil {
		return err
	}
	// The process crashed after installing a snapshot and before deleting the old log.
	if last, _ := s.disk.LastIndex(); last < snapshot.Index {
		if err := s.disk.DeleteRange(0, last); err != nil {
			return err
		}
	}
	for _, name := range []string{formatFile, pendingFormatFile} {
		if err := atomicfile.RemoveTemporaryFiles(filepath.Join(s.directory.path, name)); err != nil {
			return err
		}
	}
	if err := s.loadID(); err != nil {
		return err
	}
	return s.directory.commitFormat()
}

// loadID generates a new Raft ID for an empty data directory, so that a wiped member is not mistaken for the old voter.
func (s *Store) loadID() error {
	key := []byte(idKey)
	id, err := s.disk.Get(key)
	if err == nil && id == nil {
		id = []byte(rand.Text())
		err = s.disk.Set(key, id)
	}
	s.id = raft.ServerID(id)
	return err
}

func (s *Store) recoverAndStart(replica Replica, group *GroupOptions) error {
	snapshot, err := s.snapshots.getLatest()
	if err != nil {
		return err
	}
	last, _ := s.disk.LastIndex()
	isEmpty := last == 0 && snapshot.Index == 0
	if term, _ := s.disk.Term(); isEmpty && term > 0 && group == nil {
		return &disklog.CorruptionError{Path: s.directory.getLogDir(), Detail: "its entries are missing"}
	}
	s.fsm = &fsm{
		replica: replica, log: s.disk, logDir: s.directory.getLogDir(), snapshots: s.snapshots,
		onFailure: s.reportFailure, onTermChange: s.publishTerm,
	}
	if err := s.fsm.loadSnapshot(snapshot); err != nil {
		return err
	}
	if err := s.recoverFiles(snapshot); err != nil {
		return err
	}
	if group != nil {
		return s.startMember(group)
	}
	return s.startStandalone(isEmpty)
}

func (s *Store) newRaftConfig() *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID = s.id
	config.Logger = newRaftLogger(s.log)
	config.NoLegacyTelemetry = true
	config.MaxAppendEntries, config.BatchApplyCh = raftQueueCapacity, true
	config.SnapshotInterval, config.TrailingLogs = infiniteTimeout, 0 // see snapshotStore.takeSnapshot
	config.NoSnapshotRestoreOnStart = true
	config.ShutdownOnRemove = false
	return config
}

func (s *Store) startRaft(config *raft.Config, transport raft.Transport) (err error) {
	if s.raft, err = raft.NewRaft(config, s.fsm, s.disk, s.disk, s.snapshots, transport); err != nil {
		return err
	}
	s.workers.Go(s.monitorLeadership)
	s.workers.Go(s.runSnapshotLoop)
	return nil
}

// startStandalone runs a single-voter Raft group, which needs no timers and no listener.
func (s *Store) startStandalone(isEmpty bool) error {
	config := s.newRaftConfig()
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = 2*infiniteTimeout, 2*infiniteTimeout, infiniteTimeout
	address, transport := raft.NewInmemTransport(standaloneAddress)
	if isEmpty {
		// The first election saves the Raft term instead, so that the store is still empty after a crash here.
		members := raft.Configuration{Servers: []raft.Server{{ID: s.id, Address: address}}}
		if err := raft.BootstrapCluster(config, s.disk, raft.NewInmemStore(), s.snapshots, transport, members); err != nil {
			return err
		}
	}
	if err := s.startRaft(config, transport); err != nil {
		return err
	}
	if members := s.ListMembers(); len(members) != 1 || members[0].ID != s.ID() {
		return fmt.Errorf("the data directory %s belongs to a member of a group: start it with --name, --peers and --secret-file", s.directory.path)
	}
	// Raft starts an election immediately when HeartbeatTimeout is lowered.
	reloadable := s.raft.ReloadableConfig()
	reloadable.HeartbeatTimeout = infiniteTimeout
	if err := s.raft.ReloadConfig(reloadable); err != nil {
		return err
	}
	select {
	case <-s.leadershipChanged:
		return nil
	case err := <-s.failed:
		return err
	}
}

func (s *Store) runSnapshotLoop() {
	for {
		select {
		case <-s.snapshots.dueSignal:
		case <-s.ctx.Done():
			return
		}
		if !s.snapshots.isDue() {
			continue
		}
		if err := s.TakeSnapshot(); err != nil && s.ctx.Err() == nil {
			s.log.Warn().Err(err).Msg("snapshot failed; the log grows until one succeeds")
			_ = retry.Sleep(s.ctx, snapshotRetryDelay)
		}
	}
}

// TakeSnapshot writes a snapshot of all committed entries, and compacts the log.
func (s *Store) TakeSnapshot() error { return s.snapshots.takeSnapshot(s.raft, s.transport == nil) }

// FatalErrors receives the first fatal error, after which no entry commits. The server should exit with it.
func (s *Store) FatalErrors() <-chan error { return s.failed }

func (s *Store) reportFailure(err error) {
	if !s.hasFailed.Swap(true) {
		s.failed <- addRecoveryHint(err)
		signalChannel(s.recheckLeadership)
	}
}

// Close ends the term and unlocks the data directory. The replica receives no calls afterwards.
func (s *Store) Close() error { return s.closeOnce() }

func (s *Store) shutDown() error {
	s.cancel()
	var errs []error
	if s.raft != nil {
		s.fsm.stopReplica()
	}
	if s.transport != nil {
		errs = append(errs, s.transport.Close()) // first, because Shutdown waits for outbound RPCs
	}
	if s.raft != nil {
		errs = append(errs, s.raft.Shutdown().Error())
	}
	s.workers.Wait()
	if s.disk != nil {
		if err := s.disk.Close(); !s.hasFailed.Load() {
			errs = append(errs, err)
		}
	}
	if s.directory != nil {
		errs = append(errs, s.directory.close())
	}
	return errors.Join(errs...)
}

// newRaftLogger logs all of Raft's messages at debug level, because it emits many warnings a second while a member is
// unreachable. The store logs operator-relevant events itself.
func newRaftLogger(log zerolog.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	logger.RegisterSink(&debugSink{log})
	return logger
}

type debugSink struct{ log zerolog.Logger }

func (s *debugSink) Accept(_ string, _ hclog.Level, message string, pairs ...any) {
	event := s.log.Debug()
	for i := 0; event.Enabled() && i+1 < len(pairs); i += 2 {
		event.Str(fmt.Sprint(pairs[i]), fmt.Sprint(pairs[i+1]))
	}
	event.Msg("raft: " + message)
}
