package jobs

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"corona/model"
)

func drawJobSpec(t *rapid.T) *model.JobSpec {
	spec := newJobSpec()
	spec.Gang = rapid.IntRange(0, 3).Draw(t, "job gang") == 0
	for i := range rapid.IntRange(1, 4).Draw(t, "groups") {
		group := newGroupSpec(fmt.Sprint("g", i), rapid.IntRange(1, 4).Draw(t, "count"), withRetries(rapid.IntRange(0, 2).Draw(t, "retries")))
		switch rapid.IntRange(0, 4).Draw(t, "kind") {
		case 0:
			group.Gang = true
		case 1, 2:
			group.Service, group.Gang, group.Container.Ports = true, rapid.Bool().Draw(t, "gang"), []string{"p"}
			group.Restart = rapid.SampledFrom([]model.RestartPolicy{model.RestartAlways, model.RestartOnFailure}).Draw(t, "restart")
		case 3:
			if !spec.Gang {
				group.Count = 150
			}
		}
		for dependencyIndex := range i {
			if rapid.IntRange(0, 2).Draw(t, "after") == 0 {
				group.After = append(group.After, fmt.Sprint("g", dependencyIndex))
			}
		}
		spec.Groups = append(spec.Groups, group)
	}
	return spec
}

var exitStatusGenerator = rapid.SampledFrom([]model.ExitStatus{
	{Reason: model.ExitCompleted}, {Reason: model.ExitCompleted}, newExitStatus(0), newExitStatus(1),
	{Reason: model.ExitLost}, {Reason: model.ExitNotStarted}, {Reason: model.ExitTimedOut, RunTime: time.Hour},
})

// After any event sequence, the job's counters must match the cluster's, the follower must match the leader, and the
// job must be able to finish.
func TestRandomEventSequencesKeepInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cluster := newFakeCluster(t, rapid.IntRange(1, 20).Draw(t, "capacity"), drawJobSpec(t))
		drawLiveContainer := func(t *rapid.T) model.LaunchRequest {
			if len(cluster.liveContainers) == 0 {
				t.Skip()
			}
			return cluster.liveContainers[rapid.IntRange(0, len(cluster.liveContainers)-1).Draw(t, "container")]
		}
		t.Repeat(map[string]func(*rapid.T){
			"":               func(*rapid.T) { cluster.checkInvariants() },
			"grant":          func(*rapid.T) { cluster.grantRequests() },
			"run until idle": func(*rapid.T) { cluster.runUntilIdle() },
			"end":            func(t *rapid.T) { cluster.endContainer(drawLiveContainer(t), exitStatusGenerator.Draw(t, "exit")) },
			"all end": func(*rapid.T) {
				for _, launch := range slices.Clone(cluster.liveContainers) {
					cluster.endContainer(launch, model.ExitStatus{Reason: model.ExitCompleted})
				}
			},
			"revoke": func(t *rapid.T) {
				if len(cluster.granted) == 0 {
					t.Skip()
				}
				cluster.revokeGrant(rapid.SampledFrom(slices.Sorted(maps.Keys(cluster.granted))).Draw(t, "grant"))
			},
			"reject launches": func(*rapid.T) {
				cluster.rejectsLaunches = true
				cluster.grantRequests()
				cluster.rejectsLaunches = false
			},
			"wait":    func(*rapid.T) { cluster.advanceOneMinute() },
			"restart": func(*rapid.T) { cluster.job = cluster.restoreJob() },
			"retry":   func(*rapid.T) { _ = cluster.retryJob() },
			"scale": func(t *rapid.T) {
				_ = cluster.scaleService(fmt.Sprint("g", rapid.IntRange(0, 3).Draw(t, "group")), rapid.IntRange(0, 4).Draw(t, "count"))
			},
			"cancel": func(t *rapid.T) {
				switch rapid.IntRange(0, 9).Draw(t, "cancel method") {
				case 8:
					cluster.runDriver(func(driver *Driver) { driver.CancelJob("test") })
				case 9:
					cluster.liveContainers = nil
					cluster.runDriver(func(driver *Driver) { driver.HandleSessionEnd("test") })
				}
			},
		})
		cluster.assertCompletion()
	})
}

func (c *fakeCluster) advanceOneMinute() {
	c.now = c.now.Add(time.Minute)
	c.runDriver(func(*Driver) {})
}

func (c *fakeCluster) checkInvariants() {
	if leader, follower := toJSON(c.t, c.job.Progress), toJSON(c.t, c.follower.Progress); leader != follower {
		c.t.Fatalf("the leader has\n%s\nand the follower\n%s", leader, follower)
	}
	requestCount, grantCount, containerCount := 0, 0, 0
	for _, group := range c.job.Groups {
		requestCount, grantCount, containerCount = requestCount+group.PendingRequests.Len(), grantCount+len(group.Slots),
			containerCount+group.countByPhase[phaseLaunched]+group.countByPhase[phaseStarted]
		c.checkGroup(group)
	}
	if requestCount != len(c.pending) || grantCount != len(c.granted) || containerCount != len(c.liveContainers) || c.isEnded != c.job.State.IsTerminal() {
		c.t.Fatalf("the job is %s with %d requests, %d grants and %d containers; the cluster has %d, %d and %d",
			c.job.State, requestCount, grantCount, containerCount, len(c.pending), len(c.granted), len(c.liveContainers))
	}
	counts := c.job.Summary().Tasks
	for i, expected := range []int{counts.Total, counts.Waiting, counts.Running, counts.Succeeded, counts.Failed, counts.Cancelled, counts.Stopped} {
		state := append([]model.JobState{""}, model.TaskStates...)[i]
		if page, err := c.job.ListTasks(model.TaskQuery{State: state}, true); err != nil || page.Total != expected || len(page.Tasks) != expected {
			c.t.Fatalf("%d tasks are listed as %q, and %d counted: %v", page.Total, state, expected, err)
		}
	}
}

func (c *fakeCluster) checkGroup(group *taskGroup) {
	for position := range group.Count {
		occurrenceCount := 0
		if group.Tasks[position] != nil {
			occurrenceCount++
		}
		for state, set := range group.TaskSets {
			if _, found := set.findAttemptCount(position); found && state != model.StateRemoved {
				occurrenceCount++
			}
		}
		if occurrenceCount != 1 {
			c.t.Fatalf("task %d of %s is stored %d times", position, group.spec.Name, occurrenceCount)
		}
	}
	if len(group.unusedGrants) > 0 {
		c.t.Fatalf("%s holds idle grants %v", group.spec.Name, group.unusedGrants)
	}
}

// assertCompletion raises capacity and lets every task succeed. The job must then have ended, or have only running
// services.
func (c *fakeCluster) assertCompletion() {
	c.capacity = 1000
	for _, group := range c.job.Groups {
		if group.Count == 0 {
			_ = c.scaleService(group.spec.Name, 1)
		}
	}
	for range 30 {
		c.advanceOneMinute()
		c.runUntilIdle()
		for _, launch := range slices.Clone(c.liveContainers) {
			if !launch.NotifyOnStart {
				c.endContainer(launch, newExitStatus(0))
			}
		}
	}
	c.checkInvariants()
	if summary := c.job.Summary(); !summary.State.IsTerminal() && (c.job.hasPrimaryTasks || summary.Tasks.Waiting > 0 || summary.Tasks.Running == 0) {
		c.t.Fatalf("the job makes no progress: %s", toJSON(c.t, c.job))
	}
}
