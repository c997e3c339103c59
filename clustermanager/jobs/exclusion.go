package jobs

import (
	"slices"
	"time"

	"corona/model"
)

const (
	// minFailureStreak is the minimum number of consecutive task failures that marks a node as failing.
	minFailureStreak = 3
	// If more than maxFailingNodes nodes are failing, the failures are attributed to the job and no node is excluded.
	maxFailingNodes = 64
	maxTrackedNodes = 1000
	maxSuspension   = time.Minute
)

// nodeFailures detects the nodes on which a group's tasks fail although they succeed elsewhere.
type nodeFailures struct {
	Streaks map[string]failureStreak `json:"streaks,omitempty"` // by node name
	// LongestRecoveredStreak is the longest streak that a success on the same node ended. It estimates the tasks'
	// node-independent failure rate, and raises the threshold accordingly.
	LongestRecoveredStreak int `json:"longest_harmless,omitempty"`
}

// failureStreak counts the tasks that failed first on a node since the last success there.
type failureStreak struct {
	Length int `json:"length"`
	// SuccessCount is the number of the group's succeeded tasks when the streak began.
	SuccessCount   int       `json:"success_count,omitempty"`
	SuspendedUntil time.Time `json:"suspended_until,omitzero"`
}

// addNodeFailures adds delta, which is 1 or -1, to the streak of node.
func (g *taskGroup) addNodeFailures(node string, delta int, suspendedUntil time.Time) {
	streak, found := g.NodeFailures.Streaks[node]
	if !found {
		streak.SuccessCount = g.TaskSets[model.StateSucceeded].Count
	}
	streak.Length += delta
	if delta > 0 && !slices.Contains(g.failingNodes, node) {
		streak.SuspendedUntil = suspendedUntil
	}
	g.setStreak(node, streak)
}

func (g *taskGroup) endStreak(node string) {
	g.NodeFailures.LongestRecoveredStreak = max(g.NodeFailures.LongestRecoveredStreak, g.NodeFailures.Streaks[node].Length)
	g.setStreak(node, failureStreak{})
}

func (g *taskGroup) setStreak(node string, streak failureStreak) {
	failures := &g.NodeFailures
	if failures.Streaks == nil {
		failures.Streaks = map[string]failureStreak{}
	}
	failures.Streaks[node] = streak
	if streak.Length <= 0 {
		delete(failures.Streaks, node)
	}
	if len(failures.Streaks) == 0 {
		failures.Streaks = nil
	}
	g.indexFailingNodes()
}

func (g *taskGroup) indexFailingNodes() {
	threshold := minFailureStreak + 2*g.NodeFailures.LongestRecoveredStreak
	g.failingNodes = nil
	for node, streak := range g.NodeFailures.Streaks {
		if streak.Length >= threshold {
			g.failingNodes = append(g.failingNodes, node)
		}
	}
	if len(g.failingNodes) > maxFailingNodes {
		g.failingNodes = nil
	}
	slices.Sort(g.failingNodes)
}

// dropShortStreaks deletes the streaks below the threshold, which the status of an ended job does not show.
func (g *taskGroup) dropShortStreaks() {
	streaks := g.NodeFailures.Streaks
	g.NodeFailures.Streaks = nil
	for _, node := range g.failingNodes {
		g.setStreak(node, streaks[node])
	}
}

// listExcludedNodes returns, sorted, the nodes with a failure streak during which a task of the same group
// succeeded elsewhere.
func (j *Job) listExcludedNodes() (excluded []string) {
	for _, group := range j.Groups {
		for _, node := range group.failingNodes {
			if group.TaskSets[model.StateSucceeded].Count > group.NodeFailures.Streaks[node].SuccessCount {
				excluded = append(excluded, node)
			}
		}
	}
	slices.Sort(excluded)
	return slices.Compact(excluded)
}

// listSuspendedNodes returns the failing nodes until a task's result on another node shows whether they are at fault.
// A node that fails tasks at once would otherwise consume the whole array before the first success. If no task runs
// elsewhere, a node is suspended only for maxSuspension.
func (g *taskGroup) listSuspendedNodes(now time.Time) []string {
	if len(g.failingNodes) == 0 {
		return nil
	}
	for _, slot := range g.Slots {
		if len(slot.tasks) > 0 && !slices.Contains(g.failingNodes, slot.Node) {
			return g.failingNodes
		}
	}
	return slices.DeleteFunc(slices.Clone(g.failingNodes), func(node string) bool { return !now.Before(g.NodeFailures.Streaks[node].SuspendedUntil) })
}

func (d *Driver) recordNodeSuccess(group *taskGroup, node string) {
	if _, found := group.NodeFailures.Streaks[node]; found {
		d.recordChange(group, Change{Op: opEndStreak, Text: node})
	}
}

// recordNodeFailure attributes a task's first failure to node, and retracts it when the task fails on a second node too.
// Call it before node is added to task.FailedNodes.
func (d *Driver) recordNodeFailure(group *taskGroup, task *activeTask, node string) {
	switch {
	case d.job.Spec.HasPublishedAddresses(group.spec):
	case len(task.FailedNodes) == 0:
		if _, found := group.NodeFailures.Streaks[node]; found || len(group.NodeFailures.Streaks) < maxTrackedNodes {
			d.recordChange(group, Change{Op: opAddNodeFailures, Text: node, Count: 1, Until: d.now.Add(maxSuspension)})
		}
	case len(task.FailedNodes) == 1 && task.FailedNodes[0] != node:
		d.recordChange(group, Change{Op: opAddNodeFailures, Text: task.FailedNodes[0], Count: -1})
	}
}
