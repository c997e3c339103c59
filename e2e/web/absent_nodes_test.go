package web

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/query"
	"corona/internal/testutil"
)

func TestLostAndAbsentNodesAreListed(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "[nodes]\nexpiry = \"1s\"\n")
	c.StartAgent("worker")
	c.addNodes("n1")
	waitForJSON(c, "/nodes?state=lost", func(page query.Page[query.Node]) bool { return page.Total == 1 })
	testutil.RequireContains(t, c.runCLI("node", "drain", "typo").stderr, `node "typo" is absent`)

	testutil.RequireContains(t, c.getTable("node", "list"), "n1 - lost ", "typo - absent ")
	testutil.RequireContains(t, c.mustRunCLI("status"), "1 node lost: n1", "1 node drained and absent")
	for name, state := range map[string]string{"n1": query.NodeLost, "typo": query.NodeUnregistered} {
		result := c.runCLI("node", "show", name, "--json")
		require.Equal(t, 1, result.code)
		require.Equal(t, state, decodeJSON[query.Node](t, result.stdout).State)
		require.Equal(t, 1.0, c.getMetrics()[`corona_nodes{state="`+state+`"}`])
		testutil.RequireContains(t, c.getPage("/nodes?state="+state), `id="node-`+name+`"`)
		testutil.RequireContains(t, c.getPage("/nodes/"+name), ">"+state+"<")
	}
	testutil.RequireContains(t, c.getPage("/"), "; 1 lost")
	require.Equal(t, 1, getJSON[query.Status](c, "/status").Nodes.Total)
	require.Equal(t, 1, getJSON[query.Page[query.Rack]](c, "/racks").Items[0].NodeCount)

	testutil.RequireContains(t, c.runCLI("node", "remove", "worker").stderr, "is live")
	for _, path := range []string{"/nodes", "/nodes/{name}", "/nodes/{name}/grants", "/nodes/{name}/remove"} {
		operations := c.loadOperations()
		o := operations[slices.IndexFunc(operations, func(o operation) bool { return o.path == path })]
		o.validateResponse(t, c.sendRequest(o.formatRequestLine("", "n1", ""), "", makeBearerHeader(c.readAdminToken())...))
	}
	c.mustRunCLI("node", "undrain", "typo")
	assertContainsNone(t, c.mustRunCLI("node", "list")+c.mustRunCLI("status"), "n1", "typo", "lost")
}

func TestDisconnectedAgentIsUnhealthy(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "")
	c.StartAgent("worker").Kill()
	waitForJSON(c, "/status", func(status query.Status) bool { return status.Nodes.ByState[query.NodeUnhealthy] == 1 })
	waitForJSON(c, "/nodes?state=unhealthy", func(page query.Page[query.Node]) bool { return page.Total == 1 })
	for _, text := range []string{c.mustRunCLI("node", "list"), c.mustRunCLI("node", "show", "worker"), c.mustRunCLI("status"), c.getPage("/nodes"), c.getPage("/nodes/worker")} {
		testutil.RequireContains(t, text, "unhealthy", "out of touch")
	}
	testutil.RequireContains(t, c.getPage("/metrics"), `corona_node_unhealthy{cause="out of touch",node="worker"} 1`)
}
