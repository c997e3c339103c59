//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"corona/client"
	"corona/gen-go/agents"
	"corona/internal/agent/driver"
	"corona/internal/agent/logs"
	"corona/internal/agent/supervisor"
	"corona/internal/idlconv"
	"corona/internal/retry"
	"corona/model"
)

const (
	// rpcTimeout must exceed the manager's long-poll duration.
	rpcTimeout           = 30 * time.Second
	deregisterTimeout    = 2 * time.Second
	maxConcurrentReads   = 4
	maxConcurrentFetches = 8 // per container
)

var (
	errSupervisorExited    = errors.New("the supervisor has exited")
	errRegistrationExpired = errors.New("the node's registration has expired")
	errSupervisorOutdated  = errors.New("the supervisor is outdated and idle")
)

// supervisorSession is the agent's connection to one supervisor process. It relays commands from the manager and events to it.
type supervisorSession struct {
	*agent
	supervisorClient *supervisor.Client
	registration     model.AgentRegistration
	identity         *agents.Agent
	backlog          *reportBacklog
	readSlots        chan struct{} // semaphore of maxConcurrentReads
	workers          sync.WaitGroup
	// ticksSinceMessage counts the ping periods since the supervisor's last message.
	ticksSinceMessage atomic.Int64
	activeLaunches    activeLaunchSet // maintained only for an outdated supervisor
}

func newSupervisorSession(a *agent, supervisorClient *supervisor.Client) *supervisorSession {
	s := &supervisorSession{agent: a, supervisorClient: supervisorClient, registration: a.registration}
	s.backlog, s.readSlots = newReportBacklog(a.directory.OutputPath()), make(chan struct{}, maxConcurrentReads)
	s.registration.Instance, s.registration.LimitEnforcement = supervisorClient.Instance, fmt.Sprintf("%.1000s", supervisorClient.Limits)
	s.registration.AdminOnly = !supervisorClient.HidesToken && !a.AnyUser
	if supervisorClient.MaxContainers < a.CPUs {
		s.registration.Capacity.CPUs = supervisorClient.MaxContainers
		a.Log.Warn().Int64("cpus", supervisorClient.MaxContainers).Msg("reducing the advertised CPUs to fit the file descriptor limit: raise ulimit -n")
	}
	a.Log.Info().Int("supervisor", supervisorClient.Pid).Str("limits", supervisorClient.Limits).
		Str("task_user", supervisorClient.TaskUser).Msg("ready to run containers")
	a.health.attachSupervisor(supervisorClient.WorkRoot)
	s.identity = idlconv.ToAgent(s.registration.AgentIdentity)
	return s
}

func (s *supervisorSession) runSession(parentCtx context.Context) error {
	defer s.supervisorClient.Close()
	defer s.workers.Wait()
	ctx, cancelSession := context.WithCancelCause(parentCtx)
	var managerCalls sync.WaitGroup
	managerCalls.Go(func() { cancelSession(s.relayCommands(ctx)) })
	managerCalls.Go(func() { cancelSession(s.sendReports(ctx)) })
	disconnected := make(chan struct{})
	go func() {
		defer close(disconnected)
		s.receiveEvents(ctx)
		cancelSession(errSupervisorExited)
	}()
	// Monitoring continues after ctx is done, because a shutdown waits for the supervisor.
	monitorCtx, stopMonitoring := context.WithCancel(context.WithoutCancel(ctx))
	defer stopMonitoring()
	if s.supervisorClient.CanPing() {
		s.workers.Go(func() { s.sendPings(monitorCtx) })
		s.workers.Go(func() { s.monitorSupervisor(monitorCtx, disconnected) })
	}
	if s.supervisorClient.IsOutdated() {
		managerCalls.Go(func() { cancelSession(s.waitUntilIdle(ctx)) })
	}
	managerCalls.Wait()

	cause := context.Cause(ctx)
	switch {
	case errors.Is(cause, errSupervisorExited):
		s.Log.Error().Msg("the supervisor has exited: cleaning up its containers and starting a new one")
	case errors.Is(cause, errRegistrationExpired):
		s.Log.Warn().Msg("the node's registration has expired: stopping its containers before registering again")
		s.shutDownSupervisor(parentCtx, supervisor.ExpiredLeaseDeadline, disconnected) // its tasks may already run elsewhere
	case errors.Is(cause, errSupervisorOutdated):
		s.Log.Info().Msg("replacing the idle supervisor of an earlier release")
		s.supervisorClient.Detach() // an idle supervisor exits, and its successor resumes the same instance
	case s.StopOnExit:
		s.shutDownSupervisor(context.WithoutCancel(parentCtx), 0, disconnected)
		s.deregisterNode(parentCtx)
	default:
		stopMonitoring()
		s.supervisorClient.Detach()
		s.Log.Info().Msgf("containers keep running until the next agent attaches; `kill %d` stops them", s.supervisorClient.Pid)
	}
	<-disconnected
	return cause
}

