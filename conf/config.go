// Package conf defines the manager's Config and Policy, with their defaults, setting names, value syntax and validation. It
// does no I/O; package loader reads the files.
package conf

import (
	"crypto/sha256"
	"math"
	"net/netip"
	"slices"
	"time"

	"corona/model"
)

// Config is the manager's complete configuration. Policy is reloadable; the other fields are read at startup.
type Config struct {
	Server   Server
	Nodes    Nodes
	Sessions Sessions
	Notifier Notifier
	Topology Topology
	Policy   Policy

	Warnings []string // describe ignored input; the caller prints them

	InputFiles InputFiles // the files that were read; loader's Watch polls them
}

// InputFiles maps the path of each settings file that the loader tried to read to its fingerprint.
type InputFiles map[string]Fingerprint

// Fingerprint identifies a file's content. It is the zero value if the file could not be read.
type Fingerprint struct {
	Sum     [sha256.Size]byte
	HasText bool // false if the file contains only white space
}

// Server holds the manager's listen addresses and network allowlists.
type Server struct {
	Address         string // listen address of the Corona Thrift port
	HTTPAddress     string
	HTTPHosts       []string // additional Host header values that the HTTP port accepts
	TrustedNetworks []netip.Prefix
	AdminNetworks   []netip.Prefix
	ProxyJobTracker string        // Thrift address; empty disables calls to it
	ReloadPeriod    time.Duration // polling interval of InputFiles
}

// Nodes holds the thresholds for node expiry, resource pressure and blacklisting.
type Nodes struct {
	Expiry           time.Duration
	AgentExpiry      time.Duration // replaces Expiry for agents, if it is shorter
	ReservedMemoryMB int64         // a node that reports less free memory gets no grants
	ReservedDiskGB   int64
	RestartInterval  time.Duration // delay between the batches of a rolling restart

	FailedConnections FaultLimit
	FailedTasks       FaultLimit
}

// GetExpiry returns the heartbeat timeout of an agent if isAgent is true, and otherwise of a task tracker.
func (n *Nodes) GetExpiry(isAgent bool) time.Duration {
	if isAgent && n.AgentExpiry > 0 {
		return min(n.Expiry, n.AgentExpiry)
	}
	return n.Expiry
}

// FaultLimit blacklists a node after more than Reports reports that each count more than PerReport faults.
type FaultLimit struct {
	PerReport int
	Reports   int
}

// Sessions holds the timeouts and retention limits of sessions.
type Sessions struct {
	Expiry         time.Duration // heartbeat timeout; defaults to Notifier.DeriveSessionExpiry
	MasterExpiry   time.Duration // heartbeat timeout of container API sessions
	GrantExpiry    time.Duration // timeout for starting a container on a container API grant
	Retired        int           // number of ended sessions to retain
	HistoryDir     string        // root of the jobHistoryLocation that is returned to clients
	SessionsPerDir int
}

// Notifier holds the timeout and retry backoff of session callbacks.
type Notifier struct {
	Timeout     time.Duration // timeout of one callback
	RetryStart  time.Duration
	RetryFactor int
	RetryMax    int // a session ends after RetryMax+2 consecutive failures
}

// Topology selects the host-to-rack mapping. At most one of Script, ByAddress and Table is set; with none, no host has a
// rack.
type Topology struct {
	Script     string
	ScriptArgs int // maximum number of addresses per invocation of Script

	ByAddress  bool // the rack is RackPrefix and the first three octets
	RackPrefix string

	Table map[string]string // maps a lower-case host name or address to its rack
}

// DeriveSessionExpiry applies Corona's formula, from which clients also compute their heartbeat interval.
func (n Notifier) DeriveSessionExpiry() time.Duration {
	expiry := float64(n.RetryStart) * math.Pow(float64(n.RetryFactor)+1, float64(max(n.RetryMax-1, 0)))
	return time.Duration(min(expiry, float64(MaxDuration)))
}

// Default returns the configuration that applies when no setting is specified.
func Default() Config {
	parsePrefix := netip.MustParsePrefix
	loopback := []netip.Prefix{parsePrefix("127.0.0.0/8"), parsePrefix("::1/128")}
	private := []netip.Prefix{parsePrefix("10.0.0.0/8"), parsePrefix("172.16.0.0/12"), parsePrefix("192.168.0.0/16"), parsePrefix("fc00::/7")}
	return Config{
		Server: Server{
			Address:         "127.0.0.1:8888",
			HTTPAddress:     "127.0.0.1:8889",
			TrustedNetworks: slices.Concat(private, loopback),
			AdminNetworks:   loopback,
			ReloadPeriod:    2 * time.Second,
		},
		Nodes: Nodes{
			Expiry:            10 * time.Minute,
			AgentExpiry:       2 * time.Minute,
			RestartInterval:   30 * time.Minute,
			FailedConnections: FaultLimit{PerReport: 1, Reports: 20},
			FailedTasks:       FaultLimit{PerReport: 5, Reports: 40},
		},
		Sessions: Sessions{
			Expiry: 3125 * time.Second, MasterExpiry: 5 * time.Minute, GrantExpiry: 2 * time.Minute,
			Retired: 1000, HistoryDir: "/tmp/history", SessionsPerDir: 1000,
		},
		Notifier: Notifier{Timeout: time.Minute, RetryStart: 5 * time.Second, RetryFactor: 4, RetryMax: 5},
		Topology: Topology{ScriptArgs: 100, RackPrefix: "/"},
		Policy: Policy{
			Slots:       map[int]map[string]int{1: {model.TypeMap: 1, model.TypeReduce: 1, model.TypeJobTracker: 1}},
			DefaultMode: ModeFIFO,
			Preemption: Preemption{
				ShareRatio:      0.7,
				AfterShare:      5 * time.Minute,
				AfterMinimum:    3 * time.Minute,
				MaxVictimAge:    5 * time.Minute,
				Rounds:          10,
				MinimumInterval: time.Minute,
			},
			MaxReservations: 64,
		},
	}
}
