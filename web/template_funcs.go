package web

import (
	"fmt"
	"html/template"
	"math"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"corona/clustermanager/query"
	"corona/internal/plural"
	"corona/model"
)

var templateFuncs = template.FuncMap{
	"formatCount":      func(number any) string { return FormatCount(toFloat(number)) },
	"computeRatio":     func(part, total any) float64 { return query.ComputeRatio(int64(toFloat(part)), int64(toFloat(total))) },
	"formatPercent":    func(ratio float64) string { return fmt.Sprintf("%.0f%%", 100*ratio) },
	"formatMemory":     func(mb int64) string { return query.FormatBytes(mb * mebibyte) },
	"formatBytes":      query.FormatBytes,
	"formatInterval":   func(from, to int64) string { return query.FormatDuration(to - from) },
	"formatMillis":     FormatMillis,
	"formatTime":       func(millis int64) string { return time.UnixMilli(millis).Format("2006-01-02 15:04:05 MST") },
	"formatPlural":     formatPlural,
	"getUnitName":      query.GetUnitName,
	"formatAmount":     FormatAmount,
	"formatLabel":      func(name any) string { return strings.ToLower(strings.ReplaceAll(fmt.Sprint(name), "_", " ")) },
	"truncateText":     func(text string) string { return TruncateText(text, 160) },
	"getStateClass":    getStateClass,
	"makeList":         func(items ...string) []string { return items },
	"splitCodeSpans":   func(text string) []string { return strings.Split(text, "`") }, // odd indices are code
	"isOdd":            func(i int) bool { return i%2 == 1 },
	"getPoolDepth":     func(path string) int { return min(strings.Count(path, "."), 6) },
	"getBaseName":      func(path string) string { return path[strings.LastIndexByte(path, '.')+1:] },
	"computeHeatLevel": computeHeatLevel,

	"buildSegments":    buildSegments,
	"buildLogsPath":    buildLogsPath,
	"sanitizeURL":      sanitizeURL,
	"buildSessionPath": BuildSessionPath,
	"buildNodePath":    BuildNodePath,
}

func toFloat(number any) float64 {
	return reflect.Indirect(reflect.ValueOf(number)).Convert(reflect.TypeFor[float64]()).Float()
}

// FormatCount formats number with thousands separators. Values below 100 keep one decimal, unless it is zero.
func FormatCount(number float64) string {
	if math.Abs(number) < 100 {
		return strconv.FormatFloat(math.Round(number*10)/10, 'f', -1, 64)
	}
	return humanize.Commaf(math.RoundToEven(number))
}

func formatPlural(count int, noun string) string {
	return FormatCount(float64(count)) + " " + english.PluralWord(count, noun, "")
}

// FormatMillis formats a wait time in milliseconds.
func FormatMillis(ms float64) string {
	switch {
	case ms < 1:
		return "<1ms"
	case ms >= 1000 && ms < 10_000:
		return fmt.Sprintf("%.1fs", ms/1000)
	default:
		return query.FormatDuration(int64(ms))
	}
}

func FormatAmount(resourceType string, amount model.Resources) string {
	parts := []string{plural.Format(int(amount.CPUs), query.GetUnitName(resourceType))}
	if amount.MemoryMB != 0 {
		parts = append(parts, query.FormatBytes(amount.MemoryMB*mebibyte))
	}
	for _, named := range amount.Named {
		parts = append(parts, fmt.Sprint(named.Amount, " ", named.Name))
	}
	return strings.Join(parts, ", ")
}

// TruncateText cuts text to maxLength runes, and appends an ellipsis if it was longer.
func TruncateText(text string, maxLength int) string {
	for i := range text {
		if maxLength <= 0 {
			return text[:i] + "…"
		}
		maxLength--
	}
	return text
}

// getStateClass returns the CSS class that sets the colour of state.
func getStateClass(state any) string {
	switch strings.ToLower(fmt.Sprint(state)) {
	case query.NodeHealthy, strings.ToLower(model.SessionSuccessful.String()), "succeeded", "leader":
		return "success"
	case query.StateRunning:
		return "active"
	case query.StateWaiting, query.NodeHeartbeatOverdue, query.NodeUnderResourcePressure, query.LevelWarning, query.StateStarving, "joining", "lagging":
		return "warn"
	case query.StateFailed, query.NodeBlacklisted, query.NodeUnhealthy, query.NodeLost, query.LevelCritical, "timed_out", "failed_jobtracker", "down":
		return "error"
	default:
		return "neutral"
	}
}

// computeHeatLevel maps utilization to a level from 0 (idle) to 5 (full).
func computeHeatLevel(utilization float64) int {
	if utilization >= 1 {
		return 5
	}
	return int(math.Ceil(utilization * 4))
}

// sanitizeURL returns a client-supplied URL if it is an absolute HTTP or HTTPS URL, and otherwise "".
func sanitizeURL(text string) string {
	if u, err := url.Parse(text); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return ""
	}
	return text
}

// BuildSessionPath returns the path of a session's page and API resource.
func BuildSessionPath(handle string) string { return "/sessions/" + url.PathEscape(handle) }

// BuildNodePath returns the path of a node's page and API resource. It escapes the slashes in Hadoop node names.
func BuildNodePath(name string) string { return "/nodes/" + url.PathEscape(name) }
