package jobs

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/model"
)

func withArray(text string) func(*model.TaskGroupSpec) {
	return func(group *model.TaskGroupSpec) { group.Array, _ = model.ParseIndexRange(text) }
}

func TestArrayRetriesAndListsItsFailures(t *testing.T) {
	cluster := newFakeCluster(t, 2, newJobSpec(newGroupSpec("a", 0, withArray("10-30:10"), withRetries(1))))
	cluster.requireRunning("a.10.1 a.20.1")
	require.Equal(t, "20", cluster.getEnv("a.20.1", "CORONA_TASK_INDEX"))
	cluster.exitContainer("a.10.1", 0)
	cluster.exitContainer("a.20.1", 3)
	cluster.requireRunning("a.30.1")
	cluster.advanceOneMinute()
	cluster.requireRunning("a.20.2 a.30.1")
	require.Equal(t, "2", cluster.getEnv("a.20.2", "CORONA_TASK_ATTEMPT"))
	cluster.exitContainer("a.20.2", 4)
	cluster.exitContainer("a.30.1", 0)
	cluster.requireEnded(model.StateFailed, "2 succeeded, 1 failed")
	require.Equal(t, "20", cluster.job.BuildStatus(false).Groups[0].FailedRange)
	page, _ := cluster.job.ListTasks(model.TaskQuery{State: model.StateFailed}, true)
	require.EqualValues(t, 4, page.Tasks[0].Exit.Code)

	require.NoError(t, cluster.retryJob())
	cluster.requireRunning("a.20.3")
	require.Equal(t, "s1", cluster.getContainer("a.20.3").ID.Session)
	cluster.exitContainer("a.20.3", 1) // RetryJob reset the failure count
	cluster.advanceOneMinute()
	cluster.requireRunning("a.20.4")
	cluster.exitContainer("a.20.4", 0)
	cluster.requireEnded(model.StateSucceeded, "3 succeeded")
	require.ErrorContains(t, cluster.retryJob(), "no failed or cancelled tasks")
}

func TestEachLineTaskReceivesItsLine(t *testing.T) {
	cluster := newFakeCluster(t, 2, newJobSpec(newGroupSpec("a", 0, func(group *model.TaskGroupSpec) { group.Lines = []string{"x y", "$z"} })))
	cluster.requireRunning("a.1.1 a.2.1")
	require.Equal(t, "$z", cluster.getEnv("a.2.1", "CORONA_TASK_LINE"))
	require.True(t, slices.Equal(cluster.getContainer("a.1.1").Args, []string{"x y"}))
}

func TestInterruptedTaskKeepsItsRetries(t *testing.T) {
	cluster := newFakeCluster(t, 1, newJobSpec(newGroupSpec("a", 1)))
	cluster.requireRunning("a.0.1")
	cluster.revokeGrant(cluster.getContainer("a.0.1").GrantID)
	cluster.requireRunning("a.0.2")
	cluster.endContainer(cluster.getContainer("a.0.2"), model.ExitStatus{Reason: model.ExitLost})
	cluster.requireRunning("a.0.3")
	cluster.endContainer(cluster.getContainer("a.0.3"), model.ExitStatus{Reason: model.ExitNotStarted})
	cluster.requireRunning("a.0.3") // ExitNotStarted consumes no attempt
	cluster.endContainer(cluster.getContainer("a.0.3"), model.ExitStatus{Reason: model.ExitOutOfMemory})
	cluster.requireEnded(model.StateFailed, "1 failed")
}

func TestMillionTasksUseBoundedState(t *testing.T) {
	cluster := newFakeCluster(t, 4, newJobSpec(newGroupSpec("a", 1_000_000)))
	cluster.follower = nil
	largestBatch := 0
	for endedCount := range 20_000 {
		if len(cluster.granted) < cluster.capacity {
			cluster.grantRequests()
			largestBatch = max(largestBatch, len(cluster.listContainersOnGrant(cluster.liveContainers[len(cluster.liveContainers)-1].GrantID)))
		}
		exit := model.ExitStatus{Reason: model.ExitCompleted, RunTime: time.Millisecond}
		if endedCount%5000 == 0 {
			exit.Code = 1
		}
		cluster.endContainer(cluster.liveContainers[0], exit)
	}
	require.Equal(t, maxBatchSize, largestBatch)
	if size := len(toJSON(t, cluster.job.Progress)); size > 32<<10 || len(cluster.pending) > minRequestWindow {
		t.Fatalf("the job uses %d bytes and %d requests", size, len(cluster.pending))
	}
	counts := cluster.job.Summary().Tasks
	require.Equal(t, [3]int{1_000_000, 19_996, 4}, [3]int{counts.Total, counts.Succeeded, counts.Failed})
	page, _ := cluster.job.ListTasks(model.TaskQuery{Offset: 999_998}, false)
	require.Equal(t, [3]int{1_000_000, 2, 999_999}, [3]int{page.Total, len(page.Tasks), page.Tasks[1].Index})
}

