package applications

import "slices"

// maxNodeChanges limits the changes retained for a session that does not read its events.
const maxNodeChanges = 100_000

// NodeChange is the event for an agent that became schedulable or unschedulable.
type NodeChange struct {
	Node        string `json:"node"`
	Host        string `json:"host"`
	Schedulable bool   `json:"usable,omitempty"`
	AdminOnly   bool   `json:"admin_only,omitempty"`
}

// NodeLog is the log of node changes. All master sessions share it, so the cost of a change is independent of the
// session count. It is stored as JSON.
type NodeLog struct {
	SchedulableNodes map[string]NodeChange `json:"usable,omitempty"`
	AdminOnlyCount   int                   `json:"admin_only,omitempty"` // elements of SchedulableNodes with AdminOnly set
	Changes          []NodeChange          `json:"changes,omitempty"`    // the retained suffix of the log
	Position         int64                 `json:"position"`             // total number of changes ever added
}

// Add appends changes, and drops those up to readPosition, which every session has read.
func (l *NodeLog) Add(changes []NodeChange, readPosition int64) {
	if l.SchedulableNodes == nil {
		l.SchedulableNodes = map[string]NodeChange{}
	}
	for _, change := range changes {
		if l.SchedulableNodes[change.Node].AdminOnly {
			l.AdminOnlyCount--
		}
		delete(l.SchedulableNodes, change.Node)
		if change.Schedulable {
			l.SchedulableNodes[change.Node] = change
			if change.AdminOnly {
				l.AdminOnlyCount++
			}
		}
	}
	l.Changes = slices.Concat(l.getChangesAfter(max(readPosition, l.Position-maxNodeChanges)), changes)
	l.Position += int64(len(changes))
}

func (l *NodeLog) getChangesAfter(position int64) []NodeChange {
	return l.Changes[max(0, int64(len(l.Changes))-(l.Position-position)):]
}

// ListChangesSince returns the changes after position. It omits admin-only nodes unless isAdmin is true.
func (l *NodeLog) ListChangesSince(position int64, isAdmin bool) []NodeChange {
	changes := l.getChangesAfter(position)
	if isHidden := func(change NodeChange) bool { return change.AdminOnly && !isAdmin }; slices.ContainsFunc(changes, isHidden) {
		return slices.DeleteFunc(slices.Clone(changes), isHidden)
	}
	return changes
}

// CountNodes returns the number of schedulable agents. It omits admin-only nodes unless isAdmin is true.
func (l *NodeLog) CountNodes(isAdmin bool) int {
	if isAdmin {
		return len(l.SchedulableNodes)
	}
	return len(l.SchedulableNodes) - l.AdminOnlyCount
}
