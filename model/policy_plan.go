package model

// PolicyPlan is the predicted effect of a policy change at constant demand.
type PolicyPlan struct {
	Pools     []PoolChange        `json:"pools"`
	Preempted []PlannedPreemption `json:"preempted"`
}

// PoolChange is one pool's fair share and allocation of one resource type, before and after the change.
type PoolChange struct {
	Pool            string  `json:"pool"`
	Type            string  `json:"type"`
	ShareBefore     float64 `json:"share_before"`
	ShareAfter      float64 `json:"share_after"`
	AllocatedBefore float64 `json:"held_before"`
	AllocatedAfter  float64 `json:"held_after"`
}

// PlannedPreemption counts the grants that the change would revoke from one session.
type PlannedPreemption struct {
	Session    string   `json:"session"`
	Name       string   `json:"name"`
	User       string   `json:"user"`
	Pool       string   `json:"pool"`
	Type       string   `json:"type"`
	GrantCount int64    `json:"grants"`
	ForPools   []string `json:"for_pools"`
}
