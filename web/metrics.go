package web

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"corona/clustermanager/query"
	"corona/internal/httpserver"
	"corona/model"
)

func (s *site) mountMetrics() {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), &collector{site: s})
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	s.mountRoute("GET /metrics", accessRead, httpserver.WriteError, func(w http.ResponseWriter, r *http.Request) error {
		handler.ServeHTTP(w, r)
		return nil
	})
}

// collector is an unchecked Prometheus collector, because most metrics exist only on the leader.
type collector struct {
	*site
	descriptors sync.Map // *prometheus.Desc by metric name
}

func (*collector) Describe(chan<- *prometheus.Desc) {}

// metricWriter writes the metrics of one scrape. Its labels parameters alternate names and values.
type metricWriter struct {
	*collector
	out chan<- prometheus.Metric
}

func (w metricWriter) getDescriptor(name, help string, labels []string) (_ *prometheus.Desc, values []string) {
	var names []string
	for i := 0; i < len(labels); i += 2 {
		names, values = append(names, labels[i]), append(values, labels[i+1])
	}
	descriptor, found := w.descriptors.Load(name)
	if !found {
		descriptor, _ = w.descriptors.LoadOrStore(name, prometheus.NewDesc("corona_"+name, help, names, nil))
	}
	return descriptor.(*prometheus.Desc), values
}

// writeMetric writes a counter if name ends in _total, and otherwise a gauge.
func (w metricWriter) writeMetric[N int | int64 | float64](name, help string, value N, labels ...string) {
	valueType := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		valueType = prometheus.CounterValue
	}
	desc, values := w.getDescriptor(name, help, labels)
	w.out <- prometheus.MustNewConstMetric(desc, valueType, float64(value), values...)
}

// writeHistogram writes histogram with bucket bounds from unit<<minExponent to unit<<maxExponent.
func (w metricWriter) writeHistogram(name, help string, histogram *query.Histogram, unit time.Duration, minExponent, maxExponent int, labels ...string) {
	buckets := map[float64]uint64{}
	for i := minExponent; i <= maxExponent; i++ {
		buckets[(unit << i).Seconds()] = uint64(histogram.CountBelow(1 << i))
	}
	desc, values := w.getDescriptor(name, help, labels)
	w.out <- prometheus.MustNewConstHistogram(desc, uint64(histogram.Count()), float64(histogram.Sum)*unit.Seconds(), buckets, values...)
}

func boolToInt(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	w, isLeader := metricWriter{c, out}, c.Manager.IsLeader()
	w.writeMetric("build_info", "Always 1.", 1, "version", c.Version)
	w.writeMetric("leader", "Whether this manager is the leader. Only the leader exports cluster metrics.", boolToInt(isLeader))
	if !isLeader {
		return
	}
	clusterStats, statsErr := c.Queries.GetClusterStats()
	counts, nodesErr := c.Queries.CountNodes()
	problems, problemsErr := c.Queries.ListNodeProblems()
	runningSessions, sessionsErr := c.Queries.ListAllSessions(query.Query{})
	pools, poolsErr := c.Queries.ListAllPools(query.Query{})
	jobCounts, jobsErr := c.Queries.CountJobs()
	if cmp.Or(statsErr, nodesErr, problemsErr, sessionsErr, poolsErr, jobsErr) != nil {
		return // the manager is stopping
	}
	w.writeMetric("safe_mode", "Whether the cluster is paused.", boolToInt(clusterStats.SafeMode))
	for _, member := range c.Queries.ListMembers() {
		w.writeMetric("member_up", "Whether a manager of the group is reachable from the leader.", boolToInt(member.Problem == ""), "member", member.Name)
	}
	w.writeTypeStats(clusterStats.Types)
	w.writeCounters(&clusterStats.Counters)
	w.writeNodeCounts(counts)
	w.writeNodeProblems(problems)
	w.writeSessionStats(runningSessions)
	for _, state := range model.JobStates {
		w.writeMetric("jobs", "Running and retained jobs.", jobCounts[state], "state", string(state))
	}
	w.writePools(pools)
	for _, typeStats := range clusterStats.Types {
		w.writeFairness(typeStats.Type, pools)
	}
}

const mebibyte = 1 << 20

