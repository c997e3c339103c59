//go:build linux

package agent

import (
	"context"
	"sync"
	"time"

	"corona/internal/agent/supervisor"
	"corona/internal/retry"
	"corona/model"
)

// An unresponsive supervisor makes the node unhealthy after unresponsiveTimeout, and is killed after killTimeout. A short lease
// reduces both.
const (
	unresponsiveTimeout = 1500 * time.Millisecond
	killTimeout         = 10 * time.Second
	idleCheckPeriod     = time.Second
)

// sendPings runs in a separate goroutine because Send blocks once a paused supervisor's socket buffer is full.
func (s *supervisorSession) sendPings(ctx context.Context) {
	for ctx.Err() == nil && s.supervisorClient.Send(supervisor.AgentMessage{Ping: true}) == nil {
		_ = retry.Sleep(ctx, supervisor.PingPeriod)
	}
}

// monitorSupervisor counts ticks instead of reading the clock, so that a pause of the agent does not count toward the timeout.
func (s *supervisorSession) monitorSupervisor(ctx context.Context, disconnected <-chan struct{}) {
	for ticks := time.Tick(supervisor.PingPeriod); ; {
		select {
		case <-ticks:
		case <-disconnected:
			return
		case <-ctx.Done():
			return
		}
		timeout := killTimeout
		if lease := time.Duration(s.leaseNanos.Load()); lease > 0 {
			timeout = max(min(timeout, lease/4*3), 4*supervisor.PingPeriod)
		}
		switch idleDuration := time.Duration(s.ticksSinceMessage.Add(1)) * supervisor.PingPeriod; {
		case idleDuration >= timeout:
			s.Log.Error().Int("pid", s.supervisorClient.Pid).Stringer("timeout", timeout).Msg("killing the unresponsive supervisor and its containers")
			s.supervisorClient.Kill()
			return
		case idleDuration >= min(unresponsiveTimeout, timeout*2/3):
			s.health.setSupervisorProblem("the supervisor does not respond")
		}
	}
}

// waitUntilIdle returns errSupervisorOutdated when the supervisor has no known container and all its events are recorded.
func (s *supervisorSession) waitUntilIdle(ctx context.Context) error {
	for retry.Sleep(ctx, idleCheckPeriod) == nil {
		if s.activeLaunches.isEmpty() && len(s.backlog.peekReport().Ended) == 0 {
			return errSupervisorOutdated
		}
	}
	return ctx.Err()
}

// activeLaunchSet holds the serial numbers of the launches that are known not to have ended.
type activeLaunchSet struct{ serials sync.Map }

func (a *activeLaunchSet) addLaunches(launches []model.LaunchCommand) {
	for _, launch := range launches {
		a.serials.Store(launch.Serial, nil)
	}
}

func (a *activeLaunchSet) applyEvents(events supervisor.EventBatch) {
	for _, serial := range events.Started {
		a.serials.Store(serial, nil)
	}
	for _, request := range events.Needs {
		a.serials.Store(request.Serial, nil)
	}
	for _, exitEvent := range events.Ended {
		a.serials.Delete(exitEvent.Serial)
	}
}

func (a *activeLaunchSet) isEmpty() bool {
	for range a.serials.Range {
		return false
	}
	return true
}
