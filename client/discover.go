package client

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"corona/internal/auth"
	"corona/internal/datadir"
)

// Environment variables that select the cluster.
const (
	AddrEnv    = "CORONA_ADDR"
	TokenEnv   = "CORONA_TOKEN"
	DataDirEnv = "CORONA_DATA_DIR"
)

// Discovery files that a manager writes to its data directory.
const (
	AddressFile    = "address"
	AdminTokenFile = "admin.token"
	CAFile         = "ca.pem"
)

const (
	systemDataDir = "/var/lib/corona"
	defaultPort   = "8889"
)

// resolveDefaults sets Addrs, Token and DataDir if they are empty.
func (o *Options) resolveDefaults() error {
	addrs := strings.Join(o.Addrs, ",")
	if o.DataDir == "" {
		addrs, o.Token = cmp.Or(addrs, os.Getenv(AddrEnv)), cmp.Or(o.Token, os.Getenv(TokenEnv))
		o.DataDir = findLocalDataDir()
	}
	if addrs == "" {
		content, err := os.ReadFile(filepath.Join(o.DataDir, AddressFile))
		switch {
		case err == nil:
			addrs = string(content)
		case o.Token != "": // a local user without access to the data directory
			addrs = "127.0.0.1"
		case errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("no manager is running from %s: start one with `corona dev`, or set %s and %s", o.DataDir, AddrEnv, TokenEnv)
		default:
			return fmt.Errorf("%w: ask an admin for a token, and set %s and %s", err, AddrEnv, TokenEnv)
		}
	}
	o.Addrs = strings.Fields(strings.ReplaceAll(addrs, ",", " "))
	if len(o.Addrs) == 0 {
		return fmt.Errorf("address list %q is empty: expected HOST:PORT", addrs)
	}
	if o.Token = strings.TrimSpace(o.Token); o.Token != "" {
		return nil
	}
	var err error
	if o.Token, err = auth.ReadToken(filepath.Join(o.DataDir, AdminTokenFile)); err != nil {
		return fmt.Errorf("no token: set %s to one from `corona token create` (%w)", TokenEnv, err)
	}
	return nil
}

// findLocalDataDir returns the user's data directory, or systemDataDir if that exists and the user's has no AddressFile.
func findLocalDataDir() string {
	userDataDir := datadir.DefaultDataDir()
	if _, err := os.Stat(filepath.Join(userDataDir, AddressFile)); err != nil && os.Getenv(DataDirEnv) == "" {
		if _, err := os.Stat(systemDataDir); err == nil {
			return systemDataDir
		}
	}
	return userDataDir
}

// parseBaseURL converts HOST, HOST:PORT or a URL to SCHEME://HOST:PORT. The default is TLS even on loopback, so that
// another user who binds a stopped manager's port cannot obtain the token. Only an explicit http:// disables TLS.
func parseBaseURL(addr string) (string, error) {
	rawURL := addr
	if ip, err := netip.ParseAddr(addr); err == nil {
		rawURL = net.JoinHostPort(ip.String(), defaultPort)
	}
	if !strings.Contains(rawURL, "://") {
		rawURL = "https://" + rawURL
	}
	parsed, err := url.Parse(strings.TrimSuffix(rawURL, "/"))
	if err != nil || parsed.Hostname() == "" || parsed.User != nil || parsed.RequestURI() != "/" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return "", fmt.Errorf("invalid manager address %q: expected HOST:PORT", addr)
	}
	host, port := parsed.Hostname(), cmp.Or(parsed.Port(), defaultPort)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", fmt.Errorf("invalid manager address %q: port %s exceeds 65535", addr, port)
	}
	if parsed.Scheme == "http" {
		if strings.EqualFold(host, "localhost") {
			host = "127.0.0.1" // DNS must not choose the destination of an unencrypted token
		}
		if ip, err := netip.ParseAddr(host); err != nil || !ip.IsLoopback() {
			return "", fmt.Errorf("address %s would send the token unencrypted: omit http:// to use TLS on the same port", addr)
		}
	}
	return parsed.Scheme + "://" + net.JoinHostPort(host, port), nil
}
