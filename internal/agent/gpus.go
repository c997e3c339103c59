//go:build linux

package agent

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"corona/internal/agent/supervisor"
)

const maxGPUs = 1024

var (
	// An index, a GPU's UUID or a prefix of it, a MIG instance's UUID, or MIG-GPU-<UUID>/<instance>/<compute instance>.
	gpuIDPattern = regexp.MustCompile(`^(?:\+?0*(\d{1,9})|((?:GPU|MIG|MIG-GPU)-[0-9A-Fa-f][0-9A-Fa-f-]*(?:/\d+/\d+)?))`)
	// Values that Slurm, container runtimes and users set to mean "no device".
	noGPUPlaceholders = []string{"-1", "none", "void", "nodevfiles"}
)

// detectGPUs returns the ids of the devices that CUDA would enumerate.
func detectGPUs() []string {
	devices, _ := filepath.Glob("/dev/nvidia[0-9]*")
	if visibleDevices, isSet := os.LookupEnv("CUDA_VISIBLE_DEVICES"); isSet {
		return parseVisibleDevices(visibleDevices, len(devices))
	}
	return generateDeviceIDs(int64(len(devices)))
}

// parseVisibleDevices reads CUDA_VISIBLE_DEVICES as CUDA does: the list ends before its first invalid entry.
// A deviceCount of 0 means unknown, since device files can be created on first use.
func parseVisibleDevices(visibleDevices string, deviceCount int) (ids []string) {
	for entry := range strings.SplitSeq(visibleDevices, ",") {
		id, _ := cutGPUID(entry)
		if index, err := strconv.Atoi(id); id == "" || err == nil && deviceCount > 0 && index >= deviceCount {
			break
		}
		ids = append(ids, id)
	}
	return ids
}

// cutGPUID returns the canonical id at the start of entry, or "", and the remaining text.
func cutGPUID(entry string) (id, suffix string) {
	entry = strings.TrimSpace(entry)
	match := gpuIDPattern.FindStringSubmatch(entry)
	if match == nil {
		return "", entry
	}
	return match[1] + match[2], entry[len(match[0]):]
}

// parseGPUFlag validates the entries of --gpus.
func parseGPUFlag(entries []string) ([]string, error) {
	ids := []string{}
	if len(entries) == 1 && slices.Contains(noGPUPlaceholders, strings.ToLower(entries[0])) {
		return ids, nil
	}
	for _, entry := range entries {
		id, suffix := cutGPUID(entry)
		if id == "" || suffix != "" {
			return nil, fmt.Errorf("--gpus: %.80q is not a device index, GPU-<UUID> or MIG-<UUID>; list each device, as in 0,1, or write none", entry)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// checkDistinctGPUs rejects a device that is listed twice, by the same id or by an abbreviated UUID.
func checkDistinctGPUs(ids []string) error {
	for i, id := range ids {
		isUUID := strings.Contains(id, "-") && !strings.Contains(id, "/")
		for j, otherID := range ids {
			if i != j && (id == otherID || isUUID && strings.HasPrefix(strings.ToLower(otherID), strings.ToLower(id))) {
				return fmt.Errorf("--gpus or CUDA_VISIBLE_DEVICES lists device %s twice in %q; GPU ids must be distinct", id, ids)
			}
		}
	}
	return nil
}

func generateDeviceIDs(count int64) (ids []string) {
	for id := range count {
		ids = append(ids, strconv.FormatInt(id, 10))
	}
	return ids
}

// resolveGPUs sets GPUs and the gpu entry of Resources from the flags and detectedIDs.
func (o *Options) resolveGPUs(detectedIDs []string) (err error) {
	isListed := o.GPUs != nil
	if o.GPUs, err = parseGPUFlag(o.GPUs); err != nil {
		return err
	}
	gpuCount, hasCount := o.Resources[supervisor.GPUResourceName]
	switch {
	case gpuCount < 0 || gpuCount > maxGPUs:
		return fmt.Errorf("--resource gpu=%d is outside the range 0 to %d", gpuCount, maxGPUs)
	case isListed && hasCount && gpuCount != int64(len(o.GPUs)):
		return fmt.Errorf("--gpus names %d devices, but --resource has gpu=%d", len(o.GPUs), gpuCount)
	case isListed:
	case !hasCount:
		o.GPUs = detectedIDs
	case len(detectedIDs) == 0:
		o.GPUs = generateDeviceIDs(gpuCount)
	case gpuCount > int64(len(detectedIDs)):
		return fmt.Errorf("--resource gpu=%d exceeds the %d detected devices: list their ids with --gpus", gpuCount, len(detectedIDs))
	default:
		o.GPUs = detectedIDs[:gpuCount]
	}
	if len(o.GPUs) > maxGPUs {
		return fmt.Errorf("GPU count %d exceeds the limit of %d", len(o.GPUs), maxGPUs)
	}
	if err := checkDistinctGPUs(o.GPUs); err != nil {
		return err
	}
	resources := map[string]int64{supervisor.GPUResourceName: int64(len(o.GPUs))}
	maps.Copy(resources, o.Resources)
	o.Resources = resources
	return nil
}
