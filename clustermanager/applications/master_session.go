// Package applications holds the state of container API sessions: asks, containers, unread events and master attempts.
// It does no I/O.
package applications

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"corona/model"
)

const (
	maxEndedContainers   = 1000
	maxEventsPerResponse = 10_000
	maxRequestID         = math.MaxInt32 / 10 * 9 // higher IDs are reserved for master attempts
)

// MasterSession is the container API state of one session. It is stored as JSON.
type MasterSession struct {
	Attempt  int32        `json:"attempt"`
	Progress float64      `json:"progress,omitempty"`
	App      *Application `json:"app,omitempty"` // nil if the master is unmanaged

	// Each ask expands to consecutive request IDs, which are also the IDs of its grants.
	LastRequestID  int32     `json:"last_request"`
	AskIDs         IDSet     `json:"asked,omitempty"`
	OpenAsks       []OpenAsk `json:"open,omitempty"`   // sorted by FirstRequestID
	ClosedAskCount int       `json:"closed,omitempty"` // elements of OpenAsks whose RemainingCount is 0

	LiveContainers  map[int32]Container `json:"live"`            // by grant
	EndedContainers []Container         `json:"ended,omitempty"` // the last maxEndedContainers, oldest first

	UnreadEvents    EventBatch `json:"unread"`
	LastResponse    EventBatch `json:"last"` // the events returned with ResponseID
	ResponseID      int32      `json:"response_id"`
	NodeLogPosition int64      `json:"nodes_seen"` // a position in the NodeLog
}

// OpenAsk is an ask that may still be granted.
type OpenAsk struct {
	ID             int32 `json:"id"`
	FirstRequestID int32 `json:"first"`
	Count          int32 `json:"count"`
	RemainingCount int32 `json:"left"`
}

// EventBatch holds the events of one allocate response. Its slices are immutable once returned.
type EventBatch struct {
	Grants      []Grant      `json:"grants,omitempty"`
	Revocations []Revocation `json:"revocations,omitempty"`
	Ended       []Container  `json:"ended,omitempty"`
	NodeChanges []NodeChange `json:"node_changes,omitempty"`
}

func (b EventBatch) Len() int {
	return len(b.Grants) + len(b.Revocations) + len(b.Ended) + len(b.NodeChanges)
}

// Grant is an allocation of resources for one container.
type Grant struct {
	ID   int32               `json:"id"`
	Ask  int32               `json:"ask"`
	Node *model.NodeIdentity `json:"node"`
	Rack string              `json:"rack,omitempty"`
	Size model.Resources     `json:"size"`
}

// RevocationCause is the reason for a revocation. The values are stored, and match the IDL.
type RevocationCause uint8

const (
	CausePreempted RevocationCause = iota + 1
	CauseNodeLost
	CauseExpired
)

type Revocation struct {
	Grant        int32           `json:"grant"`
	Cause        RevocationCause `json:"cause"`
	Text         string          `json:"text"`
	HadContainer bool            `json:"had_container,omitempty"`
}

// Container describes a container to its master. Exit is set once it has ended.
type Container struct {
	model.ContainerStatus
	Exit *model.ExitStatus `json:"exit,omitempty"`
}

// FormatContainerName returns "label.grant". An empty label defaults to "container".
func FormatContainerName(label string, grant int32) string {
	return fmt.Sprint(cmp.Or(label, "container"), ".", grant)
}

// FilterNewRequests returns the asks whose IDs are new, or an error if they would exceed a session limit.
func (s *MasterSession) FilterNewRequests(asks []Ask) ([]Ask, error) {
	newAsks, count := make([]Ask, 0, len(asks)), int64(0)
	var newIDs IDSet
	for _, ask := range asks {
		if !s.AskIDs.Has(ask.ID) && !newIDs.Has(ask.ID) {
			newAsks, count = append(newAsks, ask), count+int64(ask.Count)
			newIDs.Add(ask.ID)
			if len(s.AskIDs)+len(newIDs) > maxAskIntervals {
				return nil, fmt.Errorf("the ids of the session's asks have more than %d gaps: use consecutive ids", maxAskIntervals)
			}
		}
	}
	switch {
	case len(newAsks) == 0:
	case int64(s.LastRequestID)+count > maxRequestID:
		return nil, fmt.Errorf("the session has requested %d grants, and %d more would exceed the limit of %d", s.LastRequestID, count, maxRequestID)
	case s.UnreadEvents.Len() > maxUnreadEvents:
		return nil, fmt.Errorf("session has %d unread events, limit is %d: call allocate before sending new asks", s.UnreadEvents.Len(), maxUnreadEvents)
	}
	return newAsks, nil
}

// AddOpenAsk records an ask, and assigns it the next count request IDs.
func (s *MasterSession) AddOpenAsk(id, count int32) {
	s.AskIDs.Add(id)
	s.OpenAsks = append(s.OpenAsks, OpenAsk{id, s.LastRequestID + 1, count, count})
	s.LastRequestID += count
}