func (w metricWriter) writeTypeStats(allTypeStats []query.ResourceTypeStats) {
	for _, typeStats := range allTypeStats {
		labels := []string{"type", typeStats.Type}
		w.writeMetric("requests_pending", "Pending requests.", typeStats.PendingCount, labels...)
		w.writeMetric("requests_running", "Requests that hold a grant.", typeStats.RunningCount, labels...)
		w.writeMetric("slots", "Slots on all nodes; for CONTAINER, CPUs.", typeStats.Capacity.CPUs, labels...)
		w.writeMetric("slots_free", "Unallocated slots.", max(typeStats.Capacity.CPUs-typeStats.Allocated.CPUs, 0), labels...)
		w.writeMetric("memory_bytes", "Memory of the nodes that offer the type.", typeStats.Capacity.MemoryMB*mebibyte, labels...)
		w.writeMetric("memory_held_bytes", "Memory allocated to grants of the type.", typeStats.Allocated.MemoryMB*mebibyte, labels...)
		w.writeMetric("reservations", "Active node reservations.", typeStats.ReservationCount, labels...)
	}
}

func (w metricWriter) writeCounters(counters *query.Counters) {
	for _, typeCounters := range counters.ByType {
		labels := []string{"type", typeCounters.Type}
		w.writeMetric("requested_total", "Requests made.", typeCounters.Requested, labels...)
		w.writeMetric("granted_total", "Grants made.", typeCounters.Granted, labels...)
		w.writeMetric("revoked_total", "Grants revoked.", typeCounters.Revoked, labels...)
		w.writeMetric("released_total", "Grants released, also by a session's end.", typeCounters.Released, labels...)
		w.writeHistogram("grant_wait_seconds", "Time from a request to its grant.", &typeCounters.WaitMs, time.Millisecond, 0, 24, labels...)
	}
	w.writeMetric("sessions_started_total", "Sessions started.", counters.SessionsStarted)
	for status := model.SessionFailed; status.IsTerminal(); status++ {
		w.writeMetric("sessions_ended_total", "Sessions ended.", counters.SessionsEnded[status], "status", strings.ToLower(status.String()))
	}
	w.writeMetric("remote_job_trackers_lost_total", "Sessions that timed out while their job tracker ran on a node.", counters.RemoteTrackersLost)
	w.writeMetric("nodes_joined_total", "Registrations of nodes, restarts included.", counters.NodesJoined)
	w.writeMetric("callbacks_failed_total", "Callbacks that failed.", counters.CallbacksFailed)
	w.writeHistogram("commit_seconds", "Commit latency of a log entry.", &counters.CommitMicros, time.Microsecond, 6, 23)
	w.writeHistogram("callback_seconds", "Time until a session has acknowledged a callback.", &counters.CallbackMicros, time.Microsecond, 6, 26)
	w.writeHistogram("schedule_seconds", "Time of one run of the scheduler.", &counters.ScheduleMicros, time.Microsecond, 4, 20)
}

func (w metricWriter) writeNodeCounts(counts query.NodeCounts) {
	w.writeMetric("nodes_alive", "Live nodes.", counts.Total)
	w.writeMetric("nodes_missing", "Included hosts without a registered node.", counts.Missing)
	for state, count := range counts.ByState {
		w.writeMetric("nodes", "Nodes in a state. A node may be in several.", count, "state", state)
	}
}

// maxProblemSeries bounds the cardinality of corona_node_unhealthy.
const maxProblemSeries = 100

func (w metricWriter) writeNodeProblems(problems []query.NodeProblem) {
	for _, problem := range problems[:min(len(problems), maxProblemSeries)] {
		// Label values must be valid UTF-8, and QuoteToGraphic keeps distinct names distinct.
		name := strconv.QuoteToGraphic(problem.Node)
		w.writeMetric("node_unhealthy", "Always 1, for each of the first 100 unhealthy nodes.", 1,
			"node", name[1:len(name)-1], "cause", strings.ToValidUTF8(TruncateText(problem.Cause, 200), "?"))
	}
}

