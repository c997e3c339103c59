// Package web tests the pages, the JSON API, the metrics and the operators' commands on live clusters.
package web

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/clustermanager/query"
	"corona/internal/auth"
	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
	"corona/model"
	"corona/web"
)

func TestMain(m *testing.M) { os.Exit(testutil.Main{M: m}.Run()) }

func assertContainsNone(t testing.TB, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if index := strings.Index(text, substring); index >= 0 {
			t.Errorf("unexpected substring %q in: %.300q", substring, text[max(index-100, 0):])
		}
	}
}

func writeTempFile(t testing.TB, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// cluster adds HTTP, CLI and Corona protocol clients to a manager process.
type cluster struct {
	*testutil.Cluster
	configPath string
	port       client.CoronaPort
	tracker    *client.Tracker
}

func startCluster(t testing.TB, config string) *cluster {
	c := &cluster{configPath: writeTempFile(t, "corona.toml", config)}
	c.Cluster = testutil.StartCluster(t, "--config", c.configPath)
	c.port = client.CoronaPort{Addrs: []string{c.Manager.Addr}}
	c.tracker = client.NewTracker(c.port)
	t.Cleanup(c.tracker.Close)
	return c
}

// attachToManager returns the HTTP and CLI clients of a manager that the caller starts.
func attachToManager(t testing.TB, manager *testutil.ServerProcess) *cluster {
	return &cluster{Cluster: &testutil.Cluster{Shell: testutil.NewShell(t, client.Options{DataDir: manager.DataDir}), Manager: manager}}
}

func (c *cluster) readAdminToken() string {
	token, err := auth.ReadToken(filepath.Join(c.Manager.DataDir, client.AdminTokenFile))
	require.NoError(c.T, err)
	return token
}

func (c *cluster) createToken(name string, role auth.Role) string {
	return c.ConnectAs(name, role).Options().Token
}

// sendHeartbeat sends the heartbeat of a task tracker with 4 MAP and 4 REDUCE slots, and returns the restart flag.
func (c *cluster) sendHeartbeat(name, host string) bool {
	c.T.Helper()
	node := client.TrackerNode{Name: name, Host: host, Port: 9, CPUs: 4, MemoryMB: 8192, Types: []string{model.TypeMap, model.TypeReduce}}
	restart, err := c.tracker.SendHeartbeat(c.T.Context(), &node)
	require.NoError(c.T, err)
	return restart
}

func (c *cluster) addNodes(names ...string) {
	for _, name := range names {
		c.sendHeartbeat(name, name)
	}
}

// startSession starts a session with mapCount MAP requests.
func (c *cluster) startSession(options client.SessionOptions, mapCount int) *client.Session {
	c.T.Helper()
	options.CoronaPort = c.port
	session, err := client.StartSession(c.T.Context(), options)
	require.NoError(c.T, err)
	c.T.Cleanup(session.Close)
	_, err = session.Request(c.T.Context(), make([]client.SlotRequest, mapCount)...)
	require.NoError(c.T, err)
	return session
}

const busyConfig = `
[topology]
racks = {left = ["n1", "n2"], right = ["n10"]}
[hosts]
include = ["n1", "n2", "n10", "absent", "127.0.0.1"]
[blacklist]
failed_task_reports = 1
[pools.ads.etl]
max.MAP = 5
[pools.search.index]
min.MAP = 2
`

// busyCluster has three nodes, and all 12 of their MAP slots are granted.
type busyCluster struct {
	*cluster
	capped   *client.Session // user ada: 5 grants (the pool's maximum), 3 pending requests
	uncapped *client.Session // user bob: 7 grants, 13 pending requests
	ended    *client.Session // user ada: had 2 grants, ended as FAILED
}

func startBusyCluster(t testing.TB) *busyCluster {
	c := &busyCluster{cluster: startCluster(t, busyConfig)}
	c.addNodes("n10", "n2", "n1")
	c.ended = c.startSession(client.SessionOptions{Name: "broken", User: "ada", Pool: "ads.etl"}, 2)
	require.NoError(t, c.ended.End(t.Context(), model.SessionFailed))
	c.capped = c.startSession(client.SessionOptions{Name: "nightly etl", User: "ada", Pool: "ads.etl", URL: "https://tracker.test/job?id=1"}, 8)
	c.uncapped = c.startSession(client.SessionOptions{Name: "reindex", User: "bob", Pool: "search.index"}, 20)
	waitForJSON(c.cluster, "/status", func(s query.Status) bool { return s.Sessions.Waiting == 2 && s.Nodes.Total == 3 })
	waitForJSON(c.cluster, "/pools?pool=search.index&type=MAP", func(p query.Page[query.Pool]) bool { return p.Items[0].GetUsage(model.TypeMap).Share == 7 })
	return c
}

// blacklistNode reports failed tasks on node from both running sessions, which blacklists it for MAP.
func (c *busyCluster) blacklistNode(node string) {
	conn := codectest.Dial(c.T, c.Manager.Addr, true)
	for _, session := range []*client.Session{c.capped, c.uncapped} {
		conn.MustCall("nodeFeedback", session.Handle(), codectest.List{0}, codectest.List{codectest.Struct{1: node, 2: 9, 3: 0, 4: 0, 5: 9, 6: 0, 7: 0, 8: 0}})
	}
}

// submitJob submits an array of taskCount tasks that run script, and returns the path of the job's page.
func (c *cluster) submitJob(owner *client.Conn, name string, taskCount int, script string) string {
	c.T.Helper()
	group := model.TaskGroupSpec{Name: "main", Count: taskCount, Size: model.Resources{CPUs: 1}, Container: model.ContainerSpec{Argv: []string{"sh", "-c", script}}}
	job, err := owner.SubmitJob(c.T.Context(), &model.JobSpec{Name: name, Groups: []model.TaskGroupSpec{group}})
	require.NoError(c.T, err)
	return fmt.Sprint("/jobs/", job.ID)
}

type httpResponse struct {
	status int
	header http.Header
	body   string
}

var noRedirectClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// sendRequest sends a request such as "POST /api/v1/signout". headers alternates names and values.
func (c *cluster) sendRequest(line, body string, headers ...string) httpResponse {
	c.T.Helper()
	result, err := c.trySendRequest(line, body, headers...)
	require.NoError(c.T, err)
	return result
}

func (c *cluster) trySendRequest(line, body string, headers ...string) (httpResponse, error) {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(c.T.Context(), method, "http://"+c.Manager.HTTPAddr+path, strings.NewReader(body))
	if err != nil {
		return httpResponse{}, err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := noRedirectClient.Do(request)
	if err != nil {
		return httpResponse{}, err
	}
	defer response.Body.Close()
	var text strings.Builder
	_, err = io.Copy(&text, response.Body)
	return httpResponse{response.StatusCode, response.Header, text.String()}, err
}

func makeBearerHeader(token string) []string { return []string{"Authorization", "Bearer " + token} }

// requireStatus sends a request, fails the test unless the response has expectedStatus, and returns the body.
func (c *cluster) requireStatus(expectedStatus int, line, body string, headers ...string) string {
	c.T.Helper()
	result := c.sendRequest(line, body, headers...)
	if result.status != expectedStatus {
		c.T.Fatalf("%s with %q: status %d, expected %d: %.500s", line, headers, result.status, expectedStatus, result.body)
	}
	return result.body
}

func (c *cluster) getPage(path string) string {
	c.T.Helper()
	return c.requireStatus(http.StatusOK, "GET "+path, "")
}

func decodeJSON[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in: %.500s", err, text)
	}
	return value
}

func encodeJSON(t testing.TB, value any) string {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func getJSON[T any](c *cluster, path string) T {
	c.T.Helper()
	return decodeJSON[T](c.T, c.getPage(web.APIRoot+path))
}

// waitForJSON polls an API path until predicate is true, because cached lists can be stale.
func waitForJSON[T any](c *cluster, path string, predicate func(T) bool) (value T) {
	c.T.Helper()
	testutil.WaitUntil(c.T, path+" satisfies the predicate", func() bool {
		value = getJSON[T](c, path)
		return predicate(value)
	})
	return value
}

func (c *cluster) waitForJob(path, counts string) model.JobStatus {
	c.T.Helper()
	return waitForJSON(c, path, func(job model.JobStatus) bool { return job.Tasks.String() == counts })
}

type commandResult struct {
	code           int
	stdout, stderr string
}

// runCLI runs corona and accepts any exit code.
func (c *cluster) runCLI(args ...string) commandResult {
	c.T.Helper()
	command := c.Start(args...)
	exitCode := command.Wait(c.T)
	return commandResult{exitCode, command.Stdout.String(), command.Stderr.String()}
}

// mustRunCLI runs corona, fails the test unless the exit code is 0, and returns stdout.
// Unlike Shell.Run, it does not poll for the exit, so benchmarks can time it.
func (c *cluster) mustRunCLI(args ...string) string {
	c.T.Helper()
	stdout, err := c.TryRun(args...)
	require.NoError(c.T, err)
	return stdout
}
