package corona

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"corona/clustermanager"
	"corona/gen-go/corona2013"
	"corona/internal/retry"
	"corona/internal/thriftcodec"
)

// ProxyJobTracker is the Thrift address of Hadoop's proxy job tracker.
type ProxyJobTracker string

// proxyTimeout prevents an unresponsive proxy from blocking a safe-mode change or a shutdown.
const proxyTimeout = 3 * time.Second

// SetSafeMode sets or clears the flag that makes Hadoop's clients wait for the manager.
func (address ProxyJobTracker) SetSafeMode(ctx context.Context, enabled bool) error {
	ctx, cancel := context.WithTimeout(ctx, proxyTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", string(address))
	if err == nil {
		client := thriftcodec.NewClient(conn, true, maxVoidReplyBytes)
		err = corona2013.NewCoronaProxyJobTrackerServiceClient(client).SetClusterManagerSafeModeFlag(ctx, enabled)
		_ = client.Close()
	}
	if err != nil {
		return fmt.Errorf("the proxy job tracker at %s: %w", address, err)
	}
	return nil
}

// ProxySynchronizer keeps the proxy job tracker's flag equal to the manager's safe mode. Clients block while the flag
// is set, so a failed update is retried until it succeeds.
type ProxySynchronizer struct {
	proxy           clustermanager.ProxyJobTracker
	resyncRequested chan struct{}

	mu      sync.Mutex // prevents a retry from overwriting a later update
	isStale bool       // a failed update, a shutdown or another leader may have left a wrong flag
}

// SafeModeSource is the part of clustermanager.Manager that ProxySynchronizer reads.
type SafeModeSource interface {
	IsLeader() bool
	IsInSafeMode() bool
}

// NewProxySynchronizer returns a ProxySynchronizer, which retries updates only while Run is active.
func NewProxySynchronizer(proxy clustermanager.ProxyJobTracker) *ProxySynchronizer {
	return &ProxySynchronizer{proxy: proxy, resyncRequested: make(chan struct{}, 1)}
}

// RequestResync makes Run send the current flag. It does not block.
func (s *ProxySynchronizer) RequestResync() {
	select {
	case s.resyncRequested <- struct{}{}:
	default:
	}
}

// SetSafeMode sets or clears the flag, and requests a resync on failure.
func (s *ProxySynchronizer) SetSafeMode(ctx context.Context, enabled bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.proxy.SetSafeMode(ctx, enabled)
	s.isStale = err != nil
	if s.isStale {
		s.RequestResync()
	}
	return err
}

// Run serves resync requests until ctx is cancelled.
func (s *ProxySynchronizer) Run(ctx context.Context, manager SafeModeSource, log zerolog.Logger) {
	for {
		select {
		case <-s.resyncRequested:
		case <-ctx.Done():
			return
		}
		s.mu.Lock()
		s.isStale = true
		s.mu.Unlock()
		err := s.resyncFlag(ctx, manager)
		if err != nil && ctx.Err() == nil {
			log.Warn().Err(err).Msg("cannot update the safe-mode flag of Hadoop's clients; retrying")
		}
		for backoff := retry.NewBackoff(100*time.Millisecond, 10*time.Second); err != nil && backoff.Wait(ctx) == nil; {
			err = s.resyncFlag(ctx, manager)
		}
	}
}

func (s *ProxySynchronizer) resyncFlag(ctx context.Context, manager SafeModeSource) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isStale || !manager.IsLeader() {
		return nil
	}
	err := s.proxy.SetSafeMode(ctx, manager.IsInSafeMode())
	s.isStale = err != nil
	return err
}
