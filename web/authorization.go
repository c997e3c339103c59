package web

import (
	"cmp"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"corona/internal/auth"
	"corona/internal/httpserver"
)

// accessLevel is the authorization that a route requires. Admins satisfy every level.
type accessLevel uint8

const (
	accessPublic accessLevel = iota // any request with an accepted Host header
	accessRead                      // a user token, or a client address in the trusted networks
	accessUser
	accessAdmin
)

// browserKeyHeader carries the key of a signed-in browser. A cookie is unsuitable, because browsers send cookies with
// cross-site requests and to every port of a host.
const browserKeyHeader = "Corona-Browser-Key"

// authorizeRequest checks r against level, and returns it with the identity of its token attached.
func (s *site) authorizeRequest(r *http.Request, level accessLevel) (*http.Request, error) {
	if err := s.originProtection.Check(r); err != nil {
		return r, statusError{http.StatusForbidden, err}
	}
	token := httpserver.GetBearerToken(r)
	if token == "" && !s.isAllowedHost(r.Host) {
		// This prevents DNS rebinding, by which another site could read the pages through a visitor's browser.
		return r, newStatusError(http.StatusForbidden, "host name %.100q is not allowed: use the manager's IP address, or add the name to server.http_hosts", parseHostName(r.Host))
	}
	if level == accessPublic || level == accessRead && token == "" && s.IsTrusted(httpserver.GetRemoteAddr(r.Context())) {
		return r, nil
	}
	if token = cmp.Or(token, s.browserKeys.findToken(r.Header.Get(browserKeyHeader))); token == "" {
		return r, newStatusError(http.StatusUnauthorized, "a token is required: open the link that `corona ui` prints, or send the header `Authorization: Bearer TOKEN`")
	}
	r, err := s.port.Authenticate(r, token)
	if err != nil {
		return r, statusError{http.StatusUnauthorized, err}
	}
	roles := auth.RoleUser
	if level == accessAdmin {
		roles = auth.RoleAdmin
	}
	if role := httpserver.GetTokenIdentity(r.Context()).Role; !roles.IsGrantedTo(role) {
		return r, newStatusError(http.StatusForbidden, "the role %s is required, but the token has the role %s: ask an admin for a token", roles|auth.RoleAdmin, role)
	}
	return r, nil
}

func parseHostName(header string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: header}).Hostname()), ".")
}

func (s *site) isAllowedHost(header string) bool {
	name := parseHostName(header)
	_, err := netip.ParseAddr(name)
	return err == nil || name == "localhost" || s.allowedHosts[name]
}
