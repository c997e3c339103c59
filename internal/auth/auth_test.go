package auth

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"corona/internal/atomicfile"
)

type fakeRegistry struct {
	tokens     map[Hash]TokenIdentity
	generation int32
}

func (r fakeRegistry) Lookup(h Hash) (TokenIdentity, bool) { i, ok := r.tokens[h]; return i, ok }
func (r fakeRegistry) AdminGeneration() int32              { return r.generation }

func (fakeRegistry) IsCurrentAttempt(_ string, attempt int32) bool { return attempt == 2 }

// Changing the derivation would invalidate the tokens of every existing cluster.
func TestDerivationIsStable(t *testing.T) {
	secret := newSecretFromSeed(make([]byte, secretBytes))
	const expectedToken = "corona_w6jt6euh5xjaufvpzqbtk7fp7pcwqpqj_mfsg22loeaycaia_lzpbk4ptbbrrtk4peudqt3vaneb5xnk4"
	if actual, expected := secret.SignAdminToken(0), expectedToken; actual != expected {
		t.Errorf("actual %s, expected %s", actual, expected)
	}
	if other := newSecretFromSeed(make([]byte, secretBytes)); !bytes.Equal(secret.CAPEM(), other.CAPEM()) {
		t.Error("two managers with one secret have different CAs")
	}
}

func TestSecretFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), SecretFile)
	created, err := LoadOrCreateSecret(path)
	require.NoError(t, err)
	if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 {
		t.Errorf("mode %v", info.Mode())
	}
	if err := NewSecret().WriteNewFile(path); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second secret: %v", err)
	}
	line := strings.TrimSpace(string(created.Encode()))
	for content, expected := range map[string]string{
		line:                          "",
		"\ufeff " + line + "\r\n\r\n": "",
		line[:len(line)-2]:            "not a cluster's secret",
		"":                            "not a cluster's secret",
		"\xff\xfec\x00o\x00":          "UTF-16",
	} {
		require.NoError(t, atomicfile.WriteFile(path, []byte(content)))
		actual, err := LoadOrCreateSecret(path)
		if expected == "" && (err != nil || actual.Pin() != created.Pin()) || expected != "" && (err == nil || !strings.Contains(err.Error(), expected)) {
			t.Errorf("%q: actual %v, expected %q", content, err, expected)
		}
	}
	require.NoError(t, errors.Join(atomicfile.WriteFile(path, created.Encode()), os.Chmod(path, 0o644)))
	if _, err := ReadSecret(path); err == nil || !strings.Contains(err.Error(), "chmod 600") {
		t.Errorf("a world-readable secret: %v", err)
	}
}

func TestTokens(t *testing.T) {
	secret, other := NewSecret(), NewSecret()
	stored, ada := secret.NewToken(""), TokenIdentity{Role: RoleUser, Name: "ada"}
	registry := fakeRegistry{map[Hash]TokenIdentity{HashToken(stored): ada}, 1}
	validTokens := map[string]TokenIdentity{
		stored:                                   ada,
		secret.SignAdminToken(1):                 {Role: RoleAdmin, Name: InitialAdminName, TokenID: InitialAdminName},
		secret.SignSessionToken("ada", "h 1", 2): {Role: RoleSession, Name: "ada", Session: "h 1", Attempt: 2},
		secret.SignSessionToken("ada", "h 1", 1): {Role: RoleFenced, Name: "ada", Session: "h 1", Attempt: 1},
	}
	for token, expected := range validTokens {
		if actual, err := secret.Authenticate(token, registry); actual != expected || err != nil {
			t.Errorf("actual %v, %v; expected %v", actual, err, expected)
		}
		if pin, err := ExtractPin(token); pin != secret.Pin() || err != nil {
			t.Errorf("pin %v, %v", pin, err)
		}
		for i := range len(token) + 1 {
			if _, err := secret.Authenticate(token[:i]+"2"+token[i:], registry); err == nil {
				t.Errorf("accepted %s with a character inserted at index %d", token, i)
			}
		}
		rapid.Check(t, func(t *rapid.T) {
			start := rapid.IntRange(0, len(token)).Draw(t, "start")
			end := rapid.IntRange(start, len(token)).Draw(t, "end")
			changed := token[:start] + rapid.StringMatching(`[a-z2-7_ ]{0,3}`).Draw(t, "insert") + token[end:]
			if _, err := secret.Authenticate(changed, registry); err == nil && changed != token {
				t.Fatalf("accepted %s", changed)
			}
		})
	}
	for _, token := range []string{secret.NewToken(""), secret.SignAdminToken(0), other.SignAdminToken(1), other.SignSessionToken("ada", "h", 1)} {
		if _, err := secret.Authenticate(token, registry); !errors.Is(err, ErrUnknownToken) {
			t.Errorf("%s: %v", token, err)
		}
	}
	if first, second := secret.NewToken("a"), secret.NewToken("a"); first != second || first == secret.NewToken("b") {
		t.Error("NewToken is not deterministic in its seed")
	}
}

