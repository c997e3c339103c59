package membership

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"sync"
	"time"

	"corona/internal/connlimit"
)

const connectTimeout = 2 * time.Second // includes the TLS handshake

// memberPort implements store.Network and forwarding.Network. Connections use mutual TLS derived from the cluster's
// secret, and ALPN selects the protocol.
type memberPort struct {
	listener  net.Listener
	tlsConfig *tls.Config
	ctx       context.Context
	cancel    context.CancelFunc
	workers   sync.WaitGroup

	mu        sync.Mutex
	listeners map[string]*protocolListener
}

func openMemberPort(address string, config *tls.Config) (*memberPort, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot open the member port: %w", err)
	}
	p := &memberPort{listener: listener, tlsConfig: config, listeners: map[string]*protocolListener{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.workers.Go(p.acceptConnections)
	return p, nil
}

func (p *memberPort) close() {
	p.cancel()
	_ = p.listener.Close()
	p.workers.Wait()
}

// acceptConnections counts a connection against the descriptor budget until its handshake ends. Authenticated members,
// which have a few connections each, use the reserve and are never evicted.
func (p *memberPort) acceptConnections() {
	handshakes := connlimit.ProcessBudget.NewPool(math.MaxInt)
	for {
		conn, slot, err := handshakes.Accept(p.listener, func(net.Addr, error) {})
		if err != nil {
			return
		}
		p.workers.Go(func() {
			if !p.dispatchConnection(conn, slot) {
				_ = conn.Close()
			}
			slot.Release()
		})
	}
}

func (p *memberPort) dispatchConnection(conn net.Conn, slot *connlimit.Slot) bool {
	p.mu.Lock()
	listeners := maps.Clone(p.listeners)
	p.mu.Unlock()
	tlsConn := tls.Server(conn, p.newTLSConfig(slices.Collect(maps.Keys(listeners))...))
	ctx, cancel := context.WithTimeout(p.ctx, connectTimeout)
	defer cancel()
	if tlsConn.HandshakeContext(ctx) != nil {
		return false
	}
	slot.Release()
	listener := listeners[tlsConn.ConnectionState().NegotiatedProtocol]
	if listener == nil {
		return false
	}
	select {
	case listener.conns <- memberConn{tlsConn, conn}:
		return true
	case <-listener.ctx.Done():
		return false
	}
}

func (p *memberPort) newTLSConfig(protocols ...string) *tls.Config {
	config := p.tlsConfig.Clone()
	config.NextProtos, config.SessionTicketsDisabled, config.DynamicRecordSizingDisabled = protocols, true, true
	return config
}

// Listen registers protocol for ALPN.
func (p *memberPort) Listen(protocol string) net.Listener {
	l := &protocolListener{address: p.listener.Addr(), conns: make(chan net.Conn)}
	l.ctx, l.cancel = context.WithCancel(p.ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners[protocol] = l
	return l
}

// Dial uses the listen address as the source address, because firewall rules between members refer to it.
func (p *memberPort) Dial(ctx context.Context, address, protocol string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var dialer net.Dialer
	if localAddr := p.listener.Addr().(*net.TCPAddr); !localAddr.IP.IsUnspecified() {
		dialer.LocalAddr = &net.TCPAddr{IP: localAddr.IP, Zone: localAddr.Zone}
	}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	tlsConn := tls.Client(conn, p.newTLSConfig(protocol))
	if err := tlsConn.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		if _, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err); isUntrusted {
			return nil, fmt.Errorf("%s has another secret, or is not a member port", address)
		}
		return nil, err
	}
	return memberConn{tlsConn, conn}, nil
}

// memberConn closes the socket directly, because tls.Conn.Close can block for seconds on sending close_notify.
type memberConn struct {
	net.Conn
	socket net.Conn
}

func (c memberConn) Close() error { return c.socket.Close() }

type protocolListener struct {
	address net.Addr
	conns   chan net.Conn
	ctx     context.Context
	cancel  context.CancelFunc
}

func (l *protocolListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *protocolListener) Addr() net.Addr { return l.address }

func (l *protocolListener) Close() error {
	l.cancel()
	return nil
}
