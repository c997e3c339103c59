package loader

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// materializedFile is a generated JSON file with a section for each XML file that it replaces.
const materializedFile = "config.materialized_JSON"

// readMaterializedSection converts the section that replaces xmlPath to XML elements. It returns nil if no such section
// exists.
func (l *loader) readMaterializedSection(xmlPath string) (*element, error) {
	path := filepath.Join(filepath.Dir(xmlPath), materializedFile)
	text, err := l.readWatchedFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var sections map[string]any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&sections); err != nil {
		return nil, fmt.Errorf("%s is not a JSON object: %w", path, err)
	}
	name := strings.ReplaceAll(strings.TrimSuffix(filepath.Base(xmlPath), ".xml"), "-", "_")
	section, ok := sections[name].(map[string]any)
	if !ok {
		return nil, nil
	}
	root := &element{name: "configuration", file: path, children: toElements(path, section)}
	if name != "corona" {
		for i, e := range root.children {
			root.children[i] = toProperty(e)
		}
	}
	return root, nil
}

// toElements converts each JSON value to an element. Nested objects, such as localityWaits, are flattened, and each object
// in an array becomes an element with attributes.
func toElements(file string, object map[string]any) []*element {
	var elements []*element
	for _, key := range slices.Sorted(maps.Keys(object)) {
		switch value := object[key].(type) {
		case nil:
		case map[string]any:
			elements = append(elements, toElements(file, value)...)
		case []any:
			for _, item := range value {
				e := &element{name: key, file: file}
				attributes, _ := item.(map[string]any)
				for _, name := range slices.Sorted(maps.Keys(attributes)) {
					e.setAttribute(name, fmt.Sprint(attributes[name]))
				}
				elements = append(elements, e)
			}
		default:
			elements = append(elements, &element{name: key, file: file, content: fmt.Append(nil, value)})
		}
	}
	return elements
}

// toProperty converts e to a <property>. In e.name, "_" encodes a dot and "__" an underscore.
func toProperty(e *element) *element {
	property := &element{name: "property", file: e.file}
	property.setAttribute("name", strings.NewReplacer("__", "_", "_", ".").Replace(e.name))
	property.setAttribute("value", e.getText())
	return property
}