func (w metricWriter) writeSessionStats(running []*query.Session) {
	var waitingCount, unackedCount int
	var longestWaitMs int64
	for _, session := range running {
		waitingCount, unackedCount = waitingCount+boolToInt(session.PendingCount > 0), unackedCount+session.UnackedEventCount
		if session.WaitingSince != 0 {
			longestWaitMs = max(longestWaitMs, time.Now().UnixMilli()-session.WaitingSince)
		}
	}
	w.writeMetric("sessions_running", "Live sessions.", len(running))
	w.writeMetric("sessions_waiting", "Sessions with a pending request.", waitingCount)
	w.writeMetric("notices_pending", "Grants, revocations and other events that sessions have not acknowledged.", unackedCount)
	w.writeMetric("longest_wait_seconds", "Age of the oldest pending request.", float64(longestWaitMs)/1000)
}

// maxUnconfiguredPoolSeries bounds the label cardinality, because clients can create a pool by naming it.
const maxUnconfiguredPoolSeries = 100

func (w metricWriter) writePools(pools []*query.Pool) {
	var unconfigured []*query.Pool
	for _, pool := range pools {
		if pool.Configured {
			w.writePool(pool)
		} else {
			unconfigured = append(unconfigured, pool)
		}
	}
	countRequests := func(pool *query.Pool) (requests int) {
		for _, usage := range pool.Usages {
			requests += usage.RunningCount + usage.PendingCount
		}
		return requests
	}
	slices.SortStableFunc(unconfigured, func(a, b *query.Pool) int { return countRequests(b) - countRequests(a) })
	exportedCount := min(len(unconfigured), maxUnconfiguredPoolSeries)
	for _, pool := range unconfigured[:exportedCount] {
		w.writePool(pool)
	}
	w.writeMetric("pools_unreported", "Pools outside the configuration that are not among the busiest, and have no series.", len(unconfigured)-exportedCount)
}

func (w metricWriter) writePool(pool *query.Pool) {
	w.writeMetric("pool_weight", "A pool's weight.", pool.Weight, "pool", pool.Path)
	for _, usage := range pool.Usages {
		if usage.IsIdle() {
			continue
		}
		labels := []string{"pool", pool.Path, "type", usage.Type}
		w.writeMetric("pool_sessions", "Sessions in a pool and its descendants that have requested the type.", usage.SessionCount, labels...)
		w.writeMetric("pool_requests_pending", "A pool's pending requests.", usage.PendingCount, labels...)
		w.writeMetric("pool_requests_running", "A pool's requests that hold a grant.", usage.RunningCount, labels...)
		w.writeMetric("pool_used", "Slots allocated to a pool; for CONTAINER, the CPU equivalent of its dominant resource.", usage.Used, labels...)
		w.writeMetric("pool_share", "A pool's fair share.", usage.Share, labels...)
		w.writeMetric("pool_minimum", "A pool's minimum.", usage.Minimum, labels...)
		if usage.Maximum != nil {
			w.writeMetric("pool_maximum", "A pool's maximum, if it has one.", *usage.Maximum, labels...)
		}
		w.writeMetric("pool_starving_seconds", "How long a pool has been entitled to preempt.", float64(max(usage.OverdueMs, 0))/1000, labels...)
		w.writeMetric("pool_first_wait_seconds", "Mean time from a first request to a first grant, of a pool's sessions.", float64(usage.FirstWaitMs)/1000, labels...)
	}
}

// writeFairness writes the deviation of the leaf pools' usage from their shares.
func (w metricWriter) writeFairness(resourceType string, pools []*query.Pool) {
	var poolCount, used, distance, sumOfSquares float64
	for _, pool := range pools {
		if usage := pool.GetUsage(resourceType); pool.Leaf && usage.SessionCount > 0 {
			deviation := math.Abs(usage.Share - usage.Used)
			poolCount, used, distance, sumOfSquares = poolCount+1, used+usage.Used, distance+deviation, sumOfSquares+deviation*deviation
		}
	}
	labels := []string{"type", resourceType}
	w.writeMetric("fairness_difference", "Sum of the pools' distances from their shares.", distance, labels...)
	w.writeMetric("fairness_difference_per_pool", "Mean of the pools' distances from their shares.", distance/max(poolCount, 1), labels...)
	w.writeMetric("fairness_difference_stddev", "Root mean square of the pools' distances from their shares.",
		math.Sqrt(sumOfSquares/max(poolCount, 1)), labels...)
	w.writeMetric("fairness_unfair_ratio", "Fraction of the allocated resources that belongs to another pool's share.", distance/2/max(used, 1), labels...)
}
