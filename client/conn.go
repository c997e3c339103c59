package client

import (
	"cmp"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"corona/internal/auth"
)

const (
	defaultRetryTimeout = time.Minute
	dialTimeout         = 3 * time.Second
)

// Options selects the cluster. Empty fields default to CORONA_ADDR and CORONA_TOKEN, and then to the files in a local
// manager's data directory.
type Options struct {
	Addrs   []string // the HTTP ports of one or more managers, as HOST:PORT
	Token   string
	DataDir string // if set, the environment variables are ignored
	// RetryTimeout is how long a call is retried while no manager is available. The default is one minute.
	RetryTimeout time.Duration
}

// Conn is a client of a cluster's HTTP port. It trusts only the CA that its token pins, and retries each call under one
// idempotency key until a manager responds. It is safe for concurrent use.
type Conn struct {
	options      Options
	baseURLs     []string
	transport    *http.Transport
	currentIndex atomic.Int32 // index in baseURLs of the manager that responded last
	hasResponded atomic.Bool
}

// Connect resolves the addresses and the token. Connections are opened on first use.
func Connect(options Options) (*Conn, error) {
	if err := options.resolveDefaults(); err != nil {
		return nil, err
	}
	pin, err := auth.ExtractPin(options.Token)
	if err != nil {
		return nil, err
	}
	options.RetryTimeout = cmp.Or(options.RetryTimeout, defaultRetryTimeout)
	c := &Conn{options: options, transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout, KeepAliveConfig: keepAliveConfig}).DialContext,
		TLSClientConfig:     pin.NewClientTLSConfig(),
		TLSHandshakeTimeout: dialTimeout,
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     90 * time.Second, // shorter than the manager's idle timeout
		DisableCompression:  true,
	}}
	for i, addr := range options.Addrs {
		baseURL, err := parseBaseURL(addr)
		if err != nil {
			return nil, err
		}
		c.baseURLs = append(c.baseURLs, baseURL)
		c.options.Addrs[i] = strings.TrimPrefix(baseURL, "https://")
	}
	return c, nil
}

var keepAliveConfig = net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 5 * time.Second, Count: 3}

// Options returns the resolved options, in which every address has a port.
func (c *Conn) Options() Options { return c.options }

// BuildPageURL returns the plain HTTP URL of path on the manager that responded last.
func (c *Conn) BuildPageURL(path string) string {
	_, address, _ := strings.Cut(c.baseURLs[c.currentIndex.Load()], "://")
	return "http://" + address + path
}

// Close closes the idle connections.
func (c *Conn) Close() { c.transport.CloseIdleConnections() }