// performHandshake returns the first error of either end.
func performHandshake(t *testing.T, server, client *tls.Config) error {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	require.NoError(t, err)
	defer listener.Close()
	serverErr := make(chan error, 1)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			defer conn.Close()
			err = conn.(*tls.Conn).Handshake()
		}
		serverErr <- err
	}()
	conn, err := tls.Dial("tcp", listener.Addr().String(), client)
	if err != nil {
		return err
	}
	defer conn.Close()
	return <-serverErr
}

func TestTLSHandshakeVerifiesPeers(t *testing.T) {
	secret, other := NewSecret(), NewSecret()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(secret.CAPEM())
	// The CA certificate is public, so including it in a chain must not authenticate the server.
	foreignLeaf := mustSucceed(other.serverCA.issueCertificate(time.Now(), nil, []net.IP{}))
	foreignLeaf.Certificate[1] = secret.serverCA.root.Raw
	foreignMember, anonymous := other.NewMemberTLSConfig(), secret.NewMemberTLSConfig()
	foreignMember.RootCAs, anonymous.GetClientCertificate = anonymous.RootCAs, nil
	for name, testCase := range map[string]struct {
		server, client *tls.Config
		ok             bool
	}{
		"pinned":                     {secret.NewServerTLSConfig(), secret.Pin().NewClientTLSConfig(), true},
		"standard client by address": {secret.NewServerTLSConfig(), &tls.Config{RootCAs: roots}, true},
		"standard client by name": {
			secret.NewServerTLSConfig("", "bü", "Corona.Example.:443"), &tls.Config{RootCAs: roots, ServerName: "corona.example"}, true,
		},
		"a configured address":           {secret.NewServerTLSConfig("[2001:db8::1]"), &tls.Config{RootCAs: roots, ServerName: "2001:db8::1"}, true},
		"an unlisted name":               {secret.NewServerTLSConfig("corona.example"), &tls.Config{RootCAs: roots, ServerName: "other.example"}, false},
		"members":                        {secret.NewMemberTLSConfig(), secret.NewMemberTLSConfig(), true},
		"another cluster":                {other.NewServerTLSConfig(), secret.Pin().NewClientTLSConfig(), false},
		"a foreign leaf with the CA":     {&tls.Config{Certificates: []tls.Certificate{*foreignLeaf}}, secret.Pin().NewClientTLSConfig(), false},
		"a member of another cluster":    {secret.NewMemberTLSConfig(), foreignMember, false},
		"a member without a certificate": {secret.NewMemberTLSConfig(), anonymous, false},
		"the HTTP port as a member":      {secret.NewServerTLSConfig(), secret.NewMemberTLSConfig(), false},
	} {
		if err := performHandshake(t, testCase.server, testCase.client); (err == nil) != testCase.ok {
			t.Errorf("%s: %v", name, err)
		}
	}
}
