package membership

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"time"

	"corona/clustermanager/forwarding"
	"corona/clustermanager/store"
)

const (
	discoveryInterval = 100 * time.Millisecond
	joinTimeout       = 10 * time.Second
)

func (g *Group) startControlServer() {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(g.getLocalStatus()) })
	routes.HandleFunc("POST /join", func(w http.ResponseWriter, r *http.Request) {
		joiner, err := decodeStatus(r.Body)
		if err == nil {
			err = g.admitMember(r.Context(), joiner, slices.Contains(g.peers, Peer{joiner.Name, joiner.Address}))
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
		}
	})
	listener := g.port.Listen(controlProtocol)
	server := &http.Server{
		Handler: routes, ReadHeaderTimeout: connectTimeout, ErrorLog: log.New(g.log, "", 0),
		BaseContext: func(net.Listener) context.Context { return g.ctx },
	}
	context.AfterFunc(g.ctx, func() { _ = server.Close() })
	g.workers.Go(func() { _ = server.Serve(listener) })
}

func (g *Group) sendControlRequest(ctx context.Context, method, address, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+address+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := g.controlTransport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	responseBody, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(string(bytes.TrimSpace(responseBody)))
	}
	return responseBody, err
}

// checkNoPeerHasState prevents a standalone server from becoming a group while a peer has a non-empty log.
func (g *Group) checkNoPeerHasState() error {
	if members := g.store.ListMembers(); len(members) != 1 || members[0].ID != g.self.ID || members[0].Name != "" {
		return nil
	}
	for _, other := range g.fetchMemberStatuses(g.ctx, g.listOtherMembers()) {
		if other.LastIndex > 0 {
			return fmt.Errorf("this data directory contains a standalone server's state, but peer %s also has state (last log index %d). "+
				"A group starts from one data directory: start the other members with empty ones", other.Name, other.LastIndex)
		}
	}
	return nil
}

// listOtherMembers returns the union of the Raft configuration and g.peers, without this member and without IDs.
func (g *Group) listOtherMembers() (others []store.Member) {
	addUnique := func(m store.Member) {
		if m.Address != "" && m.Name != g.self.Name && !slices.ContainsFunc(others, func(o store.Member) bool { return o.Address == m.Address }) {
			others = append(others, store.Member{Name: m.Name, Address: m.Address})
		}
	}
	for _, m := range g.store.ListMembers() {
		addUnique(m)
	}
	for _, p := range g.peers {
		addUnique(store.Member{Name: p.Name, Address: p.Address})
	}
	return others
}

// runDiscovery bootstraps or joins the group, and finds the leader while Raft receives no heartbeats.
func (g *Group) runDiscovery() {
	var lastErrorText string
	for tick := time.Tick(discoveryInterval); ; {
		leader, err := g.discoverLeader()
		if err == nil {
			lastErrorText = ""
		} else if err.Error() != lastErrorText && g.ctx.Err() == nil {
			lastErrorText = err.Error()
			g.log.Warn().Err(err).Msg("not in the group yet")
		}
		select {
		case g.discoveredLeaders <- leader:
		case <-g.ctx.Done():
			return
		}
		select {
		case <-tick:
		case <-g.ctx.Done():
			return
		}
	}
}

func (g *Group) discoverLeader() (leader store.Member, err error) {
	isEmpty := g.store.LastIndex() == 0
	hasStaleAddress := slices.ContainsFunc(g.store.ListMembers(), func(m store.Member) bool {
		return m.ID == g.self.ID && (m.Name != g.self.Name || m.Address != g.self.Address)
	})
	if hasStaleAddress && g.store.LeadershipContext() != nil {
		return leader, g.store.AddMember(g.self)
	}
	if _, hasLeader := g.store.Leader(); hasLeader && !hasStaleAddress {
		return leader, nil
	}
	others := g.fetchMemberStatuses(g.ctx, g.listOtherMembers())
	if i := slices.IndexFunc(others, func(s Status) bool { return s.IsLeader }); i >= 0 {
		leader = others[i].Member
		if isEmpty || hasStaleAddress {
			err = g.requestJoin(leader)
		}
	} else if isEmpty {
		err = g.bootstrapIfFirst(others)
	}
	return leader, err
}

func (g *Group) requestJoin(leader store.Member) error {
	ctx, cancel := context.WithTimeout(g.ctx, joinTimeout)
	defer cancel()
	body, err := json.Marshal(g.getLocalStatus())
	if err == nil {
		_, err = g.sendControlRequest(ctx, http.MethodPost, leader.Address, "/join", body)
	}
	return err
}

// bootstrapIfFirst bootstraps the group if this member's name sorts first. Every peer must report an empty log, because
// an unreachable one might have the cluster's state.
func (g *Group) bootstrapIfFirst(others []Status) error {
	if slices.ContainsFunc(others, func(other Status) bool { return other.LastIndex > 0 }) {
		return nil
	}
	for _, other := range others {
		if other.ErrorText != "" {
			return fmt.Errorf("a new group starts once all of --peers respond, and %s does not: %s", other.Name, other.ErrorText)
		}
	}
	if g.peers[0].Name != g.self.Name {
		return nil
	}
	g.log.Info().Msg("bootstrapping a new group")
	g.hasBootstrapped.Store(true)
	return g.store.BootstrapCluster()
}

// trackLeader passes each change of leader to the Forwarder.
func (g *Group) trackLeader() {
	var discovered store.Member
	for {
		term := g.store.LeadershipContext()
		if term != nil && g.hasBootstrapped.Swap(false) {
			g.raiseRecordVersion() // before SetLeader, so that a new group's first call can use every feature
		}
		leader, hasLeader := g.store.Leader()
		if !hasLeader {
			leader = discovered
		}
		switch {
		case term != nil:
			g.SetLeader(forwarding.Leader{Name: g.self.Name, LocalTerm: term})
		case leader.ID == "" || leader.ID == g.self.ID:
			if g.SetLeader(forwarding.Leader{}) {
				g.log.Info().Msg("no leader; calls block until one is elected")
			}
		default:
			if g.SetLeader(forwarding.Leader{Name: leader.Name, ID: leader.ID, Address: leader.Address}) {
				g.log.Info().Str("leader", leader.Name).Msg("following")
			}
		}
		select {
		case <-g.store.LeadershipChanges():
		case discovered = <-g.discoveredLeaders:
		case <-g.ctx.Done():
			return
		}
	}
}
