package web

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"flag"
	"net/http"
	"os"
	"path"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite openapi.json from the endpoints")

// e2e/web validates actual responses against openapi.json.
func TestOpenAPIFileMatchesEndpoints(t *testing.T) {
	expected, err := json.MarshalIndent(describeAPI(new(site).listEndpoints()), "", "  ")
	require.NoError(t, err)
	expected = append(expected, '\n')
	if *update {
		require.NoError(t, os.WriteFile("openapi.json", expected, 0o644))
		return
	}
	require.True(t, bytes.Equal(openAPI, expected), "openapi.json is out of date; run: go test ./web -run OpenAPI -update")
}

type object = map[string]any

const apiDescription = `The data of corona's pages, and the operator commands. Times are epoch milliseconds, and zero if unset. ` +
	`Lists are paged with offset and limit. Within the trusted networks, a GET needs no token. Later versions may add fields.`

func describeAPI(endpoints []endpoint) object {
	paths, registry := object{}, schemaRegistry{}
	for _, e := range endpoints {
		paths[e.path] = object{strings.ToLower(e.method): registry.describeOperation(e)}
	}
	return object{
		"openapi": "3.0.3",
		"info":    object{"title": "corona", "version": "1", "description": apiDescription},
		"servers": []object{{"url": APIRoot}},
		"paths":   paths,
		"components": object{
			"schemas":         registry,
			"securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}},
			"responses": object{"Refusal": object{
				"description": "400 invalid input, 401 missing or invalid token, 403 permission denied, 404 not found, 409 conflict with the current state, 413 body too large, 503 retry later. The body contains the error message.",
				"content":     object{"text/plain": object{"schema": object{"type": "string"}}},
			}},
		},
	}
}

// schemaRegistry holds the schemas of the struct types visited so far, by name.
type schemaRegistry map[string]object

var (
	pathParameterPattern = regexp.MustCompile(`\{(\w+)\}`)
	wordPattern          = regexp.MustCompile(`[a-zA-Z]+`)
)

func capitalizeWord(text string) string { return string(unicode.ToUpper(rune(text[0]))) + text[1:] }

func (registry schemaRegistry) describeOperation(e endpoint) object {
	id := strings.ToLower(e.method)
	for _, part := range wordPattern.FindAllString(pathParameterPattern.ReplaceAllString(e.path, "by/$1"), -1) {
		id += capitalizeWord(part)
	}
	token := object{"token": []string{}}
	responses := object{"default": object{"$ref": "#/components/responses/Refusal"}}
	operation := object{
		"operationId": id, "summary": e.summary, "responses": responses,
		"x-role":   [...]string{accessPublic: "anyone", accessRead: "onlooker", accessUser: "user", accessAdmin: "admin"}[e.level],
		"security": [...][]object{accessPublic: {}, accessRead: {{}, token}, accessUser: {token}, accessAdmin: {token}}[e.level],
	}
	if parameters := describeParameters(e); parameters != nil {
		operation["parameters"] = parameters
	}
	if e.bodyType != nil {
		operation["requestBody"] = object{"required": true, "content": registry.describeContent(e.bodyType)}
	}
	if e.resultType != nil {
		responses["200"] = object{"description": http.StatusText(http.StatusOK), "content": registry.describeContent(e.resultType)}
	} else {
		responses["204"] = object{"description": "Done"}
	}
	return operation
}

func describeParameters(e endpoint) (parameters []object) {
	for _, match := range pathParameterPattern.FindAllStringSubmatch(e.path, -1) {
		parameters = append(parameters, object{"name": match[1], "in": "path", "required": true, "schema": object{"type": "string"}})
	}
	for _, p := range e.parameters {
		schema := object{"type": "string"}
		if p.isInteger {
			schema = object{"type": "integer", "minimum": 0}
		} else if p.choices != nil {
			schema["enum"] = p.choices
		}
		parameters = append(parameters, object{"name": p.name, "in": "query", "description": p.description, "schema": schema})
	}
	return parameters
}

