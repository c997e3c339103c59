package conf

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"corona/model"
)

// PoolError is a validation error in the settings of the group or pool at Path.
type PoolError struct {
	Path string
	Err  error
}

func (e *PoolError) Error() string {
	if strings.Contains(e.Path, ".") {
		return fmt.Sprintf("pool %.200s: %v", e.Path, e.Err)
	}
	return fmt.Sprintf("group %.200s: %v", e.Path, e.Err)
}

func (e *PoolError) Unwrap() error { return e.Err }

// Validate returns the first error in p. The loader calls it; other callers need it for a Policy from another source, such
// as JSON.
func (p Policy) Validate() error {
	if err := checkSlots(p.Slots); err != nil {
		return fmt.Errorf("slots: %w", err)
	}
	c := Config{Policy: p}
	if err := checkSettings(c.ListSettings(), new(Config).ListSettings()); err != nil {
		return err
	}
	if err := checkMode(p.DefaultMode, sessionModes); err != nil {
		return fmt.Errorf("scheduler.default_mode: %w", err)
	}
	types := p.ListKnownTypes()
	for _, name := range slices.Sorted(maps.Keys(p.Locality)) {
		if err := ValidateType(name, types); err != nil {
			return fmt.Errorf("locality: %w", err)
		}
		if wait := p.Locality[name]; wait.Node < 0 || wait.Rack < 0 {
			return fmt.Errorf("locality.%s: node_wait (%s) and rack_wait (%s) cannot be negative", name, wait.Node, wait.Rack)
		}
	}
	parents := p.findParentPaths()
	for _, path := range slices.Sorted(maps.Keys(p.Pools)) {
		if err := p.Pools[path].validateSettings(path, parents[path], types); err != nil {
			return &PoolError{Path: path, Err: err}
		}
	}
	return p.checkRedirects()
}

// findParentPaths returns the set of paths that have a descendant in p.Pools.
func (p Policy) findParentPaths() map[string]bool {
	parents := map[string]bool{}
	for path := range p.Pools {
		for i := range min(len(path), MaxPoolPathLength) {
			if path[i] == '.' {
				parents[path[:i]] = true
			}
		}
	}
	return parents
}

// checkSettings validates each setting that differs from the zero value at the same index of zeroSettings.
func checkSettings(settings, zeroSettings []Setting) error {
	for i, s := range settings {
		if s.Value.FormatTOML() != zeroSettings[i].Value.FormatTOML() {
			if err := s.Value.Validate(); err != nil {
				return fmt.Errorf("%s: %w", s.Key, err)
			}
		}
	}
	return nil
}

func (p Pool) validateSettings(path string, hasPools bool, types []string) error {
	if err := ValidatePoolPath(path); err != nil {
		return err
	}
	if err := checkSettings(p.ListSettings(), new(Pool).ListSettings()); err != nil {
		return err
	}
	if p.Mode != "" && !hasPools && strings.Contains(path, ".") {
		if err := checkMode(p.Mode, sessionModes); err != nil {
			return fmt.Errorf("mode: %w", err)
		}
	}
	for _, key := range QuotaKeys {
		quotas := *p.GetQuotas(key)
		for _, name := range slices.Sorted(maps.Keys(quotas)) {
			if err := ValidateType(name, types); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
			if err := quotas[name].validateForType(name); err != nil {
				return fmt.Errorf("%s.%s: %w", key, name, err)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Min)) {
		if maxValue, hasLimit := p.Max[name]; hasLimit && p.Min[name].Exceeds(maxValue) {
			return fmt.Errorf("the minimum for %s, %s, is above its maximum, %s; lower the minimum or raise the maximum", name, p.Min[name], maxValue)
		}
	}
	return nil
}

func (q Quota) validateForType(resourceType string) error {
	if _, err := parseNumber(formatNumber(q.Percent), 0, 100); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(q.Counts)) {
		if name != CPUs && resourceType != model.TypeContainer {
			return fmt.Errorf("only CONTAINER has %.80s; other types count slots", name)
		}
		if err := errors.Join(checkResourceName(name), newIntegerValue(new(q.Counts[name]), 0, MaxCount).Validate()); err != nil {
			return fmt.Errorf("%.80s: %w", name, err)
		}
	}
	return nil
}

func (p Policy) checkRedirects() error {
	var paths []string
	for _, source := range slices.Sorted(maps.Keys(p.Redirects)) {
		paths = append(paths, source, p.Redirects[source])
	}
	redirected := map[string]bool{}
	for _, redirect := range p.SizeRedirects {
		if redirected[redirect.Source] {
			return fmt.Errorf("size_redirects: %.200s is the source of two redirects; keep one", redirect.Source)
		}
		redirected[redirect.Source] = true
		if redirect.MinInputSize < 1 {
			return fmt.Errorf("size_redirects: min_input_size of %.200s must be at least 1, not %d", redirect.Source, redirect.MinInputSize)
		}
		paths = append(paths, redirect.Source, redirect.Destination)
	}
	for _, path := range paths {
		if fullPath, err := ParsePoolPath(path); err != nil || fullPath != path {
			return fmt.Errorf("redirects: %.200q is not the full name of a pool; write group.pool", path)
		}
	}
	return nil
}
