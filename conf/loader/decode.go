package loader

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/BurntSushi/toml"

	"corona/conf"
)

// goTypeNameReplacer rewrites the TOML library's range errors.
var goTypeNameReplacer = strings.NewReplacer("for int64", "for a 64-bit integer", "for float64", "for a 64-bit number")

// parseTOML decodes a document, and retains the source text of unquoted values for GetSourceText.
func parseTOML(fileName, text string) (map[string]any, error) {
	if len(text) > MaxFileSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", fileName, MaxFileSize>>20)
	}
	text = strings.ReplaceAll(text, "\r\n", "\n") // the library keeps CRLF in multi-line strings
	if line := findLineOverLimit(text); line > 0 {
		return nil, fmt.Errorf("%s:%d: nests deeper than the limit of %d, or has a key longer than %d bytes",
			fileName, line, maxNesting, maxKeyLength)
	}
	var entries, quotedEntries map[string]any
	_, err := toml.Decode(text, &entries)
	_, quotedErr := toml.Decode(quoteBareValues(text), &quotedEntries)
	if err == nil && quotedErr == nil {
		restoreSourceText(entries, quotedEntries)
		return entries, nil
	}
	err = cmp.Or(err, quotedErr)
	syntax, ok := errors.AsType[toml.ParseError](err)
	if !ok {
		return nil, fmt.Errorf("%s: %s", fileName, strings.TrimPrefix(err.Error(), "toml: "))
	}
	location, message := fmt.Sprintf("%s:%d", fileName, syntax.Position.Line), goTypeNameReplacer.Replace(syntax.Message)
	if syntax.LastKey != "" {
		location += ": " + syntax.LastKey
	}
	if quotedErr == nil {
		message += "; if the value is text, put it in quotes"
	}
	return nil, fmt.Errorf("%s: %s", location, message)
}

// maxKeyLength exceeds conf.MaxPoolPathLength to allow for a table prefix and quotes.
const maxKeyLength = 2 * conf.MaxPoolPathLength

// findLineOverLimit returns the first line number at which nesting exceeds maxNesting or a key exceeds maxKeyLength, or 0.
// The TOML library has no such limits: it overflows the stack on deep brackets, and copies a table's key for each entry.
func findLineOverLimit(text string) int {
	bracketDepth, dotCount, keyStart, inValue := 0, 0, 0, false
	for i := 0; i < len(text); i++ {
		isKeyEnd := text[i] == '=' || text[i] == ']' && !inValue
		if bracketDepth+dotCount > maxNesting || isKeyEnd && i-keyStart > maxKeyLength {
			return 1 + strings.Count(text[:i], "\n")
		}
		switch text[i] {
		case '#':
			comment, _, _ := strings.Cut(text[i:], "\n")
			i += len(comment) - 1
		case '"', '\'':
			i += getStringLength(text[i:]) - 1
		case '[', '{':
			bracketDepth++
		case ']', '}':
			bracketDepth--
		case '.':
			dotCount++
		case '=', ',', '\n':
			dotCount, keyStart = 0, i+1
			inValue = text[i] != '\n' || bracketDepth > 0
		}
	}
	return 0
}

// getStringLength returns the byte length of the TOML string at the start of text, including its quotes.
func getStringLength(text string) int {
	delimiter := text[:1]
	if triple := strings.Repeat(delimiter, 3); strings.HasPrefix(text, triple) {
		delimiter = triple
	}
	for i := len(delimiter); i < len(text); i++ {
		if text[i] == '\\' && delimiter[0] == '"' {
			i++
		} else if strings.HasPrefix(text[i:], delimiter) {
			return len(text) - len(strings.TrimLeft(text[i:], delimiter)) // in """a"""", the first closing quote is content
		}
	}
	return len(text)
}

func newUnknownKeyError(key toml.Key, knownNames []string) error {
	return fmt.Errorf("unknown key %.200s%s", key, conf.FormatSuggestion(key[len(key)-1], knownNames))
}

// restoreSourceText merges a decoded value with the same value decoded after quoteBareValues. Dates and times become
// strings, since no setting is a date, and arrays of tables become []any.
func restoreSourceText(raw, quoted any) any {
	switch raw := raw.(type) {
	case map[string]any:
		quotedEntries, _ := quoted.(map[string]any)
		for key, value := range raw {
			raw[key] = restoreSourceText(value, quotedEntries[key])
		}
	case []map[string]any:
		return restoreSourceText(ToItemList(raw), quoted)
	case []any:
		quotedItems := ToItemList(quoted)
		for index := range min(len(raw), len(quotedItems)) {
			raw[index] = restoreSourceText(raw[index], quotedItems[index])
		}
	case time.Time:
		return fmt.Sprint(quoted)
	case int64, float64:
		if canonical, _ := conf.FormatScalar(raw); canonical != quoted {
			return conf.NumberLiteral{Value: raw, SourceText: fmt.Sprint(quoted)}
		}
	}
	return raw
}

// ToItemList returns the items of a decoded array, or any other value as a list of one item.
func ToItemList(raw any) (items []any) {
	switch raw := raw.(type) {
	case []any:
		return raw
	case []map[string]any:
		for _, table := range raw {
			items = append(items, table)
		}
		return items
	}
	return []any{raw}
}

// A space may separate a date from its time.
var bareValuePattern = regexp.MustCompile(`^(?:\d{4}-\d\d-\d\d \d)?[^\s,\]}#]+`)

