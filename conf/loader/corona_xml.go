package loader

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"corona/conf"
	"corona/model"
)

const defaultSchedulerFile = "corona.xml"

// ignoredElements maps each Corona scheduler element that has no effect to the reason in its warning.
var ignoredElements = map[string]string{
	"grantsPerIteration":        "the scheduler has no cycles",
	"scheduleFromNodeToSession": "the scheduler searches in both directions",
}

// readCoronaFiles reads the scheduler file and the pools file, which may have the same path.
func (l *loader) readCoronaFiles() error {
	schedulerPath, poolsPath := l.schedulerFile, cmp.Or(l.poolsFile, l.schedulerFile)
	defaultPath := filepath.Join(l.HadoopDir, defaultSchedulerFile)
	if l.HadoopDir != "" {
		if isMissing(defaultPath) {
			l.InputFiles[defaultPath] = conf.Fingerprint{} // so that Watch detects its creation
		} else {
			schedulerPath, poolsPath = cmp.Or(schedulerPath, defaultPath), cmp.Or(l.poolsFile, defaultPath)
		}
	}

	var materializedRoot *element
	var err error
	if xmlPath := cmp.Or(schedulerPath, defaultPath); filepath.Base(xmlPath) == defaultSchedulerFile && (schedulerPath != "" || l.HadoopDir != "") {
		if materializedRoot, err = l.readMaterializedSection(xmlPath); err != nil {
			return err
		}
	}
	switch {
	case materializedRoot != nil:
		err = l.readCoronaElements(materializedRoot, schedulerSection)
		if l.poolsFile == "" && isMissing(poolsPath) {
			poolsPath = ""
		}
	case schedulerPath != "" && toAbsolutePath(schedulerPath) == toAbsolutePath(poolsPath):
		return l.readCoronaFile("cm.config.file", schedulerPath, schedulerSection|poolsSection)
	case schedulerPath != "":
		err = l.readCoronaFile("cm.config.file", schedulerPath, schedulerSection)
	}
	if err != nil || poolsPath == "" {
		return err
	}
	return l.readCoronaFile("cm.pools.config.file", poolsPath, poolsSection)
}

// sectionMask selects the elements of a Corona XML file that are applied.
type sectionMask int

const (
	schedulerSection sectionMask = 1 << iota
	poolsSection
)

func (l *loader) readCoronaFile(key, path string, sections sectionMask) error {
	root, err := l.readConfiguration(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s names %s, which does not exist; create it or correct the key", key, path)
	} else if err != nil {
		return err
	}
	return l.readCoronaElements(root, sections)
}

