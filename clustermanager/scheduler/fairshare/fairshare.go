// Package fairshare divides a total among sibling queues by weighted max-min fairness.
package fairshare

import (
	"cmp"
	"slices"
)

// Member contains the inputs and the resulting Share of one queue.
type Member struct {
	Demand, Minimum float64
	Weight          float64 // must be positive
	Priority        int
	Share           float64
}

// DivideByWeight sets each Share to Weight times a common rate, raised to Minimum and capped at Demand. The sum of the
// shares is piecewise linear in the rate, so a scan of the breakpoints finds the exact rate at which it equals total.
func DivideByWeight(total float64, members []Member) {
	type breakpoint struct{ rate, slopeDelta float64 }
	breakpoints := make([]breakpoint, 0, 2*len(members))
	var sum, rate, slope float64
	for _, m := range members {
		lowerBound := min(m.Minimum, m.Demand)
		sum += lowerBound
		if lowerBound < m.Demand {
			breakpoints = append(breakpoints, breakpoint{lowerBound / m.Weight, m.Weight}, breakpoint{m.Demand / m.Weight, -m.Weight})
		}
	}
	slices.SortFunc(breakpoints, func(a, b breakpoint) int { return cmp.Compare(a.rate, b.rate) })
	for _, next := range breakpoints {
		if sum >= total {
			break
		}
		increase := slope * (next.rate - rate)
		if sum+increase >= total {
			rate += (total - sum) / slope
			break
		}
		sum, rate, slope = sum+increase, next.rate, slope+next.slopeDelta
	}
	for i, m := range members {
		members[i].Share = min(m.Demand, max(m.Minimum, m.Weight*rate))
	}
}

// DivideByPriority satisfies every Minimum, and assigns the remainder of total to one Priority tier at a time.
// members must be sorted by descending Priority.
func DivideByPriority(total float64, members []Member) {
	for _, m := range members {
		total -= min(m.Demand, m.Minimum)
	}
	for len(members) > 0 {
		var guaranteed, excessDemand float64
		tierSize := 0
		for ; tierSize < len(members) && members[tierSize].Priority == members[0].Priority; tierSize++ {
			guaranteed += min(members[tierSize].Demand, members[tierSize].Minimum)
			excessDemand += max(0, members[tierSize].Demand-members[tierSize].Minimum)
		}
		tier := members[:tierSize]
		if total > 0 && excessDemand >= total {
			DivideByWeight(total+guaranteed, tier)
		} else {
			for i, m := range tier {
				tier[i].Share = m.Minimum
				if total > 0 {
					tier[i].Share = max(m.Minimum, m.Demand)
				}
			}
		}
		total, members = total-excessDemand, members[tierSize:]
	}
}
