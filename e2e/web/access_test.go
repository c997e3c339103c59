package web

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/clustermanager/query"
	"corona/internal/auth"
	"corona/internal/testutil"
	"corona/web"
)

func extractSignInCode(link string) string {
	_, code, _ := strings.Cut(strings.TrimSpace(link), "#signin=")
	return code
}

func (c *cluster) createSignInBody(token string) string {
	return fmt.Sprintf(`{"code": %q}`, extractSignInCode(c.mustRunCLI("ui", "--token", token)))
}

// signIn redeems a sign-in link for token, and returns the header name and value that a browser would then send.
func (c *cluster) signIn(token string) []string {
	result := c.requireStatus(http.StatusOK, "POST /api/v1/signin", c.createSignInBody(token))
	assertContainsNone(c.T, result, token)
	return []string{"Corona-Browser-Key", decodeJSON[struct{ Key string }](c.T, result).Key}
}

func TestEveryMutationRequiresAuthorization(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	job := c.submitJob(c.ConnectAs("bob", auth.RoleUser), "bob's", 1, "true")
	eve, agent, admin := c.createToken("eve", auth.RoleUser), c.createToken("machine", auth.RoleAgent), makeBearerHeader(c.readAdminToken())
	evesBrowser := c.signIn(eve)
	for _, o := range c.loadOperations() {
		line := o.formatRequestLine(c.uncapped.Handle(), "n1", job)
		if o.method == http.MethodGet || o.path == "/signin" || o.path == "/signout" {
			continue
		}
		c.requireStatus(http.StatusUnauthorized, line, "{}")
		c.requireStatus(http.StatusUnauthorized, line, "{}", makeBearerHeader("corona_nonsense")...)
		c.requireStatus(http.StatusUnauthorized, line, "{}", "Corona-Browser-Key", "NONSENSE")
		c.requireStatus(http.StatusForbidden, line, "{}", makeBearerHeader(agent)...)
		c.requireStatus(http.StatusForbidden, line, "{}", evesBrowser...)
		if o.path != "/signin/links" { // every other operation requires the admin role or ownership by bob
			c.requireStatus(http.StatusForbidden, line, "{}", makeBearerHeader(eve)...)
		}
		c.requireStatus(http.StatusForbidden, line, "{}", append(admin, "Sec-Fetch-Site", "cross-site")...)
		c.requireStatus(http.StatusForbidden, line, "{}", append(admin, "Origin", "http://elsewhere.test")...)
	}
	c.requireStatus(http.StatusNoContent, "POST /api/v1/nodes/n2/undrain", "", admin...)
	status := getJSON[query.Status](c.cluster, "/status")
	require.Equal(t, []any{false, 3, 3, 0}, []any{status.SafeMode, status.Sessions.Running, status.Nodes.ByState[query.NodeHealthy], status.Nodes.Restarting}, "unchanged state")
}

func TestOwnerCanKillCancelAndRetry(t *testing.T) {
	t.Parallel()
	c := startBusyCluster(t)
	bob := c.ConnectAs("bob", auth.RoleUser)
	job, browser := c.submitJob(bob, "bob's", 1, "true"), c.signIn(bob.Options().Token)
	c.requireStatus(http.StatusNoContent, "POST /api/v1/sessions/"+c.uncapped.Handle()+"/kill", "", browser...)
	require.Equal(t, "killed by bob", getJSON[query.SessionDetail](c.cluster, web.BuildSessionPath(c.uncapped.Handle())).EndReason, "the cause")
	c.requireStatus(http.StatusNoContent, "POST "+web.APIRoot+job+"/cancel", "", browser...)
	c.waitForJob(job, "1 cancelled")
	c.requireStatus(http.StatusNoContent, "POST "+web.APIRoot+job+"/retry", "", browser...)
	c.waitForJob(job, "1 waiting")
}

func TestSignInLinksAndKeysAreInvalidated(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "[server]\ntrusted_networks = []\n")
	issued, err := c.Admin.Tokens().CreateToken(t.Context(), "ada", auth.RoleUser.String())
	require.NoError(t, err)
	ada := issued.Token
	signInBody := c.createSignInBody(ada)
	c.requireStatus(http.StatusOK, "POST /api/v1/signin", signInBody)
	testutil.RequireContains(t, c.requireStatus(http.StatusUnauthorized, "POST /api/v1/signin", signInBody), "corona ui")

	first, second, unused := c.signIn(ada), c.signIn(ada), c.createSignInBody(ada)
	c.requireStatus(http.StatusNoContent, "POST /api/v1/signout", "", first...)
	c.requireStatus(http.StatusUnauthorized, "GET /nodes", "", first...)
	c.requireStatus(http.StatusOK, "GET /nodes", "", second...)
	c.mustRunCLI("token", "revoke", issued.Info.ID)
	c.requireStatus(http.StatusUnauthorized, "GET /nodes", "", second...)
	c.requireStatus(http.StatusUnauthorized, "POST /api/v1/signin", unused)
}

