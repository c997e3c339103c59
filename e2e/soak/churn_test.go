//go:build linux

package soak

import (
	"context"
	"net/http"
	"strings"
	"syscall"

	"corona/client"
	"corona/gen-go/agents"
	"corona/gen-go/api"
	"corona/gen-go/common"
	"corona/internal/auth"
	"corona/internal/testutil"
	"corona/internal/thriftcodec/codectest"
	"corona/model"
)

// Each round terminates its temporary sessions in one of these modes.
const (
	modeFinished = iota
	modeAbandoned
	modeKilled
	modeCount
)

// runRound exercises every API once, as a new user and with unique names. If reload is true, it also reloads the configuration.
func (c *cluster) runRound(reload bool) {
	ctx, cancel := context.WithTimeout(c.T.Context(), testutil.DefaultTimeout)
	defer cancel()
	c.roundCount++
	issued, err := c.Admin.Tokens().CreateToken(ctx, c.generateName(), auth.RoleUser.String())
	c.requireNoErrors(err)
	user, err := client.Connect(client.Options{Addrs: c.Admin.Options().Addrs, Token: issued.Token})
	c.requireNoErrors(err)
	defer user.Close()

	tracker := c.addTrackers(ctx)
	c.usePersistentSession(ctx, tracker)
	c.runTemporarySession(ctx, tracker)
	c.usePersistentMaster(ctx)
	c.runTemporaryMaster(ctx, user)
	c.runApplication(ctx, user)
	c.runJobWithUpload(ctx, user)
	_, err = c.Admin.ScaleJob(ctx, c.serviceJobID, "", c.roundCount%2)
	c.requireNoErrors(err, c.Admin.Tokens().RevokeToken(ctx, auth.HashToken(issued.Token).ID()))
	c.readPages(tracker)
	if reload {
		c.requireNoErrors(c.writeConfig())
		c.Manager.Signal(syscall.SIGHUP)
	}
}

// addTrackers registers 8 trackers that send no further heartbeat, blacklists the first, and returns the second.
func (c *cluster) addTrackers(ctx context.Context) client.TrackerNode {
	tracker := client.NewTracker(c.makeCoronaPort(client.Dialect(c.roundCount % 2)))
	defer tracker.Close()
	nodes := generateSlice(8, func() client.TrackerNode {
		node := client.TrackerNode{Name: c.generateLongName(), Host: c.generateHost(), CPUs: 4, MemoryMB: 1024, Types: []string{model.TypeMap, model.TypeReduce}, AppInfo: c.generateLongName()}
		_, err := tracker.SendHeartbeat(ctx, &node)
		c.requireNoErrors(err)
		return node
	})
	report := func(node string) codectest.Struct {
		return codectest.Struct{1: node, 2: 9, 3: 0, 4: 0, 5: 9, 6: 0, 7: 0, 8: 9}
	}
	c.coronaConn.MustCall("nodeFeedback", c.session.Handle(), codectest.List{0}, codectest.List{report(nodes[0].Name), report(c.generateLongName())})
	return nodes[1]
}

// makeSlotRequests returns 8 unsatisfiable requests, and one request that prefers node and is granted.
func (c *cluster) makeSlotRequests(node client.TrackerNode) []client.SlotRequest {
	return append(generateSlice(8, func() client.SlotRequest {
		return client.SlotRequest{Slots: 100, MemoryMB: int32(c.nameCount), Hosts: generateSlice(10, c.generateHost), ExcludeHosts: []string{c.generateLongName()}}
	}), client.SlotRequest{Hosts: []string{node.Host, c.generateHost()}})
}

func (c *cluster) waitForSessionGrant(ctx context.Context, session *client.Session, node client.TrackerNode) []int32 {
	ids, err := session.Request(ctx, c.makeSlotRequests(node)...)
	c.requireNoErrors(err)
	for event := (client.SessionEvent{}); len(event.Granted) == 0; {
		event, err = session.Next(ctx)
		c.requireNoErrors(err)
	}
	return ids
}

// usePersistentSession acquires one grant and holds it until node expires.
func (c *cluster) usePersistentSession(ctx context.Context, node client.TrackerNode) {
	ids := c.waitForSessionGrant(ctx, c.session, node)
	c.requireNoErrors(c.session.Release(ctx, ids[:len(ids)-1]...), c.session.Update(ctx, func(o *client.SessionOptions) { o.Name = c.generateLongName() }))
}

func (c *cluster) runTemporarySession(ctx context.Context, node client.TrackerNode) {
	session, err := client.StartSession(ctx, client.SessionOptions{
		CoronaPort: c.makeCoronaPort(client.Dialect(c.roundCount % 2)), Listen: c.callbackAddr, Name: c.generateLongName(), User: c.generateLongName(), Pool: c.makePoolPath(c.generateLongName()),
	})
	c.requireNoErrors(err)
	defer session.Close()
	c.waitForSessionGrant(ctx, session, node)
	c.getPage("/sessions/" + session.Handle())
	switch c.roundCount % modeCount {
	case modeFinished:
		c.requireNoErrors(session.End(ctx, model.SessionSuccessful))
	case modeKilled:
		c.coronaConn.MustCall("killSession", session.Handle())
	case modeAbandoned:
	}
}

