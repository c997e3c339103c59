package httpserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"corona/internal/auth"
	"corona/internal/connlimit"
)

const maxCallIDBytes = 64

var (
	errNoToken        = errors.New("this call requires a token: send the header \"Authorization: Bearer TOKEN\"")
	errPlaintextToken = errors.New("a token from a non-loopback address is accepted only over TLS: use https on this port, and revoke the token, because it was sent in plaintext")
)

// requestOrigin describes the client's connection. For a forwarded request, that is its connection to the forwarding
// member.
type requestOrigin struct {
	addr  netip.Addr
	isTLS bool
}

// isConfidential reports whether the request was protected from network eavesdropping.
func (o requestOrigin) isConfidential() bool { return o.isTLS || o.addr.IsLoopback() }

// authenticatedCall is the context value of a request with a valid token.
type authenticatedCall struct {
	identity auth.TokenIdentity
	id       string
	token    string
}

type (
	originKey struct{}
	callKey   struct{}
)

// GetRemoteAddr returns the address of the client that made a request.
func GetRemoteAddr(ctx context.Context) netip.Addr { return getOrigin(ctx).addr }

func IsTLS(ctx context.Context) bool { return getOrigin(ctx).isTLS }

func getOrigin(ctx context.Context) requestOrigin {
	o, _ := ctx.Value(originKey{}).(requestOrigin)
	return o
}

// GetTokenIdentity returns the identity of the request's token. Its Role is zero in a public handler.
func GetTokenIdentity(ctx context.Context) auth.TokenIdentity {
	c, _ := ctx.Value(callKey{}).(authenticatedCall)
	return c.identity
}

// GetPrincipal returns the caller in the form that the manager's commands require.
func GetPrincipal(ctx context.Context) auth.Principal {
	call, _ := ctx.Value(callKey{}).(authenticatedCall)
	caller := auth.Principal{Addr: GetRemoteAddr(ctx), User: call.identity.Owner(), Admin: call.identity.Role == auth.RoleAdmin}
	caller.Session, caller.Attempt = call.identity.Session, call.identity.Attempt
	if call.id != "" {
		// The token prefix prevents a caller from reading another caller's cached result by guessing its call ID.
		caller.CallID = call.identity.TokenID + call.identity.Session + "/" + call.id
	}
	return caller
}

// ServeForwarded serves a request that another member received from addr and forwarded with unchanged headers. r must
// have arrived over the mutually authenticated member port.
func (s *Server) ServeForwarded(w http.ResponseWriter, r *http.Request, addr netip.Addr, overTLS bool) {
	if r, ok := peekThriftHeader(w, withOrigin(r, requestOrigin{addr, overTLS})); ok {
		s.router.ServeHTTP(w, r)
	}
}

func withOrigin(r *http.Request, o requestOrigin) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), originKey{}, o))
}

// wrapWithAdmission is the outermost middleware. It tracks the connection's slot, records the requestOrigin, and rejects
// plaintext tokens.
func (s *Server) wrapWithAdmission(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		slot := getSlot(r)
		defer slot.MarkIdle()
		if r.ContentLength == 0 {
			slot.MarkActive()
		} else {
			slot.MarkIdle() // until LimitBody reaches EOF, so that stalled bodies cannot exhaust the budget
			// net/http drains an unread body before it responds, and clears this deadline at EOF.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(stallTimeout))
		}
		if r.URL.Path == auth.PingPath {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		setTLSState(r)
		remote, _ := netip.ParseAddrPort(r.RemoteAddr) // the zero Addr is treated as a remote client
		origin := requestOrigin{remote.Addr().Unmap(), r.TLS != nil}
		r, ok := peekThriftHeader(w, withOrigin(r, origin))
		if !ok {
			return
		}
		if r.Header.Get("Authorization") != "" && !origin.isConfidential() {
			WriteError(w, r, http.StatusForbidden, errPlaintextToken)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Authenticate validates token, and returns r with the token's identity in its context.
func (s *Server) Authenticate(r *http.Request, token string) (*http.Request, error) {
	ctx := r.Context()
	if !getOrigin(ctx).isConfidential() {
		return r, errPlaintextToken
	}
	identity, err := s.options.Authenticate(ctx, token)
	if err != nil {
		return r, err
	}
	return r.WithContext(context.WithValue(ctx, callKey{}, authenticatedCall{identity, r.Header.Get(auth.CallIDHeader), token})), nil
}

// IsStillAuthorized revalidates the token of a long-running call.
func (s *Server) IsStillAuthorized(ctx context.Context) bool {
	c, _ := ctx.Value(callKey{}).(authenticatedCall)
	_, err := s.options.Authenticate(ctx, c.token)
	return err == nil
}

// StripIdentity returns r without the identity that Authenticate added.
func StripIdentity(r *http.Request) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callKey{}, authenticatedCall{}))
}

// GetBearerToken returns the bearer token in the Authorization header, or "".
func GetBearerToken(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

func (s *Server) requireToken(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		token := GetBearerToken(r)
		if token == "" {
			WriteError(w, r, http.StatusUnauthorized, errNoToken)
			return
		}
		r, err := s.Authenticate(r, token)
		switch {
		case err != nil:
			s.HandleError(w, r, http.StatusUnauthorized, err)
		case len(r.Header.Get(auth.CallIDHeader)) > maxCallIDBytes:
			WriteError(w, r, http.StatusBadRequest, fmt.Errorf("header %s has %d bytes, limit is %d", auth.CallIDHeader, len(r.Header.Get(auth.CallIDHeader)), maxCallIDBytes))
		default:
			next(w, r)
		}
	}
}

func checkRole(ctx context.Context, roles auth.Role, operation string) error {
	if role := GetTokenIdentity(ctx).Role; !roles.IsGrantedTo(role) {
		return fmt.Errorf("%s requires a token with the role %s, but this one has the role %s", operation, roles&^auth.RoleFenced|auth.RoleAdmin, role)
	}
	return nil
}

// WriteError sends the text of err in auth.ErrorHeader and in the body, which is an exception for a Thrift request.
func WriteError(w http.ResponseWriter, r *http.Request, status int, err error) {
	header := w.Header()
	header.Set(auth.ErrorHeader, strconv.QuoteToASCII(fmt.Sprintf("%.1000s", err)))
	switch status {
	case http.StatusUnauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	case http.StatusServiceUnavailable:
		header.Set("Retry-After", "1")
	}
	if isThriftRequest(r) {
		writeException(w, r, status, err)
		return
	}
	http.Error(w, err.Error(), status)
}

// LimitBody returns the body of r. Reads fail with *http.MaxBytesError after limit bytes, and time out after
// stallTimeout.
func LimitBody(w http.ResponseWriter, r *http.Request, limit int64) io.Reader {
	if r.ContentLength == 0 {
		return http.NoBody
	}
	return &idleTimeoutReader{http.MaxBytesReader(w, r.Body, limit), http.NewResponseController(w), getSlot(r)}
}

type idleTimeoutReader struct {
	io.Reader
	controller *http.ResponseController
	slot       *connlimit.Slot
}

func (r *idleTimeoutReader) Read(p []byte) (int, error) {
	_ = r.controller.SetReadDeadline(time.Now().Add(stallTimeout))
	n, err := r.Reader.Read(p)
	if err == io.EOF {
		_ = r.controller.SetReadDeadline(time.Time{}) // an expired deadline would cancel the context of a long poll
		r.slot.MarkActive()
	} else if n > 0 {
		r.slot.MarkIdle()
	}
	return n, err
}
