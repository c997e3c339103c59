package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"corona/clustermanager/membership"
	"corona/cmd/corona/internal/cli"
	"corona/conf/loader"
	"corona/internal/datadir"
	"corona/internal/server"
)

func newServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a cluster manager",
		Long: `Run a cluster manager. It needs no configuration, and listens on loopback by default.

It reloads its pools when their files change and on SIGHUP, and stops cleanly on SIGINT or SIGTERM.`,
		Example: `  corona serve
  corona serve --config corona.toml --data-dir /var/lib/corona
  corona serve --hadoop-conf /etc/hadoop/conf -D cm.server.address=0.0.0.0:8888
  corona serve --name a --peers a=10.0.0.1:8890,b=10.0.0.2:8890,c=10.0.0.3:8890 --secret-file secret`,
		Args: cobra.NoArgs,
	}
	flags, member := bindServeFlags(cmd, "info"), bindMemberFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := cli.NewSignalContext(cmd.Context())
		defer stop()
		options, err := flags.buildOptions()
		if err != nil {
			return err
		}
		if err := member.applyToOptions(&options); err != nil {
			return err
		}
		managerServer, err := server.Start(ctx, options)
		if err != nil {
			return err
		}
		return managerServer.Wait(ctx)
	}
	return cmd
}

// memberFlags configure a manager as a member of a Raft group.
type memberFlags struct{ name, peers, listenAddress, secretFile string }

func bindMemberFlags(cmd *cobra.Command) *memberFlags {
	f, flags := new(memberFlags), cmd.Flags()
	flags.StringVar(&f.name, "name", "", "this manager's `name` among --peers")
	flags.StringVar(&f.peers, "peers", "", "run as one of a group, whose member ports are `NAME=HOST:PORT,...`")
	flags.StringVar(&f.listenAddress, "peer-listen", "", "open the member port on this `HOST:PORT`, if not on the one in --peers")
	flags.StringVar(&f.secretFile, "secret-file", "", "read the cluster's secret from this `file` (default: the one in the data directory)")
	return f
}

func (f *memberFlags) applyToOptions(options *server.Options) error {
	peers, err := membership.ParsePeers(f.peers)
	if err != nil {
		return fmt.Errorf("--peers: %w", err)
	}
	if (f.name == "") != (len(peers) == 0) || f.listenAddress != "" && f.name == "" {
		return errors.New("a member of a group needs both --name and --peers")
	}
	options.SecretFile, options.Group = f.secretFile, server.GroupOptions{Name: f.name, Peers: peers, Listen: f.listenAddress}
	return nil
}

// serveFlags are the flags of every command that runs a manager.
type serveFlags struct {
	source   *loader.Source
	dataDir  string
	logLevel *string
}

func bindServeFlags(cmd *cobra.Command, defaultLogLevel string) *serveFlags {
	f := &serveFlags{source: bindSourceFlags(cmd), logLevel: bindLogLevel(cmd, defaultLogLevel)}
	cmd.Flags().StringVar(&f.dataDir, "data-dir", datadir.DefaultDataDir(), "store the cluster's state in this `directory`; also $CORONA_DATA_DIR")
	return f
}

// buildOptions also subscribes to SIGHUP, which would otherwise terminate the process.
func (f *serveFlags) buildOptions() (server.Options, error) {
	log, err := newLogger(*f.logLevel)
	reloadSignals := make(chan os.Signal, 1)
	signal.Notify(reloadSignals, syscall.SIGHUP)
	return server.Options{Source: *f.source, DataDir: f.dataDir, Log: log, ReloadSignals: reloadSignals, Version: getVersion()}, err
}

func bindLogLevel(cmd *cobra.Command, defaultLevel string) *string {
	return cmd.Flags().String("log-level", defaultLevel, "minimum log `level`: debug, info, warn or error")
}

// newLogger returns a logger on stderr: human-readable on a terminal, and otherwise JSON.
func newLogger(levelName string) (zerolog.Logger, error) {
	level, err := zerolog.ParseLevel(levelName)
	if err != nil || level < zerolog.DebugLevel || level > zerolog.ErrorLevel {
		return zerolog.Nop(), fmt.Errorf("--log-level is %q; use debug, info, warn or error", levelName)
	}
	log := zerolog.New(os.Stderr)
	if isatty.IsTerminal(os.Stderr.Fd()) {
		log = zerolog.New(zerolog.ConsoleWriter{Out: os.Stderr, TimeFormat: time.TimeOnly})
	}
	return log.Level(level).With().Timestamp().Logger(), nil
}
