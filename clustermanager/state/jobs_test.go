package state_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/model"
)

// jobFixture is a fixture with simulated agents that run jobs.
type jobFixture struct {
	*fixture
	workers       []*jobWorker
	successCounts map[string]int // success count by session handle and task name
}

type jobWorker struct {
	model.AgentIdentity
	ackedSerial int64
	running     []model.LaunchCommand
	stopped     map[int64]bool
}

func newJobFixture(t *testing.T, workerCount int, options ...func(*conf.Config)) *jobFixture {
	f := &jobFixture{fixture: newFixture(t, options...), successCounts: map[string]int{}}
	f.workers = make([]*jobWorker, workerCount)
	for i := range workerCount {
		f.restartWorker(i)
	}
	return f
}

// restartWorker registers a new instance of worker i, which loses the previous instance's containers.
func (f *jobFixture) restartWorker(i int) {
	worker := &jobWorker{AgentIdentity: model.AgentIdentity{Name: fmt.Sprint("w", i), Instance: fmt.Sprint("i", rand.Int64())}, stopped: map[int64]bool{}}
	f.workers[i] = worker
	require.NoError(f.t, f.RegisterAgent(model.AgentRegistration{
		AgentIdentity: worker.AgentIdentity, Host: worker.Name, DirectoryID: worker.Name, Capacity: model.Resources{CPUs: 2, MemoryMB: 1024},
		FirstPort: 9000, LastPort: 9099,
	}, 0, resolveRackByName))
	f.runUntilIdle()
}

func newTaskGroup(name string, count int) model.TaskGroupSpec {
	return model.TaskGroupSpec{Name: name, Count: count, Size: model.Resources{CPUs: 1}, Container: model.ContainerSpec{Argv: []string{"work"}}}
}

func newServiceGroup(name string, count int) model.TaskGroupSpec {
	group := newTaskGroup(name, count)
	group.Service, group.Restart, group.Retries, group.Container.Ports = true, model.RestartAlways, model.UnlimitedRetries, []string{"p"}
	return group
}

func (f *jobFixture) submitJob(pool string, groups ...model.TaskGroupSpec) int64 {
	f.t.Helper()
	job, err := f.SubmitJob(&model.JobSpec{Name: "job", Pool: pool, Groups: groups}, "alice", false)
	require.NoError(f.t, err)
	f.runUntilIdle()
	return job.ID
}

func (f *jobFixture) formatSummary(id int64) string {
	s := f.Jobs.Get(id).Summary()
	return fmt.Sprint(s.State, ": ", s.Tasks)
}

// stepWorkers makes each worker poll, report starts and stops, and end the containers that decideExit selects.
func (f *jobFixture) stepWorkers(decideExit func(model.TaskAttempt) (code int32, shouldExit bool)) {
	f.t.Helper()
	for _, worker := range f.workers {
		poll, err := f.PollAgent(worker.AgentIdentity, worker.ackedSerial)
		require.NoError(f.t, err)
		worker.ackedSerial, worker.running = poll.Through, append(worker.running, poll.Launches...)
		var report model.AgentReport
		for _, serial := range poll.Stops {
			worker.stopped[serial] = true
			report.Ended = append(report.Ended, model.LaunchResult{Serial: serial, Exit: model.ExitStatus{Reason: model.ExitStopped, Code: 143}})
		}
		worker.running = slices.DeleteFunc(worker.running, func(command model.LaunchCommand) bool {
			attempt, _ := model.ParseContainerName(command.ID.Name)
			code, shouldExit := decideExit(attempt)
			switch {
			case worker.stopped[command.Serial]:
				return true
			case !shouldExit:
				report.Started = append(report.Started, command.Serial)
				return false
			case code == 0:
				f.successCounts[command.ID.Session+" "+attempt.TaskName()]++
			}
			report.Ended = append(report.Ended, model.LaunchResult{Serial: command.Serial, Exit: model.ExitStatus{Reason: model.ExitCompleted, Code: code}})
			return true
		})
		f.HandleAgentReport(worker.AgentIdentity, report, false)
	}
	f.runUntilIdle()
}

func keepRunning(model.TaskAttempt) (int32, bool)      { return 0, false }
func exitSuccessfully(model.TaskAttempt) (int32, bool) { return 0, true }

