package httpserver

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/rs/zerolog"

	"corona/internal/connlimit"
)

const tlsHandshakeRecord = 0x16 // no HTTP method starts with this byte

// sniffingListener accepts both TLS and plaintext connections.
type sniffingListener struct {
	net.Listener
	config *tls.Config
	pool   *connlimit.Pool
	log    zerolog.Logger
}

func (l sniffingListener) Accept() (net.Conn, error) {
	conn, slot, err := l.pool.Accept(l.Listener, func(peer net.Addr, err error) {
		l.log.Warn().Stringer("peer", peer).Err(err).Msg("dropped a connection to the HTTP port")
	})
	if err != nil {
		return nil, err
	}
	return &sniffingConn{Conn: conn, config: l.config, slot: slot}, nil
}

// sniffingConn detects TLS in its first Read rather than in Accept, so that an idle client blocks no other and is subject
// to the server's timeouts.
type sniffingConn struct {
	net.Conn
	config     *tls.Config
	slot       *connlimit.Slot
	hasSniffed bool
	tlsConn    atomic.Pointer[tls.Conn]
}

func (c *sniffingConn) Read(p []byte) (int, error) {
	if !c.hasSniffed && len(p) > 0 {
		n, err := c.Conn.Read(p)
		if n == 0 {
			return 0, err
		}
		c.hasSniffed = true
		if p[0] != tlsHandshakeRecord {
			return n, err
		}
		c.tlsConn.Store(tls.Server(&prefixedConn{Conn: c.Conn, prefix: bytes.Clone(p[:n])}, c.config))
	}
	return c.getStream().Read(p)
}

func (c *sniffingConn) Write(p []byte) (int, error) { return c.getStream().Write(p) }

func (c *sniffingConn) Close() error {
	defer c.slot.Release()
	return c.getStream().Close()
}

// CloseWrite lets net/http deliver an error response to a client that is still sending.
func (c *sniffingConn) CloseWrite() error {
	if halfCloser, ok := c.getStream().(interface{ CloseWrite() error }); ok {
		return halfCloser.CloseWrite()
	}
	return nil
}

func (c *sniffingConn) getStream() io.ReadWriteCloser {
	if tlsConn := c.tlsConn.Load(); tlsConn != nil {
		return tlsConn
	}
	return c.Conn
}

// prefixedConn returns prefix before it reads from Conn.
type prefixedConn struct {
	net.Conn
	prefix []byte
}

func (c *prefixedConn) Read(p []byte) (int, error) {
	if len(c.prefix) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.prefix)
	c.prefix = c.prefix[n:]
	return n, nil
}

type connKey struct{}

// getSlot returns the slot of a request's connection, or nil for a request that a member has forwarded.
func getSlot(r *http.Request) *connlimit.Slot {
	if conn, ok := r.Context().Value(connKey{}).(*sniffingConn); ok {
		return conn.slot
	}
	return nil
}

// setTLSState sets r.TLS, which net/http does only if Accept returns a *tls.Conn.
func setTLSState(r *http.Request) {
	if tlsConn := r.Context().Value(connKey{}).(*sniffingConn).tlsConn.Load(); tlsConn != nil {
		r.TLS = new(tlsConn.ConnectionState())
	}
}
