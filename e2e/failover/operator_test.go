package failover

import (
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/auth"
	"corona/internal/testutil"
)

func getMemberRoles(t *testing.T, m *testutil.Member, args ...string) map[string]string {
	t.Helper()
	var statuses []client.Member
	require.NoError(t, json.Unmarshal([]byte(runOnMember(t, m, 0, append(args, "--json")...)), &statuses))
	roles := map[string]string{}
	for _, status := range statuses {
		roles[status.Name] = status.Role
	}
	return roles
}

// startMemberFrom starts m with new client ports on an existing data directory.
func startMemberFrom(g *testutil.Group, m *testutil.Member, dataDir string) {
	m.ServerProcess = testutil.NewServerProcess(g.T)
	m.DataDir = dataDir
	g.StartMember(m)
}

func TestGrowChangeBackUpAndRestore(t *testing.T) {
	t.Parallel()
	single := startSingleServer(t)
	registerNodes(t, testutil.NewCoronaPort(single), newTrackerNodes(1, 8))
	token := testutil.ConnectAs(t, single.ConnectAsAdmin(t), "grace", auth.RoleAdmin).Options().Token
	s := startSession(t, testutil.NewCoronaPort(single), "")
	mustAcquireSlots(t, s, 3)
	testutil.RequireContains(t, runOnMember(t, single, 1, "member", "list"), "single server", "--peers")
	single.Stop(t, syscall.SIGTERM)

	// The existing state is on the member that is last by name, and the members without state start first.
	g := testutil.NewGroup(t, 3)
	g.SecretPath = filepath.Join(single.DataDir, auth.SecretFile)
	a, b, formerSingle := g.Members[0], g.Members[1], g.Members[2]
	g.StartMember(a)
	g.StartMember(b)
	a.Output.WaitForText(t, "starts once all of --peers respond")
	startMemberFrom(g, formerSingle, single.DataDir)
	g.Admin = testutil.Connect(t, client.Options{Addrs: g.ListHTTPAddrs(), Token: token})
	g.WaitUntilHealthy()
	requireHeldSlots(t, a, s, 3)
	issued, err := g.Admin.Tokens().CreateToken(testutil.NewTimeoutContext(t), "rack1", "agent")
	require.NoError(t, err)
	require.Equal(t, g.ListHTTPAddrs(), issued.Addresses)

	d := g.AddMember()
	testutil.RequireContains(t, runOnMember(t, a, 1, "member", "add", d.FormatPeer()), "cannot reach", "Start it first")
	g.StartMember(d)
	d.Output.WaitForText(t, "corona member add "+d.FormatPeer())
	require.Equal(t, client.RoleFollower, getMemberRoles(t, a, "member", "add", d.FormatPeer())["d"])
	require.Equal(t, client.RoleLeader, getMemberRoles(t, b, "member", "handover", "d")["d"])
	require.Equal(t, client.RoleFollower, getMemberRoles(t, d, "member", "handover")["d"])
	testutil.RequireContains(t, runOnMember(t, a, 1, "member", "remove", "z"), `"z"`, "a, b, c, d")
	runOnMember(t, formerSingle, 0, "member", "handover", "c")
	if roles := getMemberRoles(t, a, "member", "remove", "c"); len(roles) != 3 || roles["c"] != "" {
		t.Fatalf("after removing the leader c, roles are %v", roles)
	}
	requireHeldSlots(t, formerSingle, s, 3) // a removed member still forwards calls
	formerSingle.Kill()
	g.Members = g.ListMembersExcept(formerSingle)

	b.Kill()
	b.PeerAddr = testutil.FindFreeAddr(t)
	startMemberFrom(g, b, b.DataDir)
	g.ConnectAdmin()
	g.WaitUntilHealthy()
	testutil.RequireContains(t, runOnMember(t, a, 0, "member", "list"), b.PeerAddr, b.HTTPAddr)

	backup := filepath.Join(t.TempDir(), "backup")
	runOnMember(t, g.ListMembersExcept(g.WaitUntilHealthy())[0], 0, "backup", backup)
	if info, err := os.Stat(backup); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("expected a backup file with mode 600, got %v, %v", info, err)
	}
	b.Kill()
	d.Kill()
	if roles := getMemberRoles(t, a, "member", "list"); roles["b"] != client.RoleDown || roles["d"] != client.RoleDown {
		t.Errorf("without a quorum, roles are %v, expected b and d to be down", roles)
	}
	a.Kill()
	testutil.RequireContains(t, runCLI(t, 1, formatServeArgs(a)...), "member of a group")
	testutil.RequireContains(t, runOnMember(t, a, 1, "restore", backup), "not empty")

	dataDir := filepath.Join(t.TempDir(), "restored")
	testutil.RequireContains(t, runCLI(t, 1, "restore", g.SecretPath, "--data-dir", dataDir), "not a complete backup")
	runCLI(t, 0, "restore", backup, "--data-dir", dataDir)
	restored := startSingleServer(t, "--data-dir", dataDir)
	requireHeldSlots(t, restored, s, 3)
	_, err = testutil.Connect(t, client.Options{Addrs: []string{restored.HTTPAddr}, Token: token}).Tokens().ListTokens(testutil.NewTimeoutContext(t))
	require.NoError(t, err)
}

