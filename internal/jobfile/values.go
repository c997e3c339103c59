package jobfile

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"corona/conf"
	"corona/conf/loader"
)

// Scalar is a string that may be unquoted in the file, such as 3.10. Its source text is preserved.
type Scalar string

// List is a list of strings. A single string needs no brackets.
type List []string

func (l *List) UnmarshalTOML(value any) error {
	for _, item := range loader.ToItemList(value) {
		text, err := conf.GetSourceText(item)
		if err != nil {
			return fmt.Errorf("each item %w", err)
		}
		*l = append(*l, text)
	}
	return nil
}

// Command is either an argument vector that is executed directly, or a script for /bin/sh.
type Command struct {
	Argv   List
	Script string
}

// UnmarshalTOML stores a string in Script, and any other value in Argv.
func (c *Command) UnmarshalTOML(value any) error {
	if script, ok := value.(string); ok {
		c.Script = script
		return nil
	}
	return c.Argv.UnmarshalTOML(value)
}

func (c *Command) buildArgv() []string {
	if c.Script == "" {
		return slices.Clone(c.Argv)
	}
	return []string{"/bin/sh", "-c", c.Script, "sh"} // "sh" is $0, so that a task's line is $1
}

// File is an input file: a local file or directory (Source), or a URL.
type File struct {
	Source, URL string
	SHA256      string
	Path        string // relative to the task's working directory
	Executable  bool
	Unpack      bool
}

// Files is a list whose items are local paths or tables.
type Files []File

func (f *Files) UnmarshalTOML(value any) error {
	for _, item := range loader.ToItemList(value) {
		var file File
		switch item := item.(type) {
		case string:
			file.Source = item
		case map[string]any:
			if err := file.setFields(item); err != nil {
				return err
			}
		default:
			return errors.New(`expected a path, or a table such as { url = "...", sha256 = "..." }`)
		}
		*f = append(*f, file)
	}
	return nil
}

func (f *File) setFields(table map[string]any) error {
	fields := map[string]any{
		"source": &f.Source, "url": &f.URL, "sha256": &f.SHA256, "path": &f.Path, "executable": &f.Executable, "unpack": &f.Unpack,
	}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		var ok bool
		switch field := fields[key].(type) {
		case *string:
			if *field, ok = table[key].(string); !ok {
				return fmt.Errorf("%s must be a quoted string", key)
			}
		case *bool:
			if *field, ok = table[key].(bool); !ok {
				return fmt.Errorf("%s must be true or false", key)
			}
		default:
			return fmt.Errorf("unknown key %.80s%s", key, conf.FormatSuggestion(key, slices.Sorted(maps.Keys(fields))))
		}
	}
	return nil
}
