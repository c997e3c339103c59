package golden

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"corona/clustermanager/jobs"
	"corona/clustermanager/state"
	"corona/conf"
	"corona/model"
	"corona/nodes"
)

// recorder is a leader whose entries and snapshots become a golden file.
type recorder struct {
	*state.State
	lines bytes.Buffer
}

func newRecorder() *recorder {
	r := &recorder{State: state.New(conf.Default())}
	r.Now = 1_800_000_000_000
	return r
}

// recordEntries schedules, appends the entries committed so far, and advances the clock.
func (r *recorder) recordEntries() {
	for r.RunScheduler() {
		continue
	}
	r.DrainDirtySessions()
	for _, entry := range r.DrainEntries() {
		r.writeLine(entryLabel, entry)
	}
	r.Now += 100
}

func (r *recorder) recordSnapshot(label string) {
	r.recordEntries()
	r.writeLine(label, captureSnapshot(r.State))
}

func (r *recorder) writeLine(label string, data []byte) {
	fmt.Fprintf(&r.lines, "%s %+q\n", label, data)
}

// runScenario commits every record kind of the unreleased version, with each field non-zero at least once.
func runScenario(r *recorder) error {
	r.RaiseRecordVersion(state.RecordVersion)
	r.BecomeLeader()
	r.SetPolicy(conf.Default().Policy)
	for _, step := range []func(*recorder) error{recordAbsentNodes, recordNodeFailures, recordRestore} {
		if err := step(r); err != nil {
			return err
		}
	}
	return nil
}

func (r *recorder) registerAgent(name string) (model.AgentIdentity, error) {
	agent := model.AgentIdentity{Name: name, Instance: "instance"}
	registration := model.AgentRegistration{AgentIdentity: agent, Host: name + "-host", DirectoryID: name,
		Capacity: model.Resources{CPUs: 2, MemoryMB: 1024}, FirstPort: 9000, LastPort: 9009}
	return agent, r.RegisterAgent(registration, 0, resolveRack)
}

func resolveRack(string) (string, bool) { return "rack", true }

func recordAbsentNodes(r *recorder) error {
	heartbeat := &nodes.Heartbeat{Name: "tracker", Host: "tracker-host", Port: 7000, CPUs: 1, FreeMemoryMB: model.UnknownAmount,
		FreeDiskGB: model.UnknownAmount}
	_, trackerErr := r.HandleNodeHeartbeat(heartbeat, resolveRack)
	_, agentErr := r.registerAgent("lost")
	err := errors.Join(trackerErr, agentErr, r.SetDraining("tracker", true))
	r.recordEntries()
	r.ResetTimeouts() // so that the last heartbeat differs from the join time
	r.Now += time.Hour.Milliseconds()
	r.Tick()
	r.recordSnapshot("absent-nodes")
	return err
}

// recordNodeFailures runs a job whose tasks fail on one node, and succeed with a warning on another.
func recordNodeFailures(r *recorder) error {
	failingAgent, failingErr := r.registerAgent("bad")
	healthyAgent, healthyErr := r.registerAgent("good")
	job, jobErr := r.SubmitJob(&model.JobSpec{Name: "job", Groups: []model.TaskGroupSpec{{
		Name: "tasks", Count: 40, Retries: 5, ExcludeHosts: []string{"excluded"},
		Size: model.Resources{CPUs: 1}, Container: model.ContainerSpec{Argv: []string{"work"}},
	}}}, "ada", false)
	if err := errors.Join(failingErr, healthyErr, jobErr); err != nil {
		return err
	}
	success := model.LaunchResult{Exit: model.ExitStatus{Reason: model.ExitCompleted, Diagnostics: "warning"}}
	failure := model.LaunchResult{Exit: model.ExitStatus{Reason: model.ExitCompleted, Code: 1}}
	nodeFault := model.LaunchResult{Exit: model.ExitStatus{Reason: model.ExitLaunchFailed, Code: model.ExitCodeUnknown}, NodeFault: true}
	for i, result := range []model.LaunchResult{failure, success, failure, nodeFault, failure} {
		if err := errors.Join(r.endContainers(failingAgent, result), r.endContainers(healthyAgent, success)); err != nil {
			return err
		}
		if i >= 3 {
			r.recordSnapshot(fmt.Sprint("node-failures-", i))
		}
	}
	_ = r.RunJobCommand(job, func(d *jobs.Driver) error { d.CancelJob("cancelled"); return nil })
	stopped := model.LaunchResult{Exit: model.ExitStatus{Reason: model.ExitStopped}}
	if err := errors.Join(r.endContainers(failingAgent, stopped), r.endContainers(healthyAgent, stopped)); err != nil {
		return err
	}
	r.recordEntries()
	return r.RunJobCommand(job, func(d *jobs.Driver) error {
		return d.RetryJob(func() (string, string, error) { return r.StartJobSession(&job.Submission) })
	})
}

func (r *recorder) endContainers(agent model.AgentIdentity, result model.LaunchResult) error {
	r.recordEntries()
	poll, err := r.PollAgent(agent, 0)
	report := model.AgentReport{IndexIDs: map[string]string{}}
	for _, launch := range poll.Launches {
		result.Serial, report.IndexIDs[launch.ID.Session] = launch.Serial, "index-"+agent.Name
		report.Ended, report.SessionsWithOutput = append(report.Ended, result), append(report.SessionsWithOutput, launch.ID.Session)
	}
	for _, serial := range poll.Stops {
		result.Serial = serial
		report.Ended = append(report.Ended, result)
	}
	r.HandleAgentReport(agent, report, false)
	return err
}

func recordRestore(r *recorder) error {
	r.recordEntries()
	marker := state.EncodeRestoreMarker()
	_, headerSize := binary.Uvarint(marker)
	r.writeLine(entryLabel, marker[headerSize:])
	if err := r.ApplyEntry(marker[headerSize:]); err != nil {
		return err
	}
	r.recordSnapshot("restore-pending")
	r.Nonce = 7
	r.BecomeLeader()
	r.recordSnapshot("restored")
	return nil
}
