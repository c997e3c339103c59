package query

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"corona/clustermanager/scheduler"
	"corona/clustermanager/state"
	"corona/clustermanager/state/stats"
	"corona/model"
	"corona/sessions"
)

// Status is the cluster summary of the overview page and `corona status`.
type Status struct {
	Now       int64  `json:"now"`
	Version   string `json:"version"`
	StartedAt int64  `json:"started_at"` // start time of the responding manager
	SafeMode  bool   `json:"safe_mode"`

	Types      []ResourceTypeStats `json:"types"`
	Nodes      NodeCounts          `json:"nodes"`
	Sessions   SessionCounts       `json:"sessions"`
	LastMinute RecentStats         `json:"last_minute"`
	Members    []Member            `json:"members"` // empty for a single server

	Warnings     []Warning        `json:"attention"` // most severe first
	LongestWaits []WaitingSession `json:"longest_waits"`
	TopUsers     []UserUsage      `json:"top_users"`
}

type ResourceTypeStats struct {
	Type             string          `json:"type"`
	Capacity         model.Resources `json:"capacity"`
	Allocated        model.Resources `json:"held"`
	RunningCount     int             `json:"running"`
	PendingCount     int             `json:"pending"`
	ReservationCount int             `json:"reservations"`
}

func GetUnitName(resourceType string) string {
	if resourceType == model.TypeContainer {
		return "CPU"
	}
	return "slot"
}

// SessionCounts counts the running sessions, and those of them with a pending request.
type SessionCounts struct {
	Running int `json:"running"`
	Waiting int `json:"waiting"`
}

// RecentStats holds the grant rate and the wait percentiles of the last minute.
type RecentStats struct {
	GrantsPerSecond float64 `json:"grants_per_second"`
	WaitP50Ms       float64 `json:"wait_p50_ms"`
	WaitP95Ms       float64 `json:"wait_p95_ms"`
	WaitP99Ms       float64 `json:"wait_p99_ms"`
}

type Member struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Role    string `json:"role"`              // leader, follower, lagging, joining or down
	Problem string `json:"problem,omitempty"` // connection error, if the member is down
}

type WaitingSession struct {
	Handle       string `json:"handle"`
	Name         string `json:"name"`
	User         string `json:"user"`
	Pool         string `json:"pool"`
	PendingCount int    `json:"pending"`
	WaitingSince int64  `json:"since"`
	// PendingReason explains the requests at the head of the session's queue. It is nil if the time budget was exhausted.
	PendingReason *scheduler.PendingReason `json:"why,omitempty"`
}

// UserUsage holds one user's session and request counts, summed over all resource types.
type UserUsage struct {
	User         string `json:"user"`
	SessionCount int    `json:"sessions"`
	RunningCount int    `json:"running"`
	PendingCount int    `json:"pending"`
}

// ClusterStats holds the statistics whose cost to read is independent of the cluster size.
type ClusterStats struct {
	Now      int64
	SafeMode bool
	Types    []ResourceTypeStats
	Counters stats.Counters
}

// GetClusterStats returns the current statistics, bypassing the caches.
func (qs *QueryService) GetClusterStats() (result ClusterStats, err error) {
	err = qs.readState(func(s *state.State) {
		result = ClusterStats{s.Now, s.SafeMode, []ResourceTypeStats{}, s.Counters}
		result.Counters.ByType = nil
		for _, counters := range s.Counters.ByType {
			result.Counters.ByType = append(result.Counters.ByType, new(*counters))
		}
		for _, typeStats := range s.Scheduler.ListResourceTypeStats() {
			result.Types = append(result.Types, ResourceTypeStats{typeStats.Type, typeStats.Capacity, typeStats.Allocated, typeStats.Grants, typeStats.Pending, typeStats.Reservations})
		}
	})
	slices.SortFunc(result.Types, func(a, b ResourceTypeStats) int { return CompareTypes(a.Type, b.Type) })
	return result, err
}

