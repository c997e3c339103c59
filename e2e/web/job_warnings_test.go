package web

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

func TestJobPageShowsWarnings(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "")
	c.StartAgent("worker")
	c.mustRunCLI("run", "--detach", "--output", "missing-*.csv", "--", "true")
	c.waitForJob("/jobs/1", "1 succeeded")
	testutil.RequireContains(t, c.getPage("/jobs/1"), "1 task succeeded with a warning")
	assertContainsNone(t, c.getPage("/jobs/1"), "missing-")
	testutil.RequireContains(t, c.requireStatus(http.StatusOK, "GET /api/v1/jobs/1", "", makeBearerHeader(c.readAdminToken())...), "missing-*.csv")
}

func TestJobPageShowsExcludedNodes(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "")
	c.StartAgent("healthy", "--host", "127.0.0.1", "--cpus", "2")
	c.StartAgent("bad", "--host", "127.0.0.2", "--cpus", "2")
	c.mustRunCLI("run", "--detach", "--array", "1-5000", "--", "sh", "-c", `sleep 0.1; [ "$CORONA_HOST" = 127.0.0.1 ]`)
	testutil.WaitUntil(t, "the exclusion of node bad", func() bool {
		return strings.Contains(c.getPage("/jobs/1"), `<a class="badge warn" href="/nodes/bad">`)
	})
}

func TestLogPageReportsRemovedOutput(t *testing.T) {
	c := startCluster(t, "")
	b := startBrowser(t, c.Manager.HTTPAddr)
	agent := c.StartAgent("worker")
	job := c.submitJob(c.Admin, "job", 1, "seq 100000")
	session := c.waitForJob(job, "1 succeeded").Session
	var sessionDirectory string
	require.NoError(t, filepath.WalkDir(agent.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == session {
			sessionDirectory = path
			return fs.SkipAll
		}
		return nil
	}))
	require.NotEmpty(t, sessionDirectory)
	require.NoError(t, os.RemoveAll(sessionDirectory))

	b.signIn(c)
	b.openPage(job + "/logs")
	b.waitForText("#log", "Output was removed from node worker")
	b.waitForText("#log-status", "some of its output was removed")
}
