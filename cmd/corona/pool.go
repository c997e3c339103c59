package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"corona/clustermanager/query"
	"corona/cmd/corona/internal/output"
)

func newPoolCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pool", Short: "Inspect pools"}
	api := bindAPIClient(cmd)
	list, listQuery := api.newListCommand("pools", "List the pools, with their usage against minimum, share and maximum", query.PoolStates, nil, api.printPools)
	list.Flags().StringSliceVar(&listQuery.Pools, "pool", nil, "only these `POOLS` and those below them")
	cmd.AddCommand(list)
	return cmd
}

// printPools prints a row for each resource type in which a pool has sessions or quotas, and at least one row per pool.
func (api *apiClient) printPools(pools []query.Pool, resourceType string) error {
	if api.printer.JSON {
		return api.printer.PrintJSON(pools)
	}
	rows := [][]string{strings.Fields("POOL TYPE USED SHARE MIN MAX PENDING SESSIONS MODE WEIGHT STARVING")}
	for _, pool := range pools {
		usages := slices.DeleteFunc(pool.Usages, func(u query.PoolUsage) bool { return u.IsIdle() || u.Type != cmp.Or(resourceType, u.Type) })
		if len(usages) == 0 {
			usages = []query.PoolUsage{{Type: resourceType}}
		}
		for _, usage := range usages {
			maximum := ""
			if usage.Maximum != nil {
				maximum = output.FormatNumber(*usage.Maximum)
			}
			rows = append(rows, []string{
				pool.Path, usage.Type, output.FormatNumber(usage.Used), output.FormatNumber(usage.Share), output.FormatNumber(usage.Minimum), maximum,
				fmt.Sprint(usage.PendingCount), fmt.Sprint(usage.SessionCount), string(pool.Mode), fmt.Sprint(pool.Weight), usage.FormatStarvation(),
			})
		}
	}
	return output.PrintTable(api.cmd.OutOrStdout(), rows)
}
