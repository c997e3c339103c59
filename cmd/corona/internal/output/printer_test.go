package output

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

func TestPrintListEscapesControlCharacters(t *testing.T) {
	untrustedNames := []string{"a\x1b[2J\n\u009b\u202eé", ""}
	for _, testCase := range []struct {
		json     bool
		items    []string
		expected string
	}{
		{false, untrustedNames, "N  NAME\n1  a\\x1b[2J\\n\\u009b\\u202eé\n1  -\n"},
		{true, untrustedNames, "[\n  \"a\\u001b[2J\\n\\u009b\\u202eé\",\n  \"\"\n]\n"},
		{true, nil, "[]\n"},
	} {
		var actual strings.Builder
		printer := &Printer{Command: &cobra.Command{}, JSON: testCase.json}
		printer.Command.SetOut(&actual)
		err := printer.PrintList(testCase.items, []string{"N", "NAME"}, func(name string) []string { return []string{"1", name} })
		require.NoError(t, err)
		require.Equal(t, testCase.expected, actual.String())
	}
}
