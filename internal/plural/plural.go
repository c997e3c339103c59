// Package plural formats counts of English nouns.
package plural

import (
	"strconv"

	"github.com/dustin/go-humanize/english"
)

// Format returns text such as "1 node" or "1200 nodes". Unlike english.Plural, it does not group the digits.
func Format(count int, noun string) string {
	return strconv.Itoa(count) + " " + english.PluralWord(count, noun, "")
}
