package jobstate

import (
	"fmt"
	"slices"

	"corona/clustermanager/jobs"
	"corona/clustermanager/state/record"
)

type jobSubmitted struct {
	Submission    jobs.Submission `json:"submission"`
	SessionHandle string          `json:"session"`
	Pool          string          `json:"pool"`
}

func (*jobSubmitted) Kind() record.Kind                         { return record.KindJobSubmitted }
func (r *jobSubmitted) CodeFields(c *record.Codec, _ *JobTable) { c.CodeJSON(r) }
func (r *jobSubmitted) Apply(t *JobTable)                       { t.addJob(jobs.New(r.Submission, r.SessionHandle, r.Pool)) }

func (t *JobTable) addJob(job *jobs.Job) {
	t.Jobs.Add(job)
	t.updatePinnedFiles(job)
}

// updatePinnedFiles pins the uploads of job only while it is active: those of the entire history would not fit.
func (t *JobTable) updatePinnedFiles(job *jobs.Job) {
	if owner := fmt.Sprint("job ", job.ID); job.State.IsTerminal() {
		t.UnpinFiles(owner)
	} else {
		t.PinFiles(owner, job.Spec.ListContainerSpecs()...)
	}
}

type jobChanged struct {
	job    *jobs.Job
	change jobs.Change
}

func (*jobChanged) Kind() record.Kind { return record.KindJobChanged }
func (r *jobChanged) GetTarget() any  { return r.job }

func (r *jobChanged) CodeFields(c *record.Codec, t *JobTable) {
	if c.Decoding {
		var id int64
		c.CodeInt(&id)
		if r.job = t.Jobs.Get(id); r.job == nil {
			c.Failf("record references unknown job ID %d", id)
		}
	} else {
		c.CodeInt(&r.job.ID)
	}
	c.CodeJSON(&r.change)
}

func (r *jobChanged) Apply(t *JobTable) {
	wasTerminal := r.job.State.IsTerminal()
	t.Jobs.ApplyChange(r.job, &r.change)
	if r.job.State.IsTerminal() != wasTerminal {
		t.updatePinnedFiles(r.job)
	}
}

// jobRestored occurs only in snapshots.
type jobRestored struct {
	Submission jobs.Submission `json:"submission"`
	Progress   jobs.Progress   `json:"progress"`
}

func (*jobRestored) Kind() record.Kind                         { return record.KindJobRestored }
func (r *jobRestored) CodeFields(c *record.Codec, _ *JobTable) { c.CodeJSON(r) }
func (r *jobRestored) Apply(t *JobTable)                       { t.addJob(jobs.RestoreJob(r.Submission, r.Progress)) }

type lastJobIDSet struct{ lastID int64 }

func (*lastJobIDSet) Kind() record.Kind                         { return record.KindLastJobIDSet }
func (r *lastJobIDSet) CodeFields(c *record.Codec, _ *JobTable) { c.CodeInt(&r.lastID) }
func (r *lastJobIDSet) Apply(t *JobTable)                       { t.Jobs.LastID = r.lastID }

func (t *JobTable) WriteLastJobID(w *record.EntryWriter) {
	w.AddRecord(t, &lastJobIDSet{t.Jobs.LastID})
}

func (t *JobTable) CaptureJobs() record.Section {
	return record.NewIncrementalSection(slices.Clone(t.Jobs.All()), func(job *jobs.Job) []byte {
		var encoder record.Codec
		encoder.WriteRecord(t, &jobRestored{job.Submission, job.Progress})
		return encoder.Bytes
	})
}
