package auth

import (
	"fmt"
	"strings"

	"corona/model"
)

// Action is an operation that a Principal requests on an object. Its value appears in error messages.
type Action string

// Actions on the cluster, whose Owner is ClusterOwner.
const (
	ActionAdminister  Action = "administering it"
	ActionSubmit      Action = "submitting to it"
	ActionUseAgents   Action = "using its agents" // includes uploading input files for them
	ActionReadSummary Action = "reading its public status"
)

// Actions on a job, a session or an application.
const (
	ActionReadJobDetails Action = "reading its details"
	ActionControlJob     Action = "changing it"
	ActionKillSession    Action = "killing it"
	ActionUseApplication Action = "acting on it"
	ActionReadOutput     Action = "reading its output"
	// ActionUseCoronaPort requires no token, and applies only to an Unauthenticated object.
	ActionUseCoronaPort Action = "using it on the Corona port"
)

// Owner identifies the object of an Action and the user who owns it.
type Owner struct {
	// Object names the object in error messages, such as "job 7".
	Object string
	User   string
	// Session is the object's session handle, if the master of that session may act on it.
	Session string
	// Unauthenticated is set if User was not verified by a token.
	Unauthenticated bool
}

// ClusterOwner is the Owner of cluster-wide actions.
var ClusterOwner = Owner{Object: "the cluster", Unauthenticated: true}

// Authorize returns a *model.PermissionDeniedError unless principal may perform action on owner's object.
func Authorize(principal Principal, action Action, owner Owner) error {
	isAllowedForMaster := action == ActionUseAgents ||
		(action == ActionUseApplication || action == ActionReadOutput) && principal.Session == owner.Session
	switch {
	case action == ActionUseCoronaPort && !owner.Unauthenticated:
		return newPermissionError("%.100s was started with a token, and cannot be used on the Corona port", owner.Object)
	case action == ActionUseCoronaPort, action == ActionReadSummary:
		return nil
	case principal.Session != "" && !isAllowedForMaster:
		return newPermissionError("this token is valid only for session %s", principal.Session)
	case action == ActionSubmit, action == ActionUseAgents:
		if principal.User == "" || strings.HasPrefix(principal.User, agentUserPrefix) {
			return newPermissionError("%.100s: %s requires a user's token", owner.Object, action)
		}
	case principal.Admin:
		return nil
	case action == ActionAdminister:
		return newPermissionError("%.100s: %s requires an admin's token", owner.Object, action)
	case principal.User == "" && action == ActionKillSession && owner.Unauthenticated:
		return nil
	case principal.User == "" || principal.User != owner.User:
		return newPermissionError("%.100s belongs to %q; %s requires that user's token or an admin's", owner.Object, owner.User, action)
	}
	return nil
}

func newPermissionError(format string, args ...any) error {
	return &model.PermissionDeniedError{Message: fmt.Sprintf(format, args...)}
}
