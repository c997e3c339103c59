package conf

import (
	"fmt"
	"strings"
)

// FindNearestName returns the element of knownNames with the least case-insensitive edit distance to name, and whether that
// distance suggests a typo. Ties resolve to the first element.
func FindNearestName(name string, knownNames []string) (nearest string, isTypo bool) {
	const maxComparedBytes = 200
	nameRunes := []rune(strings.ToLower(name[:min(len(name), maxComparedBytes)]))
	minDistance := -1
	for _, candidate := range knownNames {
		if distance := computeEditDistance(nameRunes, []rune(strings.ToLower(candidate))); minDistance < 0 || distance < minDistance {
			nearest, minDistance = candidate, distance
		}
	}
	return nearest, minDistance >= 0 && minDistance <= min(1+len(nearest)/5, 3)
}

// FormatSuggestion returns the suffix for an error about an unknown name: `; did you mean "weight"?` for a typo, and
// otherwise the valid names.
func FormatSuggestion(name string, knownNames []string) string {
	const maxListedNames = 16
	nearest, isTypo := FindNearestName(name, knownNames)
	switch {
	case len(knownNames) == 0:
		return ""
	case isTypo:
		return fmt.Sprintf("; did you mean %q?", nearest)
	case len(knownNames) > maxListedNames:
		return fmt.Sprintf("; the nearest is %q", nearest)
	}
	return fmt.Sprintf("; the nearest is %q, of %s", nearest, strings.Join(knownNames, ", "))
}

// computeEditDistance counts insertions, deletions, substitutions and transpositions of adjacent runes.
func computeEditDistance(a, b []rune) int {
	secondPreviousRow, previousRow, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		secondPreviousRow, previousRow, row = previousRow, row, secondPreviousRow
		row[0] = i + 1
		for j := range b {
			substitution := previousRow[j]
			if a[i] != b[j] {
				substitution++
			}
			row[j+1] = min(substitution, previousRow[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], secondPreviousRow[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