func TestWindowGrowsToFillALargeCluster(t *testing.T) {
	cluster := newFakeCluster(t, 3000, newJobSpec(newGroupSpec("a", 10_000)))
	cluster.follower = nil
	cluster.runUntilIdle()
	require.Equal(t, 3000, cluster.job.Summary().Tasks.Running)
}

func TestCancelWaitsForItsContainers(t *testing.T) {
	cluster := newFakeCluster(t, 2, newJobSpec(newGroupSpec("a", 5)))
	cluster.requireRunning("a.0.1 a.1.1")
	cluster.runDriver(func(driver *Driver) { driver.CancelJob("cancelled by ann") })
	require.Equal(t, model.StateCancelling, cluster.job.State)
	require.Empty(t, cluster.pending)
	require.ErrorContains(t, cluster.retryJob(), "being cancelled")
	cluster.exitContainer("a.0.1", 0) // just before the stop arrived
	cluster.requireEnded(model.StateCancelled, "1 succeeded, 4 cancelled")
	require.NoError(t, cluster.retryJob())
	cluster.requireRunning("a.1.2 a.2.1")
}

func TestServiceBacksOff(t *testing.T) {
	cluster := newFakeCluster(t, 1, newJobSpec(newGroupSpec("s", 1, asService)))
	cluster.runUntilIdle()
	for _, seconds := range []int{1, 2, 4, 8, 16, 32, 60, 60} {
		cluster.endContainer(cluster.liveContainers[0], newExitStatus(1))
		cluster.requireRunning("")
		due, _ := cluster.job.GetNextDueTime(cluster.now)
		require.Equal(t, time.Duration(seconds)*time.Second, due.Sub(cluster.now))
		cluster.now = due
		cluster.runUntilIdle()
		cluster.runUntilIdle()
	}
	cluster.endContainer(cluster.liveContainers[0], model.ExitStatus{Reason: model.ExitCompleted, RunTime: time.Hour})
	due, _ := cluster.job.GetNextDueTime(cluster.now)
	require.Equal(t, time.Second, due.Sub(cluster.now))
}

func TestRestartPolicies(t *testing.T) {
	for _, testCase := range []struct {
		restart model.RestartPolicy
		retries int
		codes   []int32
		end     model.JobState
	}{
		{model.RestartNever, 0, []int32{1}, model.StateFailed},
		{model.RestartNever, 0, []int32{0}, model.StateSucceeded},
		{model.RestartOnFailure, model.UnlimitedRetries, []int32{1, 1, 1, 0}, model.StateSucceeded},
		{model.RestartOnFailure, 2, []int32{1, 1, 1}, model.StateFailed},
		{model.RestartAlways, 1, []int32{0, 0, 0, 1, 1}, model.StateFailed},
	} {
		cluster := newFakeCluster(t, 1, newJobSpec(newGroupSpec("s", 1, asService,
			func(group *model.TaskGroupSpec) { group.Restart, group.Retries = testCase.restart, testCase.retries })))
		for _, code := range testCase.codes {
			cluster.now = cluster.now.Add(time.Minute)
			cluster.runDriver(func(*Driver) {})
			cluster.runUntilIdle()
			require.Len(t, cluster.liveContainers, 1)
			cluster.endContainer(cluster.liveContainers[0], newExitStatus(code))
		}
		cluster.requireEnded(testCase.end, "1 "+string(testCase.end))
	}
}

