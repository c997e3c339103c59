package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"corona/clustermanager/query"
	"corona/cmd/corona/internal/output"
	"corona/model"
	"corona/web"
)

func newNodeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "node", Short: "Inspect, drain and restart nodes"}
	api := bindAPIClient(cmd)
	list, listQuery := api.newListCommand("nodes", "List the nodes, including lost ones and absent drained ones",
		append(slices.Clone(query.NodeStates), query.NodeSchedulable), query.NewNodeSortOrders("").ListKeys(), api.printNodes)
	list.Flags().StringVar(&listQuery.Rack, "rack", "", "only those in this `RACK`")
	completeNames := newListCompletion(api, "/nodes", func(n query.Node) (string, string) { return n.Name, n.State })
	addAction := func(action, verb, short string) *cobra.Command {
		actionCommand := api.addSubcommand(cmd, action+" NAME...", short, cobra.MinimumNArgs(1), func(names []string) error {
			err := api.postForEach(names, verb, func(name string) string { return web.BuildNodePath(name) + "/" + action })
			if action == "drain" || action == "remove" {
				warnAboutAbsentDrains(api, names)
			}
			return err
		})
		actionCommand.ValidArgsFunction = completeNames
		return actionCommand
	}
	cmd.AddCommand(list)
	api.addSubcommand(cmd, "show NAME", "Show a node and its grants", cobra.ExactArgs(1), api.showNode).ValidArgsFunction = completeNames
	addAction("drain", "Draining", "Stop new grants on nodes, even absent ones, until undrain; existing grants remain")
	addAction("undrain", "Undrained", "Allow new grants on drained nodes")
	addAction("remove", "Removed", "Stop listing lost nodes")
	addAction("unblacklist", "Cleared", "Remove nodes from the blacklist, and clear their fault reports")
	bindRollingRestart(api, addAction("restart", "Restarting", "Restart task trackers, which revokes their grants"))
	api.addSubcommand(cmd, "missing", "List the hosts on the include list that run no node", cobra.NoArgs, func([]string) error {
		hosts, _, err := api.fetchItems[string]("/missing-hosts", query.Query{})
		if err != nil {
			return err
		}
		return api.printer.PrintList(hosts, []string{"HOST"}, func(host string) []string { return []string{host} })
	})
	api.addSubcommand(cmd, "refresh", "Reload the manager's host lists", cobra.NoArgs, func([]string) error {
		return api.postAndPrintNodeCounts("/cluster/refresh-nodes", nil, "The host lists were reloaded")
	})
	return cmd
}

// warnAboutAbsentDrains prints a notice for each drained node in names that is not registered, to expose typos.
func warnAboutAbsentDrains(api *apiClient, names []string) {
	for _, name := range names {
		var node query.Node
		if api.getJSON(web.BuildNodePath(name), &node) == nil && node.Draining && !node.IsLive() {
			api.printNotice("node %q is %s: its drain applies when it joins, and lasts until `corona node undrain`", name, node.State)
		}
	}
}

func bindRollingRestart(api *apiClient, cmd *cobra.Command) {
	var request web.RollingRestart
	restartAll := cmd.Flags().Bool("all", false, "restart every task tracker, a batch in each nodes.restart_interval")
	cmd.Flags().IntVar(&request.BatchSize, "batch", 1, "with --all, restart `N` at a time")
	cmd.Flags().BoolVar(&request.Force, "force", false, "with --all, begin a new rolling restart, including nodes that are already due")
	cmd.Use, cmd.Args = "restart NAME... | --all", func(cmd *cobra.Command, args []string) error {
		if *restartAll == (len(args) > 0) || !*restartAll && (cmd.Flags().Changed("batch") || request.Force) {
			return errors.New("either name the nodes, or give --all; --batch and --force require --all")
		}
		return nil
	}
	restartNamedNodes := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*restartAll {
			return restartNamedNodes(cmd, args)
		}
		return api.withConnection(func([]string) error {
			return api.postAndPrintNodeCounts("/cluster/restart-nodes", request, "The rolling restart has begun")
		})(cmd, args)
	}
}

