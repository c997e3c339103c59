package scheduler

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNodeTreeFreesSlicesWhenEmpty(t *testing.T) {
	var tree nodeTree
	for range 100 {
		tree.markStale(tree.addNode(&nodeEntry{}), 0)
	}
	for leaf := range int32(100) {
		tree.removeNode(leaf)
	}
	require.Zero(t, cap(tree.summaries)+cap(tree.entries)+cap(tree.freeLeaves)+cap(tree.staleLeaves)+cap(tree.isStale))
}
