package auth

import "testing"

func FuzzAuthenticate(f *testing.F) {
	secret := newSecretFromSeed(make([]byte, secretBytes))
	stored, master := secret.NewToken("seed"), secret.SignSessionToken("ada", "202701010000.1", 2)
	registry := fakeRegistry{tokens: map[Hash]TokenIdentity{HashToken(stored): {Role: RoleUser, Name: "ada"}}, generation: 1}
	validTokens := map[string]bool{stored: true, master: true, secret.SignAdminToken(1): true}
	for _, seed := range []string{stored, master, secret.SignAdminToken(1), secret.SignAdminToken(0), secret.NewToken("other"), "ada"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if identity, err := secret.Authenticate(text, registry); (err == nil) != validTokens[text] {
			t.Fatalf("identity %+v, error %v", identity, err)
		}
		if ValidateTokenName(text) != nil {
			return
		}
		// A valid name must not inject other claims.
		identity, err := secret.Authenticate(secret.SignSessionToken(text, "h.1", 2), registry)
		if err != nil || identity != (TokenIdentity{Role: RoleSession, Name: text, Session: "h.1", Attempt: 2}) {
			t.Fatalf("session token identity %+v, error %v", identity, err)
		}
	})
}
