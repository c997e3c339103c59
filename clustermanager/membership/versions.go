package membership

import (
	"context"
	"fmt"
	"slices"
	"time"

	"corona/clustermanager/store"
	"corona/internal/retry"
	"corona/model"
)

const versionPollInterval = 250 * time.Millisecond

// Replica is a store.Replica whose record format has versions. The group enables a version only when every member
// can apply it, because an unknown record stops a member.
type Replica interface {
	store.Replica
	// GetRecordVersions returns the highest version that this binary can apply, and the version that the state has enabled.
	GetRecordVersions() (supported, enabled int)
	// RaiseRecordVersion enables version and waits until that is committed. It fails if term has ended.
	RaiseRecordVersion(term context.Context, version int) error
}

func (g *Group) monitorRecordVersions() {
	for retry.Sleep(g.ctx, versionPollInterval) == nil {
		g.raiseRecordVersion()
	}
}

// raiseRecordVersion enables the highest version that all members currently support. It ignores earlier reports, because
// an unreachable member may restart with an older binary.
func (g *Group) raiseRecordVersion() {
	term := g.store.LeadershipContext()
	version, enabled := g.replica.GetRecordVersions()
	if term == nil || version <= enabled {
		return
	}
	// The first query runs without admissionMutex, so that an unreachable member does not delay admissions.
	if g.fetchCommonVersion(term) <= enabled {
		return
	}
	g.admissionMutex.Lock()
	defer g.admissionMutex.Unlock()
	_, enabled = g.replica.GetRecordVersions()
	version = g.fetchCommonVersion(term)
	if version > enabled && g.replica.RaiseRecordVersion(term, version) == nil {
		g.log.Info().Int("record_version", version).Msg("raised the group's record version")
	}
}

// fetchCommonVersion returns the lowest version of the members and of the peers that are about to join, or zero if
// a member does not respond.
func (g *Group) fetchCommonVersion(ctx context.Context) int {
	version, _ := g.replica.GetRecordVersions()
	members := g.store.ListMembers()
	candidates := slices.DeleteFunc(g.listOtherMembers(), func(peer store.Member) bool {
		return slices.ContainsFunc(members, func(m store.Member) bool { return m.Name == peer.Name })
	})
	for i, status := range g.fetchMemberStatuses(ctx, slices.Concat(members, candidates)) {
		if i < len(members) || status.ErrorText == "" && status.LastIndex == 0 {
			version = min(version, status.RecordVersion)
		}
	}
	return version
}

// checkRecordVersion requires g.admissionMutex to be held until the joiner is a member.
func (g *Group) checkRecordVersion(joiner Status) error {
	if g.store.LeadershipContext() == nil {
		return model.ErrNotLeader // a follower's enabled version may be stale
	}
	if _, enabled := g.replica.GetRecordVersions(); joiner.RecordVersion < enabled {
		return fmt.Errorf("%s supports record version %d, but the group is at version %d: upgrade corona on %s",
			joiner.Name, joiner.RecordVersion, enabled, joiner.Name)
	}
	return nil
}
