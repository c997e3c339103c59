package web

import (
	"encoding/json"
	"net/http"
	"slices"

	"corona/clustermanager/query"
	"corona/conf"
	"corona/internal/auth"
	"corona/internal/httpserver"
	"corona/model"
)

var (
	searchParameter = queryParameter{name: "q", description: "Case-insensitive search terms, all of which must match"}
	typeParameter   = queryParameter{name: "type", description: "A resource type, such as MAP or CONTAINER"}
	userParameter   = queryParameter{name: "user", description: "Comma-separated user names"}
	poolParameter   = queryParameter{name: "pool", description: "Comma-separated pool paths; each includes its descendants"}
	rackParameter   = queryParameter{name: "rack", description: "A rack name, or - for nodes without a rack"}
)

func newStateParameter(states ...string) queryParameter {
	return queryParameter{name: "state", description: "Filter by state", choices: states}
}

func newSortParameter(keys []string) queryParameter {
	parameter := queryParameter{name: "sort", description: "The sort key; the prefix - selects descending order"}
	for _, key := range keys {
		parameter.choices = append(parameter.choices, key, "-"+key)
	}
	return parameter
}

// SafeMode is the request body of POST /cluster/safemode.
type SafeMode struct {
	Enabled *bool `json:"on"`
}

// RollingRestart is the request body of POST /cluster/restart-nodes.
type RollingRestart struct {
	BatchSize int  `json:"batch"`
	Force     bool `json:"force,omitempty"`
}

type CheckResult struct {
	Problems []string `json:"problems"`
}

func (s *site) listEndpoints() []endpoint {
	return slices.Concat(s.listClusterEndpoints(), s.listSessionEndpoints(), s.listJobEndpoints(), s.listNodeEndpoints(), []endpoint{
		newPostEndpoint("/signin/links", accessUser, "Create a single-use browser sign-in link", s.createSignInLink),
		newPostEndpoint("/signin", accessPublic, "Exchange a sign-in code for a browser key", s.signIn),
		newActionEndpoint("/signout", accessPublic, "Revoke a browser key", s.signOut),
		newGetEndpoint("/openapi.json", "Get this OpenAPI document", func(*http.Request) (json.RawMessage, error) { return openAPI, nil }),
	})
}

func getPrincipal(r *http.Request) auth.Principal { return httpserver.GetPrincipal(r.Context()) }

func (s *site) listClusterEndpoints() []endpoint {
	return []endpoint{
		newGetEndpoint("/status", "Get the cluster summary and its warnings", func(*http.Request) (query.Status, error) { return s.Queries.GetStatus() }),
		newQueryEndpoint("/history", "List usage, demand and grant samples of the last hour, oldest first", func(q query.Query) (query.Page[query.Sample], error) {
			return query.SelectPage(s.Queries.ListSamples(), q, nil, nil)
		}),
		newQueryEndpoint("/pools", "List pools in pre-order", s.Queries.ListPools, searchParameter, newStateParameter(query.PoolStates...), typeParameter, poolParameter),
		newPostEndpoint("/cluster/safemode", accessAdmin, "Pause or resume the cluster", func(r *http.Request, body SafeMode) (noContent, error) {
			if body.Enabled == nil {
				return noContent{}, newStatusError(http.StatusBadRequest, `the body must be {"on": true} or {"on": false}`)
			}
			return noContent{}, s.Manager.SetSafeMode(getPrincipal(r), *body.Enabled)
		}),
		newActionEndpoint("/cluster/refresh-nodes", accessAdmin, "Reload the host lists", func(r *http.Request) error { return s.RefreshNodes(getPrincipal(r)) }),
		newPostEndpoint("/cluster/restart-nodes", accessAdmin, "Restart every task tracker in batches", func(r *http.Request, body RollingRestart) (noContent, error) {
			if body.BatchSize < 1 {
				return noContent{}, newStatusError(http.StatusBadRequest, "batch is %d, expected at least 1", body.BatchSize)
			}
			return noContent{}, s.Manager.RestartNodes(getPrincipal(r), body.Force, body.BatchSize)
		}),
		newPostEndpoint("/cluster/check", accessAdmin, "Check the state's invariants and list the violations", func(*http.Request, noContent) (CheckResult, error) {
			problems, err := s.Manager.CheckInvariants()
			return CheckResult{problems}, err
		}),
		newPostEndpoint("/cluster/plan", accessAdmin, "Compute the effect of a policy without applying it", func(_ *http.Request, policy conf.Policy) (model.PolicyPlan, error) {
			if err := policy.Validate(); err != nil {
				return model.PolicyPlan{}, statusError{http.StatusBadRequest, err}
			}
			return s.Manager.PlanPolicy(policy)
		}),
	}
}

