package outputrelay

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"corona/model"
)

var (
	fastAgent = model.AgentIdentity{Name: "fast", Instance: "1"}
	slowAgent = model.AgentIdentity{Name: "slow", Instance: "1"}
)

// startPageRead calls ReadOutput for agents in a goroutine, and returns once that call blocks or completes.
func startPageRead(t *testing.T, relay *Relay, cursor []byte, agents ...model.AgentIdentity) <-chan model.OutputPage {
	result := make(chan model.OutputPage, 1)
	go func() {
		page, err := relay.ReadOutput(t.Context(), model.OutputQuery{Session: "s", Cursor: cursor}, func() (locations []Location, _ <-chan struct{}, _ error) {
			for _, agent := range agents {
				locations = append(locations, Location{NodeName: agent.Name, Instance: agent.Instance, Version: 1})
			}
			return locations, nil, nil
		})
		if err != nil {
			t.Error(err)
		}
		result <- page
	}()
	synctest.Wait()
	return result
}

// deliverChunk completes agent's only unsent read, and returns the delivered chunks.
func deliverChunk(t *testing.T, relay *Relay, agent model.AgentIdentity) []model.OutputChunk {
	reads := relay.DrainUnsentReads(agent)
	require.Len(t, reads, 1)
	chunks := []model.OutputChunk{{Data: []byte(agent.Name)}}
	relay.DeliverOutput(agent, reads[0].ID, model.OutputPage{Chunks: chunks}, "")
	return chunks
}

func TestSlowReadIsCollectedByTheNextPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		relay := new(Relay)
		result := startPageRead(t, relay, nil, fastAgent, slowAgent)
		expected := deliverChunk(t, relay, fastAgent)
		page := <-result
		require.Equal(t, expected, page.Chunks)
		require.True(t, page.HasMore)

		expected = deliverChunk(t, relay, slowAgent)
		page = <-startPageRead(t, relay, page.Cursor, fastAgent, slowAgent)
		require.Equal(t, expected, page.Chunks)
		require.False(t, page.HasMore)
		require.Empty(t, relay.reads)
	})
}

func TestUnansweredReadIsResentAndTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		relay, startedAt := new(Relay), time.Now()
		result := startPageRead(t, relay, nil, slowAgent)
		expected := relay.DrainUnsentReads(slowAgent)
		require.Len(t, expected, 1)
		require.Empty(t, relay.DrainUnsentReads(slowAgent))
		relay.ResendReads(slowAgent)
		require.Equal(t, expected, relay.DrainUnsentReads(slowAgent))
		require.Equal(t, []string{slowAgent.Name}, (<-result).UnreachableNodes)
		require.Equal(t, agentTimeout, time.Since(startedAt))
	})
}
