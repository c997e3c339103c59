package membership

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Peer is a member's name and the address of its member port.
type Peer struct {
	Name    string `json:"name"`
	Address string `json:"address"`
}

var (
	validNamePattern = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z._-]{0,62}$`)
	validHostPattern = regexp.MustCompile(`^[0-9A-Za-z._:%-]{1,253}$`)
)

// ParsePeer parses NAME=HOST:PORT.
func ParsePeer(text string) (Peer, error) {
	name, address, _ := strings.Cut(text, "=")
	peer := Peer{strings.TrimSpace(name), strings.ToLower(strings.TrimSpace(address))}
	host, port, err := net.SplitHostPort(peer.Address)
	if number, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || number == 0 {
		return peer, fmt.Errorf("invalid member %q: expected NAME=HOST:PORT, such as a=10.0.0.1:8890", text)
	}
	if !validNamePattern.MatchString(peer.Name) {
		return peer, fmt.Errorf("invalid member name %q: use up to 63 letters, digits, dots, dashes and underscores", peer.Name)
	}
	if ip, _ := netip.ParseAddr(host); !validHostPattern.MatchString(host) || ip.IsUnspecified() {
		return peer, fmt.Errorf("invalid host in address %q of member %s: expected a host name or IP address that the other members can reach",
			peer.Address, peer.Name)
	}
	return peer, nil
}

// ParsePeers parses a comma-separated list of NAME=HOST:PORT, and sorts it by name.
func ParsePeers(text string) ([]Peer, error) {
	var peers []Peer
	for item := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		peer, err := ParsePeer(item)
		if err != nil {
			return nil, err
		}
		for _, earlier := range peers {
			if earlier.Name == peer.Name || earlier.Address == peer.Address {
				return nil, fmt.Errorf("%s and %s have the same name or address", earlier, peer)
			}
		}
		peers = append(peers, peer)
	}
	slices.SortFunc(peers, func(a, b Peer) int { return strings.Compare(a.Name, b.Name) })
	return peers, nil
}

func (p Peer) String() string { return p.Name + "=" + p.Address }

// getListenAddress returns the default listen address. For a host name it binds all interfaces, because a name often
// resolves to loopback on the host itself.
func (p Peer) getListenAddress() string {
	host, port, _ := net.SplitHostPort(p.Address)
	if _, err := netip.ParseAddr(host); err == nil || host == "localhost" {
		return p.Address
	}
	return ":" + port
}