// RemoveOpenAsks deletes the asks that are fully granted, or for which isCancelled returns true.
func (s *MasterSession) RemoveOpenAsks(isCancelled func(OpenAsk) bool) {
	s.OpenAsks, s.ClosedAskCount = slices.DeleteFunc(s.OpenAsks, func(ask OpenAsk) bool { return ask.RemainingCount == 0 || isCancelled(ask) }), 0
}

// RecordGrant sets grant.Ask, appends grant to UnreadEvents, and decrements the ask's RemainingCount.
func (s *MasterSession) RecordGrant(grant Grant) {
	nextIndex, _ := slices.BinarySearchFunc(s.OpenAsks, grant.ID+1, func(ask OpenAsk, id int32) int { return cmp.Compare(ask.FirstRequestID, id) })
	ask := &s.OpenAsks[nextIndex-1]
	grant.Ask = ask.ID
	if s.UnreadEvents.Grants == nil { // consecutive responses usually have similar sizes
		s.UnreadEvents.Grants = make([]Grant, 0, len(s.LastResponse.Grants))
	}
	s.UnreadEvents.Grants = append(s.UnreadEvents.Grants, grant)
	ask.RemainingCount--
	if ask.RemainingCount == 0 {
		s.ClosedAskCount++
		if s.ClosedAskCount > len(s.OpenAsks)/2 {
			s.RemoveOpenAsks(func(OpenAsk) bool { return false })
		}
	}
}

// RecordRevocation sets revocation.HadContainer and appends it to UnreadEvents.
func (s *MasterSession) RecordRevocation(revocation Revocation) {
	_, revocation.HadContainer = s.LiveContainers[revocation.Grant]
	s.UnreadEvents.Revocations = append(s.UnreadEvents.Revocations, revocation)
}

// RecordContainerEnd moves a container from LiveContainers to EndedContainers, and appends it to UnreadEvents.
func (s *MasterSession) RecordContainerEnd(end *model.ContainerEnd) {
	container, isLive := s.LiveContainers[end.Grant]
	if !isLive {
		return // the master container of an earlier attempt
	}
	delete(s.LiveContainers, end.Grant)
	container.State, container.Exit = model.ContainerEnded, new(end.Exit)
	s.UnreadEvents.Ended = append(s.UnreadEvents.Ended, container)
	s.EndedContainers = append(s.EndedContainers[max(0, len(s.EndedContainers)+1-maxEndedContainers):], container)
}

// FindContainer returns the live or recently ended container on grant.
func (s *MasterSession) FindContainer(grant int32) (Container, bool) {
	if container, isLive := s.LiveContainers[grant]; isLive {
		return container, true
	}
	for _, ended := range [...][]Container{s.EndedContainers, s.UnreadEvents.Ended} {
		if i := slices.IndexFunc(ended, func(container Container) bool { return container.Grant == grant }); i >= 0 {
			return ended[i], true
		}
	}
	return Container{}, false
}

// AdvanceResponse moves up to maxEventsPerResponse unread events to LastResponse, and increments ResponseID. Grants
// move first, so that no event about a grant precedes the grant.
func (s *MasterSession) AdvanceResponse(changes []NodeChange) {
	unread, remaining := &s.UnreadEvents, maxEventsPerResponse
	s.LastResponse = EventBatch{popPrefix(&unread.Grants, &remaining), popPrefix(&unread.Revocations, &remaining), popPrefix(&unread.Ended, &remaining), changes}
	s.ResponseID = IncrementResponseID(s.ResponseID)
}

func IncrementResponseID(id int32) int32 { return id%math.MaxInt32 + 1 }

func popPrefix[T any](events *[]T, remaining *int) []T {
	count := min(len(*events), *remaining)
	prefix := (*events)[:count:count]
	*events, *remaining = (*events)[count:], *remaining-count
	if len(*events) == 0 {
		*events = nil
	}
	return prefix
}

// IDSet is a set of IDs, stored as sorted, non-adjacent, closed intervals.
type IDSet [][2]int32

func (s IDSet) findInterval(id int32) (int, bool) {
	i, _ := slices.BinarySearchFunc(s, id, func(interval [2]int32, id int32) int { return cmp.Compare(interval[1], id) })
	return i, i < len(s) && s[i][0] <= id
}

func (s IDSet) Has(id int32) bool {
	_, found := s.findInterval(id)
	return found
}

// Add inserts id, which must not be negative.
func (s *IDSet) Add(id int32) {
	startIndex, found := s.findInterval(id)
	if found {
		return
	}
	interval, endIndex := [2]int32{id, id}, startIndex
	if endIndex < len(*s) && (*s)[endIndex][0]-1 == id {
		interval[1], endIndex = (*s)[endIndex][1], endIndex+1
	}
	if startIndex > 0 && (*s)[startIndex-1][1] == id-1 {
		startIndex--
		interval[0] = (*s)[startIndex][0]
	}
	*s = slices.Replace(*s, startIndex, endIndex, interval)
}
