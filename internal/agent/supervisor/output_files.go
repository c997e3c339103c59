//go:build linux

package supervisor

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"
)

const maxOutputFiles = 10_000

// outputCollector stores a container's output files. The supervisor may be root and the task controls the directory, so it
// follows no link out of the directory and stores no file that the task user cannot read.
type outputCollector struct {
	*containerRunner
	root           *os.Root
	storedNames    map[string]bool
	remainingBytes int64
	hasMatch       bool  // the current pattern has matched a regular file
	fault          error // the first node fault, which the glob functions would treat as an absent file
}

// storeOutputFiles stores the files that Spec.Outputs match, and returns the patterns that matched none.
func (r *containerRunner) storeOutputFiles() (unmatchedPatterns []string, err error) {
	root, err := os.OpenRoot(r.slot.directory.Path)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	collector := &outputCollector{containerRunner: r, root: root, storedNames: map[string]bool{}, remainingBytes: r.settings.Output.TotalBytes / 4}
	for _, glob := range r.task.spec.Outputs {
		collector.hasMatch = false
		patternErr := collector.storeMatches(path.Clean(glob))
		if collector.fault != nil {
			return nil, collector.fault
		}
		err = errors.Join(err, patternErr)
		if patternErr == nil && !collector.hasMatch {
			unmatchedPatterns = append(unmatchedPatterns, glob)
		}
	}
	return unmatchedPatterns, err
}

func (c *outputCollector) storeMatches(glob string) error {
	// The glob functions treat an unreadable path as absent, so report an error in the pattern's literal prefix here.
	literalPrefix := glob
	for strings.ContainsAny(literalPrefix, `*?[{\`) {
		literalPrefix = path.Dir(literalPrefix)
	}
	if _, err := fs.Stat(c, literalPrefix); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	matches, err := c.findMatches(glob)
	for _, match := range matches {
		if c.fault == nil {
			err = errors.Join(err, fs.WalkDir(c, match, c.storeFile))
		}
	}
	return err
}

// findMatches returns the matches of doublestar, which follows no symbolic link so that ** cannot loop, together with
// those of fs.Glob, for which braces are literal and * follows links. Only doublestar reads "[!" as a negation.
func (c *outputCollector) findMatches(pattern string) (matches []string, err error) {
	err = doublestar.GlobWalk(c, pattern, func(match string, _ fs.DirEntry) error {
		matches = append(matches, path.Clean(match))
		return nil
	}, doublestar.WithNoFollow())
	if literalMatches, literalErr := fs.Glob(c, strings.ReplaceAll(pattern, "[!", "[^")); literalErr == nil {
		matches, err = append(matches, literalMatches...), nil
	}
	slices.Sort(matches)
	return slices.Compact(matches), err
}

// Open implements fs.FS. It does not block on a named pipe, and accepts names that are not UTF-8.
func (c *outputCollector) Open(name string) (fs.File, error) {
	file, err := c.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	return file, c.recordFault(err)
}

// ReadDir implements fs.ReadDirFS, to record the faults of reading a directory too.
func (c *outputCollector) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(struct{ fs.FS }{c}, name)
	return entries, c.recordFault(err)
}

func (c *outputCollector) recordFault(err error) error {
	if c.fault == nil && IsNodeFault(err) {
		c.fault = err
	}
	return err
}

func (c *outputCollector) storeFile(name string, entry fs.DirEntry, err error) error {
	c.hasMatch = c.hasMatch || c.storedNames[name]
	if err != nil || c.storedNames[name] || !entry.Type().IsRegular() && entry.Type() != fs.ModeSymlink {
		return err
	}
	file, err := c.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	c.remainingBytes -= info.Size()
	switch owner := int(info.Sys().(*syscall.Stat_t).Uid); {
	case owner != c.supervisor.user.uid && info.Mode()&0o004 == 0:
		return fmt.Errorf("%q is owned by uid %d, not the task user, and is not world-readable", name, owner)
	case len(c.storedNames) == maxOutputFiles:
		return fmt.Errorf("the file count exceeds the limit of %d: put the files in an archive", maxOutputFiles)
	case c.remainingBytes < 0:
		return fmt.Errorf("their total size is more than %d MiB, a quarter of the agent's --output-size", c.settings.Output.TotalBytes/4>>20)
	}
	c.storedNames[name], c.hasMatch = true, true
	writeResult, err := c.supervisor.outputStore.StoreFile(c.task.ID, len(c.storedNames), name, info.Mode()&0o100 != 0, io.LimitReader(file, info.Size()))
	if err != nil {
		return c.recordFault(nodeFault{err})
	}
	c.recordWriteResult(writeResult)
	return nil
}
