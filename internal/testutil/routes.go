package testutil

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/stretchr/testify/require"

	"corona/gen-go/tokens"
	"corona/internal/auth"
	"corona/internal/httpserver"
	"corona/internal/server"
)

// ListForbiddenRoutes returns the routes of the HTTP port that role is not authorized to call.
func ListForbiddenRoutes(t testing.TB, role auth.Role) []httpserver.Route {
	t.Helper()
	return slices.DeleteFunc(StartServer(t, server.Options{}).HTTP.Routes(), func(r httpserver.Route) bool { return r.Roles.IsGrantedTo(role) })
}

// ProbeRoute calls route without arguments, and returns the HTTP status code.
func ProbeRoute(t testing.TB, addr string, route httpserver.Route, token string) int {
	verb, path, hasVerb := strings.Cut(route.Pattern, " ")
	if !hasVerb {
		verb, path = http.MethodPost, route.Pattern
	}
	body := thrift.NewTMemoryBuffer()
	if route.Method != "" {
		_ = new(thrift.TStandardClient).Send(t.Context(), thrift.NewTBinaryProtocolConf(body, nil), 1, route.Method, &tokens.TokensListTokensArgs{})
	}
	request, _ := http.NewRequestWithContext(t.Context(), verb, "http://"+addr+path, body)
	request.Close = true
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	response.Body.Close()
	return response.StatusCode
}
