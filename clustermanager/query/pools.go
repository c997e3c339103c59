package query

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"corona/clustermanager/scheduler"
	"corona/clustermanager/state"
	"corona/conf"
	"corona/model"
)

// Filter values of Query.State for pools.
const (
	StateActive   = "active" // has at least one session
	StateStarving = "starving"
)

var PoolStates = []string{StateActive, StateStarving}

// Pool is a group or pool that has settings or sessions. Its counts include its descendants.
type Pool struct {
	Path         string      `json:"path"`
	Leaf         bool        `json:"leaf"`       // has no child pools
	Configured   bool        `json:"configured"` // the pool or a descendant is in the configuration
	Mode         conf.Mode   `json:"mode"`
	Weight       float64     `json:"weight"`
	Priority     int         `json:"priority"`
	Protected    bool        `json:"protected"` // exempt from preemption
	RequestMax   bool        `json:"request_max"`
	SessionCount int         `json:"sessions"`
	MaxSessions  int         `json:"max_sessions"` // zero if there is no limit
	Usages       []PoolUsage `json:"uses"`         // one per resource type of the cluster
}

// PoolUsage is a pool's usage of one resource type. Used, Share, Minimum and Maximum are in slots or, for CONTAINER, in
// the CPU equivalent of the dominant resource.
type PoolUsage struct {
	Type         string          `json:"type"`
	SessionCount int             `json:"sessions"`
	RunningCount int             `json:"running"`
	PendingCount int             `json:"pending"`
	Allocated    model.Resources `json:"held"`
	Reserved     model.Resources `json:"reserved"`
	Used         float64         `json:"used"`
	Share        float64         `json:"share"`
	Minimum      float64         `json:"minimum"`
	Maximum      *float64        `json:"maximum"` // nil if unlimited
	Starving     bool            `json:"starving"`
	// OverdueMs is the time since a starving pool's preemption timeout expired. It is negative before the expiry.
	OverdueMs int64 `json:"overdue_ms"`
	// NoVictims is true for a starving pool for which no grant can be preempted.
	NoVictims bool `json:"no_victims,omitempty"`
	// FirstWaitMs is the mean time from first request to first grant, over the running sessions that have had a grant.
	FirstWaitMs int64 `json:"first_wait_ms"`

	firstWaitCount int64
}

// GetUsage returns the pool's usage of resourceType, with zero counts if it has none.
func (p *Pool) GetUsage(resourceType string) PoolUsage {
	if usage := p.findUsage(resourceType); usage != nil {
		return *usage
	}
	return PoolUsage{Type: resourceType}
}

func (p *Pool) findUsage(resourceType string) *PoolUsage {
	for i := range p.Usages {
		if p.Usages[i].Type == resourceType {
			return &p.Usages[i]
		}
	}
	return nil
}

// IsIdle reports whether the pool has no sessions, minimum or maximum for this type.
func (u PoolUsage) IsIdle() bool { return u.SessionCount == 0 && u.Minimum == 0 && u.Maximum == nil }

// FormatStarvation describes the preemption timer of a starving pool. It returns "" if the pool is not starving.
func (u PoolUsage) FormatStarvation() string {
	switch {
	case !u.Starving:
		return ""
	case u.NoVictims:
		return "no grant can be preempted for it"
	case u.OverdueMs < 0:
		return "may preempt in " + FormatDuration(max(-u.OverdueMs, 1000))
	default:
		return "entitled to preempt for " + FormatDuration(max(u.OverdueMs, 1000))
	}
}

func (qs *QueryService) copyPools() ([]Pool, error) {
	const poolsPerBatch = 8192
	list, err := qs.sessions.getValue()
	if err != nil {
		return nil, err
	}
	var allPoolStats []scheduler.PoolStats
	var settings map[string]conf.Pool // safe to retain, because a policy is immutable
	if err := qs.readState(func(s *state.State) { allPoolStats, settings = s.Scheduler.ListPoolStats(), s.Policy.Pools }); err != nil {
		return nil, err
	}
	tree := poolTree{settings, map[string]*Pool{}}
	for path := range settings {
		for ; path != ""; path = scheduler.GetParentPath(path) {
			tree.getOrCreatePool(path).Configured = true
		}
	}
	for _, poolStats := range allPoolStats {
		pool := tree.getOrCreatePool(poolStats.Pool)
		pool.Usages = append(pool.Usages, convertPoolStats(poolStats))
	}
	for i := range list.runningCount {
		tree.countSession(&list.rows[i])
	}
	sorted := slices.SortedFunc(maps.Values(tree.pools), func(a, b *Pool) int { return scheduler.ComparePaths(a.Path, b.Path) })
	err = qs.visitInBatches(sorted, poolsPerBatch, func(s *state.State, pool *Pool) { pool.Mode = s.Scheduler.GetPoolMode(pool.Path) })
	pools := make([]Pool, len(sorted))
	for i, pool := range sorted {
		for j := range pool.Usages {
			pool.Usages[j].FirstWaitMs /= max(pool.Usages[j].firstWaitCount, 1)
		}
		slices.SortFunc(pool.Usages, func(a, b PoolUsage) int { return CompareTypes(a.Type, b.Type) })
		pools[i] = *pool
	}
	return pools, err
}

