package corona

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"corona/clustermanager/forwarding"
	"corona/internal/auth"
	"corona/internal/connlimit"
	"corona/internal/thriftcodec"
)

// Limits of the Corona port, in addition to the per-message limits of thriftcodec.
const (
	maxConnections     = 100_000
	messageBudgetBytes = 512 << 20 // shared by all large messages
	messageReadTimeout = time.Minute
)

// NewCoronaServer returns a server that accepts connections from networks.Trusted and passes their calls to handler.
func NewCoronaServer(handler forwarding.RawHandler, networks NetworkACL, log zerolog.Logger) *thriftcodec.Server {
	// Sampling prevents an unauthenticated peer from flooding the log.
	log = log.Sample(&zerolog.BurstSampler{Burst: 10, Period: 10 * time.Second})
	return &thriftcodec.Server{
		MaxConnections: math.MaxInt, // Pool enforces maxConnections, and evicts idle connections to do so
		Pool:           connlimit.ProcessBudget.NewPool(maxConnections),
		Budget:         &thriftcodec.Budget{Bytes: messageBudgetBytes, ReadTimeout: messageReadTimeout},
		OnError: func(peer net.Addr, err error) {
			log.Warn().Stringer("peer", peer).Err(err).Msg("dropped a connection to the Corona port")
		},
		AcceptConnection: func(peer net.Addr) (thriftcodec.Handler, error) {
			caller := auth.Principal{Addr: peer.(*net.TCPAddr).AddrPort().Addr().Unmap()}
			if !networks.IsAllowed(caller.Addr) {
				return nil, fmt.Errorf("%s is not in trusted_networks", caller.Addr)
			}
			return func(ctx context.Context, reply, message []byte, framed bool) []byte {
				reply, err := handler.Handle(ctx, reply, forwarding.RawCall{Message: message, Framed: framed, Caller: caller})
				if err != nil && ctx.Err() == nil {
					log.Info().Stringer("peer", peer).Err(err).Msg("rejected a call")
				}
				return reply
			}, nil
		},
	}
}

// NetworkACL holds the address-based access rules of the Corona port, which has no authentication.
type NetworkACL struct {
	Trusted []netip.Prefix
	Admin   []netip.Prefix
}

// IsAllowed reports whether addr may connect. A link-local address is rejected even if it is in Trusted.
func (acl NetworkACL) IsAllowed(addr netip.Addr) bool {
	return !addr.Unmap().IsLinkLocalUnicast() && isInNetworks(acl.Trusted, addr)
}

// CanAdminister reports whether addr is allowed and is in acl.Admin.
func (acl NetworkACL) CanAdminister(addr netip.Addr) bool {
	return acl.IsAllowed(addr) && isInNetworks(acl.Admin, addr)
}

func isInNetworks(networks []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Contains(addr.Unmap()) })
}

// CheckCallback returns an error if addr is not a permitted callback address. fromLoopback is set if the session was
// started over loopback.
func (acl NetworkACL) CheckCallback(addr netip.Addr, fromLoopback bool) error {
	addr = addr.Unmap()
	switch {
	case addr.IsLoopback() && !fromLoopback:
		return fmt.Errorf("the callback address %s is loopback, but the session is on another machine", addr)
	case !addr.IsLoopback() && !addr.IsGlobalUnicast():
		// The unspecified address, for example, would connect to the manager's host.
		return fmt.Errorf("the callback address %s is unspecified, link-local, multicast or broadcast", addr)
	case !acl.IsAllowed(addr):
		return fmt.Errorf("the callback address %s is not in the manager's trusted_networks", addr)
	}
	return nil
}

// validateCallbackAddress performs the checks that need no DNS lookup. CallbackDialer checks a host name on each dial.
func (acl NetworkACL) validateCallbackAddress(host string, port int32, fromLoopback bool) error {
	if host == "" {
		return errors.New("the callback address has no host")
	}
	if port < 1 || port > math.MaxUint16 {
		return fmt.Errorf("the callback port %d is not between 1 and %d", port, math.MaxUint16)
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return acl.CheckCallback(addr, fromLoopback)
	}
	return nil
}
