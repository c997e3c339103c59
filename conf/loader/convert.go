package loader

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"corona/conf"
)

// ConvertToTOML returns the configuration as one TOML document that omits default values. It references host and rack files
// by path, so that later edits to them still apply.
func (s Source) ConvertToTOML() (toml string, warnings []string, err error) {
	l := s.newLoader()
	if err := l.readSettingsFiles(); err != nil {
		return "", nil, err
	}
	toml = l.formatTOML()
	if err := l.finishConfig(); err != nil {
		return "", nil, err
	}
	return toml, l.Warnings, nil
}

// tomlWriter defers a table's header until the table's first entry, so that empty tables are omitted.
type tomlWriter struct {
	strings.Builder
	pendingHeader string
}

func (w *tomlWriter) startTable(header string) { w.pendingHeader = header }

func (w *tomlWriter) flushHeader() {
	if w.pendingHeader != "" {
		w.WriteString("\n" + w.pendingHeader + "\n")
		w.pendingHeader = ""
	}
}

func (w *tomlWriter) writeEntry(key, value string) {
	w.flushHeader()
	w.WriteString(key + " = " + value + "\n")
}

// writeChangedSettings writes the settings that differ from their defaults.
func (w *tomlWriter) writeChangedSettings(settings, defaults []conf.Setting) {
	for i, setting := range settings {
		if text := setting.Value.FormatTOML(); text != defaults[i].Value.FormatTOML() {
			w.writeEntry(setting.Key, text)
		}
	}
}

func (l *loader) formatTOML() string {
	var w tomlWriter
	defaultLoader := Source{}.newLoader()
	sections, settings := groupBySection(l.ListSettings())
	_, defaults := groupBySection(defaultLoader.ListSettings())
	for _, section := range sections {
		w.startTable("[" + section + "]")
		w.writeChangedSettings(settings[section], defaults[section])
		switch section {
		case "hosts":
			w.writeFilePath("include_file", l.includeFile.path)
			w.writeFilePath("exclude_file", l.excludeFile.path)
		case "topology":
			w.writeFilePath("table_file", l.tableFile)
			w.writeRacks(l.Topology.Table)
		}
	}
	if !reflect.DeepEqual(l.Policy.Slots, defaultLoader.Policy.Slots) {
		w.writeSlots(l.Policy.Slots)
	}
	w.writeRouting(l.Policy)
	for _, path := range slices.Sorted(maps.Keys(l.Policy.Pools)) {
		w.writePool(path, l.Policy.Pools[path])
	}
	return "# Omitted settings have their default values.\n" + w.String()
}

func (w *tomlWriter) writeFilePath(key, path string) {
	switch {
	case path == "":
	case isMissing(path): // Corona accepts a missing file, whereas include_file and exclude_file do not
		w.writeEntry("# "+key, conf.QuoteString(toAbsolutePath(path))+" # does not exist yet")
	default:
		w.writeEntry(key, conf.QuoteString(toAbsolutePath(path)))
	}
}

func (w *tomlWriter) writeRacks(table map[string]string) {
	racks := map[string][]string{}
	for _, host := range slices.Sorted(maps.Keys(table)) {
		racks[table[host]] = append(racks[table[host]], host)
	}
	w.startTable("[topology.racks]")
	for _, rack := range slices.Sorted(maps.Keys(racks)) {
		w.writeEntry(conf.FormatTOMLKey(rack), conf.NewHostListValue(new(racks[rack])).FormatTOML())
	}
}

func (w *tomlWriter) writeSlots(slots map[int]map[string]int) {
	w.startTable("[slots]")
	for _, cpus := range slices.Sorted(maps.Keys(slots)) {
		var parts []string
		for _, name := range slices.Sorted(maps.Keys(slots[cpus])) {
			parts = append(parts, fmt.Sprintf("%s = %d", name, slots[cpus][name]))
		}
		w.writeEntry(fmt.Sprint(cpus), "{"+strings.Join(parts, ", ")+"}")
	}
}

// writeRouting writes the locality waits and the redirects.
func (w *tomlWriter) writeRouting(policy conf.Policy) {
	for _, name := range slices.Sorted(maps.Keys(policy.Locality)) {
		w.startTable("[locality." + name + "]")
		w.flushHeader()
		w.writeChangedSettings(new(policy.Locality[name]).ListSettings(), new(conf.LocalityWait).ListSettings())
	}
	w.startTable("[redirects]")
	for _, source := range slices.Sorted(maps.Keys(policy.Redirects)) {
		w.writeEntry(conf.QuoteString(source), conf.QuoteString(policy.Redirects[source]))
	}
	for _, redirect := range policy.SizeRedirects {
		w.startTable("[[size_redirects]]")
		w.writeChangedSettings(redirect.ListSettings(), new(conf.SizeRedirect).ListSettings())
	}
}

// writePool quotes path, so that none of its segments is parsed as a setting key.
func (w *tomlWriter) writePool(path string, pool conf.Pool) {
	if strings.Contains(path, ".") {
		w.startTable("[pools." + conf.QuoteString(path) + "]")
	} else {
		w.startTable("[groups." + path + "]")
	}
	w.flushHeader()
	w.writeChangedSettings(pool.ListSettings(), new(conf.Pool).ListSettings())
	for _, key := range conf.QuotaKeys {
		quotas := *pool.GetQuotas(key)
		for _, name := range slices.Sorted(maps.Keys(quotas)) {
			w.writeEntry(key+"."+name, quotas[name].String())
		}
	}
}
