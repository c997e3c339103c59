// Package loader reads a conf.Config from TOML, Hadoop XML and -D properties, converts it to TOML, and watches its
// files for changes.
package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"corona/conf"
)

// Source specifies the inputs of a configuration; each field may be empty. File overrides HadoopDir and the XML files that
// properties reference, and Defines override both.
type Source struct {
	File      string   // path of a TOML file
	HadoopDir string   // conf directory of a Corona installation
	Defines   []string // key=value pairs from -D
}

// WithPath returns a copy of s that includes path, according to its type: a Hadoop conf directory or one of its site files,
// an XML file of scheduler settings and pools, or a TOML file.
func (s Source) WithPath(path string) Source {
	switch info, err := os.Stat(path); {
	case err == nil && info.IsDir():
		s.HadoopDir = path
	case err == nil && (slices.Contains(siteFiles, info.Name()) || info.Name() == materializedFile):
		s.HadoopDir = filepath.Dir(path)
	case strings.EqualFold(filepath.Ext(path), ".xml"):
		s.Defines = append(slices.Clip(s.Defines), "cm.config.file="+path, "cm.pools.config.file="+path)
	default:
		s.File = path
	}
	return s
}

// loader holds the state of one load of a Source.
type loader struct {
	Source
	conf.Config

	properties    map[string]property
	propertyIndex settingIndex // the properties that have an effect

	includeCount, unknownElementCount int // checked against limits

	schedulerFile, poolsFile string
	includeFile, excludeFile hostFile
	tableFile                string
	rackProperties           rackProperties
	poolOrigins              map[string]string // pool path to file location, for error messages
}

func (s Source) Load() (conf.Config, error) {
	l := s.newLoader()
	if err := l.loadConfig(); err != nil {
		return conf.Config{}, err
	}
	return l.Config, nil
}

// LoadHosts rereads only the host lists, for refreshNodes, so an error in an XML pools file does not affect it.
func (s Source) LoadHosts() (conf.HostLists, error) {
	l := s.newLoader()
	if err := runSteps(l.loadProperties, l.readOverrides, l.readHosts); err != nil {
		return conf.HostLists{}, err
	}
	return l.Policy.Hosts, nil
}

func (s Source) newLoader() *loader {
	l := &loader{Source: s, Config: conf.Default(), properties: map[string]property{}, poolOrigins: map[string]string{}}
	l.InputFiles = conf.InputFiles{}
	l.Sessions.Expiry = 0 // finishConfig derives it if no source sets it
	l.propertyIndex = l.indexProperties()
	return l
}

func (l *loader) loadConfig() error {
	return runSteps(l.readSettingsFiles, l.finishConfig)
}

func (l *loader) readSettingsFiles() error {
	return runSteps(l.loadProperties, l.readCoronaFiles, l.readOverrides)
}

func runSteps(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) loadProperties() error {
	if err := runSteps(l.readSiteFiles, l.readDefines); err != nil {
		return err
	}
	return l.applyProperties(false)
}

func (l *loader) readOverrides() error {
	if l.File == "" {
		return nil
	}
	if err := l.readTOML(); err != nil {
		return err
	}
	return l.applyProperties(true)
}

func (l *loader) readHosts() error {
	err := errors.Join(l.addHosts(&l.Policy.Hosts.Include, l.includeFile), l.addHosts(&l.Policy.Hosts.Exclude, l.excludeFile))
	if file := l.includeFile; file.path != "" && !file.optional && len(l.Policy.Hosts.Include) == 0 {
		l.addWarning("the hosts file %s lists no host, so every host may join", file.path)
	}
	return err
}

// finishConfig reads the host and rack files, derives Sessions.Expiry and validates Policy.
func (l *loader) finishConfig() error {
	if err := runSteps(l.checkTopology, l.readHosts, l.readRackTable); err != nil {
		return err
	}
	if l.Sessions.Expiry == 0 {
		l.Sessions.Expiry = l.Notifier.DeriveSessionExpiry()
	}
	err := l.Policy.Validate()
	if poolErr, ok := errors.AsType[*conf.PoolError](err); ok {
		return fmt.Errorf("%s: %w", l.poolOrigins[poolErr.Path], err)
	}
	return err
}

func (l *loader) checkTopology() error {
	hasScript, hasTable := l.Topology.Script != "", len(l.Topology.Table) > 0 || l.tableFile != ""
	if hasScript && hasTable || l.Topology.ByAddress && (hasScript || hasTable) {
		return errors.New("topology: racks come from one of script, by_address and a table; remove the others")
	}
	return nil
}

func (l *loader) addWarning(format string, args ...any) {
	const maxWarnings = 100
	warning := fmt.Sprintf(format, args...)
	switch {
	case len(l.Warnings) == maxWarnings:
		l.Warnings = append(l.Warnings, "further warnings are omitted")
	case len(l.Warnings) < maxWarnings && !slices.Contains(l.Warnings, warning):
		l.Warnings = append(l.Warnings, warning)
	}
}
