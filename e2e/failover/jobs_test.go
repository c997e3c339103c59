package failover

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"

	"corona/client"
	"corona/internal/testutil"
	"corona/model"
)

const tasksPerJob = 8

// submitter runs jobs sequentially with `corona run`, and checks each against its execution log, its stdout and the manager's record.
type submitter struct {
	group    *testutil.Group
	jobCount atomic.Int64
}

func newSubmitter(g *testutil.Group) *submitter {
	testutil.StartAgentProcess(g.T, g.Admin, "agent")
	return &submitter{group: g}
}

func (s *submitter) runJob(ctx context.Context) error {
	id := s.jobCount.Load() + 1
	executionLogPath := s.group.ResolvePath(fmt.Sprint("ran-", id))
	script := fmt.Sprintf("#!/bin/sh\nsleep 0.1\necho \"$CORONA_TASK_INDEX.$CORONA_TASK_ATTEMPT\" | tee -a '%s'\n", executionLogPath)
	if err := os.WriteFile(s.group.ResolvePath("task.sh"), []byte(script), 0o700); err != nil {
		return err
	}
	var stdout, stderr strings.Builder
	run := exec.CommandContext(ctx, s.group.Binary, "run", "--array", fmt.Sprint("1-", tasksPerJob), "--", "./task.sh")
	run.Dir, run.Env, run.Stdout, run.Stderr = s.group.Dir, s.group.Env, &stdout, &stderr
	if err := run.Run(); err != nil && stdout.Len() == 0 && strings.Contains(stderr.String(), client.ErrUnreachable.Error()) {
		return nil // the CLI does not retry if all members are down when it starts
	} else if err != nil {
		return fmt.Errorf("job %d: %w: %s", id, err, &stderr)
	}
	executionLog, err := os.ReadFile(executionLogPath)
	if err != nil {
		return err
	}
	for source, text := range map[string]string{"execution log": string(executionLog), "stdout": stdout.String()} {
		if !hasOneLinePerTask(text) {
			return fmt.Errorf("job %d: %s is %q, expected one line per task", id, source, text)
		}
	}
	page, err := s.group.Admin.ListJobs(ctx, model.JobQuery{Limit: 1})
	if err != nil {
		return err
	}
	if lastJob := page.Jobs[0]; lastJob.ID != id || lastJob.Tasks != (model.TaskCounts{Total: tasksPerJob, Succeeded: tasksPerJob}) {
		return fmt.Errorf("after %d submissions the last job is %+v", id, lastJob)
	}
	s.jobCount.Add(1)
	return nil
}

// hasOneLinePerTask reports whether the lines end in INDEX.1, one for each index.
func hasOneLinePerTask(text string) bool {
	lines := slices.Collect(strings.Lines(text))
	for index := 1; index <= tasksPerJob; index++ {
		if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasSuffix(line, fmt.Sprint(index, ".1\n")) }) {
			return false
		}
	}
	return len(lines) == tasksPerJob
}
