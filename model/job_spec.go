package model

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// JobSpec describes a job. It is immutable after submission.
type JobSpec struct {
	Name     string   `json:"name"`
	Pool     string   `json:"pool,omitempty"`
	Priority Priority `json:"priority,omitempty"`
	// Gang schedules all groups together as one gang.
	Gang   bool            `json:"gang,omitempty"`
	Groups []TaskGroupSpec `json:"groups"`
}

// TaskGroupSpec describes tasks that differ only in their index.
type TaskGroupSpec struct {
	Name      string        `json:"name"`
	Container ContainerSpec `json:"run"`
	Size      Resources     `json:"size"`

	// The task indices are Array if set; otherwise 1 to len(Lines) if set; otherwise 0 to Count-1.
	Array IndexRange `json:"array,omitempty"`
	Lines []string   `json:"lines,omitempty"`
	Count int        `json:"count,omitempty"`

	Hosts        []string `json:"hosts,omitempty"`         // allowlist
	ExcludeHosts []string `json:"exclude_hosts,omitempty"` // hosts or node names
	Labels       []string `json:"labels,omitempty"`        // required node labels
	// After lists the groups that this one depends on: their tasks must have succeeded, or their services be running.
	After []string `json:"after,omitempty"`
	// Gang makes the group's tasks start together or not at all.
	Gang bool `json:"gang,omitempty"`

	Service bool          `json:"service,omitempty"`
	Restart RestartPolicy `json:"restart,omitempty"` // requires Service
	// Retries is the maximum number of retries of a task. For a service it counts only consecutive failures.
	Retries int `json:"retries,omitempty"`
}

// UnlimitedRetries is the TaskGroupSpec.Retries value that lets a service restart indefinitely.
const UnlimitedRetries = -1

// RestartPolicy determines whether a service restarts after its process exits.
type RestartPolicy string

const (
	RestartAlways    RestartPolicy = "always"
	RestartOnFailure RestartPolicy = "on-failure"
	RestartNever     RestartPolicy = "never"
)

func (g *TaskGroupSpec) Indices() IndexRange {
	switch {
	case len(g.Array) > 0:
		return g.Array
	case len(g.Lines) > 0:
		return NewConsecutiveRange(1, len(g.Lines))
	default:
		return NewConsecutiveRange(0, g.Count)
	}
}

// TaskCount returns the number of tasks at submission, before any scaling.
func (g *TaskGroupSpec) TaskCount() int { return g.Indices().Len() }

func (s *JobSpec) ListContainerSpecs() []*ContainerSpec {
	specs := make([]*ContainerSpec, len(s.Groups))
	for i := range s.Groups {
		specs[i] = &s.Groups[i].Container
	}
	return specs
}

// FindGroupIndex returns the index in Groups of the group with the given name, or -1.
func (s *JobSpec) FindGroupIndex(name string) int {
	return slices.IndexFunc(s.Groups, func(group TaskGroupSpec) bool { return group.Name == name })
}

// NewUnknownGroupError returns the error for a name that is not in Groups.
func (s *JobSpec) NewUnknownGroupError(name string) error {
	names := make([]string, len(s.Groups))
	for i := range s.Groups {
		names[i] = s.Groups[i].Name
	}
	return fmt.Errorf("there is no group %.80q; the groups are %s", name, strings.Join(names, ", "))
}

// HasPublishedAddresses reports whether the group's addresses go into the environment of the job's tasks.
func (s *JobSpec) HasPublishedAddresses(group *TaskGroupSpec) bool {
	return group.Service || group.Gang || s.Gang
}

// HasPrimaryTasks reports whether some non-service group is not a dependency of a service. If so, the job's services
// stop once all tasks have ended.
func (s *JobSpec) HasPrimaryTasks() bool {
	isServiceDependency := make([]bool, len(s.Groups))
	var markDependencies func(group *TaskGroupSpec)
	markDependencies = func(group *TaskGroupSpec) {
		for _, name := range group.After {
			if i := s.FindGroupIndex(name); !isServiceDependency[i] {
				isServiceDependency[i] = true
				markDependencies(&s.Groups[i])
			}
		}
	}
	for i := range s.Groups {
		if s.Groups[i].Service {
			markDependencies(&s.Groups[i])
		}
	}
	for i := range s.Groups {
		if !s.Groups[i].Service && !isServiceDependency[i] {
			return true
		}
	}
	return false
}

// EstimateMemoryBytes returns the approximate heap size of the spec.
func (s *JobSpec) EstimateMemoryBytes() int {
	const stringHeaderBytes, strideBytes = 16, 32
	totalBytes := 0
	for i := range s.Groups {
		group, container := &s.Groups[i], &s.Groups[i].Container
		totalBytes += len(group.Array) * strideBytes
		for _, texts := range [][]string{group.Lines, group.Hosts, group.ExcludeHosts, group.Labels, container.Argv, container.Env, container.Outputs} {
			totalBytes += sumStringBytes(texts) + len(texts)*stringHeaderBytes
		}
		for _, file := range container.Files {
			totalBytes += len(file.Path) + len(file.SHA256) + len(file.URL) + 4*stringHeaderBytes
		}
	}
	return totalBytes
}

func sumStringBytes(texts []string) int {
	totalBytes := 0
	for _, text := range texts {
		totalBytes += len(text) + 1
	}
	return totalBytes
}

// TaskAttempt identifies one execution of a task. Number starts at 1.
type TaskAttempt struct {
	Group  string `json:"group"`
	Index  int    `json:"index"`
	Number int    `json:"attempt"`
}

// TaskName returns "group.index", the form that CLI commands accept.
func (a TaskAttempt) TaskName() string { return a.Group + "." + strconv.Itoa(a.Index) }

// ContainerPrefix returns the name prefix of the attempt's containers. The grant ID follows it, because a container
// that ends with ExitNotStarted consumes its name but not the attempt number.
func (a TaskAttempt) ContainerPrefix() string {
	return a.TaskName() + "." + strconv.Itoa(a.Number) + "."
}

// ParseContainerName returns the task attempt that a job's container name encodes.
func ParseContainerName(name string) (TaskAttempt, error) {
	if parts := strings.Split(name, "."); len(parts) == 4 {
		index, indexErr := strconv.Atoi(parts[1])
		number, numberErr := strconv.Atoi(parts[2])
		if indexErr == nil && numberErr == nil {
			return TaskAttempt{parts[0], index, number}, nil
		}
	}
	return TaskAttempt{}, fmt.Errorf("%.200q is not a job's container", name)
}

// ListAddressVariables returns the environment variable names for group's hosts, then for each of its ports.
func ListAddressVariables(group *TaskGroupSpec) []string {
	names := []string{"CORONA_HOSTS_" + group.Name}
	for _, port := range group.Container.Ports {
		names = append(names, "CORONA_ADDR_"+group.Name+"_"+port)
	}
	for i, name := range names {
		names[i] = strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	}
	return names
}
