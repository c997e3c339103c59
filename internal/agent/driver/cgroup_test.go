//go:build linux

package driver

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseCgroupPaths(t *testing.T) {
	for _, c := range []struct{ name, cgroups, mounts, expected string }{
		{
			"v2", "0::/system.slice/a.service\n",
			"30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n1 0 8:1 / / rw - ext4 /dev/sda rw\n",
			"map[:{/sys/fs/cgroup /sys/fs/cgroup/system.slice/a.service}]",
		},
		{
			"v1 in a container", "4:memory:/docker/x/y\n2:cpu,cpuacct:/docker/x\n",
			"1 0 0:1 /docker/x /m rw - cgroup cgroup rw,memory\n2 0 0:2 /docker/x /c rw - cgroup cgroup rw,cpu,cpuacct\n",
			"map[cpu:{/c /c} cpuacct:{/c /c} memory:{/m /m/y}]",
		},
		{"outside the mount", "4:memory:/other\n", "1 0 0:1 /docker/x /m rw - cgroup cgroup rw,memory\n", "map[]"},
		{"outside the namespace", "0::/../other\n", "1 0 0:1 / /m rw - cgroup2 cgroup2 rw\n", "map[]"},
	} {
		require.Equal(t, c.expected, fmt.Sprint(parseCgroupPaths(c.cgroups, c.mounts)), c.name)
	}
}

func createCgroupTree(t *testing.T, files map[string]string) cgroupPath {
	mount := t.TempDir()
	for name, content := range files {
		path := filepath.Join(mount, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
	return cgroupPath{mount, filepath.Join(mount, "a/b")}
}

func TestReadLimitsReturnsLowestAncestorLimit(t *testing.T) {
	v2 := createCgroupTree(t, map[string]string{
		"a/memory.max": "1073741824\n", "a/b/memory.max": "max\n", "a/cpu.max": "max 100000\n", "a/b/cpu.max": "250000 100000\n",
	})
	isV1 := createCgroupTree(t, map[string]string{
		"memory.limit_in_bytes": "9223372036854771712\n", "a/b/memory.limit_in_bytes": "536870912\n",
		"a/cpu.cfs_quota_us": "50000\n", "a/cpu.cfs_period_us": "100000\n", "cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n",
	})
	actual := fmt.Sprint(readLimits(map[string]cgroupPath{unifiedHierarchy: v2}), readLimits(map[string]cgroupPath{"memory": isV1, "cpu": isV1}), readLimits(nil))
	require.Equal(t, "{2 1024} {1 512} {0 0}", actual)
}

func TestV2RequiresMemoryController(t *testing.T) {
	currentCgroup := createCgroupTree(t, map[string]string{"cgroup.subtree_control": "pids cpu\n", "a/b/cgroup.subtree_control": "\n"})
	_, err := openV2Driver(currentCgroup, "corona-test")
	require.ErrorContains(t, err, "memory controller")
}
