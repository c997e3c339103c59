package jobfile

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func loadGroup(t *testing.T, settings string) (*PreparedJob, error) {
	t.Helper()
	directory := writeTempDir(t, map[string]string{
		"job.toml": "[[group]]\n" + settings, "lines": "x\n", "reads.sh": "echo $CORONA_TASK_LINE", "ignores.sh": "echo $1",
	})
	return Load(filepath.Join(directory, "job.toml"))
}

func TestUnquotedValuesPreserveSourceText(t *testing.T) {
	preparedJob, err := loadGroup(t, `command = ["x=1", 0o755, 0xFF, 1_000, +5, -0, 3.10, 1e3, inf, true, # 0x1, "
		2024-01-02, 2024-01-02 03:04:05Z, 07:30:00, 'a]', "\r"]
		env = { A = 3.10, "B" = 0b11 }
		array = 7
		cpus = 0x10
		timeout = 01:30:00
		grace = "0-00:01"
		exclude_hosts = ["a", "::1"]`)
	require.NoError(t, err)
	group := preparedJob.Spec.Groups[0]
	require.Equal(t, []string{
		"x=1", "0o755", "0xFF", "1_000", "+5", "-0", "3.10", "1e3", "inf", "true", "2024-01-02", "2024-01-02 03:04:05Z", "07:30:00", "a]", "\r",
	}, group.Container.Argv)
	require.Equal(t, []string{"A=3.10", "B=0b11"}, group.Container.Env)
	require.Equal(t, []any{"7", int64(16), 90 * time.Minute, time.Minute}, []any{group.Array.String(), group.Size.CPUs, group.Container.Timeout, group.Container.Grace})
	require.Equal(t, []string{"a", "::1"}, group.ExcludeHosts)
}

func TestInvalidSettingsAreRejectedWithoutGoNames(t *testing.T) {
	for settings, expected := range map[string]string{
		"Command = 'x'":                    `unknown key group.Command; did you mean "command"?`,
		"count = '3'":                      `group.count: must be an integer without quotes, not "3"`,
		"count = 99999999999999999999":     "out of range for a 64-bit integer",
		"gang = 1":                         "must be true or false",
		"env = ['A=1']":                    "group.env: must be a table",
		"resources = { gpu = 1.0 }":        "group.resources.gpu: must be an integer without quotes, not 1.0",
		"name = ['a']":                     "must be a single value",
		"ports = [['a']]":                  "each item must be a single value",
		"array = 1-10":                     "put it in quotes",
		"output = [007]":                   "put it in quotes",
		"timeout = '1:30'":                 "ambiguous",
		"hosts = 'a'\nexclude_hosts = 'A'": "both required and excluded",
		"exclude_hosts = 'a:50060'":        "matches no host",
		"hosts = 'node[1-3]'":              "matches no host",
	} {
		_, err := loadGroup(t, "command = 'true'\n"+settings)
		require.ErrorContains(t, err, expected, settings)
		require.NotRegexp(t, `strconv|int64|interface|map\[|jobfile\.`, err.Error())
	}
}

func TestShellCommandThatIgnoresItsLineIsReported(t *testing.T) {
	const prefix = "each_line = 'lines'\ncommand = "
	for _, command := range []string{`"echo"`, `"echo '$1' | wc # $1"`, `["sh", "-c", "echo $1"]`} {
		_, err := loadGroup(t, prefix+command)
		require.ErrorContains(t, err, "CORONA_TASK_LINE", command)
	}
	for command, expectedWarningCount := range map[string]int{
		`'gzip "$1"'`: 0, `'echo "${1%.txt}"'`: 0, `'ls "$@"'`: 0, `'for x; do ls $x; done'`: 0, `"printenv CORONA_TASK_LINE"`: 0,
		`"./reads.sh"`: 0, `["sh", "-c", "echo $0"]`: 0, `["echo"]`: 0,
		`"./ignores.sh"`: 1, `"python3 -m work"`: 1, `'echo "$(/opt/work)"'`: 1, `"awk '{print $1}'"`: 1,
	} {
		preparedJob, err := loadGroup(t, prefix+command)
		require.NoError(t, err, command)
		require.Len(t, preparedJob.Warnings, expectedWarningCount, command)
	}
}

func TestDanglingLinkInUploadIsRejected(t *testing.T) {
	directory := t.TempDir()
	require.NoError(t, os.Symlink("absent", filepath.Join(directory, "link")))
	_, err := loadGroup(t, "command = 'true'\nfiles = '"+directory+"'")
	require.ErrorContains(t, err, "is a symbolic link to absent")
}
