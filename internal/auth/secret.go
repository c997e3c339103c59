// Package auth implements authentication and authorization: the cluster secret, derived certificates, tokens and
// Authorize.
package auth

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"corona/internal/atomicfile"
)

// SecretFile is the secret's file name in the data directory of a single server.
const SecretFile = "secret"

const (
	secretPrefix           = "corona-secret-"
	secretBytes            = 32
	maxCredentialFileBytes = 4 << 10
)

// Secret is the root key that a cluster's managers share. It grants full access to the cluster.
type Secret struct {
	seed       []byte
	signingKey []byte                // HMAC key of stateless tokens
	serverCA   *certificateAuthority // issues the HTTP port's certificates
	memberCA   *certificateAuthority // issues certificates for mutual TLS between members
}

func NewSecret() *Secret { return newSecretFromSeed(generateRandomBytes(secretBytes)) }

func newSecretFromSeed(seed []byte) *Secret {
	s := &Secret{seed: seed}
	s.signingKey = s.deriveBytes("token signatures")
	s.serverCA = s.newAuthority("servers")
	s.memberCA = s.newAuthority("members")
	return s
}

// ReadSecret parses the secret at path. It rejects a world-readable or world-writable file.
func ReadSecret(path string) (*Secret, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's secret: %w", err)
	}
	defer file.Close()
	text, err := readCredential(file)
	if err != nil {
		return nil, err
	}
	digits, hasPrefix := strings.CutPrefix(text, secretPrefix)
	seed, err := hex.DecodeString(digits)
	if !hasPrefix || err != nil || len(seed) != secretBytes {
		return nil, fmt.Errorf("%s is not a cluster's secret: expected the one line that `corona secret new` writes", path)
	}
	if info, err := file.Stat(); err == nil && info.Mode().Perm()&0o006 != 0 {
		return nil, fmt.Errorf("the secret %s is world-readable or world-writable: run chmod 600 on it", path)
	}
	return newSecretFromSeed(seed), nil
}

func readCredential(file *os.File) (string, error) {
	content, err := io.ReadAll(io.LimitReader(file, maxCredentialFileBytes))
	text := string(content)
	if strings.ContainsRune(text, 0) {
		return "", fmt.Errorf("%s is binary or UTF-16: save it as UTF-8", file.Name())
	}
	return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")), err
}

// LoadOrCreateSecret reads the secret at path, or generates it if the file does not exist.
func LoadOrCreateSecret(path string) (*Secret, error) {
	s, err := ReadSecret(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	s = NewSecret()
	return s, s.WriteNewFile(path)
}

// WriteNewFile durably creates path with mode 0600. If path exists, the error matches fs.ErrExist.
func (s *Secret) WriteNewFile(path string) error {
	err := atomicfile.CreateFile(path, s.Encode())
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s: %w; a new secret never replaces a file", path, fs.ErrExist)
	}
	return err
}

// Encode returns the content of the secret's file.
func (s *Secret) Encode() []byte { return []byte(secretPrefix + hex.EncodeToString(s.seed) + "\n") }

// String returns only the pin, so that the seed is never logged.
func (s *Secret) String() string { return "secret of cluster " + s.Pin().String() }

// deriveBytes returns the HKDF output for purpose. Changing a purpose string invalidates existing credentials.
func (s *Secret) deriveBytes(purpose string) []byte {
	return mustSucceed(hkdf.Key(sha256.New, s.seed, nil, "corona "+purpose, 32))
}

func generateRandomBytes(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

// mustSucceed panics on err. It wraps calls that fail only on invalid arguments.
func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
