package web

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

var legacyTimePattern = regexp.MustCompile(`\d{4}/\d\d/\d\d \d\d:\d\d:\d\d`)

// getLegacyRows returns the rows of a legacy Corona JSON table, with cells joined by "|" and timestamps replaced by "TIME".
func (c *cluster) getLegacyRows(path string) (rows []string) {
	result := c.sendRequest("GET "+path, "")
	require.Equal(c.T, []string{"application/json", "no-store"}, []string{result.header.Get("Content-Type"), result.header.Get("Cache-Control")}, path)
	for _, cells := range decodeJSON[struct{ AaData [][]string }](c.T, result.body).AaData {
		rows = append(rows, legacyTimePattern.ReplaceAllString(strings.Join(cells, "|"), "TIME"))
	}
	return rows
}

func TestLegacyJSONCellsAreCompatible(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	const noMemory = "|0 B|0 B|0 B"
	handle := c.capped.Handle()
	require.Equal(t, []string{
		`<a href="https://tracker.test/job?id=1">` + handle + `</a>|TIME|<a href="jobresources.jsp?id=` + handle + `">nightly etl</a>|ada|ads|etl|NORMAL` +
			"|5|3|8" + noMemory + "|0|0|0" + noMemory + "|0|0|0",
	}, c.getLegacyRows("/active_json.jsp?users=ada,eve&poolGroups=null"), "active")
	require.Equal(t, []string{
		c.ended.Handle() + "|TIME|TIME|broken|ada|ads|etl|NORMAL|FAILED|2" + noMemory + "|0" + noMemory + "|0",
	}, c.getLegacyRows("/retired_json.jsp"), "retired")
	for filters, rows := range map[string]int{"": 2, "users=null": 2, "poolGroups=ads&poolInfos=search.index": 2, "users=bob&poolGroups=ads": 0} {
		require.Equal(t, rows, len(c.getLegacyRows("/active_json.jsp?"+filters)), filters)
	}
	require.Equal(t, `{"aaData":[]}`+"\n", c.getPage("/retired_json.jsp?users=bob"), "no rows")

	pools := c.getLegacyRows("/pool_json.jsp?users=nobody")
	require.Equal(t, 5, len(pools), "rows of pools")
	testutil.RequireContains(t, pools[0], "<span>ads</span>|<span>-</span>|PRIORITY|true|false|0|1|8|5|5|0|-|1|-1|")
	testutil.RequireContains(t, pools[1], "<span>ads</span>|<span>etl</span>|FIFO|true|false|0|1|8|5|5|0|5|1|-1|")
	testutil.RequireContains(t, pools[4], "all pool groups|all pools|-|-|-|-|2|28|12|12|2|-|-|-|-|")
	for _, row := range pools {
		require.Equal(t, 6+3*9, strings.Count(row, "|")+1, "cells")
	}
}

func TestLegacyPagesRedirect(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	for from, to := range map[string]string{
		"/cm.jsp":                     "/",
		"/cm.jsp?users=null":          "/",
		"/cm_old.jsp?users=ada,bob":   "/sessions?user=ada%2Cbob",
		"/machines.jsp?type=alive":    "/nodes",
		"/machines.jsp?type=all":      "/nodes",
		"/machines.jsp?type=excluded": "/nodes?state=excluded",
		"/jobresources.jsp":           "/sessions",

		"/cm.jsp?poolGroups=ads&poolInfos=search.index":  "/sessions?pool=ads%2Csearch.index",
		"/cm.jsp?toKillSessionId=" + c.uncapped.Handle(): "/",
		"/machines.jsp?type=free&resourceType=REDUCE":    "/nodes?state=free&type=REDUCE",
		"/jobresources.jsp?id=" + c.uncapped.Handle():    "/sessions/" + c.uncapped.Handle(),
	} {
		result := c.sendRequest("GET "+from, "")
		require.Equal(t, []any{http.StatusFound, to}, []any{result.status, result.header.Get("Location")}, from)
		c.getPage(to)
	}
	require.Equal(t, "/sessions/%2F%2Felsewhere.test", c.sendRequest("GET /jobresources.jsp?id=//elsewhere.test", "").header.Get("Location"), "a handle with slashes")
	require.Equal(t, "reindex,nightly etl", listNames(c.cluster, "/sessions"), "sessions")
}
