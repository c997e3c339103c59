package jobcmd

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/cmd/corona/internal/cli"
	"corona/cmd/corona/internal/output"
	"corona/model"
)

// selectTask narrows a query to the TASK argument, if there is one.
func selectTask(query *model.JobOutputQuery, args []string) {
	for _, task := range args {
		dotIndex := strings.LastIndex(task, ".")
		if index, err := strconv.Atoi(task[dotIndex+1:]); err == nil {
			query.Group, query.Index = task[:max(dotIndex, 0)], &index
		} else {
			query.Group = task
		}
	}
}

func (c *jobCommands) newLogsCommand() *cobra.Command {
	var query model.JobOutputQuery
	cmd := &cobra.Command{
		Use:   "logs JOB [TASK]",
		Short: "Print the logs of a job's tasks",
		Long:  "Print the logs of a job's tasks to the corresponding stdout and stderr. A TASK is an index, a group or GROUP.INDEX.",
		Example: `  corona job logs last 17 --attempt 1
  corona job logs 12 worker --follow --prefix`,
		Args: cobra.RangeArgs(1, 2),
	}
	flags := cmd.Flags()
	follow := flags.BoolP("follow", "f", false, "stream the logs until the job ends")
	prefixLines := flags.Bool("prefix", false, "put the task's name before each line")
	onlyOut, onlyErr := flags.Bool("stdout", false, "only standard output"), flags.Bool("stderr", false, "only standard error")
	flags.IntVar(&query.Attempt, "attempt", 0, "only attempt `N` of the task, counted from 1 (default all)")
	flags.Int64Var(&query.TailBytes, "tail-bytes", 0, "start each log `N` bytes before its end")
	cmd.RunE = c.withJobID(func(cmd *cobra.Command, id int64, args []string) error {
		selectTask(&query, args)
		query.Streams = client.LogStreams
		if *onlyOut && !*onlyErr {
			query.Streams = model.StreamStdout
		} else if *onlyErr && !*onlyOut {
			query.Streams = model.StreamStderr
		}
		if *follow {
			query.Wait = model.MaxOutputWait
		}
		printer := &client.LinePrinter{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(), Label: *prefixLines}
		_, err := c.conn.ReadJobOutput(cmd.Context(), id, query, printer.Print)
		flushErr := printer.Flush()
		return cmp.Or(err, flushErr, cli.CheckLogsComplete(printer.Dropped))
	})
	return cmd
}

func (c *jobCommands) newFetchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fetch JOB [TASK]",
		Short: "Download the output files that --output selected",
		Long: `Download the output files of a job's tasks that --output selected, and print their paths.

A single task's files are saved directly in the directory, and those of several tasks in INDEX/ or GROUP/INDEX/ below it.`,
		Args: cobra.RangeArgs(1, 2),
	}
	outputDirectory := cmd.Flags().String("to", "", "save into `DIR`, overwriting existing files (default job-ID)")
	cmd.RunE = c.withJobID(func(cmd *cobra.Command, id int64, args []string) error {
		var query model.JobOutputQuery
		selectTask(&query, args)
		paths := []string{}
		job, err := c.conn.GetJob(cmd.Context(), id)
		if err != nil {
			return err
		}
		printJobWarnings(cmd, job)
		if !job.State.IsTerminal() {
			cmd.PrintErrf("job %d is still %s (%s); only tasks that have ended have files\n", id, job.State, job.Tasks)
		}
		err = c.conn.FetchJobFiles(cmd.Context(), id, query, cmp.Or(*outputDirectory, fmt.Sprint("job-", id)), func(path string) {
			paths = append(paths, path)
			if !c.printer.JSON {
				fmt.Fprintln(cmd.OutOrStdout(), output.EscapeLine(path))
			}
		})
		switch {
		case c.printer.JSON:
			return cmp.Or(err, c.printer.PrintJSON(paths))
		case err == nil && len(paths) == 0:
			return fmt.Errorf("job %d has no such files; a task retains only the files that match its --output GLOB", id)
		}
		return err
	})
	return cmd
}
