package conf

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"corona/model"
)

// ParseQuotaText parses a count, such as "200", or a percentage, such as "25%".
func ParseQuotaText(text string) (Quota, error) {
	if number, ok := strings.CutSuffix(text, "%"); ok {
		percent, err := parseNumber(strings.TrimSpace(number), 0, 100)
		if err != nil || percent > 0 {
			return Quota{Percent: percent}, err
		}
		text = "0" // the zero Quota is indistinguishable from an unset limit
	}
	n, err := parseInteger(text, 0, MaxCount)
	if err != nil && !errors.Is(err, ErrOutOfRange) {
		err = fmt.Errorf(`%.80q is not a quota; write an integer such as 200, or a percentage such as "25%%"`, text)
	}
	return Quota{Counts: map[string]int64{CPUs: n}}, err
}

// ParseQuota parses a decoded TOML count or percentage or, for model.TypeContainer, a table of resources.
func ParseQuota(raw any, resourceType string) (Quota, error) {
	resources, isTable := raw.(map[string]any)
	if !isTable {
		text, err := FormatScalar(raw)
		if err != nil {
			return Quota{}, err
		}
		return ParseQuotaText(text)
	}
	if resourceType != model.TypeContainer {
		return Quota{}, errors.New(`only CONTAINER accepts a table; write a number of slots, or a percentage such as "25%"`)
	}
	if len(resources) == 0 {
		return Quota{}, errors.New(`the table is empty; write one such as {cpus = 8, memory = "16GiB"}`)
	}
	quota := Quota{Counts: map[string]int64{}}
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		var n int64
		err := checkResourceName(name)
		if err == nil {
			err = newResourceValue(name, &n).SetTOML(resources[name])
		}
		if err != nil {
			return Quota{}, fmt.Errorf("%.80s: %w", name, err)
		}
		quota.Counts[name] = n
	}
	return quota, nil
}

func newResourceValue(name string, target *int64) Value {
	if name == MemoryMB {
		return newSizeValue(target, "MiB")
	}
	return newIntegerValue(target, 0, MaxCount)
}

// checkResourceName rejects names that are probably misspellings of CPUs or MemoryMB, since a quota on a resource that no
// node has would have no effect.
func checkResourceName(name string) error {
	switch lower := strings.ToLower(name); {
	case name == CPUs || name == MemoryMB:
		return nil
	case lower == "cores" || lower == "vcores" || strings.HasPrefix(lower, "cpu") || lower == "cups":
		return fmt.Errorf("did you mean %q?", CPUs)
	case lower == "mem" || lower == "ram" || strings.HasPrefix(lower, "memory") || computeEditDistance([]rune(lower), []rune(MemoryMB)) <= 1:
		return fmt.Errorf("did you mean %q?", MemoryMB)
	case name == "" || strings.ContainsAny(name, " \t\r\n=,"):
		return errors.New("is not a valid resource name; use one without spaces, = or commas, such as gpu")
	}
	return nil
}

// String returns the quota as it is written in TOML.
func (q Quota) String() string {
	if len(q.Counts) == 0 {
		return QuoteString(formatNumber(q.Percent) + "%")
	}
	if cpus, ok := q.Counts[CPUs]; ok && len(q.Counts) == 1 {
		return fmt.Sprint(cpus)
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(q.Counts)) {
		n := q.Counts[name]
		parts = append(parts, FormatTOMLKey(name)+" = "+newResourceValue(name, &n).FormatTOML())
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

// Exceeds reports whether q is above limit on a cluster of any size.
func (q Quota) Exceeds(limit Quota) bool {
	if len(q.Counts) == 0 {
		cpus, hasLimit := limit.Counts[CPUs]
		return len(limit.Counts) == 0 && q.Percent > limit.Percent || hasLimit && cpus == 0 && q.Percent > 0
	}
	for name, maxValue := range limit.Counts {
		if q.Counts[name] > maxValue {
			return true
		}
	}
	return false
}

// FormatTOMLKey quotes name unless it is a valid bare key.
func FormatTOMLKey(name string) string {
	if NamePattern.MatchString(name) {
		return name
	}
	return QuoteString(name)
}
