package jobs

import (
	"maps"
	"slices"

	"corona/model"
)

// taskSet stores the positions of inactive tasks, grouped by attempt count. The count prevents a later attempt from
// reusing the number, and so the log, of an earlier one.
type taskSet struct {
	ByAttempts map[int]model.IntervalSet `json:"by_attempts"`
	Count      int                       `json:"count"`
}

// addTask inserts a position that must not be in the set.
func (s *taskSet) addTask(position, attemptCount int) {
	set := s.ByAttempts[attemptCount]
	set.AddInterval(position, position+1)
	s.setPositions(attemptCount, set)
	s.Count++
}

func (s *taskSet) removeTask(position int) {
	if attemptCount, found := s.findAttemptCount(position); found {
		set := s.ByAttempts[attemptCount]
		set.RemoveInterval(position, position+1)
		s.setPositions(attemptCount, set)
		s.Count--
	}
}

func (s *taskSet) setPositions(attemptCount int, set model.IntervalSet) {
	if len(set) == 0 {
		delete(s.ByAttempts, attemptCount)
	} else {
		s.ByAttempts[attemptCount] = set
	}
}

func (s *taskSet) moveTo(other *taskSet) {
	for attemptCount, set := range s.ByAttempts {
		other.ByAttempts[attemptCount] = model.MergeIntervalSets(other.ByAttempts[attemptCount], set)
	}
	other.Count += s.Count
	clear(s.ByAttempts)
	s.Count = 0
}

// getFirstAttemptCount returns the attempt count of the task with the lowest position.
func (s *taskSet) getFirstAttemptCount() (attemptCount int) {
	firstPosition := -1
	for candidate, set := range s.ByAttempts {
		if firstPosition < 0 || set[0][0] < firstPosition {
			firstPosition, attemptCount = set[0][0], candidate
		}
	}
	return attemptCount
}

func (s *taskSet) findAttemptCount(position int) (attemptCount int, found bool) {
	for attemptCount, set := range s.ByAttempts {
		if set.Has(position) {
			return attemptCount, true
		}
	}
	return 0, false
}

func (s *taskSet) listPositions() model.IntervalSet {
	return model.MergeIntervalSets(slices.Collect(maps.Values(s.ByAttempts))...)
}
