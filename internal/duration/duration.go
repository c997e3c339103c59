// Package duration parses the durations of job files, configuration and flags.
package duration

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"
)

// ErrOverflow is wrapped by the error for a well-formed duration that does not fit in a time.Duration.
var ErrOverflow = errors.New("exceeds the limit of 292 years")

const termExpression = `(\d+\.?\d*|\.\d+)\s*(ns|us|µs|μs|ms|s|m|h|d)\s*`

var (
	termPattern        = regexp.MustCompile(termExpression)
	termsPattern       = regexp.MustCompile(`^(?:` + termExpression + `)+$`)
	slurmDaysPattern   = regexp.MustCompile(`^(\d+)-(\d+)(?::(\d+)(?::(\d+))?)?$`)
	slurmClockPattern  = regexp.MustCompile(`^(\d+):(\d+):(\d+)$`)
	twoFieldsPattern   = regexp.MustCompile(`^(\d+):(\d+)$`)
	plainNumberPattern = regexp.MustCompile(`^\d+(\.\d+)?$`)

	units = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond,
		"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour,
	}
)

// Parse reads Go's notation extended with days ("90s", "1d12h"), or Slurm's HH:MM:SS, D-HH, D-HH:MM and D-HH:MM:SS.
// It rejects Slurm's MM and MM:SS, which other tools read as seconds and HH:MM. The result may be negative.
func Parse(text string) (time.Duration, error) {
	const maxLength = 100
	unsigned, isNegative := strings.CutPrefix(strings.TrimSpace(text), "-")
	if !isNegative {
		unsigned = strings.TrimPrefix(unsigned, "+")
	}
	if unsigned == "0" {
		return 0, nil
	}
	terms := expandSlurmNotation(unsigned)
	if fields := twoFieldsPattern.FindStringSubmatch(terms); fields != nil {
		return 0, fmt.Errorf(`%.40q is ambiguous: write "%.20[2]sh%.20[3]sm" for hours and minutes, or "%.20[2]sm%.20[3]ss" for minutes and seconds`,
			text, fields[1], fields[2])
	}
	if plainNumberPattern.MatchString(terms) {
		return 0, fmt.Errorf(`%.40q is ambiguous without a unit: write "%.20[2]ss" for seconds or "%.20[2]sm" for minutes`, text, terms)
	}
	if len(terms) > maxLength || !termsPattern.MatchString(terms) {
		return 0, fmt.Errorf(`%.40q is not a duration; write a number and a unit (ms, s, m, h or d), such as "30s" or "1d12h", or [D-]HH:MM:SS`, text)
	}
	total := new(big.Rat)
	for _, match := range termPattern.FindAllStringSubmatch(terms, -1) {
		amount, _ := new(big.Rat).SetString(match[1]) // termPattern admits only decimals
		total.Add(total, amount.Mul(amount, big.NewRat(int64(units[match[2]]), 1)))
	}
	if isNegative {
		total.Neg(total)
	}
	nanoseconds := new(big.Int).Quo(total.Num(), total.Denom())
	if !nanoseconds.IsInt64() {
		return 0, fmt.Errorf("%.40q %w", text, ErrOverflow)
	}
	return time.Duration(nanoseconds.Int64()), nil
}

// ParseNonNegative is Parse with an error for a negative duration.
func ParseNonNegative(text string) (time.Duration, error) {
	parsed, err := Parse(text)
	if parsed < 0 {
		return 0, fmt.Errorf("%.40q: a duration cannot be negative", text)
	}
	return parsed, err
}

// expandSlurmNotation rewrites 1-02:30 as 1d02h030m0s, and returns other text unchanged.
func expandSlurmNotation(text string) string {
	text = slurmDaysPattern.ReplaceAllString(text, "${1}d${2}h0${3}m0${4}s")
	return slurmClockPattern.ReplaceAllString(text, "${1}h${2}m${3}s")
}
