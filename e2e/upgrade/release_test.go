// Package upgrade tests this build against the first release, which it builds from git.
package upgrade

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

const releaseCommit = "7c5eb84"

var errCommitMissing = errors.New("commit " + releaseCommit + " is not in this clone: run `git fetch --unshallow`")

func TestMain(m *testing.M) { os.Exit(testutil.Main{M: m}.Run()) }

// getReleaseBinary returns the path of the released corona command.
func getReleaseBinary(t *testing.T) string {
	t.Helper()
	path, err := buildReleaseOnce()
	if errors.Is(err, errCommitMissing) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	require.NoError(t, err)
	return path
}

var buildReleaseOnce = sync.OnceValues(func() (string, error) {
	cacheDirectory, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cacheDirectory = filepath.Join(cacheDirectory, "corona-test", releaseCommit)
	path := filepath.Join(cacheDirectory, "corona")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if exec.Command("git", "cat-file", "-e", releaseCommit+"^{commit}").Run() != nil {
		return "", errCommitMissing
	}
	if err := os.MkdirAll(cacheDirectory, 0o755); err != nil {
		return "", err
	}
	// The binary is built in a temporary directory and renamed, so that a concurrent or interrupted run never sees a partial file.
	sourceDirectory, err := os.MkdirTemp(cacheDirectory, "source-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(sourceDirectory) }()
	archive, binary := filepath.Join(sourceDirectory, "source.tar"), filepath.Join(sourceDirectory, "corona")
	for _, args := range [][]string{
		{"git", "-C", "../..", "archive", "--output", archive, releaseCommit},
		{"tar", "-C", sourceDirectory, "-xf", archive},
		{"go", "-C", sourceDirectory, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, "./cmd/corona"},
	} {
		if output, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%q: %w\n%s", args, err, output)
		}
	}
	return path, os.Rename(binary, path)
})
