package jobs

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/model"
)

func TestHistoryIsBounded(t *testing.T) {
	table, now := NewTable(), time.UnixMilli(1)
	submitJob := func(spec *model.JobSpec) *Job {
		id := table.LastID + 1
		job := New(Submission{ID: id, User: "ann", Spec: spec}, fmt.Sprint("s", id), "g.p")
		table.Add(job)
		return job
	}
	endJob := func(job *Job) {
		now = now.Add(time.Millisecond)
		table.ApplyChange(job, &Change{Op: opEndJob, State: model.StateFailed, EndedAt: now})
	}
	running, retried := submitJob(newJobSpec(newGroupSpec("a", 1))), submitJob(newJobSpec(newGroupSpec("a", 1)))
	endJob(retried)
	table.ApplyChange(retried, &Change{Op: opReopenJob, Text: "again", Pool: "other.p"})
	for range MaxHistoryJobs + 5 {
		endJob(submitJob(newJobSpec(newGroupSpec("a", 1))))
	}
	require.Equal(t, running, table.FindBySession("s1"))
	require.Equal(t, retried, table.FindBySession("again"))
	require.Nil(t, table.Get(7))
	require.EqualValues(t, 8, table.Get(8).ID)

	page := table.List(model.JobQuery{Pool: "g", Offset: 1, Limit: 2})
	require.Equal(t, [3]int64{MaxHistoryJobs + 1, MaxHistoryJobs + 6, MaxHistoryJobs + 5}, [3]int64{int64(page.Total), page.Jobs[0].ID, page.Jobs[1].ID})
	require.Equal(t, 2, table.List(model.JobQuery{Active: true, Search: "TES"}).Total)

	largeSpec := newJobSpec(newGroupSpec("a", 0, func(group *model.TaskGroupSpec) { group.Lines = []string{strings.Repeat("x", MaxHistoryBytes/3)} }))
	for range 4 {
		endJob(submitJob(largeSpec))
	}
	require.Equal(t, 2, table.List(model.JobQuery{State: model.StateFailed}).Total)

	for range MaxActiveBytes / largeSpec.EstimateMemoryBytes() {
		require.NoError(t, table.CheckAdmission(largeSpec))
		submitJob(largeSpec)
	}
	require.ErrorContains(t, table.CheckAdmission(largeSpec), "wait for some to end")
}
