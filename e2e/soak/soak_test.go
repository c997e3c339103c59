//go:build linux

// Package soak runs a workload with unique names on a manager and an agent, and checks that their resource usage is bounded.
//
//	go test ./e2e/soak -v -timeout 1h -soak 30m
package soak

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"corona/internal/testutil"
)

var (
	soakDuration     = flag.Duration("soak", 0, "fill every history, and then churn for this long")
	roundInterval    = flag.Duration("pace", time.Second, "with -soak, the interval between rounds")
	profileDirectory = flag.String("profiles", "", "keep each sample's heap profiles in this `directory`")
)

const (
	shortRoundCount = 30
	phaseCount      = 6
)

func TestMain(m *testing.M) {
	remove, err := enableProbeOverlay()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer remove()
	testutil.Main{M: m}.Run()
}

func TestChurnDoesNotLeakResources(t *testing.T) {
	if *soakDuration == 0 {
		runShortSoak(startCluster(t, 4*time.Second))
	} else {
		runLongSoak(startCluster(t, 15*time.Second)) // a long run encounters longer scheduling stalls
	}
}

// runShortSoak does not fill the histories, so its upper bound includes historyPerRound.
func runShortSoak(c *cluster) {
	for range shortRoundCount {
		c.runRound(true)
	}
	start := c.checkSteadyState("start", nil)
	for i := range shortRoundCount {
		c.runRound(i < shortRoundCount/3)
	}
	c.checkSteadyState("end", start.computeUpperBound(shortRoundCount))
}

func runLongSoak(c *cluster) {
	c.fillHistories()
	upperBound := c.checkSteadyState("start", nil).computeUpperBound(0)
	for phase := 1; phase <= phaseCount; phase++ {
		for end := time.Now().Add(*soakDuration / phaseCount); time.Now().Before(end); {
			next := time.After(*roundInterval)
			// A reload rebuilds the scheduler's tables and would hide a leak in them, so the second half has no reloads.
			c.runRound(phase <= phaseCount/2)
			<-next
		}
		c.checkSteadyState(fmt.Sprint(*soakDuration*time.Duration(phase)/phaseCount), upperBound)
	}
}
