package web

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

// Schema names derive from Go type names and become the class names of generated clients, so a rename must keep them.
var releasedSchemaNames = []string{
	"BrowserKey", "Check", "Concern", "ConfHostLists", "ConfLocalityWait", "ConfPolicy", "ConfPool", "ConfPreemption",
	"ConfQuota", "ConfSizeRedirect", "ContainersExit", "Grant", "JobsCounts", "JobsGroupStatus", "JobsStatus", "JobsSummary",
	"JobsTaskStatus", "Locality", "LogChunk", "LogPage", "LogQuery", "Member", "Node", "NodeCounts", "NodeDetail", "NodesCount",
	"NodesResources", "Offer", "PageOfGrant", "PageOfJobsSummary", "PageOfJobsTaskStatus", "PageOfNode", "PageOfPool",
	"PageOfRack", "PageOfSample", "PageOfSession", "PageOfString", "Pool", "PoolUse", "Rack", "Recent", "Reservation",
	"RollingRestart", "SafeMode", "Sample", "SchedulerReason", "Session", "SessionCounts", "SessionDetail", "SessionsRevocation",
	"SignInCode", "SignInLink", "StateLoss", "StatePlan", "StatePoolChange", "Status", "Supply", "TypeSample", "Usage", "Use",
	"Wait",
}

func TestOpenAPIKeepsReleasedSchemaNames(t *testing.T) {
	var document struct {
		Components struct{ Schemas map[string]any }
	}
	require.NoError(t, json.Unmarshal(openAPI, &document))
	for _, name := range releasedSchemaNames {
		require.NotNil(t, document.Components.Schemas[name], "openapi.json lacks the schema %s", name)
	}
}
