package scheduler

import (
	"maps"
	"math"
	"slices"

	"corona/conf"
	"corona/model"
)

// resourceAccount tracks the usage and the limit of a pool, a session, or one user in a pool.
type resourceAccount struct {
	allocated      model.Resources
	charged        model.Resources // allocated plus reserved
	limit          resourceLimit
	blockedClasses waitQueue

	owner        *queue
	user         string
	sessionCount int // sessions that share this user account
}

// resourceLimit is an upper bound for each resource. Unlike model.Resources, it distinguishes zero from unbounded.
type resourceLimit struct {
	cpus, memoryMB int64
	named          []model.NamedResource
}

const unbounded = math.MaxInt64

var noLimit = resourceLimit{cpus: unbounded, memoryMB: unbounded}

// canAllocate reports whether used plus amount is within the limit. It ignores resources that amount does not request.
func (l *resourceLimit) canAllocate(used, amount model.Resources) bool {
	if used.CPUs+amount.CPUs > l.cpus || amount.MemoryMB > 0 && used.MemoryMB+amount.MemoryMB > l.memoryMB {
		return false
	}
	for _, count := range l.named {
		if requested := amount.GetNamedAmount(count.Name); requested > 0 && used.GetNamedAmount(count.Name)+requested > count.Amount {
			return false
		}
	}
	return true
}

// toResources converts the limit to an amount, using fallback for each unbounded resource.
func (l *resourceLimit) toResources(fallback model.Resources) model.Resources {
	if l.cpus != unbounded {
		fallback.CPUs = l.cpus
	}
	if l.memoryMB != unbounded {
		fallback.MemoryMB = l.memoryMB
	}
	for _, count := range l.named {
		fallback.Add(&model.Resources{Named: []model.NamedResource{{Name: count.Name, Amount: count.Amount - fallback.GetNamedAmount(count.Name)}}}, 1)
	}
	return fallback
}

// resolveQuota converts the quota for this resource type to absolute amounts. A percentage is relative to total.
func (ts *typeScheduler) resolveQuota(quotas map[string]conf.Quota, total model.Resources) resourceLimit {
	quota, found := quotas[ts.resourceType]
	limit := noLimit
	if !found {
		return limit
	}
	if len(quota.Counts) == 0 {
		ts.hasPercentQuota = true
		applyPercent := func(total int64) int64 {
			if total == 0 || quota.Percent == 0 {
				return 0
			}
			return max(1, int64(float64(total)*quota.Percent/100+tolerance))
		}
		limit.cpus = applyPercent(total.CPUs)
		if ts.usesDominantResource {
			limit.memoryMB = applyPercent(total.MemoryMB)
			for _, count := range total.Named {
				limit.named = append(limit.named, model.NamedResource{Name: count.Name, Amount: applyPercent(count.Amount)})
			}
		}
		return limit
	}
	for _, name := range slices.Sorted(maps.Keys(quota.Counts)) {
		switch amount := quota.Counts[name]; name {
		case conf.CPUs:
			limit.cpus = amount
		case conf.MemoryMB:
			limit.memoryMB = amount
		default:
			limit.named = append(limit.named, model.NamedResource{Name: name, Amount: amount})
		}
	}
	return limit
}

func (a *resourceAccount) addUsage(amount *model.Resources, sign int64, isReservation bool) {
	a.charged.Add(amount, sign)
	if !isReservation {
		a.allocated.Add(amount, sign)
	}
}

// isSaturated reports whether the limit blocks every request. It ignores reservations, which can still become grants.
func (a *resourceAccount) isSaturated() bool { return a.allocated.CPUs >= a.limit.cpus }

// findExceededAccount returns the innermost account whose limit amount would exceed, or nil.
func (sq *sessionQueue) findExceededAccount(amount model.Resources, isAlreadyReserved bool) *resourceAccount {
	for _, account := range sq.accounts {
		used := account.charged
		if isAlreadyReserved {
			used.Add(&amount, -1)
		}
		if !account.limit.canAllocate(used, amount) {
			return account
		}
	}
	return nil
}

// findBlockingAccount returns the account whose limit blocks the next grant of c, or nil.
func (c *requestClass) findBlockingAccount() *resourceAccount {
	if c.gang != nil {
		return c.sessionQueue.findExceededAccount(c.gang.sumPending(), c.gang.reservation != nil)
	}
	return c.sessionQueue.findExceededAccount(c.shape.Size, len(c.reservations) > 0)
}
