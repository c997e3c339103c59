package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/cmd/corona/internal/cli"
	"corona/cmd/corona/internal/output"
	"corona/internal/agent"
	"corona/internal/datadir"
	"corona/internal/demo"
	"corona/internal/server"
)

func newDevCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a manager and an agent on this machine",
		Long: `Run a manager and an agent on this machine. It accepts the flags of serve and of agent.

Ctrl-C stops both and the tasks that run here. Jobs resume at the next start.`,
		Example: `  corona dev
  corona dev --demo                         # with a simulated cluster under load
  corona dev -D server.http_address=:8889   # so that other machines can join`,
		Args: cobra.NoArgs,
	}
	// At the level info, log messages would scroll the startup message off the screen.
	flags, agentOptions := bindServeFlags(cmd, "warn"), bindAgentFlags(cmd.Flags())
	simulate := cmd.Flags().Bool("demo", false, "add simulated nodes and sessions, which are removed on exit")
	cmd.Flags().Lookup("work-dir").Usage = "store working directories, logs and the cache in `DIR` (default: agent/ in the data directory)"
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := cli.NewSignalContext(cmd.Context())
		defer stop()
		options, err := flags.buildOptions()
		if err != nil {
			return err
		}
		if *simulate {
			options.AdjustConfig = demo.AdjustConfig
		}
		managerServer, err := server.Start(ctx, options)
		if err != nil {
			return err
		}
		// The manager stops after the agent, which must first report the exit statuses of its tasks.
		managerCtx, stopManager := context.WithCancel(cmd.Context())
		var manager, simulation sync.WaitGroup
		var managerErr error
		manager.Go(func() {
			managerErr = managerServer.Wait(managerCtx)
			stop()
		})
		if *simulate {
			simulation.Go(func() {
				if err := demo.Run(ctx, managerServer); err != nil {
					options.Log.Error().Err(err).Msg("demo simulation failed")
				}
			})
		}
		agentOptions.Log = options.Log
		err = runDevAgent(ctx, cmd, managerServer, flags.dataDir, *agentOptions)
		stop()
		simulation.Wait()
		stopManager()
		manager.Wait()
		return errors.Join(managerErr, err)
	}
	return cmd
}

func runDevAgent(ctx context.Context, cmd *cobra.Command, manager *server.Server, dataDir string, options agent.Options) error {
	dataDir, err := filepath.Abs(dataDir)
	if err != nil {
		return err
	}
	token, addrs, err := manager.LoadOrCreateJoinToken(ctx)
	if err != nil {
		return err
	}
	if options.Conn, err = client.Connect(client.Options{Addrs: []string{manager.HTTPAddr}, Token: token}); err != nil {
		return err
	}
	defer options.Conn.Close()
	if options.Host == "" && isLoopback(addrs) { // services then also bind to loopback only
		options.Host = "127.0.0.1"
		options.Name, _ = os.Hostname()
	}
	options.Dir, options.StopOnExit = cmp.Or(options.Dir, filepath.Join(dataDir, "agent")), true
	options.Joined = sync.OnceFunc(func() {
		fmt.Fprint(cmd.OutOrStdout(), output.EscapeLines(formatStartupMessage(options.Conn.BuildPageURL("/"), dataDir)+formatJoinInstructions(token, addrs)))
	})
	return agent.Run(ctx, options)
}

func formatStartupMessage(pageURL, dataDir string) string {
	exportCommand := ""
	if defaultDataDir, _ := filepath.Abs(datadir.DefaultDataDir()); dataDir != defaultDataDir {
		exportCommand = fmt.Sprintf("  export %s=%s\n", client.DataDirEnv, output.FormatCommandLine([]string{dataDir}))
	}
	return fmt.Sprintf(`Corona is running, with its pages at %s

In another terminal, try:
%s  corona run -- hostname
  corona run --array 1-100 -- sh -c 'echo task $CORONA_TASK_INDEX'
  corona job list
  corona status
  corona ui       # a link to the pages, signed in

`, pageURL, exportCommand)
}
