package web

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/clustermanager/query"
	"corona/clustermanager/scheduler"
	"corona/conf/loader"
	"corona/internal/auth"
	"corona/internal/testutil"
	"corona/model"
	"corona/web"
)

// operation is an operation of the served OpenAPI document, with its method and path.
type operation struct {
	*openapi3.Operation
	method, path string
}

func (c *cluster) loadOperations() (operations []operation) {
	file, err := openapi3.NewLoader().LoadFromData([]byte(c.getPage("/api/v1/openapi.json")))
	require.NoError(c.T, err)
	require.NoError(c.T, file.Validate(c.T.Context()))
	for _, path := range slices.Sorted(slices.Values(file.Paths.InMatchingOrder())) {
		for method, definition := range file.Paths.Value(path).Operations() {
			operations = append(operations, operation{definition, method, path})
		}
	}
	return operations
}

func (o operation) formatRequestLine(handle, node, job string) string {
	return o.method + " " + web.APIRoot + strings.NewReplacer("{handle}", handle, "{name}", node, "/jobs/{id}", job).Replace(o.path)
}

func (o operation) validateResponse(t *testing.T, result httpResponse) {
	t.Helper()
	switch definition := o.Responses.Status(result.status); {
	case definition == nil:
		t.Errorf("%s %s: status %d: %s", o.method, o.path, result.status, result.body)
	case result.status == http.StatusOK:
		if err := definition.Value.Content.Get(result.header.Get("Content-Type")).Schema.Value.VisitJSON(decodeJSON[any](t, result.body)); err != nil {
			t.Errorf("%s %s: %.600s", o.method, o.path, err)
		}
	}
}

func TestResponsesMatchOpenAPI(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	c.StartAgent("worker")
	job := c.submitJob(c.Admin, "mixed", 3, `echo hello; case $CORONA_TASK_INDEX in 1) exit 3;; 2) sleep 600;; esac`)
	c.waitForJob(job, "1 succeeded, 1 failed, 1 running")
	c.blacklistNode("n1")
	admin := makeBearerHeader(c.readAdminToken())
	config, err := loader.Source{File: c.configPath}.Load()
	require.NoError(t, err)
	link := decodeJSON[web.SignInLink](t, c.requireStatus(http.StatusOK, "POST /api/v1/signin/links", "", admin...))
	bodies := map[string]string{
		"/cluster/safemode": `{"on": false}`, "/cluster/restart-nodes": `{"batch": 1}`, "/cluster/plan": encodeJSON(t, config.Policy),
		"/jobs/{id}/logs": `{"wait_ms": 1000}`, "/signin": fmt.Sprintf(`{"code": %q}`, extractSignInCode(link.Path)),
	}
	operations := c.loadOperations()
	// Cancel and kill run last, because the other operations need a running job and session.
	isTerminating := func(o operation) bool {
		return strings.HasSuffix(o.path, "/cancel") || strings.HasSuffix(o.path, "/kill")
	}
	for _, isFinalPass := range []bool{false, true} {
		for _, o := range operations {
			if isTerminating(o) != isFinalPass || o.path == "/nodes/{name}/remove" { // needs a lost node; see TestLostAndAbsentNodesAreListed
				continue
			}
			if o.RequestBody != nil {
				require.NoError(t, o.RequestBody.Value.Content.Get("application/json").Schema.Value.VisitJSON(decodeJSON[any](t, bodies[o.path])))
			}
			line := o.formatRequestLine(c.uncapped.Handle(), "n1", job)
			o.validateResponse(t, c.sendRequest(line, bodies[o.path], admin...))
			for _, p := range o.Parameters {
				for _, enumValue := range p.Value.Schema.Value.Enum {
					o.validateResponse(t, c.sendRequest(fmt.Sprint(line, "?", p.Value.Name, "=", enumValue), "", admin...))
				}
			}
		}
	}
	for _, o := range operations { // responses for ended sessions and jobs have different fields
		if o.method == http.MethodGet {
			o.validateResponse(t, c.sendRequest(o.formatRequestLine(c.uncapped.Handle(), "worker", job), ""))
		}
	}
}

