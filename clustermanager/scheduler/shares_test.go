package scheduler

import (
	"testing"

	"github.com/stretchr/testify/require"

	"corona/conf"
)

// The cases are those of Corona's TestDistributeShare.
func TestDivideAmongSiblings(t *testing.T) {
	type row = [4]float64
	equalDemands, minimums := row{10, 10, 10, 10}, row{10, 20, 30, 40}
	for _, test := range []struct {
		mode                      conf.Mode
		total                     float64
		demand, minimum, priority row
		expected                  row
	}{
		{conf.ModeFIFO, 16, row{10, 5, 2, 1}, row{}, row{}, row{10, 5, 1, 0}},
		{conf.ModeFair, 16, equalDemands, row{}, row{}, row{1.6, 3.2, 4.8, 6.4}},
		{conf.ModeFair, 16, row{4, 5, 6, 7}, row{1, 2, 3, 4}, row{}, row{1.6, 3.2, 4.8, 6.4}},
		{conf.ModeFair, 16, row{1, 2, 10, 10}, row{}, row{}, row{1, 2, 5.571, 7.429}},
		{conf.ModeFair, 16, equalDemands, row{3, 7}, row{}, row{3, 7, 2.571, 3.429}},
		{conf.ModePriority, 30, row{5, 5, 5, 5}, minimums, row{3, 3, 2, 1}, minimums},
		{conf.ModePriority, 30, equalDemands, minimums, row{3, 3, 2, 1}, minimums},
		{conf.ModePriority, 250, row{15, 25, 35, 45}, minimums, row{3, 3, 2, 1}, row{15, 25, 35, 45}},
		{conf.ModePriority, 110, row{15, 25, 35, 45}, minimums, row{3, 2, 2, 1}, row{15, 22, 33, 40}},
		{conf.ModePriority, 16, equalDemands, row{}, row{0, 1, 3, 2}, row{0, 0, 10, 6}},
	} {
		parent := &queue{mode: test.mode}
		for i := range 4 {
			parent.addChild(&queue{weight: float64(i + 1), serial: uint64(i), demand: test.demand[i], minimum: test.minimum[i], priority: int(test.priority[i])})
		}
		divideAmongSiblings(test.total, test.mode, parent.children)
		for i, q := range parent.children {
			require.InDelta(t, test.expected[i], q.share, 0.001, "share of child %d in %+v", i, test)
		}
	}
}

// The cases are those of Corona's TestScheduleComparator.
func TestQueuePrecedes(t *testing.T) {
	for _, test := range []struct {
		a, b                   queue
		precedesHigherPriority bool
	}{
		{queue{load: 1, weight: 1}, queue{load: 2, weight: 1}, false},
		{queue{load: 1, weight: 2}, queue{load: 1, weight: 1}, false},
		{queue{load: 9, minimum: 10, weight: 1}, queue{weight: 100}, true},
		{queue{load: 1, minimum: 2, weight: 1}, queue{load: 2, minimum: 3, weight: 100}, true},
		{queue{serial: 1, name: "b"}, queue{serial: 2, name: "a"}, false},
		{queue{name: "a"}, queue{name: "b"}, false},
	} {
		a, b := &test.a, &test.b
		requireOrder := func(mode conf.Mode, expected bool) {
			a.parent = &queue{mode: mode}
			b.parent = a.parent
			require.Equal(t, expected, a.Precedes(b), "mode %s: %+v", mode, test)
			require.Equal(t, !expected, b.Precedes(a), "mode %s, reversed: %+v", mode, test)
		}
		requireOrder(conf.ModeFair, true)
		requireOrder(conf.ModePriority, true)
		b.priority = 1
		requireOrder(conf.ModeFair, false)
		requireOrder(conf.ModePriority, test.precedesHigherPriority)
	}
}
