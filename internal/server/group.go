package server

import (
	"context"

	"corona/clustermanager/forwarding"
	"corona/clustermanager/membership"
	"corona/clustermanager/store"
	"corona/internal/thriftcodec"
)

// GroupOptions configures a server as a member of a Raft group. The zero value selects a single server.
type GroupOptions struct {
	Name   string
	Peers  []membership.Peer
	Listen string // listen address of the member port; defaults to the address in Peers
}

func (s *Server) isReplicated() bool { return len(s.options.Group.Peers) > 0 }

func (s *Server) openStore() (err error) {
	options := store.Options{Dir: s.options.DataDir, Log: s.log}
	if !s.isReplicated() {
		if s.Store, err = store.Open(options, s.Manager); err != nil {
			return err
		}
		s.addCloser(s.Store.Close)
		return nil
	}
	member := s.options.Group
	s.Group, err = membership.Open(membership.Options{Name: member.Name, Peers: member.Peers, Listen: member.Listen, TLS: s.Secret.NewMemberTLSConfig(), Store: options}, s.Manager)
	if err != nil {
		return err
	}
	s.Store = s.Group.Store()
	s.addCloser(s.Group.Close)
	return nil
}

// stepDown transfers leadership before the ports close, so that in-flight calls are forwarded to the next leader.
func (s *Server) stepDown() error {
	if err := s.Store.StepDown(); err != nil {
		s.log.Warn().Err(err).Msg("stopping without a leadership transfer")
	}
	return nil
}

// newCoronaHandler forwards Corona calls to the leader. refreshNodes runs locally, because it reloads the files of the
// member that receives it.
func (s *Server) newCoronaHandler(local forwarding.RawHandler) forwarding.RawHandler {
	if s.Group == nil {
		return local
	}
	leader := s.Group.NewForwardingHandler("corona", local)
	return rawHandlerFunc(func(ctx context.Context, reply []byte, call forwarding.RawCall) ([]byte, error) {
		var in thriftcodec.Decoder
		in.Reset(call.Message)
		if in.ReadHeader().Method == "refreshNodes" {
			return local.Handle(ctx, reply, call)
		}
		return leader.Handle(ctx, reply, call)
	})
}

type rawHandlerFunc func(context.Context, []byte, forwarding.RawCall) ([]byte, error)

func (h rawHandlerFunc) Handle(ctx context.Context, reply []byte, call forwarding.RawCall) ([]byte, error) {
	return h(ctx, reply, call)
}