func TestEmptyClusterHasEmptyLists(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "")
	for _, o := range c.loadOperations() {
		if o.method == http.MethodGet && !strings.Contains(o.path, "{") {
			o.validateResponse(t, c.sendRequest(o.formatRequestLine("", "", ""), ""))
		}
	}
	for _, list := range []string{"pools", "sessions", "nodes", "racks", "jobs", "missing-hosts"} {
		require.Equal(t, `{"total":0,"offset":0,"limit":100,"items":[]}`+"\n", c.getPage("/api/v1/"+list), list)
	}
}

func listNames(c *cluster, path string) string {
	c.T.Helper()
	var names []string
	for _, item := range getJSON[query.Page[struct{ Name, Path string }]](c, path).Items {
		names = append(names, item.Name+item.Path)
	}
	return strings.Join(names, ",")
}

func TestListsFilterAndSort(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	c.blacklistNode("n10")
	c.submitJob(c.Admin, "first", 2, "true")
	c.submitJob(c.ConnectAs("ada", auth.RoleUser), "second", 1, "true")
	c.mustRunCLI("job", "cancel", "1")
	c.mustRunCLI("node", "drain", "n2")
	for path, expected := range map[string]string{
		"/sessions":                         "second,reindex,nightly etl",
		"/sessions?state=all&user=ada":      "second,nightly etl,broken",
		"/sessions?state=ended":             "first,broken",
		"/sessions?state=failed&pool=ads":   "broken",
		"/sessions?pool=ad":                 "",
		"/sessions?pool=ads.etl,search":     "reindex,nightly etl",
		"/sessions?q=ETL+ada":               "nightly etl",
		"/sessions?type=map&sort=running":   "nightly etl,reindex",
		"/sessions?sort=-pending":           "reindex,nightly etl,second",
		"/nodes":                            "n1,n2,n10",
		"/nodes?sort=-name":                 "n10,n2,n1",
		"/nodes?rack=left":                  "n1,n2",
		"/nodes?q=right":                    "n10",
		"/nodes?state=draining":             "n2",
		"/nodes?state=blacklisted":          "n10",
		"/nodes?state=free&type=MAP":        "",
		"/nodes?state=free&type=REDUCE":     "n1,n10",
		"/racks":                            "left,right",
		"/pools":                            "ads,ads.etl,default,default.ada,search,search.index",
		"/pools?state=active&type=MAP&q=se": "search,search.index",
		"/jobs":                             "second,first",
		"/jobs?state=active":                "second",
		"/jobs?user=admin":                  "first",
		"/jobs?sort=-tasks":                 "first,second",
	} {
		require.Equal(t, expected, listNames(c.cluster, path), path)
	}
	require.Equal(t, []string{"127.0.0.1", "absent"}, getJSON[query.Page[string]](c.cluster, "/missing-hosts").Items, "missing hosts")
}

func TestPaginationReturnsEachItemOnce(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	job := c.submitJob(c.Admin, "many", 25, "true")
	_, err := c.uncapped.Request(t.Context(), slices.Repeat([]client.SlotRequest{{Type: model.TypeReduce}}, 6)...)
	require.NoError(t, err)
	c.mustRunCLI("node", "undrain", "n1")
	for path, total := range map[string]int{
		"/sessions?state=all&sort=user&": 4, "/nodes?sort=state&": 3, "/pools?": 6, job + "/tasks?": 25,
		"/sessions/" + c.uncapped.Handle() + "/grants?": 13, "/nodes/n1/grants?": 6,
	} {
		fullList := getJSON[query.Page[map[string]any]](c.cluster, path)
		require.Equal(t, []int{total, total}, []int{fullList.Total, len(fullList.Items)}, path)
		for _, limit := range []int{1, 2, 5} {
			var joined []map[string]any
			for offset := 0; offset <= total; offset += limit {
				page := getJSON[query.Page[map[string]any]](c.cluster, fmt.Sprint(path, "limit=", limit, "&offset=", offset))
				require.Equal(t, []int{total, offset, limit}, []int{page.Total, page.Offset, page.Limit}, path)
				joined = append(joined, page.Items...)
			}
			require.Equal(t, getItemKeys(fullList.Items), getItemKeys(joined), path)
		}
	}
	require.Equal(t, query.MaxLimit, getJSON[query.Page[any]](c.cluster, "/nodes?limit=2000000000&offset=2000000000").Limit, "the largest page")
}

