package model

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The limits of a JobSpec, in addition to those of ContainerSpec.
const (
	MaxJobNameBytes   = 200
	MaxTaskGroups     = 100
	MaxJobTasks       = 10_000_000 // in all groups together
	MaxTaskLines      = 1_000_000
	MaxTaskLineBytes  = 16 << 10
	MaxTotalLineBytes = 16 << 20 // in all groups together
	MaxRangeParts     = 100_000
	MaxTaskRetries    = 100
	MaxGroupHosts     = 1000 // also limits Labels
	// MaxJobAddresses limits the addresses in each task's environment. Every member of a service or gang has one
	// address for its host and one for each port.
	MaxJobAddresses = 2000

	maxHostNameBytes  = 255
	maxResourceAmount = 1 << 40
	// reservedTaskEnvBytes is the part of MaxArgvEnvBytes reserved for the variables that identify a task.
	reservedTaskEnvBytes = 1024
)

// FieldError is a validation error in one field of a JobSpec. Field is the job file key.
type FieldError struct {
	Group string // empty for a job-level field
	Field string // empty if Err names it
	Err   error
}

func (e *FieldError) Error() string {
	text := e.Err.Error()
	if e.Field != "" {
		text = e.Field + ": " + text
	}
	if e.Group != "" {
		text = fmt.Sprintf("group %.80q: %s", e.Group, text)
	}
	return text
}

func (e *FieldError) Unwrap() error { return e.Err }

func newFieldError(field, format string, args ...any) *FieldError {
	return &FieldError{Field: field, Err: fmt.Errorf(format, args...)}
}

var groupNamePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,63}$`)

// Validate returns a *FieldError for the first invalid field.
func (s *JobSpec) Validate() error {
	for _, validateFields := range []func() *FieldError{s.checkJobFields, s.checkGroups, s.checkTotals, s.checkDependencies, s.checkVariables} {
		if err := validateFields(); err != nil {
			return err
		}
	}
	return nil
}

func (s *JobSpec) checkJobFields() *FieldError {
	switch {
	case s.Name == "" || len(s.Name) > MaxJobNameBytes || !utf8.ValidString(s.Name) || strings.ContainsFunc(s.Name, unicode.IsControl):
		return newFieldError("name", "must be one line of 1 to %d bytes, got %.80q", MaxJobNameBytes, s.Name)
	case !s.Priority.IsValid():
		return newFieldError("priority", "%d is none of the five priorities", s.Priority)
	case len(s.Groups) == 0:
		return newFieldError("group", "there is nothing to run; add a [[group]] with a name and a command")
	case len(s.Groups) > MaxTaskGroups:
		return newFieldError("group", "%d groups are more than the limit of %d; use count or array for identical tasks", len(s.Groups), MaxTaskGroups)
	}
	return nil
}

func (s *JobSpec) checkGroups() *FieldError {
	for i := range s.Groups {
		group := &s.Groups[i]
		if !groupNamePattern.MatchString(group.Name) {
			return newFieldError("name", "group %d is named %.80q; use a letter, then up to 63 letters, digits, '_' or '-'", i+1, group.Name)
		}
		if s.FindGroupIndex(group.Name) != i {
			return newFieldError("name", "two groups are named %q; group names must be unique", group.Name)
		}
		for _, validateFields := range []func() *FieldError{group.checkTasks, group.checkContainer, group.checkPlacement, group.checkRestart} {
			if err := validateFields(); err != nil {
				err.Group = group.Name
				return err
			}
		}
	}
	return nil
}

func (g *TaskGroupSpec) checkTasks() *FieldError {
	hasArray, hasLines := len(g.Array) > 0, len(g.Lines) > 0
	switch {
	case hasArray && hasLines || g.Count != 0 && (hasArray || hasLines):
		return newFieldError("count", "give only one of count, array and each_line")
	case g.Service && (hasArray || hasLines):
		return newFieldError("service", "a service has a count, and no array or each_line")
	case g.Count < 0 || g.Count > MaxJobTasks || g.TaskCount() == 0 && !g.Service:
		return newFieldError("count", "must be from 1 to %d, or 0 for a service that is scaled up later, got %d", MaxJobTasks, g.Count)
	case len(g.Lines) > MaxTaskLines:
		return newFieldError("each_line", "there are more lines than the limit of %d; split them over several jobs", MaxTaskLines)
	}
	maxLineBytes := min(MaxTaskLineBytes, (MaxArgvEnvBytes-reservedTaskEnvBytes-sumStringBytes(g.Container.Argv)-sumStringBytes(g.Container.Env))/2)
	for _, line := range g.Lines {
		if len(line) > maxLineBytes {
			return newFieldError("each_line", "the line %.40q... is longer than the limit of %d bytes", line, max(maxLineBytes, 0))
		}
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return newFieldError("each_line", "the line %.40q is not UTF-8 text; save the file as UTF-8", line)
		}
	}
	return nil
}

func (g *TaskGroupSpec) checkContainer() *FieldError {
	if err := g.Container.Validate(); err != nil {
		return &FieldError{Err: err}
	}
	// The spec is stored as JSON, which would silently replace invalid UTF-8.
	texts := slices.Concat(g.Container.Argv, g.Container.Env, g.Container.Outputs, g.Hosts, g.ExcludeHosts, g.Labels, []string{g.Container.Cwd})
	for _, file := range g.Container.Files {
		texts = append(texts, file.Path, file.URL)
	}
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return newFieldError("", "%.80q is not UTF-8 text", text)
		}
	}
	return nil
}

func (g *TaskGroupSpec) checkPlacement() *FieldError {
	if g.Size.CPUs < 1 || g.Size.CPUs > maxResourceAmount {
		return newFieldError("cpus", "%d is not a number of CPUs; the minimum is 1", g.Size.CPUs)
	}
	if g.Size.MemoryMB < 0 || g.Size.MemoryMB > maxResourceAmount {
		return newFieldError("memory", "%d MiB is not an amount of memory", g.Size.MemoryMB)
	}
	for _, resource := range g.Size.Named {
		if !groupNamePattern.MatchString(resource.Name) || resource.Amount < 1 || resource.Amount > maxResourceAmount {
			return newFieldError("resources", "%.80q = %d is not a name with a positive amount, such as gpu = 1", resource.Name, resource.Amount)
		}
	}
	if err := cmp.Or(checkHosts("hosts", g.Hosts), checkHosts("exclude_hosts", g.ExcludeHosts)); err != nil {
		return err
	}
	for _, excluded := range g.ExcludeHosts {
		if slices.ContainsFunc(g.Hosts, func(host string) bool { return strings.EqualFold(host, excluded) }) {
			return newFieldError("exclude_hosts", "%.80q is both required and excluded; remove it from one list", excluded)
		}
	}
	return checkNames("labels", g.Labels)
}

// unmatchableHostPattern matches a wildcard, a bracketed range or address, and a host with a port.
var unmatchableHostPattern = regexp.MustCompile(`[*?\[]|^[^:]*:\d+$`)

func checkHosts(field string, hosts []string) *FieldError {
	if index := slices.IndexFunc(hosts, unmatchableHostPattern.MatchString); index >= 0 {
		return newFieldError(field, "%.80q matches no host; write each name in full, without a port, brackets or wildcards", hosts[index])
	}
	return checkNames(field, hosts)
}

func checkNames(field string, names []string) *FieldError {
	if len(names) > MaxGroupHosts {
		return newFieldError(field, "%d are more than the limit of %d", len(names), MaxGroupHosts)
	}
	for _, name := range names {
		if name == "" || len(name) > maxHostNameBytes || strings.ContainsFunc(name, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
			return newFieldError(field, "%.80q is not one name; list each by itself, without spaces or commas", name)
		}
	}
	return nil
}

func (g *TaskGroupSpec) checkRestart() *FieldError {
	switch {
	case !g.Service && g.Restart != "":
		return newFieldError("restart", "only a service restarts; add service = true, or use retries")
	case g.Service && !slices.Contains([]RestartPolicy{RestartAlways, RestartOnFailure, RestartNever}, g.Restart):
		return newFieldError("restart", "%.40q is none of %q, %q and %q", g.Restart, RestartAlways, RestartOnFailure, RestartNever)
	case g.Retries > MaxTaskRetries || g.Retries < 0 && (!g.Service || g.Retries != UnlimitedRetries):
		return newFieldError("retries", "must be from 0 to %d, got %d", MaxTaskRetries, g.Retries)
	case g.Restart == RestartNever && g.Retries > 0:
		return newFieldError("retries", "a service that never restarts has no retries; use restart = %q", RestartOnFailure)
	}
	return nil
}

func (s *JobSpec) checkTotals() *FieldError {
	taskCount, lineBytes := 0, 0
	for i := range s.Groups {
		taskCount += s.Groups[i].TaskCount()
		lineBytes += sumStringBytes(s.Groups[i].Lines)
	}
	if taskCount > MaxJobTasks {
		return newFieldError("array", "%d tasks are more than the limit of %d; split them over several jobs", taskCount, MaxJobTasks)
	}
	if lineBytes > MaxTotalLineBytes {
		return newFieldError("each_line", "the lines total %d bytes, more than the limit of %d MiB; split them over several jobs", lineBytes, MaxTotalLineBytes>>20)
	}
	if err := s.CheckAddressCount(func(groupIndex int) int { return s.Groups[groupIndex].TaskCount() }); err != nil {
		return &FieldError{Field: "count", Err: err}
	}
	return nil
}

// CheckAddressCount returns an error if the task counts that getTaskCount returns exceed MaxJobAddresses.
func (s *JobSpec) CheckAddressCount(getTaskCount func(groupIndex int) int) error {
	addressCount := 0
	for i := range s.Groups {
		if group := &s.Groups[i]; s.HasPublishedAddresses(group) {
			addressCount += getTaskCount(i) * (1 + len(group.Container.Ports))
		}
	}
	if addressCount > MaxJobAddresses {
		return fmt.Errorf("the members of services and gangs would have %d addresses (a host and each port), and the limit is %d",
			addressCount, MaxJobAddresses)
	}
	return nil
}

func (s *JobSpec) checkDependencies() *FieldError {
	isChecked := make([]bool, len(s.Groups))
	var visitGroup func(i int, path []string) error
	visitGroup = func(i int, path []string) error {
		group := &s.Groups[i]
		if start := slices.Index(path, group.Name); start >= 0 {
			return errors.New(strings.Join(path[start:], " after ") + " after " + group.Name + " is a cycle; remove one dependency")
		}
		if isChecked[i] {
			return nil
		}
		for dependencyIndex, name := range group.After {
			if slices.Index(group.After, name) != dependencyIndex {
				return fmt.Errorf("%s is named twice", name)
			}
			if err := visitGroup(s.FindGroupIndex(name), append(path, group.Name)); err != nil {
				return err
			}
		}
		isChecked[i] = true
		return nil
	}
	for _, group := range s.Groups {
		for _, name := range group.After {
			if s.FindGroupIndex(name) < 0 {
				return &FieldError{group.Name, "after", s.NewUnknownGroupError(name)}
			}
		}
	}
	for i := range s.Groups {
		if err := visitGroup(i, nil); err != nil {
			return &FieldError{s.Groups[i].Name, "after", err}
		}
	}
	return nil
}

func (s *JobSpec) checkVariables() *FieldError {
	owners := map[string]string{}
	for i := range s.Groups {
		group := &s.Groups[i]
		if !s.HasPublishedAddresses(group) {
			continue
		}
		for _, variable := range ListAddressVariables(group) {
			if owner, isDuplicate := owners[variable]; isDuplicate {
				return &FieldError{group.Name, "name", fmt.Errorf("it would share %s with group %q; rename one of them", variable, owner)}
			}
			owners[variable] = group.Name
		}
	}
	return nil
}
