package web

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/query"
	"corona/internal/testutil"
)

func (c *cluster) waitForStatus(path string, status int) {
	c.T.Helper()
	testutil.WaitUntil(c.T, fmt.Sprint(path, " returns status ", status), func() bool { return c.sendRequest("GET "+path, "").status == status })
}

func TestMembersServeClusterPagesAndLocalMetrics(t *testing.T) {
	var members []*cluster
	for _, member := range testutil.NewGroup(t, 3).StartMembers().Members {
		c := attachToManager(t, member.ServerProcess)
		c.waitForStatus("/readyz", http.StatusOK)
		members = append(members, c)
	}
	isLeader := func(c *cluster) bool { return c.getMetrics()["corona_leader"] == 1 }
	testutil.WaitUntil(t, "a leader is elected", func() bool { return slices.ContainsFunc(members, isLeader) })
	index := slices.IndexFunc(members, isLeader)
	leader, follower, lost := members[index], members[(index+1)%3], members[(index+2)%3]
	assertContainsNone(t, follower.getPage("/metrics"), "corona_sessions_running")
	testutil.RequireContains(t, follower.getPage("/"), "A group of 3 managers")
	testutil.RequireContains(t, follower.requireStatus(http.StatusForbidden, "GET /", "", "Host", "elsewhere.test"), "server.http_hosts")
	browser := follower.signIn(follower.readAdminToken())
	lost.requireStatus(http.StatusNoContent, "POST /api/v1/cluster/safemode", `{"on": false}`, browser...)
	lost.requireStatus(http.StatusForbidden, "POST /api/v1/cluster/safemode", `{"on": false}`, append(browser, "Origin", "http://elsewhere.test")...)

	lost.Manager.Kill()
	name := string(rune('a' + (index+2)%3))
	waitForJSON(follower, "/status", func(s query.Status) bool {
		return len(s.Warnings) == 1 && s.Warnings[0].Text == "Manager "+name+" is down"
	})
	testutil.RequireContains(t, leader.getPage("/metrics"), `corona_member_up{member="`+name+`"} 0`)
	testutil.RequireContains(t, follower.mustRunCLI("status"), name+" down")

	leader.Manager.Kill()
	follower.waitForStatus("/readyz", http.StatusServiceUnavailable)
	require.Equal(t, "ok\n", follower.getPage("/healthz"), "health without a leader")
	require.Equal(t, false, isLeader(follower), "leadership")
}
