package loader

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"corona/conf"
)

// ignoredKeys maps each Corona property that has no effect to the reason in its warning.
var ignoredKeys = map[string]string{
	"cm.notifier.pollinterval":           "callbacks are sent immediately",
	"cm.notifier.numnotifiers":           "each session has a dedicated sender",
	"cm.pools.config.document.generator": "no Java class is run; rewrite the pools file with an external program",
	"cm.pools.reload.period.ms":          "it applies only to the generator; cm.config.reload.period.ms sets the reload interval",
	"cm.state":                           "the state is stored in the data directory",
	"cm.compress.state":                  "the state is stored in the data directory",
	"cm.heartbeat.delay.max":             "a mismatch in a heartbeat never ends a session",
	"corona.node.restart.batch":          "the caller of restartNodes specifies the batch size",
}

// rackProperties holds the Hadoop properties that together select the host-to-rack mapping.
type rackProperties struct {
	class, script, tablePath string
}

// indexProperties returns every Corona property that has an effect.
func (l *loader) indexProperties() settingIndex {
	newPathValue := func(target *string) conf.Value {
		return callbackValue{setText: func(name string) error { *target = l.findFile(name); return nil }}
	}
	newHostFileValue := func(target *hostFile) conf.Value {
		return callbackValue{setText: func(name string) error { *target = hostFile{path: l.findFile(name), optional: true}; return nil }}
	}
	settings := l.ListSettings()
	properties := settings[:len(settings)-len(l.Policy.ListSchedulerSettings())]
	return indexByCoronaName(append(properties, []conf.Setting{
		{CoronaName: "cm.config.file", Value: newPathValue(&l.schedulerFile)},
		{CoronaName: "cm.pools.config.file", Value: newPathValue(&l.poolsFile)},
		{CoronaName: "cm.hosts", Value: newHostFileValue(&l.includeFile)},
		{CoronaName: "cm.hosts.exclude", Value: newHostFileValue(&l.excludeFile)},
		{CoronaName: "cm.cpu.to.resource.partitioning", Value: callbackValue{setText: func(text string) (err error) {
			l.Policy.Slots, err = conf.ParsePartitioning(text)
			return err
		}}},
		{CoronaName: "topology.node.switch.mapping.impl", Value: conf.NewTextValue(&l.rackProperties.class)},
		{CoronaName: "topology.script.file.name", Value: conf.NewTextValue(&l.rackProperties.script)},
		// Hadoop 2 added TableMapping, and the net. prefix to the other topology properties.
		{CoronaName: "net.topology.table.file.name", Value: newPathValue(&l.rackProperties.tablePath)},
		{CoronaName: "net.topology.node.switch.mapping.impl", Value: conf.NewTextValue(&l.rackProperties.class)},
		{CoronaName: "net.topology.script.file.name", Value: conf.NewTextValue(&l.rackProperties.script)},
		{CoronaName: "net.topology.script.number.args", Value: conf.NewCountValue(&l.Topology.ScriptArgs, 1)},
	}...))
}

// listFileSettings returns the TOML keys of the host and rack files, for use with -D.
func (l *loader) listFileSettings() []conf.Setting {
	newHostFileValue := func(target *hostFile) conf.Value {
		return callbackValue{setText: func(name string) error { *target = hostFile{path: name}; return nil }}
	}
	return []conf.Setting{
		{Key: "hosts.include_file", Value: newHostFileValue(&l.includeFile)},
		{Key: "hosts.exclude_file", Value: newHostFileValue(&l.excludeFile)},
		{Key: "topology.table_file", Value: conf.NewTextValue(&l.tableFile)},
	}
}

// findFile resolves a relative name against HadoopDir, which was Corona's class path, and then against the working
// directory.
func (l *loader) findFile(name string) string {
	hadoopPath := ResolvePath(l.HadoopDir, name)
	if isMissing(hadoopPath) && !isMissing(name) {
		return name
	}
	return hadoopPath
}

