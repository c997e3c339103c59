package scheduler

import (
	"hash/crc32"
	"math"

	"corona/model"
)

// resourceSummary stores the per-field maximum over the nodes in a subtree.
type resourceSummary struct {
	cpus              int32 // -1 if no node is schedulable
	usableMemoryMB    int32 // among nodes with an available CPU
	memoryMB          int32
	negatedGrantCount int32  // negated minimum GrantCount among nodes with an available CPU
	tags              uint32 // Bloom filter of the labels and available named resources
}

var emptySummary = resourceSummary{cpus: -1, negatedGrantCount: math.MinInt32}

func (s *resourceSummary) canPossiblyFit(size *model.Resources, tags uint32) bool {
	return int64(s.cpus) >= size.CPUs && int64(s.usableMemoryMB) >= size.MemoryMB && s.tags&tags == tags
}

func hashTag(name string) uint32 { return 1 << (crc32.ChecksumIEEE([]byte(name)) % 32) }

func hashLabels(labels []string) (tags uint32) {
	for _, label := range labels {
		tags |= hashTag(label)
	}
	return tags
}

func hashNamedResources(counts []model.NamedResource) (tags uint32) {
	for _, count := range counts {
		if count.Amount > 0 {
			tags |= hashTag(count.Name)
		}
	}
	return tags
}

// nodeTree is a segment tree that finds an available node in logarithmic time. summaries[1] is the root, and the second
// half of summaries stores the leaves. Updates are applied lazily on search, so followers never apply them.
type nodeTree struct {
	// In a full cluster most racks have at most one usable node, which these fields locate without reading summaries.
	usableCount   int32
	usableLeafSum int32 // sum of the leaf indexes of the usable nodes

	isStale     []bool  // by leaf
	staleLeaves []int32 // leaves whose summary must be recomputed
	entries     []*nodeEntry
	summaries   []resourceSummary
	freeLeaves  []int32 // leaves of removed nodes
}

// markStale records that the node at leaf changed. usableDelta is 1 if it became usable, -1 if unusable, and otherwise 0.
func (t *nodeTree) markStale(leaf, usableDelta int32) {
	t.usableCount, t.usableLeafSum = t.usableCount+usableDelta, t.usableLeafSum+usableDelta*leaf
	if !t.isStale[leaf] {
		t.isStale[leaf], t.staleLeaves = true, append(t.staleLeaves, leaf)
	}
}

func (t *nodeTree) refreshRoot() *resourceSummary {
	if len(t.summaries) == 0 {
		return &emptySummary
	}
	for _, leaf := range t.staleLeaves {
		t.isStale[leaf] = false
		t.setLeaf(int(leaf), t.entries[leaf].computeSummary())
	}
	t.staleLeaves = t.staleLeaves[:0]
	return &t.summaries[1]
}

// addNode returns the leaf index of entry. Searches skip the leaf until markStale is called.
func (t *nodeTree) addNode(entry *nodeEntry) int32 {
	if last := len(t.freeLeaves) - 1; last >= 0 {
		leaf := t.freeLeaves[last]
		t.freeLeaves, t.entries[leaf] = t.freeLeaves[:last], entry
		return leaf
	}
	if width := len(t.summaries) / 2; len(t.entries) == width {
		existing := t.summaries[width:]
		t.summaries = make([]resourceSummary, max(2, 4*width))
		for i := range t.summaries {
			t.summaries[i] = emptySummary
		}
		for leaf, value := range existing {
			t.setLeaf(leaf, value)
		}
	}
	t.entries, t.isStale = append(t.entries, entry), append(t.isStale, false)
	return int32(len(t.entries) - 1)
}

// removeNode frees leaf. The caller must first clear the node's isSchedulable and call markStale.
func (t *nodeTree) removeNode(leaf int32) {
	t.entries[leaf] = nil
	if t.freeLeaves = append(t.freeLeaves, leaf); len(t.freeLeaves) == len(t.entries) {
		*t = nodeTree{} // rack IDs are reused, and each tree would otherwise retain its peak capacity
	}
}

