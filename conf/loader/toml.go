package loader

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"corona/conf"
)

// tomlReader applies a TOML file over the settings that are already loaded.
type tomlReader struct {
	*loader
	types                  []string
	poolKeys, redirectKeys map[string]toml.Key // the key that defined each path, to detect duplicates with another spelling
}

func (l *loader) readTOML() error {
	text, err := l.readWatchedFile(l.File)
	if err != nil {
		return err
	}
	if strings.HasPrefix(strings.TrimSpace(text), "<") {
		return fmt.Errorf("%s is XML, not TOML; pass its directory to --hadoop-conf, or name it with -D cm.config.file=%[1]s", l.File)
	}
	var root tomlTable
	if root.entries, err = parseTOML(l.File, text); err != nil {
		return err
	}
	r := &tomlReader{loader: l, types: l.Policy.ListKnownTypes(), poolKeys: map[string]toml.Key{}, redirectKeys: map[string]toml.Key{}}
	if err := r.readRootTable(root); err != nil {
		return fmt.Errorf("%s: %w", l.File, err)
	}
	return nil
}

func (r *tomlReader) readRootTable(root tomlTable) error {
	sections, settings := groupBySection(r.ListSettings())
	sections = append(sections, "slots", "locality", "redirects", "size_redirects", "groups", "pools")
	slices.Sort(sections)
	for _, name := range slices.Sorted(maps.Keys(root.entries)) {
		if !slices.Contains(sections, name) {
			return r.newUnknownSectionError(name, sections)
		}
	}
	// Read slots first, since they declare the resource types that other sections reference.
	for _, name := range append([]string{"slots"}, sections...) {
		if root.hasAnyKey(name) {
			if err := r.readSection(root, name, settings[name]); err != nil {
				return err
			}
			delete(root.entries, name)
		}
	}
	return nil
}

func (r *tomlReader) newUnknownSectionError(name string, sections []string) error {
	if _, isTypo := conf.FindNearestName(name, sections); !isTypo {
		for _, s := range r.ListSettings() {
			if section, key, _ := strings.Cut(s.Key, "."); key == name || s.CoronaName == name || s.Key == name {
				return fmt.Errorf("unknown key %s; write %s under [%s]", name, key, section)
			}
		}
	}
	return newUnknownKeyError(toml.Key{name}, sections)
}

// readSection applies the entry name of root. settings are the section's settings that have a fixed key.
func (r *tomlReader) readSection(root tomlTable, name string, settings []conf.Setting) error {
	if name == "size_redirects" {
		return r.readSizeRedirects(root)
	}
	table, err := root.getSubtable(name)
	if err != nil {
		return err
	}
	switch name {
	case "hosts":
		return r.readHostsSection(table, settings)
	case "topology":
		return r.readTopology(table, settings)
	case "slots":
		return r.readSlots(table)
	case "locality":
		return r.readLocality(table)
	case "redirects":
		return r.readRedirects(table)
	case "groups":
		return table.forEachSubtable(r.readGroup)
	case "pools":
		return table.forEachSubtable(r.readTopLevelPool)
	}
	return table.applySettings(settings)
}

// resolveRelativePath resolves name against the directory of the TOML file.
func (r *tomlReader) resolveRelativePath(name string) string {
	return ResolvePath(filepath.Dir(r.File), name)
}

func (r *tomlReader) readHostsSection(table tomlTable, settings []conf.Setting) error {
	var include, exclude string
	err := table.applySettings(append(settings,
		conf.Setting{Key: "include_file", Value: conf.NewTextValue(&include)},
		conf.Setting{Key: "exclude_file", Value: conf.NewTextValue(&exclude)}))
	if table.hasAnyKey("include", "include_file") {
		r.includeFile = hostFile{path: r.resolveRelativePath(include)}
	}
	if table.hasAnyKey("exclude", "exclude_file") {
		r.excludeFile = hostFile{path: r.resolveRelativePath(exclude)}
	}
	return err
}

func (r *tomlReader) readTopology(table tomlTable, settings []conf.Setting) error {
	if table.hasAnyKey("script", "by_address", "table_file", "racks") {
		r.resetRackMapping()
	}
	if err := table.applySettings(append(settings,
		conf.Setting{Key: "table_file", Value: conf.NewTextValue(&r.tableFile)},
		conf.Setting{Key: "racks", Value: callbackValue{setTOML: func(raw any) error { return setRacks(&r.Topology, raw) }}})); err != nil {
		return err
	}
	if table.hasAnyKey("script") {
		r.setScript(r.Topology.Script, r.resolveRelativePath(r.Topology.Script))
	}
	if table.hasAnyKey("table_file") {
		r.tableFile = r.resolveRelativePath(r.tableFile)
	}
	return r.checkTopology()
}

