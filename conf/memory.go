package conf

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// MaxCount limits every size and count, so that their sums fit in an int64 and a float64 represents them exactly.
const MaxCount = 1 << 40

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)\s*([kmgtp])(?:i?b|i)?$`)

// ParseMemoryMB parses a size such as "512MiB", "2G" or "1.5 GB", rounded up to a multiple of 1 MiB. Every unit is a power
// of 1024. A unit is required except for 0, since some schedulers interpret 512 as bytes.
func ParseMemoryMB(text string) (int64, error) {
	size := strings.ToLower(strings.TrimSpace(text))
	if size == "0" {
		return 0, nil
	}
	parts := sizePattern.FindStringSubmatch(size)
	if parts == nil {
		return 0, fmt.Errorf(`%.80q is not a size; write a number and a unit, such as "512MiB" or "1.5GiB"`, text)
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	mb := math.Ceil(math.Ldexp(number, 10*(strings.Index("kmgtp", parts[2])-1)))
	if err != nil || mb > MaxCount {
		return 0, fmt.Errorf("%.80q is above the limit of %s", text, FormatMemoryMB(MaxCount))
	}
	return int64(mb), nil
}

// FormatMemoryMB formats mb exactly, in the largest unit that divides it.
func FormatMemoryMB(mb int64) string {
	units := []string{"MiB", "GiB", "TiB", "PiB"}
	for mb != 0 && mb%1024 == 0 && len(units) > 1 {
		mb, units = mb/1024, units[1:]
	}
	return strconv.FormatInt(mb, 10) + units[0]
}