func TestStartOrderAndAddresses(t *testing.T) {
	cluster := newFakeCluster(t, 9, newJobSpec(
		newGroupSpec("client", 1, withDependencies("db-main")), newGroupSpec("db-main", 2, asService, withPorts("sql"), withDependencies("setup")),
		newGroupSpec("setup", 1)))
	cluster.requireRunning("setup.0.1")
	require.Equal(t, "group client starts after group db-main; group db-main starts after group setup",
		strings.Join(cluster.job.BuildStatus(false).PendingReasons, "; "))
	cluster.exitContainer("setup.0.1", 0)
	cluster.grantRequests()
	cluster.grantRequests()
	require.Equal(t, "db-main.0.1 db-main.1.1", cluster.formatRunningAttempts()) // launched, but not yet known to run
	cluster.requireRunning("client.0.1 db-main.0.1 db-main.1.1")
	require.Equal(t, "h2:9000,h3:9000", cluster.getEnv("client.0.1", "CORONA_ADDR_DB_MAIN_SQL"))
	require.Equal(t, "h2,h3", cluster.getEnv("client.0.1", "CORONA_HOSTS_DB_MAIN"))
	cluster.exitContainer("client.0.1", 0)
	cluster.requireEnded(model.StateSucceeded, "2 succeeded, 2 stopped")
}

func TestServiceRunsAfterSetupTaskEnds(t *testing.T) {
	cluster := newFakeCluster(t, 9, newJobSpec(newGroupSpec("setup", 1), newGroupSpec("web", 1, asService, withDependencies("setup"))))
	cluster.requireRunning("setup.0.1")
	cluster.exitContainer("setup.0.1", 0)
	cluster.requireRunning("web.0.1")
}

func TestFailureCancelsDependentGroups(t *testing.T) {
	cluster := newFakeCluster(t, 9, newJobSpec(newGroupSpec("c", 2, withDependencies("b")), newGroupSpec("b", 1, withDependencies("a")),
		newGroupSpec("a", 1), newGroupSpec("log", 1, asService)))
	cluster.requireRunning("a.0.1 log.0.1")
	cluster.exitContainer("a.0.1", 1)
	cluster.requireEnded(model.StateFailed, "1 failed, 3 cancelled, 1 stopped")
	require.NoError(t, cluster.retryJob())
	cluster.requireRunning("a.0.2 log.0.2")
	cluster.exitContainer("a.0.2", 0)
	cluster.requireRunning("b.0.1 log.0.2")
}

func TestRestartedWorkerWaitsForItsControllersNewAddress(t *testing.T) {
	cluster := newFakeCluster(t, 9, newJobSpec(newGroupSpec("controller", 1, asService, withPorts("rpc")),
		newGroupSpec("worker", 1, asService, withDependencies("controller"))))
	cluster.requireRunning("controller.0.1 worker.0.1")
	cluster.exitContainer("controller.0.1", 1)
	cluster.revokeGrant(cluster.getContainer("worker.0.1").GrantID)
	cluster.requireRunning("")
	cluster.now = cluster.now.Add(time.Second)
	cluster.runDriver(func(*Driver) {})
	cluster.requireRunning("controller.0.2 worker.0.2")
	require.Equal(t, "h3:9000", cluster.getEnv("worker.0.2", "CORONA_ADDR_CONTROLLER_RPC"))
}

func TestGangStartsAndRestartsAtomically(t *testing.T) {
	cluster := newFakeCluster(t, 2, newJobSpec(newGroupSpec("mpi", 3, asGang, withPorts("p"), withRetries(1))))
	cluster.requireRunning("")
	cluster.capacity = 3
	cluster.requireRunning("mpi.0.1 mpi.1.1 mpi.2.1")
	require.Equal(t, "h1:9000,h2:9000,h3:9000", cluster.getEnv("mpi.0.1", "CORONA_ADDR_MPI_P"))
	cluster.revokeGrant(cluster.getContainer("mpi.1.1").GrantID)
	cluster.requireRunning("mpi.0.2 mpi.1.2 mpi.2.2")
	cluster.exitContainer("mpi.0.2", 0)
	cluster.exitContainer("mpi.2.2", 1)
	cluster.advanceOneMinute()
	cluster.requireRunning("mpi.0.3 mpi.1.3 mpi.2.3")
	cluster.exitContainer("mpi.0.3", 0)
	cluster.exitContainer("mpi.1.3", 1)
	cluster.requireEnded(model.StateFailed, "1 succeeded, 1 failed, 1 cancelled")
	require.NoError(t, cluster.retryJob())
	cluster.requireRunning("mpi.0.4 mpi.1.4 mpi.2.4")
}

