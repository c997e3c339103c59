package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/cmd/corona/internal/cli"
	"corona/internal/thriftcodec"
)

func newTrackerCommand() *cobra.Command {
	const heartbeatPeriod = 3 * time.Second
	node := client.TrackerNode{Host: "127.0.0.1", Types: thriftcodec.ResourceTypes[:]}
	cmd := &cobra.Command{
		Use:   "simulate-tracker HOST:PORT",
		Short: "Offer slots on a manager's Corona port, for testing a client",
		Long: `Offer slots as a task tracker does, but run nothing, so that a client under development gets grants.

Use a manager that has no real workload. The node stays in the cluster until it expires, and is then listed
as lost until "corona node remove NAME".`,
		Example: "  corona simulate-tracker 127.0.0.1:8888 --cpus 2",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if node.CPUs < 1 {
				return fmt.Errorf("--cpus must be at least 1, not %d", node.CPUs)
			}
			ctx, stop := cli.NewSignalContext(cmd.Context())
			defer stop()
			tracker := client.NewTracker(client.CoronaPort{Addrs: strings.Split(args[0], ",")})
			defer tracker.Close()
			if _, err := tracker.SendHeartbeat(ctx, &node); err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			cmd.PrintErrf("node %s has joined with %d CPUs\n", node.Name, node.CPUs)
			err := tracker.Run(ctx, heartbeatPeriod, node)
			if ctx.Err() == nil {
				return err
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&node.Name, "name", "simulated", "the node's `name`")
	cmd.Flags().Int16Var(&node.CPUs, "cpus", 4, "the node's CPU count, which the manager converts to slots")
	return cmd
}
