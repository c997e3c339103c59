package conf

import (
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	durations "corona/internal/duration"
)

// Value parses, formats and validates one field of a Config, to which it holds a pointer.
type Value interface {
	// SetText parses the text of a Hadoop property or an XML element.
	SetText(text string) error
	// SetTOML parses a value that the TOML library decoded.
	SetTOML(raw any) error
	// FormatTOML returns the value as TOML source.
	FormatTOML() string
	// Validate applies the parser's constraints to the field's current value.
	Validate() error
}

// ErrOutOfRange is wrapped by errors for well-formed numbers outside a setting's range, some of which Corona ignores.
var ErrOutOfRange = errors.New("out of range")

// scalarValue is a Value with the same syntax in TOML and in Corona's properties.
type scalarValue[T any] struct {
	target *T
	parse  func(string) (T, error)
	format func(T) string
}

func (s scalarValue[T]) SetText(text string) error {
	parsed, err := s.parse(text)
	if err == nil {
		*s.target = parsed
	}
	return err
}

func (s scalarValue[T]) SetTOML(raw any) error {
	getText := FormatScalar
	if _, isString := any(s.target).(*string); isString {
		getText = GetSourceText
	}
	text, err := getText(raw)
	if err != nil {
		return err
	}
	return s.SetText(strings.TrimSpace(text))
}

func (s scalarValue[T]) FormatTOML() string { return s.format(*s.target) }

func (s scalarValue[T]) Validate() error {
	_, err := s.parse(fmt.Sprint(*s.target))
	return err
}

// unitValue is a Value that requires a unit in TOML, whereas Corona's properties are integers of impliedUnit.
type unitValue[T any] struct {
	scalarValue[T]
	impliedUnit string
}

func (v unitValue[T]) SetText(text string) error {
	if n, err := parseInteger(text, math.MinInt64, math.MaxInt64); err == nil {
		text = strconv.FormatInt(n, 10) + v.impliedUnit
	}
	return v.scalarValue.SetText(text)
}

// parseInteger parses decimal or, as Hadoop does, 0x hexadecimal. A leading zero does not mean octal.
func parseInteger(text string, minValue, maxValue int64) (int64, error) {
	base := 10
	if strings.HasPrefix(strings.ToLower(strings.TrimPrefix(text, "-")), "0x") {
		base = 0
	}
	n, err := strconv.ParseInt(text, base, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return 0, fmt.Errorf("%.80q is not an integer; write digits only", text)
	}
	if err != nil || n < minValue || n > maxValue {
		return 0, fmt.Errorf("%.80s is %w; use %d to %d", text, ErrOutOfRange, minValue, maxValue)
	}
	return n, nil
}

func newIntegerValue[T int | int64](target *T, minValue, maxValue T) Value {
	parse := func(text string) (T, error) {
		n, err := parseInteger(text, int64(minValue), int64(maxValue))
		return T(n), err
	}
	return scalarValue[T]{target, parse, func(n T) string { return fmt.Sprint(n) }}
}

// NewCountValue returns a Value for an integer from minValue to math.MaxInt32.
func NewCountValue(target *int, minValue int) Value {
	return newIntegerValue(target, minValue, math.MaxInt32)
}

func parseNumber(text string, minValue, maxValue float64) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return 0, fmt.Errorf("%.80q is not a number; write one such as 2 or 0.5", text)
	}
	if math.IsNaN(n) || n < minValue || n > maxValue {
		return 0, fmt.Errorf("%.80s is %w; use %s to %s", text, ErrOutOfRange, formatNumber(minValue), formatNumber(maxValue))
	}
	return n, nil
}