func (s *supervisorSession) shutDownSupervisor(ctx context.Context, leaseDeadline time.Duration, disconnected <-chan struct{}) {
	_ = s.supervisorClient.Send(supervisor.AgentMessage{Shutdown: true, LeaseDeadline: leaseDeadline}) // fails only if the supervisor has exited
	select {
	case <-disconnected:
	case <-ctx.Done():
		s.supervisorClient.Close()
	}
}

func (s *supervisorSession) deregisterNode(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deregisterTimeout)
	defer cancel()
	if err := s.newManagerClient().Report(ctx, s.identity, idlconv.ToAgentReport(s.backlog.peekReport()), true); err != nil {
		s.Log.Warn().Err(err).Msg("deregistering the node failed")
	}
}

// retryWithBackoff repeats call until it succeeds, ctx is done or the manager rejects the token.
func (s *supervisorSession) retryWithBackoff(ctx context.Context, operation string, call func(context.Context) error) error {
	backoff := retry.NewBackoff(retryDelay, 2*time.Second)
	for lastErrorText := ""; ; {
		callCtx, cancel := context.WithTimeout(ctx, rpcTimeout)
		err := call(callCtx)
		cancel()
		statusErr, isStatusError := errors.AsType[*client.StatusError](err)
		switch {
		case err == nil && lastErrorText != "":
			s.Log.Info().Msg(operation + " succeeded after retries")
			return nil
		case err == nil || ctx.Err() != nil:
			return err
		case isStatusError && (statusErr.Code == http.StatusUnauthorized || statusErr.Code == http.StatusForbidden):
			return fmt.Errorf("the manager rejected the agent's token: %w", err)
		case err.Error() != lastErrorText:
			lastErrorText = err.Error()
			s.Log.Warn().Err(err).Msg(operation + " failed; retrying")
		}
		_ = backoff.Wait(ctx)
	}
}

func (s *supervisorSession) relayCommands(ctx context.Context) error {
	ackedSerial, isRegistered := s.supervisorClient.Taken, false
	s.health.waitForFirstProbe(ctx)
	for {
		if !isRegistered {
			if err := s.registerNode(ctx, ackedSerial); err != nil {
				return err
			}
		}
		var response *agents.Orders
		var sentAt time.Duration
		err := s.retryWithBackoff(ctx, "polling", func(ctx context.Context) (err error) {
			response, sentAt, err = s.pollManager(ctx, ackedSerial)
			return err
		})
		if err != nil {
			return err
		}
		isRegistered = response.Known
		if !isRegistered {
			continue
		}
		commands, readRequests := idlconv.FromCommandBatch(response)
		s.leaseNanos.Store(int64(commands.Lease))
		if s.supervisorClient.IsOutdated() {
			s.activeLaunches.addLaunches(commands.Launches)
		}
		ackedSerial = max(ackedSerial, commands.Through)
		if s.supervisorClient.Send(supervisor.AgentMessage{Orders: commands, LeaseDeadline: supervisor.ComputeLeaseDeadline(sentAt, commands.Lease)}) != nil {
			return errSupervisorExited
		}
		for _, readRequest := range readRequests {
			s.workers.Go(func() { s.deliverOutput(ctx, readRequest) })
		}
	}
}

// pollManager restarts the poll whenever AgentHealth.Problem changes. sentAt is the boot clock before the last poll.
func (s *supervisorSession) pollManager(ctx context.Context, ackedSerial int64) (response *agents.Orders, sentAt time.Duration, err error) {
	for {
		health, problemCtx := s.health.getHealth()
		pollCtx, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(problemCtx, cancel)
		sentAt = driver.ReadBootClock()
		response, err = s.newManagerClient().Poll(pollCtx, s.identity, ackedSerial, idlconv.ToHealth(health))
		stop()
		cancel()
		if err == nil || ctx.Err() != nil || problemCtx.Err() == nil {
			return response, sentAt, err
		}
	}
}

