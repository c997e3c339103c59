// Package agent registers a Linux machine with a cluster and runs the containers that the manager assigns to it.
//
// The agent holds the token and calls the manager. The containers are children of the supervisor, a separate process, so the
// agent is stateless and can be restarted at any time.
package agent

import (
	"time"

	"github.com/rs/zerolog"

	"corona/client"
)

// Options configure an agent. Only Conn and Dir are required.
type Options struct {
	Conn *client.Conn
	Dir  string // state directory, created if missing
	Log  zerolog.Logger

	Name string // the default is Host
	Host string // address of the node's containers; the default is the host name

	// The advertised capacity. The defaults are detected from the machine.
	CPUs      int64
	MemoryMB  int64
	Resources map[string]int64
	GPUs      []string // the ids of the resource gpu
	Labels    []string
	FirstPort int32
	LastPort  int32

	// TaskUser is the account under which a root agent runs containers. The default is nobody.
	TaskUser string
	// AnyUser accepts non-admin users' containers even if containers can read the agent's token.
	AnyUser bool
	Limits  string // auto, cgroups or watch

	LogMB     int64 // size limit per stream and container
	OutputMB  int64 // total size limit of logs and output files
	OutputAge time.Duration
	CacheMB   int64

	// StopOnExit stops the containers and deregisters the node when Run returns. By default both survive for a restart.
	StopOnExit bool
	// Joined, if not nil, is called after each successful registration.
	Joined func()
}

// The defaults that do not depend on the machine.
const (
	DefaultFirstPort = 20000
	DefaultLastPort  = 29999
	DefaultLogMB     = 256
	DefaultOutputMB  = 10 << 10
	DefaultOutputAge = 7 * 24 * time.Hour
	DefaultCacheMB   = 10 << 10
)
