package state_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/state"
	"corona/conf"
	"corona/internal/auth"
	"corona/model"
)

// taskScript decides how an attempt ends on a node, and after how many steps.
type taskScript func(node string, attempt model.TaskAttempt) (result model.LaunchResult, stepCount int)

func newLaunchResult(code int32) model.LaunchResult {
	return model.LaunchResult{Exit: model.ExitStatus{Reason: model.ExitCompleted, Code: code, RunTime: time.Second}}
}

var diskFullResult = model.LaunchResult{NodeFault: true, Exit: model.ExitStatus{Reason: model.ExitLaunchFailed, Diagnostics: "no space left on device"}}

func newVersion2JobFixture(t *testing.T, workerCount int, options ...func(*conf.Config)) *jobFixture {
	f := newJobFixture(t, workerCount, options...)
	f.RaiseRecordVersion(2)
	return f
}

// runJob simulates the agents in steps of 100 ms until the job ends. It returns the nodes of each task's attempts.
func (f *jobFixture) runJob(id int64, script taskScript) map[int][]string {
	f.t.Helper()
	nodesByIndex, endSteps := map[int][]string{}, map[model.ContainerID]int{}
	for step := 0; !f.Jobs.Get(id).State.IsTerminal(); step++ {
		require.Less(f.t, step, 10_000, "the job did not end: %s", f.formatSummary(id))
		for _, worker := range f.workers {
			poll, err := f.PollAgent(worker.AgentIdentity, worker.ackedSerial)
			require.NoError(f.t, err)
			worker.ackedSerial, worker.running = poll.Through, append(worker.running, poll.Launches...)
			var report model.AgentReport
			worker.running = slices.DeleteFunc(worker.running, func(command model.LaunchCommand) bool {
				attempt, _ := model.ParseContainerName(command.ID.Name)
				result, stepCount := script(worker.Name, attempt)
				if _, started := endSteps[command.ID]; !started {
					endSteps[command.ID] = step + stepCount
					nodesByIndex[attempt.Index] = append(nodesByIndex[attempt.Index], worker.Name)
				}
				if slices.Contains(poll.Stops, command.Serial) {
					result.Exit.Reason = model.ExitStopped
				} else if step < endSteps[command.ID] {
					return false
				}
				result.Serial = command.Serial
				report.Ended = append(report.Ended, result)
				return true
			})
			f.HandleAgentReport(worker.AgentIdentity, report, false)
		}
		f.advanceClock(100 * time.Millisecond)
	}
	return nodesByIndex
}

func withRetries(group model.TaskGroupSpec, retries int) model.TaskGroupSpec {
	group.Retries = retries
	return group
}

func newFailFastScript(failingNodes ...string) taskScript {
	return func(node string, _ model.TaskAttempt) (model.LaunchResult, int) {
		if slices.Contains(failingNodes, node) {
			return newLaunchResult(1), 0
		}
		return newLaunchResult(0), 10
	}
}

func TestFailingNodesAreExcludedWithoutTaskFailure(t *testing.T) {
	for _, failingNodes := range [][]string{{"w0"}, {"w0", "w2"}} {
		f := newVersion2JobFixture(t, 3)
		id := f.submitJob("", withRetries(newTaskGroup("a", 24), len(failingNodes)))
		f.runJob(id, newFailFastScript(failingNodes...))
		require.Equal(t, "succeeded: 24 succeeded", f.formatSummary(id))
		require.Equal(t, failingNodes, f.Jobs.Get(id).BuildStatus(false).ExcludedNodes)
	}
}

func TestFailingNodeDoesNotConsumeAnArrayWithoutRetries(t *testing.T) {
	f := newVersion2JobFixture(t, 2)
	id := f.submitJob("", newTaskGroup("a", 24))
	f.runJob(id, newFailFastScript("w1"))
	require.Equal(t, "failed: 20 succeeded, 4 failed", f.formatSummary(id))
}

