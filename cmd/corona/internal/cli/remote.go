// Package cli provides the connection flags, usage errors, exit codes and paging that corona's commands share.
package cli

import (
	"github.com/spf13/cobra"

	"corona/client"
	"corona/internal/auth"
)

// RemoteFlags specify the cluster that a command calls, and its credentials.
type RemoteFlags struct {
	client.Options
	TokenFile string
}

// BindRemoteFlags adds --addr, --token, --token-file and --data-dir to cmd and its subcommands.
func BindRemoteFlags(cmd *cobra.Command) *RemoteFlags {
	remote, flags := &RemoteFlags{}, cmd.PersistentFlags()
	flags.StringSliceVar(&remote.Addrs, "addr", nil, "the managers' HTTP ports, as `HOST:PORT,...` (default $"+client.AddrEnv+", or the local manager)")
	flags.StringVar(&remote.Token, "token", "", "the `TOKEN` to call with, which other users can see in ps (default $"+client.TokenEnv+", or the local manager's)")
	flags.StringVar(&remote.TokenFile, "token-file", "", "read the token from `FILE`")
	flags.StringVar(&remote.DataDir, "data-dir", "", "find the local manager and its token through the data directory `DIR`")
	cmd.MarkFlagsMutuallyExclusive("token", "token-file")
	return remote
}

// WithConnection returns a cobra handler that connects, calls run and closes the connection.
func (r *RemoteFlags) WithConnection(run func(cmd *cobra.Command, conn *client.Conn, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		conn, err := r.Connect()
		if err != nil {
			return err
		}
		defer conn.Close()
		return run(cmd, conn, args)
	}
}

// Connect reads the token file, if any, and returns a connection that the caller must close.
func (r *RemoteFlags) Connect() (*client.Conn, error) {
	if r.TokenFile != "" {
		var err error
		if r.Token, err = auth.ReadToken(r.TokenFile); err != nil {
			return nil, err
		}
	}
	return client.Connect(r.Options)
}

// CollectPages calls readPage until it has limit items, or all if limit is 0. It also returns the server's total count.
func CollectPages[T any](limit int, readPage func(offset, limit int) (page []T, totalCount int, err error)) ([]T, int, error) {
	items := []T{}
	for {
		page, totalCount, err := readPage(len(items), max(limit-len(items), 0))
		if err != nil {
			return nil, 0, err
		}
		items = append(items, page...)
		if len(page) == 0 || len(items) >= totalCount || len(items) == limit {
			return items, totalCount, nil
		}
	}
}