func (s *site) listSessionEndpoints() []endpoint {
	return []endpoint{
		newQueryEndpoint("/sessions", "List sessions; by default the running ones, newest first", s.Queries.ListSessions,
			searchParameter, newStateParameter(query.SessionStates...), typeParameter, userParameter, poolParameter, newSortParameter(query.SessionSortOrders.ListKeys())),
		newGetEndpoint("/sessions/{handle}", "Get a session with its pending reasons and revocations. Also accepts `last` or a unique handle prefix", func(r *http.Request) (query.SessionDetail, error) {
			return s.Queries.GetSession(getPathParameter(r, "handle"))
		}),
		newListEndpoint("/sessions/{handle}/grants", "List a session's grants", func(r *http.Request, q query.Query) (query.Page[query.Grant], error) {
			return s.Queries.ListSessionGrants(getPathParameter(r, "handle"), q)
		}),
		newActionEndpoint("/sessions/{handle}/kill", accessUser, "Kill a session. Requires its owner or an admin", s.killSession),
	}
}

// killSession requires a complete handle, because "last" or a prefix may resolve to a different session at any time.
func (s *site) killSession(r *http.Request) error {
	handle := getPathParameter(r, "handle")
	switch session, err := s.Queries.GetSession(handle); {
	case err != nil:
		return err
	case session.Handle != handle:
		return newStatusError(http.StatusNotFound, "kill requires a whole handle: the handle of %.60q is %s", session.Name, session.Handle)
	case session.EndedAt != 0:
		return newStatusError(http.StatusConflict, "session %s has already ended as %s; `corona session list` shows the running ones", handle, session.Status)
	}
	return s.Manager.KillSessions(getPrincipal(r), []string{handle}, "")
}

func (s *site) listNodeEndpoints() []endpoint {
	newNodeAction := func(verb, summary string, execute func(caller auth.Principal, name string) error) endpoint {
		return newActionEndpoint("/nodes/{name}/"+verb, accessAdmin, summary, func(r *http.Request) error {
			node, err := s.Queries.GetNode(getPathParameter(r, "name"))
			if err != nil {
				return err
			}
			return execute(getPrincipal(r), node.Name)
		})
	}
	stateParameter := newStateParameter(append(slices.Clone(query.NodeStates), query.NodeSchedulable)...)
	return []endpoint{
		newQueryEndpoint("/nodes", "List nodes; by default sorted by name", s.Queries.ListNodes,
			searchParameter, stateParameter, typeParameter, rackParameter, newSortParameter(query.NewNodeSortOrders("").ListKeys())),
		newQueryEndpoint("/racks", "List the racks of the matching nodes", s.Queries.ListRacks, searchParameter, stateParameter, typeParameter, rackParameter),
		newQueryEndpoint("/missing-hosts", "List included hosts without a registered node", s.Queries.ListMissingHosts, searchParameter),
		newGetEndpoint("/nodes/{name}", "Get a node", func(r *http.Request) (query.NodeDetail, error) { return s.Queries.GetNode(getPathParameter(r, "name")) }),
		newListEndpoint("/nodes/{name}/grants", "List a node's grants", func(r *http.Request, q query.Query) (query.Page[query.Grant], error) {
			return s.Queries.ListNodeGrants(getPathParameter(r, "name"), q)
		}),
		newActionEndpoint("/nodes/{name}/drain", accessAdmin, "Block new grants on a live or absent node until it is undrained; existing grants are unaffected", func(r *http.Request) error {
			return s.Manager.DrainNode(getPrincipal(r), getPathParameter(r, "name"), true)
		}),
		newNodeAction("undrain", "Allow new grants on a drained node", func(caller auth.Principal, name string) error {
			return s.Manager.DrainNode(caller, name, false)
		}),
		newNodeAction("remove", "Remove a lost node from the list; its drain flag is retained", s.Manager.RemoveLostNode),
		newNodeAction("unblacklist", "Clear a node's failure reports", s.Manager.ClearBlacklist),
		newNodeAction("restart", "Restart a task tracker, which revokes its grants", s.Manager.RestartNode),
	}
}
