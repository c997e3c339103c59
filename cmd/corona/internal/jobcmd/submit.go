package jobcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/cmd/corona/internal/cli"
	"corona/cmd/corona/internal/output"
	"corona/internal/jobfile"
	"corona/model"
)

func NewSubmitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "submit JOB.toml",
		Short: "Submit a job file, and print the job's id",
		Long:  "Submit a job file of tasks and services, and print the job's id.\n\nWith --follow:\n" + exitCodesHelp,
		Args:  cobra.ExactArgs(1),
	}
	remote := cli.BindRemoteFlags(cmd)
	follow := cmd.Flags().BoolP("follow", "f", false, "print the job's output until it ends, as corona run does; Ctrl-C cancels it")
	dryRun := cmd.Flags().Bool("dry-run", false, "check the file, and print the job as JSON without submitting it")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		preparedJob, err := jobfile.Load(args[0])
		if err != nil {
			return err
		}
		output.PrintWarnings(cmd, preparedJob.Warnings)
		if *dryRun {
			return (&output.Printer{Command: cmd}).PrintJSON(preparedJob.Spec)
		}
		return submitJob(cmd, remote, preparedJob, *follow)
	}
	return withJobExitCodes(cmd)
}

// submitJob uploads a job's files and submits it. If follow is set it calls followJob, and otherwise prints the job's ID.
func submitJob(cmd *cobra.Command, remote *cli.RemoteFlags, preparedJob *jobfile.PreparedJob, follow bool) error {
	conn, err := remote.Connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx := cmd.Context()
	if err := preparedJob.UploadFiles(ctx, conn.Upload); err != nil {
		return err
	}
	// Catch signals before submitting, so that an interrupt cannot exit without printing the ID or cancelling the job.
	signalCtx, stop := cli.NewSignalContext(ctx)
	defer stop()
	job, err := conn.SubmitJob(ctx, preparedJob.Spec)
	if err != nil {
		return err
	}
	if !follow {
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), job.ID); err != nil {
			return fmt.Errorf("job %d was submitted, but its id could not be printed: %w", job.ID, err)
		}
		return nil
	}
	return followJob(signalCtx, cmd, conn, job, len(preparedJob.Spec.Groups) > 1)
}

// followJob prints a job's output and progress until it ends. It cancels the job when signalCtx is done or a write fails.
func followJob(signalCtx context.Context, cmd *cobra.Command, conn *client.Conn, job model.JobSummary, prefixLines bool) error {
	ctx, bar := cmd.Context(), newProgressReporter(cmd, conn)
	cancelJob := func() {
		if _, err := conn.CancelJob(ctx, job.ID); err != nil {
			bar.printMessage(fmt.Sprintf("corona: cannot cancel job %d: %v", job.ID, err))
		}
	}
	defer context.AfterFunc(signalCtx, func() {
		bar.printMessage(fmt.Sprintf("cancelling job %d; press Ctrl-C again to exit before its tasks stop", job.ID))
		cancelJob()
	})()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a write to a closed pipe then returns EPIPE instead of terminating the process

	var writeErr error
	printer := &client.LinePrinter{Stdout: bar.wrapWriter(cmd.OutOrStdout()), Stderr: bar.wrapWriter(cmd.ErrOrStderr()), Label: prefixLines}
	query := model.JobOutputQuery{Streams: client.LogStreams, Wait: bar.getUpdateInterval()}
	lastSummary, err := conn.ReadJobOutput(ctx, job.ID, query, func(page model.JobOutputPage) error {
		writeErr = printer.Print(page)
		bar.updateProgress(page.Job)
		return writeErr
	})
	if writeErr == nil {
		writeErr = printer.Flush()
	}
	bar.eraseBar()
	switch {
	case writeErr != nil:
		cancelJob()
		if errors.Is(writeErr, syscall.EPIPE) {
			return exitClosedPipe
		}
		return writeErr
	case !lastSummary.State.IsTerminal():
		return fmt.Errorf("%w\njob %d continues; see `corona job logs --follow %[2]d`", err, job.ID)
	}
	return cmp.Or(err, cli.CheckLogsComplete(printer.Dropped), reportOutcome(cmd, conn, lastSummary))
}
