package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/cmd/corona/internal/cli"
	"corona/cmd/corona/internal/output"
	containerapi "corona/gen-go/api"
	"corona/internal/idlconv"
	"corona/model"
)

func newAppCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "app", Short: "Inspect and kill applications of the container API"}
	api := bindAPIClient(cmd)
	api.addSubcommand(cmd, "list", "List your applications; an admin sees every user's", cobra.NoArgs, api.listApplications)
	api.addSubcommand(cmd, "show ID", "Print an application's report", cobra.ExactArgs(1), api.showApplication)
	api.addSubcommand(cmd, "kill ID...", "Terminate applications and their containers", cobra.MinimumNArgs(1), api.killApplications)
	var follow, allContainers bool
	logs := api.addSubcommand(cmd, "logs ID [CONTAINER]", "Print the logs of the master or of another container", cobra.RangeArgs(1, 2),
		func(args []string) error { return api.printApplicationLogs(args, follow, allContainers) })
	logs.Flags().BoolVarP(&follow, "follow", "f", false, "stream the logs until the application ends")
	logs.Flags().BoolVar(&allContainers, "all", false, "print every container's logs, each under its name")
	return cmd
}

type appRow struct {
	ID          string           `json:"id"`
	Name        string           `json:"name"`
	User        string           `json:"user"`
	Pool        string           `json:"pool"`
	State       string           `json:"state"`
	Attempt     int32            `json:"attempt"`
	Progress    float64          `json:"progress"`
	Diagnostics string           `json:"diagnostics"`
	URL         string           `json:"tracking_url"`
	Master      string           `json:"master_container"`
	SubmittedAt int64            `json:"submitted_at"`
	EndedAt     int64            `json:"ended_at"`
	WaitingFor  string           `json:"waiting_for,omitempty"`
	Used        *model.Resources `json:"used,omitempty"`
}

func toAppRow(report *containerapi.Report) appRow {
	return appRow{
		report.ID, report.Name, report.User, report.Pool, strings.ToLower(report.State.String()), report.Attempt, report.Progress,
		report.Diagnostics, report.TrackingUrl, report.MasterContainer, report.SubmittedAt, report.EndedAt, report.WaitingFor, nil,
	}
}

func (api *apiClient) listApplications([]string) error {
	reports, err := api.conn.Containers().ListApplications(api.cmd.Context())
	if err != nil {
		return err
	}
	header := []string{"ID", "STATE", "PROGRESS", "USER", "POOL", "SUBMITTED", "NAME"}
	return api.printer.PrintList(idlconv.MapSlice(reports, toAppRow), header, func(r appRow) []string {
		return []string{r.ID, r.State, output.FormatPercent(r.Progress), r.User, r.Pool, output.FormatTime(r.SubmittedAt), r.Name}
	})
}

func (api *apiClient) showApplication(args []string) error {
	report, err := api.conn.Containers().GetReport(api.cmd.Context(), args[0])
	if err != nil {
		return client.FormatAPIError(err)
	}
	row := toAppRow(report)
	row.Used = new(idlconv.FromResources(report.Used))
	return api.printer.PrintFields(row, "ID", row.ID, "Name", row.Name, "User", row.User, "Pool", row.Pool, "State", row.State, "Waiting for", row.WaitingFor,
		"Attempt", strconv.Itoa(int(row.Attempt)), "Master", row.Master, "Progress", output.FormatPercent(row.Progress), "Holds", row.Used.String(), "URL", row.URL,
		"Submitted", output.FormatTime(row.SubmittedAt), "Ended", output.FormatTime(row.EndedAt), "Diagnostics", row.Diagnostics)
}

func (api *apiClient) killApplications(ids []string) error {
	for _, id := range ids {
		if err := api.conn.Containers().KillApplication(api.cmd.Context(), id); err != nil {
			return client.FormatAPIError(err)
		}
	}
	return nil
}

func (api *apiClient) printApplicationLogs(args []string, follow, allContainers bool) error {
	report, err := api.conn.Containers().GetReport(api.cmd.Context(), args[0])
	if err != nil {
		return client.FormatAPIError(err)
	}
	containerName, previousContainer := report.MasterContainer, ""
	if len(args) > 1 {
		containerName = args[1]
	} else if allContainers {
		containerName = ""
	}
	var missingBytes int64
	err = api.conn.ReadApplicationLogs(api.cmd.Context(), report.ID, containerName, follow, func(chunk model.OutputChunk) error {
		if containerName == "" && chunk.Container != previousContainer && len(chunk.Data) > 0 {
			fmt.Fprintf(api.cmd.OutOrStdout(), "\n==> %s <==\n", chunk.Container)
			previousContainer = chunk.Container
		}
		if chunk.SkippedBytes > 0 {
			missingBytes += chunk.SkippedBytes
			api.cmd.PrintErrln("corona:", client.DescribeGap(chunk, chunk.Container))
		}
		writer := api.cmd.OutOrStdout()
		if chunk.Stream == model.StreamStderr {
			writer = api.cmd.ErrOrStderr()
		}
		_, err := writer.Write(chunk.Data)
		return err
	})
	return cmp.Or(err, cli.CheckLogsComplete(missingBytes))
}
