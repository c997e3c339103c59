package indexheap

import (
	"cmp"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

type testItem struct{ key, id, index int }

func (a *testItem) Precedes(b *testItem) bool { return cmp.Or(a.key-b.key, a.id-b.id) < 0 }
func (a *testItem) HeapIndex() *int           { return &a.index }

func TestUpdateMaintainsOrderAndIndexes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var heap Heap[*testItem]
	items := make([]testItem, 40)
	for i := range items {
		items[i] = testItem{id: i, index: NotInHeap}
	}
	members := map[*testItem]bool{}
	for range 2000 {
		item, isMember := &items[random.IntN(len(items))], random.IntN(3) > 0
		item.key, members[item] = random.IntN(20), true
		heap.Update(item, isMember)
		if !isMember {
			delete(members, item)
			require.Equal(t, NotInHeap, item.index)
		}
		require.Len(t, heap, len(members))
		for i, item := range heap {
			require.True(t, members[item] && item.index == i, "item %+v is at index %d", item, i)
			require.False(t, item.Precedes(heap[(i-1)/2]), "item %+v precedes its parent", item)
		}
		if len(heap) > 0 {
			require.Same(t, heap[0], Sorted(heap)[0])
		}
	}
}
