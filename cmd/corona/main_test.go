package main

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

func TestFlagErrorsNameNoGoIdentifiers(t *testing.T) {
	root := newRootCommand()
	var checkCommand func(cmd *cobra.Command)
	checkCommand = func(cmd *cobra.Command) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			for _, text := range []string{"x", "a=x", `a"b`, "99999999999999999999", "1.5"} {
				if err := cmd.Flags().Set(flag.Name, text); err != nil {
					message := root.FlagErrorFunc()(cmd, err).Error()
					require.Contains(t, message, "--"+flag.Name+": ")
					require.NotRegexp(t, `strconv|Parse[A-Z]|int64|float64|time: |parse error`, message)
				}
			}
		})
		for _, child := range cmd.Commands() {
			checkCommand(child)
		}
	}
	checkCommand(root)
}

func TestUsageErrorsPrintUsageAndSuggestion(t *testing.T) {
	for _, test := range []struct {
		commandLine, expectedMessage, expectedUsage string
		expectedExitCode                            int
	}{
		{"run --retrys 2 -- true", "did you mean --retries?", "corona run", 125},
		{"run --cpus x -- true", `--cpus: "x" is not an integer`, "corona run", 125},
		{"submit --folow job.toml", "did you mean --follow?", "corona submit", 125},
		{"submit", "accepts 1 arg", "corona submit", 125},
		{"job wait --timeot 1s 1", "did you mean --timeout?", "corona job wait", 125},
		{"job list --mien", "did you mean --mine?", "corona job list", 1},
	} {
		t.Run(test.commandLine, func(t *testing.T) {
			var stderr strings.Builder
			root := newRootCommand()
			root.SetArgs(strings.Fields(test.commandLine))
			root.SetErr(&stderr)
			require.EqualValues(t, test.expectedExitCode, executeCommand(root))
			require.Contains(t, stderr.String(), test.expectedMessage)
			require.Contains(t, stderr.String(), "\nUsage: "+test.expectedUsage)
			require.Equal(t, 1, strings.Count(stderr.String(), "corona: "), stderr.String())
		})
	}
}

func TestReleaseVersionOverridesBuildInfo(t *testing.T) {
	require.NotEmpty(t, getVersion())
	releaseVersion = "1.2.0"
	t.Cleanup(func() { releaseVersion = "" })
	require.Equal(t, "1.2.0", getVersion())
}

func TestUnwritableStandardOutputFailsTheCommand(t *testing.T) {
	stdout, err := os.Open(os.DevNull) // read-only
	require.NoError(t, err)
	defer stdout.Close()
	root := newRootCommand()
	root.SetOut(stdout)
	root.SetErr(io.Discard)
	root.SetArgs([]string{"help"})
	require.EqualValues(t, 1, executeCommand(root))
}
