// Command corona is the cluster manager, its node agent and its command-line client.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"corona/cmd/corona/internal/cli"
	"corona/cmd/corona/internal/jobcmd"
	"corona/cmd/corona/internal/output"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "corona",
		Short:         "A cluster manager",
		Version:       getVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		newServeCommand(), newAgentCommand(), newDevCommand(), newConfigCommand(), newSecretCommand(), newBackupCommand(), newRestoreCommand(),
		jobcmd.NewRunCommand(), jobcmd.NewSubmitCommand(), jobcmd.NewJobCommand(), newAppCommand(),
		newStatusCommand(), newSafeModeCommand(), newUICommand(), newNodeCommand(), newPoolCommand(), newSessionCommand(), newMemberCommand(),
		newTokenCommand(), newCACommand(), newBenchCommand(), newTrackerCommand(), newIDLCommand(), newVersionCommand(),
	)
	root.InitDefaultCompletionCmd()
	cli.ConfigureUsageErrors(root)
	return root
}

func main() {
	os.Exit(int(executeCommand(newRootCommand())))
}

// executeCommand runs the subcommand that root's arguments select, and prints its error.
func executeCommand(root *cobra.Command) cli.ExitCode {
	stdout := &checkedWriter{Writer: root.OutOrStdout()}
	root.SetOut(stdout)
	cmd, err := root.ExecuteC()
	if err == nil {
		err = stdout.err
	}
	if code, isExitCode := errors.AsType[cli.ExitCode](err); isExitCode || err == nil {
		return code
	}
	root.PrintErrln("corona:", output.EscapeLines(err.Error()))
	return jobcmd.GetErrorExitCode(cmd)
}

// checkedWriter keeps the first write error, so that no command succeeds without its output.
type checkedWriter struct {
	io.Writer
	err error
}

func (w *checkedWriter) Write(data []byte) (int, error) {
	count, err := w.Writer.Write(data)
	w.err = cmp.Or(w.err, err)
	return count, err
}

// releaseVersion is set by the release build, with -ldflags -X.
var releaseVersion string

// getVersion returns releaseVersion, or else the module version from the build info.
func getVersion() string {
	if releaseVersion != "" {
		return releaseVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version of this program", Args: cobra.NoArgs}
	printer := output.BindPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if printer.JSON {
			return printer.PrintJSON(map[string]string{"version": getVersion(), "go": runtime.Version(), "os": runtime.GOOS, "arch": runtime.GOARCH})
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "corona %s (%s, %s/%s)\n", getVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		return err
	}
	return cmd
}
