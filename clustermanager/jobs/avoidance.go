package jobs

import (
	"slices"
	"time"

	"corona/model"
	"corona/sessions"
)

const (
	// A retry waits up to this timeout for a node on which the task has not failed. It doubles with each failure.
	minAvoidanceTimeout = 30 * time.Second
	maxAvoidanceTimeout = 10 * time.Minute
	maxFailedOnNodes    = 8
	// retryLookahead bounds how many queued tasks are compared with each grant.
	retryLookahead = 64
	// avoidanceReviewInterval is how often a group that avoids nodes checks that another node can run its tasks.
	avoidanceReviewInterval = time.Second
)

// addFailedNode records node as the latest on which the task failed.
func (t *activeTask) addFailedNode(node string) {
	others := slices.DeleteFunc(slices.Clone(t.FailedNodes), func(other string) bool { return other == node })
	t.FailedNodes = append(others[max(0, len(others)+1-maxFailedOnNodes):], node)
}

// listAvoidedNodes returns the nodes that a queued task prefers not to run on at now.
func (t *activeTask) listAvoidedNodes(now time.Time) []string {
	if now.Sub(t.DueOrLaunchedAt) >= computeBackoff(minAvoidanceTimeout, maxAvoidanceTimeout, t.FailureCount+t.NodeFaultCount) {
		return nil
	}
	return t.FailedNodes
}

// listRetryCandidates returns the first queued tasks that are due.
func (g *taskGroup) listRetryCandidates(now time.Time) []*activeTask {
	return g.retryQueue[:min(g.countDueRetries(now), retryLookahead)]
}

// listAvoidedNodes returns the sorted nodes on which group should receive no grant now. It returns fewer nodes, or
// none, if no other node could run the group's tasks.
func (d *Driver) listAvoidedNodes(group *taskGroup) []string {
	var jobAvoided []string
	if !d.job.Spec.HasPublishedAddresses(group.spec) { // a gang may need every node, and a service records no successes
		jobAvoided = slices.Concat(d.job.listExcludedNodes(), group.listSuspendedNodes(d.now))
	}
	for _, avoided := range [...][]string{slices.Concat(jobAvoided, d.listNodesAvoidedByTasks(group)), jobAvoided} {
		slices.Sort(avoided)
		if avoided = slices.Compact(avoided); len(avoided) > 0 && d.hasOtherNode(group, avoided) {
			return avoided
		}
	}
	return nil
}

// listNodesAvoidedByTasks returns the nodes that every due task avoids. For a gang, whose tasks are granted
// together, it returns those that any avoids.
func (d *Driver) listNodesAvoidedByTasks(group *taskGroup) (avoided []string) {
	isGang := d.job.listGangGroups(group) != nil
	if group.TaskSets[model.StateWaiting].Count > 0 && !isGang {
		return nil
	}
	for i, task := range group.listRetryCandidates(d.now) {
		taskAvoided := task.listAvoidedNodes(d.now)
		if i == 0 || isGang {
			avoided = append(avoided, taskAvoided...)
		} else {
			avoided = slices.DeleteFunc(avoided, func(node string) bool { return !slices.Contains(taskAvoided, node) })
		}
	}
	return avoided
}

// eligibilityCheck caches a result of Cluster.HasEligibleNodes, which may visit every node.
type eligibilityCheck struct {
	avoided   []string
	eligible  bool
	expiresAt time.Time
}

func (d *Driver) hasOtherNode(group *taskGroup, avoided []string) bool {
	group.eligibilityChecks = slices.DeleteFunc(group.eligibilityChecks, func(check eligibilityCheck) bool { return !d.now.Before(check.expiresAt) })
	if i := slices.IndexFunc(group.eligibilityChecks, func(check eligibilityCheck) bool { return slices.Equal(check.avoided, avoided) }); i >= 0 {
		return group.eligibilityChecks[i].eligible
	}
	taskCount := 1
	if d.job.listGangGroups(group) != nil {
		taskCount = group.Count
	}
	eligible := d.cluster.HasEligibleNodes(group.buildConstraints(avoided), taskCount)
	check := eligibilityCheck{avoided, eligible, d.now.Add(avoidanceReviewInterval)}
	group.eligibilityChecks = append(group.eligibilityChecks[max(0, len(group.eligibilityChecks)-3):], check)
	return eligible
}

// buildConstraints returns the constraints of the group's requests, excluding the avoided nodes.
func (g *taskGroup) buildConstraints(avoided []string) *sessions.Constraints {
	constraints := &sessions.Constraints{
		Type: model.TypeContainer, Size: g.spec.Size, OnlyHosts: g.spec.Hosts, Labels: g.spec.Labels, Tag: g.spec.Name,
		Exclude: slices.Clone(g.spec.ExcludeHosts),
	}
	for _, node := range slices.Concat(g.spec.ExcludeHosts, avoided) {
		constraints.Exclude = append(constraints.Exclude, sessions.ExcludeNodePrefix+node)
	}
	if g.spec.Service { // other groups may depend on the service
		constraints.Priority = 1
	}
	return constraints
}

// hasExtraExclusions reports whether the group's pending requests exclude a node that is not in avoided.
func (g *taskGroup) hasExtraExclusions(avoided []string) bool {
	return len(g.PendingRequests) > 0 && slices.ContainsFunc(g.RequestExcludedNodes, func(node string) bool { return !slices.Contains(avoided, node) })
}
