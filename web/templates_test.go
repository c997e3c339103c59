package web

import (
	"html/template"
	"reflect"
	"testing"
	"text/template/parse"

	"github.com/stretchr/testify/require"

	"corona/model"
)

var pageDataTypes = map[string]any{
	"overview": overviewData{}, "pools": poolsData{}, "sessions": sessionsData{}, "session": sessionData{}, "jobs": jobsData{},
	"job": jobData{}, "logs": model.JobStatus{}, "nodes": nodesData{}, "node": &nodeData{}, "error": "",
}

// Templates refer to fields and methods by name, so a rename compiles and fails only when its branch is rendered.
func TestTemplatesReferenceExistingFields(t *testing.T) {
	for name, pageTemplate := range loadTemplates() {
		t.Run(name, func(t *testing.T) {
			require.Contains(t, pageDataTypes, name)
			checker := templateChecker{t: t, root: pageTemplate, dataType: reflect.TypeOf(pageDataTypes[name])}
			checker.checkTemplate("layout.html", reflect.TypeFor[*page]())
		})
	}
}

// templateChecker infers the type of every expression in every branch of a template.
type templateChecker struct {
	t         *testing.T
	root      *template.Template
	dataType  reflect.Type // dynamic type of page.Data
	variables map[string]reflect.Type
}

func (c templateChecker) checkTemplate(name string, dot reflect.Type) {
	definition := c.root.Lookup(name)
	require.NotNil(c.t, definition, "template %q is not defined", name)
	c.variables = map[string]reflect.Type{"$": dot}
	c.checkList(definition.Tree.Root, dot)
}

func (c templateChecker) checkList(list *parse.ListNode, dot reflect.Type) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		switch node := node.(type) {
		case *parse.ActionNode:
			c.inferType(node.Pipe, dot)
		case *parse.TemplateNode:
			c.checkTemplate(node.Name, c.inferType(node.Pipe, dot))
		case *parse.IfNode:
			c.inferType(node.Pipe, dot)
			c.checkList(node.List, dot)
			c.checkList(node.ElseList, dot)
		case *parse.WithNode:
			c.checkList(node.List, c.inferType(node.Pipe, dot))
			c.checkList(node.ElseList, dot)
		case *parse.RangeNode:
			elementType := c.inferType(node.Pipe, dot).Elem()
			for _, variable := range node.Pipe.Decl {
				c.variables[variable.Ident[0]] = elementType // inexact for the key, which has no fields
			}
			c.checkList(node.List, elementType)
			c.checkList(node.ElseList, dot)
		}
	}
}

// inferType returns nil for a literal or the result of a comparison.
func (c templateChecker) inferType(node parse.Node, dot reflect.Type) (result reflect.Type) {
	switch node := node.(type) {
	case *parse.DotNode:
		return dot
	case *parse.FieldNode:
		return c.resolveFields(dot, node.Ident)
	case *parse.VariableNode:
		return c.resolveFields(c.variables[node.Ident[0]], node.Ident[1:])
	case *parse.ChainNode:
		return c.resolveFields(c.inferType(node.Node, dot), node.Field)
	case *parse.IdentifierNode:
		if function := templateFuncs[node.Ident]; function != nil {
			return reflect.TypeOf(function).Out(0)
		}
	case *parse.CommandNode:
		for _, argument := range node.Args[1:] {
			c.inferType(argument, dot)
		}
		if node.Args[0].String() == "index" {
			return c.inferType(node.Args[1], dot).Elem()
		}
		return c.inferType(node.Args[0], dot)
	case *parse.PipeNode:
		if node == nil {
			return nil
		}
		for _, command := range node.Cmds {
			result = c.inferType(command, dot)
		}
		for _, variable := range node.Decl {
			c.variables[variable.Ident[0]] = result
		}
	}
	return result
}

func (c templateChecker) resolveFields(current reflect.Type, names []string) reflect.Type {
	for _, name := range names {
		require.NotNil(c.t, current, "the receiver type of .%s is unknown", name)
		if current.Kind() == reflect.Pointer {
			current = current.Elem()
		}
		method, isMethod := reflect.PointerTo(current).MethodByName(name)
		switch {
		case isMethod:
			current = method.Type.Out(0)
		case current.Kind() == reflect.Map:
			current = current.Elem()
		case current == reflect.TypeFor[page]() && name == "Data":
			current = c.dataType
		default:
			require.Equal(c.t, reflect.Struct, current.Kind(), "%v has no method %s", current, name)
			field, found := current.FieldByName(name)
			require.True(c.t, found && field.IsExported(), "%v has no exported field or method %s", current, name)
			current = field.Type
		}
	}
	return current
}
