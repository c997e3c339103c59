// Package topology resolves hosts to racks, using a static table, the IP address or a topology script.
package topology

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"corona/conf"
)

const (
	// defaultRack is the output of Hadoop topology scripts for an unknown host.
	defaultRack = "/default-rack"

	maxCacheEntries      = 200_000
	lookupTimeout        = 5 * time.Second
	maxConcurrentLookups = 32
)

// Resolver is safe for concurrent use. Host names must be lowercase. An empty rack name means no rack.
type Resolver struct {
	config          conf.Topology
	script          *scriptRunner
	lookupSemaphore chan struct{}

	mu    sync.Mutex
	cache map[string]string
}

func New(config conf.Topology) *Resolver {
	return &Resolver{
		config: config, script: &scriptRunner{path: config.Script, maxArgs: config.ScriptArgs},
		lookupSemaphore: make(chan struct{}, maxConcurrentLookups), cache: map[string]string{},
	}
}

// LookupCachedRack returns a host's rack if that needs neither DNS nor the script.
func (r *Resolver) LookupCachedRack(host string) (rack string, isCached bool) {
	if r.config.Script == "" {
		_, listed := r.config.Table[host]
		_, err := netip.ParseAddr(host)
		if listed || err == nil || !r.config.ByAddress && len(r.config.Table) == 0 {
			return r.resolveWithoutScript(host), true
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	rack, isCached = r.cache[host]
	return rack, isCached
}

func (r *Resolver) resolveWithoutScript(address string) string {
	if ip, err := netip.ParseAddr(address); r.config.ByAddress && err == nil && ip.Is4() {
		return r.config.RackPrefix + address[:strings.LastIndexByte(address, '.')]
	}
	return normalizeRack(r.config.Table[address])
}

func normalizeRack(rack string) string {
	if rack == defaultRack {
		return ""
	}
	return rack
}

// ResolveRacks returns the rack of each host. It may block on DNS and on the script.
func (r *Resolver) ResolveRacks(ctx context.Context, hosts []string) (map[string]string, error) {
	racks := make(map[string]string, len(hosts))
	var uncachedHosts []string
	for _, host := range hosts {
		if rack, isCached := r.LookupCachedRack(host); isCached {
			racks[host] = rack
		} else {
			uncachedHosts = append(uncachedHosts, host)
		}
	}
	resolved := r.resolveAddresses(ctx, uncachedHosts)
	if r.config.Script == "" {
		for i, address := range resolved {
			resolved[i] = r.resolveWithoutScript(address)
		}
	} else if err := r.script.replaceWithRacks(ctx, resolved); err != nil {
		return nil, fmt.Errorf("topology script %s: %w", r.config.Script, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.cache)+len(uncachedHosts) > maxCacheEntries {
		clear(r.cache) // the cluster state retains the racks of active hosts
	}
	for i, host := range uncachedHosts {
		racks[host], r.cache[strings.Clone(host)] = resolved[i], resolved[i] // a decoded string retains its entire message buffer
	}
	return racks, nil
}

// resolveAddresses returns the IPv4 address of each host, or the host unchanged if the lookup fails.
func (r *Resolver) resolveAddresses(ctx context.Context, hosts []string) []string {
	addresses := slices.Clone(hosts)
	var lookups sync.WaitGroup
	for i, host := range hosts {
		if _, err := netip.ParseAddr(host); err == nil {
			continue
		}
		r.lookupSemaphore <- struct{}{}
		lookups.Go(func() {
			defer func() { <-r.lookupSemaphore }()
			ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
			defer cancel()
			if resolved, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", host); err == nil {
				addresses[i] = resolved[0].Unmap().String()
			}
		})
	}
	lookups.Wait()
	return addresses
}
