package auth

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

// Role is a token's permission class, or a bit set of classes. The numeric values are persisted.
type Role uint8

const (
	RoleUser    Role = 1 << iota // submits and controls the user's jobs and applications
	RoleAgent                    // registers a node and runs containers on it
	RoleAdmin                    // may call every route
	RoleSession                  // an application master, restricted to one session
	RoleFenced                   // the master of a superseded attempt, whose calls fail with CodeFenced
)

var roleNames = [...]string{"user", "agent", "admin", "session", "fenced session"}

// ParseRole parses the name of a role that tokens can be created with: user, agent or admin.
func ParseRole(name string) (Role, error) {
	for _, role := range []Role{RoleUser, RoleAgent, RoleAdmin} {
		if strings.EqualFold(name, role.String()) {
			return role, nil
		}
	}
	return 0, fmt.Errorf("%q is not a role: use user, agent or admin", name)
}

// IsGrantedTo reports whether role is in the set r. RoleAdmin is in every set.
func (r Role) IsGrantedTo(role Role) bool { return (r|RoleAdmin)&role != 0 }

func (r Role) String() string {
	var names []string
	for bit, name := range roleNames {
		if r&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

// TokenIdentity is the authenticated subject of a token.
type TokenIdentity struct {
	Role    Role
	Name    string // the user; for an agent token, its label
	TokenID string // empty for a session token

	// Session and Attempt are the scope of a session token.
	Session string
	Attempt int32
}

// agentUserPrefix contains a character that tokenNamePattern rejects, so an agent never has a user's name.
const agentUserPrefix = "agent:"

// Owner returns the value of Principal.User for the identity.
func (i TokenIdentity) Owner() string {
	if i.Role == RoleAgent {
		return agentUserPrefix + i.Name
	}
	return i.Name
}

var tokenNamePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}$`)

func ValidateTokenName(name string) error {
	if !tokenNamePattern.MatchString(name) {
		return fmt.Errorf("%.80q cannot be a token's name: use up to 64 letters, digits and _ . @ -, starting with a letter or digit", name)
	}
	return nil
}

// Principal identifies the caller of a command. Members forward it with gob, so its field names must not change.
type Principal struct {
	Addr netip.Addr
	// User and Admin come from a token. On the Corona port, User is empty, and Admin is set only for admin methods.
	User  string
	Admin bool
	// Session and Attempt are set for an application's master, which may act on that session only.
	Session string
	Attempt int32
	// CallID, if set, makes a retry return the first call's result without executing again.
	CallID string
}

// IdempotencyKey returns CallID scoped to User, or "" if CallID is empty.
func (p Principal) IdempotencyKey() string {
	if p.CallID == "" {
		return ""
	}
	return p.User + "\x00" + p.CallID
}
