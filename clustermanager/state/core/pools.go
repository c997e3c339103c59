package core

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"corona/clustermanager/scheduler"
	"corona/model"
	"corona/sessions"
)

var poolPathPattern = regexp.MustCompile(`^[0-9a-z_-]+\.[0-9a-z_-]+$`)

// resolvePoolPath applies the default group, the user's default pool and Policy.Redirects to requestedPool.
func (s *Cluster) resolvePoolPath(requestedPool, user string, behavior *sessions.SessionBehavior) (string, error) {
	if behavior.FoldsPoolCase {
		requestedPool, user = strings.ToLower(requestedPool), strings.ToLower(user)
	}
	path := requestedPool
	if path == "" || strings.HasSuffix(path, ".") {
		path = model.DefaultGroup + "." + user
	} else if !strings.Contains(path, ".") {
		path = model.DefaultGroup + "." + path
	}
	path = cmp.Or(s.Policy.Redirects[path], path)
	switch _, isConfigured := s.Policy.Pools[path]; {
	case isConfigured:
		return path, nil
	case s.Policy.ConfiguredPoolsOnly:
		return "", fmt.Errorf("pool %q is not configured, and this cluster accepts only configured pools; `corona pool list` shows them", path)
	case poolPathPattern.MatchString(path):
		return path, nil
	case !behavior.Authenticated || requestedPool == "":
		return model.DefaultPool, nil
	}
	return "", fmt.Errorf("pool %q is not configured, and a new one must be NAME or GROUP.NAME in a-z, 0-9, _ and -", requestedPool)
}

// authorizePoolUser requires user to be authenticated and listed wherever path or an ancestor sets Pool.Users.
func (s *Cluster) authorizePoolUser(path, user string, authenticated bool) error {
	for ; path != ""; path = scheduler.GetParentPath(path) {
		switch users := s.Policy.Pools[path].Users; {
		case len(users) == 0:
		case !authenticated:
			return fmt.Errorf("pool %q is restricted to listed users, and requires a token", path)
		case !slices.Contains(users, user):
			return fmt.Errorf("pool %q does not list user %q", path, user)
		}
	}
	return nil
}

// newPoolError returns the error type that the session's protocol declares for a rejection by a pool.
func newPoolError(behavior *sessions.SessionBehavior, message string) error {
	if behavior.Authenticated {
		return &model.InvalidPoolError{Message: message}
	}
	return &model.InvalidSessionError{Message: message}
}

// ResolvePool returns the pool for a job with inputSize after Policy.SizeRedirects, and that pool's whitelist.
func (s *Cluster) ResolvePool(requestedPool string, inputSize int64) (path, whitelist string, err error) {
	if path, err = s.resolvePoolPath(requestedPool, "", &sessions.SessionBehavior{}); err != nil {
		return "", "", &model.InvalidPoolError{Message: err.Error()}
	}
	for _, rule := range s.Policy.SizeRedirects {
		if rule.Source == path && inputSize >= rule.MinInputSize {
			path = rule.Destination
			break
		}
	}
	return path, s.Policy.Pools[path].Whitelist, nil
}