func TestNodeIndependentFailuresExcludeNoNode(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1)).Perm(40)
	for name, shouldFail := range map[string]func(index int) bool{
		"all":         func(int) bool { return true },
		"first block": func(index int) bool { return index < 5 },
		"last block":  func(index int) bool { return index >= 28 },
		"half":        func(index int) bool { return random[index] < 20 },
	} {
		for _, retries := range []int{0, 2} {
			t.Run(fmt.Sprint(name, " with retries ", retries), func(t *testing.T) {
				f := newVersion2JobFixture(t, 2)
				id := f.submitJob("", withRetries(newTaskGroup("a", 40), retries))
				f.runJob(id, func(_ string, attempt model.TaskAttempt) (model.LaunchResult, int) {
					if shouldFail(attempt.Index) {
						return newLaunchResult(1), 1
					}
					return newLaunchResult(0), 1
				})
				require.Empty(t, f.Jobs.Get(id).BuildStatus(false).ExcludedNodes)
			})
		}
	}
}

func TestRetryPrefersAnotherNodeAndBacksOff(t *testing.T) {
	f := newVersion2JobFixture(t, 3)
	id := f.submitJob("", withRetries(newTaskGroup("a", 1), 3))
	startedAt := f.Now
	attemptNodes := f.runJob(id, newFailFastScript("w0", "w1", "w2"))[0]
	require.Len(t, attemptNodes, 4)
	require.ElementsMatch(t, []string{"w0", "w1", "w2"}, attemptNodes[:3])
	require.InDelta(t, 500+1000+2000, f.Now-startedAt, 600)
}

func TestRetryReturnsToItsNodeWhenTheOtherStaysBusy(t *testing.T) {
	f := newVersion2JobFixture(t, 2)
	blocker := newTaskGroup("blocker", 2)
	blocker.Hosts = []string{"w1"}
	f.submitJob("", blocker)
	id := f.submitJob("", withRetries(newTaskGroup("a", 1), 1))
	f.runJob(id, func(_ string, attempt model.TaskAttempt) (model.LaunchResult, int) {
		if attempt.Group == "blocker" {
			return newLaunchResult(0), 1_000_000
		}
		return newLaunchResult(int32(2 - attempt.Number)), 0
	})
	require.Equal(t, "succeeded: 1 succeeded", f.formatSummary(id))
}

func TestGangRetryAvoidsFailedNodeIfOthersHaveCapacity(t *testing.T) {
	f := newVersion2JobFixture(t, 3)
	gang := withRetries(newTaskGroup("a", 3), 1)
	gang.Gang = true
	id := f.submitJob("", gang)
	f.runJob(id, newFailFastScript("w0"))
	require.Equal(t, "succeeded: 3 succeeded", f.formatSummary(id))
}

func TestNodeFaultsUseNoRetry(t *testing.T) {
	f := newVersion2JobFixture(t, 2)
	id := f.submitJob("", newTaskGroup("a", 12))
	f.runJob(id, func(node string, _ model.TaskAttempt) (model.LaunchResult, int) {
		if node == "w1" {
			return diskFullResult, 0
		}
		return newLaunchResult(0), 2
	})
	require.Equal(t, "succeeded: 12 succeeded", f.formatSummary(id))
}

func TestTaskFailsAfterMaxNodeFaults(t *testing.T) {
	f := newVersion2JobFixture(t, 3)
	id := f.submitJob("", newTaskGroup("a", 1))
	attemptNodes := f.runJob(id, func(string, model.TaskAttempt) (model.LaunchResult, int) { return diskFullResult, 0 })
	require.Equal(t, "failed: 1 failed", f.formatSummary(id))
	require.Len(t, attemptNodes[0], 11)
}

func TestExcludeHostsRequiresRecordVersion2(t *testing.T) {
	f := newJobFixture(t, 2)
	group := newTaskGroup("a", 6)
	group.ExcludeHosts = []string{"W0"}
	_, err := f.SubmitJob(&model.JobSpec{Name: "job", Groups: []model.TaskGroupSpec{group}}, "alice", false)
	require.ErrorContains(t, err, "requires record version 2")
	f.RaiseRecordVersion(2)
	id := f.submitJob("", group)
	f.runJob(id, newFailFastScript("w0"))
	require.Equal(t, "succeeded: 6 succeeded", f.formatSummary(id))
}

