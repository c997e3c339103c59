package core

import (
	"fmt"
	"strings"

	"corona/model"
)

// Input limits. Each is far above the needs of a real cluster.
const (
	maxSessions        = 200_000
	maxSessionRequests = 4_000_000
	maxRequests        = 16_000_000
	maxNodes           = 500_000
	maxHosts           = 2_000_000
	maxPreferredHosts  = 10_000 // also applies to racks
	maxLabels          = 1000
	maxNamedResources  = 256
	maxNameBytes       = 1024     // of a node, host, rack, label, resource, user, pool, gang or tag
	maxTextBytes       = 64 << 10 // of a session's name, URL and groups combined, or of a node's appInfo
	maxAmount          = 1<<31 - 1
)

func validateLength(fieldName string, maxBytes int, values ...string) error {
	for _, value := range values {
		if len(value) > maxBytes {
			return fmt.Errorf("%s is %d bytes long, and the limit is %d", fieldName, len(value), maxBytes)
		}
	}
	return nil
}

func validateNames(listName string, maxCount int, names []string) error {
	if len(names) == 0 {
		return nil
	} else if len(names) > maxCount {
		return fmt.Errorf("the list of %s has %d items, and the limit is %d", listName, len(names), maxCount)
	}
	return validateLength("an item of "+listName, maxNameBytes, names...)
}

func ValidateLabels(labels []string) error { return validateNames("labels", maxLabels, labels) }

// ValidateResources enforces maxNamedResources and maxNameBytes, and that each amount is in [0, maxAmount].
func ValidateResources(size model.Resources) error {
	if len(size.Named) > maxNamedResources {
		return fmt.Errorf("the size has %d named resources, and the limit is %d", len(size.Named), maxNamedResources)
	}
	largestAmount := max(size.CPUs, size.MemoryMB)
	for _, resource := range size.Named {
		if err := validateLength("a resource's name", maxNameBytes, resource.Name); err != nil {
			return err
		}
		largestAmount = max(largestAmount, resource.Amount)
	}
	if size.HasNegativeAmount() {
		return fmt.Errorf("a size cannot be negative, got %s", size)
	}
	if largestAmount > maxAmount {
		return fmt.Errorf("a resource amount must be at most %d, got %d", maxAmount, largestAmount)
	}
	return nil
}

// SanitizeText truncates text to maxTextBytes and replaces invalid UTF-8, so that it survives a JSON round trip.
func SanitizeText(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxTextBytes)], "\uFFFD")
}