func (s *supervisorSession) registerNode(ctx context.Context, ackedSerial int64) error {
	var isAccepted bool
	err := s.retryWithBackoff(ctx, "registering", func(ctx context.Context) (err error) {
		isAccepted, err = s.newManagerClient().Join(ctx, idlconv.ToAgentRegistration(s.registration), ackedSerial)
		return err
	})
	if err != nil {
		return err
	} else if !isAccepted {
		return errRegistrationExpired
	}
	s.Log.Info().Str("name", s.Name).Stringer("offers", s.registration.Capacity).Msg("joined the cluster")
	if s.registration.AdminOnly {
		s.Log.Info().Msg("accepting only admins' containers, because they can read the agent's token: run as root, or allow it with --any-user")
	}
	if s.Joined != nil {
		s.Joined()
	}
	return nil
}

// deliverOutput does not retry: the reader repeats its request after a timeout.
func (s *supervisorSession) deliverOutput(ctx context.Context, readRequest model.OutputReadRequest) {
	s.readSlots <- struct{}{}
	defer func() { <-s.readSlots }()
	s.backlog.markSessionRead(readRequest.Query.Session)
	page, err := logs.Read(s.directory.OutputPath(), s.Name, readRequest)
	ctx, cancel := context.WithTimeout(ctx, rpcTimeout)
	defer cancel()
	_ = s.newManagerClient().Deliver(ctx, s.identity, readRequest.ID, idlconv.ToOutputPage(page), formatError(err))
}

func formatError(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func (s *supervisorSession) receiveEvents(ctx context.Context) {
	for {
		events, err := s.supervisorClient.Receive()
		if err != nil {
			return
		}
		s.ticksSinceMessage.Store(0)
		if events.Pong {
			s.health.setSupervisorProblem(events.Problem)
		}
		if slices.ContainsFunc(events.Ended, func(exitEvent supervisor.ExitEvent) bool { return exitEvent.NodeFault }) {
			s.health.requestProbe()
		}
		if s.supervisorClient.IsOutdated() {
			s.activeLaunches.applyEvents(events)
		}
		s.backlog.addEvents(events)
		for _, request := range events.Needs {
			s.workers.Go(func() { s.fetchFiles(ctx, request) })
		}
	}
}

func (s *supervisorSession) fetchFiles(ctx context.Context, request supervisor.FetchRequest) {
	_ = s.directory.CreateDirectories() // a failure surfaces as an error from Fetch
	downloads, downloadCtx := errgroup.WithContext(ctx)
	downloads.SetLimit(maxConcurrentFetches)
	for _, file := range request.Files {
		downloads.Go(func() error { return s.cache.Fetch(downloadCtx, file) })
	}
	if err := downloads.Wait(); ctx.Err() == nil { // otherwise the supervisor repeats the request to the next agent
		result := supervisor.FetchResult{Serial: request.Serial, Failure: formatError(err), NodeFault: s.isCacheFault(err)}
		_ = s.supervisorClient.Send(supervisor.AgentMessage{Fetched: []supervisor.FetchResult{result}})
	}
}

// isCacheFault also covers a cache directory that was removed during the fetch.
func (s *supervisorSession) isCacheFault(err error) bool {
	if renameErr, ok := errors.AsType[*os.LinkError](err); ok && filepath.Dir(renameErr.New) == s.directory.CachePath() {
		return true
	}
	return supervisor.IsNodeFault(err) || err != nil && supervisor.IsPathMissing(s.directory.CachePath())
}

// sendReports keeps one report in flight, so events that arrive meanwhile are batched into one RPC and one commit.
func (s *supervisorSession) sendReports(ctx context.Context) error {
	for {
		report, err := s.backlog.waitForReport(ctx)
		if err == nil {
			err = s.retryWithBackoff(ctx, "reporting", func(ctx context.Context) error {
				return s.newManagerClient().Report(ctx, s.identity, idlconv.ToAgentReport(report), false)
			})
		}
		if err != nil {
			return err
		}
		s.backlog.acknowledgeReport(report)
		ackedSerials := idlconv.MapSlice(report.Ended, func(result model.LaunchResult) int64 { return result.Serial })
		if len(ackedSerials) > 0 && s.supervisorClient.Send(supervisor.AgentMessage{Recorded: ackedSerials}) != nil {
			return errSupervisorExited
		}
	}
}
