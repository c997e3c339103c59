// Package record encodes, logs and replays the records of the state machine, and assembles snapshots from them.
package record

import (
	"bytes"
	"fmt"
)

// Record is one mutation of the component S.
type Record[S any] interface {
	Kind() Kind
	// CodeFields encodes or decodes the fields. Decoding also validates the preconditions of Apply. Encoding may
	// run on a snapshot's goroutine, so it must not read state.
	CodeFields(c *Codec, state S)
	Apply(state S)
}

// Mutator is a Record that modifies an item of an IncrementalSection. The Log calls CopyOnWrite on the item before
// Apply. An Apply that modifies further items must call CopyOnWrite for them.
type Mutator interface{ GetTarget() any }

// targetEntryBytes is the size at which an entry is closed after the current command.
const targetEntryBytes = 512 << 10

// Log applies records, and buffers the leader's as entries for the store. Call Init before any other method.
type Log struct {
	// Now is the time of the current command or record, in epoch milliseconds.
	Now int64

	encoder       Codec
	closedEntries [][]byte
	loggedTime    int64 // of the last clockSet record
	needsFlush    bool
	recordCount   uint64
	version       int
	snapshots     []*Snapshot // incomplete
	replayers     [256]replayFunc
}

// replayFunc decodes and applies the record whose tag c has just consumed from encoded.
type replayFunc func(c *Codec, encoded []byte, observe func(DecodedRecord))

// Init registers the records that the Log owns.
func (l *Log) Init() {
	l.version = 1
	l.Register[clockSet](l)
	l.Register[VersionRaised](l)
}

// Register makes ReplayEntry apply records of type T to state.
func (l *Log) Register[T, S any, R interface {
	*T
	Record[S]
}](state S) {
	l.addReplayer(state, func() Record[S] { return R(new(T)) })
}

// RegisterReusable is Register for a frequent kind: every record is decoded into instance, to avoid an allocation.
func (l *Log) RegisterReusable[S any](state S, instance Record[S]) {
	l.addReplayer(state, func() Record[S] { return instance })
}

func (l *Log) addReplayer[S any](state S, newRecord func() Record[S]) {
	tag := newRecord().Kind().getTag()
	if l.replayers[tag] != nil {
		panic(fmt.Sprintf("record kind %d is registered twice", tag))
	}
	l.replayers[tag] = func(c *Codec, encoded []byte, observe func(DecodedRecord)) {
		r := newRecord()
		r.CodeFields(c, state)
		if observe != nil {
			observe(DecodedRecord{encoded[:len(encoded)-len(c.Bytes)], func(c *Codec) { c.WriteRecord(state, r) }})
		}
		if len(l.snapshots) > 0 {
			l.copyTarget(r)
		}
		r.Apply(state)
	}
}

// AppendAndApply logs r and applies it to state. Replies must wait until its entry is durable.
func (l *Log) AppendAndApply[S any](state S, r Record[S]) {
	l.AppendAndApplyLazily(state, r)
	l.needsFlush = true
}

// AppendAndApplyLazily is AppendAndApply for a record that is safe to lose, and so does not require a flush.
func (l *Log) AppendAndApplyLazily[S any](state S, r Record[S]) {
	kind := r.Kind()
	if kind.getMinimumVersion() > l.version {
		panic(fmt.Sprintf("record kind %d requires record version %d, but the group is at version %d", kind.getTag(), kind.getMinimumVersion(), l.version))
	}
	if l.loggedTime != l.Now {
		l.loggedTime = l.Now
		l.encoder.WriteRecord(l, &clockSet{l.Now})
	}
	l.recordCount++
	l.encoder.Bytes = append(l.encoder.Bytes, kind.getTag())
	r.CodeFields(&l.encoder, state)
	if len(l.snapshots) > 0 {
		l.copyTarget(r)
	}
	r.Apply(state)
}

// RecordCount returns the number of records appended so far. Callers compare it to detect a mutation.
func (l *Log) RecordCount() uint64 { return l.recordCount }

// EndCommand marks a command boundary. Entries end only at boundaries, so each command is atomic.
func (l *Log) EndCommand() {
	if len(l.encoder.Bytes) >= targetEntryBytes {
		l.closeEntry()
	}
}

func (l *Log) closeEntry() {
	buffer := l.encoder.Bytes
	if len(buffer) == 0 {
		return
	}
	l.closedEntries, l.encoder.Bytes = append(l.closedEntries, bytes.Clone(buffer)), buffer[:0]
	if cap(buffer) > 4*targetEntryBytes {
		l.encoder.Bytes = nil
	}
}

// HasUnflushedRecords reports whether AppendAndApply was called since the last DrainEntries.
func (l *Log) HasUnflushedRecords() bool { return l.needsFlush }

// DrainEntries returns the entries appended since the last call.
func (l *Log) DrainEntries() [][]byte {
	l.closeEntry()
	entries := l.closedEntries
	l.closedEntries, l.needsFlush = nil, false
	return entries
}

type DecodedRecord struct {
	Bytes  []byte       // as stored, starting with the kind's tag
	Encode func(*Codec) // undefined for kinds that occur only in snapshots
}

// ReplayEntry applies the records of entry. If observe is not nil, it receives each record first: records have no
// length prefix, so this is the only way to split an entry. After an error the state is unusable.
func (l *Log) ReplayEntry(entry []byte, observe func(DecodedRecord)) (err error) {
	decoder := Codec{Bytes: entry, Decoding: true}
	var tag byte
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a record of kind %d cannot be applied: %v", tag, cause)
		}
	}()
	l.Now = l.loggedTime
	for len(decoder.Bytes) > 0 {
		encoded := decoder.Bytes
		tag, decoder.Bytes = encoded[0], encoded[1:]
		if l.replayers[tag] == nil {
			return fmt.Errorf("unknown record of kind %d; was the data written by a later version of corona?", tag)
		}
		l.replayers[tag](&decoder, encoded, observe)
	}
	return nil
}

// clockSet sets Log.Now for the records that follow it.
type clockSet struct{ now int64 }

func (*clockSet) Kind() Kind                    { return KindClockSet }
func (r *clockSet) CodeFields(c *Codec, _ *Log) { c.CodeInt(&r.now) }
func (r *clockSet) Apply(l *Log)                { l.Now, l.loggedTime = r.now, r.now }
