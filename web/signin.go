package web

import (
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"time"

	"corona/internal/auth"
	"corona/internal/httpserver"
)

// A browser never receives a token. `corona ui` exchanges the token for a single-use code, and the page exchanges the
// code for a key. Both are stored only in the leader's memory, and the underlying token is authenticated on each use.
const (
	signInCodeTTL      = 10 * time.Minute
	browserKeyTTL      = 12 * time.Hour
	maxTicketsPerToken = 32
)

// ticketStore maps random, expiring secrets to tokens. It stores only the hashes of the secrets.
type ticketStore struct {
	mu     sync.Mutex
	byHash map[auth.Hash]ticket
}

type ticket struct {
	token     string
	expiresAt time.Time
}

// issueTicket also removes the expired tickets, and the oldest one of token if it has maxTicketsPerToken.
func (ts *ticketStore) issueTicket(token string, ttl time.Duration) (secret string, expiresAt time.Time) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	var tokenHashes []auth.Hash
	for hash, existing := range ts.byHash {
		if time.Now().After(existing.expiresAt) {
			delete(ts.byHash, hash)
		} else if existing.token == token {
			tokenHashes = append(tokenHashes, hash)
		}
	}
	if len(tokenHashes) == maxTicketsPerToken {
		delete(ts.byHash, slices.MinFunc(tokenHashes, func(a, b auth.Hash) int { return ts.byHash[a].expiresAt.Compare(ts.byHash[b].expiresAt) }))
	}
	secret, expiresAt = rand.Text(), time.Now().Add(ttl)
	ts.byHash[auth.HashToken(secret)] = ticket{token, expiresAt}
	return secret, expiresAt
}

// findToken returns the token for secret, or "" if secret is unknown or expired.
func (ts *ticketStore) findToken(secret string) string { return ts.lookUpTicket(secret, false) }

// consumeTicket is like findToken, and also invalidates secret.
func (ts *ticketStore) consumeTicket(secret string) string { return ts.lookUpTicket(secret, true) }

func (ts *ticketStore) lookUpTicket(secret string, consume bool) string {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	hash := auth.HashToken(secret)
	found := ts.byHash[hash]
	if consume {
		delete(ts.byHash, hash)
	}
	if time.Now().After(found.expiresAt) {
		return ""
	}
	return found.token
}

// SignInLink is a single-use link that signs a browser in as a token's user.
type SignInLink struct {
	Path      string `json:"path"`
	ExpiresAt int64  `json:"expires_at"`
}

func (s *site) createSignInLink(r *http.Request, _ noContent) (SignInLink, error) {
	token := httpserver.GetBearerToken(r)
	if token == "" {
		return SignInLink{}, newStatusError(http.StatusForbidden, "a sign-in link requires a bearer token, not a browser key: run `corona ui`")
	}
	code, expiresAt := s.signInCodes.issueTicket(token, signInCodeTTL)
	return SignInLink{"/#signin=" + code, expiresAt.UnixMilli()}, nil // browsers do not send the fragment, so it is never logged
}

type signInCode struct {
	Code string `json:"code"`
}

type browserKey struct {
	Key       string `json:"key"`
	User      string `json:"user"`
	ExpiresAt int64  `json:"expires_at"`
}

func (s *site) signIn(r *http.Request, body signInCode) (browserKey, error) {
	token := s.signInCodes.consumeTicket(body.Code)
	if token == "" {
		return browserKey{}, newStatusError(http.StatusUnauthorized, "this link has been used or has expired: run `corona ui` for a new one")
	}
	r, err := s.port.Authenticate(r, token)
	if err != nil {
		return browserKey{}, statusError{http.StatusUnauthorized, err}
	}
	key, expiresAt := s.browserKeys.issueTicket(token, browserKeyTTL)
	return browserKey{key, httpserver.GetTokenIdentity(r.Context()).Name, expiresAt.UnixMilli()}, nil
}

func (s *site) signOut(r *http.Request) error {
	s.browserKeys.consumeTicket(r.Header.Get(browserKeyHeader))
	return nil
}
