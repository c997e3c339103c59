package agents

import (
	"maps"
	"slices"

	"corona/clustermanager/state/record"
	"corona/internal/auth"
	"corona/model"
)

// At maxOutputSessions or maxOutputLocations, the index evicts the ended session that it added first.
const (
	maxOutputSessions  = 20_000
	maxOutputLocations = 1_000_000
	maxIndexIDBytes    = 64
)

// outputLocationIndex maps each session to the nodes that store its output, so ended containers need no state.
type outputLocationIndex struct {
	byHandle      map[string]*sessionOutput
	handles       []string // in insertion order
	locationCount int      // over all sessions

	// Versions are leader-only, and distinct from those of any other leader.
	firstVersion, lastVersion int64
}

type sessionOutput struct {
	user     string
	versions map[string]int64  // by node name; 0 until the node reports output to this leader
	indexIDs map[string]string // by node name: the first output index that the node reported
}

func (o *sessionOutput) hasNode(name string) bool {
	_, found := o.versions[name]
	return found
}

// ResetOutputVersions derives a new leader's range of OutputLocation.Version from t.Now.
func (t *AgentTable) ResetOutputVersions() {
	t.output.firstVersion, t.output.lastVersion = t.Now<<20, t.Now<<20
}

// recordOutputLocation accepts a new location only while the agent has a container of the session handle.
func (t *AgentTable) recordOutputLocation(handle string, agent *agentEntry, indexID string) {
	index := &t.output
	if output := index.byHandle[handle]; output == nil || !output.hasNode(agent.Name) {
		user, found := agent.findSessionUser(handle)
		if !found {
			return
		}
		added := &outputLocationsAdded{handle: handle, user: user, nodeNames: []string{agent.Name}}
		if output == nil && len(index.handles) >= maxOutputSessions || index.locationCount >= maxOutputLocations {
			if i := slices.IndexFunc(index.handles, func(other string) bool { return other != handle && t.Sessions.Find(other) == nil }); i >= 0 {
				added.evictedHandle = index.handles[i]
			}
		}
		t.AppendAndApply(t, added)
		if indexID != "" && len(indexID) <= maxIndexIDBytes && t.GetRecordVersion() >= 2 {
			t.AppendAndApply(t, &outputIndexIDSet{handle, agent.Name, indexID})
		}
	}
	index.lastVersion++
	index.byHandle[handle].versions[agent.Name] = index.lastVersion
}

func (a *agentEntry) findSessionUser(handle string) (user string, found bool) {
	for _, alloc := range a.allocations {
		if alloc.sessionHandle == handle && len(alloc.containers) > 0 {
			return alloc.containers[0].spec.User, true
		}
	}
	return "", false
}

// OutputLocation is a node that stores part of a session's output.
type OutputLocation struct {
	NodeName string
	Version  int64  // changes whenever the node has new output
	Instance string // empty if the agent is not registered
	IndexID  string // empty if unknown
}

// ListOutputLocations authorizes principal, and returns the locations of the session handle sorted by node name.
func (t *AgentTable) ListOutputLocations(handle string, principal auth.Principal) ([]OutputLocation, error) {
	output := t.output.byHandle[handle]
	if output == nil {
		output = &sessionOutput{}
		if user, expired, found := t.JobHooks.FindOutputOwner(handle); expired {
			return nil, model.ErrOutputExpired
		} else if found {
			output.user = user
		} else if live := t.Sessions.Find(handle); live != nil {
			output.user = live.User
		} else if ended := t.Sessions.History.Find(handle); ended != nil {
			output.user = ended.User
		} else {
			return nil, model.ErrOutputExpired
		}
	}
	if err := auth.Authorize(principal, auth.ActionReadOutput, auth.Owner{Object: "session " + handle, User: output.user, Session: handle}); err != nil {
		return nil, err
	}
	var locations []OutputLocation
	for _, name := range slices.Sorted(maps.Keys(output.versions)) {
		location := OutputLocation{NodeName: name, Version: max(output.versions[name], t.output.firstVersion), IndexID: output.indexIDs[name]}
		if agent := t.agents[t.Nodes.Find(name)]; agent != nil {
			location.Instance = agent.Instance
		}
		locations = append(locations, location)
	}
	return locations, nil
}

func (t *AgentTable) CaptureOutputLocations() record.WriteFunc {
	records := make([]outputLocationsAdded, len(t.output.handles))
	indexIDs := make([]map[string]string, len(records))
	for i, handle := range t.output.handles {
		output := t.output.byHandle[handle]
		nodeNames := slices.AppendSeq(make([]string, 0, len(output.versions)), maps.Keys(output.versions))
		records[i], indexIDs[i] = outputLocationsAdded{handle: handle, user: output.user, nodeNames: nodeNames}, maps.Clone(output.indexIDs)
	}
	return func(w *record.EntryWriter) {
		for i := range records {
			slices.Sort(records[i].nodeNames)
			w.AddRecord(t, &records[i])
			for _, name := range records[i].nodeNames {
				if id := indexIDs[i][name]; id != "" {
					w.AddRecord(t, &outputIndexIDSet{records[i].handle, name, id})
				}
			}
		}
	}
}

type outputLocationsAdded struct {
	handle, user  string
	nodeNames     []string
	evictedHandle string // empty if nothing is evicted
}

func (*outputLocationsAdded) Kind() record.Kind { return record.KindOutputLocationsAdded }

func (r *outputLocationsAdded) CodeFields(c *record.Codec, _ *AgentTable) {
	c.CodeString(&r.handle)
	c.CodeString(&r.user)
	c.CodeStrings(&r.nodeNames)
	c.CodeString(&r.evictedHandle)
}

func (r *outputLocationsAdded) Apply(t *AgentTable) {
	index := &t.output
	if evicted := index.byHandle[r.evictedHandle]; evicted != nil {
		i := slices.Index(index.handles, r.evictedHandle)
		index.handles = slices.Delete(index.handles, i, i+1)
		index.locationCount -= len(evicted.versions)
		delete(index.byHandle, r.evictedHandle)
		t.JobHooks.OnOutputExpired(r.evictedHandle)
	}
	if index.byHandle[r.handle] == nil {
		index.byHandle[r.handle] = &sessionOutput{r.user, map[string]int64{}, map[string]string{}}
		index.handles = append(index.handles, r.handle)
	}
	for _, name := range r.nodeNames {
		index.byHandle[r.handle].versions[name] = 0
	}
	index.locationCount += len(r.nodeNames)
}

// outputIndexIDSet lets a reader detect that a node deleted a session's output and then wrote more.
type outputIndexIDSet struct{ handle, nodeName, indexID string }

func (*outputIndexIDSet) Kind() record.Kind { return record.KindOutputIndexIDSet }
func (r *outputIndexIDSet) Apply(t *AgentTable) {
	t.output.byHandle[r.handle].indexIDs[r.nodeName] = r.indexID
}

func (r *outputIndexIDSet) CodeFields(c *record.Codec, t *AgentTable) {
	c.CodeString(&r.handle)
	c.CodeString(&r.nodeName)
	c.CodeString(&r.indexID)
	if c.Decoding && t.output.byHandle[r.handle] == nil {
		c.Failf("record references session %.100q, which has no output locations", r.handle)
	}
}
