package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// A token is either corona_PIN_KEY, whose hash is stored, or corona_PIN_CLAIMS_SIGNATURE, which is stateless. Its
// characters need no escaping in a shell, a header or a URL.
const (
	tokenPrefix    = "corona"
	keyBytes       = 20
	maxTokenLength = 1 << 10
)

// InitialAdminName is the name and ID of the admin token that a manager writes to its data directory.
const InitialAdminName = "admin"

var (
	ErrMalformedToken = errors.New("malformed or truncated token: expected one word that starts with corona_")
	ErrUnknownToken   = errors.New("the token has been revoked, or is not from this cluster: an admin can make one with `corona token create`")
)

var partEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

func encodePart(b []byte) string { return partEncoding.EncodeToString(b) }

// Hash is the hex-encoded SHA-256 of a token.
type Hash string

func HashToken(token string) Hash {
	sum := sha256.Sum256([]byte(token))
	return Hash(hex.EncodeToString(sum[:]))
}

// ID returns the prefix of h that identifies the token in listings and logs.
func (h Hash) ID() string { return string(h[:12]) }

// ExtractPin returns the pin of the cluster that issued a token.
func ExtractPin(token string) (Pin, error) {
	_, pin, err := splitToken(token)
	return pin, err
}

// ReadToken reads a file that holds one token.
func ReadToken(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	token, err := readCredential(file)
	if err != nil {
		return "", err
	}
	if _, err := ExtractPin(token); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return token, nil
}

func splitToken(token string) ([]string, Pin, error) {
	isInvalidRune := func(r rune) bool { return r != '_' && (r < 'a' || r > 'z') && (r < '2' || r > '7') }
	if len(token) > maxTokenLength || strings.ContainsFunc(token, isInvalidRune) {
		return nil, Pin{}, ErrMalformedToken
	}
	parts := strings.Split(token, "_")
	if len(parts) < 3 || len(parts) > 4 || parts[0] != tokenPrefix || len(parts[len(parts)-1]) != partEncoding.EncodedLen(keyBytes) {
		return nil, Pin{}, ErrMalformedToken
	}
	pin, err := partEncoding.DecodeString(parts[1])
	if err != nil || len(pin) != len(Pin{}) || encodePart(pin) != parts[1] { // the decoder ignores a trailing odd character
		return nil, Pin{}, ErrMalformedToken
	}
	return parts[2:], Pin(pin), nil
}

// NewToken returns a token that is valid once its hash is stored. It is deterministic in seed, so that a retried call
// returns the same token. An empty seed yields a random token.
func (s *Secret) NewToken(seed string) string {
	key := generateRandomBytes(keyBytes)
	if seed != "" {
		key = s.deriveBytes("token " + seed)[:keyBytes]
	}
	return s.formatToken(encodePart(key))
}

// SignAdminToken returns the initial admin token for generation, which each revocation increments.
func (s *Secret) SignAdminToken(generation int32) string {
	return s.signToken(RoleAdmin, generation, "", "")
}

func (s *Secret) SignSessionToken(user, handle string, attempt int32) string {
	return s.signToken(RoleSession, attempt, user, handle)
}

func (s *Secret) signToken(role Role, sequence int32, user, handle string) string {
	claims := encodePart(fmt.Appendf(nil, "%s %d %s %s", role, sequence, user, handle))
	return s.formatToken(claims + "_" + s.computeSignature(claims))
}

func (s *Secret) computeSignature(claims string) string {
	mac := hmac.New(sha256.New, s.signingKey)
	mac.Write([]byte(claims))
	return encodePart(mac.Sum(nil)[:keyBytes])
}

func (s *Secret) formatToken(body string) string {
	return tokenPrefix + "_" + s.Pin().String() + "_" + body
}

// Registry provides the token state that Authenticate checks.
type Registry interface {
	// Lookup finds a stored token that has not been revoked.
	Lookup(Hash) (TokenIdentity, bool)
	// AdminGeneration returns the number of revocations of the initial admin token.
	AdminGeneration() int32
	// IsCurrentAttempt reports whether an attempt is the current one of a live application.
	IsCurrentAttempt(handle string, attempt int32) bool
}

// Authenticate returns the identity of token, or ErrMalformedToken or ErrUnknownToken.
func (s *Secret) Authenticate(token string, registry Registry) (TokenIdentity, error) {
	body, pin, err := splitToken(token)
	if err != nil {
		return TokenIdentity{}, err
	}
	if pin != s.Pin() {
		return TokenIdentity{}, ErrUnknownToken
	}
	if len(body) == 1 {
		if identity, ok := registry.Lookup(HashToken(token)); ok {
			return identity, nil
		}
		return TokenIdentity{}, ErrUnknownToken
	}
	if !hmac.Equal([]byte(body[1]), []byte(s.computeSignature(body[0]))) {
		return TokenIdentity{}, ErrUnknownToken
	}
	claims := strings.SplitN(string(mustSucceed(partEncoding.DecodeString(body[0]))), " ", 4)
	sequence := int32(mustSucceed(strconv.ParseInt(claims[1], 10, 32)))
	switch {
	case claims[0] == RoleSession.String():
		identity := TokenIdentity{Role: RoleSession, Name: claims[2], Session: claims[3], Attempt: sequence}
		if !registry.IsCurrentAttempt(identity.Session, identity.Attempt) {
			identity.Role = RoleFenced
		}
		return identity, nil
	case claims[0] == RoleAdmin.String() && sequence == registry.AdminGeneration():
		return TokenIdentity{Role: RoleAdmin, Name: InitialAdminName, TokenID: InitialAdminName}, nil
	}
	return TokenIdentity{}, ErrUnknownToken
}

// StoredToken is the persistent record of a token. It contains the hash, never the token.
type StoredToken struct {
	Hash      Hash   `json:"hash"`
	Name      string `json:"name"`
	Role      Role   `json:"role"`
	CreatedBy string `json:"created_by"`
	CreatedAt int64  `json:"created_at"`
}
