package jobcmd

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"corona/cmd/corona/internal/cli"
	"corona/cmd/corona/internal/output"
	"corona/model"
)

func (c *jobCommands) newListCommand() *cobra.Command {
	var query model.JobQuery
	cmd := &cobra.Command{Use: "list", Short: "List jobs, newest first", Args: cobra.NoArgs}
	flags := cmd.Flags()
	flags.StringVar(&query.User, "user", "", "only this `USER`'s")
	flags.BoolVar(&query.OwnedByCaller, "mine", false, "only your jobs")
	flags.StringVar(&query.Pool, "pool", "", "only those in this `POOL` or below it")
	flags.StringVar((*string)(&query.State), "state", "", fmt.Sprint("only those in one `STATE` of ", model.JobStates))
	flags.BoolVar(&query.Active, "active", false, "only those that have not ended")
	flags.StringVar(&query.Search, "search", "", "only those with this `TEXT` in their name or user")
	limit := c.printer.BindLimit(cmd, 100)
	cmd.RunE = c.withConnection(func(cmd *cobra.Command, _ []string) error {
		summaries, totalCount, err := cli.CollectPages(limit(), func(offset, limit int) ([]model.JobSummary, int, error) {
			query.Offset, query.Limit = offset, limit
			page, err := c.conn.ListJobs(cmd.Context(), query)
			return page.Jobs, page.Total, err
		})
		if err != nil {
			return err
		}
		defer output.PrintTruncationNotice(cmd, len(summaries), totalCount, "jobs")
		header := []string{"ID", "NAME", "USER", "POOL", "STATE", "SUBMITTED", "TIME", "TASKS"}
		return c.printer.PrintList(summaries, header, func(j model.JobSummary) []string {
			return []string{
				fmt.Sprint(j.ID), j.Name, j.User, j.Pool, string(j.State), output.FormatTime(j.SubmittedAt), formatElapsed(j.SubmittedAt, j.EndedAt), j.Tasks.String(),
			}
		})
	})
	return cmd
}

func (c *jobCommands) newShowCommand() *cobra.Command {
	var query model.TaskQuery
	cmd := &cobra.Command{Use: "show JOB", Short: "Show a job, its pending reasons and its tasks", Args: cobra.ExactArgs(1)}
	cmd.Flags().StringVar(&query.Group, "group", "", "list only the tasks of this `GROUP`")
	cmd.Flags().StringVar((*string)(&query.State), "state", "", fmt.Sprint("list only the tasks in one `STATE` of ", model.TaskStates))
	limit := cmd.Flags().Int("limit", 20, "list at most `N` tasks; 0 for all")
	cmd.RunE = c.withJobID(func(cmd *cobra.Command, id int64, _ []string) error {
		job, err := c.conn.GetJob(cmd.Context(), id)
		if err != nil {
			return err
		}
		tasks, totalCount, err := cli.CollectPages(*limit, func(offset, limit int) ([]model.TaskStatus, int, error) {
			query.Offset, query.Limit = offset, limit
			page, err := c.conn.ListJobTasks(cmd.Context(), id, query)
			return page.Tasks, page.Total, err
		})
		if err != nil {
			return err
		}
		defer output.PrintTruncationNotice(cmd, len(tasks), totalCount, "tasks")
		return c.printJob(job, tasks)
	})
	return cmd
}

func (c *jobCommands) printJob(job model.JobStatus, tasks []model.TaskStatus) error {
	jobWithTasks := struct {
		model.JobStatus
		TaskList []model.TaskStatus `json:"task_list"`
	}{job, tasks}
	fields := []string{
		"Job", fmt.Sprint(job.ID), "Name", job.Name, "User", job.User, "Pool", job.Pool, "State", string(job.State), "Reason", job.Reason,
		"Tasks", job.Tasks.String(), "Submitted", output.FormatTime(job.SubmittedAt), "Started", output.FormatTime(job.StartedAt),
		"Ended", output.FormatTime(job.EndedAt), "Session", job.Session, "Page", c.conn.BuildPageURL(fmt.Sprint("/jobs/", job.ID)),
	}
	fields = output.AppendFields(fields, "Waiting", job.PendingReasons)
	fields = output.AppendFields(fields, "Warning", listWarnings(job))
	if err := c.printer.PrintFields(jobWithTasks, fields...); err != nil || c.printer.JSON {
		return err
	}
	fmt.Fprintln(c.printer.Command.OutOrStdout())
	err := c.printer.PrintList(job.Groups, []string{"GROUP", "EACH", "TASKS", "FAILED", "COMMAND"}, func(g model.TaskGroupStatus) []string {
		return []string{g.Name, g.Size.String(), g.Tasks.String(), output.TruncateCell(g.FailedRange), output.TruncateCell(output.FormatCommandLine(g.Command))}
	})
	fmt.Fprintln(c.printer.Command.OutOrStdout())
	header := []string{"TASK", "STATE", "ATTEMPT", "NODE", "ADDRESSES", "NOTE"}
	return cmp.Or(err, c.printer.PrintList(tasks, header, func(task model.TaskStatus) []string {
		var addresses []string
		for _, name := range slices.Sorted(maps.Keys(task.Addresses)) {
			addresses = append(addresses, name+"="+task.Addresses[name])
		}
		return []string{formatTaskName(job, task), string(task.State), fmt.Sprint(task.Number), task.Node, strings.Join(addresses, " "), formatTaskNote(task)}
	}))
}

func formatTaskNote(task model.TaskStatus) string {
	var notes []string
	if task.StartedAt > 0 {
		notes = append(notes, "for "+formatElapsed(task.StartedAt, 0))
	}
	if now := time.Now().UnixMilli(); task.DueAt > now {
		notes = append(notes, "restarts in "+formatElapsed(now, task.DueAt))
	}
	if task.Exit != nil && task.State.IsTerminal() {
		notes = append(notes, task.Exit.String())
	} else if task.Exit != nil {
		notes = append(notes, "before: "+task.Exit.String())
	}
	if task.Line != "" {
		notes = append(notes, "line "+strconv.Quote(output.TruncateCell(task.Line)))
	}
	return strings.Join(notes, "; ")
}
