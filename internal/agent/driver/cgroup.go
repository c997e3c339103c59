//go:build linux

package driver

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	cpuPeriodMicros = 100_000
	// Files left in a tmpfs stay charged to the cgroup, so it is reused only if its usage is at most maxResidualBytes.
	maxResidualBytes = 4 << 20
)

// cgroupPath locates this process's cgroup in one hierarchy.
type cgroupPath struct {
	mountPoint, directory string
}

// unifiedHierarchy is the map key of the v2 hierarchy. The other keys are v1 controller names.
const unifiedHierarchy = ""

// parseCgroupPaths returns the cgroup of each controller, given the contents of /proc/self/cgroup and /proc/self/mountinfo.
func parseCgroupPaths(cgroups, mounts string) map[string]cgroupPath {
	paths := map[string]string{}
	for line := range strings.Lines(cgroups) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	cgroupPaths := map[string]cgroupPath{}
	for line := range strings.Lines(mounts) {
		mountText, fileSystemText, _ := strings.Cut(line, " - ")
		mountFields, fileSystemFields := strings.Fields(mountText), strings.Fields(fileSystemText)
		if len(mountFields) < 5 || len(fileSystemFields) < 3 || fileSystemFields[0] != "cgroup" && fileSystemFields[0] != "cgroup2" {
			continue
		}
		controllers := []string{unifiedHierarchy}
		if fileSystemFields[0] == "cgroup" {
			controllers = strings.Split(fileSystemFields[2], ",")
		}
		for _, controller := range controllers {
			if relativePath, err := filepath.Rel(mountFields[3], paths[controller]); err == nil && filepath.IsLocal(relativePath) &&
				!strings.HasPrefix(paths[controller], "/..") {
				cgroupPaths[controller] = cgroupPath{mountFields[4], filepath.Join(mountFields[4], relativePath)}
			}
		}
	}
	return cgroupPaths
}

func readCgroupPaths() map[string]cgroupPath {
	return parseCgroupPaths(string(readControlFile("/proc/self/cgroup")), string(readControlFile("/proc/self/mountinfo")))
}

// listAncestors returns the cgroup and its ancestors, nearest first.
func (p cgroupPath) listAncestors() (directories []string) {
	if p.directory == "" {
		return nil
	}
	for directory := p.directory; directory != p.mountPoint; directory = filepath.Dir(directory) {
		directories = append(directories, directory)
	}
	return append(directories, p.mountPoint)
}

// ReadInheritedLimits returns the lowest limits of this process's cgroup and its ancestors. Zero means unlimited.
func ReadInheritedLimits() Limits { return readLimits(readCgroupPaths()) }

func readLimits(cgroupPaths map[string]cgroupPath) (limits Limits) {
	lowerLimit := func(limit *int64, candidate int64) {
		if candidate > 0 && (*limit == 0 || candidate < *limit) {
			*limit = candidate
		}
	}
	directories := slices.Concat(cgroupPaths[unifiedHierarchy].listAncestors(), cgroupPaths["memory"].listAncestors(), cgroupPaths["cpu"].listAncestors())
	for _, directory := range directories {
		readFile := func(name string) []byte { return readControlFile(filepath.Join(directory, name)) }
		lowerLimit(&limits.MemoryMB, parseInt(readFile("memory.max"))>>20)
		lowerLimit(&limits.MemoryMB, parseInt(readFile("memory.limit_in_bytes"))>>20)
		// Either the v1 or the v2 files exist. Both yield a quota and a period.
		if cpu := bytes.Fields(slices.Concat(readFile("cpu.max"), readFile("cpu.cfs_quota_us"), readFile("cpu.cfs_period_us"))); len(cpu) == 2 {
			if quota, period := parseInt(cpu[0]), parseInt(cpu[1]); quota > 0 && period > 0 {
				lowerLimit(&limits.CPUs, max(quota/period, 1))
			}
		}
	}
	return limits
}

func parseInt(text []byte) int64 {
	n, _ := strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64)
	return n
}

func openCgroups(name string) (Driver, error) {
	cgroupPaths := readCgroupPaths()
	if _, isV1 := cgroupPaths["memory"]; isV1 {
		return openV1Driver(cgroupPaths, name)
	}
	return openV2Driver(cgroupPaths[unifiedHierarchy], name)
}

// RemoveCgroups recursively kills the processes in the cgroup directories and removes them.
func RemoveCgroups(directories []string) {
	for _, directory := range directories {
		entries, _ := os.ReadDir(directory)
		for _, entry := range entries {
			if entry.IsDir() {
				RemoveCgroups([]string{filepath.Join(directory, entry.Name())})
			}
		}
		killUntilEmpty(func() []int { return readCgroupPids(directory) })
		_ = syscall.Rmdir(directory)
	}
}

// readCgroupPids reopens cgroup.procs on each call, because v1 caches the list per open file.
func readCgroupPids(directory string) []int {
	return parsePids(readControlFile(directory + "/cgroup.procs"))
}

// memoryCgroup is the part of a Sandbox that is common to cgroup v1 and v2.
type memoryCgroup struct {
	directory             string
	eventsFile, usageFile *controlFile
	limits                Limits // the values in the control files
}

func (m *memoryCgroup) createCgroup(directory, eventsFileName, usageFileName string) (err error) {
	if err := os.Mkdir(directory, 0o755); err != nil {
		return err
	}
	m.directory = directory
	if m.eventsFile, err = openControlFile(filepath.Join(directory, eventsFileName), syscall.O_RDONLY); err == nil {
		m.usageFile, err = openControlFile(filepath.Join(directory, usageFileName), syscall.O_RDONLY)
	}
	return err
}

func (m *memoryCgroup) ListPids() []int { return readCgroupPids(m.directory) }
func (m *memoryCgroup) IsOutOfMemory() bool {
	return parseKeyedInt(m.eventsFile.readAll(), "oom_kill") > 0
}
func (m *memoryCgroup) ResetForReuse() bool {
	return !m.IsOutOfMemory() && parseInt(m.usageFile.readAll()) <= maxResidualBytes
}

// applyLimits calls writeLimits only if limits differ from those of the previous tree.
func (m *memoryCgroup) applyLimits(limits Limits, writeLimits func(Limits) error) (err error) {
	if limits != m.limits {
		m.limits = Limits{}
		if err = writeLimits(limits); err == nil {
			m.limits = limits
		}
	}
	return err
}

func (m *memoryCgroup) Close() {
	m.eventsFile.close()
	m.usageFile.close()
	_ = syscall.Rmdir(m.directory)
}

func (m *memoryCgroup) writeValue(name, value string) error {
	return writeControlFile(filepath.Join(m.directory, name), value)
}

// writeOptionalValue ignores a missing control file. The swap files depend on the kernel configuration.
func (m *memoryCgroup) writeOptionalValue(name, value string) error {
	if err := m.writeValue(name, value); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func formatMemoryLimit(limits Limits, unlimited string) string {
	if limits.MemoryMB == 0 {
		return unlimited
	}
	return strconv.FormatInt(limits.MemoryMB<<20, 10)
}

func formatCPUQuota(limits Limits) string {
	return strconv.FormatInt(max(limits.CPUs, 1)*cpuPeriodMicros, 10)
}

func describeEnforcement(version string, hasCPUController bool) string {
	if hasCPUController {
		return "cgroups " + version + " limit CPU and memory"
	}
	return "cgroups " + version + " limit memory, and CPU is not limited (no cpu controller for the agent)"
}
