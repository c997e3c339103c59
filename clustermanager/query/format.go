package query

import "fmt"

// FormatDuration formats ms with at most two units, such as 3m05s.
func FormatDuration(ms int64) string {
	switch seconds := ms / 1000; {
	case ms < 1000:
		return fmt.Sprintf("%dms", max(ms, 0))
	case seconds < 60:
		return fmt.Sprintf("%ds", seconds)
	case seconds < 3600:
		return fmt.Sprintf("%dm%02ds", seconds/60, seconds%60)
	case seconds < 48*3600:
		return fmt.Sprintf("%dh%02dm", seconds/3600, seconds/60%60)
	default:
		return fmt.Sprintf("%dd%02dh", seconds/86400, seconds/3600%24)
	}
}

// FormatBytes formats count in binary units, with about three significant digits.
func FormatBytes(count int64) string {
	size, units := float64(count), []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	for size >= 1024 {
		size, units = size/1024, units[1:]
	}
	if size >= 100 {
		return fmt.Sprintf("%.0f %s", size, units[0])
	}
	return fmt.Sprintf("%.3g %s", size, units[0])
}
