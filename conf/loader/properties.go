package loader

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// siteFiles are read in Hadoop's order; each overrides earlier properties that are not final.
var siteFiles = []string{"core-site.xml", "mapred-site.xml", "hadoop-site.xml"}

// property is a Hadoop property before variable expansion.
type property struct {
	value    string
	origin   string // "FILE:LINE", or "-D"
	isFinal  bool
	isDefine bool // set with -D
}

func (l *loader) readSiteFiles() error {
	if l.HadoopDir == "" {
		return nil
	}
	l.Server.ProxyJobTracker = "localhost:50036"
	if _, err := os.ReadDir(l.HadoopDir); err != nil {
		return fmt.Errorf("--hadoop-conf requires the directory that contains mapred-site.xml: %w", err)
	}
	found := false
	for _, name := range siteFiles {
		path := filepath.Join(l.HadoopDir, name)
		root, err := l.readMaterializedSection(path)
		if root == nil && err == nil {
			root, err = l.readConfiguration(path)
		}
		if err == nil {
			found, err = true, l.readProperties(root)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if !found && isMissing(filepath.Join(l.HadoopDir, defaultSchedulerFile)) && isMissing(filepath.Join(l.HadoopDir, materializedFile)) {
		return fmt.Errorf("%s has none of %s and %s; give --hadoop-conf the installation's conf directory",
			l.HadoopDir, strings.Join(siteFiles, ", "), defaultSchedulerFile)
	}
	return nil
}

func (l *loader) readProperties(elements ...*element) error {
	for _, e := range elements {
		var err error
		switch e.name {
		case "configuration":
			err = l.readProperties(e.children...)
		case "property":
			err = l.readProperty(e)
		default:
			err = l.reportUnknownElement(e, []string{"property"})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// getPropertyField returns the untrimmed text of the last non-empty child of that name, or else of the attribute.
func getPropertyField(property *element, name string) (text string) {
	for _, attribute := range property.attributes {
		if attribute.Name.Local == name {
			text = attribute.Value
		}
	}
	for _, child := range property.children {
		if child.name == name {
			text = cmp.Or(string(child.content), text)
		}
	}
	return text
}

func (l *loader) readProperty(e *element) error {
	name, rawValue, final := strings.TrimSpace(getPropertyField(e, "name")), getPropertyField(e, "value"), getPropertyField(e, "final")
	value := strings.TrimSpace(rawValue)
	_, hasEffect := l.propertyIndex.values[name]
	if err := l.checkPropertyChildren(e, name == "" || hasEffect || strings.HasPrefix(name, "cm.")); err != nil {
		return err
	}
	if name == "" && value != "" {
		l.addWarning("%s has no name, so its value %.80q is ignored", e, value)
	}
	if hasEffect && final != "true" && strings.EqualFold(strings.TrimSpace(final), "true") {
		l.addWarning(`%s: %s is not final, because Hadoop requires exactly "true", not %.80q`, e.formatLocation(), name, final)
	}
	prop := l.properties[name]
	if prop.isFinal {
		if hasEffect && value != prop.value {
			l.addWarning("%s: %s is ignored, because it is final in %s", e.formatLocation(), name, prop.origin)
		}
		return nil
	}
	// As in Hadoop, an empty rawValue leaves prop.value unchanged, whereas white space overwrites it.
	if rawValue != "" {
		prop.value = value
	}
	prop.isFinal = final == "true"
	if rawValue != "" || prop.isFinal {
		prop.origin = e.formatLocation()
		l.properties[name] = prop
	}
	return nil
}

// checkPropertyChildren rejects markup that would be dropped. isStrict is false for other programs' properties.
func (l *loader) checkPropertyChildren(property *element, isStrict bool) error {
	fieldNames := []string{"name", "value", "final", "description", "source", "tag"}
	for _, child := range property.children {
		switch {
		case child.name == "property":
			return fmt.Errorf("%s is inside another <property>; close that one first", child)
		case !isStrict:
		case !slices.Contains(fieldNames, child.name):
			if err := l.reportUnknownElement(child, fieldNames); err != nil {
				return err
			}
		case len(child.children) > 0 && child.name != "description":
			return fmt.Errorf("%s is inside <%s>, which must contain only text; write < as &lt;", child.children[0], child.name)
		}
	}
	return nil
}

// readDefines applies each -D, which overrides even a final property, as in Hadoop.
func (l *loader) readDefines() error {
	for _, define := range l.Defines {
		key, value, ok := strings.Cut(define, "=")
		if key = strings.TrimSpace(key); !ok || key == "" {
			return fmt.Errorf("-D %.80q: write key=value", define)
		}
		l.properties[key] = property{value: strings.TrimSpace(value), origin: "-D", isDefine: true}
	}
	return nil
}

var variablePattern = regexp.MustCompile(`\$\{([^}$ ]+)\}`)

// expandVariables substitutes ${variables} as Hadoop does: left to right, at most maxSubstitutions times, and stopping at
// the first that is unset.
func (l *loader) expandVariables(key string) (string, error) {
	const maxSubstitutions = 20
	prop := l.properties[key]
	text := prop.value
	for range maxSubstitutions + 1 {
		matchOffsets := variablePattern.FindStringSubmatchIndex(text)
		if matchOffsets == nil {
			return text, nil
		}
		name := text[matchOffsets[2]:matchOffsets[3]]
		value, isSet := l.lookUpVariable(name)
		if !isSet {
			l.addWarning("%s: %s: ${%.80s} is not set, and is not expanded; set it with -D", prop.origin, key, name)
			return text, nil
		}
		text = text[:matchOffsets[0]] + value + text[matchOffsets[1]:]
		if len(text) > MaxFileSize {
			break
		}
	}
	return "", fmt.Errorf("its variables are not resolved after %d substitutions; does one refer to itself?", maxSubstitutions)
}

func (l *loader) lookUpVariable(name string) (string, bool) {
	prop, isSet := l.properties[name]
	if value := l.getSystemProperty(name); value != "" && !prop.isDefine {
		return value, true
	}
	if !isSet && name == "hadoop.tmp.dir" {
		return "/tmp/hadoop-${user.name}", true // from core-default.xml, which is inside Hadoop's jar
	}
	return prop.value, isSet
}

// getSystemProperty returns the value that the JVM or bin/hadoop would set, which takes precedence over the site files.
func (l *loader) getSystemProperty(name string) string {
	if variable, ok := strings.CutPrefix(name, "env."); ok {
		return expandEnvironmentVariable(variable)
	}
	switch name {
	case "user.name":
		if current, err := user.Current(); err == nil {
			return current.Username
		}
	case "user.home":
		return os.Getenv("HOME")
	case "user.dir":
		return toAbsolutePath(".")
	case "java.io.tmpdir":
		return "/tmp"
	case "hadoop.home.dir":
		return cmp.Or(os.Getenv("HADOOP_HOME"), filepath.Dir(toAbsolutePath(l.HadoopDir)))
	case "hadoop.log.dir":
		return cmp.Or(os.Getenv("HADOOP_LOG_DIR"), "${hadoop.home.dir}/logs")
	}
	return ""
}

// expandEnvironmentVariable evaluates NAME, NAME:-default (if unset or empty) and NAME-default (if unset).
func expandEnvironmentVariable(expression string) string {
	name, defaultValue, _ := strings.Cut(expression, "-")
	name, replacesEmpty := strings.CutSuffix(name, ":")
	if value, isSet := os.LookupEnv(name); value != "" || isSet && !replacesEmpty {
		return value
	}
	return defaultValue
}
