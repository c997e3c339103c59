package web

import (
	"cmp"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"corona/clustermanager/query"
	"corona/internal/httpserver"
	"corona/model"
)

// This file serves the URLs of Facebook's Corona. Page URLs redirect to the equivalent pages, and the JSON endpoints keep
// the original table format, whose cells are HTML fragments.

var legacyResourceTypes = []string{model.TypeMap, model.TypeReduce, model.TypeJobTracker}

func (s *site) mountLegacyRoutes() {
	for path, buildRows := range map[string]func(query.Query) ([][]string, error){
		"/active_json.jsp": s.buildActiveRows, "/retired_json.jsp": s.buildRetiredRows, "/pool_json.jsp": s.buildPoolRows,
	} {
		s.mountRoute(path, accessRead, httpserver.WriteError, func(w http.ResponseWriter, r *http.Request) error {
			cells, err := buildRows(parseLegacyFilters(r.URL.Query()))
			if err == nil {
				writeJSON(w, map[string][][]string{"aaData": append([][]string{}, cells...)})
			}
			return err
		})
	}
	for path, buildTarget := range map[string]func(url.Values) string{
		"/cm.jsp": buildSummaryRedirect, "/cm_old.jsp": buildSummaryRedirect, "/machines.jsp": buildMachinesRedirect,
		"/jobresources.jsp": func(values url.Values) string { return strings.TrimSuffix(BuildSessionPath(values.Get("id")), "/") },
	} {
		s.mountRoute("GET "+path, accessPublic, s.writeErrorPage, func(w http.ResponseWriter, r *http.Request) error {
			w.Header().Set("Location", buildTarget(r.URL.Query()))
			w.WriteHeader(http.StatusFound)
			return nil
		})
	}
}

func parseLegacyFilters(values url.Values) query.Query {
	parseItems := func(names ...string) []string {
		return slices.DeleteFunc(parseListParameter(values, names...), func(item string) bool { return item == "null" })
	}
	return query.Query{Users: parseItems("users"), Pools: parseItems("poolGroups", "poolInfos")}
}

func buildSummaryRedirect(values url.Values) string {
	if filters := EncodeQuery(parseLegacyFilters(values)); len(filters) > 0 {
		return appendQueryString("/sessions", filters)
	}
	return "/"
}

func buildMachinesRedirect(values url.Values) string {
	var q query.Query
	if state := values.Get("type"); state == query.NodeBlacklisted || state == query.NodeExcluded || state == query.NodeSchedulable {
		q.State, q.Type = state, values.Get("resourceType")
	}
	return appendQueryString("/nodes", EncodeQuery(q))
}

func formatLegacyTime(millis int64) string {
	return time.UnixMilli(millis).Format("2006/01/02 15:04:05")
}

func formatAnchor(target, text string) string {
	if target == "" {
		return html.EscapeString(text)
	}
	return `<a href="` + html.EscapeString(target) + `">` + html.EscapeString(text) + "</a>"
}

func appendNumbers[N int | int64](cells []string, numbers ...N) []string {
	for _, number := range numbers {
		cells = append(cells, fmt.Sprint(number))
	}
	return cells
}

func (s *site) buildSessionRows(q query.Query, buildLeadingCells func(*query.Session) []string, getCounts func(query.TypeUsage) []int64) (rows [][]string, err error) {
	selected, err := s.Queries.ListAllSessions(q)
	for _, session := range slices.Backward(selected) {
		cells := buildLeadingCells(session)
		for _, resourceType := range legacyResourceTypes {
			usage := session.GetUsage(resourceType)
			cells = appendNumbers(cells, getCounts(usage)...)
			if resourceType != model.TypeJobTracker {
				var peaks [3]int64
				copy(peaks[:], usage.PeakBytes)
				cells = append(cells, query.FormatBytes(peaks[0]), query.FormatBytes(peaks[1]), query.FormatBytes(peaks[2]))
			}
		}
		rows = append(rows, cells)
	}
	return rows, err
}

func buildOwnerCells(session *query.Session) []string {
	group, pool, _ := strings.Cut(session.Pool, ".")
	return []string{html.EscapeString(session.User), html.EscapeString(group), html.EscapeString(pool), session.Priority}
}

func (s *site) buildActiveRows(q query.Query) ([][]string, error) {
	return s.buildSessionRows(q, func(session *query.Session) []string {
		name := formatAnchor("jobresources.jsp?id="+url.QueryEscape(session.Handle), session.Name)
		return append([]string{formatAnchor(sanitizeURL(session.URL), session.Handle), formatLegacyTime(session.StartedAt), name}, buildOwnerCells(session)...)
	}, func(usage query.TypeUsage) []int64 {
		return []int64{int64(usage.RunningCount), int64(usage.PendingCount), usage.RequestCount}
	})
}

func (s *site) buildRetiredRows(q query.Query) ([][]string, error) {
	q.State = query.StateEnded
	return s.buildSessionRows(q, func(session *query.Session) []string {
		cells := []string{formatAnchor(sanitizeURL(session.URL), session.Handle), formatLegacyTime(session.StartedAt), formatLegacyTime(session.EndedAt), html.EscapeString(session.Name)}
		return append(append(cells, buildOwnerCells(session)...), session.Status)
	}, func(usage query.TypeUsage) []int64 { return []int64{usage.GrantCount - usage.RevocationCount} })
}

func (s *site) buildPoolRows(q query.Query) (rows [][]string, err error) {
	pools, err := s.Queries.ListAllPools(q)
	formatSpan := func(text string) string { return "<span>" + html.EscapeString(text) + "</span>" }
	sums := make([][6]int64, len(legacyResourceTypes)) // index 5 is -1 if any pool has no maximum
	for _, pool := range pools {
		group, name, _ := strings.Cut(pool.Path, ".")
		cells := []string{formatSpan(group), formatSpan(cmp.Or(name, "-")), string(pool.Mode), fmt.Sprint(!pool.Protected), fmt.Sprint(pool.RequestMax), fmt.Sprint(pool.Priority)}
		for i, resourceType := range legacyResourceTypes {
			usage := pool.GetUsage(resourceType)
			counts := [6]int64{int64(usage.SessionCount), int64(usage.RunningCount + usage.PendingCount), int64(usage.RunningCount), int64(usage.Share), int64(usage.Minimum), -1}
			if usage.Maximum != nil {
				counts[5] = int64(*usage.Maximum)
			}
			starvingSeconds := int64(-1)
			if usage.Starving {
				starvingSeconds = usage.OverdueMs / 1000
			}
			cells = appendNumbers(appendPoolCounts(cells, counts), int64(pool.Weight), starvingSeconds, usage.FirstWaitMs)
			for j, count := range counts {
				if pool.Leaf && name != "" {
					sums[i][j] = addLimits(sums[i][j], count)
				}
			}
		}
		rows = append(rows, cells)
	}
	total := []string{"all pool groups", "all pools", "-", "-", "-", "-"}
	for _, counts := range sums {
		total = append(appendPoolCounts(total, counts), "-", "-", "-")
	}
	return append(rows, total), err
}

func addLimits(a, b int64) int64 {
	if a < 0 || b < 0 {
		return -1
	}
	return a + b
}

func appendPoolCounts(cells []string, counts [6]int64) []string {
	if counts[5] < 0 {
		return append(appendNumbers(cells, counts[:5]...), "-")
	}
	return appendNumbers(cells, counts[:]...)
}
