package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

// runShell runs commandLine with corona on PATH, checks the exit code, and returns stdout and stderr combined.
func (c *apiCluster) runShell(expectedCode int, commandLine string) string {
	c.T.Helper()
	process := testutil.StartProcess(c.T, c.newShellCommand(commandLine))
	if code := process.Wait(c.T); code != expectedCode {
		c.T.Fatalf("%s: exit code %d, expected %d", commandLine, code, expectedCode)
	}
	return process.Output.String()
}

func (c *apiCluster) newShellCommand(commandLine string) *exec.Cmd {
	cmd := exec.Command("sh", "-c", commandLine)
	cmd.Env = append(slices.Clone(c.Env), "PATH="+filepath.Dir(c.Binary)+":"+os.Getenv("PATH"))
	return cmd
}

func TestTokenCreatePrintsWorkingCommands(t *testing.T) {
	t.Parallel()
	c := &apiCluster{Cluster: testutil.StartCluster(t)}
	useEmptyDataDir := "export CORONA_DATA_DIR=" + t.TempDir() + "; "
	joinCommand := regexp.MustCompile(`CORONA_TOKEN=\S+ corona agent .*`).FindString(c.runShell(0, "corona token create --role agent rack1"))
	agent := testutil.StartProcess(t, c.newShellCommand(useEmptyDataDir+"exec env "+joinCommand+" --any-user --stop-on-exit --work-dir "+t.TempDir()))
	defer agent.Stop(t, syscall.SIGTERM)
	agent.Output.WaitForText(t, "joined the cluster")

	adaEnvironment := useEmptyDataDir + regexp.MustCompile(`export .*`).FindString(c.runShell(0, "corona token create ada")) + "; "
	testutil.RequireContains(t, c.runShell(0, adaEnvironment+"corona run -- echo hello"), "hello")
	testutil.RequireContains(t, c.runShell(1, adaEnvironment+"corona token list"), "role admin")
	ca, err := os.ReadFile(filepath.Join(c.Manager.DataDir, "ca.pem"))
	require.NoError(t, err)
	c.assertFormatsAs(c.runShell(0, adaEnvironment+"corona ca"), string(ca))

	var tokens []struct{ ID, Name, Role string }
	require.NoError(t, json.Unmarshal([]byte(c.runShell(0, "corona token list --json")), &tokens))
	c.assertFormatsAs([]any{len(tokens), tokens[1].Role, tokens[2].Name}, "[3 agent ada]")
	c.runShell(0, "corona token revoke "+tokens[2].ID)
	testutil.RequireContains(t, c.runShell(1, adaEnvironment+"corona app list"), "revoked")
	testutil.RequireContains(t, c.runShell(1, "corona token revoke ada"), "corona token list")
	testutil.RequireContains(t, c.runShell(1, useEmptyDataDir+"corona app list"), "corona dev")
}

func TestAppCommands(t *testing.T) {
	t.Parallel()
	c := startAPICluster(t)
	c.assertFormatsAs(c.runShell(0, "corona app list --json"), "[]\n")
	failed, running := c.submitApplication("echo out $CORONA_APPLICATION_ATTEMPT; echo err >&2; exit 1", 2), c.submitApplication("sleep 600", 0)
	testutil.RequireContains(t, c.runShell(0, "corona app logs --follow --all "+failed), "==> master-1 <==", "out 1\n", "out 2\n", "err\n")
	c.assertFormatsAs(c.runShell(0, "corona app logs 2>/dev/null "+failed), "out 2\n")
	testutil.RequireContains(t, c.runShell(0, "corona app show "+failed), "failed", "exit code 1", "master-2")
	c.runShell(0, "corona app kill "+running)
	testutil.RequireContains(t, c.runShell(0, "corona app list"), running+"  killed", failed+"  failed")
	c.assertFormatsAs(c.runShell(1, "corona app show 1.1"), "corona: the container API has no session \"1.1\"\n")
}