func (registry schemaRegistry) describeContent(goType reflect.Type) object {
	return object{"application/json": object{"schema": registry.describeType(goType)}}
}

func (registry schemaRegistry) describeType(goType reflect.Type) object {
	switch zero := reflect.Zero(goType); {
	case goType == reflect.TypeFor[json.RawMessage]():
		return object{"type": "object"}
	case goType == reflect.TypeFor[[]byte]():
		return object{"type": "string", "format": "byte", "nullable": true}
	case goType == reflect.TypeFor[time.Duration]():
		return object{"type": "integer", "format": "int64", "description": "Nanoseconds"}
	case goType.Kind() == reflect.String, goType.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return object{"type": "string"}
	case goType.Kind() == reflect.Bool:
		return object{"type": "boolean"}
	case zero.CanInt(), zero.CanUint():
		return object{"type": "integer", "format": "int64"}
	case zero.CanFloat():
		return object{"type": "number"}
	case goType.Kind() == reflect.Pointer:
		return registry.describeType(goType.Elem())
	case goType.Kind() == reflect.Slice:
		return object{"type": "array", "items": registry.describeType(goType.Elem())}
	case goType.Kind() == reflect.Map:
		return object{"type": "object", "additionalProperties": registry.describeType(goType.Elem())}
	}
	name := getSchemaName(goType)
	if registry[name] == nil {
		registry[name] = object{"type": "object", "properties": object{}}
		registry.addFields(registry[name], goType)
	}
	return object{"$ref": "#/components/schemas/" + name}
}

// publishedSchemaNames maps Go types to the released schema names that cannot be derived from them.
var publishedSchemaNames = map[string]string{
	"model.ExitStatus": "ContainersExit", "model.TaskCounts": "JobsCounts", "model.TaskGroupStatus": "JobsGroupStatus",
	"model.JobStatus": "JobsStatus", "model.JobSummary": "JobsSummary", "model.TaskStatus": "JobsTaskStatus",
	"model.NamedResource": "NodesCount", "model.Resources": "NodesResources", "scheduler.PendingReason": "SchedulerReason",
	"model.PlannedPreemption": "StateLoss", "model.PolicyPlan": "StatePlan", "model.PoolChange": "StatePoolChange",
	"query.Warning": "Concern", "query.ResourceTypeStats": "Supply", "query.PoolUsage": "PoolUse", "query.TypeUsage": "Use",
	"query.UserUsage": "Usage", "query.WaitingSession": "Wait", "query.RecentStats": "Recent", "web.CheckResult": "Check",
}

// getSchemaName maps conf.Policy to ConfPolicy, and query.Page[query.Node] to PageOfNode.
func getSchemaName(goType reflect.Type) string {
	if strings.HasPrefix(goType.Name(), "Page[") {
		items, _ := goType.FieldByName("Items")
		return "PageOf" + getSchemaName(items.Type.Elem())
	}
	if name := publishedSchemaNames[goType.String()]; name != "" {
		return name
	}
	if packageName := path.Base(goType.PkgPath()); packageName != "query" && packageName != "web" && packageName != "." {
		return capitalizeWord(packageName) + capitalizeWord(goType.Name())
	}
	return capitalizeWord(goType.Name())
}

func (registry schemaRegistry) addFields(schema object, goType reflect.Type) {
	for field := range goType.Fields() {
		name, option, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && name == "" {
			registry.addFields(schema, field.Type)
		} else if field.IsExported() && name != "-" {
			name = cmp.Or(name, field.Name)
			property := registry.describeType(field.Type)
			schema["properties"].(object)[name] = property
			if option == "" {
				required, _ := schema["required"].([]string)
				schema["required"] = append(required, name)
				if field.Type.Kind() == reflect.Pointer {
					property["nullable"] = true
				}
			}
		}
	}
}
