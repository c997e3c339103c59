//go:build linux

package driver

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
)

// v1Driver creates its cgroups as children of this process's cgroups.
type v1Driver struct {
	directories        []string       // in the memory hierarchy, then in the cpu hierarchy if that is separate
	originalTasksFiles []*controlFile // the tasks files of this process's cgroups
	cpuIndex           int            // index in directories of the cpu hierarchy, or -1
	sandboxCount       atomic.Int64
}

func openV1Driver(cgroupPaths map[string]cgroupPath, name string) (Driver, error) {
	driver := &v1Driver{cpuIndex: -1}
	if err := driver.addHierarchy(cgroupPaths["memory"], name); err != nil {
		return nil, err
	}
	if cpu, isMounted := cgroupPaths["cpu"]; isMounted && (cpu == cgroupPaths["memory"] || driver.addHierarchy(cpu, name) == nil) {
		driver.cpuIndex = len(driver.directories) - 1
	}
	return driver, nil
}

func (d *v1Driver) addHierarchy(currentCgroup cgroupPath, name string) error {
	tasksFile, err := openControlFile(filepath.Join(currentCgroup.directory, "tasks"), syscall.O_WRONLY)
	if err != nil {
		return err
	}
	directory := filepath.Join(currentCgroup.directory, name)
	if err := os.Mkdir(directory, 0o755); err != nil {
		tasksFile.close()
		return err
	}
	d.directories, d.originalTasksFiles = append(d.directories, directory), append(d.originalTasksFiles, tasksFile)
	return nil
}

func (d *v1Driver) Cgroups() []string { return slices.Clone(d.directories) }
func (d *v1Driver) String() string    { return describeEnforcement("v1", d.cpuIndex >= 0) }

type v1Sandbox struct {
	memoryCgroup
	driver      *v1Driver
	directories []string
	tasksFiles  []*controlFile
}

func (d *v1Driver) NewSandbox() (Sandbox, error) {
	sandbox := &v1Sandbox{driver: d}
	if err := sandbox.createCgroups(strconv.FormatInt(d.sandboxCount.Add(1), 10)); err != nil {
		sandbox.Close()
		return nil, err
	}
	return sandbox, nil
}

func (s *v1Sandbox) createCgroups(name string) error {
	if err := s.createCgroup(filepath.Join(s.driver.directories[0], name), "memory.oom_control", "memory.usage_in_bytes"); err != nil {
		return err
	}
	for _, parent := range s.driver.directories {
		directory := filepath.Join(parent, name)
		if err := os.MkdirAll(directory, 0o755); err != nil {
			return err
		}
		s.directories = append(s.directories, directory)
		tasksFile, err := openControlFile(filepath.Join(directory, "tasks"), syscall.O_WRONLY)
		if err != nil {
			return err
		}
		s.tasksFiles = append(s.tasksFiles, tasksFile)
	}
	return nil
}

// Start moves the calling thread into the cgroups for the duration of the fork. The child therefore starts inside them, without
// the kernel's global lock for process migration, which costs milliseconds.
func (s *v1Sandbox) Start(cmd *Command, limits Limits) (Process, error) {
	if err := s.applyLimits(limits, s.writeLimits); err != nil {
		return Process{}, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const currentThread = "0"
	for i, tasksFile := range s.tasksFiles {
		if err := tasksFile.writeString(currentThread); err != nil {
			return Process{}, err
		}
		defer s.driver.originalTasksFiles[i].writeString(currentThread) //nolint:errcheck // the thread was in that cgroup before the call
	}
	return cmd.forkAndExec(syscall.SysProcAttr{})
}

func (s *v1Sandbox) writeLimits(limits Limits) error {
	// memory.memsw.limit_in_bytes must never be below memory.limit_in_bytes.
	const swapLimitFile = "memory.memsw.limit_in_bytes"
	memory := formatMemoryLimit(limits, "-1")
	err := errors.Join(s.writeOptionalValue(swapLimitFile, "-1"), s.writeValue("memory.limit_in_bytes", memory), s.writeOptionalValue(swapLimitFile, memory))
	if err == nil && s.driver.cpuIndex >= 0 {
		quota := filepath.Join(s.directories[s.driver.cpuIndex], "cpu.cfs_quota_us")
		if err = writeControlFile(quota, formatCPUQuota(limits)); errors.Is(err, syscall.EINVAL) {
			err = writeControlFile(quota, "-1") // an ancestor has a lower quota, which applies instead
		}
	}
	return err
}

func (s *v1Sandbox) Close() {
	for _, tasksFile := range s.tasksFiles {
		tasksFile.close()
	}
	for _, directory := range s.directories {
		_ = syscall.Rmdir(directory)
	}
	s.memoryCgroup.Close()
}