func (qs *QueryService) ListMembers() []Member {
	if qs.options.ListMembers == nil {
		return []Member{}
	}
	return append([]Member{}, qs.options.ListMembers()...)
}

func (qs *QueryService) GetStatus() (Status, error) {
	summary, nodesErr := qs.nodeSummary.getValue()
	sessionList, sessionsErr := qs.sessions.getValue()
	pools, poolsErr := qs.pools.getValue()
	waits, waitsErr := qs.waitingSessions.getValue()
	clusterStats, statsErr := qs.GetClusterStats()
	if err := cmp.Or(nodesErr, sessionsErr, poolsErr, waitsErr, statsErr); err != nil {
		return Status{}, err
	}
	status := Status{
		Now: clusterStats.Now, Version: qs.options.Version, StartedAt: qs.startedAt.UnixMilli(), SafeMode: clusterStats.SafeMode,
		Types: clusterStats.Types, Nodes: summary.NodeCounts, LastMinute: qs.computeRecentStats(&clusterStats), Members: qs.ListMembers(), LongestWaits: waits,
	}
	status.Sessions, status.TopUsers = aggregateSessions(sessionList.rows[:sessionList.runningCount])
	status.Warnings = buildWarnings(&status, &summary, pools)
	return status, nil
}

func (qs *QueryService) computeRecentStats(clusterStats *ClusterStats) RecentStats {
	now, earlier := histogramSample{Sample{SampledAt: clusterStats.Now}, mergeWaitHistograms(&clusterStats.Counters)}, qs.history.getMinuteBaseline(qs.startedAt.UnixMilli())
	waits, perSecond := now.computeDelta(&earlier)
	return RecentStats{perSecond, waits.EstimateQuantile(0.5), waits.EstimateQuantile(0.95), waits.EstimateQuantile(0.99)}
}

// Maximum lengths of the lists in a Status.
const (
	maxListedItems = 5
	maxListedUsers = 8
)

func aggregateSessions(running []Session) (SessionCounts, []UserUsage) {
	counts, users, indexByUser := SessionCounts{Running: len(running)}, []UserUsage{}, map[string]int{}
	for i := range running {
		session := &running[i]
		if session.PendingCount > 0 {
			counts.Waiting++
		}
		index, found := indexByUser[session.User]
		if !found {
			index, indexByUser[session.User] = len(users), len(users)
			users = append(users, UserUsage{User: session.User})
		}
		users[index].SessionCount++
		users[index].RunningCount += session.RunningCount
		users[index].PendingCount += session.PendingCount
	}
	slices.SortFunc(users, func(a, b UserUsage) int {
		return cmp.Or(b.RunningCount-a.RunningCount, strings.Compare(a.User, b.User))
	})
	return counts, users[:min(len(users), maxListedUsers)]
}

// explainWaits lists the longest-waiting sessions. Pending reasons have a time budget, as each may scan all nodes.
func (qs *QueryService) explainWaits() ([]WaitingSession, error) {
	budget := 15 * time.Millisecond
	longest, err := qs.ListSessions(Query{State: StateWaiting, Sort: "-wait", Limit: maxListedItems})
	waits := []WaitingSession{}
	for _, row := range longest.Items {
		wait := WaitingSession{Handle: row.Handle, Name: row.Name, User: row.User, Pool: row.Pool, PendingCount: row.PendingCount, WaitingSince: row.WaitingSince}
		if budget > 0 {
			// A session that was evicted since ListSessions has no pending reason.
			_ = qs.withSession(row.Handle, func(s *state.State, session *sessions.Session) {
				start := time.Now()
				if reasons := s.ExplainPendingRequests(session); len(reasons) > 0 {
					wait.PendingReason = &reasons[0]
				}
				budget -= time.Since(start)
			}, func(*sessions.EndedSession) {})
		}
		waits = append(waits, wait)
	}
	return waits, err
}