func TestJobWideGangHoldsItsGrantsAndStartsInOrder(t *testing.T) {
	spec := newJobSpec(newGroupSpec("controller", 1, asService), newGroupSpec("worker", 2, asService, withDependencies("controller")))
	spec.Gang = true
	cluster := newFakeCluster(t, 2, spec)
	cluster.requireRunning("")
	cluster.capacity = 3
	cluster.grantRequests()
	require.Equal(t, "controller.0.1", cluster.formatRunningAttempts())
	require.Equal(t, "h2,h3", cluster.getEnv("controller.0.1", "CORONA_HOSTS_WORKER"))
	cluster.requireRunning("controller.0.1 worker.0.1 worker.1.1")
	cluster.revokeGrant(cluster.getContainer("worker.0.1").GrantID)
	cluster.requireRunning("controller.0.1 worker.0.2 worker.1.1")
}

func TestScaleService(t *testing.T) {
	cluster := newFakeCluster(t, 9, newJobSpec(newGroupSpec("s", 2, asService), newGroupSpec("t", 1)))
	cluster.requireRunning("s.0.1 s.1.1 t.0.1")
	require.NoError(t, cluster.scaleService("", 3))
	cluster.requireRunning("s.0.1 s.1.1 s.2.1 t.0.1")
	require.NoError(t, cluster.scaleService("s", 0))
	require.NoError(t, cluster.scaleService("s", 1)) // while it is still stopping
	cluster.requireRunning("s.0.2 t.0.1")
	require.NoError(t, cluster.scaleService("s", 2))
	cluster.requireRunning("s.0.2 s.1.2 t.0.1")
	require.ErrorContains(t, cluster.scaleService("t", 2), "only a service")
	require.ErrorContains(t, cluster.scaleService("x", 2), "the groups are s, t")
	require.ErrorContains(t, cluster.scaleService("s", -1), "from 0 to")
}

func TestRequestsIncludeConstraints(t *testing.T) {
	cluster := newFakeCluster(t, 0, newJobSpec(newGroupSpec("a", 1,
		func(group *model.TaskGroupSpec) { group.Hosts, group.Labels = []string{"h"}, []string{"ssd"} })))
	require.Equal(t, `{"type":"CONTAINER","size":{"cpus":1,"memory_mb":0},"only_hosts":["h"],"labels":["ssd"],"tag":"a"}`, toJSON(t, cluster.pending[1]))
}

func TestPublicViewsHideCommandsAndLines(t *testing.T) {
	cluster := newFakeCluster(t, 1, newJobSpec(newGroupSpec("a", 0, func(group *model.TaskGroupSpec) {
		group.Lines, group.Container.Argv, group.Container.Env = []string{"secret1"}, []string{"secret2"}, []string{"K=secret3"}
	})))
	cluster.runUntilIdle()
	cluster.endContainer(cluster.liveContainers[0], model.ExitStatus{Reason: model.ExitLaunchFailed, Diagnostics: "secret4"})
	for variant, expected := range []int{0, 4, 0} {
		page, _ := cluster.job.ListTasks(model.TaskQuery{}, variant == 1)
		require.Equal(t, expected, strings.Count(toJSON(t, cluster.job.BuildStatus(variant == 1))+toJSON(t, page), "secret"))
	}
}

func TestContainerPrefix(t *testing.T) {
	cluster := newFakeCluster(t, 9, newJobSpec(newGroupSpec("a", 0, withArray("1-3"))))
	cluster.runUntilIdle()
	for expected, query := range map[string]model.JobOutputQuery{"": {}, "a.": {Group: "a"}, "a.2.": {Index: new(2)}, "a.2.1.": {Index: new(2), Attempt: 1}} {
		prefix, err := cluster.job.GetContainerPrefix(query)
		require.NoError(t, err)
		require.Equal(t, expected, prefix)
	}
	for expected, query := range map[string]model.JobOutputQuery{
		"its tasks are 1-3": {Index: new(4)}, "it has had 1": {Index: new(1), Attempt: 2}, "name the task": {Attempt: 1}, "no group": {Group: "b"},
	} {
		_, err := cluster.job.GetContainerPrefix(query)
		require.ErrorContains(t, err, expected)
	}
}
