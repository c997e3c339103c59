package jobs

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"corona/model"
	"corona/sessions"
)

type testingT interface {
	require.TestingT
	Helper()
	Fatalf(format string, args ...any)
}

// fakeCluster implements Cluster under the test's control. It fails the test if the driver violates the interface's
// contract.
type fakeCluster struct {
	t        testingT
	job      *Job
	follower *Job // receives only the changes, through JSON; nil in large tests
	now      time.Time
	capacity int

	pending         map[int32]*sessions.Constraints
	granted         map[int32]bool // false once revoked
	liveContainers  []model.LaunchRequest
	stoppedIDs      map[model.ContainerID]bool
	usedIDs         map[model.ContainerID]bool
	sessionCount    int
	isEnded         bool
	rejectsLaunches bool // makes StartContainer fail
}

func newGroupSpec(name string, count int, options ...func(*model.TaskGroupSpec)) model.TaskGroupSpec {
	group := model.TaskGroupSpec{Name: name, Count: count, Size: model.Resources{CPUs: 1}, Container: model.ContainerSpec{Argv: []string{"work"}}}
	for _, option := range options {
		option(&group)
	}
	return group
}

func asService(group *model.TaskGroupSpec) {
	group.Service, group.Restart, group.Retries = true, model.RestartAlways, model.UnlimitedRetries
}
func asGang(group *model.TaskGroupSpec) { group.Gang = true }

func withDependencies(names ...string) func(*model.TaskGroupSpec) {
	return func(group *model.TaskGroupSpec) { group.After = names }
}
func withPorts(names ...string) func(*model.TaskGroupSpec) {
	return func(group *model.TaskGroupSpec) { group.Container.Ports = names }
}
func withRetries(retryCount int) func(*model.TaskGroupSpec) {
	return func(group *model.TaskGroupSpec) { group.Retries = retryCount }
}

func newJobSpec(groups ...model.TaskGroupSpec) *model.JobSpec {
	return &model.JobSpec{Name: "test", Groups: groups}
}

func newFakeCluster(t testingT, capacity int, spec *model.JobSpec) *fakeCluster {
	t.Helper()
	require.NoError(t, spec.Validate())
	cluster := &fakeCluster{
		t: t, now: time.UnixMilli(1e12).UTC(), capacity: capacity, pending: map[int32]*sessions.Constraints{}, granted: map[int32]bool{},
		stoppedIDs: map[model.ContainerID]bool{}, usedIDs: map[model.ContainerID]bool{},
	}
	cluster.job = New(Submission{ID: 7, User: "ann", SubmittedAt: cluster.now, Spec: spec}, "s0", "default.ann")
	cluster.follower = cluster.restoreJob()
	cluster.runDriver(func(*Driver) {})
	return cluster
}

func cloneThroughJSON[T any](t testingT, value T) (copied T) {
	require.NoError(t, json.Unmarshal([]byte(toJSON(t, value)), &copied))
	return copied
}

