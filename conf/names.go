package conf

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"corona/model"
)

// NamePattern matches a pool path segment, a resource type name or an unquoted TOML key.
var NamePattern = regexp.MustCompile(`^[0-9A-Za-z_-]+$`)

// MaxPoolPathLength limits the bytes in a pool's dotted path, and therefore the nesting depth.
const MaxPoolPathLength = 1024

// ValidatePoolPath checks the length of path, and each of its segments against NamePattern.
func ValidatePoolPath(path string) error {
	if len(path) > MaxPoolPathLength {
		return fmt.Errorf("the pool name %.40q... is longer than the limit of %d bytes", path, MaxPoolPathLength)
	}
	for name := range strings.SplitSeq(path, ".") {
		if !NamePattern.MatchString(name) {
			return fmt.Errorf("%q is not a pool name; use letters, digits, _ and -, with a dot between a group and its pool", path)
		}
	}
	return nil
}

// ParsePoolPath returns the full path for a pool name. A name without a dot belongs to model.DefaultGroup.
func ParsePoolPath(name string) (string, error) {
	if !strings.Contains(name, ".") {
		name = model.DefaultGroup + "." + name
	}
	return name, ValidatePoolPath(name)
}

// NewPoolNameValue returns a Value that is normalized by ParsePoolPath.
func NewPoolNameValue(target *string) Value {
	return scalarValue[string]{target, ParsePoolPath, QuoteString}
}

// StandardTypes are the built-in resource types.
var StandardTypes = []string{model.TypeMap, model.TypeReduce, model.TypeJobTracker, model.TypeContainer}

// CanonicalizeType maps the 2011 type names "M" and "R" to their 2013 names, and returns others unchanged.
func CanonicalizeType(name string) string {
	switch name {
	case "M":
		return model.TypeMap
	case "R":
		return model.TypeReduce
	}
	return name
}

// ListKnownTypes returns StandardTypes followed by the other types in p.Slots, sorted.
func (p *Policy) ListKnownTypes() []string {
	customTypes := map[string]bool{}
	for _, row := range p.Slots {
		for name := range row {
			if !slices.Contains(StandardTypes, name) {
				customTypes[name] = true
			}
		}
	}
	return append(slices.Clone(StandardTypes), slices.Sorted(maps.Keys(customTypes))...)
}

// ValidateType returns an error with a suggestion if name is not in knownNames.
func ValidateType(name string, knownNames []string) error {
	if slices.Contains(knownNames, name) {
		return nil
	}
	return fmt.Errorf("%.80q is not a resource type%s", name, FormatSuggestion(name, knownNames))
}

func checkSlotType(name string) error {
	if name == model.TypeContainer {
		return errors.New("CONTAINER has no slots, since agents offer all their CPUs and memory; remove it")
	}
	if !NamePattern.MatchString(name) {
		return fmt.Errorf("%.80q is not a valid type name; use letters, digits, _ and -", name)
	}
	if upper := strings.ToUpper(name); upper != name && slices.Contains(StandardTypes, upper) {
		return ValidateType(name, StandardTypes)
	}
	return nil
}

var (
	hostNamePattern = regexp.MustCompile(`^\w[\w-]*(\.[\w-]+)*$`)
	// numericHostPattern matches text that can only be intended as an IPv4 address or address range.
	numericHostPattern = regexp.MustCompile(`^\d+\.[\d.-]*$|^\d+\.\d+\.\d+\.[xX]$`)
)

// ParseHost returns name in lower case, or an error if it cannot match any node's host, such as "a,b", "a:50060" or a
// wildcard.
func ParseHost(name string) (string, error) {
	if isValidHost(name) {
		return strings.ToLower(name), nil
	}
	if host, _, err := net.SplitHostPort(name); err == nil && isValidHost(host) {
		return "", fmt.Errorf("%.80q has a port, and nodes are matched by host only; write %.80q", name, host)
	}
	if host := strings.Trim(name, "[]."); isValidHost(host) && !strings.HasPrefix(name, ".") {
		return "", fmt.Errorf("%.80q is not a host name or an IP address; write %.80q", name, host)
	}
	return "", fmt.Errorf("%.80q is not a host name or an IP address; list each host separately, without wildcards or ranges", name)
}

func isValidHost(name string) bool {
	const maxHostBytes = 255
	_, err := netip.ParseAddr(name)
	return len(name) <= maxHostBytes && (err == nil || hostNamePattern.MatchString(name) && !numericHostPattern.MatchString(name))
}
