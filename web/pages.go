package web

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"corona/clustermanager/query"
)

func (s *site) mountPages() {
	s.mountPage("/", "Overview", "overview", s.loadOverviewPage)
	s.mountPage("/pools", "Pools", "pools", s.loadPoolsPage)
	s.mountPage("/sessions", "Sessions", "sessions", s.loadSessionsPage)
	s.mountPage("/sessions/{handle}", "Sessions", "session", s.loadSessionPage)
	s.mountPage("/jobs", "Jobs", "jobs", s.loadJobsPage)
	s.mountPage("/jobs/{id}", "Jobs", "job", s.loadJobPage)
	s.mountPage("/jobs/{id}/logs", "Jobs", "logs", s.loadLogsPage)
	s.mountPage("/nodes", "Nodes", "nodes", s.loadNodesPage)
	s.mountPage("/nodes/{name}", "Nodes", "node", s.loadNodePage)
	s.mountRoute("GET /*", accessPublic, s.writeErrorPage, func(_ http.ResponseWriter, r *http.Request) error {
		return newStatusError(http.StatusNotFound, "there is no page at %.100s", r.URL.Path)
	})
}

type overviewData struct {
	query.Status
	Timeline             timeline
	RateChart, WaitChart chart
	TypeCharts           []resourceTypeCharts
	NewestSessions       query.Page[query.Session]
	NotHealthyNodeCount  int
}

type resourceTypeCharts struct {
	query.ResourceTypeStats
	UsageChart, DemandChart chart
}

func (s *site) loadOverviewPage(*http.Request, *page) (_ any, err error) {
	var data overviewData
	if data.Status, err = s.Queries.GetStatus(); err != nil {
		return nil, err
	}
	samples := s.Queries.ListSamples()
	timeRange := newTimeline(samples, data.Now)
	data.Timeline, data.NotHealthyNodeCount = timeRange, data.Nodes.Total-data.Nodes.ByState[query.NodeHealthy]
	data.RateChart = timeRange.drawChart(func(sample *query.Sample) float64 { return sample.GrantsPerSecond }, nil, FormatCount)
	data.WaitChart = timeRange.drawChart(func(sample *query.Sample) float64 { return sample.WaitP50Ms }, nil, FormatMillis)

	currentSample := query.Sample{SampledAt: data.Now}
	for _, typeStats := range data.Types {
		currentSample.Types = append(currentSample.Types, query.TypeSample{Type: typeStats.Type, Capacity: typeStats.Capacity.CPUs, Used: typeStats.Allocated.CPUs, PendingCount: typeStats.PendingCount})
	}
	currentRange := newTimeline(append(samples, currentSample), data.Now)
	for _, typeStats := range data.Types {
		data.TypeCharts = append(data.TypeCharts, resourceTypeCharts{
			ResourceTypeStats: typeStats,
			UsageChart: currentRange.drawChart(func(sample *query.Sample) float64 { return float64(sample.GetTypeSample(typeStats.Type).Used) },
				func(sample *query.Sample) float64 { return float64(sample.GetTypeSample(typeStats.Type).Capacity) }, FormatCount),
			DemandChart: currentRange.drawChart(func(sample *query.Sample) float64 { return float64(sample.GetTypeSample(typeStats.Type).PendingCount) }, nil, FormatCount),
		})
	}
	data.NewestSessions, err = s.Queries.ListSessions(query.Query{Limit: 5})
	return data, err
}

type poolRow struct {
	query.Pool
	Usage query.PoolUsage
	// Positions of the bar's end and its markers, as percentages. An absent marker is "".
	Used, Share, Minimum, Maximum string
}

type poolsData struct {
	Type  string
	Types []link
	Total int
	Rows  []poolRow
}

func (s *site) loadPoolsPage(_ *http.Request, p *page) (any, error) {
	clusterStats, statsErr := s.Queries.GetClusterStats()
	pools, err := s.Queries.ListPools(p.Query)
	var data poolsData
	data.Type, data.Total = cmp.Or(p.Query.Type, selectDefaultType(clusterStats.Types, pools.Items)), pools.Total
	capacity, scale := 0.0, 1.0
	for _, typeStats := range clusterStats.Types {
		data.Types = append(data.Types, link{Text: typeStats.Type, URL: p.BuildURL("type", typeStats.Type), Current: typeStats.Type == data.Type})
		if typeStats.Type == data.Type {
			capacity = float64(typeStats.Capacity.CPUs)
		}
	}
	for _, pool := range pools.Items {
		usage := pool.GetUsage(data.Type)
		data.Rows = append(data.Rows, poolRow{Pool: pool, Usage: usage})
		scale = max(scale, usage.Used, usage.Share, min(usage.Minimum, capacity))
		if usage.Maximum != nil {
			scale = max(scale, min(*usage.Maximum, capacity))
		}
	}
	formatPosition := func(value float64) string {
		if value == 0 {
			return ""
		}
		return fmt.Sprintf("%.1f%%", 99*min(value/scale, 1))
	}
	for i := range data.Rows {
		row := &data.Rows[i]
		row.Used, row.Share, row.Minimum = formatPosition(row.Usage.Used), formatPosition(row.Usage.Share), formatPosition(row.Usage.Minimum)
		if row.Usage.Maximum != nil {
			row.Maximum = cmp.Or(formatPosition(*row.Usage.Maximum), "0%")
		}
	}
	return data, cmp.Or(statsErr, err)
}

