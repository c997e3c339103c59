package outputrelay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"corona/model"
)

const (
	maxPageBytes    = 2 << 20
	minBytesPerNode = 4 << 10
	agentTimeout    = 5 * time.Second
	// slowReadThreshold is the maximum time for which a pending read delays the output of other nodes.
	slowReadThreshold = 100 * time.Millisecond
)

// outputCursor stores the read position on each node, keyed by node name.
type outputCursor map[string]nodeCursor

type nodeCursor struct {
	// Version is Location.Version at the last read that reached EOF. The node is skipped while they are equal.
	Version  int64           `json:"v,omitempty"`
	Position json.RawMessage `json:"p,omitempty"`
	// PendingReadID identifies a read from Position that was still in flight when the previous page was returned.
	PendingReadID int64 `json:"r,omitempty"`
}

// Location identifies a node that stores output of a session.
type Location struct {
	NodeName string
	Version  int64  // changes whenever the node has new output
	Instance string // the agent's instance ID; empty if the node is unreachable
	IndexID  string // empty if unknown
}

// ListLocationsFunc returns the nodes to read, and a channel that is closed when it must be called again.
type ListLocationsFunc func() (locations []Location, invalidated <-chan struct{}, err error)

type pageReader struct {
	relay     *Relay
	query     model.OutputQuery
	cursor    outputCursor
	newOutput <-chan struct{}
}

// ReadOutput returns the page after query.Cursor. If there is no new output, it waits for up to query.Wait.
func (r *Relay) ReadOutput(ctx context.Context, query model.OutputQuery, listLocations ListLocationsFunc) (page model.OutputPage, err error) {
	newOutput, unsubscribe := r.outputWaiters.addWaiter(query.Session)
	defer unsubscribe()
	reader := pageReader{relay: r, query: query, cursor: outputCursor{}, newOutput: newOutput}
	if len(query.Cursor) > 0 && (json.Unmarshal(query.Cursor, &reader.cursor) != nil || reader.cursor == nil) {
		return page, model.ErrInvalidCursor
	}
	waitCtx, cancel := context.WithTimeout(ctx, min(query.Wait, model.MaxOutputWait))
	defer cancel()
	for {
		locations, invalidated, err := listLocations()
		if err != nil {
			return model.OutputPage{}, err
		}
		if page, err = reader.readPage(ctx, locations); err != nil {
			return page, err
		}
		if len(page.Chunks)+len(page.RemovedNodes) == 0 && !page.HasMore {
			select {
			case <-newOutput:
				continue
			case <-invalidated:
				continue
			case <-waitCtx.Done():
			}
		}
		page.Cursor, err = json.Marshal(reader.cursor)
		return page, err
	}
}

// readPage reads from the locations that have new output, and advances r.cursor.
func (r *pageReader) readPage(ctx context.Context, locations []Location) (page model.OutputPage, err error) {
	locations = slices.DeleteFunc(locations, func(l Location) bool { return r.cursor[l.NodeName].Version == l.Version })
	reads := make([]*relayedRead, len(locations))
	bytesPerNode := int32(max(maxPageBytes/max(len(locations), 1), minBytesPerNode))
	for i, location := range locations {
		if location.Instance != "" {
			read := model.OutputReadRequest{ID: r.cursor[location.NodeName].PendingReadID, Query: r.query, MaxBytes: bytesPerNode, IndexID: location.IndexID}
			read.Query.Cursor = r.cursor[location.NodeName].Position
			reads[i] = r.relay.startRead(model.AgentIdentity{Name: location.NodeName, Instance: location.Instance}, read, location.Version)
		}
	}
	if page.HasMore, err = r.waitForReads(ctx, reads); err != nil {
		return page, err
	}
	for i, location := range locations {
		if err := r.collectRead(location, reads[i], &page); err != nil {
			return page, fmt.Errorf("node %s: %w", location.NodeName, err)
		}
	}
	return page, nil
}

// waitForReads returns when every read has completed, or when slow reads would delay output from other nodes. It
// reports whether it consumed a notification from r.newOutput.
func (r *pageReader) waitForReads(ctx context.Context, reads []*relayedRead) (hasNewOutput bool, err error) {
	reads = slices.DeleteFunc(slices.Clone(reads), func(read *relayedRead) bool { return read == nil })
	completed := make(chan *relayedRead, len(reads))
	for _, read := range reads {
		read.waitUntilSlow()
		defer context.AfterFunc(read.done, func() { completed <- read })()
	}
	if !slices.ContainsFunc(reads, (*relayedRead).isPending) {
		return false, nil
	}
	for range reads {
		select {
		case read := <-completed:
			if len(read.page.Chunks) > 0 || read.page.HasMore {
				return false, nil
			}
		case <-r.newOutput:
			return true, nil
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
	return false, nil
}

// collectRead adds the result of read, which is nil for a node without an agent, to page and to the cursor.
func (r *pageReader) collectRead(location Location, read *relayedRead, page *model.OutputPage) error {
	next := nodeCursor{Position: r.cursor[location.NodeName].Position}
	switch {
	case read != nil && read.isPending():
		next.PendingReadID, page.HasMore = read.ID, true
	case read == nil || errors.Is(read.err, context.DeadlineExceeded):
		page.UnreachableNodes = append(page.UnreachableNodes, location.NodeName)
	case read.err != nil:
		return read.err
	default:
		next.Position = read.page.Cursor
		if !read.page.HasMore {
			next.Version = read.version
		}
		page.Chunks = append(page.Chunks, read.page.Chunks...)
		page.HasMore = page.HasMore || next.Version != location.Version
		if len(read.page.RemovedNodes) > 0 {
			page.RemovedNodes = append(page.RemovedNodes, location.NodeName)
		}
	}
	if read != nil && next.PendingReadID == 0 {
		r.relay.removeRead(read)
	}
	r.cursor[location.NodeName] = next
	return nil
}
