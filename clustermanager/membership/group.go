// Package membership connects several managers into one Raft group. It provides discovery, bootstrap, membership changes
// and the authenticated transport between members.
package membership

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"corona/clustermanager/forwarding"
	"corona/clustermanager/store"
	"corona/internal/httpserver"
)

// controlProtocol is the member port's protocol for status and join requests.
const controlProtocol = "corona-control"

type Options struct {
	Name string
	// Peers are used for bootstrap and discovery. After bootstrap, the Raft configuration defines the members.
	Peers  []Peer
	Listen string      // the member port's listen address; empty to derive it from Peers
	TLS    *tls.Config // must authenticate both endpoints
	Store  store.Options
}

// Group is this server's membership in a Raft group. Its Forwarder sends requests to the leader.
type Group struct {
	*forwarding.Forwarder

	store            *store.Store
	replica          Replica
	self             store.Member
	peers            []Peer
	port             *memberPort
	controlTransport *http.Transport
	log              zerolog.Logger

	discoveredLeaders chan store.Member // a leader that the local Raft instance does not know, or the zero Member

	admissionMutex  sync.Mutex  // serializes adding a member with raising the record version
	hasBootstrapped atomic.Bool // true from BootstrapCluster until the first term

	overdueIndex atomic.Uint64 // the commit index as of LagThreshold ago

	httpAddresses sync.Map // member ID to its last reported HTTP address

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

// Open opens the store as a member. It does not wait for the other members.
func Open(options Options, replica Replica) (*Group, error) {
	i := slices.IndexFunc(options.Peers, func(p Peer) bool { return p.Name == options.Name })
	if i < 0 {
		return nil, fmt.Errorf("--name %q is not one of --peers %v", options.Name, options.Peers)
	}
	self := options.Peers[i]
	port, err := openMemberPort(cmp.Or(options.Listen, self.getListenAddress()), options.TLS)
	if err != nil {
		return nil, err
	}
	options.Store.Group = &store.GroupOptions{Name: self.Name, Address: self.Address, Network: port}
	memberStore, err := store.Open(options.Store, replica)
	if err != nil {
		port.close()
		return nil, err
	}
	group := &Group{
		store: memberStore, replica: replica, self: store.Member{ID: memberStore.ID(), Name: self.Name, Address: self.Address}, peers: options.Peers,
		port: port, log: options.Store.Log, discoveredLeaders: make(chan store.Member),
	}
	group.controlTransport = &http.Transport{DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
		return port.Dial(ctx, address, controlProtocol)
	}}
	group.ctx, group.cancel = context.WithCancel(context.Background())
	group.Forwarder = forwarding.New(group.ctx, port, group.log)
	group.startControlServer()
	if err := group.checkNoPeerHasState(); err != nil {
		_ = group.Close()
		return nil, err
	}
	group.workers.Go(group.trackLeader)
	group.workers.Go(group.runDiscovery)
	group.workers.Go(group.sampleCommitIndex)
	group.workers.Go(group.monitorRecordVersions)
	return group, nil
}

// Store returns the member's store, which Close closes.
func (g *Group) Store() *store.Store { return g.store }

// ServeForwardedHTTP starts to serve forwarded requests with server, and advertises address as this member's HTTP address.
func (g *Group) ServeForwardedHTTP(server *httpserver.Server, address string) {
	g.httpAddresses.Store(g.self.ID, address)
	g.StartHTTPServer(server)
}

// Close closes the member port and the store. Call Store.StepDown first to avoid an election timeout.
func (g *Group) Close() error {
	g.cancel()
	g.port.close()
	err := g.store.Close()
	g.workers.Wait()
	g.WaitForShutdown()
	g.controlTransport.CloseIdleConnections()
	return err
}
