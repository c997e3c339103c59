package scheduler

import (
	"testing"

	"github.com/stretchr/testify/require"

	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

func TestHasEligibleNodesMatchesGrantCount(t *testing.T) {
	gpus := []model.NamedResource{{Name: "gpu", Amount: 1}}
	oneSlot := model.Resources{CPUs: 1}
	for name, test := range map[string]struct {
		constraints   sessions.Constraints
		isAdmin       bool
		expectedCount int
	}{
		"unconstrained":  {sessions.Constraints{Size: oneSlot}, false, 7},
		"admin":          {sessions.Constraints{Size: oneSlot}, true, 8},
		"fragmentation":  {sessions.Constraints{Size: model.Resources{CPUs: 2}}, false, 3},
		"oversized":      {sessions.Constraints{Size: model.Resources{CPUs: 5}}, false, 0},
		"memory":         {sessions.Constraints{Size: model.Resources{CPUs: 1, MemoryMB: 600}}, false, 2},
		"named resource": {sessions.Constraints{Size: model.Resources{CPUs: 1, Named: gpus}}, false, 1},
		"label":          {sessions.Constraints{Size: oneSlot, Labels: []string{"ssd"}}, false, 3},
		"pinned host":    {sessions.Constraints{Size: oneSlot, OnlyHosts: []string{"N1"}}, false, 4},
		"excluded host":  {sessions.Constraints{Size: oneSlot, Exclude: []string{"N1"}}, false, 3},
		"excluded node":  {sessions.Constraints{Size: oneSlot, Exclude: []string{sessions.ExcludeNodePrefix + "n2"}}, false, 4},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, newPolicy(nil))
			session := f.startSession("g.a")
			session.Admin, test.constraints.Type = test.isAdmin, model.TypeMap
			require.False(t, f.scheduler.HasEligibleNodes(session, &test.constraints, 1), "no node offers the type")
			f.addNodeWithSpec("n1", nodes.Spec{CPUs: 4, MemoryMB: 1000}, model.TypeMap)
			f.addNodeWithSpec("n2", nodes.Spec{CPUs: 3, MemoryMB: 1000, Labels: []string{"ssd"}, Named: gpus}, model.TypeMap)
			f.addNodeWithSpec("n3", nodes.Spec{CPUs: 1, AdminOnly: true}, model.TypeMap)
			f.setDraining(f.addNode("n4", 8), true)
			f.removeNode(f.addNode("n5", 8))

			// HasEligibleNodes must ignore these grants.
			f.submitRequests(session, 10, test.constraints)
			require.Len(t, f.grants, test.expectedCount)
			require.Equal(t, test.expectedCount > 0, f.scheduler.HasEligibleNodes(session, &test.constraints, max(test.expectedCount, 1)))
			require.False(t, f.scheduler.HasEligibleNodes(session, &test.constraints, test.expectedCount+1))
		})
	}
}
