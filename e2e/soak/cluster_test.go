//go:build linux

package soak

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/gen-go/api"
	"corona/gen-go/common"
	"corona/gen-go/files"
	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
	"corona/model"
)

const (
	realLabel = "real"
	// A Corona session, a master and a service job last for the entire run, to expose leaks in per-session state.
	persistentSessionCount = 3
)

// Racks are derived from addresses, and all hosts are loopback IP addresses, so there are no DNS lookups.
const configTemplate = `
topology.by_address = true
nodes.expiry = "%[1]s"
sessions = {expiry = "%[1]s", master_expiry = "%[1]s", retired = 10}
notifier = {retry_start = "200ms", retry_factor = 1}
blacklist = {failed_tasks = 0, failed_task_reports = 0}
groups.shared.user_max = {MAP = 1000, CONTAINER = 1000}
pools.%[2]s.weight = 2
`

// cluster is a manager with one real agent, the persistent sessions, and the counters for unique names.
type cluster struct {
	*testutil.Cluster
	expiry       time.Duration // timeout of sessions and nodes
	agent        *testutil.Agent
	workRoot     string // parent of the containers' working directories
	configPath   string
	callbackAddr string // reused by each temporary session

	coronaConn *codectest.Conn

	session      *client.Session
	master       *client.Master
	serviceJobID int64

	roundCount, nameCount int
}

func startCluster(t *testing.T, expiry time.Duration) *cluster {
	c := &cluster{expiry: expiry, configPath: filepath.Join(t.TempDir(), "corona.toml"), callbackAddr: testutil.FindFreeAddr(t)}
	require.NoError(t, c.writeConfig())
	c.Cluster = testutil.StartCluster(t, "--config", c.configPath, "--log-level", "error")
	c.coronaConn = codectest.Dial(t, c.Manager.Addr, true)
	c.agent = c.StartAgent("real", "--label", realLabel, "--output-age", min(expiry, 8*time.Second).String(), "--cache-size", "1MiB")
	c.workRoot = filepath.Dir(strings.TrimSpace(c.runJob(c.Admin, model.ContainerSpec{Argv: []string{"pwd"}}, 1)))

	var err error
	c.session, err = client.StartSession(t.Context(), client.SessionOptions{
		CoronaPort: c.makeCoronaPort(client.Dialect2013), Pool: "shared.persistent", HeartbeatPeriod: expiry / 10,
	})
	c.requireNoErrors(err)
	t.Cleanup(c.session.Close)
	c.master, err = c.Admin.Register(t.Context(), &api.SessionSpec{Pool: "shared.persistent"})
	c.requireNoErrors(err)
	t.Cleanup(c.master.Close)
	service, err := c.Admin.SubmitJob(t.Context(), &model.JobSpec{Name: "persistent", Groups: []model.TaskGroupSpec{{
		Name: "main", Container: model.ContainerSpec{Argv: []string{"sleep", "60"}, Ports: []string{"http"}}, Size: model.Resources{CPUs: 1},
		Labels: []string{realLabel}, Service: true, Restart: model.RestartAlways, Retries: model.UnlimitedRetries,
	}}})
	c.requireNoErrors(err)
	c.serviceJobID = service.ID
	return c
}

func (c *cluster) requireNoErrors(errs ...error) {
	c.T.Helper()
	if err := errors.Join(errs...); err != nil {
		c.T.Fatalf("round %d: %v", c.roundCount, err)
	}
}

func (c *cluster) makeCoronaPort(dialect client.Dialect) client.CoronaPort {
	return client.CoronaPort{Addrs: []string{c.Manager.Addr}, Dialect: dialect}
}

func (c *cluster) writeConfig() error {
	return errors.Join(os.WriteFile(c.configPath+".new", fmt.Appendf(nil, configTemplate, c.expiry, c.generateLongName()), 0o600), os.Rename(c.configPath+".new", c.configPath))
}

// generateName returns a unique name.
func (c *cluster) generateName() string {
	c.nameCount++
	return fmt.Sprintf("n%07d", c.nameCount)
}

// generateLongName returns a unique name of 248 bytes, which makes a leak measurable. Use it only for values that no history retains.
func (c *cluster) generateLongName() string { return c.generateName() + strings.Repeat("x", 240) }

// generateHost returns a unique loopback address. Every 16 addresses form a new rack.
func (c *cluster) generateHost() string {
	c.nameCount++
	return fmt.Sprintf("127.%d.%d.%d", 1+c.nameCount>>12%255, c.nameCount>>4&255, c.nameCount&15)
}

func generateSlice[T any](count int, next func() T) (items []T) {
	for range count {
		items = append(items, next())
	}
	return items
}

// getPage returns the body of a page. It accepts the statuses 200 and 404.
func (c *cluster) getPage(path string) string {
	response, err := http.Get("http://" + c.Manager.HTTPAddr + path)
	c.requireNoErrors(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	c.requireNoErrors(err)
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusNotFound {
		c.T.Fatalf("%s: %s: %.300s", path, response.Status, body)
	}
	return string(body)
}

// reserveUploadCapacity keeps four large uploads incomplete, so that only 4.5 MiB remain for the rounds' uploads.
func (c *cluster) reserveUploadCapacity() {
	for _, digit := range "1234" {
		_, err := files.NewFilesClient(c.Admin.NewThriftClient(files.FILES_PATH)).Upload(c.T.Context(), strings.Repeat(string(digit), 64), (256<<20-4608<<10)/4, 0, nil)
		c.requireNoErrors(err)
	}
}

// runJob runs an array of taskCount tasks on the real agent, and returns their output.
func (c *cluster) runJob(conn *client.Conn, container model.ContainerSpec, taskCount int) (output string) {
	job, err := conn.SubmitJob(c.T.Context(), &model.JobSpec{Name: c.generateName(), Groups: []model.TaskGroupSpec{{
		Name: c.generateName(), Container: container, Count: taskCount, Size: model.Resources{CPUs: 1}, Labels: []string{realLabel},
	}}})
	c.requireNoErrors(err)
	job, err = conn.ReadJobOutput(c.T.Context(), job.ID, model.JobOutputQuery{Streams: client.LogStreams, Wait: time.Second}, func(page model.JobOutputPage) error {
		for _, chunk := range page.Chunks {
			output += string(chunk.Data)
		}
		return nil
	})
	c.requireNoErrors(err)
	if job.State != model.StateSucceeded {
		c.T.Fatalf("job %d is %s, and printed %q", job.ID, job.State, output)
	}
	c.getPage(fmt.Sprint("/jobs/", job.ID))
	return output
}

func makeLaunchSpec(argv ...string) *common.LaunchSpec { return &common.LaunchSpec{Argv: argv} }
