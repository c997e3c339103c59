package query

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"corona/clustermanager/state"
	"corona/conf"
	"corona/model"
	"corona/nodes"
)

func TestMergeAbsentNodesKeepsNameOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rows, expected := []Node{}, []Node{}
		var absent []*nodes.AbsentNode
		for index, presence := range rapid.SliceOf(rapid.SampledFrom([]string{"live", "absent", "both"})).Draw(t, "presence") {
			row := Node{Name: fmt.Sprint("n", index), State: NodeHealthy}
			if presence != "absent" {
				rows = append(rows, row)
			}
			if presence != "live" {
				absent = append(absent, &nodes.AbsentNode{Name: row.Name, LostAt: 1})
				row = copyAbsentNode(absent[len(absent)-1])
			}
			expected = append(expected, row)
		}
		require.Equal(t, expected, mergeAbsentNodes(rows, absent))
	})
}

type fixedSource struct{ state *state.State }

func (s fixedSource) ReadState(query func(*state.State)) error {
	query(s.state)
	return nil
}

func TestUnhealthyNodeShowsCause(t *testing.T) {
	config := conf.Default()
	s := state.New(config)
	node, err := s.RegisterNode(nodes.Spec{Name: "a", Host: "a", CPUs: 1, Agent: true}, func(string) (string, bool) { return "", true })
	require.NoError(t, err)
	s.SetOffer(node, nodes.Service{Type: model.TypeContainer}, 1)
	node.UnavailableReason, node.Problem, node.UnderResourcePressure = "unhealthy", "disk full", true
	service := New(Options{Source: fixedSource{s}, Nodes: config.Nodes})
	service.Close() // stops the sampler, which would read s concurrently

	detail, err := service.GetNode("a")
	require.NoError(t, err)
	require.Equal(t, []string{NodeUnhealthy, "disk full"}, []string{detail.State, detail.Problem})
	status, err := service.GetStatus()
	require.NoError(t, err)
	require.Equal(t, "1 node unhealthy: a (disk full)", status.Warnings[0].Text)
}
