package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/cmd/corona/internal/cli"
	"corona/cmd/corona/internal/output"
	"corona/internal/bench"
)

const benchTimeout = 10 * time.Second

type benchFlags struct {
	options         bench.Options
	override        bench.Scenario
	dialect         int
	force           bool
	useContainerAPI bool
}

func newBenchCommand() *cobra.Command {
	var benchmark benchFlags
	var scenarioHelp strings.Builder
	for _, scenario := range bench.Scenarios {
		fmt.Fprintf(&scenarioHelp, "\n  %-14s%s", scenario.Name, scenario.Description)
	}
	cmd := &cobra.Command{
		Use:   "bench HOST:PORT [SCENARIO...]",
		Short: "Load a manager's Corona port and measure it",
		Long: `Load the Corona port of any Corona cluster manager with simulated nodes and sessions.

Use a manager that has no real workload: the nodes run nothing, and stay listed until they expire.
The measurements assume one MAP slot per CPU, which is the default.

Without a SCENARIO argument, all of these run:
` + scenarioHelp.String(),
		Example: `  corona bench 127.0.0.1:8888
  corona bench 127.0.0.1:8888 big-jobs --nodes 20000 --duration 30s --json
  corona bench --container-api 127.0.0.1:8889 small-jobs`,
		Args: cobra.MinimumNArgs(1),
	}
	printer, flags := output.BindPrinter(cmd), cmd.Flags()
	flags.DurationVar(&benchmark.options.Warmup, "warmup", 2*time.Second, "load the manager for this long before measuring")
	flags.DurationVar(&benchmark.options.Duration, "duration", 5*time.Second, "measure for this long")
	flags.IntVar(&benchmark.dialect, "dialect", 2013, "use the protocol of this `year`: 2011 or 2013")
	flags.BoolVar(&benchmark.useContainerAPI, "container-api", false,
		"load the HTTP port instead, with simulated agents; requires an admin's token, from $CORONA_TOKEN or the data directory")
	flags.BoolVar(&benchmark.force, "force", false, "run even if the manager has sessions, or its session count is unavailable")
	flags.IntVar(&benchmark.override.NodeCount, "nodes", 0, "override the scenario's node count")
	flags.IntVar(&benchmark.override.SessionCount, "sessions", 0, "override the scenario's session count")
	flags.IntVar(&benchmark.override.RequestWindow, "window", 0, "override the scenario's count of open requests per session")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := cli.NewSignalContext(cmd.Context())
		defer stop()
		scenarios, err := benchmark.selectScenarios(args[1:])
		if err != nil {
			return err
		}
		if err := benchmark.configureTarget(ctx, args[0]); err != nil {
			return err
		}
		var results []bench.Result
		for _, scenario := range scenarios {
			cmd.PrintErrf("%s: %s\n", scenario.Name, scenario.Description)
			result, err := bench.RunScenario(ctx, scenario, benchmark.options)
			if err != nil {
				return fmt.Errorf("%s: %w", scenario.Name, err)
			}
			results = append(results, result)
		}
		return printer.PrintList(results, []string{"SCENARIO", "GRANTS/S", "P50_MS", "P99_MS", "LOCAL%", "BUSY%", "HEARTBEATS/S"}, formatBenchRow)
	}
	return cmd
}

func (f *benchFlags) selectScenarios(names []string) (selectedScenarios []bench.Scenario, err error) {
	var knownNames []string
	for _, scenario := range bench.Scenarios {
		knownNames = append(knownNames, scenario.Name)
	}
	if len(names) == 0 {
		names = knownNames
	}
	for _, name := range names {
		i := slices.Index(knownNames, name)
		if i < 0 {
			return nil, fmt.Errorf("unknown scenario %q; choose from %s", name, strings.Join(knownNames, ", "))
		}
		scenario := bench.Scenarios[i]
		if f.useContainerAPI && scenario.Mode == bench.ModeHeartbeats && len(names) > 1 {
			continue
		}
		scenario.NodeCount = cmp.Or(f.override.NodeCount, scenario.NodeCount)
		scenario.SessionCount = cmp.Or(f.override.SessionCount, scenario.SessionCount)
		scenario.RequestWindow = cmp.Or(f.override.RequestWindow, scenario.RequestWindow)
		selectedScenarios = append(selectedScenarios, scenario)
	}
	return selectedScenarios, nil
}

// configureTarget sets the manager's addresses and dialect. Without --force, it returns an error if the manager could grant
// the simulated nodes to a real workload.
func (f *benchFlags) configureTarget(ctx context.Context, addrs string) error {
	f.options.Addrs, f.options.RetryTimeout = strings.Split(addrs, ","), benchTimeout
	if f.dialect == 2011 {
		f.options.Dialect = client.Dialect2011
	} else if f.dialect != 2013 {
		return fmt.Errorf("--dialect is %d; use 2011 or 2013", f.dialect)
	}
	if f.useContainerAPI {
		var err error
		if f.options.API, err = client.Connect(client.Options{Addrs: f.options.Addrs, RetryTimeout: benchTimeout}); err != nil {
			return err
		}
	}
	if f.force {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, benchTimeout)
	defer cancel()
	if f.useContainerAPI {
		return f.requireNoAgents(ctx, addrs)
	}
	count, err := f.options.CountSessions(ctx)
	if err != nil {
		return fmt.Errorf("cannot query the session count of %s (--force skips this check): %w", addrs, err)
	}
	if count > 0 {
		return fmt.Errorf("%s runs %d sessions, which would be given nodes that run nothing; use an idle manager, or --force", addrs, count)
	}
	return nil
}

func (f *benchFlags) requireNoAgents(ctx context.Context, addrs string) error {
	agents, err := f.options.API.Containers().ListNodes(ctx)
	if err == nil && len(agents) > 0 {
		return fmt.Errorf("%s has %d agents, whose workload would be granted nodes that run nothing; use a manager with none, or --force", addrs, len(agents))
	}
	return err
}

func formatBenchRow(result bench.Result) []string {
	formatMetric := func(value float64, decimals int) string {
		if value == 0 {
			return ""
		}
		return strconv.FormatFloat(value, 'f', decimals, 64)
	}
	return []string{
		result.Scenario, formatMetric(result.GrantsPerSecond, 0), formatMetric(result.MedianMillis, 2), formatMetric(result.P99Millis, 2),
		formatMetric(result.LocalPercent, 1), formatMetric(result.BusyPercent, 1), formatMetric(result.HeartbeatsPerSecond, 0),
	}
}