func TestAgentHealthBlocksGrantsUntilItRecovers(t *testing.T) {
	f := newVersion2JobFixture(t, 1, func(config *conf.Config) { config.Nodes.ReservedMemoryMB, config.Nodes.ReservedDiskGB = 100, 2 })
	healthy := model.AgentHealth{FreeMemoryMB: 100, FreeDiskMB: 2048}
	for _, health := range []model.AgentHealth{
		{Problem: "input/output error", FreeMemoryMB: model.UnknownAmount, FreeDiskMB: model.UnknownAmount},
		{FreeMemoryMB: 99, FreeDiskMB: 2048},
		{FreeMemoryMB: 100, FreeDiskMB: 2047},
	} {
		f.SetAgentHealth(f.workers[0].AgentIdentity, health)
		id := f.submitJob("", newTaskGroup("a", 1))
		require.Equal(t, "waiting: 1 waiting", f.formatSummary(id))
		require.Equal(t, health.Problem, f.Nodes.Find("w0").Problem)
		f.SetAgentHealth(f.workers[0].AgentIdentity, healthy)
		f.runJob(id, newFailFastScript())
	}
}

func TestOnlyTasksRequireTheLease(t *testing.T) {
	f := newVersion2JobFixture(t, 1)
	f.submitJob("", newTaskGroup("task", 1), newServiceGroup("service", 1))
	poll, err := f.PollAgent(f.workers[0].AgentIdentity, 0)
	require.NoError(t, err)
	require.Equal(t, f.config.Nodes.GetExpiry(true), poll.Lease)
	require.Len(t, poll.Launches, 2)
	for _, launch := range poll.Launches {
		require.Equal(t, strings.HasPrefix(launch.ID.Name, "task."), launch.RequiresLease, launch.ID.Name)
	}
}

func TestSuccessWithDiagnosticsIsAWarningForTheOwner(t *testing.T) {
	f := newVersion2JobFixture(t, 1)
	id := f.submitJob("", newTaskGroup("a", 3))
	f.runJob(id, func(_ string, attempt model.TaskAttempt) (model.LaunchResult, int) {
		result := newLaunchResult(0)
		if attempt.Index > 0 {
			result.Exit.Diagnostics = "no match"
		}
		return result, 0
	})
	require.Equal(t, 2, f.Jobs.Get(id).BuildStatus(false).Groups[0].WarningCount)
	require.Empty(t, f.Jobs.Get(id).BuildStatus(false).Groups[0].FirstWarning)
	require.Equal(t, "task 1: no match", f.Jobs.Get(id).BuildStatus(true).Groups[0].FirstWarning)
}

