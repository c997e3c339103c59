package agents

import (
	"cmp"
	"slices"

	"corona/clustermanager/state/record"
	"corona/model"
)

// agentSection is the snapshot section of the shared specs, followed by one entry per agent.
type agentSection struct {
	*record.IncrementalSection[*agentEntry]
	table *AgentTable
	specs []*sharedSpec // of the containers encoded so far, with duplicates
}

func (t *AgentTable) CaptureAgents() record.Section {
	section := &agentSection{table: t}
	section.IncrementalSection = record.NewIncrementalSection(slices.Collect(t.iterateAgents), section.encodeAgent)
	return section
}

func (s *agentSection) encodeAgent(agent *agentEntry) []byte {
	var encoder record.Codec
	encoder.WriteRecord(s.table, &agentRegistered{agent.node, agent.AgentRegistration, agent.lastSerial})
	for _, alloc := range ListValuesByKey(agent.allocations) {
		encoder.WriteRecord(s.table, &allocationSet{agent, alloc.allocationFields, alloc.grant != nil})
		for _, container := range alloc.containers {
			encoder.WriteRecord(s.table, &containerAdded{agent: agent, allocationSerial: alloc.serial, containerFields: container.containerFields})
			s.specs = append(s.specs, container.spec)
		}
	}
	return encoder.Bytes
}

// ListEntries may run on any goroutine, because specs are immutable.
func (s *agentSection) ListEntries() [][]byte {
	var w record.EntryWriter
	slices.SortFunc(s.specs, func(a, b *sharedSpec) int { return cmp.Compare(a.id, b.id) })
	s.specs = slices.Compact(s.specs)
	for _, shared := range s.specs {
		w.AddRecord(s.table, &specRestored{shared.id, shared.ContainerSpec})
	}
	return append(w.ListEntries(), s.IncrementalSection.ListEntries()...)
}

// specRestored occurs only in snapshots, before the containers that reference id.
type specRestored struct {
	id   int64
	spec *model.ContainerSpec
}

func (*specRestored) Kind() record.Kind     { return record.KindSpecRestored }
func (r *specRestored) Apply(t *AgentTable) { t.addSpec(r.id, r.spec) }

func (r *specRestored) CodeFields(c *record.Codec, _ *AgentTable) {
	c.CodeInt(&r.id)
	codeSpec(c, &r.spec)
}
