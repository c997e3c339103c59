package failover

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/clustermanager/query"
	"corona/internal/testutil"
)

func getStatus(t *testing.T, m *testutil.Member) (status query.Status) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(runOnMember(t, m, 0, "status", "--json")), &status))
	return status
}

func TestLaggingAndDownFollowersAreShown(t *testing.T) {
	t.Parallel()
	g := testutil.NewGroup(t, 3).EnableProxies().StartMembers()
	g.WaitUntilHealthy()
	a, slowMember := g.Members[0], g.Members[2]
	waitForRole := func(role string) {
		t.Helper()
		testutil.WaitUntil(t, "c has the role "+role, func() bool {
			roles := getMemberRoles(t, a, "member", "list")
			require.NotContains(t, []string{roles["a"], roles["b"]}, client.RoleLagging)
			return roles["c"] == role && getStatus(t, a).Members[2].Role == role
		})
	}
	testutil.WaitUntil(t, "a is the leader", func() bool { return g.Admin.TransferLeadership(t.Context(), "a") == nil })

	// Heartbeats and status requests still pass, but the upload would take over a minute.
	g.ThrottleMember(slowMember, 32<<10)
	input, content := filepath.Join(t.TempDir(), "input"), make([]byte, 3<<20)
	_, _ = rand.Read(content)
	require.NoError(t, os.WriteFile(input, content, 0o600))
	runOnMember(t, a, 0, "run", "--detach", "--file", input, "--", "true")
	waitForRole(client.RoleLagging)
	testutil.RequireContains(t, runOnMember(t, a, 0, "member", "list"), "lags more than 3s behind the leader")
	testutil.RequireContains(t, runOnMember(t, a, 0, "status"), "c lagging", "Manager c lags behind the leader")

	g.HealNetwork()
	waitForRole(client.RoleFollower)

	slowMember.Kill()
	waitForRole(client.RoleDown)
	testutil.RequireContains(t, runOnMember(t, a, 0, "status"), "Manager c is down")
}
