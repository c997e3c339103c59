package corona

import (
	"net"
	"net/netip"
	"testing"

	"github.com/rs/zerolog"
)

func TestNetworkRules(t *testing.T) {
	allNetworks := []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
	permissiveACL := NetworkACL{Trusted: allNetworks, Admin: allNetworks}
	for _, testCase := range []struct {
		addr string
		// Permission flags: c connect, a administer, l callback for a local session, r callback for a remote session.
		byDefault, ifAllTrusted string
	}{
		{"127.0.0.1", "cal", "cal"},
		{"127.9.9.9", "cal", "cal"},
		{"::1", "cal", "cal"},
		{"::ffff:127.0.0.1", "cal", "cal"},
		{"10.1.2.3", "clr", "calr"},
		{"::ffff:10.1.2.3", "clr", "calr"},
		{"172.31.255.255", "clr", "calr"},
		{"192.168.0.1", "clr", "calr"},
		{"fd00::1", "clr", "calr"},
		{"172.32.0.1", "", "calr"},
		{"192.0.2.1", "", "calr"},
		{"2001:db8::1", "", "calr"},
		{"169.254.1.1", "", ""},
		{"::ffff:169.254.1.1", "", ""},
		{"fe80::1", "", ""},
		{"fe80::1%eth0", "", ""},
		{"0.0.0.0", "", "ca"},
		{"::", "", "ca"},
		{"::ffff:0.0.0.0", "", "ca"},
		{"224.0.0.1", "", "ca"},
		{"255.255.255.255", "", "ca"},
	} {
		addr := netip.MustParseAddr(testCase.addr)
		formatPermissions := func(acl NetworkACL) (letters string) {
			for i, isAllowed := range []bool{acl.IsAllowed(addr), acl.CanAdminister(addr), acl.CheckCallback(addr, true) == nil, acl.CheckCallback(addr, false) == nil} {
				if isAllowed {
					letters += "calr"[i : i+1]
				}
			}
			return letters
		}
		actual, actualIfAllTrusted := formatPermissions(defaultNetworks), formatPermissions(permissiveACL)
		if actual != testCase.byDefault || actualIfAllTrusted != testCase.ifAllTrusted {
			t.Errorf("%s: actual %q and %q, expected %q and %q", testCase.addr, actual, actualIfAllTrusted, testCase.byDefault, testCase.ifAllTrusted)
		}
		_, err := NewCoronaServer(nil, defaultNetworks, zerolog.Nop()).AcceptConnection(net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, 1)))
		if (err == nil) != (testCase.byDefault != "") {
			t.Errorf("%s: AcceptConnection returned %v", testCase.addr, err)
		}
	}
	if defaultNetworks.IsAllowed(netip.Addr{}) || permissiveACL.CanAdminister(netip.Addr{}) {
		t.Error("a caller without an address is accepted")
	}
}
