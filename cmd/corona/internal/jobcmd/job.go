// Package jobcmd implements `corona run`, `corona submit` and `corona job`.
package jobcmd

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/clustermanager/jobs"
	"corona/cmd/corona/internal/cli"
	"corona/cmd/corona/internal/output"
	"corona/model"
)

func NewJobCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "job",
		Short: "Inspect, cancel, retry and scale jobs",
		Long:  "Inspect, cancel, retry and scale jobs.\n\nA JOB is an id, or `last` for your latest. A TASK is an index, a group or GROUP.INDEX.",
	}
	c := &jobCommands{remote: cli.BindRemoteFlags(cmd), printer: output.BindPrinter(cmd)}
	cmd.AddCommand(c.newListCommand(), c.newShowCommand(), c.newLogsCommand(), c.newWaitCommand(),
		c.newCancelCommand(), c.newRetryCommand(), c.newScaleCommand(), c.newFetchCommand())
	return cmd
}

type jobCommands struct {
	remote  *cli.RemoteFlags
	printer *output.Printer
	conn    *client.Conn
}

func (c *jobCommands) withConnection(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return c.remote.WithConnection(func(cmd *cobra.Command, conn *client.Conn, args []string) error {
		c.conn = conn
		return run(cmd, args)
	})
}

// withJobID returns a handler that resolves the first argument to one job ID, and passes the other arguments to run.
func (c *jobCommands) withJobID(run func(cmd *cobra.Command, id int64, args []string) error) func(*cobra.Command, []string) error {
	return c.withConnection(func(cmd *cobra.Command, args []string) error {
		ids, err := c.resolveJobIDs(cmd, args[0])
		if err != nil {
			return err
		}
		if len(ids) > 1 {
			return fmt.Errorf("%s accepts one job, and %s matches %d", cmd.CommandPath(), args[0], len(ids))
		}
		return run(cmd, ids[0], args[1:])
	})
}

// forEachJob returns a handler that calls run for each job ID or range in the arguments. It continues after an error, unless
// the manager is unreachable.
func (c *jobCommands) forEachJob(run func(cmd *cobra.Command, id int64) error) func(*cobra.Command, []string) error {
	return c.withConnection(func(cmd *cobra.Command, args []string) error {
		var jobIDs []int64
		for _, arg := range args {
			ids, err := c.resolveJobIDs(cmd, arg)
			if err != nil {
				return err
			}
			jobIDs = append(jobIDs, ids...)
		}
		var firstExitCode, joinedErr error
		for _, id := range jobIDs {
			err := run(cmd, id)
			if _, isExitCode := errors.AsType[cli.ExitCode](err); isExitCode {
				firstExitCode = cmp.Or(firstExitCode, err)
				continue
			}
			joinedErr = errors.Join(joinedErr, err)
			if errors.Is(err, client.ErrUnreachable) {
				break
			}
		}
		return cmp.Or(joinedErr, firstExitCode)
	})
}

func (c *jobCommands) resolveJobIDs(cmd *cobra.Command, arg string) ([]int64, error) {
	if arg == "last" {
		page, err := c.conn.ListJobs(cmd.Context(), model.JobQuery{OwnedByCaller: true, Limit: 1})
		if err != nil || len(page.Jobs) == 0 {
			return nil, cmp.Or(err, errors.New("you have no jobs yet; start one with `corona run` or `corona submit`"))
		}
		return []int64{page.Jobs[0].ID}, nil
	}
	if ids, ok := parseIDSpan(arg); ok {
		return ids, nil
	}
	idRange, err := model.ParseIndexRange(arg)
	if err != nil || idRange.Len() > jobs.MaxActiveJobs {
		return nil, fmt.Errorf("%.80q is not a job's id, `last`, or a range of up to %d ids such as 3-7; see `corona job list`", arg, jobs.MaxActiveJobs)
	}
	ids := make([]int64, idRange.Len())
	for i := range ids {
		ids[i] = int64(idRange.GetIndex(i))
	}
	return ids, nil
}

