package jobfile

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func writeTempDir(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	return dir
}

const completeJobFile = `
pool = "research"
priority = "very-high"
files = "common.txt"
[env]
MODE = "slow"
LEVEL = 3

[[group]]
name = "db"
command = """
./db.sh \\
  --port $CORONA_PORT_SQL"""
service = true
ports = "sql"
hosts = ["big1"]
memory = "1.5GiB"
files = [{ url = "https://example.org/d/seed.tgz", sha256 = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA", unpack = true }]

[[group]]
name = "load"
command = ["../tools/load", "-n", 5]
each_line = "inputs.txt"
after = "db"
cpus = 2
resources = { gpu = 1 }
env = { MODE = "fast" }
files = ["data", "data/a"]
output = "*.csv"
retries = 2
timeout = "1h 30m"
`

func TestLoadConvertsEverySetting(t *testing.T) {
	expected := `{"name":"nightly","pool":"research","priority":2,"groups":[` +
		`{"name":"db","run":{"argv":["/bin/sh","-c","./db.sh \\\n  --port $CORONA_PORT_SQL","sh"],"env":["LEVEL=3","MODE=slow"],"files":[` +
		`{"path":"common.txt","sha256":"1"},` +
		`{"path":".","sha256":"` + strings.Repeat("a", 64) + `","url":"https://example.org/d/seed.tgz","unpack":true},` +
		`{"path":"db.sh","sha256":"2","executable":true}],"ports":["sql"],"user":""},` +
		`"size":{"cpus":1,"memory_mb":1536},"count":1,"hosts":["big1"],"service":true,"restart":"always","retries":-1},` +
		`{"name":"load","run":{"argv":["./load","-n","5"],"env":["LEVEL=3","MODE=fast"],"files":[` +
		`{"path":"common.txt","sha256":"1"},{"path":"data/a","sha256":"3"},{"path":"data/sub/b","sha256":"4"},` +
		`{"path":"load","sha256":"5","executable":true}],"timeout":5400000000000,"outputs":["*.csv"],"user":""},` +
		`"size":{"cpus":2,"memory_mb":0,"named":[{"name":"gpu","amount":1}]},"lines":["x","y z"],"after":["db"],"retries":2}]}`
	for name, text := range map[string]string{"clean": completeJobFile, "windows": "\ufeff" + strings.ReplaceAll(completeJobFile, "\n", "\r\n")} {
		dir := writeTempDir(t, map[string]string{
			"job/nightly.toml": text, "job/inputs.txt": "x\ny z\n",
			"job/common.txt": "1", "job/db.sh": "2", "job/data/a": "3", "job/data/sub/b": "4", "tools/load": "5",
		})
		preparedJob, err := Load(filepath.Join(dir, "job/nightly.toml"))
		require.NoError(t, err)
		var uploadCount atomic.Int32
		err = preparedJob.UploadFiles(t.Context(), func(_ context.Context, path string) (string, error) {
			uploadCount.Add(1)
			content, err := os.ReadFile(path)
			return string(content), err
		})
		require.NoError(t, err, name)
		actual, err := json.Marshal(preparedJob.Spec)
		require.NoError(t, err, name)
		require.Equal(t, expected, string(actual), name)
		require.EqualValues(t, 5, uploadCount.Load(), name)
	}
}

func TestErrorsNameFileFieldAndFix(t *testing.T) {
	const group = "[[group]]\nname = 'a'\ncommand = 'true'\n"
	for text, expected := range map[string]string{
		"":                                         "add a [[group]]",
		"[group]\ncommand = 'true'":                "write [[group]]",
		"[group.a]\ncommand = 'true'":              "write [[group]]",
		"[[groups]]\ncommand = 'true'":             `did you mean "group"?`,
		"priority = 'hihg'\n" + group:              `priority: "hihg" is not a priority; did you mean "high"?`,
		"[[group]]\nname = 'a'":                    `group "a": command: is missing`,
		"[[group]]\ncommand = ['./absent.sh']":     "absent.sh does not exist",
		group + "comand = 'x'":                     `did you mean "command"?`,
		group + "memory = 512":                     `group "a": memory: "512" is not a size; write a number and a unit`,
		group + "timeout = 30":                     `timeout: "30" is ambiguous without a unit`,
		group + "cpus = 0.5":                       "group.cpus",
		group + "count = 0\narray = '1-3'":         "only one of",
		group + "each_line = 'empty.txt'":          "has no lines",
		group + "each_line = 'latin1.txt'":         "save the file as UTF-8",
		group + "after = 'b'":                      `after: there is no group "b"; the groups are a`,
		group + "files = ['https://x.org/a']":      "needs its checksum",
		group + "files = [{ uri = 'x' }]":          `did you mean "url"?`,
		group + "files = [{ url = 'http://x/a' }]": "sha256",
		group + "files = ['/dev/null']":            "not a regular file",
		group + "service = true\nrestart = 'y'":    `"always", "on-failure" and "never"`,
		group + "cwd = '.'\noutput = 'x'":          "shared working",
	} {
		path := filepath.Join(writeTempDir(t, map[string]string{"j.toml": text, "empty.txt": "\n \n", "latin1.txt": "caf\xe9\n"}), "j.toml")
		_, err := Load(path)
		require.ErrorContains(t, err, expected, text)
		require.True(t, strings.HasPrefix(err.Error(), path), "error %q does not start with the file path", err)
	}
}

func TestReadLinesNormalizesEncodingAndLineEndings(t *testing.T) {
	for _, text := range []string{"a b\né\n", "a b\r\né", "\ufeffa b\ré\r", "\n a b  \n\t\né\n\n", "\xff\xfea\x00 \x00b\x00\n\x00\xe9\x00"} {
		lines, err := readLines(filepath.Join(writeTempDir(t, map[string]string{"f": text}), "f"))
		require.NoError(t, err, text)
		require.Equal(t, []string{"a b", "é"}, lines, text)
	}
}

func TestExampleJobFilesLoad(t *testing.T) {
	manual, err := os.ReadFile("../../docs/jobs.md")
	require.NoError(t, err)
	_, example, _ := strings.Cut(string(manual), "```toml\n")
	example, _, _ = strings.Cut(example, "```")
	for _, path := range []string{filepath.Join(writeTempDir(t, map[string]string{"j.toml": example}), "j.toml"), "../../examples/dask/cluster.toml"} {
		_, err := Load(path)
		require.NoError(t, err)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("[[group]]\ncommand = 'true'\narray = '1-9:2,20'\nmemory = '1G'\nports = ['a']\ngang = true")
	f.Add("gang = true\n[[group]]\nname = 'a'\ncommand = ['x']\nservice = true\n[[group]]\nname = 'b'\ncommand = 'y'\nafter = 'a'")
	path := filepath.Join(f.TempDir(), "j.toml")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.ContainsAny(text, `/\`) || strings.Contains(text, "..") {
			t.Skip("the input could reference files outside the temporary directory")
		}
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		if preparedJob, err := Load(path); err == nil && preparedJob.Spec.Validate() != nil {
			t.Fatal("Load accepted a spec that fails JobSpec.Validate")
		} else if err != nil && !strings.HasPrefix(err.Error(), path) {
			t.Fatalf("the error does not name the file: %v", err)
		}
	})
}