// postAndPrintNodeCounts posts a cluster-wide node command, then prints message and the resulting node counts.
func (api *apiClient) postAndPrintNodeCounts(path string, body any, message string) error {
	var status query.Status
	if err := api.postJSON(path, body, nil); err != nil {
		return err
	}
	if err := api.getJSON("/status", &status); err != nil {
		return err
	}
	if api.printer.JSON {
		return api.printer.PrintJSON(status.Nodes)
	}
	counts := status.Nodes
	api.printMessage("%s. Nodes: %d live, %d excluded, %d missing, %d to restart.",
		message, counts.Total, counts.ByState[query.NodeExcluded], counts.Missing, counts.Restarting)
	return nil
}

func (api *apiClient) printNodes(nodes []query.Node, resourceType string) error {
	return api.printer.PrintList(nodes, []string{"NAME", "RACK", "STATE", "USE", "GRANTS", "HEARD", "SLOTS", "NOTE"}, func(n query.Node) []string {
		return []string{n.Name, n.Rack, n.State, output.FormatPercent(n.GetUtilization(resourceType)), fmt.Sprint(n.GrantCount),
			output.FormatAge(n.LastHeartbeatAt), formatSlots(&n), strings.Join(listNodeNotes(&n), "; ")}
	})
}

func formatSlots(node *query.Node) string {
	var parts []string
	for _, offer := range node.Offers {
		parts = append(parts, fmt.Sprintf("%s=%d/%d", offer.Type, offer.UsedSlots, offer.Slots))
	}
	return strings.Join(parts, ",")
}

func listNodeNotes(node *query.Node) (notes []string) {
	if node.Problem != "" {
		notes = append(notes, "unhealthy: "+node.Problem)
	}
	if node.LostAt != 0 {
		notes = append(notes, "expired "+output.FormatAge(node.LostAt)+" ago")
	}
	if node.Draining && node.State != query.NodeDraining {
		notes = append(notes, "drained")
	}
	for _, offer := range node.Offers {
		if offer.BlacklistReason != "" {
			notes = append(notes, "blacklisted for "+offer.Type+": "+offer.BlacklistReason)
		}
	}
	if node.RestartState != "" {
		notes = append(notes, "restart "+node.RestartState)
	}
	if node.ConflictingAddress != "" {
		notes = append(notes, "its name was also used from "+node.ConflictingAddress)
	}
	return notes
}

// showAbsentNode prints a lost or absent node and returns an error, since scripts interpret exit code 0 as "registered".
func showAbsentNode(api *apiClient, node *query.NodeDetail) error {
	fields := []string{"Node", node.Name, "Kind", node.Kind, "Host", node.Host, "Rack", node.Rack, "State", node.State}
	if node.LastHeartbeatAt != 0 {
		fields = append(fields, "Last heartbeat", output.FormatAge(node.LastHeartbeatAt)+" ago")
	}
	fields = output.AppendFields(fields, "Note", listNodeNotes(&node.Node))
	return cmp.Or(api.printer.PrintFields(node, fields...), fmt.Errorf("node %.100q is %s, and not registered", node.Name, node.State))
}

func (api *apiClient) showNode(args []string) error {
	path := web.BuildNodePath(args[0])
	var node struct {
		query.NodeDetail
		List []query.Grant `json:"grant_list"`
	}
	err := api.getJSON(path, &node.NodeDetail)
	if err != nil {
		return err
	}
	if !node.IsLive() {
		return showAbsentNode(api, &node.NodeDetail)
	}
	var totalCount int
	if node.List, totalCount, err = fetchGrants(api, path); err != nil {
		return err
	}
	fields := []string{
		"Node", node.Name, "Kind", node.Kind, "Host", node.Host, "Rack", node.Rack, "State", node.State, "Labels", strings.Join(node.Labels, ", "),
		"Machine", web.FormatAmount(model.TypeContainer, node.Capacity), "Slots", formatSlots(&node.Node),
		"Memory booked", query.FormatBytes(node.Allocated.MemoryMB << 20), "Reports free", node.FormatFreeResources(), "Limits", node.LimitEnforcement,
		"Joined", output.FormatTime(node.JoinedAt), "Last heartbeat", output.FormatAge(node.LastHeartbeatAt) + " ago", "Page", api.conn.BuildPageURL(path),
	}
	if reserved := node.Reservation; reserved != nil {
		fields = append(fields, "Reserved", web.FormatAmount(reserved.Type, reserved.Amount)+" for session "+reserved.Session)
	}
	fields = output.AppendFields(fields, "Note", listNodeNotes(&node.Node))
	return cmp.Or(api.printer.PrintFields(node, fields...), printGrants(api, node.List, totalCount))
}
