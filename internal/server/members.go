package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/go-chi/chi/v5"

	"corona/client"
	"corona/clustermanager/membership"
	"corona/internal/auth"
	"corona/internal/httpserver"
	"corona/web"
)

// leaderlessKey is the context key of requests that a follower may authenticate against its local state.
type leaderlessKey struct{}

func (s *Server) forwardHTTP(local http.Handler) http.Handler {
	leader := s.Group.ForwardHTTP(local)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The member list must remain available without a leader, for diagnosis.
		if web.IsLocalPath(r.URL.Path) || r.URL.Path == client.MembersPath && s.Group.Leader() == "" && len(s.Store.ListMembers()) > 0 {
			local.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), leaderlessKey{}, true)))
		} else {
			leader.ServeHTTP(w, r)
		}
	})
}

func (s *Server) authenticateInGroup(ctx context.Context, token string) (auth.TokenIdentity, error) {
	if ctx.Value(leaderlessKey{}) != nil {
		if identity, err := s.Manager.AuthenticateLocally(token); err == nil {
			return identity, nil
		}
	}
	return s.Manager.Authenticate(ctx, token)
}

func (s *Server) mountMembers() {
	mount := func(pattern string, handle func(w http.ResponseWriter, r *http.Request, name string) error) {
		s.HTTP.Mount(pattern, auth.RoleAdmin, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			err := errors.New("this is a single server; to make it a group, restart it with --name and --peers")
			if s.Group != nil {
				err = handle(w, r, chi.URLParam(r, "name"))
			}
			if err != nil {
				s.HTTP.HandleError(w, r, http.StatusConflict, err)
			}
		}))
	}
	mount("GET "+client.MembersPath, func(w http.ResponseWriter, r *http.Request, _ string) error {
		members := []client.Member{}
		for _, status := range s.Group.ListMemberStatuses(r.Context()) {
			members = append(members, toClientMember(status))
		}
		if err := r.Context().Err(); err != nil {
			return err
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(w).Encode(members)
	})
	mount("PUT "+client.MembersPath+"/{name}", func(_ http.ResponseWriter, r *http.Request, name string) error {
		peer, err := membership.ParsePeer(name + "=" + r.URL.Query().Get("address"))
		if err != nil {
			return err
		}
		return s.Group.AddMember(r.Context(), peer)
	})
	mount("DELETE "+client.MembersPath+"/{name}", func(_ http.ResponseWriter, _ *http.Request, name string) error {
		return s.Store.RemoveMember(name)
	})
	mount("POST "+client.MembersPath+"/{name}/lead", func(_ http.ResponseWriter, _ *http.Request, name string) error {
		return s.Store.TransferLeadership(name) // ends the term, so the request is retried on the new leader
	})
	s.HTTP.Mount("GET "+client.BackupPath, auth.RoleAdmin, http.HandlerFunc(s.serveBackup))
}

func toClientMember(status membership.Status) client.Member {
	member := client.Member{
		Name: status.Name, Role: client.RoleFollower, Address: status.Address, HTTPAddress: status.HTTPAddress,
		LastEntry: status.LastIndex, Problem: status.ErrorText,
		RecordVersion: status.RecordVersion, EnabledRecordVersion: status.EnabledRecordVersion,
	}
	switch {
	case status.ErrorText != "":
		member.Role = client.RoleDown
	case status.IsLeader:
		member.Role = client.RoleLeader
	case !status.Voter:
		member.Role = client.RoleJoining
	case status.OverdueEntries > 0:
		member.Role = client.RoleLagging
		member.Problem = fmt.Sprintf("lags more than %v behind the leader; overdue entries: %d", membership.LagThreshold, status.OverdueEntries)
	}
	return member
}

// serveBackup includes the secret, without which the stored tokens are invalid.
func (s *Server) serveBackup(w http.ResponseWriter, r *http.Request) {
	backup, err := s.Store.OpenBackup()
	if err != nil {
		s.HTTP.HandleError(w, r, http.StatusInternalServerError, err)
		return
	}
	defer backup.Close()
	s.log.Info().Str("by", httpserver.GetPrincipal(r.Context()).User).Msg("sending a backup")
	w.Header().Set("Content-Type", "application/gzip")
	if backup.Write(w, map[string][]byte{auth.SecretFile: s.Secret.Encode()}) != nil {
		panic(http.ErrAbortHandler) // aborts the response, so that the client detects the truncation
	}
}