// setRacks parses a table that maps each rack to a list of hosts.
func setRacks(topology *conf.Topology, raw any) error {
	racks, ok := raw.(map[string]any)
	if !ok {
		return fmt.Errorf(`must be a table such as {rack1 = ["node1", "node2"]}, not %s`, conf.DescribeValue(raw))
	}
	for _, rack := range slices.Sorted(maps.Keys(racks)) {
		var hosts []string
		if err := conf.NewHostListValue(&hosts).SetTOML(racks[rack]); err != nil {
			return fmt.Errorf("%.80s: %w", rack, err)
		}
		for _, host := range hosts {
			if err := assignRack(topology, host, rack); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *tomlReader) readSlots(table tomlTable) error {
	if len(table.entries) == 0 {
		return nil
	}
	slots, err := conf.ParseSlots(table.entries)
	if err != nil {
		return fmt.Errorf("slots: %w", err)
	}
	r.Policy.Slots = slots
	r.types = r.Policy.ListKnownTypes()
	return nil
}

func (r *tomlReader) readLocality(table tomlTable) error {
	for _, name := range slices.Sorted(maps.Keys(table.entries)) {
		if _, isTable := table.entries[name].(map[string]any); !isTable {
			return table.wrapError(name, errors.New(`waits are set for each type, as in MAP = {node_wait = "1s", rack_wait = "5s"}`))
		}
	}
	return table.forEachSubtable(func(name string, waits tomlTable) error {
		resourceType := conf.CanonicalizeType(name)
		if err := conf.ValidateType(resourceType, r.types); err != nil {
			return table.wrapError(name, err)
		}
		wait := r.Policy.Locality[resourceType]
		err := waits.applySettings(wait.ListSettings())
		setMapEntry(&r.Policy.Locality, resourceType, wait)
		return err
	})
}

// readRedirects reads source = "destination" entries. It recurses, since an unquoted dotted source decodes as nested tables.
func (r *tomlReader) readRedirects(table tomlTable) error {
	for _, name := range slices.Sorted(maps.Keys(table.entries)) {
		if subtable, ok := table.entries[name].(map[string]any); ok {
			if err := r.readRedirects(tomlTable{table.buildKey(name), subtable}); err != nil {
				return err
			}
			continue
		}
		source, err := conf.ParsePoolPath(strings.Join(table.buildKey(name)[1:], "."))
		var destination string
		if err == nil {
			err = conf.NewPoolNameValue(&destination).SetTOML(table.entries[name])
		}
		if err != nil {
			return table.wrapError(name, err)
		}
		if other, isDuplicate := r.redirectKeys[source]; isDuplicate {
			return table.wrapError(name, fmt.Errorf("%s also redirects %s; keep one", other, source))
		}
		r.redirectKeys[source] = table.buildKey(name)
		setMapEntry(&r.Policy.Redirects, source, destination)
	}
	return nil
}

func (r *tomlReader) readSizeRedirects(root tomlTable) error {
	const name = "size_redirects"
	malformedErr := root.wrapError(name, errors.New("write [[size_redirects]] above each, with source, destination and min_input_size"))
	items, ok := root.entries[name].([]any)
	if !ok {
		return malformedErr
	}
	r.Policy.SizeRedirects = nil
	for _, item := range items {
		entries, _ := item.(map[string]any)
		var redirect conf.SizeRedirect
		if err := (tomlTable{root.buildKey(name), entries}).applySettings(redirect.ListSettings()); err != nil {
			return err
		}
		if redirect.Source == "" || redirect.Destination == "" || redirect.MinInputSize == 0 {
			return malformedErr
		}
		r.Policy.SizeRedirects = append(r.Policy.SizeRedirects, redirect)
	}
	return nil
}

// tomlTable is a decoded TOML table with its full key, for error messages.
type tomlTable struct {
	key     toml.Key
	entries map[string]any
}

func (table tomlTable) buildKey(name string) toml.Key { return append(slices.Clip(table.key), name) }

// wrapError prefixes err with the full key of the entry name. It returns nil if err is nil.
func (table tomlTable) wrapError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%.200s: %w", table.buildKey(name), err)
}

func (table tomlTable) getSubtable(name string) (tomlTable, error) {
	entries, ok := table.entries[name].(map[string]any)
	if !ok {
		return tomlTable{}, fmt.Errorf("%.200[1]s: must be a table such as [%.200[1]s], not %[2]s", table.buildKey(name), conf.DescribeValue(table.entries[name]))
	}
	return tomlTable{table.buildKey(name), entries}, nil
}

// forEachSubtable calls visit for each entry in key order, and returns an error if an entry is not a table.
func (table tomlTable) forEachSubtable(visit func(name string, subtable tomlTable) error) error {
	for _, name := range slices.Sorted(maps.Keys(table.entries)) {
		subtable, err := table.getSubtable(name)
		if err == nil {
			err = visit(name, subtable)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// applySettings sets each entry on the matching value in settings, and returns an error for an unknown key.
func (table tomlTable) applySettings(settings []conf.Setting) error {
	index := indexByKey(settings)
	for _, name := range slices.Sorted(maps.Keys(table.entries)) {
		target, ok := index.values[name]
		if !ok {
			return newUnknownKeyError(table.buildKey(name), index.names)
		}
		if err := target.SetTOML(table.entries[name]); err != nil {
			return table.wrapError(name, err)
		}
	}
	return nil
}

func (table tomlTable) hasAnyKey(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return table.entries[name] != nil })
}
