//go:build linux

package agent

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVisibleDevicesEndAtFirstInvalidEntry(t *testing.T) {
	for visibleDevices, expected := range map[string]string{
		"": "", "NoDevFiles": "", "-1": "", "none": "", "0,2,-1,1": "0 2", "00, 01,": "0 1", "1,9,2": "1", "1gpu2,2ampere": "1 2",
		"GPU-8932f937,MIG-c6d4f1ef-42e4,GPU-": "GPU-8932f937 MIG-c6d4f1ef-42e4", "MIG-GPU-e86cb44c/1/0": "MIG-GPU-e86cb44c/1/0",
	} {
		require.Equal(t, expected, strings.Join(parseVisibleDevices(visibleDevices, 4), " "), visibleDevices)
	}
}

func TestGPUFlagIsValidated(t *testing.T) {
	for list, expected := range map[string]string{
		"0-3": "not a device index", "0,none": "not a device index", "all": "not a device index", "1,01": "device 1 twice",
		"GPU-ab,GPU-AB12": "device GPU-ab twice",
	} {
		require.ErrorContains(t, (&Options{GPUs: strings.Split(list, ",")}).resolveGPUs(nil), expected, list)
	}
	for _, list := range [][]string{{}, {"none"}, {"NoDevFiles"}, {"-1"}} {
		options := &Options{GPUs: list}
		require.NoError(t, options.resolveGPUs([]string{"0"}))
		require.Empty(t, options.GPUs, list)
	}
}
