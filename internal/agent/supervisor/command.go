//go:build linux

package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"corona/internal/agent/driver"
	"corona/internal/retry"
	"corona/model"
)

// workDirVariable also identifies a container's processes, because running containers never share a work directory.
const workDirVariable = "CORONA_WORK_DIR="

// commandError is a launch failure for which shells have an exit code.
type commandError struct {
	code    int32
	message string
}

func (e *commandError) Error() string { return e.message }

// buildEnvironment lets a container override the node's variables, but not those that describe its grant.
func (r *containerRunner) buildEnvironment() []string {
	task, user := r.task, r.supervisor.user
	grantVariables := []string{
		"CORONA_SESSION=" + task.ID.Session,
		"CORONA_CONTAINER_ID=" + task.ID.String(),
		"CORONA_CPUS=" + strconv.FormatInt(task.Size.CPUs, 10),
		"CORONA_MEMORY_MB=" + strconv.FormatInt(task.Size.MemoryMB, 10),
		workDirVariable + r.slot.directory.Path,
	}
	for i, name := range task.spec.Ports[:min(len(task.spec.Ports), len(task.Ports))] {
		grantVariables = append(grantVariables, model.FormatPortVariable(name)+"="+strconv.Itoa(int(task.Ports[i])))
	}
	if len(r.settings.GPUs) > 0 {
		grantVariables = append(grantVariables, "CUDA_VISIBLE_DEVICES="+strings.Join(r.gpuIDs, ","))
	}
	accountVariables := []string{"USER=" + user.name, "LOGNAME=" + user.name, "HOME=" + cmp.Or(user.homeDirectory, r.slot.directory.Path)}
	return deduplicateEnvironment(slices.Concat(accountVariables, r.settings.Env, task.spec.Env, task.Env, grantVariables))
}

func deduplicateEnvironment(env []string) []string {
	indexByName, uniqueVariables := make(map[string]int, len(env)), env[:0]
	for _, variable := range env {
		name, _, _ := strings.Cut(variable, "=")
		if index, isDuplicate := indexByName[name]; isDuplicate {
			uniqueVariables[index] = variable
		} else {
			indexByName[name], uniqueVariables = len(uniqueVariables), append(uniqueVariables, variable)
		}
	}
	return uniqueVariables
}

// startCommand searches PATH like execvp. It continues after EACCES, because only exec checks the task user's permissions.
func (r *containerRunner) startCommand(files []uintptr) (process driver.Process, err error) {
	task := r.task
	cmd := &driver.Command{
		Argv: slices.Concat(task.spec.Argv, task.Args), Env: r.buildEnvironment(), Dir: cmp.Or(task.spec.Cwd, r.slot.directory.Path),
		Files: files, User: r.supervisor.user.credential, Marker: workDirVariable + r.slot.directory.Path,
	}
	err = syscall.ENOENT
	for cmd.Path = range listExecutablePaths(cmd) {
		if process, err = r.startExecutable(cmd); !errors.Is(err, syscall.EACCES) {
			break
		}
	}
	if err != nil {
		err = r.diagnoseStartError(cmd, err)
	}
	return process, err
}

func (r *containerRunner) startExecutable(cmd *driver.Command) (driver.Process, error) {
	limits := driver.Limits{CPUs: r.task.Size.CPUs, MemoryMB: r.task.Size.MemoryMB}
	const maxAttempts = 11
	backoff := retry.NewBackoff(time.Millisecond, time.Second)
	for attempt := 1; ; attempt++ {
		// ETXTBSY is transient: between fork and exec, another container holds a copy of the descriptor that wrote this file.
		process, err := r.slot.sandbox.Start(cmd, limits)
		if !errors.Is(err, syscall.ETXTBSY) || attempt == maxAttempts {
			return process, err
		}
		time.Sleep(backoff.NextDelay())
	}
}

func listExecutablePaths(cmd *driver.Command) iter.Seq[string] {
	return func(yield func(string) bool) {
		name := cmd.Argv[0]
		if strings.Contains(name, "/") {
			yield(name)
			return
		}
		for _, variable := range cmd.Env {
			if searchPath, isPath := strings.CutPrefix(variable, "PATH="); isPath {
				for _, directory := range filepath.SplitList(searchPath) {
					if path := filepath.Join(directory, name); isFile(cmd.Dir, path) && !yield(path) {
						return
					}
				}
			}
		}
	}
}

func isFile(workDir, path string) bool {
	if !filepath.IsAbs(path) {
		path = filepath.Join(workDir, path)
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// diagnoseStartError converts the errno of a failed start into a descriptive error.
func (r *containerRunner) diagnoseStartError(cmd *driver.Command, err error) error {
	name, user := cmd.Argv[0], r.supervisor.user.name
	newCommandError := func(code int32, format string, args ...any) error {
		return &commandError{code, fmt.Sprintf("%.200q: ", name) + fmt.Sprintf(format, args...)}
	}
	errno, isExecError := err.(syscall.Errno) //nolint:errorlint // A wrapped errno comes from a cgroup control file.
	if IsNodeFault(err) || r.slot.directory.IsMissing() {
		return nodeFault{fmt.Errorf("starting %.200q in %s: %w", name, cmd.Dir, err)}
	}
	if info, statErr := os.Stat(cmd.Dir); statErr != nil || !info.IsDir() {
		return fmt.Errorf("cwd %q is not a directory on this node", cmd.Dir)
	}
	switch {
	case !isExecError:
		return nodeFault{err}
	case errno == syscall.ENOENT && isFile(cmd.Dir, cmd.Path):
		return newCommandError(model.ExitCodeCannotExecute,
			"interpreter not found on this node (check the #! line, which must not end in a Windows line break)")
	case errno == syscall.ENOENT:
		return newCommandError(model.ExitCodeNotFound, "command not found")
	case errno == syscall.ENOEXEC:
		return newCommandError(model.ExitCodeCannotExecute, "invalid executable format (a script must begin with #!, without a byte order mark)")
	case errno == syscall.EACCES:
		return newCommandError(model.ExitCodeCannotExecute, "permission denied: user %s cannot execute the file or enter directory %q", user, cmd.Dir)
	}
	return newCommandError(model.ExitCodeCannotExecute, "%v", err)
}
