//go:build linux

package driver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
)

type v2Driver struct {
	directory        string
	hasCPUController bool
	sandboxCount     atomic.Int64
}

// openV2Driver creates its cgroup under the nearest ancestor whose cgroup.subtree_control enables memory. A cgroup that contains
// processes cannot enable it, so this is rarely the current one. No existing cgroup is modified.
func openV2Driver(currentCgroup cgroupPath, name string) (Driver, error) {
	for _, parent := range currentCgroup.listAncestors() {
		controllers := strings.Fields(string(readControlFile(filepath.Join(parent, "cgroup.subtree_control"))))
		if !slices.Contains(controllers, "memory") {
			continue
		}
		driver := &v2Driver{directory: filepath.Join(parent, name), hasCPUController: slices.Contains(controllers, "cpu")}
		if err := os.Mkdir(driver.directory, 0o755); err != nil {
			return nil, err
		}
		if err := driver.enableControllers(); err != nil {
			RemoveCgroups(driver.Cgroups())
			return nil, err
		}
		return driver, nil
	}
	return nil, fmt.Errorf("no ancestor of cgroup %q enables the memory controller in cgroup.subtree_control", currentCgroup.directory)
}

func (d *v2Driver) enableControllers() error {
	controllers := "+memory"
	if d.hasCPUController {
		controllers += " +cpu"
	}
	if err := writeControlFile(filepath.Join(d.directory, "cgroup.subtree_control"), controllers); err != nil {
		return err
	}
	// CLONE_INTO_CGROUP requires Linux 5.7 and may be blocked by seccomp. ENOTDIR from exec shows that the clone succeeded.
	sandbox, err := d.NewSandbox()
	if err != nil {
		return err
	}
	defer sandbox.Close()
	if _, err := sandbox.Start(&Command{Path: "/dev/null/trial", Argv: []string{"trial"}}, Limits{CPUs: 1}); !errors.Is(err, syscall.ENOTDIR) {
		return fmt.Errorf("starting a process in %s: %w", d.directory, err)
	}
	return nil
}

func (d *v2Driver) Cgroups() []string { return []string{d.directory} }
func (d *v2Driver) String() string    { return describeEnforcement("v2", d.hasCPUController) }

type v2Sandbox struct {
	memoryCgroup
	hasCPUController bool
	cgroupDirectory  *controlFile
}

func (d *v2Driver) NewSandbox() (Sandbox, error) {
	sandbox := &v2Sandbox{hasCPUController: d.hasCPUController}
	err := sandbox.createCgroup(filepath.Join(d.directory, strconv.FormatInt(d.sandboxCount.Add(1), 10)), "memory.events", "memory.current")
	if err == nil {
		err = sandbox.writeValue("memory.oom.group", "1")
	}
	if err == nil {
		sandbox.cgroupDirectory, err = openControlFile(sandbox.directory, syscall.O_RDONLY|syscall.O_DIRECTORY)
	}
	if err != nil {
		sandbox.Close()
		return nil, err
	}
	return sandbox, nil
}

func (s *v2Sandbox) Start(cmd *Command, limits Limits) (Process, error) {
	if err := s.applyLimits(limits, s.writeLimits); err != nil {
		return Process{}, err
	}
	return cmd.forkAndExec(syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: s.cgroupDirectory.fd})
}

func (s *v2Sandbox) writeLimits(limits Limits) error {
	swapLimit := "0"
	if limits.MemoryMB == 0 {
		swapLimit = "max"
	}
	err := errors.Join(s.writeValue("memory.max", formatMemoryLimit(limits, "max")), s.writeOptionalValue("memory.swap.max", swapLimit))
	if err == nil && s.hasCPUController {
		err = s.writeValue("cpu.max", fmt.Sprint(formatCPUQuota(limits), " ", cpuPeriodMicros))
	}
	return err
}

func (s *v2Sandbox) setFrozen(isFrozen bool) error {
	if isFrozen {
		return s.writeValue("cgroup.freeze", "1")
	}
	return s.writeValue("cgroup.freeze", "0")
}

func (s *v2Sandbox) Close() {
	s.cgroupDirectory.close()
	s.memoryCgroup.Close()
}
