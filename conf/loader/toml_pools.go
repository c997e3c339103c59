package loader

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"corona/conf"
	"corona/model"
)

// partitionKeys separates a pool's keys into settings and child pools. Every subtable except a quota is a pool. It returns
// an error for a misspelled quota key such as mx.MAP = 3, which would parse as a pool named mx.
func (table tomlTable) partitionKeys() (settings, pools []string, err error) {
	for _, name := range slices.Sorted(maps.Keys(table.entries)) {
		entries, isTable := table.entries[name].(map[string]any)
		switch {
		case !isTable || slices.Contains(conf.QuotaKeys, name):
			settings = append(settings, name)
		case tomlTable{entries: entries}.hasAnyKey(conf.StandardTypes...):
			return nil, nil, newUnknownKeyError(table.buildKey(name), conf.QuotaKeys)
		default:
			pools = append(pools, name)
		}
	}
	return settings, pools, nil
}

func (r *tomlReader) readGroup(name string, table tomlTable) error {
	_, pools, err := table.partitionKeys()
	switch {
	case err != nil:
		return err
	case strings.Contains(name, "."):
		return fmt.Errorf("%.200s: a group's name has no dot; for a pool, write [pools.%.200s]", table.key, name)
	case len(pools) > 0:
		return table.wrapError(pools[0], fmt.Errorf("[groups] holds only settings; for a pool in this group, write [pools.%.200s.NAME]", name))
	}
	return r.readPool(name, table)
}

// readTopLevelPool reads [pools.NAME]. A NAME without a dot is a group if it has child pools, and otherwise a pool of the
// default group.
func (r *tomlReader) readTopLevelPool(name string, table tomlTable) error {
	settings, pools, err := table.partitionKeys()
	switch {
	case err != nil:
		return err
	case strings.Contains(name, "."):
	case len(pools) == 0:
		name = model.DefaultGroup + "." + name
	case len(settings) > 0:
		return fmt.Errorf("[%.200[1]s] is the pool default.%.200[2]s, but [%.200[3]s] is in the group %.200[2]s; "+
			"write [groups.%.200[2]s] for the group's settings, or [pools.default.%.200[2]s] for the pool's", table.key, name, table.buildKey(pools[0]))
	}
	return r.readPool(name, table)
}

func (r *tomlReader) readPool(path string, table tomlTable) error {
	if err := conf.ValidatePoolPath(path); err != nil {
		return fmt.Errorf("%.200s: %w", table.key, err)
	}
	settings, pools, err := table.partitionKeys()
	if err != nil {
		return err
	}
	if len(settings) > 0 || len(pools) == 0 { // otherwise the table is only an implicit ancestor
		if err := r.readPoolSettings(path, table, settings); err != nil {
			return err
		}
	}
	for _, name := range pools {
		subtable, _ := table.getSubtable(name)
		if err := r.readPool(path+"."+name, subtable); err != nil {
			return err
		}
	}
	return nil
}

func (r *tomlReader) readPoolSettings(path string, table tomlTable, names []string) error {
	if other, isDuplicate := r.poolKeys[path]; isDuplicate {
		return fmt.Errorf("[%s] and [%s] both mean %s; merge them", other, table.key, path)
	}
	var pool conf.Pool
	settings := indexByKey(pool.ListSettings())
	for _, name := range names {
		var err error
		if target, ok := settings.values[name]; ok {
			err = table.wrapError(name, target.SetTOML(table.entries[name]))
		} else if quotas := pool.GetQuotas(name); quotas != nil {
			err = r.readQuotas(table, name, quotas)
		} else {
			err = r.newUnknownPoolKeyError(table, name, append(settings.names, conf.QuotaKeys...))
		}
		if err != nil {
			return err
		}
	}
	setMapEntry(&r.Policy.Pools, path, pool)
	r.poolKeys[path], r.poolOrigins[path] = table.key, r.File
	return nil
}

// newUnknownPoolKeyError suggests the TOML key if name is a Corona XML element name, and otherwise the nearest key.
func (r *tomlReader) newUnknownPoolKeyError(table tomlTable, name string, knownNames []string) error {
	quotas, _ := buildTypedNames([]string{"min", "max"}, r.types)
	if typed, ok := quotas[name]; ok {
		return fmt.Errorf("unknown key %s; write %s.%s", table.buildKey(name), typed.name, typed.resourceType)
	}
	for _, setting := range new(conf.Pool).ListSettings() {
		if setting.CoronaName != "" && setting.CoronaName == name {
			return fmt.Errorf("unknown key %s; write %s", table.buildKey(name), setting.Key)
		}
	}
	return newUnknownKeyError(table.buildKey(name), knownNames)
}

func (r *tomlReader) readQuotas(pool tomlTable, key string, quotas *map[string]conf.Quota) error {
	table, err := pool.getSubtable(key)
	if err != nil {
		return pool.wrapError(key, fmt.Errorf("is set for each type, as in %s.MAP = 200 or %[1]s.CONTAINER = \"25%%\"", key))
	}
	if len(table.entries) == 0 || table.hasAnyKey(indexByKey(new(conf.Pool).ListSettings()).names...) {
		return pool.wrapError(key, fmt.Errorf("is a quota, so it holds types, as in MAP = 200; for a pool of that name, write [pools.%s]",
			conf.QuoteString(strings.Join(table.key[1:], "."))))
	}
	for _, name := range slices.Sorted(maps.Keys(table.entries)) {
		resourceType := conf.CanonicalizeType(name)
		if name == conf.CPUs || name == conf.MemoryMB {
			return table.wrapError(name, fmt.Errorf(`name the type too, as in %s.CONTAINER = {cpus = 8, memory = "16GiB"}`, key))
		}
		if err := conf.ValidateType(resourceType, r.types); err != nil {
			return table.wrapError(name, err)
		}
		if _, isDuplicate := (*quotas)[resourceType]; isDuplicate {
			return table.wrapError(name, errors.New("this type is given under two names; keep one"))
		}
		quota, err := conf.ParseQuota(table.entries[name], resourceType)
		if err != nil {
			return table.wrapError(name, err)
		}
		setMapEntry(quotas, resourceType, quota)
	}
	return nil
}
