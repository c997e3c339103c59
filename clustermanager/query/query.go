package query

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Default and maximum values of Query.Limit.
const (
	DefaultLimit = 100
	MaxLimit     = 10_000
)

// Query filters, sorts and paginates a list. Empty filters, and fields that do not apply to the list, are ignored.
type Query struct {
	Search string   // case-insensitive terms, all of which must match
	State  string   // one of the list's states
	Type   string   // resource type
	Users  []string // matches any listed user
	Pools  []string // matches any listed pool and its descendants
	Rack   string
	Sort   string // sort key; the prefix "-" selects descending order

	Offset int
	Limit  int // zero means DefaultLimit
}

type Page[T any] struct {
	Total  int `json:"total"` // item count across all pages
	Offset int `json:"offset"`
	Limit  int `json:"limit"`
	Items  []T `json:"items"`
}

// NewPage returns an empty page with the offset and the clamped limit of q.
func NewPage[T any](q Query, total int) Page[T] {
	return Page[T]{Total: total, Offset: q.Offset, Limit: min(cmp.Or(q.Limit, DefaultLimit), MaxLimit), Items: []T{}}
}

type SortOrders[T any] map[string]func(a, b *T) int

func (orders SortOrders[T]) ListKeys() []string { return slices.Sorted(maps.Keys(orders)) }

func newComparator[T any, V cmp.Ordered](getValue func(*T) V) func(a, b *T) int {
	return func(a, b *T) int { return cmp.Compare(getValue(a), getValue(b)) }
}

// SelectPage filters rows, sorts them stably by q.Sort, and returns the page that q selects. filter may be nil.
func SelectPage[T any](rows []T, q Query, filter func(*T) bool, orders SortOrders[T]) (Page[T], error) {
	key, descending := strings.CutPrefix(q.Sort, "-")
	if err := ValidateChoice("sort key", key, orders.ListKeys()); err != nil {
		return Page[T]{}, err
	}
	var selectedIndices []int32
	for i := range rows {
		if filter == nil || filter(&rows[i]) {
			selectedIndices = append(selectedIndices, int32(i))
		}
	}
	if order := orders[key]; order != nil {
		slices.SortFunc(selectedIndices, func(i, j int32) int {
			first, second := &rows[i], &rows[j]
			if descending {
				first, second = second, first
			}
			return cmp.Or(order(first, second), int(i-j))
		})
	}
	page := NewPage[T](q, len(selectedIndices))
	remainingIndices := selectedIndices[min(page.Offset, page.Total):]
	page.Items = make([]T, min(page.Limit, len(remainingIndices)))
	for i := range page.Items {
		page.Items[i] = rows[remainingIndices[i]]
	}
	return page, nil
}

// ValidateChoice returns a QueryError unless value is empty or in choices.
func ValidateChoice(parameterName, value string, choices []string) error {
	if value == "" || slices.Contains(choices, value) {
		return nil
	}
	return &QueryError{fmt.Sprintf("invalid %s %.40q: expected one of %s", parameterName, value, strings.Join(choices, ", "))}
}

// newSearchMatcher returns a predicate that reports whether every term of q.Search occurs in one of texts.
func (q Query) newSearchMatcher() func(texts []string) bool {
	terms := strings.Fields(strings.ToLower(q.Search))
	return func(texts []string) bool {
		for _, term := range terms {
			if !slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), term) }) {
				return false
			}
		}
		return true
	}
}

func (q Query) matchesOwner(user, pool string) bool {
	return (len(q.Users) == 0 || slices.Contains(q.Users, user)) && q.matchesPool(pool)
}

func (q Query) matchesPool(path string) bool {
	return len(q.Pools) == 0 || slices.ContainsFunc(q.Pools, func(pool string) bool {
		suffix, hasPrefix := strings.CutPrefix(path, pool)
		return hasPrefix && (suffix == "" || suffix[0] == '.')
	})
}

// compareNames compares in natural order, so that node2 precedes node10.
func compareNames(a, b string) int {
	i := 0
	for i < len(a) && i < len(b) && a[i] == b[i] {
		i++
	}
	countDigits := func(text string) (count int) {
		for count < len(text) && text[count] >= '0' && text[count] <= '9' {
			count++
		}
		return count
	}
	inNumber := i > 0 && countDigits(a[i-1:i]) > 0
	digitCountA, digitCountB := countDigits(a[i:]), countDigits(b[i:])
	if digitCountA != digitCountB && (inNumber || digitCountA > 0 && digitCountB > 0) {
		return digitCountA - digitCountB
	}
	return strings.Compare(a[i:], b[i:])
}

func filterRows[T any](rows []T, filter func(*T) bool) (selected []*T) {
	for i := range rows {
		if filter(&rows[i]) {
			selected = append(selected, &rows[i])
		}
	}
	return selected
}
