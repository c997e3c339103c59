package agents

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/state/core"
	"corona/conf"
	"corona/internal/auth"
	"corona/model"
)

type fakeJobHooks struct{ expiredHandles []string }

func (*fakeJobHooks) IsJobSession(string) bool                    { return false }
func (*fakeJobHooks) FindOutputOwner(string) (string, bool, bool) { return "", false, false }
func (h *fakeJobHooks) OnOutputExpired(handle string) {
	h.expiredHandles = append(h.expiredHandles, handle)
}

func TestOldestOutputLocationsAreEvictedAtEitherLimit(t *testing.T) {
	for _, nodesPerSession := range []int{1, maxOutputLocations / 10} {
		table, hooks := NewAgentTable(core.NewCluster(conf.Default()), nil), &fakeJobHooks{}
		table.JobHooks = hooks
		nodeNames := make([]string, nodesPerSession)
		for i := range nodeNames {
			nodeNames[i] = strconv.Itoa(i)
		}
		for i := range min(maxOutputSessions, maxOutputLocations/nodesPerSession) {
			(&outputLocationsAdded{handle: strconv.Itoa(i), user: "ada", nodeNames: nodeNames}).Apply(table)
		}
		alloc := &allocation{
			allocationFields: allocationFields{sessionHandle: "new"},
			containers:       []*containerEntry{{spec: &sharedSpec{ContainerSpec: &model.ContainerSpec{User: "ada"}}}},
		}
		table.recordOutputLocation("new", &agentEntry{allocations: map[int64]*allocation{1: alloc}}, "")

		require.Equal(t, []string{"0"}, hooks.expiredHandles)
		_, err := table.ListOutputLocations("0", auth.Principal{User: "ada"})
		require.ErrorIs(t, err, model.ErrOutputExpired)
		for handle, expectedCount := range map[string]int{"1": nodesPerSession, "new": 1} {
			locations, err := table.ListOutputLocations(handle, auth.Principal{User: "ada"})
			require.NoError(t, err)
			require.Equal(t, expectedCount, len(locations), "session %s", handle)
		}
	}
}
