// Package web serves the pages, the JSON API and the metrics on a manager's HTTP port.
package web

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"net/url"
	"strings"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"corona/clustermanager"
	"corona/clustermanager/query"
	"corona/internal/auth"
	"corona/internal/httpserver"
	"corona/model"
	"corona/nodes"
)

type Options struct {
	Manager *clustermanager.Manager
	Queries *query.QueryService
	Version string
	// Hosts lists the host names accepted without a token, in addition to IP addresses and localhost.
	Hosts []string
	// IsTrusted reports whether a client address has read access without a token.
	IsTrusted func(netip.Addr) bool
	// IsReady reports whether this server is the leader or knows the leader.
	IsReady      func() bool
	RefreshNodes func(auth.Principal) error
	Log          zerolog.Logger
}

type site struct {
	Options
	port                     *httpserver.Server
	allowedHosts             map[string]bool
	originProtection         *http.CrossOriginProtection
	signInCodes, browserKeys ticketStore
}

// Mount registers the pages, the API, the metrics and the probes on port.
func Mount(port *httpserver.Server, options Options) {
	s := &site{Options: options, port: port, allowedHosts: nodes.NewHostSet(options.Hosts), originProtection: http.NewCrossOriginProtection()}
	s.signInCodes.byHash, s.browserKeys.byHash = map[auth.Hash]ticket{}, map[auth.Hash]ticket{}
	s.mountPages()
	s.mountAPI()
	s.mountLegacyRoutes()
	s.mountMetrics()
	port.MountPublic("/healthz", newProbeHandler(func() bool { return true }))
	port.MountPublic("/readyz", newProbeHandler(s.IsReady))
	port.MountPublic("GET /static/*", newStaticHandler())
	port.Mount("GET /debug/pprof/*", auth.RoleAdmin, http.HandlerFunc(pprof.Index))
	port.Mount("GET /debug/pprof/profile", auth.RoleAdmin, http.HandlerFunc(pprof.Profile))
	port.Mount("GET /debug/pprof/trace", auth.RoleAdmin, http.HandlerFunc(pprof.Trace))
}

// IsLocalPath reports whether path describes the receiving server, so that a follower must not forward it.
func IsLocalPath(path string) bool {
	return path == "/metrics" || path == "/healthz" || path == "/readyz" || strings.HasPrefix(path, "/debug/pprof/")
}

func newProbeHandler(isHealthy func() bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if isHealthy() {
			fmt.Fprintln(w, "ok")
		} else {
			http.Error(w, "no leader", http.StatusServiceUnavailable)
		}
	})
}

type errorWriter func(w http.ResponseWriter, r *http.Request, status int, err error)

const contentSecurityPolicy = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

// mountRoute registers serve behind authorizeRequest. serve must not return an error after writing to w.
func (s *site) mountRoute(pattern string, level accessLevel, writeError errorWriter, serve func(http.ResponseWriter, *http.Request) error) {
	s.port.MountPublic(pattern, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentSecurityPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		r, err := s.authorizeRequest(r, level)
		if err == nil && !s.Manager.IsLeader() && !IsLocalPath(r.URL.Path) {
			err = model.ErrNotLeader
		}
		if err == nil {
			err = serve(w, r)
		}
		if errors.Is(err, model.ErrSafeMode) {
			err = errors.New("the manager is in safe mode; `corona safemode off` ends it")
		}
		if err != nil {
			writeError(w, r, getStatusCode(err), err)
		}
	}))
}

type statusError struct {
	status int
	error
}

func (e statusError) Unwrap() error { return e.error }

func newStatusError(status int, format string, args ...any) error {
	return statusError{status, fmt.Errorf(format, args...)}
}

func getStatusCode(err error) int {
	switch statusErr, hasStatus := errors.AsType[statusError](err); {
	case errors.Is(err, model.ErrNotLeader), errors.Is(err, context.Canceled):
		return http.StatusServiceUnavailable
	case hasStatus:
		return statusErr.status
	case isErrorType[*query.NotFoundError](err), isErrorType[*model.UnknownJobError](err):
		return http.StatusNotFound
	case isErrorType[*query.QueryError](err):
		return http.StatusBadRequest
	case isErrorType[*model.PermissionDeniedError](err):
		return http.StatusForbidden
	default:
		return http.StatusConflict
	}
}

func isErrorType[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// getPathParameter returns a decoded route parameter. chi leaves it escaped only if r.URL.RawPath is set.
func getPathParameter(r *http.Request, name string) string {
	value := chi.URLParam(r, name)
	if unescaped, err := url.PathUnescape(value); err == nil && r.URL.RawPath != "" {
		return unescaped
	}
	return value
}
