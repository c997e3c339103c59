//go:build linux

package logs

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// IsSweepDue reports whether more than a tenth of limits.TotalBytes was written since the last sweep.
func (s *Store) IsSweepDue(limits Limits) bool { return s.writtenBytes.Load() > limits.TotalBytes/10 }

// A tombstone is an index whose streams are all removed. It lets readers report which output is missing.
const (
	tombstoneAgeFactor   = 3 // times Limits.Age
	tombstoneSizeDivisor = 8 // of Limits.TotalBytes
)

// Sweep removes the ended streams older than limits.Age, then the oldest until the total is within limits.TotalBytes. It keeps
// the index of each session for which isActive returns true.
func (s *Store) Sweep(limits Limits, now time.Time, isActive func(session string) bool) {
	s.writtenBytes.Store(0)
	// Sizes are aggregated per second of modification time, which bounds the memory for millions of files.
	bytesBySecond := map[int64]int64{}
	s.removeStreamsUpTo(now.Add(-limits.Age).Unix(), bytesBySecond)
	totalBytes := s.removeTombstones(limits, now, isActive)
	for _, second := range slices.Backward(slices.Sorted(maps.Keys(bytesBySecond))) {
		totalBytes += bytesBySecond[second]
		if totalBytes > limits.TotalBytes {
			s.removeStreamsUpTo(second, map[int64]int64{})
			s.removeTombstones(limits, now, isActive)
			return
		}
	}
}

// ReclaimSpace removes the oldest ended streams if the disk lacks deficitBytes and the store's growth since the last call without
// a deficit accounts for all of them. It frees marginBytes more. A disk that another writer has filled causes no removal.
func (s *Store) ReclaimSpace(deficitBytes, marginBytes int64) {
	if deficitBytes <= 0 {
		s.growthBytes.Store(0)
		return
	} else if s.growthBytes.Load() < deficitBytes {
		return
	}
	bytesBySecond, remainingBytes, lastSecond := map[int64]int64{}, deficitBytes+marginBytes, int64(0)
	s.removeStreamsUpTo(0, bytesBySecond)
	for _, second := range slices.Sorted(maps.Keys(bytesBySecond)) {
		if remainingBytes > 0 {
			lastSecond, remainingBytes = second, remainingBytes-bytesBySecond[second]
		}
	}
	s.removeStreamsUpTo(lastSecond, map[int64]int64{})
}

// DiscardStreams removes the streams of writeResults, but only if that frees a positive deficitBytes, since readers report the
// removal as an error.
func (s *Store) DiscardStreams(writeResults []WriteResult, deficitBytes int64) {
	sizes, totalBytes := make([]int64, len(writeResults)), int64(0)
	for i, writeResult := range writeResults {
		sizes[i], _ = measureStream(writeResult.Paths[0])
		totalBytes += sizes[i]
	}
	if deficitBytes <= 0 || totalBytes < deficitBytes {
		return
	}
	for i, writeResult := range writeResults {
		s.removeIfEnded(writeResult.Paths[0], sizes[i])
	}
}

// removeStreamsUpTo removes the ended streams not modified after second, and adds the others' sizes to bytesBySecond.
func (s *Store) removeStreamsUpTo(second int64, bytesBySecond map[int64]int64) {
	visitNames(s.directory, func(session string) {
		directory := filepath.Join(s.directory, session)
		visitNames(directory, func(name string) {
			if name == indexName || strings.HasSuffix(name, segmentsSuffix) {
				return
			}
			path := filepath.Join(directory, name)
			if size, modifiedAt := measureStream(path); modifiedAt > second || !s.removeIfEnded(path, size) {
				bytesBySecond[modifiedAt] += size
			}
		})
	})
}

// removeTombstones removes the oldest tombstones that exceed their limits, and returns the size of all remaining indexes.
func (s *Store) removeTombstones(limits Limits, now time.Time, isActive func(session string) bool) (indexBytes int64) {
	type tombstone struct {
		directory        string
		size, modifiedAt int64
	}
	var tombstones []tombstone
	visitNames(s.directory, func(session string) {
		directory := filepath.Join(s.directory, session)
		size, modifiedAt := measureStream(filepath.Join(directory, indexName))
		indexBytes += size
		if hasOnlyIndex(directory) && !isActive(session) {
			tombstones = append(tombstones, tombstone{directory, size, modifiedAt})
		}
	})
	slices.SortFunc(tombstones, func(a, b tombstone) int { return cmp.Compare(b.modifiedAt, a.modifiedAt) })
	availableBytes := limits.TotalBytes / tombstoneSizeDivisor
	for _, candidate := range tombstones {
		if candidate.size <= availableBytes && now.Sub(time.Unix(candidate.modifiedAt, 0))/tombstoneAgeFactor <= limits.Age {
			availableBytes -= candidate.size
		} else if s.removeIfEmpty(candidate.directory) {
			indexBytes -= candidate.size
		}
	}
	return indexBytes
}

func measureStream(firstPath string) (size, modifiedAt int64) {
	for _, segment := range listSegments(firstPath) {
		if info, err := os.Stat(segment.path); err == nil {
			size, modifiedAt = size+max(info.Size(), blockBytes), max(modifiedAt, info.ModTime().Unix())
		}
	}
	return size, modifiedAt
}

func (s *Store) removeIfEnded(path string, size int64) bool {
	s.mu.Lock()
	isOpen := s.openPaths[path]
	s.mu.Unlock()
	if isOpen || os.RemoveAll(path+segmentsSuffix) != nil || os.Remove(path) != nil {
		return false
	}
	s.growthBytes.Add(-size)
	return true
}

func (s *Store) removeIfEmpty(directory string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return hasOnlyIndex(directory) && os.RemoveAll(directory) == nil
}

// hasOnlyIndex returns false for a directory that cannot be read.
func hasOnlyIndex(path string) bool {
	directory, err := os.Open(path)
	if err != nil {
		return false
	}
	defer directory.Close()
	names, err := directory.Readdirnames(2)
	return ignoreEOF(err) == nil && !slices.ContainsFunc(names, func(name string) bool { return name != indexName })
}

func visitNames(directory string, visit func(name string)) {
	file, err := os.Open(directory)
	if err != nil {
		return
	}
	defer file.Close()
	for err == nil {
		var names []string
		names, err = file.Readdirnames(1024)
		for _, name := range names {
			visit(name)
		}
	}
}
