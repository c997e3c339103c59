package forwarding

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/rpc"
	"strconv"
	"sync"
	"time"

	"corona/internal/httpserver"
)

// redialDelay rate-limits dials to an unreachable leader, which every waiting call would otherwise attempt.
const redialDelay = 20 * time.Millisecond

// leaderClient multiplexes all requests to one remote leader over one RPC connection and one HTTP/2 connection, so a
// failover costs two TLS handshakes for any number of clients. Its ServeHTTP proxies a request to that leader.
type leaderClient struct {
	httputil.ReverseProxy
	dial func(protocol string) (net.Conn, error)

	mu           sync.Mutex
	rpcClient    *rpc.Client
	dialFailedAt time.Time
}

// newLeaderClient returns a client whose connections close when ctx is cancelled.
func newLeaderClient(ctx context.Context, network Network, address string) *leaderClient {
	dial := func(protocol string) (net.Conn, error) {
		conn, err := network.Dial(ctx, address, protocol)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
	return &leaderClient{dial: dial,
		Transport: &http.Transport{
			DialContext:        func(context.Context, string, string) (net.Conn, error) { return dial(httpProtocol) },
			Protocols:          newUnencryptedHTTP2(),
			MaxConnsPerHost:    1,
			DisableCompression: true,
		},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", address
			r.Out.Header.Set(originAddressHeader, httpserver.GetRemoteAddr(r.In.Context()).String())
			r.Out.Header.Set(originTLSHeader, strconv.FormatBool(httpserver.IsTLS(r.In.Context())))
		},
		ModifyResponse: bufferResponse,
		ErrorHandler:   func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(statusRetry) },
		ErrorLog:       log.New(io.Discard, "", 0),
		BufferPool:     &copyBuffers}
}

// newUnencryptedHTTP2 selects HTTP/2 without TLS, because Network's connections are already encrypted.
func newUnencryptedHTTP2() *http.Protocols {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	return &protocols
}

// getRPCClient returns nil if the leader is unreachable.
func (c *leaderClient) getRPCClient() *rpc.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.rpcClient == nil && time.Since(c.dialFailedAt) > redialDelay {
		if conn, err := c.dial(rpcProtocol); err == nil {
			c.rpcClient = rpc.NewClient(newCoalescingConn(conn))
		} else {
			c.dialFailedAt = time.Now()
		}
	}
	return c.rpcClient
}

// sendCall reports whether the leader executed call and filled in reply.
func (c *leaderClient) sendCall(ctx context.Context, call *ForwardedCall, reply *ForwardedReply) bool {
	client := c.getRPCClient()
	if client == nil {
		return false
	}
	select {
	case result := <-client.Go(rpcMethod, call, reply, make(chan *rpc.Call, 1)).Done:
		if _, isServerError := errors.AsType[rpc.ServerError](result.Error); result.Error != nil && !isServerError {
			c.discardRPCClient(client)
		}
		return result.Error == nil
	case <-ctx.Done():
		return false
	}
}

func (c *leaderClient) discardRPCClient(failed *rpc.Client) {
	_ = failed.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.rpcClient == failed {
		c.rpcClient = nil
	}
}

// bufferResponse reads a body of at most maxBufferedBodyBytes in advance, so that a failover during it causes a retry.
func bufferResponse(response *http.Response) error {
	if response.ContentLength <= 0 || response.ContentLength > maxBufferedBodyBytes {
		return nil
	}
	body, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(body))
	return err
}

// bufferPool implements httputil.BufferPool. It stores array pointers, so Put does not allocate.
type bufferPool struct{ pool sync.Pool }

type copyBuffer = [32 << 10]byte

var copyBuffers = bufferPool{sync.Pool{New: func() any { return new(copyBuffer) }}}

func (p *bufferPool) Get() []byte       { return p.pool.Get().(*copyBuffer)[:] }
func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*copyBuffer)(buffer)) }
