package scheduler

import (
	"slices"

	"corona/sessions"
)

// appendLocations appends the IDs of the hosts or racks that r prefers, according to level.
func (c *requestClass) appendLocations(locations []uint32, r *sessions.Request, level sessions.Locality) []uint32 {
	if level == sessions.LocalityHost {
		return append(locations, r.Hosts...)
	}
	for _, id := range r.Hosts {
		if rack, hasRack := c.scheduler().nodes.Hosts.GetRackID(id); hasRack {
			locations = append(locations, rack)
		}
	}
	for _, rack := range c.shape.PreferredRacks {
		locations = append(locations, rack.ID)
	}
	return locations
}

// computeLocality returns the locality level of granting r on entry.
func (c *requestClass) computeLocality(r *sessions.Request, entry *nodeEntry) sessions.Locality {
	var buffer [8]uint32
	switch {
	case c.shape.LocalityMask == 0:
		return sessions.LocalityNoPreference
	case slices.Contains(r.Hosts, entry.hostID):
		return sessions.LocalityHost
	case entry.rack != nil && slices.Contains(c.appendLocations(buffer[:0], r, sessions.LocalityRack), entry.rack.id):
		return sessions.LocalityRack
	}
	return sessions.LocalityAny
}

// localityDelay is the delay scheduling state of a sessionQueue.
type localityDelay struct {
	level     sessions.Locality // of the last grant
	startedAt int64             // when it first skipped an available node after the last grant, or zero
}

// getAllowedLocality returns the widest locality allowed for c now, and the time until the next level is allowed.
func (c *requestClass) getAllowedLocality() (level sessions.Locality, remainingMs int64) {
	ts, delay := c.scheduler(), c.sessionQueue.localityDelay
	var elapsedMs int64
	if delay.startedAt != 0 {
		elapsedMs = ts.now - delay.startedAt
	}
	for level = delay.level; level < sessions.LocalityAny; level++ {
		if c.shape.LocalityMask&(sessions.PrefersHosts<<level) == 0 {
			continue // no preference at this level
		}
		if elapsedMs < ts.localityDelaysMs[level] {
			return level, ts.localityDelaysMs[level] - elapsedMs
		}
		elapsedMs -= ts.localityDelaysMs[level]
	}
	return sessions.LocalityAny, 0
}

func (c *requestClass) waitForLocality(level sessions.Locality) {
	if delay := &c.sessionQueue.localityDelay; delay.startedAt == 0 {
		delay.startedAt = c.scheduler().now
	}
	c.blockedLocality = level
	c.blockClass(&c.scheduler().localityWaiters)
}

func (ts *typeScheduler) expireLocalityDelays() {
	for _, c := range slices.Backward(ts.localityWaiters) { // unblockClass moves only visited elements
		if level, _ := c.getAllowedLocality(); level > c.blockedLocality || c.sessionQueue.localityDelay.startedAt == 0 {
			c.unblockClass()
		}
	}
}