func formatNumber(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

func newFloatValue(target *float64, minValue, maxValue float64) Value {
	return scalarValue[float64]{target, func(text string) (float64, error) { return parseNumber(text, minValue, maxValue) }, formatNumber}
}

func parseBool(text string) (bool, error) {
	if isTrue := strings.EqualFold(text, "true"); isTrue || strings.EqualFold(text, "false") {
		return isTrue, nil
	}
	return false, fmt.Errorf("%.80q is neither true nor false", text)
}

func newBoolValue(target *bool) Value {
	return scalarValue[bool]{target, parseBool, strconv.FormatBool}
}

// newNegatedBoolValue returns a Value whose field stores the negation of the boolean in the file.
func newNegatedBoolValue(target *bool) Value {
	parse := func(text string) (bool, error) {
		b, err := parseBool(text)
		return !b, err
	}
	return scalarValue[bool]{target, parse, func(b bool) string { return strconv.FormatBool(!b) }}
}

// NewTextValue returns a Value that accepts any string.
func NewTextValue(target *string) Value {
	return scalarValue[string]{target, func(text string) (string, error) { return text, nil }, QuoteString}
}

// QuoteString formats a TOML basic string, which supports fewer escape sequences than strconv.Quote emits.
func QuoteString(text string) string {
	var quoted strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case r < ' ' || r == 0x7f:
			fmt.Fprintf(&quoted, `\u%04X`, r)
		default:
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}

// MaxDuration replaces any longer duration, since Corona configurations use Long.MAX_VALUE to mean "never". Adding it to the
// current time does not overflow.
const MaxDuration = 100 * 365 * 24 * time.Hour

func newDurationValue(target *time.Duration, minValue time.Duration) Value {
	parse := func(text string) (time.Duration, error) {
		parsed, err := durations.Parse(text)
		if errors.Is(err, durations.ErrOverflow) {
			parsed = MaxDuration
			if strings.HasPrefix(text, "-") {
				parsed = -MaxDuration
			}
		} else if err != nil {
			return 0, err
		}
		if parsed < minValue {
			return 0, fmt.Errorf("%.80s is %w; use at least %s", text, ErrOutOfRange, minValue)
		}
		return min(parsed, MaxDuration), nil
	}
	return unitValue[time.Duration]{scalarValue[time.Duration]{target, parse, formatDuration}, "ms"}
}

func formatDuration(d time.Duration) string {
	text := d.String()
	for _, zeroSuffix := range []string{"m0s", "h0m"} {
		if strings.HasSuffix(text, zeroSuffix) {
			text = text[:len(text)-2]
		}
	}
	return QuoteString(text)
}

// newSizeValue returns a Value that is stored as an integer count of unit, which is "MiB" or "GiB".
func newSizeValue(target *int64, unit string) Value {
	unitMB, _ := ParseMemoryMB("1" + unit)
	parse := func(text string) (int64, error) {
		mb, err := ParseMemoryMB(text)
		return (mb + unitMB - 1) / unitMB, err
	}
	return unitValue[int64]{scalarValue[int64]{target, parse, func(n int64) string { return QuoteString(FormatMemoryMB(n * unitMB)) }}, unit}
}

func newModeValue(target *Mode, allowed []string) Value {
	parse := func(text string) (Mode, error) {
		mode := Mode(strings.ToUpper(text))
		return mode, checkMode(mode, allowed)
	}
	return scalarValue[Mode]{target, parse, func(mode Mode) string { return QuoteString(string(mode)) }}
}

var (
	sessionModes = []string{string(ModeFIFO), string(ModeFair), string(ModeDeadline)}
	allModes     = append(slices.Clip(sessionModes), string(ModePriority))
)

func checkMode(mode Mode, allowed []string) error {
	if slices.Contains(allowed, string(mode)) {
		return nil
	}
	if mode == ModePriority {
		return errors.New("PRIORITY orders the pools of a group, not sessions; use FIFO, FAIR or DEADLINE")
	}
	return fmt.Errorf("%.80q is not a scheduling mode%s", mode, FormatSuggestion(string(mode), allowed))
}

// newAddressValue returns a Value for HOST:PORT, which may be empty if isOptional is true.
func newAddressValue(target *string, isOptional bool) Value {
	parse := func(text string) (string, error) {
		host, port, err := net.SplitHostPort(text)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		if isValid := err == nil && !strings.ContainsAny(host, " /${}"); isValid || isOptional && text == "" {
			return text, nil
		}
		return "", fmt.Errorf(`%.80q is not an address; write a host and a port up to 65535, such as "127.0.0.1:8888"`, text)
	}
	return scalarValue[string]{target, parse, QuoteString}
}
