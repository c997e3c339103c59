package loader

import (
	"context"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"time"

	"corona/conf"
)

// debounceInterval is how long changed files must stay unchanged before a reload. A partially written TOML file is often
// valid.
const debounceInterval = time.Second

// Watch reloads the configuration when an input file changes or reloadSignals receives, until ctx is done. initialConfig is
// the result of Load. It calls onReload once per change, with either the new Config, whose Policy the caller applies, or the
// load error.
func (s Source) Watch(ctx context.Context, initialConfig conf.Config, reloadSignals <-chan os.Signal, onReload func(conf.Config, error)) {
	w := newWatcher(s, initialConfig)
	period := initialConfig.Server.ReloadPeriod
	timer := time.NewTimer(period)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-reloadSignals:
			w.isReloadForced = true
		case <-timer.C:
		}
		if w.pollFiles(onReload) {
			timer.Reset(period)
		} else {
			timer.Reset(min(period, debounceInterval))
		}
	}
}

type watcher struct {
	source          Source
	initialConfig   conf.Config
	appliedFiles    conf.InputFiles // fingerprints of the current policy's files
	polledFiles     conf.InputFiles // fingerprints at the last poll
	isChangePending bool            // a change has not been passed to onReload yet
	isReloadForced  bool            // a reload signal arrived, which bypasses debouncing
}

func newWatcher(s Source, initialConfig conf.Config) *watcher {
	return &watcher{source: s, initialConfig: initialConfig, appliedFiles: initialConfig.InputFiles, polledFiles: initialConfig.InputFiles}
}

// pollFiles reloads if a change is pending and the files are stable, and reports whether they are. It compares content,
// since modification times miss rapid edits and replaced symlinks.
func (w *watcher) pollFiles(onReload func(conf.Config, error)) (isStable bool) {
	currentFiles := conf.InputFiles{}
	for path, previous := range w.polledFiles {
		if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
			currentFiles[path] = previous // a named pipe can be read only once
		} else {
			currentFiles[path] = computeFingerprint(ReadFile(path))
		}
	}
	changed := !maps.Equal(currentFiles, w.polledFiles)
	w.polledFiles, w.isChangePending = currentFiles, w.isChangePending || changed
	if changed && !w.isReloadForced {
		return false
	}
	if !w.isChangePending && !w.isReloadForced {
		return true
	}

	l := w.source.newLoader()
	err := l.loadConfig()
	w.polledFiles = maps.Clone(currentFiles)
	maps.Copy(w.polledFiles, l.InputFiles)
	for path, loaded := range l.InputFiles {
		if polled, wasPolled := currentFiles[path]; !w.isReloadForced && (!wasPolled || loaded != polled) {
			return false
		}
	}
	w.isChangePending, w.isReloadForced = false, false
	if err == nil {
		err = w.checkNoFileEmptied(l.InputFiles)
	}
	if err != nil {
		onReload(conf.Config{}, err)
		return true
	}
	w.appliedFiles, w.polledFiles = l.InputFiles, l.InputFiles
	if !hasSameStartupSettings(w.initialConfig, l.Config) {
		l.addWarning("some changed settings wait for a restart: only pools, scheduling, slots and host lists are reloaded")
	}
	onReload(l.Config, nil)
	return true
}

// checkNoFileEmptied returns an error if a file that had content is now empty or missing, as happens while an editor saves
// it.
func (w *watcher) checkNoFileEmptied(loaded conf.InputFiles) error {
	for _, path := range slices.Sorted(maps.Keys(loaded)) {
		if w.appliedFiles[path].HasText && !loaded[path].HasText {
			return fmt.Errorf("%s is now empty or missing; to drop its settings, leave a comment in TOML or <configuration/> in XML", path)
		}
	}
	return nil
}

// hasSameStartupSettings compares the settings that are not reloadable.
func hasSameStartupSettings(a, b conf.Config) bool {
	a.Policy, a.Warnings, a.InputFiles = b.Policy, b.Warnings, b.InputFiles
	return reflect.DeepEqual(a, b)
}