func toJSON(t testingT, value any) string {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func (c *fakeCluster) restoreJob() *Job {
	return RestoreJob(cloneThroughJSON(c.t, c.job.Submission), cloneThroughJSON(c.t, c.job.Progress))
}

func (c *fakeCluster) runDriver(handleEvents func(*Driver)) {
	driver := c.job.NewDriver(c, c.now)
	handleEvents(driver)
	driver.Reconcile()
}

func (c *fakeCluster) RecordChange(change *Change) {
	if c.follower != nil {
		c.follower.ApplyChange(cloneThroughJSON(c.t, change))
	}
	c.job.ApplyChange(change)
}

func (c *fakeCluster) AddRequests(asks []sessions.Ask) error {
	for _, ask := range asks {
		if _, isGranted := c.granted[ask.ID]; isGranted || c.pending[ask.ID] != nil || c.isEnded {
			c.t.Fatalf("request %d is a duplicate, or follows EndSession", ask.ID)
		}
		c.pending[ask.ID] = ask.Constraints
	}
	return nil
}

func (c *fakeCluster) ReleaseRequest(request int32) {
	if len(c.listContainersOnGrant(request)) > 0 {
		c.t.Fatalf("grant %d was released while it had a container", request)
	}
	delete(c.pending, request)
	delete(c.granted, request)
}

func (c *fakeCluster) ResolvePlacement(grant int32, ports int) (Placement, bool) {
	placement := Placement{Node: fmt.Sprint("node", grant), Host: fmt.Sprint("h", grant)}
	for i := range ports {
		placement.Ports = append(placement.Ports, int32(9000+i))
	}
	return placement, c.granted[grant]
}

func (c *fakeCluster) StartContainer(launch model.LaunchRequest) error {
	if err := errors.Join(launch.Validate(), launch.Spec.Validate()); err != nil || c.usedIDs[launch.ID] || !c.granted[launch.GrantID] {
		c.t.Fatalf("invalid launch %+v: %v", launch, err)
	}
	if c.follower != nil {
		c.usedIDs[launch.ID] = true
	}
	if c.rejectsLaunches {
		return errors.New("launch rejected")
	}
	c.liveContainers = append(c.liveContainers, launch)
	return nil
}

func (c *fakeCluster) HasEligibleNodes(*sessions.Constraints, int) bool { return true }

func (c *fakeCluster) StopContainer(id model.ContainerID) { c.stoppedIDs[id] = true }

func (c *fakeCluster) EndSession(model.JobState) {
	if len(c.liveContainers) > 0 || c.isEnded {
		c.t.Fatalf("EndSession was called twice, or with live containers %v", c.formatRunningAttempts())
	}
	c.isEnded = true
	clear(c.pending)
	clear(c.granted)
}

func (c *fakeCluster) listContainersOnGrant(grant int32) []model.LaunchRequest {
	return slices.DeleteFunc(slices.Clone(c.liveContainers), func(launch model.LaunchRequest) bool { return launch.GrantID != grant })
}

// grantRequests grants the pending requests that fit capacity: services first, and gangs atomically.
func (c *fakeCluster) grantRequests() (granted bool) {
	ids := slices.Sorted(maps.Keys(c.pending))
	slices.SortStableFunc(ids, func(a, b int32) int { return int(c.pending[b].Priority - c.pending[a].Priority) })
	c.runDriver(func(driver *Driver) {
		for _, id := range ids {
			constraints := c.pending[id]
			if constraints == nil || len(c.granted) == c.capacity {
				continue
			}
			memberIDs := []int32{id}
			if constraints.Gang != "" {
				memberIDs = slices.DeleteFunc(slices.Clone(ids), func(other int32) bool {
					return c.pending[other] == nil || c.pending[other].Gang != constraints.Gang
				})
			}
			if len(c.granted)+len(memberIDs) > c.capacity {
				continue
			}
			for _, member := range memberIDs {
				delete(c.pending, member)
				c.granted[member], granted = true, true
				driver.HandleGrant(member)
			}
		}
	})
	return granted
}

// runUntilIdle grants requests and reports starts and stops, until only a task exit or the clock could change the job.
func (c *fakeCluster) runUntilIdle() {
	for hasProgress := true; hasProgress; {
		hasProgress = c.grantRequests()
		pendingCount := len(c.pending)
		for _, launch := range slices.Clone(c.liveContainers) {
			if c.stoppedIDs[launch.ID] {
				c.endContainer(launch, model.ExitStatus{Reason: model.ExitStopped, Code: 143})
				hasProgress = true
			} else if launch.NotifyOnStart {
				c.runDriver(func(driver *Driver) { driver.HandleContainerStart(launch.ID, launch.GrantID) })
			}
		}
		hasProgress = hasProgress || len(c.pending) != pendingCount
	}
}

func (c *fakeCluster) endContainer(launch model.LaunchRequest, exit model.ExitStatus) {
	c.liveContainers = slices.DeleteFunc(c.liveContainers, func(other model.LaunchRequest) bool { return other.ID == launch.ID })
	c.runDriver(func(driver *Driver) {
		driver.HandleContainerEnd(&model.ContainerEnd{ID: launch.ID, Grant: launch.GrantID, Exit: exit})
	})
}

func (c *fakeCluster) revokeGrant(grant int32) {
	c.granted[grant] = false
	c.runDriver(func(driver *Driver) { driver.HandleRevocation(grant) })
	for _, launch := range c.listContainersOnGrant(grant) {
		c.endContainer(launch, model.ExitStatus{Reason: model.ExitPreempted, Code: model.ExitCodeUnknown})
	}
}

func (c *fakeCluster) retryJob() (err error) {
	c.runDriver(func(driver *Driver) {
		err = driver.RetryJob(func() (string, string, error) {
			c.sessionCount++
			c.isEnded = false
			return fmt.Sprint("s", c.sessionCount), "default.ann", nil
		})
	})
	return err
}

func (c *fakeCluster) scaleService(group string, count int) (err error) {
	c.runDriver(func(driver *Driver) { err = driver.ScaleService(group, count) })
	return err
}

func newExitStatus(code int32) model.ExitStatus {
	return model.ExitStatus{Reason: model.ExitCompleted, Code: code, RunTime: time.Second}
}

// formatAttemptName returns "group.index.attempt".
func formatAttemptName(launch model.LaunchRequest) string {
	return launch.ID.Name[:strings.LastIndex(launch.ID.Name, ".")]
}

func (c *fakeCluster) formatRunningAttempts() string {
	var names []string
	for _, launch := range c.liveContainers {
		names = append(names, formatAttemptName(launch))
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func (c *fakeCluster) getContainer(name string) model.LaunchRequest {
	c.t.Helper()
	i := slices.IndexFunc(c.liveContainers, func(launch model.LaunchRequest) bool { return formatAttemptName(launch) == name })
	if i < 0 {
		c.t.Fatalf("%s is not running; running attempts: %s", name, c.formatRunningAttempts())
	}
	return c.liveContainers[i]
}

func (c *fakeCluster) exitContainer(name string, code int32) {
	c.t.Helper()
	c.endContainer(c.getContainer(name), newExitStatus(code))
}

func (c *fakeCluster) getEnv(name, variable string) string {
	c.t.Helper()
	launch := c.getContainer(name)
	for _, entry := range slices.Backward(slices.Concat(launch.Spec.Env, launch.Env)) {
		if value, found := strings.CutPrefix(entry, variable+"="); found {
			return value
		}
	}
	return "(unset)"
}

func (c *fakeCluster) requireRunning(names string) {
	c.t.Helper()
	c.runUntilIdle()
	if c.formatRunningAttempts() != names {
		c.t.Fatalf("running %q, expected %q", c.formatRunningAttempts(), names)
	}
}

func (c *fakeCluster) requireEnded(state model.JobState, counts string) {
	c.t.Helper()
	c.runUntilIdle()
	if summary := c.job.Summary(); summary.State != state || summary.Tasks.String() != counts || !c.isEnded {
		c.t.Fatalf("the job is %s with %s, expected %s with %s", summary.State, summary.Tasks, state, counts)
	}
}
