package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"corona/clustermanager/query"
	"corona/clustermanager/scheduler"
	"corona/cmd/corona/internal/output"
	"corona/web"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show a summary of the cluster and its warnings", Args: cobra.NoArgs}
	api := bindAPIClient(cmd)
	check := cmd.Flags().Bool("check", false,
		"also recompute the resource accounting from the grants, and fail on a mismatch; for admins, and it pauses a large cluster")
	cmd.RunE = api.withConnection(func([]string) error {
		var result struct {
			query.Status
			*web.CheckResult
		}
		if err := api.getJSON("/status", &result.Status); err != nil {
			return err
		}
		if *check {
			if err := api.postJSON("/cluster/check", nil, &result.CheckResult); err != nil {
				return err
			}
		}
		if err := printStatus(api, result, &result.Status); err != nil || !*check {
			return err
		}
		if len(result.Problems) > 0 {
			return fmt.Errorf("the accounts disagree:\n  %s\nThis is a bug in corona. Keep the output of `corona backup` for a report; a restart rebuilds the accounts",
				strings.Join(result.Problems, "\n  "))
		}
		api.printMessage("")
		api.printMessage("The accounts of nodes, sessions and pools agree.")
		return nil
	})
	return cmd
}

func printStatus(api *apiClient, jsonValue any, status *query.Status) error {
	var states, members []string
	for _, state := range query.NodeStates {
		if count := status.Nodes.ByState[state]; count > 0 {
			states = append(states, fmt.Sprint(count, " ", state))
		}
	}
	for _, member := range status.Members {
		members = append(members, member.Name+" "+member.Role)
	}
	grants := "none in the last minute"
	if recent := status.LastMinute; recent.GrantsPerSecond > 0 {
		grants = fmt.Sprintf("%s a second; median wait %s, 95%% within %s",
			output.FormatNumber(recent.GrantsPerSecond), web.FormatMillis(recent.WaitP50Ms), web.FormatMillis(recent.WaitP95Ms))
	}
	fields := []string{
		"Manager", fmt.Sprintf("%s, up %s", status.Version, query.FormatDuration(status.Now-status.StartedAt)), "Members", strings.Join(members, ", "),
		"Nodes", cmp.Or(strings.Join(states, ", "), "none; `corona token create --role agent NAME` prints the command that joins one"),
		"Sessions", fmt.Sprintf("%d running, %d with pending requests", status.Sessions.Running, status.Sessions.Waiting),
		"Grants", grants, "Page", api.conn.BuildPageURL("/"),
	}
	if err := api.printer.PrintFields(jsonValue, fields...); err != nil {
		return err
	}
	formatTypeRow := func(stats query.ResourceTypeStats) []string {
		used, capacity := stats.Allocated.CPUs, stats.Capacity.CPUs
		return []string{
			stats.Type, fmt.Sprint(used), fmt.Sprint(capacity), output.FormatPercent(query.ComputeRatio(used, capacity)),
			fmt.Sprint(stats.RunningCount), fmt.Sprint(stats.PendingCount), fmt.Sprint(stats.ReservationCount),
		}
	}
	formatWarningRow := func(warning query.Warning) []string { return []string{warning.Level, warning.Text, warning.Command} }
	formatWaitRow := func(session query.WaitingSession) []string {
		reason := cmp.Or(session.PendingReason, &scheduler.PendingReason{}).Text
		return []string{session.Handle, web.TruncateText(session.Name, 30), fmt.Sprint(session.PendingCount), query.FormatDuration(status.Now - session.WaitingSince), reason}
	}
	return cmp.Or(
		api.printSection(status.Types, []string{"TYPE", "USED", "CAPACITY", "USE", "RUNNING", "PENDING", "RESERVATIONS"}, formatTypeRow),
		api.printSection(status.Warnings, []string{"ATTENTION", "WHAT", "NEXT"}, formatWarningRow),
		api.printSection(status.LongestWaits, []string{"WAITING LONGEST", "NAME", "PENDING", "FOR", "WHY"}, formatWaitRow),
	)
}

func newSafeModeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "safemode on|off",
		Short: "Pause or resume the cluster",
		Long:  "Pause or resume the cluster. In safe mode nothing is granted and nothing expires; running tasks continue, and clients wait.",
		Args:  cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs), ValidArgs: []cobra.Completion{"on", "off"},
	}
	api := bindAPIClient(cmd)
	cmd.RunE = api.withConnection(func(args []string) error {
		mode := web.SafeMode{Enabled: new(args[0] == "on")}
		if err := api.postJSON("/cluster/safemode", mode, nil); err != nil {
			return err
		}
		return api.printer.PrintFields(mode, "Safe mode", args[0])
	})
	return cmd
}

func newUICommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Print a sign-in link to the web UI",
		Long: `Print a sign-in link to the web UI for your token's user. Viewing needs no link within the trusted
networks; killing, draining and reading logs do. The link works once, within ten minutes.`,
		Args: cobra.NoArgs,
	}
	api := bindAPIClient(cmd)
	cmd.RunE = api.withConnection(func([]string) error {
		var link web.SignInLink
		if err := api.postJSON("/signin/links", nil, &link); err != nil {
			return err
		}
		address, usesTLS := buildSignInURL(api.conn.BuildPageURL(link.Path))
		if usesTLS {
			cmd.PrintErrln("The browser will ask about the certificate, unless it trusts ca.pem from the manager's data directory.")
		}
		if api.printer.JSON {
			return api.printer.PrintJSON(map[string]any{"url": address, "expires_at": link.ExpiresAt})
		}
		api.printMessage("%s", address)
		return nil
	})
	return cmd
}

// buildSignInURL changes the scheme to https unless the host is loopback, since a manager accepts cleartext credentials only
// from loopback.
func buildSignInURL(pageURL string) (_ string, usesTLS bool) {
	if parsed, err := url.Parse(pageURL); err == nil {
		host := parsed.Hostname()
		if addr, _ := netip.ParseAddr(host); addr.IsLoopback() || host == "localhost" {
			return pageURL, false
		}
	}
	return "https" + strings.TrimPrefix(pageURL, "http"), true
}
