package cli

import (
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

func TestFlagsAcceptDaysAndDecimalIntegers(t *testing.T) {
	cmd := &cobra.Command{}
	timeout, count := cmd.Flags().Duration("timeout", 0, ""), cmd.Flags().Int("count", 0, "")
	ConfigureUsageErrors(cmd)
	require.NoError(t, cmd.ParseFlags([]string{"--timeout", "1-00:30:00", "--count", "010"}))
	require.Equal(t, 24*time.Hour+30*time.Minute, *timeout)
	require.Equal(t, 10, *count)
	require.NotContains(t, cmd.Flags().FlagUsages(), "default")
	require.ErrorContains(t, cmd.FlagErrorFunc()(cmd, cmd.ParseFlags([]string{"--timout", "1s"})), "did you mean --timeout?")
}