func getItemKeys(items []map[string]any) (keys []string) {
	for _, item := range items {
		keys = append(keys, fmt.Sprint(item["name"], item["path"], item["id"], item["index"]))
	}
	return keys
}

func TestNodeListStaysSortedDuringChurn(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "")
	c.addNodes("n1", "n3", "n5")
	admin := makeBearerHeader(c.readAdminToken())
	for round := range 10 {
		name := fmt.Sprint("n", 2*(round%3))
		c.addNodes(name)
		c.requireStatus(http.StatusNoContent, "POST /api/v1/nodes/"+name+"/restart", "", admin...)
		require.Equal(t, strings.Join(slices.Sorted(slices.Values([]string{"n1", "n3", "n5", name})), ","), listNames(c, "/nodes"), "with "+name)
		c.sendHeartbeat(name, name)
		c.requireStatus(http.StatusNoContent, "POST /api/v1/nodes/n1/undrain", "", admin...)
		require.Equal(t, "n1,n3,n5", listNames(c, "/nodes"), "without "+name)
	}
}

func TestInvalidRequestsReturnDescriptiveErrors(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	job, admin := c.submitJob(c.Admin, "job", 1, "true"), makeBearerHeader(c.readAdminToken())
	for _, testCase := range []struct {
		line, body   string
		status       int
		expectedText string
	}{
		{"GET /sessions?state=asleep", "", 400, "running, waiting"},
		{"GET /nodes?sort=colour", "", 400, "grants, memory"},
		{"GET /pools?limit=-1", "", 400, "whole number"},
		{"GET /jobs?offset=99999999999999999999", "", 400, "whole number"},
		{"GET /nodes?q=" + strings.Repeat("x", 300), "", 400, "256 bytes"},
		{"GET /sessions/2", "", 400, "give more of it"},
		{"GET /sessions/nobody", "", 404, "corona session list"},
		{"GET /nodes/nowhere", "", 404, "corona node list"},
		{"GET /jobs/99", "", 404, "99"},
		{"GET /jobs/x/tasks", "", 404, "corona job list"},
		{"GET " + job + "/tasks?group=none", "", 400, "the groups are main"},
		{"GET /nodes/n1/drain", "", 404, "openapi.json"},
		{"DELETE /status", "", 404, "openapi.json"},
		{"POST /sessions/last/kill", "", 404, "whole handle"},
		{"POST /sessions/" + c.ended.Handle() + "/kill", "", 409, "already ended"},
		{"POST /cluster/safemode", "", 400, "JSON body"},
		{"POST /cluster/safemode", "{}", 400, `"on"`},
		{"POST /cluster/safemode", `{"off": true}`, 400, `"off"`},
		{"POST /cluster/restart-nodes", `{"batch": -1}`, 400, "batch"},
		{"POST /cluster/plan", `{}`, 400, "slots"},
		{"POST " + job + "/logs", `{"stream": "stdin"}`, 400, "stdout, stderr"},
		{"POST /signin", `{"code": "` + strings.Repeat("x", 2000) + `"}`, 413, "at most 1024 bytes"},
	} {
		result := c.sendRequest(strings.Replace(testCase.line, " ", " "+web.APIRoot, 1), testCase.body, admin...)
		if result.status != testCase.status || !strings.Contains(result.body, testCase.expectedText) {
			t.Errorf("%.60s: response is %d %q, expected %d containing %q", testCase.line, result.status, result.body, testCase.status, testCase.expectedText)
		}
	}
	testutil.RequireContains(t, c.requireStatus(http.StatusNotFound, "GET /sessions/nobody", ""), "<code>corona session list --state all</code>")
	testutil.RequireContains(t, c.requireStatus(http.StatusBadRequest, "GET /nodes?state=odd", ""), "<h1>Bad Request</h1>")
	assertContainsNone(t, c.sendRequest("GET /static/../templates/layout.html", "").body, "{{")
}

