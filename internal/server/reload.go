package server

import (
	"context"
	"encoding/json"

	"corona/clustermanager"
	"corona/clustermanager/forwarding"
	"corona/conf"
	"corona/internal/auth"
)

// serverPrincipal is the caller of commands that the server initiates.
var serverPrincipal = auth.Principal{Admin: true}

// prepareConfig logs the warnings of config, and applies Options.AdjustConfig.
func (s *Server) prepareConfig(config conf.Config) conf.Config {
	for _, warning := range config.Warnings {
		s.log.Warn().Msg(warning)
	}
	if s.options.AdjustConfig != nil {
		s.options.AdjustConfig(&config)
	}
	return config
}

func (s *Server) reloadConfig(ctx context.Context, config conf.Config, err error) {
	if err == nil {
		err = s.applySettings(ctx, settingsUpdate{Policy: new(s.prepareConfig(config).Policy)})
	}
	if err != nil {
		s.log.Error().Err(err).Msg("the configuration was not reloaded; the old settings stay")
		return
	}
	s.log.Info().Msg("reloaded the configuration")
}

// coronaManager extends Manager with the two Corona methods that access files.
type coronaManager struct {
	*clustermanager.Manager
	server *Server
}

func (m coronaManager) RefreshNodes(caller auth.Principal) error {
	if err := auth.Authorize(caller, auth.ActionAdminister, auth.ClusterOwner); err != nil {
		return err
	}
	hosts, err := m.server.options.Source.LoadHosts()
	if err != nil {
		return err
	}
	return m.server.applySettings(context.Background(), settingsUpdate{Hosts: &hosts})
}

func (m coronaManager) PersistState(caller auth.Principal) error {
	if err := auth.Authorize(caller, auth.ActionAdminister, auth.ClusterOwner); err != nil {
		return err
	}
	return m.server.Store.TakeSnapshot()
}

// settingsUpdate is configuration that a member sends to the leader as JSON. Exactly one field is set.
type settingsUpdate struct {
	Policy *conf.Policy
	Hosts  *conf.HostLists
}

// initSettingsHandler must be called before applySettings.
func (s *Server) initSettingsHandler() {
	s.settingsHandler = rawHandlerFunc(func(_ context.Context, _ []byte, call forwarding.RawCall) ([]byte, error) {
		var update settingsUpdate
		if err := json.Unmarshal(call.Message, &update); err != nil {
			return nil, err
		}
		if update.Hosts != nil {
			return nil, s.Manager.SetHostLists(call.Caller, *update.Hosts)
		}
		return nil, s.Manager.SetPolicy(call.Caller, *update.Policy)
	})
	if s.Group != nil {
		s.settingsHandler = s.Group.NewForwardingHandler("settings", s.settingsHandler)
	}
}

func (s *Server) applySettings(ctx context.Context, update settingsUpdate) error {
	message, err := json.Marshal(update)
	if err == nil {
		_, err = s.settingsHandler.Handle(ctx, nil, forwarding.RawCall{Message: message, Caller: serverPrincipal})
	}
	return err
}