// applyProperties applies every property, or only those from -D if definesOnly is true.
func (l *loader) applyProperties(definesOnly bool) error {
	tomlKeys := indexByKey(append(l.ListSettings(), l.listFileSettings()...))
	hasRackProperty := false
	for _, key := range slices.Sorted(maps.Keys(l.properties)) {
		prop := l.properties[key]
		if !prop.isDefine && (definesOnly || prop.value == "") {
			continue
		}
		target := l.propertyIndex.values[key]
		if target == nil && prop.isDefine {
			target = tomlKeys.values[key]
		}
		if target == nil {
			if err := l.reportUnusedKey(key, tomlKeys.names); err != nil {
				return err
			}
			continue
		}
		value, err := l.expandVariables(key)
		if err == nil {
			err = target.SetText(value)
		}
		if err != nil {
			return fmt.Errorf("%s: %s: %w", prop.origin, key, err)
		}
		hasRackProperty = hasRackProperty || strings.HasSuffix(key, ".mapping.impl") || strings.HasSuffix(key, ".file.name")
	}
	if hasRackProperty {
		return l.selectRackMapping()
	}
	return nil
}

// reportUnusedKey reports a property that has no effect. Only a -D key can be an error, since site files also contain other
// programs' properties.
func (l *loader) reportUnusedKey(key string, tomlKeys []string) error {
	prop := l.properties[key]
	if reason, ok := ignoredKeys[key]; ok {
		l.addWarning("%s: %s is ignored: %s", prop.origin, key, reason)
		return nil
	}
	isCoronaKey := strings.HasPrefix(key, "cm.")
	if !isCoronaKey && !prop.isDefine || prop.isDefine && l.isReferencedVariable(key) {
		return nil
	}
	knownNames := slices.Concat(l.propertyIndex.names, slices.Sorted(maps.Keys(ignoredKeys)), tomlKeys)
	if _, isTypo := conf.FindNearestName(key, knownNames); prop.isDefine && (isCoronaKey || isTypo) {
		return fmt.Errorf("-D: unknown key %.80s%s", key, conf.FormatSuggestion(key, knownNames))
	}
	l.addWarning("%s: unknown key %.80s is ignored%s", prop.origin, key, conf.FormatSuggestion(key, knownNames))
	return nil
}

func (l *loader) isReferencedVariable(key string) bool {
	for _, prop := range l.properties {
		if strings.Contains(prop.value, "${"+key+"}") {
			return true
		}
	}
	return false
}

func (l *loader) selectRackMapping() error {
	const javaPackage = "org.apache.hadoop.net"
	l.resetRackMapping()
	class := strings.TrimPrefix(l.rackProperties.class, javaPackage+".")
	if class == "" && l.rackProperties.script == "" && l.rackProperties.tablePath != "" {
		class = "TableMapping"
	}
	switch class {
	case "", "ScriptBasedMapping":
		l.setScript(l.rackProperties.script, l.findFile(l.rackProperties.script))
	case "IPv4AddressTruncationMapping":
		l.Topology.ByAddress = true
	case "TableMapping":
		if l.rackProperties.tablePath == "" {
			return errors.New("TableMapping needs net.topology.table.file.name to name a file of hosts and racks")
		}
		l.tableFile = l.rackProperties.tablePath
	default:
		return fmt.Errorf("topology.node.switch.mapping.impl: the Java class %.200s cannot be run; use a script, or one of these in %s: %s",
			l.rackProperties.class, javaPackage, "ScriptBasedMapping, IPv4AddressTruncationMapping, TableMapping")
	}
	return nil
}

// setScript sets Topology.Script to the absolute path of file, which is the resolved name. If file is missing and name has
// no separator, name is looked up in PATH.
func (l *loader) setScript(name, file string) {
	l.Topology.Script = name
	if !isMissing(file) || strings.ContainsRune(name, filepath.Separator) {
		l.Topology.Script = toAbsolutePath(file)
	}
	if _, err := exec.LookPath(l.Topology.Script); err != nil && name != "" {
		l.addWarning("the topology script cannot be run: %v", err)
	}
}

// resetRackMapping clears the mapping, so that a later source can select a different one.
func (l *loader) resetRackMapping() {
	l.Topology.Script, l.Topology.ByAddress, l.Topology.Table, l.tableFile = "", false, nil, ""
}
