package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"corona/clustermanager/query"
	"corona/clustermanager/scheduler"
	"corona/cmd/corona/internal/output"
	"corona/internal/plural"
	"corona/sessions"
	"corona/web"
)

func newSessionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "session",
		Short: "Inspect and kill sessions, and explain their pending requests",
		Long:  "Inspect and kill sessions, and explain their pending requests.\n\nshow and why also accept `last`, or a prefix of a handle.",
	}
	api := bindAPIClient(cmd)
	list, listQuery := api.newListCommand("sessions", "List the running sessions, newest first",
		query.SessionStates, query.SessionSortOrders.ListKeys(), api.printSessions)
	list.Flags().StringSliceVar(&listQuery.Users, "user", nil, "only those of these `USERS`")
	list.Flags().StringSliceVar(&listQuery.Pools, "pool", nil, "only those in these `POOLS` or below them")
	completeHandles := newListCompletion(api, "/sessions", func(s query.Session) (string, string) { return s.Handle, s.Name })
	api.addSubcommand(cmd, "show HANDLE", "Show a session, its grants and its revocations", cobra.ExactArgs(1), api.showSession)
	api.addSubcommand(cmd, "why HANDLE", "Print the pending reasons of a session's requests", cobra.ExactArgs(1), api.explainSession)
	api.addSubcommand(cmd, "kill HANDLE...", "Terminate sessions, and release their grants", cobra.MinimumNArgs(1), api.killSessions)
	for _, subcommand := range cmd.Commands() {
		subcommand.ValidArgsFunction = completeHandles
	}
	cmd.AddCommand(list)
	return cmd
}

func (api *apiClient) printSessions(items []query.Session, _ string) error {
	header := []string{"HANDLE", "USER", "POOL", "STATUS", "GRANTS", "PENDING", "WAITED", "AGE", "NAME"}
	return api.printer.PrintList(items, header, func(s query.Session) []string {
		return []string{s.Handle, output.TruncateCell(s.User), s.Pool, s.Status, fmt.Sprint(s.RunningCount), fmt.Sprint(s.PendingCount),
			output.FormatAge(s.WaitingSince), output.FormatAge(s.StartedAt), output.TruncateCell(s.Name)}
	})
}

// maxDetailRows limits the grant and revocation tables of a `show` command.
const maxDetailRows = 20

// fetchGrants returns up to maxDetailRows grants, or all with --json, and the total count.
func fetchGrants(api *apiClient, ownerPath string) ([]query.Grant, int, error) {
	if api.printer.JSON {
		return api.fetchItems[query.Grant](ownerPath+"/grants", query.Query{})
	}
	return api.fetchItems[query.Grant](ownerPath+"/grants", query.Query{Limit: maxDetailRows})
}

func printGrants(api *apiClient, grants []query.Grant, totalCount int) error {
	err := api.printSection(grants, []string{"SESSION", "GRANT", "TYPE", "NODE", "LOCALITY", "HELD", "SIZE"}, func(g query.Grant) []string {
		return []string{g.Session, fmt.Sprint(g.ID), g.Type, g.Node, g.Locality, output.FormatAge(g.GrantedAt), web.FormatAmount(g.Type, g.Size)}
	})
	if len(grants) < totalCount {
		api.printNotice("%d of %d grants; --json shows all", len(grants), totalCount)
	}
	return err
}

func (api *apiClient) showSession(args []string) error {
	var session struct {
		query.SessionDetail
		Grants []query.Grant `json:"grant_list"`
	}
	err := api.getJSON(web.BuildSessionPath(args[0]), &session.SessionDetail)
	if err != nil {
		return err
	}
	var totalCount int
	if session.Grants, totalCount, err = fetchGrants(api, web.BuildSessionPath(session.Handle)); err != nil {
		return err
	}
	if session.Job != 0 && !api.printer.JSON {
		session.Kind = fmt.Sprint("job ", session.Job)
	}
	fields := []string{
		"Session", session.Handle, "Name", session.Name, "User", session.User, "Pool", session.Pool, "Priority", session.Priority, "Client", session.Kind,
		"Status", session.Status, "Cause", session.EndReason, "Started", output.FormatTime(session.StartedAt), "Ended", output.FormatTime(session.EndedAt),
		"Deadline", output.FormatTime(session.Deadline), "URL", session.URL, "Page", api.conn.BuildPageURL(web.BuildSessionPath(session.Handle)),
	}
	for _, reason := range session.PendingReasons {
		fields = append(fields, "Waiting", describeReason(reason))
	}
	revocations := session.Revocations[:min(len(session.Revocations), maxDetailRows)]
	return cmp.Or(
		api.printer.PrintFields(session, fields...),
		api.printSection(session.Usages, strings.Fields("TYPE GRANTS PENDING ASKED GRANTED REVOKED ON-HOST IN-RACK ELSEWHERE"), func(u query.TypeUsage) []string {
			locality := u.Locality
			return strings.Fields(fmt.Sprintln(u.Type, u.RunningCount, u.PendingCount, u.RequestCount, u.GrantCount, u.RevocationCount, locality.Host, locality.Rack, locality.OffRack))
		}),
		api.printSection(revocations, []string{"REVOKED", "GRANT", "TYPE", "NODE", "CAUSE"}, func(r sessions.Revocation) []string {
			return []string{output.FormatTime(r.RevokedAt), fmt.Sprint(r.Request), r.Type, r.Node, r.String()}
		}),
		printGrants(api, session.Grants, totalCount),
	)
}

func describeReason(r scheduler.PendingReason) string {
	return fmt.Sprintf("%s for %s, each of %s: %s", plural.Format(r.Requests, "request"), r.Type, r.Size, r.Text)
}

func (api *apiClient) explainSession(args []string) error {
	var session query.SessionDetail
	switch err := api.getJSON(web.BuildSessionPath(args[0]), &session); {
	case err != nil:
		return err
	case api.printer.JSON:
		return api.printer.PrintJSON(session.PendingReasons)
	case session.EndedAt != 0:
		api.printMessage("Session %s waits for nothing: it has ended as %s.", session.Handle, session.Status)
	case len(session.PendingReasons) == 0:
		api.printMessage("Session %s waits for nothing: it has no pending request, and holds %s.", session.Handle, plural.Format(session.RunningCount, "grant"))
	}
	for _, reason := range session.PendingReasons {
		api.printMessage("%s", describeReason(reason))
	}
	return nil
}

func (api *apiClient) killSessions(handles []string) error {
	return api.postForEach(handles, "Killed", func(handle string) string { return web.BuildSessionPath(handle) + "/kill" })
}