func TestRestoreRepeatsNoIdentifierAtTheSameClockTime(t *testing.T) {
	f := newVersion2JobFixture(t, 1)
	f.advanceClock(2 * time.Second)
	activeID := f.submitJob("", newTaskGroup("a", 4))
	backup := append(captureSnapshot(t, f.State), state.EncodeRestoreMarker()...)
	seen := map[string]bool{}
	var earlierContainers []string
	for timeline := range uint64(3) {
		addIdentifier := func(identifier string) {
			require.False(t, seen[identifier], "timeline %d repeats %s", timeline, identifier)
			seen[identifier] = true
		}
		if timeline > 0 {
			restored, err := state.RestoreSnapshot(f.config, bytes.NewReader(backup))
			require.NoError(t, err)
			f.follower, err = state.RestoreSnapshot(f.config, bytes.NewReader(captureSnapshot(t, restored)))
			require.NoError(t, err)
			restored.Now, restored.Nonce = f.Now, timeline
			f.State = restored
			f.BecomeLeader()
			_, err = f.PollAgent(f.workers[0].AgentIdentity, 0)
			require.ErrorIs(t, err, model.ErrUnknownAgent)
			f.restartWorker(0)
			f.advanceClock(f.config.Nodes.GetExpiry(true) - 5*time.Second)
			require.Equal(t, "running: 4 waiting", f.formatSummary(activeID), "an unknown node may still run its tasks")
			require.Contains(t, f.GetJobStatus(f.Jobs.Get(activeID), false).PendingReasons[0], "restored")
			f.advanceClock(6 * time.Second)
			for _, name := range earlierContainers {
				require.True(t, f.Jobs.Get(activeID).IsDiscarded(name) || strings.HasSuffix(name, ".1") || strings.HasSuffix(name, ".2"), name)
			}
		}
		id := f.submitJob("", newTaskGroup("b", 1))
		addIdentifier(fmt.Sprint("job ", id))
		addIdentifier(f.Jobs.Get(id).Session())
		addIdentifier(f.AllocateHandle())
		for !f.Jobs.Get(activeID).State.IsTerminal() {
			poll, err := f.PollAgent(f.workers[0].AgentIdentity, 0)
			require.NoError(t, err)
			for _, launch := range poll.Launches {
				if launch.ID.Session != f.Jobs.Get(activeID).Session() {
					continue
				}
				addIdentifier(launch.ID.String())
				require.False(t, f.Jobs.Get(activeID).IsDiscarded(launch.ID.Name))
				if timeline == 0 {
					earlierContainers = append(earlierContainers, launch.ID.Name)
				}
			}
			f.stepWorkers(exitSuccessfully)
		}
	}
}

func TestOutputIndexIDSurvivesAFailover(t *testing.T) {
	f := newVersion2JobFixture(t, 1)
	handle := f.Jobs.Get(f.submitJob("", newTaskGroup("a", 1))).Session()
	for _, indexID := range []string{"first", "recreated"} {
		f.HandleAgentReport(f.workers[0].AgentIdentity,
			model.AgentReport{SessionsWithOutput: []string{handle}, IndexIDs: map[string]string{handle: indexID}}, false)
		f.failOver()
	}
	locations, err := f.ListOutputLocations(handle, auth.Principal{User: "alice"})
	require.NoError(t, err)
	require.Len(t, locations, 1)
	require.Equal(t, "first", locations[0].IndexID)
}

func TestFailingNodeIsSuspendedWhileTheOtherIsBusy(t *testing.T) {
	for blockerStepCount, expected := range map[int]string{100: "failed: 16 succeeded, 4 failed", 1_000_000: "failed: 20 failed"} {
		f := newVersion2JobFixture(t, 2)
		blocker := newTaskGroup("blocker", 2)
		blocker.Hosts = []string{"w1"}
		f.submitJob("", blocker)
		id := f.submitJob("", newTaskGroup("a", 20))
		f.runJob(id, func(node string, attempt model.TaskAttempt) (model.LaunchResult, int) {
			if attempt.Group == "blocker" {
				return newLaunchResult(0), blockerStepCount
			}
			return newFailFastScript("w0")(node, attempt)
		})
		require.Equal(t, expected, f.formatSummary(id))
	}
}

func TestServiceRestartsOnAnotherNodeAfterItsFirstFailure(t *testing.T) {
	f := newVersion2JobFixture(t, 2)
	service := withRetries(newTaskGroup("a", 1), 1)
	service.Service, service.Restart = true, model.RestartOnFailure
	attemptNodes := f.runJob(f.submitJob("", service), newFailFastScript("w0", "w1"))
	require.ElementsMatch(t, []string{"w0", "w1"}, attemptNodes[0])
}

func TestShorterExpiryWaitsForTheLeasesOfEarlierLeaders(t *testing.T) {
	f := newVersion2JobFixture(t, 1)
	f.advanceClock(2 * time.Second)
	f.follower.Config.Nodes.AgentExpiry = 3 * time.Second
	f.failOver()
	f.unresponsive["w0"] = true
	f.advanceClock(f.config.Nodes.AgentExpiry - 5*time.Second)
	require.NotNil(t, f.Nodes.Find("w0"))
	f.advanceClock(7 * time.Second)
	require.Nil(t, f.Nodes.Find("w0"))
}
