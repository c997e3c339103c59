// Package server constructs and connects a manager's components: configuration, store, event loop and ports.
package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/rs/zerolog"

	"corona/clustermanager"
	"corona/clustermanager/forwarding"
	"corona/clustermanager/membership"
	"corona/clustermanager/store"
	"corona/conf"
	"corona/conf/loader"
	"corona/internal/auth"
	"corona/internal/connlimit"
	"corona/internal/httpserver"
	"corona/internal/protocol/corona"
)

type Options struct {
	Source  loader.Source
	DataDir string
	// SecretFile is the path of the cluster secret. It defaults to auth.SecretFile in DataDir.
	SecretFile string
	Log        zerolog.Logger
	// ReloadSignals, if set, triggers a policy reload for each received signal.
	ReloadSignals <-chan os.Signal
	// AdjustConfig, if set, modifies the configuration after each load.
	AdjustConfig func(*conf.Config)
	Group        GroupOptions
	// Version is the program version that the status pages display.
	Version string
}

// Server is a running manager.
type Server struct {
	Config  conf.Config // as loaded at startup; not updated by reloads
	Manager *clustermanager.Manager
	Store   *store.Store
	Group   *membership.Group // nil for a single server
	// Addr is the listen address of the Corona port.
	Addr string
	// HTTPAddr is the address of the HTTP port for local clients.
	HTTPAddr string
	HTTP     *httpserver.Server
	Secret   *auth.Secret

	httpListenAddr    *net.TCPAddr
	adminTokenMutex   sync.Mutex
	writtenAdminToken string // the content of the admin token file, to skip redundant writes

	options         Options
	log             zerolog.Logger
	proxy           *corona.ProxySynchronizer // nil if there is no proxy job tracker
	settingsHandler forwarding.RawHandler     // see applySettings

	failure          context.Context // its cause is the first fatal error, which Wait returns
	reportFatalError context.CancelCauseFunc
	closers          []func() error
	closeOnce        func() error
}

// Start recovers the state and applies the policy before it opens the ports.
func Start(ctx context.Context, options Options) (*Server, error) {
	s := &Server{options: options, log: options.Log}
	s.failure, s.reportFatalError = context.WithCancelCause(context.Background())
	s.closeOnce = sync.OnceValue(s.runClosers)
	if err := s.startComponents(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) startComponents(ctx context.Context) error {
	loaded, err := s.options.Source.Load()
	if err != nil {
		return err
	}
	s.Config = s.prepareConfig(loaded)
	if err := s.loadSecret(); err != nil {
		return err
	}
	if err := s.openState(); err != nil {
		return err
	}
	s.initSettingsHandler()
	if !s.isReplicated() { // a group retains its replicated policy until a reload
		if err := s.Manager.SetPolicy(serverPrincipal, s.Config.Policy); err != nil {
			return fmt.Errorf("cannot apply the policy: %w", err)
		}
	}
	if err := s.serveHTTPPort(ctx); err != nil {
		return err
	}
	if err := s.serveCoronaPort(ctx); err != nil {
		return err
	}
	s.startBackgroundTask(func(ctx context.Context) {
		s.options.Source.Watch(ctx, loaded, s.options.ReloadSignals, func(config conf.Config, err error) { s.reloadConfig(ctx, config, err) })
	})
	if s.proxy != nil {
		s.startProxySync()
	}
	if s.isReplicated() {
		s.addCloser(s.stepDown)
	}
	return nil
}

func (s *Server) getNetworkACL() corona.NetworkACL {
	return corona.NetworkACL{Trusted: s.Config.Server.TrustedNetworks, Admin: s.Config.Server.AdminNetworks}
}

func (s *Server) openState() error {
	dialer := newLimitedDialer(corona.CallbackDialer{Networks: s.getNetworkACL()}, connlimit.ProcessBudget)
	options := clustermanager.Options{Config: s.Config, Secret: s.Secret, Dialer: dialer, Log: s.log, Replicated: s.isReplicated()}
	if address := s.Config.Server.ProxyJobTracker; address != "" {
		s.proxy = corona.NewProxySynchronizer(corona.ProxyJobTracker(address))
		options.Proxy, options.OnBecomeLeader = s.proxy, s.proxy.RequestResync
	}
	s.Manager = clustermanager.New(options)
	s.addCloser(func() error { s.Manager.Close(); return nil })

	if err := s.openStore(); err != nil {
		return err
	}
	s.startBackgroundTask(func(ctx context.Context) {
		select {
		case err := <-s.Store.FatalErrors():
			s.reportFatalError(err)
		case <-ctx.Done():
		}
	})
	return nil
}

func (s *Server) serveCoronaPort(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.Config.Server.Address)
	if err != nil {
		return fmt.Errorf("cannot open the Corona port (server.address, or cm.server.address): %w", err)
	}
	s.Addr = listener.Addr().String()
	service := corona.NewCoronaService(coronaManager{s.Manager, s}, s.getNetworkACL(), s.log)
	thriftServer := corona.NewCoronaServer(s.newCoronaHandler(service), s.getNetworkACL(), s.log)
	s.startBackgroundTask(func(ctx context.Context) { thriftServer.Serve(ctx, listener) })
	s.log.Info().Str("address", s.Addr).Str("data_dir", s.options.DataDir).Int("max_connections", thriftServer.Pool.Capacity()).
		Msg("the Corona port is open")
	return nil
}

// startProxySync updates the proxy job tracker's flag in each new term. A single server also sets the flag at
// shutdown, before its ports close, so that Hadoop clients wait for the restart.
func (s *Server) startProxySync() {
	if !s.isReplicated() {
		s.addCloser(func() error {
			if err := s.proxy.SetSafeMode(context.Background(), true); err != nil {
				s.log.Warn().Err(err).Msg("cannot set the safe-mode flag of Hadoop's clients before shutdown")
			}
			return nil
		})
	}
	s.startBackgroundTask(func(ctx context.Context) { s.proxy.Run(ctx, s.Manager, s.log) })
}

// addCloser registers closer. Close runs the closers in reverse order.
func (s *Server) addCloser(closer func() error) { s.closers = append(s.closers, closer) }

// startBackgroundTask runs task in a goroutine. Close cancels its context and waits for it.
func (s *Server) startBackgroundTask(task func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	s.addCloser(func() error {
		cancel()
		running.Wait()
		return nil
	})
}

// Wait runs the server until ctx ends or the server fails, and then closes it. It returns nil after a clean stop.
func (s *Server) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		s.log.Info().Msg("stopping")
		return s.Close()
	case <-s.failure.Done():
		return errors.Join(context.Cause(s.failure), s.Close())
	}
}

// Close stops the server. Every acknowledged command is already durable.
func (s *Server) Close() error { return s.closeOnce() }

func (s *Server) runClosers() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	return err
}
