package model

import (
	"fmt"
	"slices"
	"strings"
)

// Resources is a vector of resource amounts. No method mutates the elements of Named, so copies may share it.
type Resources struct {
	CPUs     int64           `json:"cpus"` // for Corona's types, slots
	MemoryMB int64           `json:"memory_mb"`
	Named    []NamedResource `json:"named,omitempty"` // sorted by name, without zeros
}

// NamedResource is an amount of a named resource, such as gpu.
type NamedResource struct {
	Name   string `json:"name"`
	Amount int64  `json:"amount"`
}

// NewNamedResources converts amounts to the sorted form, without zeros, that Resources.Named requires.
func NewNamedResources(amounts map[string]int64) []NamedResource {
	var resources []NamedResource
	for name, amount := range amounts {
		if amount != 0 {
			resources = append(resources, NamedResource{name, amount})
		}
	}
	slices.SortFunc(resources, func(a, b NamedResource) int { return strings.Compare(a.Name, b.Name) })
	return resources
}

func (r Resources) GetNamedAmount(name string) int64 {
	for _, resource := range r.Named {
		if resource.Name == name {
			return resource.Amount
		}
	}
	return 0
}

// Add adds other multiplied by factor, which may be negative.
func (r *Resources) Add(other *Resources, factor int64) {
	r.CPUs += other.CPUs * factor
	r.MemoryMB += other.MemoryMB * factor
	if len(other.Named) > 0 {
		r.addNamed(other.Named, factor)
	}
}

func (r *Resources) addNamed(other []NamedResource, factor int64) {
	sum := make(map[string]int64, len(r.Named)+len(other))
	for _, resource := range r.Named {
		sum[resource.Name] = resource.Amount
	}
	for _, resource := range other {
		sum[resource.Name] += resource.Amount * factor
	}
	r.Named = NewNamedResources(sum)
}

func (r Resources) Plus(other Resources) Resources {
	r.Add(&other, 1)
	return r
}

// Minus returns r - other, which may have negative amounts.
func (r Resources) Minus(other Resources) Resources {
	r.Add(&other, -1)
	return r
}

// CanFitIn reports whether no amount in r exceeds the corresponding amount in available.
func (r *Resources) CanFitIn(available *Resources) bool {
	if r.CPUs > max(available.CPUs, 0) || r.MemoryMB > max(available.MemoryMB, 0) {
		return false
	}
	for _, resource := range r.Named {
		if resource.Amount > available.GetNamedAmount(resource.Name) {
			return false
		}
	}
	return true
}

// HasOnlyCPUs reports whether r has no memory or named resources, which a node's resource types share.
func (r *Resources) HasOnlyCPUs() bool { return r.MemoryMB == 0 && len(r.Named) == 0 }

func (r Resources) HasNegativeAmount() bool {
	return r.CPUs < 0 || r.MemoryMB < 0 || slices.ContainsFunc(r.Named, func(resource NamedResource) bool { return resource.Amount < 0 })
}

func (r Resources) Equal(other Resources) bool {
	return r.CPUs == other.CPUs && r.MemoryMB == other.MemoryMB && slices.Equal(r.Named, other.Named)
}

func (r Resources) IsZero() bool { return r.Equal(Resources{}) }

// FormatWithUnit returns a human-readable form of r. unit is "slot" or "CPU".
func (r Resources) FormatWithUnit(unit string) string {
	if r.CPUs != 1 {
		unit += "s"
	}
	parts := []string{fmt.Sprint(r.CPUs, " ", unit)}
	if r.MemoryMB != 0 {
		parts = append(parts, fmt.Sprint(r.MemoryMB, " MiB"))
	}
	for _, resource := range r.Named {
		parts = append(parts, fmt.Sprint(resource.Amount, " ", resource.Name))
	}
	return strings.Join(parts, ", ")
}

func (r Resources) String() string { return r.FormatWithUnit("CPU") }

// Resource types. Task trackers offer the first three, or any type in the slot configuration; agents offer
// TypeContainer.
const (
	TypeMap        = "MAP"
	TypeReduce     = "REDUCE"
	TypeJobTracker = "JOBTRACKER"
	TypeContainer  = "CONTAINER"
)
