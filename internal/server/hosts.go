package server

import (
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
)

// listCertificateHosts returns the SANs of the HTTP port's certificate: local names and addresses, and
// server.http_hosts.
func (s *Server) listCertificateHosts() []string {
	hosts := slices.Concat([]string{"localhost", "127.0.0.1", "::1"}, s.Config.Server.HTTPHosts)
	if hostname, err := os.Hostname(); err == nil {
		shortName, _, _ := strings.Cut(hostname, ".")
		hosts = append(hosts, hostname, shortName)
	}
	hosts = append(hosts, s.Config.Server.HTTPAddress, s.Config.Server.Address, s.options.Group.Listen) // NewServerTLSConfig strips the ports
	if s.Group != nil {
		hosts = append(hosts, s.Group.Host())
	}
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		s.log.Warn().Err(err).Msg("cannot list the interface addresses for the certificate")
	}
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			hosts = append(hosts, network.IP.String())
		}
	}
	return hosts
}

// listHostNames returns the local host name and the configured host names of this manager and its peers.
func (s *Server) listHostNames() []string {
	names := slices.Clone(s.Config.Server.HTTPHosts)
	if name, err := os.Hostname(); err == nil {
		names = append(names, name)
	}
	addresses := []string{s.Config.Server.Address, s.Config.Server.HTTPAddress}
	for _, peer := range s.options.Group.Peers {
		addresses = append(addresses, peer.Address)
	}
	for _, address := range addresses {
		if host, _, _ := net.SplitHostPort(address); host != "" {
			names = append(names, host)
		}
	}
	return names
}

// formatHTTPAddress returns the HTTP listen address, substituting host for a wildcard IP.
func (s *Server) formatHTTPAddress(host string) string {
	if s.httpListenAddr.IP.IsUnspecified() {
		return net.JoinHostPort(host, strconv.Itoa(s.httpListenAddr.Port))
	}
	return s.httpListenAddr.String()
}

// listPublicAddresses returns the managers' externally reachable HTTP addresses.
func (s *Server) listPublicAddresses() []string {
	if s.Group != nil {
		return s.Group.HTTPAddresses()
	}
	host, err := os.Hostname()
	if err != nil {
		host = "HOST"
	}
	return []string{s.formatHTTPAddress(host)}
}
