package bench

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/auth"
	"corona/internal/server"
	"corona/internal/testutil"
)

func TestEveryScenarioReportsItsMetrics(t *testing.T) {
	const containerAPI = client.Dialect2011 + client.Dialect2013 + 1
	for _, dialect := range []client.Dialect{client.Dialect2013, client.Dialect2011, containerAPI} {
		for _, scenario := range Scenarios {
			if dialect == containerAPI && scenario.Mode == ModeHeartbeats {
				continue
			}
			t.Run(scenario.Name, func(t *testing.T) {
				t.Parallel()
				manager := testutil.StartServer(t, server.Options{})
				scenario.NodeCount, scenario.SessionCount, scenario.RequestWindow = 3, min(scenario.SessionCount, 2), min(scenario.RequestWindow, 50)
				scenario.TaskDuration /= 50
				options := Options{Addrs: []string{manager.Addr}, Dialect: dialect, Duration: 50 * time.Millisecond}
				if dialect == containerAPI {
					options.API = manager.ConnectAsAdmin(t)
				}
				// On a loaded machine a short run may measure nothing, so the duration doubles on each attempt.
				testutil.WaitUntil(t, "every applicable metric is non-zero", func() bool {
					options.Duration *= 2
					result, err := RunScenario(t.Context(), scenario, options)
					require.NoError(t, err)
					require.LessOrEqual(t, result.LocalPercent, 100.0)
					require.LessOrEqual(t, result.MedianMillis, result.P99Millis)
					if scenario.Mode == ModeHeartbeats {
						return result.HeartbeatsPerSecond > 0
					}
					return result.GrantsPerSecond > 0 && result.MedianMillis > 0 && (result.LocalPercent > 0) == (scenario.PreferredHostCount > 0) && (result.BusyPercent > 0) == (scenario.TaskDuration > 0)
				})
				runningSessions, err := manager.Manager.ListRunningSessions(auth.Principal{})
				require.NoError(t, err)
				require.Empty(t, runningSessions)
			})
		}
	}
}

func TestValidateRejectsOutOfRangeParameters(t *testing.T) {
	for _, change := range []func(*Scenario){
		func(s *Scenario) { s.NodeCount = -1 }, func(s *Scenario) { s.SessionCount = 0 }, func(s *Scenario) { s.RequestWindow = math.MaxInt },
	} {
		scenario := Scenarios[1]
		change(&scenario)
		require.Error(t, scenario.validateParameters(), "scenario %+v", scenario)
	}
}

func TestEstimateQuantile(t *testing.T) {
	waits := newMeasurement()
	for millis := range 1000 {
		waits.recordGrants(time.Duration(millis+1)*time.Millisecond, 3)
	}
	for quantile, expectedMs := range map[float64]float64{0.5: 500, 0.99: 990} {
		require.InEpsilon(t, expectedMs, waits.estimateQuantileMs(quantile), 0.011, "quantile %v", quantile)
	}
}