// readOnlyPaths has a sample of each kind of endpoint that exposes cluster state.
var readOnlyPaths = []string{"/", "/pools", "/sessions", "/jobs", "/nodes", "/api/v1/status", "/api/v1/nodes", "/metrics", "/active_json.jsp", "/pool_json.jsp"}

func TestReadsFromUntrustedNetworkRequireToken(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "[server]\ntrusted_networks = [\"10.0.0.0/8\"]\n")
	ada := makeBearerHeader(c.createToken("ada", auth.RoleUser))
	for _, path := range readOnlyPaths {
		testutil.RequireContains(t, c.requireStatus(http.StatusUnauthorized, "GET "+path, "", "X-Forwarded-For", "10.0.0.1"), "corona ui")
		c.requireStatus(http.StatusOK, "GET "+path, "", ada...)
	}
	for _, path := range []string{"/healthz", "/readyz", "/static/app.js"} {
		c.getPage(path)
	}
}

func TestUnknownHostHeaderIsRejected(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "[server]\nhttp_hosts = [\"Corona.test\"]\n")
	for _, path := range readOnlyPaths {
		for _, host := range []string{"elsewhere.test", "localhost.elsewhere.test:8889", "127.0.0.1.elsewhere.test"} {
			testutil.RequireContains(t, c.requireStatus(http.StatusForbidden, "GET "+path, "", "Host", host), "server.http_hosts")
		}
		c.requireStatus(http.StatusUnauthorized, "GET "+path, "", append(makeBearerHeader("nonsense"), "Host", "elsewhere.test")...)
		for _, host := range []string{"localhost:8889", "[::1]:8889", "corona.TEST."} {
			c.requireStatus(http.StatusOK, "GET "+path, "", "Host", host)
		}
	}
	header := c.sendRequest("GET /", "").header
	testutil.RequireContains(t, header.Get("Content-Security-Policy"), "default-src 'self'", "frame-ancestors 'none'")
	require.Equal(t, "", c.sendRequest("GET /api/v1/status", "", "Origin", "http://elsewhere.test").header.Get("Access-Control-Allow-Origin"), "CORS")
}

func TestProfilesRequireAdminRole(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "")
	ada := makeBearerHeader(c.createToken("ada", auth.RoleUser))
	for _, path := range []string{"", "heap", "goroutine?debug=1", "profile?seconds=1", "trace?seconds=0.1"} {
		line := "GET /debug/pprof/" + path
		c.requireStatus(http.StatusUnauthorized, line, "")
		c.requireStatus(http.StatusForbidden, line, "", ada...)
		if len(c.requireStatus(http.StatusOK, line, "", makeBearerHeader(c.readAdminToken())...)) < 100 {
			t.Errorf("%s is empty", line)
		}
	}
}

const markup = `<img src=x onerror=alert(1)>"'&`

// populateWithMarkup creates a node, a job and sessions whose names and URLs need escaping, and returns their page paths.
func (c *cluster) populateWithMarkup() (paths []string) {
	node := "rack/a?b#c%41 " + markup
	c.sendHeartbeat(node, "host")
	paths = []string{"/", "/sessions", "/nodes", "/jobs", web.BuildNodePath(node), c.submitJob(c.Admin, markup, 1, "true")}
	for _, url := range []string{"javascript:alert(1)", " JavaScript://host/%0aalert(1)", "data:text/html," + markup, "//host/", "http://host/" + markup} {
		paths = append(paths, web.BuildSessionPath(c.startSession(client.SessionOptions{Name: markup, User: markup, URL: url}, 1).Handle()))
	}
	c.mustRunCLI("node", "undrain", node)
	return paths
}

func TestClientNamesAndURLsAreEscaped(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "")
	for _, path := range append(c.populateWithMarkup(), "/sessions?q=%22%3E%3Cimg+src=x&user=%3Cimg+src=x") {
		page := c.getPage(path)
		testutil.RequireContains(t, page, "&lt;img src=x")
		assertContainsNone(t, strings.ToLower(page), "<img src=x", `href="javascript`, `href="%20`, `href="data`, `href="//`, "zgotmplz")
	}
	assertContainsNone(t, c.requireStatus(http.StatusNotFound, "GET /%3Cimg%20src=x%3E", ""), "<img src=x")
	rows := fmt.Sprint(c.getLegacyRows("/active_json.jsp"))
	assertContainsNone(t, strings.ToLower(rows), "<img", "javascript", "data:", `href="//`)
	testutil.RequireContains(t, rows, `<a href="http://host/&lt;img`)
}
