package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/cmd/corona/internal/output"
	"corona/gen-go/tokens"
	"corona/internal/auth"
	"corona/internal/idlconv"
)

func newTokenCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "token", Short: "Create, list and revoke the access tokens of users and machines"}
	api := bindAPIClient(cmd)
	var role string
	create := api.addSubcommand(cmd, "create NAME", "Create a token, which is printed only once", cobra.ExactArgs(1),
		func(args []string) error { return api.createToken(args[0], role) })
	create.Long = create.Short + ". NAME is the user that it authenticates or, for agents, a label."
	create.Example = `  corona token create ada
  corona token create --role agent rack1   # also prints the command that joins a machine`
	create.Flags().StringVar(&role, "role", auth.RoleUser.String(), "`ROLE` of the token: user, agent or admin")
	api.addSubcommand(cmd, "list", "List the tokens", cobra.NoArgs, api.listTokens)
	api.addSubcommand(cmd, "revoke ID...", "Revoke tokens; jobs that they started continue", cobra.MinimumNArgs(1), api.revokeTokens)
	return cmd
}

func (api *apiClient) createToken(name, role string) error {
	issued, err := api.conn.Tokens().CreateToken(api.cmd.Context(), name, role)
	if err != nil {
		return err
	}
	if api.printer.JSON {
		return api.printer.PrintJSON(struct {
			tokenRow
			Token     string   `json:"token"`
			Addresses []string `json:"addresses"`
		}{toTokenRow(issued.Info), issued.Token, append([]string{}, issued.Addresses...)})
	}
	fmt.Fprintln(api.cmd.OutOrStdout(), issued.Token)
	fmt.Fprint(api.cmd.ErrOrStderr(), "\n", output.EscapeLines(formatTokenInstructions(issued)))
	return nil
}

func formatTokenInstructions(issued *tokens.IssuedToken) string {
	if issued.Info.Role == auth.RoleAgent.String() {
		return formatJoinInstructions(issued.Token, issued.Addresses)
	}
	return fmt.Sprintf("To call the cluster as %s:\n  export %s=%s %s=%s\n%s",
		issued.Info.Name, client.AddrEnv, strings.Join(issued.Addresses, ","), client.TokenEnv, issued.Token, formatLoopbackHint(issued.Addresses))
}

func formatJoinInstructions(token string, addrs []string) string {
	return fmt.Sprintf("To join a machine, run on it:\n  %s=%s corona agent --addr %s\n%s",
		client.TokenEnv, token, strings.Join(addrs, ","), formatLoopbackHint(addrs))
}

func formatLoopbackHint(addrs []string) string {
	if !isLoopback(addrs) {
		return ""
	}
	return "The manager listens only on loopback. For other machines, restart it with -D server.http_address=:8889 and give them its name.\n"
}

func isLoopback(addrs []string) bool {
	return len(addrs) > 0 && (strings.HasPrefix(addrs[0], "127.") || strings.HasPrefix(addrs[0], "[::1]"))
}

type tokenRow struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Role      string `json:"role"`
	CreatedBy string `json:"created_by"`
	CreatedAt int64  `json:"created_at"`
}

func toTokenRow(info *tokens.TokenInfo) tokenRow {
	return tokenRow{info.ID, info.Name, info.Role, info.CreatedBy, info.CreatedAt}
}

func (api *apiClient) listTokens([]string) error {
	infos, err := api.conn.Tokens().ListTokens(api.cmd.Context())
	if err != nil {
		return err
	}
	return api.printer.PrintList(idlconv.MapSlice(infos, toTokenRow), []string{"ID", "NAME", "ROLE", "BY", "CREATED"}, func(row tokenRow) []string {
		return []string{row.ID, row.Name, row.Role, row.CreatedBy, output.FormatTime(row.CreatedAt)}
	})
}

func (api *apiClient) revokeTokens(ids []string) error {
	for _, id := range ids {
		if err := api.conn.Tokens().RevokeToken(api.cmd.Context(), id); err != nil {
			return err
		}
	}
	return nil
}
