package jobcmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"corona/cmd/corona/internal/cli"
	"corona/cmd/corona/internal/output"
	"corona/internal/jobfile"
	"corona/model"
)

// NewRunCommand returns `corona run`, which builds a single-group job from its flags.
func NewRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run a command on the cluster, once or many times",
		Long: `Run a command on the cluster, once or many times, and print its output. Ctrl-C cancels it.

The arguments reach the process as typed, through no shell. A relative command, such as ./work.sh, is uploaded.
Each task finds CORONA_TASK_INDEX and CORONA_TASK_ATTEMPT in its environment.

` + exitCodesHelp,
		Example: `  corona run -- hostname
  corona run --array 1-1000 -- ./work.sh
  corona run --each-line urls.txt --retries 2 --output '*.html' -- wget --quiet
  corona run --cpus 8 --memory 32GiB --resource gpu=1 --file data --detach -- ./train.py`,
	}
	f := bindRunFlags(cmd)
	remote := cli.BindRemoteFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		preparedJob, err := f.prepareJob(argv)
		if err != nil {
			return err
		}
		output.PrintWarnings(cmd, preparedJob.Warnings)
		return submitJob(cmd, remote, preparedJob, !f.detach)
	}
	return withJobExitCodes(cmd)
}

type runFlags struct {
	job                   jobfile.Job
	group                 jobfile.Group
	resources, files, env []string
	detach                bool
}

func bindRunFlags(cmd *cobra.Command) *runFlags {
	f, flags := &runFlags{}, cmd.Flags()
	group := &f.group
	flags.SetInterspersed(false) // flags after COMMAND are passed to COMMAND
	flags.StringVar(&group.Array, "array", "", "run a task for each index of a `RANGE`, such as 1-100, 1,4,7-9 or 0-100:10")
	flags.StringVar(&group.EachLine, "each-line", "", "run a task for each line of a `FILE` (- for standard input), with the line as its last argument")
	group.CPUs = flags.Int64("cpus", 1, "`N` CPUs for each task")
	flags.StringVar((*string)(&group.Memory), "memory", "", "the memory of each task, a `SIZE` such as 2GiB (default no limit)")
	flags.StringSliceVar(&f.resources, "resource", nil, "give each task `NAME=COUNT` of a named resource, such as gpu=1")
	flags.StringSliceVar((*[]string)(&group.Hosts), "host", nil, "run only on this `HOST`, or these")
	flags.StringSliceVar((*[]string)(&group.ExcludeHosts), "exclude-host", nil, "never run on this `HOST` or node name; repeatable")
	flags.StringSliceVar((*[]string)(&group.Labels), "label", nil, "run only on nodes with this `LABEL`")
	flags.StringVar(&f.job.Pool, "pool", "", "run in this `POOL` (default your user's pool)")
	flags.StringVar(&f.job.Priority, "priority", "", "the job's `PRIORITY` in its pool: very_low, low, normal, high or very_high")
	flags.StringVar(&f.job.Name, "name", "", "the job's `NAME`, which anyone may see (default the program's)")
	flags.StringArrayVar(&f.files, "file", nil, "upload this `FILE` or directory into each task's working directory")
	flags.StringArrayVar(&f.env, "env", nil, "set a variable as `NAME=VALUE`; a NAME alone copies the value from your environment")
	flags.StringVar(&group.Cwd, "cwd", "", "run in `DIR`, which all nodes share, and upload no command")
	flags.StringArrayVar((*[]string)(&group.Output), "output", nil, "retain the files that match this `GLOB`, for corona job fetch")
	group.Retries = flags.Int("retries", 0, "run a failed task again up to `N` times")
	flags.StringVar((*string)(&group.Timeout), "timeout", "", "stop an attempt after this `TIME`, such as 30s, 1d12h or 1-12:00:00")
	flags.BoolVarP(&f.detach, "detach", "d", false, "print the job's id and return immediately")
	return f
}

func (f *runFlags) prepareJob(argv []string) (*jobfile.PreparedJob, error) {
	if len(argv) == 0 || argv[0] == "" {
		return nil, errors.New("name a command, as in: corona run -- hostname")
	}
	group := &f.group
	if group.Array != "" && group.EachLine != "" {
		return nil, errors.New("give only one of --array and --each-line")
	}
	group.Command.Argv, group.Env, group.Resources = argv, map[string]jobfile.Scalar{}, map[string]int64{}
	if group.EachLine == "-" {
		group.EachLine = os.Stdin.Name()
	}
	for _, file := range f.files {
		group.Files = append(group.Files, jobfile.File{Source: file})
	}
	for _, entry := range f.env {
		name, value, hasValue := strings.Cut(entry, "=")
		if !hasValue {
			if value, hasValue = os.LookupEnv(name); !hasValue {
				return nil, fmt.Errorf("--env: %q is not set here; write NAME=VALUE", name)
			}
		}
		group.Env[name] = jobfile.Scalar(value)
	}
	for _, entry := range f.resources {
		name, text, _ := strings.Cut(entry, "=")
		count, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("--resource: %q is not a name and a count, such as gpu=1", entry)
		}
		group.Resources[name] = count
	}
	f.job.Name, f.job.Groups = cmp.Or(f.job.Name, fmt.Sprintf("%.40s", output.EscapeLine(filepath.Base(argv[0])))), []jobfile.Group{*group}
	preparedJob, err := f.job.Build(".")
	return preparedJob, translateFieldError(err)
}

// translateFieldError replaces the job file field name in a *model.FieldError with the corresponding flag.
func translateFieldError(err error) error {
	fieldErr, isFieldError := errors.AsType[*model.FieldError](err)
	switch {
	case !isFieldError:
		return err
	case fieldErr.Field == "" || fieldErr.Field == "command":
		return fieldErr.Err
	}
	flag := map[string]string{
		"each_line": "each-line", "files": "file", "resources": "resource", "hosts": "host", "exclude_hosts": "exclude-host", "labels": "label",
	}[fieldErr.Field]
	return fmt.Errorf("--%s: %w", cmp.Or(flag, fieldErr.Field), fieldErr.Err)
}
