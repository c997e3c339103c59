package jobs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"corona/model"
)

func (j *Job) buildContainerID(group *taskGroup, task *activeTask) model.ContainerID {
	attempt := model.TaskAttempt{Group: group.spec.Name, Index: group.indices.GetIndex(task.Position), Number: task.AttemptCount}
	return model.ContainerID{Session: j.Session(), Name: attempt.ContainerPrefix() + strconv.Itoa(int(task.Grant))}
}

func (j *Job) buildLaunchRequest(group *taskGroup, task *activeTask) model.LaunchRequest {
	if group.containerSpec == nil {
		spec := group.spec.Container
		spec.User, spec.Admin = j.User, j.Admin
		spec.Env = slices.Concat(spec.Env, j.buildAddressEnv(),
			[]string{fmt.Sprint("CORONA_JOB_ID=", j.ID), "CORONA_GROUP=" + group.spec.Name})
		group.containerSpec = &spec
	}
	launch := model.LaunchRequest{
		ID: j.buildContainerID(group, task), GrantID: task.Grant, Spec: group.containerSpec, KeepGrant: true, NotifyOnStart: group.spec.Service,
		Env: []string{
			"CORONA_TASK_INDEX=" + strconv.Itoa(group.indices.GetIndex(task.Position)),
			"CORONA_TASK_ATTEMPT=" + strconv.Itoa(task.AttemptCount),
			"CORONA_TASK_COUNT=" + strconv.Itoa(group.Count),
		},
	}
	if len(group.spec.Lines) > 0 {
		line := group.spec.Lines[task.Position]
		launch.Args, launch.Env = []string{line}, append(launch.Env, "CORONA_TASK_LINE="+line)
	}
	return launch
}

// buildAddressEnv returns the environment variables with the addresses of service and gang members, in index order.
func (j *Job) buildAddressEnv() []string {
	var env []string
	for _, group := range j.Groups {
		if !j.Spec.HasPublishedAddresses(group.spec) {
			continue
		}
		variables := model.ListAddressVariables(group.spec)
		values := make([][]string, len(variables))
		for _, task := range group.listActiveTasks() {
			if task.Phase == phaseQueued || task.TargetState != "" {
				continue
			}
			placement := group.Slots[task.Grant].Placement
			values[0] = append(values[0], placement.Host)
			for i, address := range placement.formatAddresses() {
				values[i+1] = append(values[i+1], address)
			}
		}
		for i, variable := range variables {
			env = append(env, variable+"="+strings.Join(values[i], ","))
		}
	}
	return env
}

func (p Placement) formatAddresses() []string {
	addresses := make([]string, len(p.Ports))
	for i, port := range p.Ports {
		addresses[i] = model.FormatAddress(p.Host, port)
	}
	return addresses
}

// Short tasks are launched in batches, so that many share the latency of one log commit.
const (
	targetBatchDuration = 100 * time.Millisecond // target duration for which a batch holds its grant
	maxBatchSize        = 64
)

// runTimeEstimator is a moving average of a group's task run times. It is not stored, so a new leader starts empty.
type runTimeEstimator struct {
	meanRunTime time.Duration
	sampleCount int
}

func (e *runTimeEstimator) observeExit(exit model.ExitStatus) {
	const windowSize = 8
	switch {
	case exit.Reason == model.ExitNotStarted:
		*e = runTimeEstimator{}
	case !exit.IsInterrupted():
		e.sampleCount++
		e.meanRunTime += (exit.RunTime - e.meanRunTime) / time.Duration(min(e.sampleCount, windowSize))
	}
}

// computeBatchSize returns the task count for one grant. It decreases towards the end of an array, so that all grants
// finish at about the same time.
func (e *runTimeEstimator) computeBatchSize(dueCount, grantCount int) int {
	return max(1, min(int(targetBatchDuration/max(e.meanRunTime, 1)), maxBatchSize, e.sampleCount, dueCount/(2*grantCount)))
}
