package client

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/atomicfile"
	"corona/internal/auth"
)

func TestParseBaseURL(t *testing.T) {
	for addr, expected := range map[string]string{
		"a.example":             "https://a.example:8889",
		"a.example:1":           "https://a.example:1",
		"::1":                   "https://[::1]:8889",
		"https://[::1]:1/":      "https://[::1]:1",
		"http://localhost:1":    "http://127.0.0.1:1",
		"http://127.0.0.2:1":    "http://127.0.0.2:1",
		"http://192.0.2.1:1":    "",
		"http://localhost.evil": "",
		"http://127.0.0.1@a":    "",
		"ftp://a":               "",
		"a:1/path":              "",
		"a:99999":               "",
		":1":                    "",
	} {
		actual, err := parseBaseURL(addr)
		require.Equal(t, expected, actual, "address %s, error %v", addr, err)
	}
}

func TestResolveDefaults(t *testing.T) {
	dir, secret := t.TempDir(), auth.NewSecret()
	admin, user := secret.SignAdminToken(0), secret.NewToken("")
	t.Setenv(DataDirEnv, dir)
	t.Setenv(AddrEnv, "")
	t.Setenv(TokenEnv, "")
	requireResolved := func(options Options, token string, addrs ...string) {
		t.Helper()
		require.NoError(t, options.resolveDefaults())
		require.Equal(t, token, options.Token)
		require.Equal(t, addrs, options.Addrs)
	}
	_, err := Connect(Options{})
	require.ErrorContains(t, err, "corona dev")
	for name, content := range map[string]string{AddressFile: "local:1\n", AdminTokenFile: admin + "\n"} {
		require.NoError(t, atomicfile.WriteFile(filepath.Join(dir, name), []byte(content)))
	}
	requireResolved(Options{}, admin, "local:1")
	t.Setenv(AddrEnv, "a:1, b:1")
	t.Setenv(TokenEnv, user+"\n")
	requireResolved(Options{}, user, "a:1", "b:1")
	requireResolved(Options{Addrs: []string{"c:1"}}, user, "c:1")
	requireResolved(Options{DataDir: dir}, admin, "local:1")
}

func connectToServers(t *testing.T, servers ...*httptest.Server) *Conn {
	options := Options{Token: auth.NewSecret().SignAdminToken(0)}
	for _, server := range servers {
		t.Cleanup(server.Close)
		options.Addrs = append(options.Addrs, server.URL)
	}
	conn, err := Connect(options)
	require.NoError(t, err)
	return conn
}

func TestTokenIsNotSentToUnpinnedServer(t *testing.T) {
	conn := connectToServers(t, httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler received a request") })))
	_, err := conn.Do(t.Context(), Request{Path: "/"}) //nolint:bodyclose // The TLS handshake fails.
	require.ErrorIs(t, err, auth.ErrWrongCluster)
}

func TestCallFailsOverFromUnresponsiveManager(t *testing.T) {
	t.Parallel()
	paused := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	conn := connectToServers(t, paused, httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	response, err := conn.Do(t.Context(), Request{Path: "/"})
	require.NoError(t, err)
	response.Body.Close()
	require.EqualValues(t, 1, conn.currentIndex.Load(), "the next call must skip the unresponsive manager")
}