// makePoolPath alternates between the group "shared", which has per-user limits, and a new group.
func (c *cluster) makePoolPath(name string) string {
	if c.roundCount%4 < 2 {
		return "shared." + name
	}
	return c.generateName() + "." + name
}

// registerFakeAgent registers an agent that runs no containers. name is also its label and a named resource.
func (c *cluster) registerFakeAgent(ctx context.Context, name string, cpus int64) *agents.Agent {
	identity := &agents.Agent{Name: name, Instance: c.generateName()}
	_, err := agents.NewAgentsClient(c.Admin.NewThriftClient(agents.AGENTS_PATH)).Join(ctx, &agents.Offer{
		Agent: identity, Host: c.generateHost(), Folder: c.generateName(), Labels: []string{name}, FirstPort: 20000, LastPort: 20010,
		Capacity: &common.Resources{Cpus: cpus, MemoryMB: 1024, Named: map[string]int64{name: 1}},
	}, 0)
	c.requireNoErrors(err)
	return identity
}

// makeAsks returns one ask that is granted on a node with label, and one unsatisfiable gang ask.
func (c *cluster) makeAsks(firstID int32, label string) []*api.Ask {
	unsatisfiable := &common.Resources{Cpus: 100, Named: map[string]int64{c.generateLongName(): 1}}
	return []*api.Ask{
		{ID: firstID, Count: 1, Labels: []string{label}, Hosts: generateSlice(4, c.generateHost), Racks: generateSlice(4, c.generateLongName)},
		{ID: firstID + 1, Count: 2, Size: unsatisfiable, Gang: c.generateLongName(), Hosts: generateSlice(4, c.generateHost), Racks: generateSlice(4, c.generateLongName)},
	}
}

func (c *cluster) waitForMasterGrant(ctx context.Context, master *client.Master, asks []*api.Ask) int32 {
	for changes := (client.Changes{Asks: asks}); ; changes = (client.Changes{}) {
		message, err := master.Allocate(ctx, changes)
		c.requireNoErrors(err)
		if len(message.Grants) > 0 {
			return message.Grants[0].ID
		}
	}
}

// usePersistentMaster starts a container on a fake agent, which later expires with the container.
func (c *cluster) usePersistentMaster(ctx context.Context) {
	asks := c.makeAsks(int32(2*c.roundCount), c.registerFakeAgent(ctx, c.generateName(), 1).Name)
	_, err := c.master.Start(ctx, c.waitForMasterGrant(ctx, c.master, asks), c.generateName(), &common.LaunchSpec{Argv: []string{c.generateLongName()}, Ports: []string{"http"}})
	c.requireNoErrors(err, c.master.Send(ctx, client.Changes{Cancels: []int32{asks[1].ID}}))
}

func (c *cluster) runTemporaryMaster(ctx context.Context, user *client.Conn) {
	master, err := user.Register(ctx, &api.SessionSpec{Name: c.generateName(), Pool: c.makePoolPath(c.generateName())})
	c.requireNoErrors(err)
	defer master.Close()
	label := realLabel
	if c.roundCount%modeCount == modeAbandoned { // an abandoned container would occupy a CPU of the real agent until the session expires
		label = c.registerFakeAgent(ctx, c.generateName(), 1).Name
	}
	_, err = master.Start(ctx, c.waitForMasterGrant(ctx, master, c.makeAsks(1, label)), "", makeLaunchSpec("sleep", "60"))
	c.requireNoErrors(err)
	switch c.roundCount % modeCount {
	case modeFinished:
		c.requireNoErrors(master.Finish(ctx, nil))
	case modeKilled:
		c.requireNoErrors(user.Containers().KillApplication(ctx, master.Session))
	}
}

// runApplication runs an application to completion without reading its output.
func (c *cluster) runApplication(ctx context.Context, user *client.Conn) {
	id, err := user.Containers().SubmitApplication(ctx, &api.ApplicationSpec{Name: c.generateName(), Master: makeLaunchSpec("echo", c.generateLongName()), Labels: []string{realLabel}})
	c.requireNoErrors(err)
	report, err := user.FollowApplication(ctx, id, nil)
	c.requireNoErrors(err)
	if report.State != api.ApplicationState_SUCCEEDED {
		c.T.Fatalf("the application ended as %v", report)
	}
}

func (c *cluster) runJobWithUpload(ctx context.Context, user *client.Conn) {
	c.reserveUploadCapacity()
	content := c.generateName()
	digest, err := user.UploadFrom(ctx, strings.NewReader(content), int64(len(content)))
	c.requireNoErrors(err)
	container := model.ContainerSpec{Argv: []string{"cat", "in"}, Files: []model.InputFile{{Path: "in", SHA256: digest}}, Outputs: []string{"in"}}
	if output := c.runJob(user, container, 2); output != content+content {
		c.T.Fatalf("two tasks printed %q for the file %q", output, content)
	}
}

func (c *cluster) readPages(node client.TrackerNode) {
	pages := []string{"/", "/pools", "/sessions", "/nodes", "/jobs", "/metrics", "/api/v1/status", "/nodes/" + node.Name}
	c.getPage(pages[c.roundCount%len(pages)] + "?q=" + c.generateLongName())
	c.getPage("/" + c.generateLongName())
	http.DefaultClient.CloseIdleConnections()
}
