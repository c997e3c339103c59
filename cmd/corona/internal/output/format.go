package output

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"corona/clustermanager/query"
	"corona/web"
)

// FormatTime formats epochMillis in the local time zone, or returns "" for 0.
func FormatTime(epochMillis int64) string {
	if epochMillis == 0 {
		return ""
	}
	return time.UnixMilli(epochMillis).Format(time.DateTime)
}

// FormatAge formats the time elapsed since epochMillis, or returns "" for 0.
func FormatAge(epochMillis int64) string {
	if epochMillis == 0 {
		return ""
	}
	return query.FormatDuration(time.Now().UnixMilli() - epochMillis)
}

// FormatNumber formats number without thousands separators, so that scripts can parse it.
func FormatNumber(number float64) string { return strings.ReplaceAll(web.FormatCount(number), ",", "") }

// FormatPercent formats a ratio of 0.25 as "25%".
func FormatPercent(ratio float64) string { return fmt.Sprintf("%.0f%%", 100*ratio) }

var unquotedArgumentPattern = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// FormatCommandLine joins argv with spaces, and quotes each argument that contains special characters.
func FormatCommandLine(argv []string) string {
	arguments := slices.Clone(argv)
	for i, argument := range arguments {
		if !unquotedArgumentPattern.MatchString(argument) {
			arguments[i] = strconv.Quote(argument)
		}
	}
	return strings.Join(arguments, " ")
}

// TruncateCell limits a table cell to 70 characters and an ellipsis. JSON output is not truncated.
func TruncateCell(text string) string {
	if truncated := fmt.Sprintf("%.70s", text); truncated != text {
		return truncated + "..."
	}
	return text
}

// EscapeLine escapes control characters, so that untrusted text is safe to print on one terminal line.
func EscapeLine(text string) string {
	return escapeControlChars(text, 0, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

// escapeControlChars applies escapeRune to the control characters of text that are at least minRune.
func escapeControlChars(text string, minRune rune, escapeRune func(rune) string) string {
	needsEscape := func(r rune) bool {
		return r >= minRune && (unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp))
	}
	if utf8.ValidString(text) && !strings.ContainsFunc(text, needsEscape) {
		return text
	}
	var escaped strings.Builder
	for _, r := range text {
		if needsEscape(r) {
			escaped.WriteString(escapeRune(r))
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// EscapeLines is like EscapeLine, but preserves newlines and tabs.
func EscapeLines(text string) string {
	return lineContentPattern.ReplaceAllStringFunc(text, EscapeLine)
}

var lineContentPattern = regexp.MustCompile(`[^\n\t]+`)
