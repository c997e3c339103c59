//go:build linux

package agent

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/shirou/gopsutil/v4/disk"
	"github.com/shirou/gopsutil/v4/mem"

	"corona/client"
	"corona/internal/agent/driver"
	"corona/internal/agent/logs"
	"corona/internal/agent/supervisor"
	"corona/model"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// applyDefaults validates the options, and sets the unset ones from constants and the machine's resources.
func (o *Options) applyDefaults() (err error) {
	if o.Dir, err = filepath.Abs(o.Dir); err != nil {
		return err
	}
	if o.Host == "" {
		if o.Host, err = os.Hostname(); err != nil {
			return err
		}
	}
	memory, err := mem.VirtualMemory()
	if err != nil {
		return err
	}
	cpus, memoryMB, cgroupLimits := int64(runtime.NumCPU()), int64(memory.Total>>20), driver.ReadInheritedLimits()
	o.CPUs = cmp.Or(o.CPUs, min(cpus, cmp.Or(cgroupLimits.CPUs, cpus)))
	o.MemoryMB = cmp.Or(o.MemoryMB, min(memoryMB, cmp.Or(cgroupLimits.MemoryMB, memoryMB)))
	o.Name, o.Limits = cmp.Or(o.Name, o.Host), cmp.Or(o.Limits, string(driver.ModeAuto))
	o.FirstPort, o.LastPort = cmp.Or(o.FirstPort, DefaultFirstPort), cmp.Or(o.LastPort, DefaultLastPort)
	o.LogMB, o.CacheMB = cmp.Or(o.LogMB, DefaultLogMB), cmp.Or(o.CacheMB, DefaultCacheMB)
	o.OutputMB, o.OutputAge = cmp.Or(o.OutputMB, DefaultOutputMB), cmp.Or(o.OutputAge, DefaultOutputAge)
	if !slices.Contains([]driver.Mode{driver.ModeAuto, driver.ModeCgroups, driver.ModeWatch}, driver.Mode(o.Limits)) {
		return fmt.Errorf("--limits is %q; use auto, cgroups or watch", o.Limits)
	}
	if min(o.LogMB, o.CacheMB, o.OutputMB) < 0 || o.OutputAge < 0 {
		return fmt.Errorf("output and cache limits must not be negative: LogMB=%d, OutputMB=%d, CacheMB=%d, OutputAge=%v",
			o.LogMB, o.OutputMB, o.CacheMB, o.OutputAge)
	}
	return o.resolveGPUs(detectGPUs())
}

// diskSizeDivisor limits the output and the cache, so that they leave space for the containers' directories.
const diskSizeDivisor = 3

// limitByDiskSize reduces maxBytes to 1/diskSizeDivisor of the file system of directory, if its size is known.
func limitByDiskSize(maxBytes int64, directory string) int64 {
	if usage, err := disk.Usage(directory); err == nil && usage.Total > 0 {
		return min(maxBytes, int64(usage.Total/diskSizeDivisor))
	}
	return maxBytes
}

func (o *Options) buildSettings() supervisor.Settings {
	outputBytes := limitByDiskSize(o.OutputMB<<20, supervisor.AgentDirectory(o.Dir).OutputPath())
	// Containers inherit only these variables, because others may contain secrets.
	env := []string{
		"PATH=" + cmp.Or(os.Getenv("PATH"), defaultPath), "CORONA_NODE=" + o.Name, "CORONA_HOST=" + o.Host,
		client.AddrEnv + "=" + strings.Join(o.Conn.Options().Addrs, ","),
	}
	for _, name := range []string{"LANG", "LC_ALL", "TZ"} {
		if value, isSet := os.LookupEnv(name); isSet {
			env = append(env, name+"="+value)
		}
	}
	return supervisor.Settings{
		Fixed:    supervisor.FixedSettings{TaskUser: o.TaskUser, Limits: driver.Mode(o.Limits)},
		Capacity: model.Resources{CPUs: o.CPUs, MemoryMB: o.MemoryMB, Named: model.NewNamedResources(o.Resources)},
		GPUs:     o.GPUs, Env: env,
		Output: logs.Limits{LogBytes: min(o.LogMB<<20, outputBytes), TotalBytes: outputBytes, Age: o.OutputAge},
	}
}
