package applications

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"corona/model"
	"corona/sessions"
)

// The limits of one call, and of a session's accumulated state.
const (
	MaxWait         = 30 * time.Second
	maxCallGrants   = 100_000   // grants requested in one call
	maxCallHosts    = 1_000_000 // preferred hosts and racks, multiplied by Ask.Count
	maxAskIntervals = 10_000    // intervals of consecutive ask IDs
	maxUnreadEvents = 1_000_000
	maxAttempts     = 100
	defaultAttempts = 3
)

// SkipEvents is the response ID of an allocate call that reads no events.
const SkipEvents = -1

// Ask requests Count identical grants.
type Ask struct {
	ID, Count   int32
	Hosts       []string              // preferred
	Constraints *sessions.Constraints // consecutive asks should share the pointer if their constraints are equal
}

// AllocateRequest holds the changes in a master's allocate call. Applying it is idempotent.
type AllocateRequest struct {
	Asks     []Ask
	Releases []int32 // grant IDs
	Cancels  []int32 // ask IDs
	Progress *float64
}

// Validate performs the checks that need no session state.
func (r *AllocateRequest) Validate() error {
	if progress := r.Progress; progress != nil && !(*progress >= 0 && *progress <= 1) {
		return fmt.Errorf("progress must be from 0 to 1, got %v", *progress)
	}
	grantCount, hostCount := 0, 0
	for i := range r.Asks {
		ask := &r.Asks[i]
		if ask.ID < 0 || ask.Count < 1 {
			return fmt.Errorf("ask %d: its id cannot be negative, and its count must be at least 1, got %d", ask.ID, ask.Count)
		}
		grantCount, hostCount = grantCount+int(ask.Count), hostCount+int(ask.Count)*(len(ask.Hosts)+len(ask.Constraints.Racks))
		if grantCount > maxCallGrants || hostCount > maxCallHosts {
			return fmt.Errorf("the call requests %d grants with %d preferred hosts and racks, and the limits are %d and %d: use several calls",
				grantCount, hostCount, maxCallGrants, maxCallHosts)
		}
	}
	return nil
}

// Registration is the response to a master's register call.
type Registration struct {
	Session, Pool                string
	MinAllocation, MaxAllocation model.Resources
	NodeCount                    int
	Attempt                      int32
	Expiry                       time.Duration
	PreviousContainers           []Container
}

// AllocateResponse holds the events of one ResponseID, with the current node count and headroom.
type AllocateResponse struct {
	EventBatch
	ResponseID int32
	NodeCount  int
	Headroom   model.Resources
}

// Node describes an agent to a master.
type Node struct {
	Name, Host, Rack string
	Labels           []string
	Capacity, Used   model.Resources
	Schedulable      bool
}

type Submission struct {
	Size        model.Resources      `json:"size"`
	Labels      []string             `json:"labels,omitempty"`
	Master      *model.ContainerSpec `json:"master"`
	MaxAttempts int32                `json:"max_attempts"`
}

// Validate performs the checks that need no cluster state, and sets the default MaxAttempts.
func (s *Submission) Validate() error {
	if s.MaxAttempts < 0 || s.MaxAttempts > maxAttempts {
		return fmt.Errorf("maxAttempts must be from 1 to %d, or 0 for %d, got %d", maxAttempts, defaultAttempts, s.MaxAttempts)
	}
	if s.MaxAttempts == 0 {
		s.MaxAttempts = defaultAttempts
	}
	texts := slices.Concat(s.Master.Argv, s.Master.Env, s.Master.Outputs, s.Labels, []string{s.Master.Cwd})
	for _, file := range s.Master.Files {
		texts = append(texts, file.Path, file.URL)
	}
	if !utf8.ValidString(strings.Join(texts, " ")) {
		return errors.New("the master's command, environment, paths and labels must be UTF-8")
	}
	return nil
}
