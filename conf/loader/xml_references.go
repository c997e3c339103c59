package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
)

// resolveIncludes replaces each xi:include below parent with the elements or text that it references.
func (l *loader) resolveIncludes(parent *element) error {
	children, content, contentOffset := parent.children, parent.content, 0
	parent.children, parent.content = nil, nil
	for _, child := range children {
		parent.content = append(parent.content, content[contentOffset:child.contentOffset]...)
		contentOffset = child.contentOffset
		if child.getAttribute("base") != "" || parent.getAttribute("base") != "" {
			return fmt.Errorf("%s: xml:base is not supported; put the directory in each href", child)
		}
		if child.name != "include" {
			if err := l.resolveIncludes(child); err != nil {
				return err
			}
			parent.children = append(parent.children, child)
			continue
		}
		included, err := l.readInclude(child)
		if err != nil {
			return err
		}
		if included.getText() != "" && slices.Contains([]string{"configuration", "property", "group", "pool"}, parent.name) {
			return fmt.Errorf(`%s: included text has no effect in <%s>; include elements, without parse="text"`, child, parent.name)
		}
		parent.content = append(parent.content, included.content...)
		for _, e := range included.children {
			if e.name == "configuration" && parent.name == "configuration" {
				parent.children = append(parent.children, e.children...)
			} else {
				parent.children = append(parent.children, e)
			}
		}
	}
	parent.content = append(parent.content, content[contentOffset:]...)
	return nil
}

// readInclude returns an element whose content and children replace include.
func (l *loader) readInclude(include *element) (*element, error) {
	l.includeCount++
	if l.includeCount > maxNesting {
		return nil, fmt.Errorf("%s: more than %d files are included; does one include itself?", include, maxNesting)
	}
	path, err := resolveLocalReference(include.file, include.getAttribute("href"))
	if err != nil || include.getAttribute("xpointer") != "" {
		return nil, fmt.Errorf("%s: href %.200q must name a local file, without xpointer", include, include.getAttribute("href"))
	}
	included := &element{}
	switch mode := include.getAttribute("parse"); mode {
	case "", "xml":
		var root *element
		root, err = l.readXML(path)
		included.children = []*element{root}
	case "text":
		included.content, err = l.readIncludedText(path, include.getAttribute("encoding"))
	default:
		err = fmt.Errorf(`parse is %.80q; use "xml" or "text"`, mode)
	}
	for _, child := range slices.Backward(include.children) {
		if child.name == "fallback" && errors.Is(err, fs.ErrNotExist) {
			return child, l.resolveIncludes(child)
		}
	}
	if err != nil {
		// Not wrapped: fs.ErrNotExist would mean that the including file is missing.
		return nil, fmt.Errorf("%s: %s", include, err.Error())
	}
	return included, nil
}

func (l *loader) readIncludedText(path, encoding string) ([]byte, error) {
	text, err := l.readWatchedFile(path)
	if err != nil || encoding == "" || strings.EqualFold(encoding, "utf-16") { // readWatchedFile decodes by the byte order mark
		return []byte(text), err
	}
	charset, err := htmlindex.Get(encoding)
	if err != nil {
		return nil, fmt.Errorf("unknown encoding %.80q", encoding)
	}
	data, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	return charset.NewDecoder().Bytes(data)
}

// resolveLocalReference returns the path for an href or system identifier in referringFile.
func resolveLocalReference(referringFile, reference string) (string, error) {
	if reference == "" || strings.Contains(reference, "://") && !strings.HasPrefix(reference, "file://") {
		return "", fmt.Errorf("%.200q must name a local file", reference)
	}
	for _, prefix := range []string{"file://localhost", "file://", "file:"} {
		reference = strings.TrimPrefix(reference, prefix)
	}
	path := ResolvePath(filepath.Dir(referringFile), reference)
	if unescaped, err := url.PathUnescape(reference); err == nil && isMissing(path) {
		path = ResolvePath(filepath.Dir(referringFile), unescaped)
	}
	return path, nil
}

const quotedLiteral = `(?:"[^"]*"|'[^']*')`

var (
	// The first three alternatives consume the sections in which "&" and "<!" are plain text.
	entityTokenPattern = regexp.MustCompile(`(?s)<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>|<!ATTLIST|&([^\s#&;<]+);|` +
		`<!ENTITY\s+([^\s%]+)\s+(SYSTEM\s+|PUBLIC\s+` + quotedLiteral + `\s+)?(` + quotedLiteral + `)\s*>`)
	textDeclarationPattern = regexp.MustCompile(`(?s)^<\?xml\s.*?\?>`)
	// Text without markup may be inside an attribute, and must not shift line numbers.
	entityTextEscaper = strings.NewReplacer(`"`, "&quot;", "'", "&apos;", "\r\n", "&#10;", "\n", "&#10;")
)

type entity struct {
	value      string
	isExternal bool // value is a system identifier
}

// entityExpander substitutes the entities that a DOCTYPE declares, which encoding/xml does not do.
type entityExpander struct {
	*loader
	file          string
	entities      map[string]entity
	expandedBytes int
}

func (l *loader) expandEntities(file, text string) (string, error) {
	if !strings.Contains(text, "<!DOCTYPE") {
		return text, nil
	}
	expander := &entityExpander{loader: l, file: file, entities: map[string]entity{}}
	return expander.expandText(text, 0)
}

func (x *entityExpander) expandText(text string, depth int) (expanded string, err error) {
	expanded = entityTokenPattern.ReplaceAllStringFunc(text, func(token string) string {
		if err != nil {
			return token
		}
		match := entityTokenPattern.FindStringSubmatch(token)
		referencedName, declaredName, literal := match[1], match[2], match[4]
		if token == "<!ATTLIST" {
			err = fmt.Errorf("%s: <!ATTLIST> is not supported; write each attribute in its element", x.file)
		} else if _, isDeclared := x.entities[declaredName]; declaredName != "" && !isDeclared { // the first declaration is binding
			x.entities[declaredName] = entity{literal[1 : len(literal)-1], match[3] != ""}
		} else if _, isDeclared := x.entities[referencedName]; isDeclared {
			token, err = x.expandEntity(referencedName, depth+1)
		}
		return token
	})
	return expanded, err
}

func (x *entityExpander) expandEntity(name string, depth int) (string, error) {
	const referenceCost = 64 // also bounds the number of references
	declared := x.entities[name]
	text := strings.ReplaceAll(declared.value, "&#38;", "&")
	if declared.isExternal {
		path, err := resolveLocalReference(x.file, declared.value)
		if err == nil {
			text, err = x.readWatchedFile(path)
		}
		if err != nil {
			// Not wrapped: fs.ErrNotExist would mean that x.file is missing.
			return "", fmt.Errorf("%s: entity &%.80s;: %s", x.file, name, err.Error())
		}
		text = textDeclarationPattern.ReplaceAllString(text, "")
	}
	x.expandedBytes += len(text) + referenceCost
	if x.expandedBytes > MaxFileSize || depth > maxNesting {
		return "", fmt.Errorf("%s: entity &%.80s; exceeds the limit of %d MiB or %d levels; does it reference itself?",
			x.file, name, MaxFileSize>>20, maxNesting)
	}
	if !strings.Contains(text, "<") {
		text = entityTextEscaper.Replace(text)
	}
	return x.expandText(text, depth)
}
