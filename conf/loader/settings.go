package loader

import (
	"strings"

	"corona/conf"
)

// groupBySection groups settings by the first segment of Key, and removes that segment from each Key.
func groupBySection(settings []conf.Setting) (order []string, sections map[string][]conf.Setting) {
	sections = map[string][]conf.Setting{}
	for _, setting := range settings {
		section, key, _ := strings.Cut(setting.Key, ".")
		if sections[section] == nil {
			order = append(order, section)
		}
		sections[section] = append(sections[section], conf.Setting{Key: key, Value: setting.Value})
	}
	return order, sections
}

// settingIndex looks up values by TOML key or by Corona name.
type settingIndex struct {
	names  []string
	values map[string]conf.Value
}

func indexByKey(settings []conf.Setting) settingIndex {
	return indexBy(settings, func(s conf.Setting) string { return s.Key })
}

func indexByCoronaName(settings []conf.Setting) settingIndex {
	return indexBy(settings, func(s conf.Setting) string { return s.CoronaName })
}

func indexBy(settings []conf.Setting, getName func(conf.Setting) string) settingIndex {
	index := settingIndex{values: make(map[string]conf.Value, len(settings))}
	for _, s := range settings {
		if name := getName(s); name != "" {
			index.names = append(index.names, name)
			index.values[name] = s.Value
		}
	}
	return index
}

// callbackValue is a conf.Value that supports one input syntax. Its owner formats and validates the field.
type callbackValue struct {
	setText func(text string) error
	setTOML func(raw any) error
}

func (v callbackValue) SetText(text string) error { return v.setText(text) }
func (v callbackValue) SetTOML(raw any) error     { return v.setTOML(raw) }
func (callbackValue) FormatTOML() string          { return "" }
func (callbackValue) Validate() error             { return nil }

// setMapEntry allocates *entries on the first insertion, so that empty maps in a loaded Config are nil.
func setMapEntry[K comparable, V any](entries *map[K]V, key K, value V) {
	if *entries == nil {
		*entries = map[K]V{}
	}
	(*entries)[key] = value
}
