package loader

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
)

// maxNesting limits the depth of XML elements, includes and TOML values.
const maxNesting = 64

// element is an XML element with its source location, for error messages.
type element struct {
	name       string
	attributes []xml.Attr
	content    []byte
	children   []*element
	file       string
	line       int
	// contentOffset is the length of the parent's content before this element.
	contentOffset int
}

func (e *element) getText() string { return strings.TrimSpace(string(e.content)) }

func (e *element) getAttribute(name string) string {
	for _, attribute := range e.attributes {
		if attribute.Name.Local == name {
			return strings.TrimSpace(attribute.Value)
		}
	}
	return ""
}

func (e *element) setAttribute(name, value string) {
	e.attributes = append(e.attributes, xml.Attr{Name: xml.Name{Local: name}, Value: value})
}

// formatLocation returns FILE:LINE, or only FILE for an element that was converted from JSON.
func (e *element) formatLocation() string {
	if e.line == 0 {
		return e.file
	}
	return fmt.Sprintf("%s:%d", e.file, e.line)
}

func (e *element) String() string {
	if name := e.getAttribute("name"); name != "" {
		return fmt.Sprintf("%s: <%.80s name=%.80q>", e.formatLocation(), e.name, name)
	}
	return fmt.Sprintf("%s: <%.80s>", e.formatLocation(), e.name)
}

// readConfiguration returns the <configuration> element of a file.
func (l *loader) readConfiguration(path string) (*element, error) {
	root, err := l.readXML(path)
	if err == nil && root.name != "configuration" {
		return nil, fmt.Errorf("%s: the outermost element must be <configuration>", root)
	}
	return root, err
}

func (l *loader) readXML(path string) (*element, error) {
	text, err := l.readWatchedFile(path)
	if err != nil {
		return nil, err
	}
	if text, err = l.expandEntities(path, text); err != nil {
		return nil, err
	}
	root, err := parseXML(path, text)
	if err != nil {
		return nil, err
	}
	return root, l.resolveIncludes(root)
}

func parseXML(file, text string) (*element, error) {
	decoder := xml.NewDecoder(strings.NewReader(text))
	decoder.CharsetReader = newCharsetReader
	document := &element{}
	openElements := []*element{document}
	for {
		token, err := decoder.Token()
		line, _ := decoder.InputPos()
		if errors.Is(err, io.EOF) {
			break
		}
		if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
			return nil, fmt.Errorf("%s:%d: not well-formed XML: %.200s", file, syntax.Line, syntax.Msg)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		parent := openElements[len(openElements)-1]
		switch token := token.(type) {
		case xml.StartElement:
			e := &element{name: token.Name.Local, attributes: token.Attr, file: file, line: line, contentOffset: len(parent.content)}
			if len(openElements) > maxNesting {
				return nil, fmt.Errorf("%s: elements nest deeper than the limit of %d", e, maxNesting)
			}
			for index, attribute := range token.Attr {
				if index > maxNesting || slices.ContainsFunc(token.Attr[:index], func(other xml.Attr) bool { return other.Name == attribute.Name }) {
					return nil, fmt.Errorf("%s: attribute %.80s is repeated, or exceeds the limit of %d attributes", e, attribute.Name.Local, maxNesting)
				}
			}
			parent.children = append(parent.children, e)
			openElements = append(openElements, e)
		case xml.EndElement:
			openElements = openElements[:len(openElements)-1]
		case xml.CharData:
			parent.content = append(parent.content, token...)
		}
	}
	switch len(document.children) {
	case 0:
		return nil, fmt.Errorf("%s holds no XML element; for no settings, write <configuration/>", file)
	case 1:
		return document.children[0], nil
	}
	return nil, fmt.Errorf("%s: appears after the end of <%.80s>; move it inside", document.children[1], document.children[0].name)
}

func newCharsetReader(label string, input io.Reader) (io.Reader, error) {
	if strings.HasPrefix(strings.ToLower(label), "utf-16") {
		return input, nil // decodeText already converted UTF-16 to UTF-8
	}
	charset, err := htmlindex.Get(label)
	if err != nil {
		return nil, errors.New("unknown encoding; save the file as UTF-8")
	}
	return charset.NewDecoder().Reader(input), nil
}
