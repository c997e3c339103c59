// Package idlconv converts between model types and generated Thrift types. ToX returns the Thrift form of model.X, and
// FromX is its inverse. FromX accepts nil and does not validate, unless its comment says otherwise.
package idlconv

import (
	"cmp"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"corona/gen-go/common"
	"corona/model"
)

// MapSlice applies convert to each item. It returns nil for an empty slice.
func MapSlice[A, B any](items []A, convert func(A) B) []B {
	if len(items) == 0 {
		return nil
	}
	converted := make([]B, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func defaultIfNil[T any](idl *T) *T {
	if idl == nil {
		return new(T)
	}
	return idl
}

// ClampToInt32 saturates n, so that validation rejects an out-of-range value instead of accepting a wrapped one.
func ClampToInt32(n int) int32 { return int32(min(max(n, math.MinInt32), math.MaxInt32)) }

// ToDuration returns count*unit, saturating on overflow.
func ToDuration(count int64, unit time.Duration) time.Duration {
	maxCount := math.MaxInt64 / int64(unit)
	return time.Duration(min(max(count, -maxCount), maxCount)) * unit
}

func ToResources(r model.Resources) *common.Resources {
	idl := &common.Resources{Cpus: r.CPUs, MemoryMB: r.MemoryMB}
	if len(r.Named) > 0 {
		idl.Named = make(map[string]int64, len(r.Named))
		for _, c := range r.Named {
			idl.Named[c.Name] = c.Amount
		}
	}
	return idl
}

func FromResources(idl *common.Resources) model.Resources {
	if idl == nil {
		return model.Resources{}
	}
	return model.Resources{CPUs: idl.Cpus, MemoryMB: idl.MemoryMB, Named: model.NewNamedResources(idl.Named)}
}

// ToLaunchSpec omits s.User and s.Admin.
func ToLaunchSpec(s *model.ContainerSpec) *common.LaunchSpec {
	return &common.LaunchSpec{
		Argv: s.Argv, Env: s.Env, Files: MapSlice(s.Files, ToFile), Cwd: s.Cwd,
		TimeoutMs: roundUpToMilliseconds(s.Timeout), GraceMs: roundUpToMilliseconds(s.Grace), Outputs: s.Outputs, Ports: s.Ports,
	}
}

// roundUpToMilliseconds prevents a sub-millisecond duration from becoming 0, which means unset.
func roundUpToMilliseconds(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}

// FromLaunchSpec sets the owner to user and admin, which must come from the caller's token.
func FromLaunchSpec(idl *common.LaunchSpec, user string, admin bool) *model.ContainerSpec {
	idl = defaultIfNil(idl)
	return &model.ContainerSpec{
		Argv: idl.Argv, Env: idl.Env, Files: MapSlice(idl.Files, FromFile), Cwd: idl.Cwd,
		Timeout: ToDuration(idl.TimeoutMs, time.Millisecond), Grace: ToDuration(idl.GraceMs, time.Millisecond),
		Outputs: idl.Outputs, Ports: idl.Ports, User: user, Admin: admin,
	}
}

func ToFile(f model.InputFile) *common.File {
	return &common.File{Path: f.Path, Sha256: f.SHA256, URL: f.URL, Executable: f.Executable, Unpack: f.Unpack}
}

func FromFile(idl *common.File) model.InputFile {
	idl = defaultIfNil(idl)
	return model.InputFile{Path: idl.Path, SHA256: idl.Sha256, URL: idl.URL, Executable: idl.Executable, Unpack: idl.Unpack}
}

func ToExit(e model.ExitStatus) *common.ExitStatus {
	return &common.ExitStatus{
		Reason: common.ExitReason(e.Reason), Code: e.Code, Signal: e.Signal,
		Diagnostics: e.Diagnostics, RunTimeMicros: e.RunTime.Microseconds(),
	}
}

// FromExit maps nil and unknown reasons to model.ExitLost.
func FromExit(idl *common.ExitStatus) model.ExitStatus {
	if idl == nil || !model.ExitReason(idl.Reason).IsValid() {
		return model.ExitStatus{Reason: model.ExitLost, Code: model.ExitCodeUnknown}
	}
	return model.ExitStatus{
		Reason: model.ExitReason(idl.Reason), Code: idl.Code, Signal: idl.Signal,
		Diagnostics: idl.Diagnostics, RunTime: ToDuration(idl.RunTimeMicros, time.Microsecond),
	}
}

func ToOutputQuery(q model.OutputQuery) *common.OutputQuery {
	return &common.OutputQuery{
		Session: q.Session, Name: q.Name, Prefix: q.Prefix, Streams: int32(q.Streams),
		TailBytes: q.TailBytes, Cursor: q.Cursor, WaitMs: q.Wait.Milliseconds(),
	}
}

func FromOutputQuery(idl *common.OutputQuery) model.OutputQuery {
	idl = defaultIfNil(idl)
	return model.OutputQuery{
		Session: idl.Session, Name: idl.Name, Prefix: idl.Prefix, Streams: model.OutputStream(idl.Streams),
		TailBytes: idl.TailBytes, Cursor: idl.Cursor, Wait: ToDuration(idl.WaitMs, time.Millisecond),
	}
}

func ToOutputPage(p model.OutputPage) *common.OutputPage {
	return &common.OutputPage{Chunks: MapSlice(p.Chunks, toChunk), Cursor: p.Cursor, More: p.HasMore, Unreachable: p.UnreachableNodes, Removed: p.RemovedNodes}
}

func FromOutputPage(idl *common.OutputPage) model.OutputPage {
	idl = defaultIfNil(idl)
	return model.OutputPage{Chunks: MapSlice(idl.Chunks, fromChunk), Cursor: idl.Cursor, HasMore: idl.More, UnreachableNodes: idl.Unreachable, RemovedNodes: idl.Removed}
}

func toChunk(chunk model.OutputChunk) *common.Chunk {
	idl := &common.Chunk{
		Container: chunk.Container, Stream: common.Stream(chunk.Stream), Path: chunk.Path, Executable: chunk.Executable,
		Offset: chunk.Offset, Skipped: chunk.SkippedBytes, Data: chunk.Data, IsLast: chunk.IsLast,
	}
	if !utf8.ValidString(chunk.Path) { // Thrift libraries reject a message that contains a non-UTF-8 string
		idl.Path, idl.RawPath = strings.ToValidUTF8(chunk.Path, "\uFFFD"), []byte(chunk.Path)
	}
	if chunk.SkippedBytes > 0 {
		idl.SkipCause = new(common.SkipCause(chunk.SkipCause))
	}
	return idl
}

func fromChunk(idl *common.Chunk) model.OutputChunk {
	return model.OutputChunk{
		Container: idl.Container, Stream: model.OutputStream(idl.Stream), Path: cmp.Or(string(idl.RawPath), idl.Path), Executable: idl.Executable,
		Offset: idl.Offset, SkippedBytes: idl.Skipped, SkipCause: model.SkipCause(idl.GetSkipCause()), Data: idl.Data, IsLast: idl.IsLast,
	}
}
