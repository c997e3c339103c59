package conf

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHostsThatMatchNoNodeAreRejected(t *testing.T) {
	for host := range strings.FieldsSeq("Node_1 a-b.example.org 10.0.0.1 ::1 fe80::1%eth0 1a.example.org") {
		_, err := ParseHost(host)
		require.NoError(t, err)
	}
	for host := range strings.FieldsSeq("a:50060 10.0.0.1:1 [::1]:1 [::1] a: node[1-3] a. .example.org a..b - 10.0.0.256 10.0.0.01 10.0.0.1-9 10.0.0.x") {
		_, err := ParseHost(host)
		require.ErrorContains(t, err, host)
	}
}
