package conf

import (
	"fmt"
	"strings"
)

// NumberLiteral is an unquoted TOML number whose source text differs from its canonical form, such as 0o755 or 3.10.
type NumberLiteral struct {
	Value      any
	SourceText string
}

// UnwrapLiteral returns the Value of a NumberLiteral, and any other raw value unchanged.
func UnwrapLiteral(raw any) any {
	if literal, ok := raw.(NumberLiteral); ok {
		return literal.Value
	}
	return raw
}

// GetSourceText returns a decoded TOML string, or an unquoted value exactly as it was typed.
func GetSourceText(raw any) (string, error) {
	switch raw := raw.(type) {
	case string:
		return raw, nil
	case NumberLiteral:
		return raw.SourceText, nil
	}
	return FormatScalar(raw)
}

// FormatScalar converts a decoded TOML number, boolean or string to text, so that quoted and unquoted values parse
// identically.
func FormatScalar(raw any) (string, error) {
	switch raw := UnwrapLiteral(raw).(type) {
	case string:
		return strings.TrimSpace(raw), nil
	case float64:
		return formatNumber(raw), nil
	case int64, bool:
		return fmt.Sprint(raw), nil
	}
	return "", fmt.Errorf("must be a single value, not %s", DescribeValue(raw))
}

// DescribeValue formats a decoded TOML value for an error message.
func DescribeValue(raw any) string {
	switch raw := raw.(type) {
	case map[string]any:
		return "a table"
	case []any:
		return "a list"
	case NumberLiteral:
		return raw.SourceText
	case string:
		return fmt.Sprintf("%.80q", raw)
	}
	return fmt.Sprint(raw)
}
