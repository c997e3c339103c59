package query

import (
	"cmp"
	"slices"

	"corona/clustermanager/state"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// Grant is a request that is allocated on a node.
type Grant struct {
	ID          int32           `json:"id"`
	Session     string          `json:"session"`
	SessionName string          `json:"name"` // session name
	User        string          `json:"user"`
	Type        string          `json:"type"`
	Size        model.Resources `json:"size"`
	Node        string          `json:"node"`
	Locality    string          `json:"locality"`
	GrantedAt   int64           `json:"granted_at"`
}

func copyGrant(r *sessions.Request) Grant {
	session := r.Session()
	return Grant{r.ID, session.Handle, session.Name, session.User, r.Shape.Type, *r.Size(), r.Offer.Node.Name, r.Locality.String(), r.StateChangedAt}
}

// ListSessionGrants lists a session's grants by resource type, oldest first.
func (qs *QueryService) ListSessionGrants(handle string, q Query) (Page[Grant], error) {
	page := NewPage[Grant](q, 0)
	err := qs.withSession(handle, func(_ *state.State, session *sessions.Session) {
		for _, usage := range session.Usages {
			if len(page.Items) < page.Limit {
				for r := findRequestAt(&usage.Granted, max(page.Offset-page.Total, 0)); r != nil && len(page.Items) < page.Limit; r = r.Next() {
					page.Items = append(page.Items, copyGrant(r))
				}
			}
			page.Total += usage.Granted.Len
		}
	}, func(*sessions.EndedSession) {})
	return page, err
}

// findRequestAt returns the request at index, or nil if index >= list.Len. It iterates from the closer end.
func findRequestAt(list *sessions.RequestList, index int) *sessions.Request {
	if index >= list.Len {
		return nil
	}
	request, step := list.First, (*sessions.Request).Next
	if index > list.Len/2 {
		request, step, index = list.Last, (*sessions.Request).Prev, list.Len-1-index
	}
	for range index {
		request = step(request)
	}
	return request
}

// ListNodeGrants lists the grants on a node, oldest first.
func (qs *QueryService) ListNodeGrants(name string, q Query) (Page[Grant], error) {
	var grants []Grant
	err := qs.withNode(name, func(s *state.State, node *nodes.Node) {
		for _, r := range s.Sessions.GetGrantsOnNode(node) {
			grants = append(grants, copyGrant(r))
		}
	}, func(*nodes.AbsentNode) {})
	slices.SortFunc(grants, func(a, b Grant) int {
		return cmp.Or(cmp.Compare(a.GrantedAt, b.GrantedAt), cmp.Compare(a.Session, b.Session), cmp.Compare(a.ID, b.ID))
	})
	page, pageErr := SelectPage(grants, Query{Offset: q.Offset, Limit: q.Limit}, nil, nil)
	return page, cmp.Or(err, pageErr)
}
