// Package httpserver serves the manager's HTTP port: plain HTTP and TLS on one socket, bearer tokens, roles, and Thrift
// services over HTTP.
package httpserver

import (
	"context"
	"errors"
	"log"
	"math"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"corona/internal/auth"
	"corona/internal/connlimit"
)

const (
	headerTimeout   = 10 * time.Second // also bounds a TLS handshake
	idleTimeout     = 2 * time.Minute
	stallTimeout    = 30 * time.Second // bounds one read of a request body, or the write of a response
	shutdownTimeout = 2 * time.Second
	maxHeaderBytes  = 32 << 10
)

type Options struct {
	Secret *auth.Secret
	// CertificateHosts are the DNS names and IP addresses in the certificate; see auth.Secret.NewServerTLSConfig.
	CertificateHosts []string
	// Authenticate returns the identity of token, or an error if it is invalid.
	Authenticate func(ctx context.Context, token string) (auth.TokenIdentity, error)
	// IsTransient reports whether an error is retryable, and so yields status 503. If nil, no error is.
	IsTransient func(error) bool
	// Forward, if set, wraps all routes to forward requests to the leader. It never receives a plaintext token from a
	// non-loopback address.
	Forward func(local http.Handler) http.Handler
	// RawStringPaths are the Thrift services whose replies preserve invalid UTF-8, for corona's clients. In all others,
	// invalid bytes become U+FFFD.
	RawStringPaths []string
	Log            zerolog.Logger
}

// Server routes, authenticates and authorizes requests. Mount all handlers before calling Serve.
type Server struct {
	options Options
	router  *chi.Mux
	routes  []Route
	server  *http.Server
	ctx     context.Context
	cancel  context.CancelFunc
}

// Route describes an endpoint that requires a token.
type Route struct {
	Pattern string
	Method  string    // of a Thrift service; empty for other handlers
	Roles   auth.Role // in addition to auth.RoleAdmin
}

func New(options Options) *Server {
	s := &Server{options: options, router: chi.NewRouter()}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	routes := http.Handler(s.router)
	if options.Forward != nil {
		routes = options.Forward(routes)
	}
	s.server = &http.Server{
		Handler:           s.wrapWithAdmission(routes),
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		BaseContext:       func(net.Listener) context.Context { return s.ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		ErrorLog: log.New(options.Log, "", 0),
	}
	return s
}

// MountPublic serves a chi pattern without authentication. handler may call Authenticate.
func (s *Server) MountPublic(pattern string, handler http.Handler) { s.router.Handle(pattern, handler) }

// Mount serves a chi pattern, such as "PUT /files/{sum}", to admins and roles. handler must read the body through
// LimitBody.
func (s *Server) Mount(pattern string, roles auth.Role, handler http.Handler) {
	s.routes = append(s.routes, Route{Pattern: pattern, Roles: roles})
	s.router.Handle(pattern, s.requireToken(func(w http.ResponseWriter, r *http.Request) {
		if err := checkRole(r.Context(), roles, r.URL.Path); err != nil {
			WriteError(w, r, http.StatusForbidden, err)
			return
		}
		handler.ServeHTTP(w, r)
	}))
}

// Routes returns the endpoints that require a token, with one element for each Thrift method.
func (s *Server) Routes() []Route { return slices.Clone(s.routes) }

// Serve serves plain HTTP and TLS on listener until Close.
func (s *Server) Serve(listener net.Listener) error {
	err := s.server.Serve(sniffingListener{
		Listener: listener,
		config:   s.options.Secret.NewServerTLSConfig(s.options.CertificateHosts...),
		pool:     connlimit.ProcessBudget.NewPool(math.MaxInt),
		log:      s.options.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: 10 * time.Second}), // unauthenticated clients cause its lines
	})
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// Close cancels every request's context, waits up to shutdownTimeout for the responses, and closes all connections.
func (s *Server) Close() error {
	s.cancel()
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if s.server.Shutdown(ctx) == nil {
		return nil
	}
	return s.server.Close()
}

// HandleError writes err with status, or with 503 if err is transient.
func (s *Server) HandleError(w http.ResponseWriter, r *http.Request, status int, err error) {
	if s.isTransient(err) {
		status = http.StatusServiceUnavailable
	}
	WriteError(w, r, status, err)
}

func (s *Server) isTransient(err error) bool {
	return s.options.IsTransient != nil && s.options.IsTransient(err) || errors.Is(err, context.Canceled)
}
