// Package tokens stores token hashes and the counters that invalidate signed tokens.
package tokens

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"corona/clustermanager/state/record"
	"corona/internal/auth"
)

const maxTokens = 100_000

// Keyring implements auth.Registry. Its read methods are safe on any goroutine, so authentication does not wait for
// the event loop. Call Init before any other method.
type Keyring struct {
	log             *record.Log
	tokensByHash    sync.Map // auth.Hash to auth.StoredToken
	currentAttempts sync.Map // application handle to int32
	adminGeneration atomic.Int32
	tokenCount      int
}

func (k *Keyring) InitKeyring(log *record.Log) {
	k.log = log
	log.Register[tokenAdded](k)
	log.Register[tokenRevoked](k)
	log.Register[adminTokenReplaced](k)
}

func (k *Keyring) Lookup(hash auth.Hash) (auth.TokenIdentity, bool) {
	stored, found := k.tokensByHash.Load(hash)
	token, _ := stored.(auth.StoredToken)
	return auth.TokenIdentity{Role: token.Role, Name: token.Name, TokenID: hash.ID()}, found
}

func (k *Keyring) AdminGeneration() int32 { return k.adminGeneration.Load() }

func (k *Keyring) IsCurrentAttempt(handle string, attempt int32) bool {
	current, _ := k.currentAttempts.Load(handle)
	return current == attempt
}

// SetCurrentAttempt invalidates the session tokens of all other attempts. It is not logged: call it from Apply.
func (k *Keyring) SetCurrentAttempt(handle string, attempt int32) {
	k.currentAttempts.Store(handle, attempt)
}

// DeleteCurrentAttempt invalidates all session tokens of handle. It is not logged: call it from Apply.
func (k *Keyring) DeleteCurrentAttempt(handle string) { k.currentAttempts.Delete(handle) }

func (k *Keyring) ListTokens() []auth.StoredToken { return sortByCreationTime(k.collectTokens()) }

func (k *Keyring) collectTokens() (tokens []auth.StoredToken) {
	for _, token := range k.tokensByHash.Range {
		tokens = append(tokens, token.(auth.StoredToken))
	}
	return tokens
}

func sortByCreationTime(tokens []auth.StoredToken) []auth.StoredToken {
	slices.SortFunc(tokens, func(a, b auth.StoredToken) int {
		return cmp.Or(cmp.Compare(a.CreatedAt, b.CreatedAt), cmp.Compare(a.Hash, b.Hash))
	})
	return tokens
}

func (k *Keyring) AddToken(token auth.StoredToken) error {
	if k.tokenCount >= maxTokens {
		return fmt.Errorf("the cluster has %d tokens, which is the limit: revoke some", maxTokens)
	}
	k.log.AppendAndApply(k, &tokenAdded{token})
	return nil
}

// RevokeToken deletes the token with the given id. For auth.InitialAdminName it increments AdminGeneration.
func (k *Keyring) RevokeToken(id string) error {
	if id == auth.InitialAdminName {
		k.log.AppendAndApply(k, &adminTokenReplaced{k.AdminGeneration() + 1})
		return nil
	}
	for key := range k.tokensByHash.Range {
		if hash := key.(auth.Hash); hash.ID() == id {
			k.log.AppendAndApply(k, &tokenRevoked{hash})
			return nil
		}
	}
	return fmt.Errorf("there is no token with the id %.100q: `corona token list` shows the ids", id)
}

func (k *Keyring) CaptureTokens() record.WriteFunc {
	generation, tokens := k.AdminGeneration(), k.collectTokens()
	return func(w *record.EntryWriter) {
		w.AddRecord(k, &adminTokenReplaced{generation})
		for _, token := range sortByCreationTime(tokens) {
			w.AddRecord(k, &tokenAdded{token})
		}
	}
}

type tokenAdded struct{ token auth.StoredToken }

func (*tokenAdded) Kind() record.Kind                        { return record.KindTokenAdded }
func (r *tokenAdded) CodeFields(c *record.Codec, _ *Keyring) { c.CodeJSON(&r.token) }

func (r *tokenAdded) Apply(k *Keyring) {
	if _, replaced := k.tokensByHash.Swap(r.token.Hash, r.token); !replaced {
		k.tokenCount++
	}
}

type tokenRevoked struct{ hash auth.Hash }

func (*tokenRevoked) Kind() record.Kind                        { return record.KindTokenRevoked }
func (r *tokenRevoked) CodeFields(c *record.Codec, _ *Keyring) { c.CodeString((*string)(&r.hash)) }

func (r *tokenRevoked) Apply(k *Keyring) {
	k.tokensByHash.Delete(r.hash)
	k.tokenCount--
}

type adminTokenReplaced struct{ generation int32 }

func (*adminTokenReplaced) Kind() record.Kind                        { return record.KindAdminTokenReplaced }
func (r *adminTokenReplaced) CodeFields(c *record.Codec, _ *Keyring) { c.CodeInt(&r.generation) }
func (r *adminTokenReplaced) Apply(k *Keyring)                       { k.adminGeneration.Store(r.generation) }
