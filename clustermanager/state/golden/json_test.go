package golden

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/applications"
	"corona/clustermanager/jobs"
	"corona/conf"
	"corona/model"
	"corona/sessions"
)

// The first release wrote each file, from a value with every field set. A renamed, retyped or removed field fails
// this test, and so does a new one that is stored even when it is zero.
func TestStoredJSONReencodes(t *testing.T) {
	for name, value := range map[string]any{
		"policy":           new(conf.Policy),
		"job_submission":   new(jobs.Submission),
		"job_progress":     new(jobs.Progress),
		"job_change":       new(jobs.Change),
		"framework":        new(applications.MasterSession),
		"framework_report": new(applications.Report),
		"node_log":         new(applications.NodeLog),
		"retired_session":  new(sessions.EndedSession),
		"agent_offer":      new(model.AgentRegistration),
	} {
		t.Run(name, func(t *testing.T) {
			expected, err := os.ReadFile("testdata/json/" + name + ".json")
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(expected, value))
			actual, err := json.MarshalIndent(value, "", " ")
			require.NoError(t, err)
			require.Equal(t, string(expected), string(actual)+"\n")
		})
	}
}
