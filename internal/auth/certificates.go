package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// ServerName is a SAN of every certificate, so that verification is independent of the address that a client dials.
const ServerName = "manager.corona.internal"

// certificatePeriod is the rotation interval. Validity includes the adjacent periods, to tolerate clock skew.
const certificatePeriod = 90 * 24 * time.Hour

// ErrWrongCluster means that the server's certificate chain does not verify against the pinned CA.
var ErrWrongCluster = errors.New("the server's certificate is not from the cluster that issued this token")

// Pin identifies a cluster's CA by the first 20 bytes of the SHA-256 of its public key.
type Pin [20]byte

func (p Pin) String() string { return encodePart(p[:]) }

func computePin(certificate *x509.Certificate) Pin {
	sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
	return Pin(sum[:])
}

// NewClientTLSConfig returns a configuration that trusts only the CA with pin p.
func (p Pin) NewClientTLSConfig() *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		ServerName:         ServerName,
		InsecureSkipVerify: true, // VerifyConnection verifies the chain against the pin
		VerifyConnection:   func(state tls.ConnectionState) error { return p.verifyChain(state.PeerCertificates) },
	}
}

func (p Pin) verifyChain(chain []*x509.Certificate) error {
	i := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return computePin(c) == p })
	if i < 1 {
		return ErrWrongCluster
	}
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: newCertPool(chain[i]), DNSName: ServerName}); err != nil {
		return fmt.Errorf("%w: %w", ErrWrongCluster, err)
	}
	return nil
}

// Pin returns the pin of the HTTP port's CA.
func (s *Secret) Pin() Pin { return computePin(s.serverCA.root) }

// CAPEM returns the PEM certificate of the HTTP port's CA, for clients that require a CA file.
func (s *Secret) CAPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.serverCA.root.Raw})
}

// NewServerTLSConfig returns the HTTP port's configuration. For clients that verify host names, the certificate lists
// hosts and the connection's local address. The SNI name is never signed, because any client could then obtain a
// certificate for any name.
func (s *Secret) NewServerTLSConfig(hosts ...string) *tls.Config {
	names, addresses := splitHosts(hosts)
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			addresses := addresses
			if local, ok := hello.Conn.LocalAddr().(*net.TCPAddr); ok && !slices.ContainsFunc(addresses, local.IP.Equal) {
				addresses = append(slices.Clip(addresses), local.IP)
			}
			return s.serverCA.issueCertificate(time.Now(), names, addresses)
		},
	}
}

// dnsNamePattern matches valid SAN entries. Clients reject a certificate that contains an invalid name.
var dnsNamePattern = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

// splitHosts returns the distinct DNS names and IP addresses in hosts, without ports.
func splitHosts(hosts []string) (names []string, addresses []net.IP) {
	for _, host := range hosts {
		if withoutPort, _, err := net.SplitHostPort(host); err == nil {
			host = withoutPort
		}
		if address, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
			if ip := net.IP(address.AsSlice()); !ip.IsUnspecified() && !slices.ContainsFunc(addresses, ip.Equal) {
				addresses = append(addresses, ip)
			}
		} else if name := strings.ToLower(strings.TrimSuffix(host, ".")); dnsNamePattern.MatchString(name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, addresses
}

// NewMemberTLSConfig returns the mutual TLS configuration for both ends of a connection between members.
func (s *Secret) NewMemberTLSConfig() *tls.Config {
	issue := func() (*tls.Certificate, error) { return s.memberCA.issueCertificate(time.Now(), nil, nil) }
	roots := newCertPool(s.memberCA.root)
	return &tls.Config{
		MinVersion:           tls.VersionTLS13,
		ServerName:           ServerName,
		RootCAs:              roots,
		ClientCAs:            roots,
		ClientAuth:           tls.RequireAndVerifyClientCert,
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return issue() },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return issue() },
	}
}

// certificateAuthority derives its keys and certificates from the secret, so they are identical on every manager and
// are never stored.
type certificateAuthority struct {
	root       *x509.Certificate
	rootKey    deterministicSigner
	leafKey    *ecdsa.PrivateKey
	cachedLeaf atomic.Pointer[leafCertificate] // most handshakes reuse it
}

type leafCertificate struct {
	serial [sha256.Size]byte
	tls.Certificate
}

func (s *Secret) newAuthority(purpose string) *certificateAuthority {
	authority := &certificateAuthority{rootKey: deterministicSigner{s.deriveKey(purpose + " root")}, leafKey: s.deriveKey(purpose + " leaf")}
	name := fmt.Sprintf("Corona %s %x", purpose, s.deriveBytes(purpose + " name")[:4])
	template := &x509.Certificate{
		SerialNumber:          big.NewInt(1),
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:              time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), // RFC 5280's "no expiry"
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
	}
	encoded := mustSucceed(x509.CreateCertificate(nil, template, template, authority.rootKey.Public(), authority.rootKey))
	authority.root = mustSucceed(x509.ParseCertificate(encoded))
	return authority
}

func (s *Secret) deriveKey(purpose string) *ecdsa.PrivateKey {
	for attempt := 0; ; attempt++ { // about one value in 2^32 is outside the curve's range
		if key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), s.deriveBytes(fmt.Sprint(purpose, " ", attempt))); err == nil {
			return key
		}
	}
}

func (a *certificateAuthority) issueCertificate(now time.Time, names []string, addresses []net.IP) (*tls.Certificate, error) {
	names = append([]string{ServerName}, names...)
	start := now.Truncate(certificatePeriod)
	serial := sha256.Sum256(fmt.Append(nil, start.Unix(), names, addresses))
	if last := a.cachedLeaf.Load(); last != nil && last.serial == serial {
		return &last.Certificate, nil
	}
	leaf, err := x509.CreateCertificate(nil, &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(serial[:16]),
		Subject:      pkix.Name{CommonName: ServerName},
		NotBefore:    start.Add(-certificatePeriod),
		NotAfter:     start.Add(2 * certificatePeriod),
		KeyUsage:     x509.KeyUsageDigitalSignature,
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:     names,
		IPAddresses:  addresses,
	}, a.root, a.leafKey.Public(), a.rootKey)
	if err != nil {
		return nil, err
	}
	certificate := &leafCertificate{serial, tls.Certificate{Certificate: [][]byte{leaf, a.root.Raw}, PrivateKey: a.leafKey}}
	a.cachedLeaf.Store(certificate)
	return &certificate.Certificate, nil
}

// deterministicSigner uses RFC 6979 signatures, so that a certificate's encoding is reproducible.
type deterministicSigner struct{ *ecdsa.PrivateKey }

func (k deterministicSigner) Sign(_ io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	return k.PrivateKey.Sign(nil, digest, opts)
}

func newCertPool(root *x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(root)
	return pool
}