// parseIDSpan parses ID or FIRST-LAST. After a restore, ids exceed the limit that model.ParseIndexRange has for an index.
func parseIDSpan(text string) (ids []int64, ok bool) {
	firstText, lastText, isSpan := strings.Cut(text, "-")
	if !isSpan {
		lastText = firstText
	}
	first, firstErr := strconv.ParseUint(firstText, 10, 62)
	last, lastErr := strconv.ParseUint(lastText, 10, 62)
	if firstErr != nil || lastErr != nil || last < first || last-first >= jobs.MaxActiveJobs {
		return nil, false
	}
	for id := first; id <= last; id++ {
		ids = append(ids, int64(id))
	}
	return ids, true
}

func (c *jobCommands) newWaitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait JOB...",
		Short: "Wait for jobs to end",
		Long:  "Wait for jobs to end. Ctrl-C stops the command and leaves the jobs running.\n\n" + exitCodesHelp,
		Args:  cobra.MinimumNArgs(1),
	}
	timeout, startedAt := cmd.Flags().Duration("timeout", 0, "time out after this `TIME`, with exit code 124"), time.Now()
	cmd.RunE = c.forEachJob(func(cmd *cobra.Command, id int64) error {
		bar := newProgressReporter(cmd, c.conn)
		defer bar.eraseBar()
		for {
			pollTimeout := bar.getUpdateInterval()
			if *timeout > 0 {
				pollTimeout = min(pollTimeout, *timeout-time.Since(startedAt))
			}
			job, err := c.conn.WaitJob(cmd.Context(), id, pollTimeout)
			switch {
			case err != nil:
				return err
			case job.State.IsTerminal():
				bar.eraseBar()
				if c.printer.JSON {
					err = c.printer.PrintJSON(job)
				}
				return cmp.Or(err, reportOutcome(cmd, c.conn, job))
			case pollTimeout <= 0:
				bar.printMessage(fmt.Sprintf("job %d is still %s: %s", id, job.State, job.Tasks))
				return exitTimedOut
			}
			bar.updateProgress(job)
		}
	})
	return withJobExitCodes(cmd)
}

// printJobState prints the job summary that a mutation returned, or returns the mutation's err.
func (c *jobCommands) printJobState(job model.JobSummary, err error) error {
	if err != nil {
		return err
	}
	if c.printer.JSON {
		return c.printer.PrintJSON(job)
	}
	_, err = fmt.Fprintf(c.printer.Command.OutOrStdout(), "job %d: %s (%s)\n", job.ID, job.State, job.Tasks)
	return err
}

func (c *jobCommands) newCancelCommand() *cobra.Command {
	return &cobra.Command{
		Use: "cancel JOB...", Short: "Stop the tasks of jobs", Args: cobra.MinimumNArgs(1),
		RunE: c.forEachJob(func(cmd *cobra.Command, id int64) error { return c.printJobState(c.conn.CancelJob(cmd.Context(), id)) }),
	}
}

func (c *jobCommands) newRetryCommand() *cobra.Command {
	return &cobra.Command{
		Use: "retry JOB...", Short: "Run the failed and cancelled tasks of jobs again", Args: cobra.MinimumNArgs(1),
		RunE: c.forEachJob(func(cmd *cobra.Command, id int64) error { return c.printJobState(c.conn.RetryJob(cmd.Context(), id)) }),
	}
}

func (c *jobCommands) newScaleCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "scale JOB [GROUP] COUNT",
		Short:   "Set the number of a service's instances",
		Long:    "Set the number of a service's instances. The highest indices stop first. A job's only service needs no GROUP.",
		Example: "  corona job scale last worker 8",
		Args:    cobra.RangeArgs(2, 3),
		RunE: c.withJobID(func(cmd *cobra.Command, id int64, args []string) error {
			countIndex := len(args) - 1
			count, err := strconv.Atoi(args[countIndex])
			if err != nil {
				return fmt.Errorf("%.80q is not a count; write: corona job scale JOB [GROUP] COUNT", args[countIndex])
			}
			return c.printJobState(c.conn.ScaleJob(cmd.Context(), id, strings.Join(args[:countIndex], ""), count))
		}),
	}
}
