package membership

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"corona/clustermanager/store"
	"corona/internal/retry"
)

const (
	statusTimeout = time.Second
	// LagThreshold is how long after an entry's commit a member without it is reported as lagging. An entry count is
	// unsuitable, because entry sizes and commit rates vary by orders of magnitude.
	LagThreshold      = 3 * time.Second
	lagSampleInterval = 250 * time.Millisecond
)

// Status is the response to GET /status. Members of different releases exchange it, so the JSON names are fixed.
type Status struct {
	store.Member
	IsLeader    bool   `json:"Leads"`
	LastIndex   uint64 `json:"LastIndex"` // zero while its data directory is empty
	HTTPAddress string `json:"HTTPAddress"`
	ErrorText   string `json:"Problem"` // the error text of a failed status request
	// RecordVersion is the highest version that its binary can apply, and EnabledRecordVersion is that of its state.
	// Both are zero if Problem is set.
	RecordVersion        int `json:"RecordVersion"`
	EnabledRecordVersion int `json:"EnabledRecordVersion"`
	// OverdueEntries counts the entries that the member lacks LagThreshold after their commit. ListMemberStatuses sets
	// it.
	OverdueEntries uint64 `json:"-"`
}

func decodeStatus(body io.Reader) (Status, error) {
	status := Status{RecordVersion: 1, EnabledRecordVersion: 1} // the first release reports neither
	err := json.NewDecoder(body).Decode(&status)
	return status, err
}

func (g *Group) getLocalStatus() Status {
	status := Status{Member: g.self, IsLeader: g.store.LeadershipContext() != nil, LastIndex: g.store.LastIndex(), HTTPAddress: g.getHTTPAddress(g.self)}
	status.RecordVersion, status.EnabledRecordVersion = g.replica.GetRecordVersions()
	return status
}

// fetchMemberStatuses queries members concurrently. A failed query yields a Status with Problem set.
func (g *Group) fetchMemberStatuses(ctx context.Context, members []store.Member) []Status {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	statuses := make([]Status, len(members))
	var requests sync.WaitGroup
	for i, m := range members {
		requests.Go(func() {
			status, err := g.fetchMemberStatus(ctx, m)
			if err != nil {
				status = Status{Member: m, HTTPAddress: g.getHTTPAddress(m), ErrorText: err.Error()}
			}
			statuses[i] = status
		})
	}
	requests.Wait()
	return statuses
}

func (g *Group) fetchMemberStatus(ctx context.Context, member store.Member) (status Status, err error) {
	if member.ID == g.self.ID {
		status = g.getLocalStatus()
	} else {
		var body []byte
		if body, err = g.sendControlRequest(ctx, http.MethodGet, member.Address, "/status", nil); err == nil {
			status, err = decodeStatus(bytes.NewReader(body))
		}
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return status, fmt.Errorf("no response within %v", statusTimeout)
	case err != nil:
		return status, err
	case member.ID != "" && status.ID != member.ID:
		return status, fmt.Errorf("the manager at %s has another data directory: its ID is %s, expected %s", member.Address, status.ID, member.ID)
	case member.ID == "" && status.Name != member.Name:
		return status, fmt.Errorf("the manager at %s is named %s, expected %s", member.Address, status.Name, member.Name)
	}
	status.Voter = member.Voter
	if member.ID != g.self.ID {
		g.httpAddresses.Store(status.ID, status.HTTPAddress)
	}
	return status, nil
}

// sampleCommitIndex maintains g.overdueIndex. It counts samples, so a pause of this process makes no entry overdue.
func (g *Group) sampleCommitIndex() {
	var samples [LagThreshold / lagSampleInterval]uint64
	for i := 0; retry.Sleep(g.ctx, lagSampleInterval) == nil; i = (i + 1) % len(samples) {
		g.overdueIndex.Store(samples[i])
		samples[i] = g.store.GetCommitIndex()
	}
}

// ListMemberStatuses queries every member. It works without a leader.
func (g *Group) ListMemberStatuses(ctx context.Context) []Status {
	overdueIndex := g.overdueIndex.Load() // before the queries, so that a slow response is not reported as lag
	statuses := g.fetchMemberStatuses(ctx, g.store.ListMembers())
	for i := range statuses {
		if status := &statuses[i]; status.ErrorText == "" && status.LastIndex < overdueIndex {
			status.OverdueEntries = overdueIndex - status.LastIndex
		}
	}
	return statuses
}

func (g *Group) getHTTPAddress(m store.Member) string {
	value, _ := g.httpAddresses.Load(m.ID)
	address, _ := value.(string)
	return address
}

// HTTPAddresses returns the last reported HTTP address of each member that has reported one.
func (g *Group) HTTPAddresses() (addresses []string) {
	for _, m := range g.ListMemberStatuses(g.ctx) {
		if m.HTTPAddress != "" {
			addresses = append(addresses, m.HTTPAddress)
		}
	}
	return addresses
}

// Host returns the host of this member's advertised address.
func (g *Group) Host() string {
	host, _, _ := net.SplitHostPort(g.self.Address)
	return host
}

// AddMember adds p, which must be running with an empty data directory. It fails unless this member is the leader.
func (g *Group) AddMember(ctx context.Context, p Peer) error {
	joiner := g.fetchMemberStatuses(ctx, []store.Member{{Name: p.Name, Address: p.Address}})[0]
	if joiner.ErrorText != "" {
		return fmt.Errorf("cannot reach %s: %s. Start it first, with an empty data directory, --name %s, the group's --secret-file, "+
			"and --peers that list it and the members", p, joiner.ErrorText, p.Name)
	}
	return g.admitMember(ctx, joiner, true)
}

// admitMember updates a known member's address, replaces a member whose data directory was wiped, or, if isNewMemberAllowed is
// true, adds a new member.
func (g *Group) admitMember(ctx context.Context, joiner Status, isNewMemberAllowed bool) error {
	g.admissionMutex.Lock()
	defer g.admissionMutex.Unlock()
	if err := g.checkRecordVersion(joiner); err != nil {
		return err
	}
	members := g.store.ListMembers()
	if slices.ContainsFunc(members, func(m store.Member) bool { return m.ID == joiner.ID }) {
		return g.store.AddMember(joiner.Member)
	}
	if joiner.LastIndex > 0 {
		return fmt.Errorf("%s is not a member, but its data directory contains state (last log index %d): start it with an empty one", joiner.Name, joiner.LastIndex)
	}
	switch i := slices.IndexFunc(members, func(m store.Member) bool { return m.Name == joiner.Name }); {
	case i >= 0 && g.fetchMemberStatuses(ctx, members[i:i+1])[0].ErrorText == "":
		return fmt.Errorf("the member %s is running at %s", joiner.Name, members[i].Address)
	case i >= 0:
		if err := g.store.RemoveMember(joiner.Name); err != nil {
			return err
		}
	case !isNewMemberAllowed:
		return fmt.Errorf("%s is not a member: run `corona member add %s`", joiner.Name, Peer{joiner.Name, joiner.Address})
	}
	g.log.Info().Str("member", joiner.Name).Str("address", joiner.Address).Msg("adding a member")
	return g.store.AddMember(joiner.Member)
}