// selectDefaultType returns the first resource type, preferring one with a starving pool and then one with a session.
func selectDefaultType(allTypeStats []query.ResourceTypeStats, pools []query.Pool) string {
	for _, predicate := range []func(query.PoolUsage) bool{
		func(usage query.PoolUsage) bool { return usage.Starving && usage.OverdueMs >= 0 },
		func(usage query.PoolUsage) bool { return usage.SessionCount > 0 },
	} {
		for _, typeStats := range allTypeStats {
			if slices.ContainsFunc(pools, func(pool query.Pool) bool { return predicate(pool.GetUsage(typeStats.Type)) }) {
				return typeStats.Type
			}
		}
	}
	if len(allTypeStats) == 0 {
		return ""
	}
	return allTypeStats[0].Type
}

type sessionsData struct {
	query.Page[query.Session]
	States    []string
	OnlyEnded bool
}

func (s *site) loadSessionsPage(_ *http.Request, p *page) (any, error) {
	list, err := s.Queries.ListSessions(p.Query)
	return sessionsData{list, query.SessionStates, p.Query.State == query.StateEnded || p.Query.State == query.StateFailed}, err
}

type sessionData struct {
	query.SessionDetail
	GrantPage query.Page[query.Grant]
}

func (s *site) loadSessionPage(r *http.Request, p *page) (any, error) {
	session, err := s.Queries.GetSession(getPathParameter(r, "handle"))
	if err != nil {
		return nil, err
	}
	p.Title = TruncateText(cmp.Or(session.Name, session.Handle), 60)
	grants, err := s.Queries.ListSessionGrants(session.Handle, p.Query)
	return sessionData{session, grants}, err
}

// maxHeatMapCells limits the heat map. Above this node count, the map has one cell per rack.
const maxHeatMapCells = 1200

type heatMapRow struct {
	query.Rack
	Cells []*query.Node
}

type nodesData struct {
	query.Page[query.Node]
	Counts        query.NodeCounts
	States, Types []string
	Racks         query.Page[query.Rack]
	HeatMapRows   []heatMapRow
	MissingHosts  query.Page[string]
}

func (s *site) loadNodesPage(_ *http.Request, p *page) (any, error) {
	var data nodesData
	heatMapQuery := p.Query
	heatMapQuery.Sort, heatMapQuery.Offset, heatMapQuery.Limit = "", 0, maxHeatMapCells
	var errs [6]error
	var clusterStats query.ClusterStats
	data.Page, errs[0] = s.Queries.ListNodes(p.Query)
	data.Racks, errs[1] = s.Queries.ListRacks(heatMapQuery)
	data.Counts, errs[2] = s.Queries.CountNodes()
	clusterStats, errs[3] = s.Queries.GetClusterStats()
	data.MissingHosts, errs[4] = s.Queries.ListMissingHosts(query.Query{Search: p.Query.Search, Limit: defaultPageRows})
	for _, typeStats := range clusterStats.Types {
		data.Types = append(data.Types, typeStats.Type)
	}
	for _, state := range query.NodeStates {
		if data.Counts.ByState[state] > 0 || state == p.Query.State {
			data.States = append(data.States, state)
		}
	}
	data.States = append(data.States, query.NodeSchedulable)
	if data.Total <= maxHeatMapCells || data.Racks.Total == 1 {
		var cells query.Page[query.Node]
		cells, errs[5] = s.Queries.ListNodes(heatMapQuery)
		data.HeatMapRows = buildHeatMapRows(data.Racks.Items, cells.Items)
	}
	return data, cmp.Or(errs[:]...)
}

func buildHeatMapRows(racks []query.Rack, nodes []query.Node) (rows []heatMapRow) {
	cells := map[string][]*query.Node{}
	for i := range nodes {
		if rack := cmp.Or(nodes[i].Rack, query.NoRack); nodes[i].IsLive() {
			cells[rack] = append(cells[rack], &nodes[i])
		}
	}
	for _, rack := range racks {
		rows = append(rows, heatMapRow{rack, cells[rack.Name]})
	}
	return rows
}

type nodeData struct {
	query.NodeDetail
	GrantPage query.Page[query.Grant]
}

func (s *site) loadNodePage(r *http.Request, p *page) (any, error) {
	node, err := s.Queries.GetNode(getPathParameter(r, "name"))
	if err != nil {
		return nil, err
	}
	p.Title = TruncateText(node.Name, 60)
	grants, err := s.Queries.ListNodeGrants(node.Name, p.Query)
	return &nodeData{node, grants}, err
}
