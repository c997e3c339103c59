package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"corona/internal/plural"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// PendingReasonKind classifies the condition that blocks pending requests.
type PendingReasonKind string

// The PendingReasonKind values, which appear in the JSON API.
const (
	ReasonSafeMode              PendingReasonKind = "safe_mode"
	ReasonSessionLimit          PendingReasonKind = "session_limit"
	ReasonPoolMaximum           PendingReasonKind = "pool_maximum"
	ReasonUserLimit             PendingReasonKind = "user_limit"
	ReasonLocalityWait          PendingReasonKind = "locality_wait"
	ReasonReservation           PendingReasonKind = "reservation"
	ReasonNoSuitableNode        PendingReasonKind = "no_suitable_node"
	ReasonSessionsAhead         PendingReasonKind = "sessions_ahead"
	ReasonInsufficientResources PendingReasonKind = "no_room"
)

// PendingReason describes why the requests of one sessions.Shape are pending.
type PendingReason struct {
	Type     string            `json:"type"`
	Requests int               `json:"requests"`
	Size     string            `json:"size"`
	Kind     PendingReasonKind `json:"kind"`
	Text     string            `json:"text"`
}

// maxReasonsPerType bounds the cost of ExplainPendingRequests, which scans every node for each reason.
const maxReasonsPerType = 10

// ExplainPendingRequests returns a reason for each pending class of session, in scheduling order. It uses the same wait
// queues and predicates as scheduleClass.
func (s *Scheduler) ExplainPendingRequests(session *sessions.Session, now int64) []PendingReason {
	s.now = now
	reasons := []PendingReason{}
	for sq := range iterateSessionQueues(session) {
		classes := sq.listPendingClasses()
		for _, c := range classes[:min(len(classes), maxReasonsPerType)] {
			kind, text := c.explainPending()
			reasons = append(reasons, PendingReason{sq.scheduler.resourceType, c.shape.Pending.Len, sq.scheduler.formatAmount(c.shape.Size), kind, text})
		}
	}
	return reasons
}

func (ts *typeScheduler) formatAmount(amount model.Resources) string {
	if ts.usesDominantResource {
		return amount.FormatWithUnit("CPU")
	}
	return amount.FormatWithUnit("slot")
}

func (c *requestClass) explainPending() (PendingReasonKind, string) {
	ts, entry := c.scheduler(), c.sessionQueue.sessionEntry
	if !entry.isAdmitted {
		fullPool := entry.findFullPool()
		return ReasonSessionLimit, fmt.Sprintf("pool %s runs %d of at most %s; this one starts when its turn comes",
			fullPool.path, fullPool.admittedCount, plural.Format(fullPool.MaxSessions, "session"))
	}
	counts := c.countNodesByReason()
	if counts.eligibleCount == 0 {
		return ReasonNoSuitableNode, counts.String()
	}
	if account := c.findBlockingAccount(); account != nil {
		usageText := fmt.Sprintf("uses %s, and its maximum is %s", ts.formatAmount(account.charged), ts.formatLimit(&account.limit))
		if account != &account.owner.resourceAccount {
			return ReasonUserLimit, fmt.Sprintf("user %s in pool %s %s", account.user, account.owner.name, usageText)
		}
		return ReasonPoolMaximum, fmt.Sprintf("pool %s %s", account.owner.name, usageText)
	}
	if c.waitQueue == &ts.localityWaiters {
		level, remainingMs := c.getAllowedLocality()
		return ReasonLocalityWait, fmt.Sprintf("holding out for a preferred %s for another %s", level, time.Duration(remainingMs)*time.Millisecond)
	}
	if c.gang != nil && c.waitQueue == &ts.infeasibleClasses {
		return ReasonNoSuitableNode, fmt.Sprintf("gang %s needs %s at once, which the suitable nodes could not hold even if empty",
			c.shape.Gang, ts.formatAmount(c.gang.sumPending()))
	}
	if text := c.formatReservations(); text != "" {
		return ReasonReservation, text
	}
	if aheadCount := c.sessionQueue.countSessionsAhead(); aheadCount > 0 {
		return ReasonSessionsAhead, fmt.Sprintf("%s ahead of it; %s", plural.Format(aheadCount, "waiting session"), counts)
	}
	return ReasonInsufficientResources, "next in line; " + counts.String()
}

func (ts *typeScheduler) formatLimit(limit *resourceLimit) string {
	var parts []string
	if limit.cpus != unbounded {
		parts = append(parts, ts.formatAmount(model.Resources{CPUs: limit.cpus}))
	}
	if limit.memoryMB != unbounded {
		parts = append(parts, fmt.Sprint(limit.memoryMB, " MiB"))
	}
	for _, count := range limit.named {
		parts = append(parts, fmt.Sprint(count.Amount, " ", count.Name))
	}
	return strings.Join(parts, ", ")
}

