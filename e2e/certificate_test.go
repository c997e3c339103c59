package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/conf/loader"
	"corona/internal/server"
	"corona/internal/testutil"
)

// startProxyOn forwards connections from a free port of host to targetAddr, and returns its address.
func startProxyOn(t *testing.T, host, targetAddr string) string {
	if runtime.GOOS != "linux" {
		t.Skip("this test requires all of 127.0.0.0/8 on the loopback interface, as on Linux")
	}
	addr := strings.Replace(testutil.FindFreeAddr(t), "127.0.0.1", host, 1)
	testutil.StartProxy(t, addr, targetAddr)
	return addr
}

func TestCertificateHasOnlyLocalAndConfiguredHosts(t *testing.T) {
	t.Parallel()
	manager := testutil.StartServer(t, server.Options{Source: loader.Source{Defines: []string{"server.http_hosts=balancer.example,127.0.0.7"}}})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(manager.Secret.CAPEM())
	hostname, err := os.Hostname()
	require.NoError(t, err)
	forwarder := startProxyOn(t, "127.0.0.7", manager.HTTPAddr)
	for serverName, expectedValid := range map[string]bool{
		"127.0.0.7": true, "balancer.example": true, "localhost": true, "127.0.0.1": true, hostname: true,
		"127.0.0.8": false, "other.example": false,
	} {
		conn, err := tls.Dial("tcp", forwarder, &tls.Config{RootCAs: roots, ServerName: serverName})
		if !expectedValid {
			require.ErrorAs(t, err, new(x509.HostnameError), serverName)
			continue
		}
		require.NoError(t, err, serverName)
		conn.Close()
	}

	// A client that pins the CA needs no entry in server.http_hosts.
	options := client.Options{Addrs: []string{startProxyOn(t, "127.0.0.8", manager.HTTPAddr)}, Token: manager.ConnectAsAdmin(t).Options().Token}
	_, err = testutil.Connect(t, options).Containers().ListNodes(t.Context())
	require.NoError(t, err)
}
