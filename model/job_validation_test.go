package model

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestJobSpecValidationErrors(t *testing.T) {
	newGroup := func(name string, count int) TaskGroupSpec {
		return TaskGroupSpec{Name: name, Count: count, Size: Resources{CPUs: 1}, Container: ContainerSpec{Argv: []string{"work"}}}
	}
	newService := func(name, port string) TaskGroupSpec {
		group := newGroup(name, 1)
		group.Service, group.Restart, group.Container.Ports = true, RestartAlways, []string{port}
		return group
	}
	requireInvalid := func(expectedError string, groups ...TaskGroupSpec) {
		t.Helper()
		require.ErrorContains(t, (&JobSpec{Name: "test", Groups: groups}).Validate(), expectedError)
	}
	require.ErrorContains(t, (&JobSpec{Name: "a\nb"}).Validate(), "name: must be one line")
	requireInvalid("nothing to run")
	requireInvalid("two groups are named", newGroup("a", 1), newGroup("a", 1))
	requireInvalid(`share CORONA_ADDR_A_B_C with group "a-b"`, newService("a-b", "c"), newService("a", "b_c"))
	first, second := newGroup("a", 1), newGroup("b", 1)
	first.After, second.After = []string{"b"}, []string{"a"}
	requireInvalid("a after b after a is a cycle", first, second)

	for expectedError, modifyGroup := range map[string]func(*TaskGroupSpec){
		`group 1 is named "a.b"`:           func(g *TaskGroupSpec) { g.Name = "a.b" },
		`group "a": count: must be from 1`: func(g *TaskGroupSpec) { g.Count = 0 },
		"only one of count, array":         func(g *TaskGroupSpec) { g.Array = NewConsecutiveRange(1, 3) },
		"more than the limit of 10000000":  func(g *TaskGroupSpec) { g.Count, g.Array = 0, NewConsecutiveRange(0, 10_000_001) },
		"a service has a count":            func(g *TaskGroupSpec) { g.Count, g.Array, g.Service = 0, NewConsecutiveRange(1, 1), true },
		`after: there is no group "b"`:     func(g *TaskGroupSpec) { g.After = []string{"b"} },
		"the command is empty":             func(g *TaskGroupSpec) { g.Container.Argv = nil },
		"is not UTF-8":                     func(g *TaskGroupSpec) { g.Container.Argv = []string{"\xff"} },
		"cpus: 0":                          func(g *TaskGroupSpec) { g.Size.CPUs = 0 },
		`hosts: "a,b" is not one name`:     func(g *TaskGroupSpec) { g.Hosts = []string{"a,b"} },
		"only a service restarts":          func(g *TaskGroupSpec) { g.Restart = RestartAlways },
		"retries: must be from 0":          func(g *TaskGroupSpec) { g.Retries = -1 },
		"longer than the limit of 16384":   func(g *TaskGroupSpec) { g.Count, g.Lines = 0, []string{strings.Repeat("x", 20_000)} },
		"2002 addresses":                   func(g *TaskGroupSpec) { g.Count, g.Gang, g.Container.Ports = 1001, true, []string{"p"} },
	} {
		group := newGroup("a", 1)
		modifyGroup(&group)
		requireInvalid(expectedError, group)
	}
}