func (l *loader) readCoronaElements(root *element, sections sectionMask) error {
	r := l.newXMLReader()
	for _, e := range root.children {
		var err error
		switch isPool := e.name == "group" || e.name == "pool"; {
		case isPool && sections&poolsSection == 0:
			l.addWarning("%s is ignored, because pools are read from the file that cm.pools.config.file names", e)
		case !isPool && !slices.Contains(r.schedulerNames, e.name) && r.waitElements[e.name].name == "":
			err = l.reportUnknownElement(e, append([]string{"group", "pool"}, r.schedulerNames...))
		case !isPool && sections&schedulerSection == 0:
			l.addWarning("%s is ignored, because scheduler settings are read from another file", e)
		case e.name == "group":
			err = r.readPool(e, "")
		case e.name == "pool":
			err = r.readPool(e, model.DefaultGroup)
		case e.name == "redirect":
			r.readRedirect(e)
		case ignoredElements[e.name] != "":
			l.addWarning("%s is ignored: %s", e, ignoredElements[e.name])
		default:
			err = r.readSchedulerSetting(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// reportUnknownElement returns an error for a probable typo, which would silently drop a setting. It only warns about other
// elements, which may belong to another program and which Corona ignores.
func (l *loader) reportUnknownElement(e *element, knownNames []string) error {
	const maxUnknownElements = 10_000
	l.unknownElementCount++
	if l.unknownElementCount > maxUnknownElements {
		return fmt.Errorf("%s: more than %d elements are unknown; is this the right file?", e, maxUnknownElements)
	}
	if _, isTypo := conf.FindNearestName(e.name, knownNames); isTypo {
		return fmt.Errorf("%s: unknown element%s", e, conf.FormatSuggestion(e.name, knownNames))
	}
	l.addWarning("%s: unknown element is ignored%s", e, conf.FormatSuggestion(e.name, knownNames))
	return nil
}

// typedName is a parsed element name: minMAP has the name "min" and the resourceType "MAP".
type typedName struct{ name, resourceType string }

// xmlReader applies the elements of a Corona XML file. The valid element names depend on the configured resource types.
type xmlReader struct {
	*loader
	waitElements, quotaElements map[string]typedName
	schedulerNames              []string
	quotaNames                  []string
	sizeRedirectIndex           map[string]int // index in Policy.SizeRedirects, keyed by source pool
}

func (l *loader) newXMLReader() *xmlReader {
	r := &xmlReader{loader: l}
	types := l.Policy.ListKnownTypes()
	var waitNames []string
	r.waitElements, waitNames = buildTypedNames(indexByCoronaName(new(conf.LocalityWait).ListSettings()).names, types)
	r.quotaElements, r.quotaNames = buildTypedNames([]string{"min", "max"}, types)
	r.schedulerNames = slices.Concat(indexByCoronaName(l.Policy.ListSchedulerSettings()).names, waitNames,
		[]string{"redirect"}, slices.Sorted(maps.Keys(ignoredElements)))
	return r
}

// buildTypedNames combines each name with each resource type. suggestedNames omits the 2011 suffixes M and R.
func buildTypedNames(names, types []string) (byElementName map[string]typedName, suggestedNames []string) {
	byElementName = map[string]typedName{}
	for _, name := range names {
		byElementName[name+"M"], byElementName[name+"R"] = typedName{name, model.TypeMap}, typedName{name, model.TypeReduce}
		for _, resourceType := range types {
			byElementName[name+resourceType] = typedName{name, resourceType}
			suggestedNames = append(suggestedNames, name+resourceType)
		}
	}
	return byElementName, suggestedNames
}

func (r *xmlReader) readSchedulerSetting(e *element) error {
	var err error
	if typed, ok := r.waitElements[e.name]; ok {
		wait := r.Policy.Locality[typed.resourceType]
		err = indexByCoronaName(wait.ListSettings()).values[typed.name].SetText(e.getText())
		setMapEntry(&r.Policy.Locality, typed.resourceType, wait)
	} else {
		err = indexByCoronaName(r.Policy.ListSchedulerSettings()).values[e.name].SetText(e.getText())
	}
	if errors.Is(err, conf.ErrOutOfRange) {
		r.addWarning("%s is ignored, as Corona ignores it: %v", e, err)
	} else if err != nil {
		return fmt.Errorf("%s: %w", e, err)
	}
	return nil
}

func (r *xmlReader) readRedirect(e *element) {
	source, destination := e.getAttribute("source"), e.getAttribute("destination")
	for _, path := range []string{source, destination} {
		if conf.ValidatePoolPath(path) != nil || !strings.Contains(path, ".") {
			r.addWarning("%s is ignored, as Corona ignores it: source and destination must each be group.pool", e)
			return
		}
	}
	setMapEntry(&r.Policy.Redirects, source, destination)
}

// readPool reads a pool under parentPath, or a group if parentPath is empty.
func (r *xmlReader) readPool(e *element, parentPath string) error {
	path := e.getAttribute("name")
	if path == "" {
		return fmt.Errorf(`%s: needs a name, as in <%s name="research">`, e, e.name)
	}
	if !conf.NamePattern.MatchString(path) {
		r.addWarning("%s is ignored: no session can use it, since a name has only letters, digits, _ and -", e)
		return nil
	}
	if parentPath != "" {
		path = parentPath + "." + path
	}
	pool, isDuplicate := r.Policy.Pools[path]
	if isDuplicate {
		r.addWarning("%s: %s is listed again; the last value of each setting applies", e, path)
	}
	for _, attribute := range e.attributes {
		if attribute.Name.Local != "name" {
			r.addWarning("%s: the attribute %.80s is ignored; settings are elements", e, attribute.Name.Local)
		}
	}
	settings := indexByCoronaName(pool.ListSettings())
	for _, child := range e.children {
		var err error
		switch {
		case child.name == "pool":
			err = r.readPool(child, path)
		case child.name == "redirectJobWithLimit" && parentPath == "":
			err = r.readSizeRedirect(child, path)
		default:
			err = r.readPoolSetting(child, path, &pool, settings)
		}
		if err != nil {
			return err
		}
	}
	setMapEntry(&r.Policy.Pools, path, pool)
	r.poolOrigins[path] = e.formatLocation()
	return nil
}

func (r *xmlReader) readPoolSetting(e *element, path string, pool *conf.Pool, settings settingIndex) error {
	var err error
	if typed, ok := r.quotaElements[e.name]; ok {
		var quota conf.Quota
		quota, err = conf.ParseQuotaText(e.getText())
		setMapEntry(pool.GetQuotas(typed.name), typed.resourceType, quota)
	} else if target, ok := settings.values[e.name]; !ok {
		knownNames := slices.Concat(settings.names, r.quotaNames, []string{"pool"})
		if !strings.Contains(path, ".") {
			knownNames = append(knownNames, "redirectJobWithLimit")
		}
		return r.reportUnknownElement(e, knownNames)
	} else if err = target.SetText(e.getText()); err != nil && (e.name == "preemptable" || e.name == "requestMax") {
		r.addWarning("%s of %s: %v, and counts as false, as it does in Corona", e, path, err)
		err = target.SetText("false")
	}
	if err != nil {
		return fmt.Errorf("%s of %s: %w", e, path, err)
	}
	return nil
}

func (r *xmlReader) readSizeRedirect(e *element, group string) error {
	var redirect conf.SizeRedirect
	for _, setting := range redirect.ListSettings() {
		text := e.getAttribute(setting.CoronaName)
		if text == "" {
			return fmt.Errorf("%s: needs the attribute %s", e, setting.CoronaName)
		}
		if setting.Key != "min_input_size" {
			text = group + "." + text
		}
		if err := setting.Value.SetText(text); errors.Is(err, conf.ErrOutOfRange) {
			r.addWarning("%s is ignored, as Corona ignores it: %s: %v", e, setting.CoronaName, err)
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %s: %w", e, setting.CoronaName, err)
		}
	}
	// A later redirect replaces an earlier one with the same source.
	if index, isDuplicate := r.sizeRedirectIndex[redirect.Source]; isDuplicate {
		r.Policy.SizeRedirects[index] = redirect
		return nil
	}
	setMapEntry(&r.sizeRedirectIndex, redirect.Source, len(r.Policy.SizeRedirects))
	r.Policy.SizeRedirects = append(r.Policy.SizeRedirects, redirect)
	return nil
}
