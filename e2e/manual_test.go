package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestReadmeCommandsSucceed(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("agents need Linux")
	}
	binDir := t.TempDir()
	env := append(os.Environ(), "GOBIN="+binDir, "PATH="+binDir+":"+os.Getenv("PATH"), "CORONA_DATA_DIR="+t.TempDir(), "CORONA_ADDR=", "CORONA_TOKEN=")
	startCommand := func(line string) *testutil.Process {
		cmd := exec.Command("sh", "-c", "exec "+line)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = "..", env, &syscall.SysProcAttr{Setpgid: true}
		return testutil.StartProcess(t, cmd)
	}
	stopManager, output := func() {}, ""
	defer func() { stopManager() }()
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(readText(t, "../README.md"), -1) {
		for line := range strings.Lines(block[1]) {
			line, _, _ = strings.Cut(strings.TrimSpace(line), " #")
			switch fields := strings.Fields(line); {
			case fields[1] == "test": // running go test here would recurse
			case slices.Contains(fields, "dev") || slices.Contains(fields, "serve"):
				stopManager()
				manager := startCommand(fmt.Sprintf("%s -D server.address=%s -D server.http_address=%s", line, testutil.FindFreeAddr(t), testutil.FindFreeAddr(t)))
				stopManager = func() {
					_ = syscall.Kill(-manager.Pid(), syscall.SIGINT) // signal the process group, as Ctrl-C does
					manager.Wait(t)
				}
				testutil.WaitUntil(t, "the manager has started", func() bool {
					return manager.Output.CountOccurrences("Corona is running")+manager.Output.CountOccurrences("the Corona port is open") > 0
				})
			default:
				command := startCommand(line)
				if command.Wait(t) != 0 {
					t.Fatalf("%s failed", line)
				}
				output += command.Output.String()
			}
		}
	}
	host, _ := os.Hostname()
	for _, expected := range []string{host + "\n", "task 1\n", "task 100\n", "succeeded", "MAP"} {
		if !strings.Contains(output, expected) {
			t.Errorf("%q is missing from the output:\n%s", expected, output)
		}
	}
}

func TestManualLinksResolve(t *testing.T) {
	linkPattern, headingPattern := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)$`)
	anchorReplacer := strings.NewReplacer(" ", "-", "'", "", "`", "", "?", "", ",", "")
	err := filepath.WalkDir("..", func(page string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(page) != ".md" || strings.Contains(page, "node_modules") {
			return err
		}
		for _, link := range linkPattern.FindAllStringSubmatch(readText(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			matchesAnchor := func(heading []string) bool { return anchorReplacer.Replace(strings.ToLower(heading[1])) == link[2] }
			if _, err := os.Stat(target); err != nil || link[2] != "" && !slices.ContainsFunc(headingPattern.FindAllStringSubmatch(readText(t, target), -1), matchesAnchor) {
				t.Errorf("%s has a broken link: %s", page, link[0])
			}
		}
		return nil
	})
	require.NoError(t, err)
}
