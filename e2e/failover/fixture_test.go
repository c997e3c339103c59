package failover

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/clustermanager/store"
	wire "corona/gen-go/corona2013"
	"corona/internal/agent"
	"corona/internal/auth"
	"corona/internal/testutil"
	"corona/model"
)

var writeFixture = flag.Bool("write-fixture", false, "make TestWriteFixture save a data directory of the current format")

func getFixtureDir(format int) string {
	return filepath.Join("testdata", fmt.Sprint("format-", format))
}

// TestWriteFixture writes the data directory that TestEveryFormatOpens reads. Half of its state is in a snapshot, and half
// in the log after it.
func TestWriteFixture(t *testing.T) {
	if !*writeFixture {
		t.Skip("see testdata/README.md")
	}
	m := startSingleServer(t)
	admin, workDir, outputDir := m.ConnectAsAdmin(t), t.TempDir(), getFixtureDir(store.FormatVersion)
	require.NoError(t, os.Mkdir(outputDir, 0o755))
	registerNodes(t, testutil.NewCoronaPort(m), newTrackerNodes(2, 4))
	for _, location := range []string{"snapshot", "log"} {
		mustAcquireSlots(t, startSession(t, testutil.NewCoronaPort(m), location), 3)
		for _, name := range []string{location, location + "-revoked"} {
			issued, err := admin.Tokens().CreateToken(testutil.NewTimeoutContext(t), name, "user")
			require.NoError(t, err)
			writeFile(t, filepath.Join(outputDir, name+".token"), issued.Token+"\n")
			if name != location {
				require.NoError(t, admin.Tokens().RevokeToken(testutil.NewTimeoutContext(t), issued.Info.ID))
			}
		}
		stopAgent := testutil.StartAgent(t, agent.Options{Conn: admin, Name: "agent"})
		runOnMember(t, m, 0, "run", "--name", "ended", "--array", "1-2", "--", "true")
		stopAgent()
		require.NoError(t, os.WriteFile(filepath.Join(workDir, "task.sh"), []byte("#!/bin/sh\necho uploaded to the "+location+"\n"), 0o700))
		submit := exec.Command(testutil.BuildBinary(t), "run", "--data-dir", m.DataDir, "--detach", "--label", "later", "--", "./task.sh")
		submit.Dir = workDir
		require.NoError(t, submit.Run())
		if location == "snapshot" {
			_, err := dialThriftClient(t, "127.0.0.1", m).PersistState(t.Context())
			require.NoError(t, err)
		}
	}
	m.Stop(t, syscall.SIGTERM)
	require.NoError(t, os.CopyFS(filepath.Join(outputDir, "folder"), os.DirFS(m.DataDir)))
	for _, regeneratedFile := range []string{"lock", client.AddressFile, client.AdminTokenFile, client.CAFile} {
		require.NoError(t, os.RemoveAll(filepath.Join(outputDir, "folder", regeneratedFile)))
	}
}

// If this fails, a change has made existing clusters' data unreadable. Fix the change, never the fixture.
func TestEveryFormatOpens(t *testing.T) {
	t.Parallel()
	for format := 1; format <= store.FormatVersion; format++ {
		t.Run(fmt.Sprint(format), func(t *testing.T) { checkFixture(t, getFixtureDir(format)) })
	}
}

func checkFixture(t *testing.T, fixture string) {
	dataDir := t.TempDir()
	require.NoError(t, os.CopyFS(dataDir, os.DirFS(filepath.Join(fixture, "folder"))))
	require.NoError(t, os.Chmod(filepath.Join(dataDir, auth.SecretFile), 0o600))
	m := startSingleServer(t, "--data-dir", dataDir)
	m.DataDir = dataDir
	testutil.StartAgent(t, agent.Options{Conn: m.ConnectAsAdmin(t), Name: "agent", Labels: []string{"later"}})
	sessions, err := dialThriftClient(t, "127.0.0.1", m).GetSessions(t.Context())
	require.NoError(t, err)

	for i, location := range []string{"snapshot", "log"} {
		if !slices.ContainsFunc(sessions, func(s *wire.RunningSession) bool {
			return s.PoolInfo.PoolName == location && s.UserId == "ada" && s.RunningResources[wire.ResourceType_MAP] == 3
		}) {
			t.Errorf("the session in the %s is not among %v", location, sessions)
		}
		endedJobID, waitingJobID := int64(2*i+1), fmt.Sprint(2*i+2)
		job, err := m.ConnectAsAdmin(t).GetJob(testutil.NewTimeoutContext(t), endedJobID)
		require.NoError(t, err)
		if job.Name != "ended" || job.Tasks != (model.TaskCounts{Total: 2, Succeeded: 2}) {
			t.Errorf("the ended job in the %s is %+v", location, job)
		}
		runOnMember(t, m, 0, "job", "wait", waitingJobID)
		testutil.RequireContains(t, runOnMember(t, m, 0, "job", "logs", waitingJobID), "uploaded to the "+location)
		for name, isValid := range map[string]bool{location: true, location + "-revoked": false} {
			token, err := auth.ReadToken(filepath.Join(fixture, name+".token"))
			require.NoError(t, err)
			conn := testutil.Connect(t, client.Options{Addrs: []string{m.HTTPAddr}, Token: token})
			if _, err := conn.ListJobs(testutil.NewTimeoutContext(t), model.JobQuery{}); (err == nil) != isValid {
				t.Errorf("token %s has isValid = %t, but ListJobs returned %v", name, isValid, err)
			}
		}
	}
	mustAcquireSlots(t, startSession(t, testutil.NewCoronaPort(m), ""), 2) // the restored nodes have two free slots
}
