// Package jobfile converts a job file, or the equivalent flags, to a model.JobSpec and the list of files to upload.
package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"corona/conf"
	"corona/conf/loader"
	"corona/internal/duration"
	"corona/model"
)

// Job is the top-level table of a job file.
type Job struct {
	Name     string `toml:"name"`
	Pool     string `toml:"pool"`
	Priority string `toml:"priority"`
	Gang     bool   `toml:"gang"`
	// Env and Files are merged into every group.
	Env   map[string]Scalar `toml:"env"`
	Files Files             `toml:"files"`

	Groups []Group `toml:"group"`
}

// Group is a [[group]] of a job file.
type Group struct {
	Name    string            `toml:"name"`
	Command Command           `toml:"command"`
	Env     map[string]Scalar `toml:"env"`
	Files   Files             `toml:"files"`
	Cwd     string            `toml:"cwd"`
	Output  List              `toml:"output"`
	Ports   List              `toml:"ports"`
	Timeout Scalar            `toml:"timeout"`
	Grace   Scalar            `toml:"grace"`

	Count    *int   `toml:"count"`
	Array    string `toml:"array"`
	EachLine string `toml:"each_line"`

	CPUs         *int64           `toml:"cpus"`
	Memory       Scalar           `toml:"memory"`
	Resources    map[string]int64 `toml:"resources"`
	Hosts        List             `toml:"hosts"`
	ExcludeHosts List             `toml:"exclude_hosts"`
	Labels       List             `toml:"labels"`

	After   List   `toml:"after"`
	Gang    bool   `toml:"gang"`
	Service bool   `toml:"service"`
	Restart string `toml:"restart"`
	Retries *int   `toml:"retries"`
}

var singleBracketGroupPattern = regexp.MustCompile(`(?m)^\[group(\]|\.\w+\]\s+command)`)

// Load parses and validates a job file. Paths in it are relative to its directory.
func Load(path string) (*PreparedJob, error) {
	data, err := loader.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var job Job
	if err := loader.DecodeTOML(path, data, &job); err != nil {
		if singleBracketGroupPattern.Match(data) {
			return nil, fmt.Errorf(`%s: write [[group]], in double brackets, above each group, and name = "..." below it`, path)
		}
		return nil, err
	}
	job.Name = cmp.Or(job.Name, strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)))
	preparedJob, err := job.Build(filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return preparedJob, nil
}

// Build validates j and resolves its files relative to dir. Its errors are of type *model.FieldError.
func (j *Job) Build(dir string) (*PreparedJob, error) {
	priority, err := parsePriority(j.Priority)
	if err != nil {
		return nil, &model.FieldError{Field: "priority", Err: err}
	}
	preparedJob := &PreparedJob{Spec: &model.JobSpec{Name: j.Name, Pool: j.Pool, Priority: priority, Gang: j.Gang}}
	for _, group := range j.Groups[:min(len(j.Groups), model.MaxTaskGroups+1)] {
		if group.Name == "" && len(j.Groups) == 1 {
			group.Name = "main"
		}
		b := &groupBuilder{Group: group, job: j, dir: dir, preparedJob: preparedJob}
		if err := b.buildSpec(); err != nil {
			return nil, err
		}
	}
	return preparedJob, preparedJob.Spec.Validate()
}

func parsePriority(text string) (model.Priority, error) {
	var names []string
	for priority := model.PriorityVeryLow; priority.IsValid(); priority++ {
		name := strings.ToLower(priority.String())
		if name == strings.ToLower(strings.ReplaceAll(cmp.Or(text, "normal"), "-", "_")) {
			return priority, nil
		}
		names = append(names, name)
	}
	return 0, fmt.Errorf("%.40q is not a priority%s", text, conf.FormatSuggestion(text, names))
}

// groupBuilder converts one Group to a model.TaskGroupSpec.
type groupBuilder struct {
	Group
	job         *Job
	dir         string
	preparedJob *PreparedJob
	spec        model.TaskGroupSpec

	emptyDirectories []string // paths in the task's directory
}