func (c *requestClass) formatReservations() string {
	var parts []*nodeReservation
	for _, r := range c.reservations {
		parts = append(parts, r.parts...)
	}
	if c.gang != nil && c.gang.reservation != nil {
		parts = c.gang.reservation.parts
	}
	if len(parts) == 0 {
		return ""
	}
	ts, example := c.scheduler(), parts[max(0, slices.IndexFunc(parts, func(part *nodeReservation) bool { return part.computeShortfall() > 0 }))]
	available := example.entry.clampForDisplay(example.entry.computeUnreserved())
	var free strings.Builder
	free.WriteString(ts.formatAmount(available))
	if available.MemoryMB == 0 && example.amount.MemoryMB > 0 && example.entry.offer.Node.MemoryMB > 0 {
		free.WriteString(", 0 MiB")
	}
	for _, count := range example.amount.Named {
		if available.GetNamedAmount(count.Name) == 0 {
			free.WriteString(", 0 " + count.Name)
		}
	}
	return fmt.Sprintf("%s reserved and filling; %s has %s free, and needs %s", plural.Format(len(parts), "node"),
		example.entry.offer.Node.Name, free.String(), ts.formatAmount(example.amount))
}

// clampForDisplay clamps negative amounts to zero, and omits the memory of a node that reported no total.
func (entry *nodeEntry) clampForDisplay(amount model.Resources) model.Resources {
	amount.CPUs, amount.MemoryMB = max(amount.CPUs, 0), max(min(amount.MemoryMB, entry.offer.Node.MemoryMB), 0)
	return amount
}

// countSessionsAhead returns the number of runnable sessions that precede sq in scheduling order.
func (sq *sessionQueue) countSessionsAhead() (count int) {
	for q := &sq.queue; q.parent != nil; q = q.parent {
		for _, sibling := range q.parent.runnableChildren {
			if sibling != q && sibling.Precedes(q) {
				count += sibling.countRunnableSessions()
			}
		}
	}
	return count
}

func (q *queue) countRunnableSessions() (count int) {
	if q.sessionQueue != nil {
		return 1
	}
	for _, child := range q.runnableChildren {
		count += child.countRunnableSessions()
	}
	return count
}

// nodeCounts classifies the nodes of a resource type by their eligibility for one class.
type nodeCounts struct {
	scheduler                    *typeScheduler
	eligibleCount, reservedCount int
	undersizedCount              int
	nearestCapacity              model.Resources
	countsByFilterReason         map[string]int
	unhealthyNode                *nodes.Node // the first unhealthy node, whose problem String includes
}

func (c *requestClass) countNodesByReason() nodeCounts {
	result := nodeCounts{scheduler: c.scheduler(), countsByFilterReason: map[string]int{}}
	for _, entry := range c.scheduler().entries {
		if entry == nil {
			continue
		}
		if reason := c.getFilterReason(entry); reason != "" {
			result.countsByFilterReason[reason]++
			if node := entry.offer.Node; result.unhealthyNode == nil && reason == node.UnavailableReason && reason != node.GetProblem() {
				result.unhealthyNode = node
			}
		} else if !c.canFitCapacity(entry) {
			capacity := entry.clampForDisplay(entry.offer.Capacity())
			result.undersizedCount++
			if computeShortfall(&c.shape.Size, capacity) <= computeShortfall(&c.shape.Size, result.nearestCapacity) {
				result.nearestCapacity = capacity
			}
		} else {
			result.eligibleCount++
			if c.scheduler().reservationsByNode[entry.offer.NodeID] != nil {
				result.reservedCount++
			}
		}
	}
	return result
}

func (c nodeCounts) String() string {
	var ineligible []string
	if c.undersizedCount > 0 {
		ineligible = append(ineligible, fmt.Sprintf("%d too small (the nearest has %s)", c.undersizedCount, c.scheduler.formatAmount(c.nearestCapacity)))
	}
	for _, reason := range slices.Sorted(maps.Keys(c.countsByFilterReason)) {
		text := fmt.Sprint(c.countsByFilterReason[reason], " ", reason)
		if node := c.unhealthyNode; node != nil && reason == node.UnavailableReason {
			text += fmt.Sprintf(" (%s: %.200s)", node.Name, node.GetProblem())
		}
		ineligible = append(ineligible, text)
	}
	switch list := strings.Join(ineligible, ", "); {
	case c.eligibleCount == 0 && list == "":
		return "no node offers " + c.scheduler.resourceType
	case c.eligibleCount == 0:
		return "no node can take it: " + list
	default:
		text := "no room on " + plural.Format(c.eligibleCount, "suitable node")
		if c.reservedCount > 0 {
			text += fmt.Sprintf(" (%d reserved for others)", c.reservedCount)
		}
		if list != "" {
			text += "; other nodes: " + list
		}
		return text
	}
}
