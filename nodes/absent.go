package nodes

import (
	"container/list"
	"regexp"

	"corona/model"
)

// AbsentNode describes a node that is not registered, and is lost, drained or both. A stored value is immutable.
type AbsentNode struct {
	model.NodeIdentity
	Rack            string
	Agent           bool
	JoinedAt        int64 // zero if it was drained while unregistered
	LastHeartbeatAt int64
	LostAt          int64 // expiry time; zero if it is not lost
	Draining        bool
}

var hadoopTrackerNamePattern = regexp.MustCompile(`^(tracker_[^:]+:[^/]*/.+):\d+$`)

// GetStableName returns the part of a node's name that survives a restart. Hadoop ends a task tracker's name with
// an ephemeral port, as in tracker_host:localhost/127.0.0.1:40123.
func GetStableName(name string) string {
	if match := hadoopTrackerNamePattern.FindStringSubmatch(name); match != nil {
		return match[1]
	}
	return name
}

// AbsentTable stores absent nodes by stable name.
type AbsentTable struct {
	entries      map[string]absentEntry
	lostNodes    list.List // of *AbsentNode, in order of expiry
	drainedCount int
}

type absentEntry struct {
	node        *AbsentNode
	lostElement *list.Element
}

// Find returns the absent node with the same stable name as name, or nil.
func (t *AbsentTable) Find(name string) *AbsentNode { return t.entries[GetStableName(name)].node }

// Put adds or replaces a node. A node that is neither lost nor draining is deleted.
func (t *AbsentTable) Put(node AbsentNode) {
	key := GetStableName(node.Name)
	entry := t.entries[key]
	if entry.node != nil && entry.node.Draining {
		t.drainedCount--
	}
	if node.Draining {
		t.drainedCount++
	}
	if entry.lostElement != nil && entry.node.LostAt != node.LostAt {
		t.lostNodes.Remove(entry.lostElement)
		entry.lostElement = nil
	}
	entry.node = &node
	if entry.lostElement != nil {
		entry.lostElement.Value = entry.node
	} else if node.LostAt != 0 {
		entry.lostElement = t.lostNodes.PushBack(entry.node)
	}
	if node.LostAt == 0 && !node.Draining {
		delete(t.entries, key)
		return
	}
	if t.entries == nil {
		t.entries = map[string]absentEntry{}
	}
	t.entries[key] = entry
}

// List returns the nodes in unspecified order. Any goroutine may read the result.
func (t *AbsentTable) List() []*AbsentNode {
	absentNodes := make([]*AbsentNode, 0, len(t.entries))
	for _, entry := range t.entries {
		absentNodes = append(absentNodes, entry.node)
	}
	return absentNodes
}

// GetOldestLost returns the lost node that expired first, or nil.
func (t *AbsentTable) GetOldestLost() *AbsentNode {
	if front := t.lostNodes.Front(); front != nil {
		return front.Value.(*AbsentNode)
	}
	return nil
}

func (t *AbsentTable) CountLost() int { return t.lostNodes.Len() }

func (t *AbsentTable) CountDrained() int { return t.drainedCount }