// quoteBareValues quotes each unquoted value of a TOML document, because the TOML library discards source text.
func quoteBareValues(text string) string {
	var quoted strings.Builder
	var openBrackets []byte
	inValue := false
	for len(text) > 0 {
		token := text[:1]
		switch char := text[0]; {
		case char == '#':
			token, _, _ = strings.Cut(text, "\n")
		case char == '"' || char == '\'':
			token = text[:getStringLength(text)]
		case char == '=':
			inValue = true
		case char == '{' || char == '[' && inValue:
			openBrackets, inValue = append(openBrackets, char), char == '['
		case char == '}' || char == ']':
			openBrackets = openBrackets[:max(len(openBrackets)-1, 0)]
		case char == ',':
			inValue = len(openBrackets) > 0 && openBrackets[len(openBrackets)-1] == '['
		case char == '\n':
			inValue = inValue && len(openBrackets) > 0
		case inValue:
			if value := bareValuePattern.FindString(text); value != "" {
				quoted.WriteString(strconv.Quote(value))
				text = text[len(value):]
				continue
			}
		}
		quoted.WriteString(token)
		text = text[len(token):]
	}
	return quoted.String()
}

// DecodeTOML decodes data into the struct that target points to. Keys are case-sensitive, and an unknown key is an error
// with a suggestion. A string field accepts the source text of an unquoted value. Errors begin with fileName.
func DecodeTOML(fileName string, data []byte, target any) error {
	text, err := decodeText(data, nil)
	if err != nil {
		return fmt.Errorf("%s: %w", fileName, err)
	}
	entries, err := parseTOML(fileName, text)
	if err != nil {
		return err
	}
	if err := decodeValue("", entries, reflect.ValueOf(target).Elem()); err != nil {
		return fmt.Errorf("%s: %w", fileName, err)
	}
	return nil
}

// decodeValue replaces the TOML library's decoder, which ignores the case of keys and names Go types in errors.
func decodeValue(path string, raw any, target reflect.Value) error {
	switch target.Kind() {
	case reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return decodeValue(path, raw, target.Elem())
	case reflect.Interface:
		target.Set(reflect.ValueOf(raw))
		return nil
	}
	var err error
	switch unmarshaler, isUnmarshaler := reflect.TypeAssert[toml.Unmarshaler](target.Addr()); {
	case isUnmarshaler:
		err = unmarshaler.UnmarshalTOML(raw)
	case target.Kind() == reflect.Struct || target.Kind() == reflect.Map:
		return decodeTable(path, raw, target)
	case target.Kind() == reflect.Slice:
		return decodeArray(path, raw, target)
	default:
		err = decodeScalar(raw, target)
	}
	if err != nil {
		return fmt.Errorf("%.200s: %w", path, err)
	}
	return nil
}

func decodeScalar(raw any, target reflect.Value) error {
	switch target.Kind() {
	case reflect.String:
		text, err := conf.GetSourceText(raw)
		target.SetString(text)
		return err
	case reflect.Bool:
		value, ok := raw.(bool)
		if !ok {
			return fmt.Errorf("must be true or false without quotes, not %s", conf.DescribeValue(raw))
		}
		target.SetBool(value)
	default:
		value, ok := conf.UnwrapLiteral(raw).(int64)
		if !ok || target.OverflowInt(value) {
			return fmt.Errorf("must be an integer without quotes, not %s", conf.DescribeValue(raw))
		}
		target.SetInt(value)
	}
	return nil
}

func decodeArray(path string, raw any, target reflect.Value) error {
	items, ok := raw.([]any)
	if !ok {
		return fmt.Errorf("%.200[1]s: must be an array of tables, not %[2]s; write [[%.200[1]s]] above each", path, conf.DescribeValue(raw))
	}
	target.Set(reflect.MakeSlice(target.Type(), len(items), len(items)))
	for index, item := range items {
		err := decodeValue(path, item, target.Index(index))
		if err != nil && len(items) > 1 {
			return fmt.Errorf("[[%.200s]] number %d: %w", path, index+1, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func decodeTable(path string, raw any, target reflect.Value) error {
	entries, ok := raw.(map[string]any)
	if !ok {
		return fmt.Errorf("%.200s: must be a table such as { name = value }, not %s", path, conf.DescribeValue(raw))
	}
	isMap := target.Kind() == reflect.Map
	if isMap {
		target.Set(reflect.MakeMap(target.Type()))
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		keyPath := strings.TrimPrefix(path+"."+toml.Key{key}.String(), ".")
		var value reflect.Value
		if isMap {
			value = reflect.New(target.Type().Elem()).Elem()
		} else if field, knownKeys := findField(target, key); field.IsValid() {
			value = field
		} else {
			return fmt.Errorf("unknown key %.200s%s", keyPath, conf.FormatSuggestion(key, knownKeys))
		}
		if err := decodeValue(keyPath, entries[key], value); err != nil {
			return err
		}
		if isMap {
			target.SetMapIndex(reflect.ValueOf(key), value)
		}
	}
	return nil
}

// findField returns the field for key, or else the zero Value and the struct's keys.
func findField(target reflect.Value, key string) (_ reflect.Value, knownKeys []string) {
	for _, field := range reflect.VisibleFields(target.Type()) {
		name, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		if name == "-" || !field.IsExported() || name == "" && field.Anonymous {
			continue
		}
		if name == "" {
			name = strings.ToLower(field.Name)
		}
		if name == key {
			return target.FieldByIndex(field.Index), nil
		}
		knownKeys = append(knownKeys, name)
	}
	return reflect.Value{}, knownKeys
}
