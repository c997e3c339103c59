package server_test

import (
	"bytes"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/auth"
	"corona/internal/server"
	"corona/internal/testutil"
)

func getHTTPStatus(err error) int {
	if statusErr, ok := errors.AsType[*client.StatusError](err); ok {
		return statusErr.Code
	}
	return 0
}

func TestTokensAreStoredAsHashesAndCanBeRevoked(t *testing.T) {
	s := testutil.StartServer(t, server.Options{})
	admin := s.ConnectAsAdmin(t)
	idempotentCtx := client.WithCallID(t.Context(), "one call")
	issued, err := admin.Tokens().CreateToken(idempotentCtx, "grace", "admin")
	require.NoError(t, err)
	grace := testutil.Connect(t, client.Options{Addrs: issued.Addresses, Token: issued.Token})
	require.NoError(t, s.Store.TakeSnapshot())
	s.Restart(t)
	if repeated, err := admin.Tokens().CreateToken(idempotentCtx, "grace", "admin"); err != nil || repeated.Token != issued.Token {
		t.Errorf("a retry returned %v, %v", repeated, err)
	}
	if tokens, err := grace.Tokens().ListTokens(t.Context()); err != nil || len(tokens) != 2 || tokens[1].Name != "grace" || tokens[1].CreatedBy != "admin" {
		t.Errorf("the list is %v, %v", tokens, err)
	}
	key := issued.Token[strings.LastIndex(issued.Token, "_"):]
	_ = fs.WalkDir(os.DirFS(s.DataDir), ".", func(name string, _ fs.DirEntry, _ error) error {
		if content, _ := os.ReadFile(filepath.Join(s.DataDir, name)); bytes.Contains(content, []byte(key)) {
			t.Errorf("%s contains the token", name)
		}
		return nil
	})
	for _, name := range []string{auth.SecretFile, client.AdminTokenFile} {
		if info, err := os.Stat(filepath.Join(s.DataDir, name)); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	for _, invalid := range [][2]string{{"Admin", "user"}, {"a b", "user"}, {"agent:x", "user"}, {"", "user"}, {"x", "session"}} {
		if _, err := admin.Tokens().CreateToken(t.Context(), invalid[0], invalid[1]); err == nil {
			t.Errorf("created %q", invalid)
		}
	}

	require.NoError(t, errors.Join(admin.Tokens().RevokeToken(t.Context(), issued.Info.ID), admin.Tokens().RevokeToken(t.Context(), "admin")))
	for range 2 {
		for _, revoked := range []*client.Conn{grace, admin} {
			if _, err := revoked.Tokens().ListTokens(t.Context()); getHTTPStatus(err) != http.StatusUnauthorized {
				t.Errorf("a revoked token: %v", err)
			}
		}
		if tokens, err := s.ConnectAsAdmin(t).Tokens().ListTokens(t.Context()); err != nil || len(tokens) != 1 {
			t.Errorf("with the new admin token: %v, %v", tokens, err)
		}
		s.Restart(t)
	}
}

func TestMismatchedSecretIsRejected(t *testing.T) {
	s := testutil.StartServer(t, server.Options{})
	other := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, errors.Join(s.Close(), auth.NewSecret().WriteNewFile(other)))
	if _, err := server.Start(t.Context(), server.Options{DataDir: s.DataDir, SecretFile: other}); err == nil || !strings.Contains(err.Error(), "not this cluster's") {
		t.Errorf("actual %v", err)
	}
	testutil.StartServer(t, server.Options{DataDir: s.DataDir, SecretFile: filepath.Join(s.DataDir, auth.SecretFile)})
}

// This test pins the roles of each route, which TestEveryRouteRejectsInvalidOrUnauthorizedTokens assumes are correct.
func TestRoutesAllowedForNonAdminRoles(t *testing.T) {
	const (
		ownSession = "containers.allocate containers.finishSession containers.getContainer containers.registerSession " +
			"containers.startContainer containers.stopContainer"
		master = ownSession + " containers.getReport containers.listNodes files.readOutput files.upload"
	)
	routes := testutil.StartServer(t, server.Options{}).HTTP.Routes()
	for role, calls := range map[auth.Role]string{
		auth.RoleAgent:   "agent.deliver agent.download agent.join agent.poll agent.report",
		auth.RoleFenced:  ownSession,
		auth.RoleSession: master,
		auth.RoleUser: master + " containers.killApplication containers.listApplications containers.submitApplication jobs.cancelJob " +
			"jobs.getJob jobs.listJobs jobs.listTasks jobs.readOutput jobs.retryJob jobs.scaleJob jobs.submit jobs.waitJob",
	} {
		var allowed []string
		for _, route := range routes {
			if route.Roles.IsGrantedTo(role) {
				allowed = append(allowed, strings.TrimPrefix(route.Pattern, "/thrift/")+"."+route.Method)
			}
		}
		slices.Sort(allowed)
		if !slices.Equal(allowed, slices.Sorted(strings.FieldsSeq(calls))) {
			t.Errorf("the role %v may call %v", role, allowed)
		}
	}
}

func TestEveryRouteRejectsInvalidOrUnauthorizedTokens(t *testing.T) {
	s := testutil.StartServer(t, server.Options{})
	admin := s.ConnectAsAdmin(t)
	validTokens := map[auth.Role]string{
		auth.RoleUser:   testutil.ConnectAs(t, admin, "ada", auth.RoleUser).Options().Token,
		auth.RoleAgent:  testutil.ConnectAs(t, admin, "rack1", auth.RoleAgent).Options().Token,
		auth.RoleFenced: s.Secret.SignSessionToken("ada", "1.1", 1),
	}
	invalidTokens := []string{"", "secret", s.Secret.NewToken(""), s.Secret.SignAdminToken(1), auth.NewSecret().SignAdminToken(0)}
	for _, route := range s.HTTP.Routes() {
		for _, token := range invalidTokens {
			if actual := testutil.ProbeRoute(t, s.HTTPAddr, route, token); actual != http.StatusUnauthorized {
				t.Errorf("%v with %q: %d", route, token, actual)
			}
		}
		for role, token := range validTokens {
			if actual := testutil.ProbeRoute(t, s.HTTPAddr, route, token); route.Roles&role == 0 && actual != http.StatusForbidden {
				t.Errorf("%v as %v: %d", route, role, actual)
			}
		}
	}
}
