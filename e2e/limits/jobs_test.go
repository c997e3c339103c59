//go:build linux

package limits

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/gen-go/common"
	"corona/gen-go/files"
	"corona/gen-go/jobsapi"
	"corona/model"
)

type groupSpec = jobsapi.GroupSpec

// makeJobSpec returns a job with the given groups, and sets defaults for their required fields.
func makeJobSpec(name string, groups ...groupSpec) *jobsapi.JobSpec {
	return &jobsapi.JobSpec{Name: name, Groups: makeSlice(len(groups), func(i int) *groupSpec {
		g := groups[i]
		if g.Name == "" {
			g.Name = fmt.Sprint("g", i)
		}
		if g.Run == nil {
			g.Run = &common.LaunchSpec{}
		}
		if g.Size == nil {
			g.Size = makeResources()
		}
		if g.Indices == "" && g.Lines == nil {
			g.Count = max(g.Count, 1)
		}
		g.Run.Argv = append([]string{"x"}, g.Run.Argv...)
		return &g
	})}
}

// submitJob uses the generated Thrift client, so that package client's validation does not run first.
func (m *manager) submitJob(spec *jobsapi.JobSpec) (*jobsapi.JobSummary, error) {
	return jobsapi.NewJobsClient(m.Admin.NewThriftClient(jobsapi.JOBS_PATH)).Submit(m.T.Context(), spec)
}

func (m *manager) submitAndCancel(spec *jobsapi.JobSpec) error {
	submitted, err := m.submitJob(spec)
	if err == nil {
		require.NoError(m.T, discardResult(m.Admin.CancelJob(m.T.Context(), submitted.ID)))
	}
	return err
}

func makeDigest(i int) string { return fmt.Sprintf("%064x", i) }

