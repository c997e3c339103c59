package conf

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// maxSlots limits a row's CPU count and its slots per type. A heartbeat encodes the CPU count in 16 bits; Corona's limit of
// 64 is too low for current machines.
const maxSlots = math.MaxInt16

// maxTypes limits the number of resource types, since each has a separate scheduler.
const maxTypes = 64

// ParsePartitioning parses the JSON value of cm.cpu.to.resource.partitioning.
func ParsePartitioning(text string) (map[int]map[string]int, error) {
	var rows map[string]any
	if err := json.Unmarshal([]byte(text), &rows); err != nil {
		return nil, fmt.Errorf(`%w; write JSON such as {"1":{"MAP":2,"REDUCE":1}}`, err)
	}
	return ParseSlots(rows)
}

// ParseSlots converts decoded TOML or JSON rows, keyed by CPU count, to a validated Policy.Slots.
func ParseSlots(rows map[string]any) (map[int]map[string]int, error) {
	slots := map[int]map[string]int{}
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		cpus, err := parseInteger(strings.TrimSpace(key), 0, maxSlots)
		if err != nil {
			return nil, fmt.Errorf("each key is a number of CPUs: %w", err)
		}
		if _, isDuplicate := slots[int(cpus)]; isDuplicate {
			return nil, fmt.Errorf("there are two rows for %d CPUs; keep one", cpus)
		}
		if slots[int(cpus)], err = parseSlotRow(rows[key]); err != nil {
			return nil, fmt.Errorf("row %d: %w", cpus, err)
		}
	}
	return slots, checkSlots(slots)
}

func parseSlotRow(raw any) (map[string]int, error) {
	counts, ok := raw.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("must be a table of slot counts by type, not %s", DescribeValue(raw))
	}
	row := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		var n int
		if err := newIntegerValue(&n, 0, maxSlots).SetTOML(counts[name]); err != nil {
			return nil, fmt.Errorf("%.80s: %w", name, err)
		}
		if _, isDuplicate := row[CanonicalizeType(name)]; isDuplicate {
			return nil, fmt.Errorf("%s is given under two names; keep one", CanonicalizeType(name))
		}
		row[CanonicalizeType(name)] = n
	}
	return row, nil
}

func checkSlots(slots map[int]map[string]int) error {
	types := (&Policy{Slots: slots}).ListKnownTypes()
	if len(types) > maxTypes {
		return fmt.Errorf("%d resource types, with the four that are built in, are above the limit of %d", len(types), maxTypes)
	}
	hasType := false
	for cpus, row := range slots {
		for name, n := range row {
			hasType = true
			if err := checkSlotType(name); err != nil {
				return err
			}
			if min(cpus, n) < 0 || max(cpus, n) > maxSlots {
				return fmt.Errorf("row %d: %s: CPUs and slots must be 0 to %d", cpus, name, maxSlots)
			}
		}
	}
	if !hasType {
		return errors.New("no row names a type; give at least one, such as one MAP slot for one CPU")
	}
	return nil
}