func TestJobsNextTaskIsLaunchedInTheSameCommit(t *testing.T) {
	f := newJobFixture(t, 1)
	id := f.submitJob("", newTaskGroup("a", 3))
	worker := f.workers[0]
	poll, _ := f.PollAgent(worker.AgentIdentity, 0)
	f.HandleAgentReport(worker.AgentIdentity, model.AgentReport{Ended: []model.LaunchResult{
		{Serial: poll.Launches[0].Serial, Exit: model.ExitStatus{Reason: model.ExitCompleted}},
	}}, false)
	f.RunScheduler()
	require.Equal(t, "running: 1 succeeded, 2 running", f.formatSummary(id), "after one pass")
}

func TestPreemptionConsumesNoRetry(t *testing.T) {
	f := newJobFixture(t, 2, withFastPreemption)
	first := f.submitJob("a", newTaskGroup("a", 4))
	f.stepWorkers(keepRunning)
	second := f.submitJob("b", newTaskGroup("b", 2))
	f.advanceClock(time.Second)
	f.stepWorkers(keepRunning)
	require.Equal(t, "running: 2 running, 2 waiting", f.formatSummary(first), "the first job")
	f.stepWorkers(exitSuccessfully)
	f.stepWorkers(exitSuccessfully)
	require.Equal(t, "succeeded: 4 succeeded; succeeded: 2 succeeded", f.formatSummary(first)+"; "+f.formatSummary(second), "both jobs")
}

func TestRestartBackoffSurvivesFailover(t *testing.T) {
	f := newJobFixture(t, 1)
	id := f.submitJob("", newServiceGroup("s", 1))
	f.stepWorkers(func(model.TaskAttempt) (int32, bool) { return 1, true })
	f.failOver()
	f.advanceClock(900 * time.Millisecond)
	require.Equal(t, "running: 1 waiting", f.formatSummary(id), "during the back-off")
	f.advanceClock(200 * time.Millisecond)
	require.Equal(t, "running: 1 running", f.formatSummary(id), "after it")
}

func TestJobEndsWithItsKilledSession(t *testing.T) {
	f := newJobFixture(t, 1)
	id := f.submitJob("", newTaskGroup("a", 5))
	require.NoError(f.t, f.EndSession(f.Sessions.Find(f.Jobs.Get(id).Session()), model.SessionKilled, "killed by root"))
	f.failOver() // before the driver handles the session's end
	f.advanceClock(100 * time.Millisecond)
	require.Equal(t, "cancelled: 5 cancelled, its session was killed by root", f.formatSummary(id)+", "+f.Jobs.Get(id).CancelReason, "the job")
}

func TestJobSnapshotExcludesLaterChanges(t *testing.T) {
	f := newJobFixture(t, 1)
	f.submitJob("", newTaskGroup("a", 5))
	before, snapshot := captureSnapshot(t, f.State), f.BeginSnapshot()
	f.stepWorkers(exitSuccessfully)
	f.submitJob("", newTaskGroup("b", 1))
	require.True(t, bytes.Equal(finishSnapshot(t, f.State, snapshot), before), "the snapshot equals the earlier state")
	_, err := f.GetJob(3)
	require.Equal(t, fmt.Sprintf("%T", &model.UnknownJobError{}), fmt.Sprintf("%T", err), "an unknown job")
}

func TestJobsCompleteUnderRandomFailures(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f, random := newJobFixture(t, 3, withFastPreemption), rand.New(rand.NewPCG(seed, 1))
			array, gang, client := newTaskGroup("array", 300), newTaskGroup("gang", 3), newTaskGroup("client", 5)
			array.Retries, gang.Retries, client.Retries = model.MaxTaskRetries, model.MaxTaskRetries, model.MaxTaskRetries
			gang.Gang, gang.Container.Ports, client.After = true, []string{"p"}, []string{"service"}
			ids := []int64{f.submitJob("a", array), f.submitJob("b", gang), f.submitJob("c", newServiceGroup("service", 1), client)}
			for step := range 200 {
				f.stepWorkers(func(attempt model.TaskAttempt) (int32, bool) {
					if step >= 60 {
						return 0, attempt.Group != "service"
					}
					return int32(random.IntN(10) / 9), random.IntN(3) == 0
				})
				f.advanceClock(200 * time.Millisecond)
				switch {
				case step >= 60:
				case random.IntN(10) == 0:
					f.failOver()
				case random.IntN(10) == 0:
					f.restartWorker(random.IntN(3))
				}
			}
			for i, expected := range []string{"succeeded: 300 succeeded", "succeeded: 3 succeeded", "succeeded: 5 succeeded, 1 stopped"} {
				require.Equal(t, expected, f.formatSummary(ids[i]), "job")
			}
			for index := range array.Count {
				require.EqualValues(t, 1, f.successCounts[fmt.Sprint(f.Jobs.Get(ids[0]).Session(), " array.", index)], "successes of a task")
			}
		})
	}
}