func (b *groupBuilder) buildSpec() error {
	b.spec = model.TaskGroupSpec{
		Name: b.Name, Hosts: b.Hosts, ExcludeHosts: b.ExcludeHosts, Labels: b.Labels, After: b.After, Gang: b.Gang,
		Service: b.Service, Restart: model.RestartPolicy(strings.ToLower(strings.ReplaceAll(b.Restart, "_", "-"))),
		Size:      model.Resources{CPUs: getOrDefault(b.CPUs, 1), Named: model.NewNamedResources(b.Resources)},
		Container: model.ContainerSpec{Argv: b.Command.buildArgv(), Outputs: b.Output, Ports: b.Ports},
	}
	for _, step := range []struct {
		field string
		apply func() error
	}{
		{"array", b.setArray},
		{"each_line", b.setLines},
		{"count", b.setCount},
		{"memory", b.setMemory},
		{"retries", b.setRestart},
		{"timeout", func() error { return setDuration(&b.spec.Container.Timeout, b.Timeout) }},
		{"grace", func() error { return setDuration(&b.spec.Container.Grace, b.Grace) }},
		{"env", b.setEnv},
		{"cwd", b.setCwd},
		{"files", b.addFiles},
		{"command", b.addProgram},
		{"command", b.checkLineUsage},
		{"files", b.addEmptyDirectories},
	} {
		if err := step.apply(); err != nil {
			return &model.FieldError{Group: b.Name, Field: step.field, Err: err}
		}
	}
	b.preparedJob.Spec.Groups = append(b.preparedJob.Spec.Groups, b.spec)
	return nil
}

func getOrDefault[T any](value *T, defaultValue T) T {
	if value == nil {
		return defaultValue
	}
	return *value
}

func (b *groupBuilder) setArray() (err error) {
	if b.Array != "" {
		b.spec.Array, err = model.ParseIndexRange(b.Array)
	}
	return err
}

func (b *groupBuilder) setLines() (err error) {
	if b.EachLine != "" {
		b.spec.Lines, err = readLines(b.resolveLocalPath(b.EachLine))
	}
	return err
}

func (b *groupBuilder) setCount() error {
	if b.Array == "" && b.EachLine == "" {
		b.spec.Count = getOrDefault(b.Count, 1)
	} else if b.Count != nil {
		return errors.New("give only one of count, array and each_line")
	}
	return nil
}

func (b *groupBuilder) setMemory() (err error) {
	if b.Memory != "" {
		b.spec.Size.MemoryMB, err = conf.ParseMemoryMB(string(b.Memory))
	}
	return err
}

func (b *groupBuilder) setRestart() error {
	b.spec.Retries = getOrDefault(b.Retries, 0)
	if b.spec.Retries < 0 {
		return fmt.Errorf("must be from 0 to %d, not %d; omit it to restart a service without limit", model.MaxTaskRetries, b.spec.Retries)
	}
	if b.Service {
		b.spec.Restart = cmp.Or(b.spec.Restart, model.RestartAlways)
		b.spec.Retries = getOrDefault(b.Retries, model.UnlimitedRetries)
	}
	return nil
}

func setDuration(target *time.Duration, text Scalar) (err error) {
	if text == "" {
		return nil
	}
	*target, err = duration.ParseNonNegative(string(text))
	return err
}

func (b *groupBuilder) setEnv() error {
	env := map[string]Scalar{}
	maps.Copy(env, b.job.Env)
	maps.Copy(env, b.Env)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if name == "" || strings.Contains(name, "=") {
			return fmt.Errorf("%.80q is not a valid variable name", name)
		}
		b.spec.Container.Env = append(b.spec.Container.Env, name+"="+string(env[name]))
	}
	return nil
}

func (b *groupBuilder) setCwd() (err error) {
	if b.Cwd != "" {
		b.spec.Container.Cwd, err = filepath.Abs(b.resolveLocalPath(b.Cwd))
	}
	return err
}

// resolveLocalPath resolves name against b.dir on the submitting machine.
func (b *groupBuilder) resolveLocalPath(name string) string {
	return loader.ResolvePath(b.dir, name)
}
