package conf

import (
	"fmt"
	"net/netip"
	"strings"
)

// listValue is a Value that is written as a TOML array of strings, or as comma-separated text.
type listValue[T any] struct {
	target *[]T
	parse  func(string) (T, error)
}

func (l listValue[T]) SetText(text string) error {
	var items []any
	for item := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(item) != "" {
			items = append(items, item)
		}
	}
	return l.SetTOML(items)
}

func (l listValue[T]) SetTOML(raw any) error {
	items, ok := raw.([]any)
	if !ok {
		return fmt.Errorf(`must be a list such as ["a", "b"], not %s`, DescribeValue(raw))
	}
	var parsed []T
	for _, item := range items {
		text, err := GetSourceText(item)
		if err != nil {
			return fmt.Errorf("each item %w", err)
		}
		parsedItem, err := l.parse(strings.TrimSpace(text))
		if err != nil {
			return err
		}
		parsed = append(parsed, parsedItem)
	}
	*l.target = parsed
	return nil
}

func (l listValue[T]) FormatTOML() string {
	items := make([]string, len(*l.target))
	for i, item := range *l.target {
		items[i] = QuoteString(fmt.Sprint(item))
	}
	if oneLine := strings.Join(items, ", "); len(oneLine) <= 100 {
		return "[" + oneLine + "]"
	}
	return "[\n  " + strings.Join(items, ",\n  ") + ",\n]"
}

func (l listValue[T]) Validate() error {
	for _, item := range *l.target {
		if _, err := l.parse(fmt.Sprint(item)); err != nil {
			return err
		}
	}
	return nil
}

func newNetworkListValue(target *[]netip.Prefix) Value {
	return listValue[netip.Prefix]{target, func(text string) (netip.Prefix, error) {
		if addr, err := netip.ParseAddr(text); err == nil {
			return addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return prefix, fmt.Errorf(`%.80q is not a network; write one such as "10.1.0.0/16", or an IP address`, text)
		}
		return prefix.Masked(), nil
	}}
}

func newNameListValue(target *[]string) Value {
	return listValue[string]{target, func(name string) (string, error) {
		if name == "" || strings.Contains(name, ",") {
			return "", fmt.Errorf(`%.80q is not one name; write ["a", "b"]`, name)
		}
		return name, nil
	}}
}

// NewHostListValue returns a Value whose items are normalized by ParseHost.
func NewHostListValue(target *[]string) Value { return listValue[string]{target, ParseHost} }
