package query

import (
	"cmp"
	"slices"
	"strconv"

	"corona/clustermanager/jobs"
	"corona/clustermanager/state"
	"corona/model"
)

// JobStates are the valid values of Query.State for jobs. StateActive matches every non-terminal state.
var JobStates = append([]string{StateActive}, FormatJobStates(model.JobStates)...)

func FormatJobStates(states []model.JobState) (names []string) {
	for _, state := range states {
		names = append(names, string(state))
	}
	return names
}

var JobSortOrders = SortOrders[model.JobSummary]{
	"id":     newComparator(func(j *model.JobSummary) int64 { return j.ID }),
	"name":   func(a, b *model.JobSummary) int { return compareNames(a.Name, b.Name) },
	"user":   newComparator(func(j *model.JobSummary) string { return j.User }),
	"pool":   newComparator(func(j *model.JobSummary) string { return j.Pool }),
	"state":  newComparator(func(j *model.JobSummary) model.JobState { return j.State }),
	"tasks":  newComparator(func(j *model.JobSummary) int { return j.Tasks.Total }),
	"failed": newComparator(func(j *model.JobSummary) int { return j.Tasks.Failed }),
}

func (qs *QueryService) copyJobs() ([]model.JobSummary, error) {
	const jobsPerBatch = 2048
	var allJobs []*jobs.Job
	if err := qs.readState(func(s *state.State) { allJobs = slices.Clone(s.Jobs.All()) }); err != nil {
		return nil, err
	}
	slices.Reverse(allJobs)
	rows := make([]model.JobSummary, 0, len(allJobs))
	err := qs.visitInBatches(allJobs, jobsPerBatch, func(_ *state.State, job *jobs.Job) { rows = append(rows, job.Summary()) })
	return rows, err
}

// ListJobs lists running and ended jobs. The default order is newest first.
func (qs *QueryService) ListJobs(q Query) (Page[model.JobSummary], error) {
	rows, err := qs.jobs.getValue()
	if err = cmp.Or(ValidateChoice("job state", q.State, JobStates), err); err != nil {
		return Page[model.JobSummary]{}, err
	}
	matches, texts := q.newSearchMatcher(), make([]string, 0, 4)
	return SelectPage(rows, q, func(job *model.JobSummary) bool {
		return (q.State == "" || q.State == string(job.State) || q.State == StateActive && !job.State.IsTerminal()) && q.matchesOwner(job.User, job.Pool) &&
			(q.Search == "" || matches(append(texts, strconv.FormatInt(job.ID, 10), job.Name, job.User, job.Pool)))
	}, JobSortOrders)
}

func (qs *QueryService) CountJobs() (map[model.JobState]int, error) {
	rows, err := qs.jobs.getValue()
	counts := map[model.JobState]int{}
	for i := range rows {
		counts[rows[i].State]++
	}
	return counts, err
}

// findJobIDBySession returns the ID of the job whose latest session is handle, or zero.
func (qs *QueryService) findJobIDBySession(handle string) int64 {
	rows, _ := qs.jobs.getValue()
	if i := slices.IndexFunc(rows, func(j model.JobSummary) bool { return j.Session == handle }); i >= 0 {
		return rows[i].ID
	}
	return 0
}
