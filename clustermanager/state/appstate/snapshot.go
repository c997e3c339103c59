package appstate

import (
	"maps"

	"corona/clustermanager/applications"
	"corona/clustermanager/state/agents"
	"corona/clustermanager/state/record"
	"corona/model"
	"corona/sessions"
)

func (t *ApplicationTable) CaptureApplications() record.WriteFunc {
	// The slices are append-only, so only the map needs a copy.
	restored := &applicationTableRestored{t.endedReports, t.nodeLog}
	restored.NodeLog.SchedulableNodes = maps.Clone(t.nodeLog.SchedulableNodes)
	return func(w *record.EntryWriter) { w.AddRecord(t, restored) }
}

// applicationTableRestored occurs only in snapshots.
type applicationTableRestored struct {
	Reports []applications.Report `json:"reports,omitempty"`
	NodeLog applications.NodeLog  `json:"node_log"`
}

func (*applicationTableRestored) Kind() record.Kind                                 { return record.KindApplicationTableRestored }
func (r *applicationTableRestored) CodeFields(c *record.Codec, _ *ApplicationTable) { c.CodeJSON(r) }
func (r *applicationTableRestored) Apply(t *ApplicationTable) {
	t.endedReports, t.nodeLog = r.Reports, r.NodeLog
}

// WriteMasterSession appends the container API state of session, if it has any, to its snapshot entry.
func (t *ApplicationTable) WriteMasterSession(c *record.Codec, session *sessions.Session) {
	master := t.findMaster(session)
	if master.MasterSession == nil {
		return
	}
	header, liveContainers := *master.MasterSession, agents.ListValuesByKey(master.LiveContainers)
	header.OpenAsks, header.LiveContainers, header.UnreadEvents.Grants, header.LastResponse.Grants = nil, map[int32]applications.Container{}, nil, nil
	c.WriteRecord(t, &masterSessionAdded{masterRef{&header, session}})
	c.WriteRecord(t, &masterListsRestored{master, master.OpenAsks, liveContainers, master.UnreadEvents.Grants, master.LastResponse.Grants})
}

// masterListsRestored occurs only in snapshots. It holds the lists that can be too long to encode quickly as JSON.
type masterListsRestored struct {
	masterRef
	openAsks                         []applications.OpenAsk
	liveContainers                   []applications.Container
	unreadGrants, lastResponseGrants []applications.Grant
}

func (*masterListsRestored) Kind() record.Kind { return record.KindMasterListsRestored }

func (r *masterListsRestored) CodeFields(c *record.Codec, t *ApplicationTable) {
	r.masterRef.CodeFields(c, t)
	c.CodeList(&r.openAsks, func(c *record.Codec, ask *applications.OpenAsk) {
		for _, field := range [...]*int32{&ask.ID, &ask.FirstRequestID, &ask.Count, &ask.RemainingCount} {
			c.CodeInt(field)
		}
	})
	c.CodeList(&r.liveContainers, func(c *record.Codec, container *applications.Container) {
		c.CodeString(&container.ID.Name)
		c.CodeInt(&container.Grant)
		c.CodeString(&container.Node)
		c.CodeString(&container.Host)
		c.CodeInts(&container.Ports)
		c.CodeInt(&container.State)
	})
	c.CodeList(&r.unreadGrants, codeGrant)
	c.CodeList(&r.lastResponseGrants, codeGrant)
}

func codeGrant(c *record.Codec, grant *applications.Grant) {
	if c.Decoding {
		grant.Node = &model.NodeIdentity{}
	}
	c.CodeInt(&grant.ID)
	c.CodeInt(&grant.Ask)
	c.CodeNodeIdentity(grant.Node)
	c.CodeString(&grant.Rack)
	c.CodeResources(&grant.Size)
}

func (r *masterListsRestored) Apply(*ApplicationTable) {
	r.OpenAsks, r.UnreadEvents.Grants, r.LastResponse.Grants = r.openAsks, r.unreadGrants, r.lastResponseGrants
	r.LiveContainers = make(map[int32]applications.Container, len(r.liveContainers))
	for _, container := range r.liveContainers {
		container.ID.Session = r.session.Handle
		r.LiveContainers[container.Grant] = container
	}
}
