package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/clustermanager"
	"corona/clustermanager/store"
	"corona/cmd/corona/internal/cli"
	"corona/internal/auth"
	"corona/internal/datadir"
)

func newBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the state of a running cluster to a file",
		Long: `Save the state of a running cluster to a file. An existing file is replaced only after the new backup is complete.

The file contains the cluster's secret, so only its owner has read permission. Do not widen the permissions.`,
		Args: cobra.ExactArgs(1),
	}
	cmd.RunE = cli.BindRemoteFlags(cmd).WithConnection(func(cmd *cobra.Command, conn *client.Conn, args []string) error {
		return conn.DownloadBackup(cmd.Context(), func(backup io.Reader) error { return store.SaveBackup(backup, args[0]) })
	})
	return cmd
}

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Restore a backup into an empty data directory",
		Args:  cobra.ExactArgs(1),
	}
	dir := cmd.Flags().String("data-dir", datadir.DefaultDataDir(), "the empty `directory` to restore into; also $CORONA_DATA_DIR")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		backup, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer backup.Close()
		if err := clustermanager.RestoreBackup(backup, *dir); err != nil {
			return fmt.Errorf("cannot restore %s: %w", args[0], err)
		}
		cmd.PrintErrf("Restored. Start a manager with --data-dir %s. For a group, start the other members on empty data directories, each with a copy of %s.\n",
			*dir, filepath.Join(*dir, auth.SecretFile))
		return nil
	}
	return cmd
}