func TestInvalidGroupBootstrapIsRejected(t *testing.T) {
	t.Parallel()
	g := testutil.NewGroup(t, 2)
	a, b := g.Members[0], g.Members[1]
	testutil.RequireContains(t, runCLI(t, 1, "serve", "--name", "a"), "--peers")
	testutil.RequireContains(t, runCLI(t, 1, "serve", "--name", "a", "--peers", "a=127.0.0.1"), "NAME=HOST:PORT")
	testutil.RequireContains(t, runCLI(t, 1, "serve", "--name", "a", "--peers", a.FormatPeer()), "corona secret new")
	testutil.RequireContains(t, runCLI(t, 1, "secret", "new", g.SecretPath), "never replaces")
	testutil.RequireContains(t, runCLI(t, 1, "serve", "--name", "z", "--peers", a.FormatPeer(), "--secret-file", g.SecretPath), `"z" is not one of`)

	first, second := testutil.StartServerProcess(t, "--secret-file", g.SecretPath), startSingleServer(t, "--secret-file", g.SecretPath)
	first.Kill()
	second.Kill()
	startMemberFrom(g, a, first.DataDir)
	testutil.RequireContains(t, runCLI(t, 1, append(formatServeArgs(second), g.FormatMemberFlags(b)...)...), "A group starts from one data directory")

	g.SecretPath += "2"
	runCLI(t, 0, "secret", "new", g.SecretPath)
	g.StartMember(b)
	b.Output.WaitForText(t, "has another secret")
}

func TestForwardedCallsPreserveCallerAndAreIdempotent(t *testing.T) {
	t.Parallel()
	g := testutil.NewGroup(t, 3).EnableProxies().StartMembers("-D", "server.admin_networks=127.0.0.1/32")
	leader := g.WaitUntilHealthy()
	follower := g.ListMembersExcept(leader)[0]
	_, err := dialThriftClient(t, "127.0.0.7", follower).SetSafeMode(t.Context(), true)
	if err == nil {
		t.Fatal("a caller outside admin_networks set safe mode through a follower")
	}
	testutil.RequireContains(t, err.Error(), "127.0.0.7", "admin_networks")

	grace := testutil.ConnectAs(t, follower.ConnectAsAdmin(t), "grace", auth.RoleAdmin)
	callCtx := client.WithCallID(testutil.NewTimeoutContext(t), "one call")
	first, err := grace.Tokens().CreateToken(callCtx, "ada", "user")
	require.NoError(t, err)
	leader.Kill()
	retried, err := grace.Tokens().CreateToken(callCtx, "ada", "user")
	require.NoError(t, err)
	tokens, err := g.Admin.Tokens().ListTokens(testutil.NewTimeoutContext(t))
	require.NoError(t, err)
	require.Equal(t, first.Token, retried.Token)
	require.Len(t, tokens, 3)
	require.Equal(t, "grace", tokens[2].CreatedBy)
}
