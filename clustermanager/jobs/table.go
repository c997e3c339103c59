package jobs

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"corona/model"
)

// The history holds the most recently ended jobs within both limits, and always at least one.
const (
	MaxHistoryJobs  = 1000
	MaxHistoryBytes = 64 << 20
)

// The limits of all jobs that have not ended.
const (
	MaxActiveJobs  = 100_000
	MaxActiveBytes = 1 << 30 // of their specs
)

// Table holds the active jobs and a bounded history of ended jobs.
type Table struct {
	// LastID only increases, so a job ID is never reused.
	LastID int64

	jobs         []*Job // sorted by ID
	bySession    map[string]*Job
	byAnySession map[string]*Job // includes earlier sessions and ended jobs
	history      []*Job          // sorted by end time
	historyBytes int             // estimated size of history
	activeBytes  int             // estimated size of the active jobs' specs
}

func NewTable() *Table { return &Table{bySession: map[string]*Job{}, byAnySession: map[string]*Job{}} }

func (t *Table) Add(job *Job) {
	t.LastID = max(t.LastID, job.ID)
	i, _ := t.searchByID(job.ID)
	t.jobs = slices.Insert(t.jobs, i, job)
	t.indexJob(job)
}

func compareByEndTime(a, b *Job) int {
	return cmp.Or(a.EndedAt.Compare(b.EndedAt), cmp.Compare(a.ID, b.ID))
}

func (t *Table) indexJob(job *Job) {
	for _, handle := range job.Sessions {
		t.byAnySession[handle] = job
	}
	if !job.State.IsTerminal() {
		t.bySession[job.Session()] = job
		t.activeBytes += job.Spec.EstimateMemoryBytes()
		return
	}
	t.history = insertSorted(t.history, job, compareByEndTime)
	t.historyBytes += job.estimateHistoryBytes()
}

// ApplyChange applies change to job, and updates the indexes and the history.
func (t *Table) ApplyChange(job *Job, change *Change) {
	switch change.Op {
	case opReopenJob:
		t.removeFromHistory(job)
		job.ApplyChange(change)
		t.indexJob(job)
	case opEndJob:
		delete(t.bySession, job.Session())
		t.activeBytes -= job.Spec.EstimateMemoryBytes()
		job.ApplyChange(change)
		for len(t.history) > 0 && (len(t.history) >= MaxHistoryJobs || t.historyBytes+job.estimateHistoryBytes() > MaxHistoryBytes) {
			t.evictJob(t.history[0])
		}
		t.indexJob(job)
	default:
		job.ApplyChange(change)
	}
}

func (t *Table) removeFromHistory(job *Job) {
	i := slices.Index(t.history, job)
	t.history = slices.Delete(t.history, i, i+1)
	t.historyBytes -= job.estimateHistoryBytes()
}

func (t *Table) evictJob(job *Job) {
	t.removeFromHistory(job)
	for _, handle := range job.Sessions {
		delete(t.byAnySession, handle)
	}
	i, _ := t.searchByID(job.ID)
	t.jobs = slices.Delete(t.jobs, i, i+1)
}

// estimateHistoryBytes returns the approximate heap size of an ended job.
func (j *Job) estimateHistoryBytes() int {
	const intervalBytes, resultBytes = 16, 128
	totalBytes := j.Spec.EstimateMemoryBytes()
	for _, group := range j.Groups {
		for _, tasks := range group.TaskSets {
			for _, set := range tasks.ByAttempts {
				totalBytes += len(set) * intervalBytes
			}
		}
		for _, result := range group.Results {
			totalBytes += resultBytes + len(result.Exit.Diagnostics)
		}
	}
	return totalBytes
}

func (t *Table) searchByID(id int64) (int, bool) {
	return slices.BinarySearchFunc(t.jobs, id, func(job *Job, id int64) int { return cmp.Compare(job.ID, id) })
}

// Get returns the job with the given id, or nil.
func (t *Table) Get(id int64) *Job {
	if i, found := t.searchByID(id); found {
		return t.jobs[i]
	}
	return nil
}

// All returns the jobs sorted by ID. The caller must not modify the slice.
func (t *Table) All() []*Job { return t.jobs }

// CheckAdmission returns an error if a job with spec would exceed MaxActiveJobs or MaxActiveBytes.
func (t *Table) CheckAdmission(spec *model.JobSpec) error {
	if len(t.bySession) >= MaxActiveJobs || t.activeBytes+spec.EstimateMemoryBytes() > MaxActiveBytes {
		return fmt.Errorf("the manager holds as many running jobs as it may (%d, or %d MiB of commands and lines); wait for some to end",
			MaxActiveJobs, MaxActiveBytes>>20)
	}
	return nil
}

// FindBySession returns the active job whose latest session has the given handle, or nil.
func (t *Table) FindBySession(handle string) *Job { return t.bySession[handle] }

func (t *Table) FindByAnySession(handle string) *Job { return t.byAnySession[handle] }

// List returns the page of jobs that query selects, newest first.
func (t *Table) List(query model.JobQuery) model.JobPage {
	page, limit := model.JobPage{Jobs: []model.JobSummary{}}, clampPageSize(query.Limit)
	query.Search = strings.ToLower(query.Search)
	for _, job := range slices.Backward(t.jobs) {
		if !matchesQuery(job, &query) {
			continue
		}
		page.Total++
		if page.Total > query.Offset && len(page.Jobs) < limit {
			page.Jobs = append(page.Jobs, job.Summary())
		}
	}
	return page
}

func matchesQuery(job *Job, query *model.JobQuery) bool {
	switch {
	case query.User != "" && query.User != job.User, query.State != "" && query.State != job.State, query.Active && job.State.IsTerminal():
		return false
	case query.Pool != "" && query.Pool != job.Pool && !strings.HasPrefix(job.Pool, query.Pool+"."):
		return false
	}
	return query.Search == "" || query.Search == strconv.FormatInt(job.ID, 10) ||
		strings.Contains(strings.ToLower(job.Spec.Name), query.Search) || strings.Contains(strings.ToLower(job.User), query.Search)
}
