package scheduler

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/model"
	"corona/nodes"
)

func TestExplainReportsPositionInFullCluster(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	f.addNode("n1", 1)
	blacklisted := f.addNode("n2", 1)
	blacklisted.Offers[0].Faults.BlacklistReason = "failed tasks"
	f.scheduler.UpdateNode(blacklisted)
	first, second := f.startSession("g.a"), f.startSession("g.a")
	require.Equal(t, []PendingReason{}, f.scheduler.ExplainPendingRequests(first, f.now))
	f.submitRequests(first, 3, newSlotConstraints(1))
	f.submitRequests(second, 1, newSlotConstraints(1))
	require.Equal(t, []PendingReason{{
		Type: model.TypeMap, Requests: 2, Size: "1 slot", Kind: ReasonInsufficientResources,
		Text: "next in line; no room on 1 suitable node; other nodes: 1 blacklisted",
	}}, f.scheduler.ExplainPendingRequests(first, f.now))
	f.requireReason(second, ReasonSessionsAhead, "1 waiting session ahead of it; no room on 1 suitable node; other nodes: 1 blacklisted")
}

func TestExplainCountsIneligibleNodesByReason(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	session := f.startSession("g.a")
	f.submitRequests(session, 1, newSlotConstraints(5))
	f.requireReason(session, ReasonNoSuitableNode, "no node offers MAP")

	f.addNodeWithSpec("n1", nodes.Spec{CPUs: 4, MemoryMB: 8192}, model.TypeMap)
	f.addNode("n2", 2)
	f.setDraining(f.addNode("n3", 8), true)
	unhealthy := f.addNode("n4", 8)
	unhealthy.UnavailableReason, unhealthy.Problem = "unhealthy", "disk full"
	f.scheduler.UpdateNode(unhealthy)
	f.runScheduler()
	f.requireReason(session, ReasonNoSuitableNode,
		"no node can take it: 2 too small (the nearest has 4 slots, 8192 MiB), 1 draining, 1 unhealthy (n4: disk full)")
}

func TestExplainReturnsFirstClassesInSchedulingOrder(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	session := f.startSession("g.a")
	for slots := range int64(maxReasonsPerType + 5) {
		f.submitRequests(session, 1, newSlotConstraints(slots+2))
	}
	reasons := f.scheduler.ExplainPendingRequests(session, f.now)
	require.Len(t, reasons, maxReasonsPerType)
	for i, reason := range reasons {
		require.Equal(t, fmt.Sprint(i+2, " slots"), reason.Size)
	}
}
