// Package output formats command results as tables or JSON, and escapes control characters for the terminal.
package output

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

// Printer prints a command's results as human-readable tables or as JSON.
type Printer struct {
	Command *cobra.Command
	JSON    bool
}

// BindPrinter adds --json to cmd and its subcommands.
func BindPrinter(cmd *cobra.Command) *Printer {
	p := &Printer{Command: cmd}
	cmd.PersistentFlags().BoolVar(&p.JSON, "json", false, "print JSON")
	return p
}

// BindLimit adds --limit to cmd and returns its getter. defaultRowCount applies only to tables, since a script would mistake
// truncated JSON for the complete list.
func (p *Printer) BindLimit(cmd *cobra.Command, defaultRowCount int) func() int {
	limit := cmd.Flags().Int("limit", defaultRowCount, "at most `N`; 0 for all, as with --json")
	return func() int {
		if p.JSON && !cmd.Flags().Changed("limit") {
			return 0
		}
		return *limit
	}
}

// PrintList prints items as a table with one row each, or as a JSON array, which is [] if items is empty.
func (p *Printer) PrintList[T any](items []T, header []string, row func(T) []string) error {
	if p.JSON {
		return p.PrintJSON(append([]T{}, items...))
	}
	rows := [][]string{header}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return PrintTable(p.Command.OutOrStdout(), rows)
}

// PrintFields prints value as JSON, or else the label and text pairs whose text is not empty.
func (p *Printer) PrintFields(value any, pairs ...string) error {
	if p.JSON {
		return p.PrintJSON(value)
	}
	var rows [][]string
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			rows = append(rows, []string{pairs[i] + ":", pairs[i+1]})
		}
	}
	return PrintTable(p.Command.OutOrStdout(), rows)
}

// AppendFields appends a pair for PrintFields for each of texts.
func AppendFields(pairs []string, label string, texts []string) []string {
	for _, text := range texts {
		pairs = append(pairs, label, text)
	}
	return pairs
}

// PrintJSON prints value as indented JSON, regardless of --json.
func (p *Printer) PrintJSON(value any) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// encoding/json escapes the control characters below U+0020, but not C1 or bidirectional controls.
	_, err := io.WriteString(p.Command.OutOrStdout(), escapeControlChars(text.String(), ' ', func(r rune) string { return fmt.Sprintf(`\u%04x`, r) }))
	return err
}

// PrintTable prints aligned rows. An empty cell is printed as "-", so that scripts can split the columns on spaces.
func PrintTable(w io.Writer, rows [][]string) error {
	buffered := bufio.NewWriter(w) // tabwriter makes one write for each cell and its padding
	table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(EscapeLine(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return cmp.Or(table.Flush(), buffered.Flush())
}

func PrintWarnings(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		cmd.PrintErrln("warning:", warning)
	}
}

// PrintTruncationNotice reports on stderr that --limit omitted rows, if printedCount is less than totalCount.
func PrintTruncationNotice(cmd *cobra.Command, printedCount, totalCount int, pluralNoun string) {
	if printedCount < totalCount {
		cmd.PrintErrf("%d of %d %s; --limit 0 shows all\n", printedCount, totalCount, pluralNoun)
	}
}
