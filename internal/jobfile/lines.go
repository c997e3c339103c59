package jobfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"corona/model"
)

var lineEndingReplacer = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// readLines returns the non-blank lines of path, with leading and trailing spaces removed.
func readLines(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoded := transform.NewReader(file, unicode.BOMOverride(encoding.Nop.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, model.MaxTotalLineBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > model.MaxTotalLineBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB; split it over several jobs", path, model.MaxTotalLineBytes>>20)
	}
	var lines []string
	for line := range strings.SplitSeq(lineEndingReplacer.Replace(string(text)), "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		lines = append(lines, strings.Trim(line, " "))
		if len(lines) > model.MaxTaskLines {
			break // JobSpec.Validate reports the exceeded limit
		}
	}
	if len(lines) == 0 {
		return nil, fmt.Errorf("%s has no lines, so there is nothing to run", path)
	}
	return lines, nil
}

const lineVariable = "CORONA_TASK_LINE"

var (
	shells             = []string{"sh", "bash", "dash", "ksh", "zsh"}
	shellOptionPattern = regexp.MustCompile(`^-[a-z]*c$`)
	// shellQuotingPattern matches an escape, a quoted string or a comment. The shell expands parameters only in a double-quoted
	// string.
	shellQuotingPattern = regexp.MustCompile(`(?s)\\.|"(?:\\.|[^"\\])*"|'[^']*'|(?:^|\s)#[^\n]*`)
	// allParametersPattern matches constructs that read the positional parameters without an index, such as "$@".
	allParametersPattern = regexp.MustCompile(`\$\{?[@*]|\$\{!|\b(?:shift|getopts)\b|\bfor\s+\w+\s*(?:;|\n|\sdo\b)`)
	// leafPrograms are standard utilities that neither read lineVariable nor execute another program.
	leafPrograms = strings.Fields(`basename bzip2 cat cd cp curl cut du echo file grep gunzip gzip head ls md5sum mkdir mv
		printf rm sha1sum sha256sum sort stat tail test touch tr uniq unzip wc wget xz zstd`)
)

// checkLineUsage reports a shell script that does not use its task's line: with an error if it cannot, and with a
// warning if a program that it runs might read lineVariable.
func (b *groupBuilder) checkLineUsage() error {
	argv := b.spec.Container.Argv
	if len(b.spec.Lines) == 0 || len(argv) < 3 || !slices.Contains(shells, path.Base(argv[0])) || !shellOptionPattern.MatchString(argv[1]) {
		return nil
	}
	parameterNumber := len(argv) - 3 // the first argument after the script is $0
	script := removeLiteralText(argv[2])
	if strings.Contains(argv[2], lineVariable) || usesParameter(script, parameterNumber) {
		return nil
	}
	message := fmt.Sprintf(`the shell command does not use its line; write "$%d" or "$%s" in it`, parameterNumber, lineVariable)
	if runsOnlyLeafPrograms(script) && !strings.Contains(script, "CORONA_TASK_INDEX") {
		return fmt.Errorf("%s, as in: gzip \"$%d\"", message, parameterNumber)
	}
	if !slices.ContainsFunc(b.preparedJob.uploads, b.mentionsLineVariable) {
		b.preparedJob.Warnings = append(b.preparedJob.Warnings, fmt.Sprintf("group %q: %s, unless a program that it runs reads that variable", b.Name, message))
	}
	return nil
}

// removeLiteralText removes the parts of script in which the shell expands no parameter.
func removeLiteralText(script string) string {
	return shellQuotingPattern.ReplaceAllStringFunc(script, func(token string) string {
		switch token[0] {
		case '"':
			return token
		case '\'', '\\':
			return "_"
		}
		return ""
	})
}

func usesParameter(script string, number int) bool {
	return regexp.MustCompile(fmt.Sprintf(`\$(?:\{#?)?%d`, number)).MatchString(script) || number > 0 && allParametersPattern.MatchString(script)
}

func runsOnlyLeafPrograms(script string) bool {
	for command := range strings.FieldsFuncSeq(script, func(r rune) bool { return strings.ContainsRune(";&|(`\n", r) }) {
		if tokens := strings.Fields(command); len(tokens) > 0 && !slices.Contains(leafPrograms, tokens[0]) {
			return false
		}
	}
	return !strings.Contains(script, "<<") // quotes in a here-document do not prevent expansion
}

func (b *groupBuilder) mentionsLineVariable(file pendingUpload) bool {
	if file.groupIndex != len(b.preparedJob.Spec.Groups) {
		return false
	}
	content, _ := os.ReadFile(file.localPath) // the upload reports an unreadable file
	return bytes.Contains(content, []byte(lineVariable))
}