// TestJobs checks the limits in jobs.md. There is no agent, so no task runs and no URL is fetched.
func TestJobs(t *testing.T) {
	m := startManager(t, gib)
	submitGroups := func(groups ...groupSpec) error { return m.submitAndCancel(makeJobSpec("j", groups...)) }
	submitLaunch := func(spec common.LaunchSpec) error { return submitGroups(groupSpec{Run: &spec}) }
	makeFile := func(path string) *common.File {
		return &common.File{Path: path, Sha256: makeDigest(0), URL: "http://" + m.Manager.HTTPAddr}
	}
	m.assertLimits(
		limit{"tasks", 10_000_000, "limit of 10000000", func(n int) error { return submitGroups(groupSpec{Count: 1}, groupSpec{Indices: fmt.Sprint("2-", n)}) }},
		limit{"groups", 100, "limit of 100", func(n int) error { return submitGroups(make([]groupSpec, n)...) }},
		limit{"a job's name", 200, "1 to 200 bytes", func(n int) error { return m.submitAndCancel(makeJobSpec(makeString(n), groupSpec{})) }},
		limit{"a group's name", 64, "up to 63", func(n int) error { return submitGroups(groupSpec{Name: makeString(n)}) }},
		limit{"an index", 999_999_999, "highest index is 999999999", func(n int) error { return submitGroups(groupSpec{Indices: strconv.Itoa(n)}) }},
		limit{"parts of a range", 100_000, "limit of 100000", func(n int) error {
			return submitGroups(groupSpec{Indices: strings.Join(makeSlice(n, strconv.Itoa), ",")})
		}},
		limit{"lines", 1_000_000, "limit of 1000000", func(n int) error { return submitGroups(groupSpec{Lines: slices.Repeat([]string{"x"}, n)}) }},
		limit{"a line", 16 * kib, "limit of 16384", func(n int) error { return submitGroups(groupSpec{Lines: []string{makeString(n)}}) }},
		limit{"all lines", 16 * mib, "limit of 16 MiB", func(n int) error { return submitGroups(groupSpec{Lines: makeStrings(n, 16*kib)}) }},
		limit{"arguments and environment", 128*kib - 1, "limit is 131071", func(n int) error {
			return submitLaunch(common.LaunchSpec{Argv: makeStrings(n-len("x A=b "), kib), Env: []string{"A=b"}})
		}},
		limit{"files", 1000, "limit of 1000", func(n int) error {
			return submitLaunch(common.LaunchSpec{Files: makeSlice(n, func(i int) *common.File { return makeFile(strconv.Itoa(i)) })})
		}},
		limit{"a file's path", 4095, "4095", func(n int) error {
			return submitLaunch(common.LaunchSpec{Files: []*common.File{makeFile(makeString(n))}})
		}},
		limit{"a working directory", 4095, "4095", func(n int) error { return submitLaunch(common.LaunchSpec{Cwd: "/" + makeString(n-1)}) }},
		limit{"an output pattern", 4095, "4095", func(n int) error { return submitLaunch(common.LaunchSpec{Outputs: []string{makeString(n)}}) }},
		limit{"output patterns", 100, "limit of 100", func(n int) error { return submitLaunch(common.LaunchSpec{Outputs: makeNames(n)}) }},
		limit{"ports", 32, "limit of 32", func(n int) error { return submitLaunch(common.LaunchSpec{Ports: makeNames(n)}) }},
		limit{"grace period", 3_600_000, "to 1h", func(n int) error { return submitLaunch(common.LaunchSpec{GraceMs: int64(n)}) }},
		limit{"hosts", 1000, "limit of 1000", func(n int) error { return submitGroups(groupSpec{Hosts: makeNames(n)}) }},
		limit{"labels", 1000, "limit of 1000", func(n int) error { return submitGroups(groupSpec{Labels: makeNames(n)}) }},
		limit{"resources", 256, "limit is 256", func(n int) error { return submitGroups(groupSpec{Size: makeResources(makeNames(n)...)}) }},
		limit{"an amount", maxInt32, "2147483647", func(n int) error { return submitGroups(groupSpec{Size: &common.Resources{Cpus: int64(n)}}) }},
		limit{"addresses", 2000, "limit is 2000", func(n int) error { return submitGroups(groupSpec{Gang: true, Count: int32(n)}) }},
		limit{"retries", 100, "0 to 100", func(n int) error { return submitGroups(groupSpec{Retries: int32(n)}) }},
	)
	m.assertRejected("billions of tasks", submitGroups(groupSpec{Count: maxInt32}), "to 10000000")

	ctx := t.Context()
	service, err := m.submitJob(makeJobSpec("j", groupSpec{IsService: true, Restart: string(model.RestartAlways)}))
	require.NoError(t, err)
	m.assertLimits(limit{"scaling", 2000, "to 2000", func(n int) error { return discardResult(m.Admin.ScaleJob(ctx, service.ID, "", n)) }})
	m.assertRejected("scaling to billions", discardResult(m.Admin.ScaleJob(ctx, service.ID, "", maxInt32)), "2000")

	retriedJob, err := m.submitJob(makeJobSpec("j", groupSpec{}))
	require.NoError(t, err)
	cancelAndRetry := func() error {
		require.NoError(t, discardResult(m.Admin.CancelJob(ctx, retriedJob.ID)))
		return discardResult(m.Admin.RetryJob(ctx, retriedJob.ID))
	}
	for range 99 {
		require.NoError(t, cancelAndRetry())
	}
	m.assertRejected("runs of an ended job", cancelAndRetry(), "has run 100 times")
	for range 999 {
		require.NoError(t, submitGroups(groupSpec{}))
	}
	require.NoError(t, discardResult(m.Admin.GetJob(ctx, retriedJob.ID)))
	require.NoError(t, submitGroups(groupSpec{}))
	m.assertRejected("the job before the last 1,000", discardResult(m.Admin.GetJob(ctx, retriedJob.ID)), "dropped out of the history")
	for _, cursor := range []string{"{}", strings.Repeat("[", mib), `["AAAA"]`} {
		m.assertRejected("a cursor", discardResult(m.Admin.ReadJobOutput(ctx, service.ID, model.JobOutputQuery{Streams: client.LogStreams, Cursor: []byte(cursor)},
			func(model.JobOutputPage) error { return nil })), "not one that a page gave")
	}
}

func TestJobHistoryBytesLimit(t *testing.T) {
	m := startManager(t, gib)
	for range 5 {
		require.NoError(t, m.submitAndCancel(makeJobSpec("j", groupSpec{Lines: makeStrings(13*mib, 16*kib)})))
	}
	m.assertRejected("the job before the last 64 MiB", discardResult(m.Admin.GetJob(t.Context(), 1)), "dropped out of the history")
	require.NoError(t, discardResult(m.Admin.GetJob(t.Context(), 2)))
}

func TestUploads(t *testing.T) {
	m := startManager(t, gib)
	uploadChunk := func(file, size, chunkSize int) error {
		return discardResult(files.NewFilesClient(m.Admin.NewThriftClient(files.FILES_PATH)).Upload(t.Context(), makeDigest(file), int64(size), 0, make([]byte, chunkSize)))
	}
	m.assertLimits(
		limit{"a file", 64 * mib, "more than the 64 MiB", func(n int) error { return uploadChunk(1, n, 0) }},
		limit{"a chunk", 512 * kib, "has 524289 bytes, limit is 524288", func(n int) error { return uploadChunk(2, 64*mib, n) }},
	)
	m.assertRejected("a file of exabytes", uploadChunk(3, 1<<62, 0), "more than the 64 MiB")
	require.NoError(t, uploadChunk(3, 64*mib, 0))
	require.NoError(t, uploadChunk(4, 63*mib, 0))
	m.assertRejected("all uploads", uploadChunk(5, mib, 0), "at most 256 MiB")
}
