// Package session tests the example sessions, each with the standard Thrift compiler and library of its language.
package session

import (
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/auth"
	"corona/internal/server"
	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
	"corona/model"
)

const idlFileName = "corona2013.thrift"

func TestPythonSessionRecoversFromFaults(t *testing.T) {
	t.Parallel()
	assertRecoversFromFaults(t, testutil.RequirePython(t).GenerateWorkspace(t, "python/session.py", idlFileName).NewCommand(testutil.PythonCommand, "session.py"))
}

func TestJavaSessionRecoversFromFaults(t *testing.T) {
	t.Parallel()
	workspace := testutil.RequireJava(t).GenerateWorkspace(t, "java/Session.java", idlFileName)
	workspace.RunCommand("javac", "-d", "classes", "-sourcepath", "gen-java", "Session.java")
	assertRecoversFromFaults(t, workspace.NewCommand("java", "Session"))
}

func TestNodeSessionRecoversFromFaults(t *testing.T) {
	t.Parallel()
	assertRecoversFromFaults(t, testutil.RequireNode(t, "node").GenerateWorkspace(t, "node/session.js", idlFileName).NewCommand("node", "session.js"))
}

// assertRecoversFromFaults asserts that the example started by cmd completes despite safe mode, a manager restart,
// a duplicate grant, a revocation and a node restart.
func assertRecoversFromFaults(t *testing.T, cmd *exec.Cmd) {
	manager := testutil.StartServer(t, server.Options{})
	admin := auth.Principal{Admin: true}
	cmd.Args = append(cmd.Args, manager.Addr)
	example := testutil.StartProcess(t, cmd)
	example.Output.WaitForText(t, "session ")
	runningSessions, err := manager.Manager.ListRunningSessions(auth.Principal{})
	require.NoError(t, err)
	handle, info := runningSessions[0].Handle, runningSessions[0].Info

	require.NoError(t, manager.Manager.SetSafeMode(admin, true))
	manager.Restart(t)
	require.NoError(t, manager.Manager.SetSafeMode(admin, false))

	tracker := client.NewTracker(client.CoronaPort{Addrs: []string{manager.Addr}})
	defer tracker.Close()
	node := client.TrackerNode{Name: "n", Host: "127.0.0.1", CPUs: 1, Types: []string{"MAP"}}
	sendHeartbeat := func() {
		_, err := tracker.SendHeartbeat(t.Context(), &node)
		require.NoError(t, err)
	}
	sendHeartbeat()
	example.Output.WaitForText(t, "started 1 on n")

	driver := codectest.Dial(t, fmt.Sprint(info.Host, ":", info.Port), false)
	buildGrantList := func(id int) codectest.List {
		return codectest.List{codectest.Struct{1: id, 2: "n", 3: codectest.Struct{1: "127.0.0.1", 2: 0}, 4: int64(0), 5: 0}}
	}
	driver.MustCall("grantResource", handle, buildGrantList(1))
	testutil.WaitUntil(t, "a task is revoked", func() bool {
		driver.MustCall("revokeResource", handle, slices.Concat(buildGrantList(1), buildGrantList(2), buildGrantList(3)), false)
		return example.Output.CountOccurrences("lost") > 0
	})
	revokedCount := example.Output.CountOccurrences("lost")
	testutil.WaitUntil(t, "a task is lost with its node", func() bool {
		if example.Output.CountOccurrences("started") > example.Output.CountOccurrences("lost")+example.Output.CountOccurrences("finished") {
			node.AppInfo += "x" // the manager treats a changed AppInfo as a node restart
			sendHeartbeat()
		}
		return example.Output.CountOccurrences("lost") > revokedCount
	})

	require.Zero(t, example.Wait(t), "exit code")
	require.Equal(t, 3, example.Output.CountOccurrences("finished"), "finished tasks")
	require.Equal(t, 3+example.Output.CountOccurrences("lost"), example.Output.CountOccurrences("started"), "started tasks")
	require.Equal(t, 1, example.Output.CountOccurrences("started 1 "), "starts of request 1, which was granted twice")
	_, err = manager.Manager.GetSessionInfo(auth.Principal{}, handle)
	require.ErrorContains(t, err, model.SessionSuccessful.String())
}
