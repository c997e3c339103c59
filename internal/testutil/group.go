package testutil

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
)

// Member is a manager of a Group.
type Member struct {
	*ServerProcess
	Name     string
	PeerAddr string // the address that other members dial

	listenAddr string // set if proxy listens on PeerAddr
	proxy      *Proxy
}

// FormatPeer returns NAME=ADDRESS, the syntax of --peers and `member add`.
func (m *Member) FormatPeer() string { return m.Name + "=" + m.PeerAddr }

// Group is a replicated group of managers in child processes.
type Group struct {
	*Shell     // uses the admin token after ConnectAdmin
	SecretPath string
	Members    []*Member
	Admin      *client.Conn // set by ConnectAdmin
}

// NewGroup creates a secret and the members a, b, c and so on, and starts none of them.
func NewGroup(t testing.TB, memberCount int) *Group {
	t.Helper()
	g := &Group{Shell: NewShell(t, client.Options{}), SecretPath: filepath.Join(t.TempDir(), "secret")}
	g.Run("secret", "new", g.SecretPath)
	for range memberCount {
		g.AddMember()
	}
	return g
}

// AddMember appends a member to g.Members without starting it.
func (g *Group) AddMember() *Member {
	m := &Member{ServerProcess: NewServerProcess(g.T), Name: string(rune('a' + len(g.Members))), PeerAddr: FindFreeAddr(g.T)}
	g.Members = append(g.Members, m)
	return m
}

// StartMembers starts all members with the additional serveArgs, and waits until the group is healthy.
func (g *Group) StartMembers(serveArgs ...string) *Group {
	g.T.Helper()
	for _, m := range g.Members {
		g.StartMember(m, serveArgs...)
	}
	g.ConnectAdmin()
	g.WaitUntilHealthy()
	return g
}

// StartMember starts m on m.DataDir, with the current g.Members as its peers.
func (g *Group) StartMember(m *Member, serveArgs ...string) {
	g.T.Helper()
	m.Args = append(g.FormatMemberFlags(m), serveArgs...)
	m.Restart(g.T)
}

// FormatMemberFlags returns the flags of `corona serve` that make m a member of g.
func (g *Group) FormatMemberFlags(m *Member) []string {
	peers := strings.Join(MapSlice(g.Members, (*Member).FormatPeer), ",")
	return []string{"--name", m.Name, "--peers", peers, "--secret-file", g.SecretPath, "--peer-listen", m.listenAddr}
}

// ConnectAdmin points g.Admin and g.Shell at all members, with the admin token of the last member.
func (g *Group) ConnectAdmin() {
	g.T.Helper()
	options := client.Options{Addrs: g.ListHTTPAddrs(), Token: g.Members[len(g.Members)-1].ConnectAsAdmin(g.T).Options().Token}
	g.Admin, g.Shell = Connect(g.T, options), g.WithOptions(options)
}

// ListHTTPAddrs returns the HTTP address of each member.
func (g *Group) ListHTTPAddrs() []string {
	return MapSlice(g.Members, func(m *Member) string { return m.HTTPAddr })
}

// ListMembersExcept returns g.Members without excluded.
func (g *Group) ListMembersExcept(excluded *Member) []*Member {
	return slices.DeleteFunc(slices.Clone(g.Members), func(m *Member) bool { return m == excluded })
}

// NewCoronaPort returns the client options for the Corona ports of members.
func NewCoronaPort(members ...*Member) client.CoronaPort {
	return client.CoronaPort{Addrs: MapSlice(members, func(m *Member) string { return m.Addr })}
}

// WaitUntilHealthy waits until all members are voters and have the entries that the leader had at the call.
func (g *Group) WaitUntilHealthy() (leader *Member) {
	g.T.Helper()
	var targetIndex uint64
	ctx := NewTimeoutContext(g.T)
	WaitUntil(g.T, "the group is healthy", func() bool {
		statuses, _ := g.Admin.ListMembers(ctx)
		i := slices.IndexFunc(statuses, func(m client.Member) bool { return m.Role == client.RoleLeader })
		if i < 0 || len(statuses) != len(g.Members) {
			return false
		}
		leader = g.Members[i]
		if targetIndex == 0 {
			targetIndex = statuses[i].LastEntry
		}
		return !slices.ContainsFunc(statuses, func(m client.Member) bool {
			return m.Name != leader.Name && m.Role != client.RoleFollower || m.LastEntry < targetIndex
		})
	})
	return leader
}

// EnableProxies routes peer traffic through one Proxy per member, and must precede StartMembers. Each member binds a
// distinct loopback IP address, by which the proxies identify the source of a connection.
func (g *Group) EnableProxies() *Group {
	probe, err := net.Listen("tcp", "127.0.0.10:0")
	if err != nil {
		g.T.Skip("this test requires all of 127.0.0.0/8 on the loopback interface, as on Linux")
	}
	require.NoError(g.T, probe.Close())
	for i, m := range g.Members {
		_, port, _ := net.SplitHostPort(FindFreeAddr(g.T))
		m.listenAddr = net.JoinHostPort(fmt.Sprint("127.0.0.", 10+i), port)
		m.proxy = StartProxy(g.T, m.PeerAddr, m.listenAddr)
	}
	return g
}

// PartitionMember blocks the traffic between m and each of peers until HealNetwork.
func (g *Group) PartitionMember(m *Member, peers ...*Member) {
	for _, peer := range peers {
		m.proxy.Partition(extractHost(peer.listenAddr))
		peer.proxy.Partition(extractHost(m.listenAddr))
	}
}

// ThrottleMember limits each peer connection of m until HealNetwork.
func (g *Group) ThrottleMember(m *Member, bytesPerSecond int) {
	m.proxy.Throttle(AnyHost, bytesPerSecond)
	for _, peer := range g.Members {
		peer.proxy.Throttle(extractHost(m.listenAddr), bytesPerSecond)
	}
}

// HealNetwork removes all partitions and rate limits.
func (g *Group) HealNetwork() {
	for _, m := range g.Members {
		m.proxy.Heal()
	}
}

// MapSlice returns the result of transform for each item.
func MapSlice[T, U any](items []T, transform func(T) U) (results []U) {
	for _, item := range items {
		results = append(results, transform(item))
	}
	return results
}
