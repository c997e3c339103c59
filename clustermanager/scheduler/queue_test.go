package scheduler

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

func TestPoolModeOrdersSessions(t *testing.T) {
	for mode, expected := range map[conf.Mode][]int{
		conf.ModeFIFO:     {4, 2, 0},
		conf.ModeFair:     {2, 2, 2},
		conf.ModeDeadline: {0, 2, 4},
	} {
		t.Run(string(mode), func(t *testing.T) {
			f := newFixture(t, newPolicy(map[string]conf.Pool{"g.a": {Mode: mode}}))
			f.addNode("n1", 6)
			for _, deadline := range []int64{300, 200, 100} {
				f.addRequests(f.startSessionWithInfo(sessions.Info{Pool: "g.a", Deadline: deadline}), 4, newSlotConstraints(1))
			}
			f.runScheduler()
			require.Equal(t, expected, countGrants(f.sessionTable.ListBySerial()...))
		})
	}
}

func TestPoolSettingsDetermineAllocationAndShare(t *testing.T) {
	for name, test := range map[string]struct {
		a, b     conf.Pool
		expected []int
	}{
		"equal":                 {expected: []int{6, 6}},
		"weight":                {b: conf.Pool{Weight: 3}, expected: []int{3, 9}},
		"priority":              {b: conf.Pool{Priority: 1}, expected: []int{0, 12}},
		"minimum":               {b: conf.Pool{Min: newSlotQuota(10)}, expected: []int{2, 10}},
		"minimum over priority": {a: conf.Pool{Priority: 1}, b: conf.Pool{Min: newSlotQuota(4)}, expected: []int{8, 4}},
		"maximum":               {a: conf.Pool{Max: newSlotQuota(2)}, expected: []int{2, 10}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, newPolicy(map[string]conf.Pool{"g.a": test.a, "g.b": test.b}))
			f.addNode("n1", 12)
			a, b := f.startSession("g.a"), f.startSession("g.b")
			f.addRequests(a, 20, newSlotConstraints(1))
			f.submitRequests(b, 20, newSlotConstraints(1))
			require.Equal(t, test.expected, countGrants(a, b))
			f.scheduler.ComputeShares()
			require.InDelta(t, test.expected[0], f.getPoolStats("g.a").Share, tolerance)
			require.InDelta(t, test.expected[1], f.getPoolStats("g.b").Share, tolerance)
		})
	}
}

func TestUpdateSessionAppliesNewPriority(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	first, second := f.startSession("g.a"), f.startSession("g.a")
	f.submitRequests(first, 1, newSlotConstraints(1))
	f.addRequests(second, 1, newSlotConstraints(1))
	second.Priority = model.PriorityHigh
	f.scheduler.UpdateSession(second)
	f.addNode("n1", 1)
	f.runScheduler()
	require.Equal(t, []int{0, 1}, countGrants(first, second))
}

func TestRequestsAreGrantedByPriorityThenAge(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	f.addNode("n1", 4)
	session, highPriority := f.startSession("g.a"), newSlotConstraints(1)
	highPriority.Priority = 1
	lowRequests := f.addRequests(session, 2, newSlotConstraints(1))
	highRequests := f.submitRequests(session, 2, highPriority)
	require.True(t, slices.Equal(slices.Concat(highRequests, lowRequests), f.grants))
}

// The dominant shares are equal at 3 and 2 grants: 12,000 of 18,000 MiB, and 6 of 9 CPUs.
func TestContainersAreSharedByDominantResource(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	f.addNodeWithSpec("n1", nodes.Spec{CPUs: 9, MemoryMB: 18_000}, model.TypeContainer)
	memoryBound, cpuBound := f.startSession("g.a"), f.startSession("g.b")
	f.addRequests(memoryBound, 9, sessions.Constraints{Type: model.TypeContainer, Size: model.Resources{CPUs: 1, MemoryMB: 4000}})
	f.submitRequests(cpuBound, 9, sessions.Constraints{Type: model.TypeContainer, Size: model.Resources{CPUs: 3, MemoryMB: 1000}})
	require.Equal(t, []int{3, 2}, countGrants(memoryBound, cpuBound))
}

func TestResourceTypesShareNodeMemory(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	f.addNodeWithSpec("n1", nodes.Spec{CPUs: 4, MemoryMB: 1000}, model.TypeMap, model.TypeReduce)
	session, size := f.startSession("g.a"), model.Resources{CPUs: 1, MemoryMB: 600}
	mapRequest := f.submitRequests(session, 1, sessions.Constraints{Type: model.TypeMap, Size: size})[0]
	reduceRequest := f.submitRequests(session, 1, sessions.Constraints{Type: model.TypeReduce, Size: size})[0]
	require.Equal(t, sessions.RequestPending, reduceRequest.State)
	f.releaseRequests(mapRequest)
	require.Equal(t, sessions.RequestGranted, reduceRequest.State)
}

func TestRunStopsAfterMaxSteps(t *testing.T) {
	f := newFixture(t, newPolicy(nil))
	f.addNode("n1", 2*maxStepsPerRun)
	f.addRequests(f.startSession("g.a"), maxStepsPerRun+1, newSlotConstraints(1))
	require.True(t, f.scheduler.Run(f.now))
	require.Equal(t, maxStepsPerRun, len(f.grants))
	require.False(t, f.scheduler.Run(f.now))
	require.Equal(t, maxStepsPerRun+1, len(f.grants))
}

func TestComparePathsSortsDepthFirst(t *testing.T) {
	paths := []string{"g-x", "g.b", "g.a.x", "g", "g.a"}
	slices.SortFunc(paths, ComparePaths)
	require.Equal(t, []string{"g", "g.a", "g.a.x", "g.b", "g-x"}, paths)
}