func convertPoolStats(s scheduler.PoolStats) PoolUsage {
	usage := PoolUsage{
		Type: s.Type, SessionCount: s.Sessions, RunningCount: s.Grants, PendingCount: s.Pending, Allocated: s.Allocated, Reserved: s.Reserved,
		Used: s.Load, Share: s.Share, Minimum: s.Minimum,
	}
	if s.Starving && s.Pending > 0 { // Starving stays set until the scheduler's next preemption check
		usage.Starving, usage.OverdueMs, usage.NoVictims = true, s.OverdueMs, s.NoVictims
	}
	if s.Maximum >= 0 {
		usage.Maximum = new(s.Maximum)
	}
	return usage
}

type poolTree struct {
	settings map[string]conf.Pool
	pools    map[string]*Pool
}

// getOrCreatePool returns the pool at path, and creates it and its ancestors if necessary.
func (tree poolTree) getOrCreatePool(path string) *Pool {
	pool := tree.pools[path]
	if pool == nil {
		settings := tree.settings[path]
		pool = &Pool{
			Path: path, Leaf: true, Weight: cmp.Or(settings.Weight, 1), Priority: settings.Priority, Protected: settings.Protected,
			RequestMax: settings.RequestMax, MaxSessions: settings.MaxSessions, Usages: []PoolUsage{},
		}
		tree.pools[path] = pool
		if parent := scheduler.GetParentPath(path); parent != "" {
			tree.getOrCreatePool(parent).Leaf = false
		}
	}
	return pool
}

func (tree poolTree) countSession(session *Session) {
	for path := session.Pool; path != ""; path = scheduler.GetParentPath(path) {
		pool := tree.getOrCreatePool(path)
		pool.SessionCount++
		for i := range session.Usages {
			sessionUsage := &session.Usages[i]
			if usage := pool.findUsage(sessionUsage.Type); usage != nil && sessionUsage.GrantCount > 0 {
				usage.FirstWaitMs += sessionUsage.FirstGrantedAt - sessionUsage.FirstRequestedAt
				usage.firstWaitCount++
			}
		}
	}
}

// CompareTypes orders resource types: CONTAINER, MAP, REDUCE, JOBTRACKER, then the others by name.
func CompareTypes(a, b string) int {
	typeOrder := []string{model.TypeJobTracker, model.TypeReduce, model.TypeMap, model.TypeContainer}
	return cmp.Or(slices.Index(typeOrder, b)-slices.Index(typeOrder, a), strings.Compare(a, b))
}

func (q Query) newPoolFilter() func(*Pool) bool {
	matches := q.newSearchMatcher()
	return func(pool *Pool) bool {
		inState := q.State == "" || q.State == StateActive && q.Type == "" && pool.SessionCount > 0 ||
			slices.ContainsFunc(pool.Usages, func(usage PoolUsage) bool {
				return (q.Type == "" || usage.Type == q.Type) && (usage.Starving || q.State == StateActive && usage.SessionCount > 0)
			})
		return inState && q.matchesPool(pool.Path) && matches([]string{pool.Path})
	}
}

// ListPools lists pools in pre-order.
func (qs *QueryService) ListPools(q Query) (Page[Pool], error) {
	pools, err := qs.pools.getValue()
	if err = cmp.Or(ValidateChoice("pool state", q.State, PoolStates), err); err != nil {
		return Page[Pool]{}, err
	}
	q.Sort = ""
	return SelectPage(pools, q, q.newPoolFilter(), nil)
}

// ListAllPools returns every pool that matches q, without pagination.
func (qs *QueryService) ListAllPools(q Query) ([]*Pool, error) {
	pools, err := qs.pools.getValue()
	return filterRows(pools, q.newPoolFilter()), err
}