func (t *nodeTree) setLeaf(leaf int, value resourceSummary) {
	// Use scalars, because the compiler does not keep a five-field struct in registers.
	cpus, usableMemoryMB, memoryMB, negatedGrants, tags := value.cpus, value.usableMemoryMB, value.memoryMB, value.negatedGrantCount, value.tags
	for i := len(t.summaries)/2 + leaf; i > 0; i /= 2 {
		b, sibling := &t.summaries[i], &t.summaries[i^1]
		if b.cpus == cpus && b.negatedGrantCount == negatedGrants && b.usableMemoryMB == usableMemoryMB && b.memoryMB == memoryMB && b.tags == tags {
			return
		}
		b.cpus, b.usableMemoryMB, b.memoryMB, b.negatedGrantCount, b.tags = cpus, usableMemoryMB, memoryMB, negatedGrants, tags
		cpus, usableMemoryMB, memoryMB = max(cpus, sibling.cpus), max(usableMemoryMB, sibling.usableMemoryMB), max(memoryMB, sibling.memoryMB)
		negatedGrants, tags = max(negatedGrants, sibling.negatedGrantCount), tags|sibling.tags
	}
}

// findNode returns a node that fits c, preferring nodes with fewer grants, or nil.
func (t *nodeTree) findNode(c *requestClass) *nodeEntry {
	switch {
	case t.usableCount == 1 && c.canFit(t.entries[t.usableLeafSum]):
		return t.entries[t.usableLeafSum]
	case t.usableCount > 1 && t.refreshRoot().canPossiblyFit(&c.shape.Size, c.tags):
		return t.searchSubtree(1, c)
	}
	return nil
}

func (t *nodeTree) searchSubtree(i int, c *requestClass) *nodeEntry {
	if !t.summaries[i].canPossiblyFit(&c.shape.Size, c.tags) {
		return nil
	}
	if leaf := i - len(t.summaries)/2; leaf >= 0 {
		if c.canFit(t.entries[leaf]) {
			return t.entries[leaf]
		}
		return nil
	}
	first := 2 * i
	if t.summaries[first+1].negatedGrantCount > t.summaries[first].negatedGrantCount {
		first++
	}
	if entry := t.searchSubtree(first, c); entry != nil {
		return entry
	}
	return t.searchSubtree(first^1, c)
}

// visitCandidates visits the nodes whose shortfall for c may be below *bestShortfall, which visit may lower.
func (t *nodeTree) visitCandidates(c *requestClass, bestShortfall *float64, visit func(*nodeEntry)) {
	labels := hashLabels(c.shape.Labels)
	size := model.Resources{CPUs: c.shape.Size.CPUs, MemoryMB: c.shape.Size.MemoryMB}
	computeLowerBound := func(i int) float64 {
		if b := &t.summaries[i]; b.cpus >= 0 && b.tags&labels == labels {
			return computeShortfall(&size, model.Resources{CPUs: int64(b.cpus), MemoryMB: int64(b.memoryMB)})
		}
		return math.Inf(1)
	}
	var visitSubtree func(i int)
	visitSubtree = func(i int) {
		if i >= len(t.summaries) || computeLowerBound(i) >= *bestShortfall {
			return
		}
		if leaf := i - len(t.summaries)/2; leaf >= 0 {
			visit(t.entries[leaf])
			return
		}
		first := 2 * i
		if computeLowerBound(first+1) < computeLowerBound(first) {
			first++
		}
		visitSubtree(first)
		visitSubtree(first ^ 1)
	}
	if t.refreshRoot().cpus >= 0 {
		visitSubtree(1)
	}
}

// computeShortfall returns the largest fraction of any resource in size that available lacks.
func computeShortfall(size *model.Resources, available model.Resources) (maxFraction float64) {
	includeResource := func(required, availableAmount int64) {
		if required > 0 {
			maxFraction = max(maxFraction, float64(required-max(availableAmount, 0))/float64(required))
		}
	}
	includeResource(size.CPUs, available.CPUs)
	includeResource(size.MemoryMB, available.MemoryMB)
	for _, count := range size.Named {
		includeResource(count.Amount, available.GetNamedAmount(count.Name))
	}
	return maxFraction
}
