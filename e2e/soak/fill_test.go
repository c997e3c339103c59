//go:build linux

package soak

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"corona/gen-go/agents"
	"corona/gen-go/api"
	"corona/gen-go/common"
	"corona/internal/auth"
)

const (
	// callIDHistorySize is the capacity of each of the two call ID caches, the largest histories.
	// The index of sessions with output has 20,000 entries.
	callIDHistorySize = 100_000
	// roundsToFill rounds fill the upload storage and the 1,000-entry histories of jobs, reports and ended containers.
	roundsToFill = 1200
)

// fillHistories fills the bounded histories whose size is not configurable.
func (c *cluster) fillHistories() {
	c.fillWithApplications()
	c.runConcurrently(c.T.Context(), callIDHistorySize/2, func(ctx context.Context) error {
		issued, err := c.Admin.Tokens().CreateToken(ctx, "filler", auth.RoleUser.String())
		if err != nil {
			return err
		}
		return c.Admin.Tokens().RevokeToken(ctx, auth.HashToken(issued.Token).ID())
	})
	for range roundsToFill {
		next := time.After(60 * time.Millisecond) // an upload can be evicted only after 1 minute
		c.runRound(true)
		<-next
	}
}

func (c *cluster) runConcurrently(ctx context.Context, callCount int64, call func(context.Context) error) {
	var startedCount atomic.Int64
	callers, ctx := errgroup.WithContext(ctx)
	for range 32 {
		callers.Go(func() (err error) {
			for err == nil && startedCount.Add(1) <= callCount {
				err = call(ctx)
			}
			return err
		})
	}
	c.requireNoErrors(callers.Wait())
}

// fillWithApplications runs callIDHistorySize applications on a fake agent, which immediately reports output and success for each.
func (c *cluster) fillWithApplications() {
	identity := c.registerFakeAgent(c.T.Context(), "filler", 1000)
	fakeAgent, ctx := errgroup.WithContext(c.T.Context())
	fakeAgent.Go(func() error {
		manager := agents.NewAgentsClient(c.Admin.NewThriftClient(agents.AGENTS_PATH))
		for ackedSequence, launchCount := int64(0), 0; launchCount < callIDHistorySize; {
			batch, err := manager.Poll(ctx, identity, ackedSequence, nil)
			if err != nil {
				return err
			}
			message := &agents.Report{}
			for _, launch := range batch.Launches {
				message.Wrote = append(message.Wrote, launch.Session)
				message.Ended = append(message.Ended, &agents.Outcome{Serial: launch.Serial, Status: &common.ExitStatus{Reason: common.ExitReason_EXITED}})
			}
			ackedSequence, launchCount = batch.Through, launchCount+len(batch.Launches)
			if err := manager.Report(ctx, identity, message, false); err != nil {
				return err
			}
		}
		return nil
	})
	c.runConcurrently(ctx, callIDHistorySize, func(ctx context.Context) error {
		_, err := c.Admin.Containers().SubmitApplication(ctx, &api.ApplicationSpec{Master: makeLaunchSpec("true"), Labels: []string{identity.Name}})
		return err
	})
	c.requireNoErrors(fakeAgent.Wait())
}
