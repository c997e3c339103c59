package main

import (
	"io"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/cmd/corona/internal/cli"
	"corona/internal/auth"
)

func newSecretCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "secret", Short: "Generate the secret that the managers of a group share"}
	cmd.AddCommand(&cobra.Command{
		Use:   "new FILE",
		Short: "Write a new cluster's secret to a file",
		Long: `Write a new cluster's secret to a file. It grants full access to the cluster.

A single server that grows into a group keeps its existing secret: the file "secret" in its data directory.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := auth.NewSecret().WriteNewFile(args[0]); err != nil {
				return err
			}
			cmd.PrintErrf("Wrote %s. Copy it to each manager, and pass it as --secret-file.\n", args[0])
			return nil
		},
	})
	return cmd
}

func newCACommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ca",
		Short:   "Print the CA certificate with which other programs can verify the HTTP port",
		Long:    "Print the certificate of the cluster's CA, in PEM, after checking the manager against the pin in your token.",
		Example: "  corona ca > ca.pem\n  curl --cacert ca.pem https://manager:8889/ping",
		Args:    cobra.NoArgs,
	}
	cmd.RunE = cli.BindRemoteFlags(cmd).WithConnection(func(cmd *cobra.Command, conn *client.Conn, _ []string) error {
		response, err := conn.Do(cmd.Context(), client.Request{Path: "/" + client.CAFile})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		_, err = io.Copy(cmd.OutOrStdout(), response.Body)
		return err
	})
	return cmd
}
