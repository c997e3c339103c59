package model

import (
	"errors"
	"time"
)

// OutputStream is a bit mask of output kinds.
type OutputStream uint8

// The values match the IDL.
const (
	StreamStdout OutputStream = 1 << iota
	StreamStderr
	StreamOutputFile // a file that ContainerSpec.Outputs matched
)

// MaxOutputWait limits OutputQuery.Wait and JobOutputQuery.Wait.
const MaxOutputWait = 30 * time.Second

// OutputQuery requests the next page of output from a session's running and ended containers.
type OutputQuery struct {
	Session string
	// Name selects one container, and Prefix the containers whose names start with it. Both empty selects all.
	Name, Prefix string
	Streams      OutputStream
	// TailBytes, if positive, starts each log that many bytes before its end.
	TailBytes int64
	// Cursor is empty in the first query, then the previous OutputPage.Cursor. It stays valid across manager and agent
	// restarts.
	Cursor []byte
	// Wait is the long-poll timeout if there is no new output.
	Wait time.Duration
}

// OutputPage is the size-limited response to an OutputQuery.
type OutputPage struct {
	Chunks []OutputChunk
	Cursor []byte
	// HasMore is true if the next page is available. If it is false for a query sent after a container's end event, that
	// container's output is complete.
	HasMore bool
	// UnreachableNodes lists the nodes that store output but did not respond. The next query retries them.
	UnreachableNodes []string
	// RemovedNodes lists the nodes whose output index for the session was deleted or recreated, so that an unknown part of
	// the output is missing. Each appears in at least one page.
	RemovedNodes []string
}

// OutputChunk is a byte range of one stream of one container. A stream's chunks are ordered, and may split lines.
type OutputChunk struct {
	Container    string // its name within the session
	Stream       OutputStream
	Path         string // for StreamOutputFile; relative to the container directory
	Executable   bool   // for StreamOutputFile
	Offset       int64
	SkippedBytes int64 // bytes just before Offset that the node does not have
	SkipCause    SkipCause
	Data         []byte
	IsLast       bool // the stream is complete; Data may be empty
}

// SkipCause is the reason why the bytes in OutputChunk.Skipped are missing. The values match the IDL.
type SkipCause uint8

const (
	SkippedByLogSizeLimit SkipCause = iota // the log exceeded the agent's --log-size
	SkippedByRemoval                       // evicted, never written, or missing from the node's disk
)

// ErrInvalidCursor is returned for a malformed OutputQuery.Cursor.
var ErrInvalidCursor = errors.New("the cursor is not one that a page gave")

// JobOutputQuery requests the next page of output from a job's tasks.
type JobOutputQuery struct {
	// Group, Index and Attempt filter the output. Group is optional if the job has only one.
	Group   string
	Index   *int
	Attempt int // zero means all

	Streams   OutputStream // for StreamOutputFile, only each task's latest attempt is read
	TailBytes int64
	Cursor    []byte
	Wait      time.Duration // long-poll timeout for new output or the job's end
}

// JobOutputPage is the response to a JobOutputQuery. ParseContainerName maps each chunk to its task attempt.
type JobOutputPage struct {
	OutputPage
	// Job is the summary from before the page was read. If its State is terminal, a page without More or Unreachable is
	// the last.
	Job JobSummary
}
