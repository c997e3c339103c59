package jobcmd

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/cmd/corona/internal/cli"
	"corona/cmd/corona/internal/output"
	"corona/model"
)

// The exit codes of the commands that wait for a job. They follow timeout(1) and the shells.
const (
	exitJobFailed   cli.ExitCode = 1
	exitTimedOut    cli.ExitCode = 124
	exitClientError cli.ExitCode = 125
	exitCancelled   cli.ExitCode = model.ExitCodeSignalBase + cli.ExitCode(syscall.SIGINT)
	exitClosedPipe  cli.ExitCode = model.ExitCodeSignalBase + cli.ExitCode(syscall.SIGPIPE)
)

const exitCodesHelp = `The exit code is that of the job's only task (124 if it timed out), or 1 if any of several tasks failed;
130 if the job was cancelled, and 125 if corona itself failed.`

const jobExitCodesAnnotation = "job_exit_codes"

// withJobExitCodes marks cmd for GetErrorExitCode.
func withJobExitCodes(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{jobExitCodesAnnotation: "true"}
	return cmd
}

// GetErrorExitCode returns the exit code for an error of cmd itself. It is exitClientError for a command that waits for a
// job, so that scripts can distinguish the error from a job failure.
func GetErrorExitCode(cmd *cobra.Command) cli.ExitCode {
	if cmd.Annotations[jobExitCodesAnnotation] != "" {
		return exitClientError
	}
	return 1
}

// reportOutcome prints the job's outcome to stderr and returns its exit code. A successful single-task job prints only its
// warnings.
func reportOutcome(cmd *cobra.Command, conn *client.Conn, job model.JobSummary) error {
	const maxPrintedFailures = 10
	isSingleTask := job.Tasks.Total == 1
	if !isSingleTask || job.State == model.StateCancelled {
		cmd.PrintErrln(output.EscapeLine(describeOutcome(job)))
	}
	status, err := conn.GetJob(cmd.Context(), job.ID)
	if err != nil {
		return err
	}
	printJobWarnings(cmd, status)
	switch job.State {
	case model.StateSucceeded:
		return nil
	case model.StateCancelled:
		return exitCancelled
	}
	failedPage, err := conn.ListJobTasks(cmd.Context(), job.ID, model.TaskQuery{State: model.StateFailed, Limit: maxPrintedFailures})
	if err != nil {
		return err
	}
	if isSingleTask && len(failedPage.Tasks) == 1 && failedPage.Tasks[0].Exit != nil {
		return reportSingleTaskFailure(cmd, job, *failedPage.Tasks[0].Exit)
	}
	for _, group := range status.Groups {
		if group.FailedRange != "" {
			cmd.PrintErrf("failed tasks%s: %s\n", formatGroupQualifier(status, " of "+group.Name), group.FailedRange)
		}
	}
	for _, task := range failedPage.Tasks {
		cmd.PrintErrf("  %s: %s\n", formatTaskName(status, task), output.EscapeLine(describeTask(task)))
	}
	cmd.PrintErrf("See `corona job logs %d TASK`; `corona job retry %[1]d` runs them again.\n", job.ID)
	return exitJobFailed
}

// listWarnings returns the task diagnostics and node exclusions that are reported even if job succeeds.
func listWarnings(job model.JobStatus) (warnings []string) {
	for _, group := range job.Groups {
		if group.WarningCount == 0 {
			continue
		}
		warning := formatGroupQualifier(job, "group "+group.Name+", ") + cmp.Or(group.FirstWarning, "a task succeeded with diagnostics")
		if group.WarningCount > 1 {
			warning += fmt.Sprintf(" (%d tasks have warnings)", group.WarningCount)
		}
		warnings = append(warnings, warning)
	}
	if len(job.ExcludedNodes) > 0 {
		warnings = append(warnings, "excluded because its tasks fail there and succeed elsewhere: "+strings.Join(job.ExcludedNodes, ", "))
	}
	return warnings
}

func printJobWarnings(cmd *cobra.Command, job model.JobStatus) {
	for _, warning := range listWarnings(job) {
		cmd.PrintErrf("corona: job %d: warning: %s\n", job.ID, output.EscapeLine(warning))
	}
}

func reportSingleTaskFailure(cmd *cobra.Command, job model.JobSummary, exit model.ExitStatus) error {
	if exit.Reason != model.ExitCompleted || exit.Signal != 0 || exit.Diagnostics != "" {
		cmd.PrintErrf("corona: job %d: %s\n", job.ID, output.EscapeLine(exit.String()))
	}
	switch {
	case exit.Reason == model.ExitTimedOut:
		return exitTimedOut
	case exit.Reason == model.ExitLaunchFailed && exit.Code == model.ExitCodeUnknown:
		return cli.ExitCode(model.ExitCodeCannotExecute)
	case exit.Code <= 0:
		return exitJobFailed
	}
	return cli.ExitCode(exit.Code)
}

func describeOutcome(job model.JobSummary) string {
	text := fmt.Sprintf("job %d %s after %s: %s", job.ID, job.State, formatElapsed(job.SubmittedAt, job.EndedAt), job.Tasks)
	if job.Reason != "" {
		text += " (" + job.Reason + ")"
	}
	return text
}

// formatElapsed formats the interval between two times in epoch milliseconds. An endMillis of 0 means now.
func formatElapsed(startMillis, endMillis int64) string {
	endMillis = cmp.Or(endMillis, time.Now().UnixMilli())
	elapsed := time.Duration(max(endMillis-startMillis, 0)) * time.Millisecond
	if elapsed >= 10*time.Second {
		elapsed = elapsed.Round(time.Second)
	}
	return elapsed.String()
}

func formatGroupQualifier(job model.JobStatus, text string) string {
	if len(job.Groups) > 1 {
		return text
	}
	return ""
}

func formatTaskName(job model.JobStatus, task model.TaskStatus) string {
	return fmt.Sprint(formatGroupQualifier(job, task.Group+"."), task.Index)
}

// describeTask formats the exit status of the task's last attempt.
func describeTask(task model.TaskStatus) string {
	text := string(task.State)
	if task.Exit != nil {
		text = task.Exit.String() + " on " + task.Node
	}
	if task.Line != "" {
		text += fmt.Sprintf(", for the line %.200q", task.Line)
	}
	return text
}
