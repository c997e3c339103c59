package query

import (
	"fmt"
	"slices"
	"strings"

	"corona/internal/plural"
)

// Values of Warning.Level.
const (
	LevelCritical = "critical"
	LevelWarning  = "warning"
	LevelNotice   = "notice"
)

// Warning is a cluster condition that is reported to operators.
type Warning struct {
	Level   string `json:"level"`
	Text    string `json:"text"`
	Page    string `json:"page,omitempty"`    // path of the page with details
	Command string `json:"command,omitempty"` // command that shows details or resolves the condition
}

func buildWarnings(status *Status, summary *nodeSummary, pools []Pool) []Warning {
	warnings, missing := []Warning{}, summary.missingHosts
	addWarningIf := func(applies bool, warning Warning) {
		if applies {
			warnings = append(warnings, warning)
		}
	}
	addCountWarning := func(level string, count int, noun, description, page, command string) {
		addWarningIf(count > 0, Warning{level, plural.Format(count, noun) + " " + description, page, command})
	}
	addNodeStateWarning := func(level, state, description string) {
		addCountWarning(level, status.Nodes.ByState[state], "node", description, "/nodes?state="+state, "corona node list --state "+state)
	}

	addWarningIf(status.SafeMode, Warning{LevelCritical, "Safe mode is on: nothing is granted, and nothing expires", "", "corona safemode off"})
	for _, typeStats := range status.Types {
		text := fmt.Sprintf("No node offers %s, with %s pending", typeStats.Type, plural.Format(typeStats.PendingCount, "request"))
		addWarningIf(typeStats.PendingCount > 0 && typeStats.Capacity.CPUs == 0,
			Warning{LevelCritical, text, "/sessions?state=waiting", "corona session list --state waiting"})
	}
	for _, member := range status.Members {
		addWarningIf(member.Problem != "", Warning{LevelWarning, "Manager " + member.Name + " is down", "", "corona member list"})
		addWarningIf(member.Role == "lagging", Warning{LevelWarning, "Manager " + member.Name + " lags behind the leader", "", "corona member list"})
	}
	addNodeStateWarning(LevelWarning, NodeLost, "lost: "+formatTruncatedList(summary.lostNames))
	var causes []string
	for _, problem := range summary.problems[:min(len(summary.problems), maxListedItems+1)] {
		causes = append(causes, fmt.Sprintf("%s (%.200s)", problem.Node, problem.Cause))
	}
	addNodeStateWarning(LevelWarning, NodeUnhealthy, "unhealthy: "+formatTruncatedList(causes))
	addNodeStateWarning(LevelWarning, NodeHeartbeatOverdue, "late with heartbeats")
	addNodeStateWarning(LevelWarning, NodeBlacklisted, "blacklisted")
	addNodeStateWarning(LevelWarning, NodeUnderResourcePressure, "short of memory or disk")
	addCountWarning(LevelWarning, len(missing), "host", "on the include list without a node: "+formatTruncatedList(missing),
		"/nodes#missing", "corona node missing")
	addCountWarning(LevelWarning, status.Nodes.Conflicts, "node name", "also used from another address", "/nodes", "corona node list")
	var starving []string
	for i := range pools {
		if slices.ContainsFunc(pools[i].Usages, func(usage PoolUsage) bool { return usage.Starving && usage.OverdueMs >= 0 }) {
			if last := len(starving) - 1; last >= 0 && strings.HasPrefix(pools[i].Path, starving[last]+".") {
				starving = starving[:last] // report only the deepest starving pools
			}
			starving = append(starving, pools[i].Path)
		}
	}
	addCountWarning(LevelWarning, len(starving), "pool", "starving: "+formatTruncatedList(starving),
		"/pools?state=starving", "corona pool list --state starving")
	addNodeStateWarning(LevelNotice, NodeDraining, "draining")
	addNodeStateWarning(LevelNotice, NodeUnregistered, "drained and absent")
	addNodeStateWarning(LevelNotice, NodeExcluded, "excluded by the host lists")
	addCountWarning(LevelNotice, status.Nodes.Restarting, "node", "waiting to restart", "/nodes", "corona node list")
	return warnings
}

func formatTruncatedList(names []string) string {
	if len(names) > maxListedItems {
		return strings.Join(names[:maxListedItems], ", ") + " and more"
	}
	return strings.Join(names, ", ")
}
