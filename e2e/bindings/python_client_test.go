//go:build linux

package bindings

import (
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/agent"
	"corona/internal/server"
	"corona/internal/testutil"
)

func TestPythonClientDecodesRepliesAboutInvalidUTF8(t *testing.T) {
	workspace := testutil.RequirePython(t).GenerateWorkspace(t, "testdata/invalid_utf8.py", "api.thrift", "files.thrift", "jobs.thrift", "tokens.thrift")
	manager := testutil.StartServer(t, server.Options{})
	admin := manager.ConnectAsAdmin(t)
	testutil.StartAgent(t, agent.Options{Conn: admin, Name: "node"})
	workspace.Env = append(workspace.Env, "CORONA_ADDR="+manager.HTTPAddr, "CORONA_TOKEN="+admin.Options().Token)
	process := testutil.StartProcess(t, workspace.NewCommand(testutil.PythonCommand, "invalid_utf8.py"))
	require.Zero(t, process.Wait(t))
}
