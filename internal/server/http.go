package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"time"

	"corona/client"
	"corona/clustermanager/query"
	"corona/internal/httpserver"
	"corona/internal/protocol/thriftapi"
	"corona/internal/retry"
	"corona/model"
	"corona/web"
)

func (s *Server) mountRoutes() {
	thriftapi.JobService{Manager: s.Manager}.Mount(s.HTTP)
	thriftapi.TokenService{Manager: s.Manager, ListAddresses: s.listPublicAddresses, OnRevoke: s.refreshAdminToken}.Mount(s.HTTP)
	thriftapi.AgentService{Manager: s.Manager}.Mount(s.HTTP)
	thriftapi.FileService{Manager: s.Manager}.Mount(s.HTTP)
	thriftapi.ContainerService{Manager: s.Manager}.Mount(s.HTTP)
	s.HTTP.MountPublic("GET /"+client.CAFile, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(s.Secret.CAPEM()) }))
	s.mountMembers()
	s.mountWeb()
}

func (s *Server) serveHTTPPort(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.Config.Server.HTTPAddress)
	if err != nil {
		return fmt.Errorf("cannot open the HTTP port (server.http_address, or cm.server.http.address): %w", err)
	}
	s.httpListenAddr = listener.Addr().(*net.TCPAddr)
	s.HTTPAddr = s.formatHTTPAddress("127.0.0.1")
	options := httpserver.Options{Secret: s.Secret, Authenticate: s.Manager.Authenticate, IsTransient: model.IsTransient, Log: s.log}
	options.CertificateHosts = s.listCertificateHosts()
	options.RawStringPaths = []string{thriftapi.AgentServicePath} // command arguments need not be valid UTF-8
	if s.Group != nil {
		options.Forward, options.Authenticate = s.forwardHTTP, s.authenticateInGroup
	}
	s.HTTP = httpserver.New(options)
	s.mountRoutes()
	if s.Group != nil {
		s.Group.ServeForwardedHTTP(s.HTTP, s.formatHTTPAddress(s.Group.Host()))
	}
	s.startBackgroundTask(func(context.Context) {
		if err := s.HTTP.Serve(listener); err != nil {
			s.reportFatalError(fmt.Errorf("the HTTP port failed: %w", err))
		}
	})
	s.addCloser(s.HTTP.Close)
	if err := s.writeDiscoveryFiles(); err != nil {
		return fmt.Errorf("cannot write to the data directory: %w", err)
	}
	s.log.Info().Str("address", listener.Addr().String()).Str("admin_token_file", filepath.Join(s.options.DataDir, client.AdminTokenFile)).
		Msg("the HTTP port is open")
	return nil
}

func (s *Server) mountWeb() {
	options := query.Options{Source: s.Manager, Version: s.options.Version, Nodes: s.Config.Nodes}
	if s.Group != nil {
		options.ListMembers = s.startMemberMonitor()
	}
	queries := query.New(options)
	s.addCloser(func() error { queries.Close(); return nil })
	web.Mount(s.HTTP, web.Options{
		Manager: s.Manager, Queries: queries, Version: s.options.Version, Hosts: s.listHostNames(), IsTrusted: s.getNetworkACL().IsAllowed,
		IsReady:      func() bool { return s.Manager.IsLeader() || s.Group != nil && s.Group.Leader() != "" },
		RefreshNodes: coronaManager{s.Manager, s}.RefreshNodes, Log: s.log,
	})
}

// startMemberMonitor polls member statuses on the leader, so that no page blocks on an unreachable member.
func (s *Server) startMemberMonitor() (listMembers func() []query.Member) {
	var cachedMembers atomic.Pointer[[]query.Member] // nil on a follower
	s.startBackgroundTask(func(ctx context.Context) {
		for retry.Sleep(ctx, 2*time.Second) == nil {
			if s.Manager.IsLeader() {
				cachedMembers.Store(new(s.fetchMembers(ctx)))
			} else {
				cachedMembers.Store(nil)
			}
		}
	})
	return func() []query.Member {
		if latest := cachedMembers.Load(); latest != nil {
			return *latest
		}
		return s.fetchMembers(context.Background()) // not polled yet in this term
	}
}

func (s *Server) fetchMembers(ctx context.Context) (members []query.Member) {
	for _, status := range s.Group.ListMemberStatuses(ctx) {
		member := toClientMember(status)
		members = append(members, query.Member{Name: member.Name, Address: member.Address, Role: member.Role, Problem: status.ErrorText})
	}
	return members
}
