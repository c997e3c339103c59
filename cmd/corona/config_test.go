package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

func TestConfigCommands(t *testing.T) {
	dir := t.TempDir()
	pools := `<configuration><pool name="a"><maxM>3</maxM></pool><grantsPerIteration>1</grantsPerIteration></configuration>`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "corona.xml"), []byte(pools), 0o600))
	for _, testCase := range []struct {
		newCommand                func() *cobra.Command
		args                      []string
		stdout, stderr, errorText string
	}{
		{newCommand: newConfigCheckCommand, args: []string{dir}, stdout: "is valid. Groups and pools: 1.", stderr: "warning: " + dir},
		{newCommand: newConfigCheckCommand, args: []string{"--strict", "--hadoop-conf", dir}, stderr: "grantsPerIteration", errorText: "has warnings"},
		{newCommand: newConfigCheckCommand, args: []string{"-D", "cm.server.adress=:1"}, errorText: "cm.server.address"},
		{newCommand: newConfigCheckCommand, args: []string{"--config", "a.toml", "b.toml"}, errorText: "give one of them"},
		{newCommand: newConfigCheckCommand, args: []string{}, errorText: "name a TOML file"},
		{
			newCommand: newConfigConvertCommand, args: []string{dir, "-D", `cm.cpu.to.resource.partitioning={"1":{"M":2,"R":1}}`},
			stdout: "1 = {MAP = 2, REDUCE = 1}\n\n[pools.\"default.a\"]\nmax.MAP = 3\n", stderr: "warning: ",
		},
	} {
		var stdout, stderr strings.Builder
		cmd := testCase.newCommand()
		cmd.SilenceErrors, cmd.SilenceUsage = true, true
		cmd.SetArgs(testCase.args)
		cmd.SetOut(&stdout)
		cmd.SetErr(&stderr)
		errorText := ""
		if err := cmd.Execute(); err != nil {
			errorText = err.Error()
		}
		for _, pair := range [][2]string{{stdout.String(), testCase.stdout}, {stderr.String(), testCase.stderr}, {errorText, testCase.errorText}} {
			if actual, expected := pair[0], pair[1]; !strings.Contains(actual, expected) || expected == "" && actual != "" {
				t.Errorf("%s %q: actual %q, expected %q", cmd.Name(), testCase.args, actual, expected)
			}
		}
	}
}
