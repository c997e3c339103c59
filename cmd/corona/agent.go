package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"corona/client"
	"corona/cmd/corona/internal/cli"
	"corona/conf"
	"corona/internal/agent"
	"corona/internal/datadir"
)

func newAgentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Register this machine with a cluster, and run containers on it",
		Long: `Register this machine with a cluster, and run containers on it.

Containers keep running when the agent exits, and the next agent with the same --work-dir reattaches to them.
As root it runs them as an unprivileged user. Otherwise it runs only admins' containers.`,
		Example: "  CORONA_TOKEN=... corona agent --addr manager:8889 --label ssd",
		Args:    cobra.NoArgs,
	}
	remote, logLevel, options := cli.BindRemoteFlags(cmd), bindLogLevel(cmd, "info"), bindAgentFlags(cmd.Flags())
	cmd.Flags().StringVar(&options.Name, "name", "", "the node's `NAME` (default: its host)")
	cmd.Flags().BoolVar(&options.StopOnExit, "stop-on-exit", false, "stop the containers and leave the cluster on SIGINT or SIGTERM")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := checkTokenIsHidden(remote); err != nil {
			return err
		}
		if options.Log, err = newLogger(*logLevel); err != nil {
			return err
		}
		if options.Conn, err = remote.Connect(); err != nil {
			return err
		}
		defer options.Conn.Close()
		options.Dir = cmp.Or(options.Dir, getDefaultAgentDir())
		ctx, stop := cli.NewSignalContext(cmd.Context())
		defer stop()
		return agent.Run(ctx, *options)
	}
	return cmd
}

func getDefaultAgentDir() string {
	if os.Geteuid() == 0 && os.Getenv(client.DataDirEnv) == "" {
		return "/var/lib/corona-agent"
	}
	return strings.TrimRight(datadir.DefaultDataDir(), "/") + "-agent"
}

func checkTokenIsHidden(remote *cli.RemoteFlags) error {
	if remote.Token != "" {
		return fmt.Errorf("containers could read --token with ps: put the token in %s, or use --token-file", client.TokenEnv)
	}
	if info, err := os.Stat(remote.TokenFile); err == nil && info.Mode()&0o004 != 0 {
		return fmt.Errorf("containers could read the token: run `chmod o-r %s`", remote.TokenFile)
	}
	return nil
}

// bindAgentFlags adds the flags that `agent` and `dev` share. The caller sets Conn, Log and the default of Dir.
func bindAgentFlags(flags *pflag.FlagSet) *agent.Options {
	options := &agent.Options{
		FirstPort: agent.DefaultFirstPort, LastPort: agent.DefaultLastPort,
		LogMB: agent.DefaultLogMB, OutputMB: agent.DefaultOutputMB, CacheMB: agent.DefaultCacheMB,
	}
	flags.StringVar(&options.Dir, "work-dir", "",
		"store working directories, logs and the cache in `DIR` (default: beside the data directory; for root, /var/lib/corona-agent)")
	flags.StringVar(&options.Host, "host", "", "the `NAME` or address at which other machines reach this one (default: its host name)")
	flags.Int64Var(&options.CPUs, "cpus", 0, "offer `N` CPUs (default: all)")
	flags.Var((*megabytesValue)(&options.MemoryMB), "memory", "offer this much memory, such as 16GiB (default: all)")
	flags.StringToInt64Var(&options.Resources, "resource", nil, "offer a named resource as `NAME=COUNT`, such as gpu=2")
	flags.StringSliceVar(&options.GPUs, "gpus", nil, "offer the GPUs with these `IDS` (default: $CUDA_VISIBLE_DEVICES, or all of NVIDIA's)")
	flags.StringSliceVar(&options.Labels, "label", nil, "add a node `LABEL` that requests may require")
	flags.Var(portRangeValue{options}, "ports", "assign containers ports from this range")
	flags.StringVar(&options.TaskUser, "task-user", "", "as root, run containers as `USER` (default: nobody)")
	flags.BoolVar(&options.AnyUser, "any-user", false, "run every user's containers, even if containers can read the agent's token")
	flags.StringVar(&options.Limits, "limits", "auto", "enforce limits by `MODE`: cgroups, watch, or auto for cgroups where they can be created")
	flags.Var((*megabytesValue)(&options.LogMB), "log-size", "size limit of each log; its head and tail are retained")
	flags.Var((*megabytesValue)(&options.OutputMB), "output-size", "total size limit of logs and output files")
	flags.DurationVar(&options.OutputAge, "output-age", agent.DefaultOutputAge, "retention period of logs and output files")
	flags.Var((*megabytesValue)(&options.CacheMB), "cache-size", "size limit of the input file cache")
	return options
}

// megabytesValue is a pflag.Value that parses a size with a unit.
type megabytesValue int64

func (m *megabytesValue) Type() string { return "SIZE" }

func (m *megabytesValue) String() string {
	if *m == 0 {
		return ""
	}
	return conf.FormatMemoryMB(int64(*m))
}

func (m *megabytesValue) Set(text string) error {
	size, err := conf.ParseMemoryMB(text)
	if err == nil && size == 0 {
		err = errors.New("the size must be at least 1MiB")
	}
	*m = megabytesValue(size)
	return err
}

type portRangeValue struct{ *agent.Options }

func (portRangeValue) Type() string     { return "FIRST-LAST" }
func (p portRangeValue) String() string { return fmt.Sprintf("%d-%d", p.FirstPort, p.LastPort) }

func (p portRangeValue) Set(text string) error {
	firstText, lastText, _ := strings.Cut(text, "-")
	first, _ := strconv.ParseUint(firstText, 10, 16)
	last, err := strconv.ParseUint(lastText, 10, 16)
	if err != nil || first == 0 || last < first {
		return errors.New("expected a range of ports within 1-65535, such as 20000-29999")
	}
	p.FirstPort, p.LastPort = int32(first), int32(last)
	return nil
}
