package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"corona/client"
	"corona/internal/atomicfile"
	"corona/internal/auth"
	"corona/internal/retry"
)

const joinTokenFile = "join.token"

// LoadOrCreateJoinToken returns an agent token named "dev" and the managers' addresses. The token is stored in
// joinTokenFile, and is reused across restarts until it is revoked.
func (s *Server) LoadOrCreateJoinToken(ctx context.Context) (token string, addrs []string, err error) {
	path := filepath.Join(s.options.DataDir, joinTokenFile)
	if token, err := auth.ReadToken(path); err == nil {
		if identity, err := s.Manager.Authenticate(ctx, token); err == nil && identity.Role == auth.RoleAgent {
			return token, s.listPublicAddresses(), nil
		}
	}
	token, _, err = s.Manager.CreateToken(auth.Principal{User: auth.InitialAdminName, Admin: true}, "dev", auth.RoleAgent)
	if err != nil {
		return "", nil, err
	}
	return token, s.listPublicAddresses(), atomicfile.WriteFile(path, []byte(token+"\n"))
}

// loadSecret reads Options.SecretFile if set, and otherwise the data directory's secret, which a single server creates
// on its first start.
func (s *Server) loadSecret() (err error) {
	if err := os.MkdirAll(s.options.DataDir, 0o700); err != nil {
		return fmt.Errorf("cannot create the data directory: %w", err)
	}
	localPath := filepath.Join(s.options.DataDir, auth.SecretFile)
	if s.options.SecretFile == "" {
		if _, err := os.Stat(localPath); err != nil && s.isReplicated() {
			return errors.New("a group needs --secret-file: create one with `corona secret new FILE`, and copy it to every member")
		}
		s.Secret, err = auth.LoadOrCreateSecret(localPath)
		return err
	}
	if s.Secret, err = auth.ReadSecret(s.options.SecretFile); err != nil {
		return err
	}
	localSecret, err := auth.ReadSecret(localPath)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err == nil && localSecret.Pin() != s.Secret.Pin():
		return fmt.Errorf("%s is not this cluster's secret: copy %s to every member, or delete that file to invalidate all tokens",
			s.options.SecretFile, localPath)
	}
	return err
}

// writeDiscoveryFiles writes the admin token, CA and address files for local clients. The address file is written last,
// because it signals readiness.
func (s *Server) writeDiscoveryFiles() error {
	dir := s.options.DataDir
	if err := errors.Join(s.writeAdminToken(), atomicfile.WriteFile(filepath.Join(dir, client.CAFile), s.Secret.CAPEM())); err != nil {
		return err
	}
	s.startBackgroundTask(func(ctx context.Context) { // the token may be revoked through another member
		for retry.Sleep(ctx, time.Second) == nil {
			s.refreshAdminToken()
		}
	})
	return atomicfile.WriteFile(filepath.Join(dir, client.AddressFile), []byte(s.HTTPAddr+"\n"))
}

func (s *Server) writeAdminToken() error {
	s.adminTokenMutex.Lock()
	defer s.adminTokenMutex.Unlock()
	token, err := s.Manager.GetAdminToken()
	if err != nil || token == s.writtenAdminToken {
		return err
	}
	if err = atomicfile.WriteFile(filepath.Join(s.options.DataDir, client.AdminTokenFile), []byte(token+"\n")); err == nil {
		s.writtenAdminToken = token
	}
	return err
}

func (s *Server) refreshAdminToken() {
	if err := s.writeAdminToken(); err != nil {
		s.log.Error().Err(err).Msg("cannot write the new admin token to the data directory")
	}
}