func TestStatusReportsWarningsAndPendingReasons(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	c.blacklistNode("n10")
	c.submitJob(c.Admin, "unschedulable", 1, "true")
	c.mustRunCLI("safemode", "on")
	status := getJSON[query.Status](c.cluster, "/status")
	var warnings []string
	for _, warning := range status.Warnings {
		warnings = append(warnings, warning.Level+": "+warning.Text)
		if warning.Page != "" {
			c.getPage(warning.Page)
		}
		c.mustRunCLI(strings.Fields(warning.Command)[1:]...)
	}
	require.Equal(t, []string{
		"critical: Safe mode is on: nothing is granted, and nothing expires", "critical: No node offers CONTAINER, with 1 request pending",
		"warning: 1 node blacklisted", "warning: 2 hosts on the include list without a node: 127.0.0.1, absent",
	}, warnings, "warnings")
	require.Equal(t, []query.UserUsage{{User: "bob", SessionCount: 1, RunningCount: 7, PendingCount: 13}, {User: "ada", SessionCount: 1, RunningCount: 5, PendingCount: 3}}, status.TopUsers[:2], "users")

	status = getJSON[query.Status](c.cluster, "/status")
	reasons := map[string]scheduler.PendingReasonKind{}
	for _, wait := range status.LongestWaits {
		if wait.PendingReason != nil { // nil if the time budget for computing reasons ran out
			reasons[wait.Name] = wait.PendingReason.Kind
		}
	}
	require.Equal(t, 3, len(status.LongestWaits), "waits")
	require.Equal(t, scheduler.ReasonPoolMaximum, reasons["nightly etl"], "the longest wait")
}

func TestLateStateUsesPerKindExpiry(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "[nodes]\nagent_expiry = \"12s\"\n")
	c.addNodes("tracker")
	c.StartAgent("worker").Kill()
	lateNodes := waitForJSON(c, "/nodes?state=late", func(p query.Page[query.Node]) bool { return p.Total > 0 })
	require.Equal(t, []any{1, "worker"}, []any{lateNodes.Total, lateNodes.Items[0].Name}, "late")
}

func TestJobCommandsAreVisibleOnlyToOwner(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "")
	c.StartAgent("worker")
	ada := c.ConnectAs("ada", auth.RoleUser)
	job := c.submitJob(ada, "job", 1, "echo confidential-text >&2; false")
	jobStatus := c.waitForJob(job, "1 failed")
	bob := makeBearerHeader(c.createToken("bob", auth.RoleUser))
	for _, path := range []string{job, job + "/logs", "/jobs", "/sessions/" + jobStatus.Session, "/api/v1/jobs", web.APIRoot + job, web.APIRoot + job + "/tasks"} {
		assertContainsNone(t, c.getPage(path), "confidential")
		assertContainsNone(t, c.requireStatus(http.StatusOK, "GET "+path, "", bob...), "confidential")
	}
	testutil.RequireContains(t, c.requireStatus(http.StatusOK, "GET "+web.APIRoot+job, "", makeBearerHeader(ada.Options().Token)...), "confidential")
}
