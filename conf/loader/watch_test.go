package loader

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/conf"
)

// newTestWatcher returns a watcher, and a function that polls once and describes the reload, or returns "no reload".
func newTestWatcher(t *testing.T, source Source) (w *watcher, pollOnce func() string) {
	w = newWatcher(source, requireLoad(t, source))
	return w, func() string {
		outcome := "no reload"
		w.pollFiles(func(config conf.Config, err error) {
			outcome = "pools " + strings.Join(append(slices.Sorted(maps.Keys(config.Policy.Pools)), config.Warnings...), " ")
			if err != nil {
				outcome = "error " + err.Error()
			}
		})
		return outcome
	}
}

func TestReloadIsDebounced(t *testing.T) {
	source := newTOMLSource(t, "[pools.g.a]\n[pools.g.b]\n")
	_, pollOnce := newTestWatcher(t, source)
	require.Equal(t, "no reload", pollOnce())
	for _, stage := range []string{"", "[pools.g.a]\n", "[pools.g.a]\n[pools.g.c]\n"} {
		writeFile(t, source.File, stage)
		require.Equal(t, "no reload", pollOnce())
	}
	require.Equal(t, "pools g.a g.c", pollOnce())
	require.Equal(t, "no reload", pollOnce())
}

func TestInvalidFileIsReportedOnceAndReloadedAfterFix(t *testing.T) {
	source := newTOMLSource(t, "[pools.g.a]\n")
	_, pollOnce := newTestWatcher(t, source)
	pollTwice := func() string { require.Equal(t, "no reload", pollOnce()); return pollOnce() }

	writeFile(t, source.File, "[pools.g.a]\nwieght = 1")
	requireSubstrings(t, pollTwice(), "error", "wieght")
	writeFile(t, source.File, " \n")
	requireSubstrings(t, pollTwice(), "error", "is now empty or missing")
	require.NoError(t, os.Remove(source.File))
	requireSubstrings(t, pollTwice(), "error", "no such file")
	require.Equal(t, "no reload", pollTwice())
	writeFile(t, source.File, "# no pools\n")
	require.Equal(t, "pools ", pollTwice())
	writeFile(t, source.File, "nodes.expiry = '1s'\n[pools.g.a]")
	requireSubstrings(t, pollTwice(), "pools g.a", "wait for a restart")
}

func TestOptionalFileMayBeCreatedButNotDeleted(t *testing.T) {
	source := newSiteSource(t, "")
	w, pollOnce := newTestWatcher(t, source)
	standard := filepath.Join(source.HadoopDir, "corona.xml")
	writeFile(t, standard, formatConfiguration(`<group name="g"/>`))
	require.Equal(t, []string{"no reload", "pools g"}, []string{pollOnce(), pollOnce()})

	require.NoError(t, os.Remove(standard))
	w.isReloadForced = true
	requireSubstrings(t, pollOnce(), "error", "corona.xml is now empty or missing")

	// A newly referenced file is debounced too, and is then watched.
	pools := filepath.Join(source.HadoopDir, "pools.xml")
	writeFile(t, standard, formatConfiguration(""))
	writeFile(t, pools, formatConfiguration(`<group name="h"/>`))
	writeFile(t, filepath.Join(source.HadoopDir, "mapred-site.xml"), formatConfiguration(formatProperty("cm.pools.config.file", pools)))
	require.Equal(t, []string{"no reload", "no reload", "pools h"}, []string{pollOnce(), pollOnce(), pollOnce()})
	writeFile(t, pools, formatConfiguration(`<group name="i"/>`))
	require.Equal(t, []string{"no reload", "pools i"}, []string{pollOnce(), pollOnce()})
}

func TestWatchReloadsOnPollAndSIGHUP(t *testing.T) {
	for period, sendsSignal := range map[string]bool{"1ms": false, "1h": true} {
		source := newTOMLSource(t, "[groups.old]")
		source.Defines = []string{"cm.config.reload.period.ms=" + period}
		initialConfig := requireLoad(t, source)
		writeFile(t, source.File, "[groups.new]")
		reloadSignals := make(chan os.Signal, 1)
		if sendsSignal {
			reloadSignals <- syscall.SIGHUP
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		var actual []string
		source.Watch(ctx, initialConfig, reloadSignals, func(config conf.Config, err error) {
			require.NoError(t, err)
			actual = slices.Sorted(maps.Keys(config.Policy.Pools))
			cancel()
		})
		cancel()
		require.Equal(t, []string{"new"}, actual)
	}
}
