package jobs

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGroupsStartInOrderAndReceivePeerAddresses(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.WriteFile("job.toml", `
env = { GREETING = "hello" }

[[group]]
name = "report"
after = ["store", "setup"]
labels = "fast"
cwd = "."
command = "until [ -s address ]; do sleep 0.02; done; echo $GREETING from $CORONA_NODE; cat prepared address; echo $CORONA_ADDR_STORE_RPC"

[[group]]
name = "store"
service = true
after = "setup"
hosts = "localhost"
ports = "rpc"
cwd = "."
command = "echo $CORONA_NODE $CORONA_HOST:$CORONA_PORT_RPC > address; exec sleep 60"

[[group]]
name = "setup"
cwd = "."
command = "sleep 0.1; ls address 2> /dev/null; echo ready > prepared"
`)
	run := c.Run("submit", "--follow", "job.toml").RequireStderrContains("2 succeeded, 1 stopped")
	_, address, _ := strings.Cut(strings.TrimSpace(c.ReadFile("address")), " ")
	run.RequireStdoutLines("report.0: hello from one", "report.0: ready", "report.0: two "+address, "report.0: "+address)
	c.Run("job", "list").RequireStdoutContains("job", "succeeded")
}

func TestGangStartsAtomically(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.Run("run", "--detach", "--cwd", ".", "sh", "-c", waitForGoFile)
	c.waitForTaskCounts("1 running")
	c.WriteFile("mpi.toml", `
[[group]]
name = "rank"
count = 4
gang = true
ports = "mpi"
command = 'echo $CORONA_ADDR_RANK_MPI $(echo $CORONA_ADDR_RANK_MPI | cut -d, -f$((CORONA_TASK_INDEX + 1))) $CORONA_HOST:$CORONA_PORT_MPI'
`)
	c.Run("submit", "mpi.toml").RequireStdout("2\n")
	if job := c.waitForTaskCounts("4 waiting"); len(job.PendingReasons) == 0 {
		t.Fatal("the waiting gang has no PendingReasons")
	}
	c.WriteFile("go", "")
	fields := strings.Fields(c.Run("job", "logs", "--follow", "2").Stdout.String())
	taskAddresses := map[string]bool{}
	for i := 0; i+2 < len(fields); i += 3 {
		taskAddresses[fields[i+2]] = true
		if fields[i] != fields[0] || fields[i+1] != fields[i+2] {
			t.Fatalf("the tasks of the gang received inconsistent addresses: %v", fields)
		}
	}
	require.Len(t, taskAddresses, 4)
}

func TestServiceRestartsAndScales(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.WriteFile("web.toml", `
[[group]]
name = "web"
service = true
ports = "http"
command = '[ $CORONA_TASK_INDEX$CORONA_TASK_ATTEMPT = 01 ] && exit 9; echo serving $CORONA_TASK_INDEX; exec sleep 60'
`)
	c.Run("submit", "web.toml")
	logs := c.Start("job", "logs", "--follow", "last")
	logs.Stdout.WaitForText(t, "serving 0")
	c.Run("job", "show", "1").RequireStdoutContains("http=", "before: exit code 9")
	c.Run("job", "scale", "1", "3")
	logs.Stdout.WaitForText(t, "serving 1")
	logs.Stdout.WaitForText(t, "serving 2")
	c.Manager.Restart(t)
	c.Run("job", "scale", "1", "web", "1")
	c.waitForTaskCounts("1 running")
	c.Run("job", "cancel", "1")
	logs.RequireExitCode(0).RequireStdoutLines("serving 0", "serving 1", "serving 2")
}

func TestFilesAreUploadedAndDownloaded(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	var archive bytes.Buffer
	tarWriter, script := tar.NewWriter(&archive), "#!/bin/sh\ncat \"$@\"\n"
	require.NoError(t, tarWriter.WriteHeader(&tar.Header{Name: "bin/show", Mode: 0o755, Size: int64(len(script))}))
	_, _ = tarWriter.Write([]byte(script))
	require.NoError(t, tarWriter.Close())
	fileServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive.Bytes()) }))
	defer fileServer.Close()
	c.WriteFile("project/notes.txt", "uploaded\n")
	c.WriteFile("project/job.toml", fmt.Sprintf(`
[[group]]
command = ["bin/show", "notes.txt"]
files = ["notes.txt", { url = "%s/tools.tar", sha256 = "%x", unpack = true }]
`, fileServer.URL, sha256.Sum256(archive.Bytes())))
	c.Run("submit", "--follow", "project/job.toml").RequireStdout("uploaded\n")

	c.WriteFile("bad.toml", "[[group]]\ncommand = 'true'\nmemroy = '1GiB'\n")
	c.Start("submit", "bad.toml").RequireExitCode(125).RequireStderrContains("bad.toml", `did you mean "memory"?`)
	c.Run("submit", "--dry-run", "project/job.toml").RequireStdoutContains(`"bin/show"`)
	if showJob(c.Shell, "last").ID != 1 {
		t.Fatal("an invalid job file or a dry run was submitted")
	}
}

func TestUploadKeepsEmptyDirectories(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.WriteFile("input.txt", "1\n")
	c.Run("run", "--cwd", ".", "sh", "-c", "mkdir -p project/results/é empty && cp input.txt project && chmod -R a+rwX project empty")
	c.Run("run", "--file", "project", "--file", "empty", "sh", "-c", "touch empty/new && find project empty").
		RequireStdoutLines("empty", "empty/new", "project", "project/input.txt", "project/results", "project/results/é")
}
