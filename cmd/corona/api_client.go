package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/clustermanager/query"
	"corona/cmd/corona/internal/cli"
	"corona/cmd/corona/internal/output"
	"corona/web"
)

// apiClient holds the connection and printer of a command that calls the manager.
type apiClient struct {
	remote  *cli.RemoteFlags
	printer *output.Printer
	cmd     *cobra.Command // the executing subcommand
	conn    *client.Conn
}

func bindAPIClient(cmd *cobra.Command) *apiClient {
	return &apiClient{remote: cli.BindRemoteFlags(cmd), printer: output.BindPrinter(cmd)}
}

func (api *apiClient) withConnection(run func(args []string) error) func(*cobra.Command, []string) error {
	return api.remote.WithConnection(func(cmd *cobra.Command, conn *client.Conn, args []string) error {
		api.cmd, api.conn = cmd, conn
		return run(args)
	})
}

// addSubcommand adds a subcommand to parent that connects and calls run.
func (api *apiClient) addSubcommand(parent *cobra.Command, use, short string, args cobra.PositionalArgs, run func(args []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: args, RunE: api.withConnection(run)}
	parent.AddCommand(cmd)
	return cmd
}

func (api *apiClient) getJSON(path string, result any) error {
	return api.conn.GetJSON(api.cmd.Context(), web.APIRoot+path, result)
}

func (api *apiClient) postJSON(path string, body, result any) error {
	return api.conn.PostJSON(api.cmd.Context(), web.APIRoot+path, body, result)
}

// printMessage prints a human-readable line to stdout, unless --json is set.
func (api *apiClient) printMessage(format string, args ...any) {
	if !api.printer.JSON {
		fmt.Fprintln(api.cmd.OutOrStdout(), output.EscapeLine(fmt.Sprintf(format, args...)))
	}
}

// printNotice prints a line to stderr, even if --json is set.
func (api *apiClient) printNotice(format string, args ...any) {
	api.cmd.PrintErrln(output.EscapeLine(fmt.Sprintf(format, args...)))
}

// fetchItems returns up to listQuery.Limit items, or all if it is 0, and the total count.
func (api *apiClient) fetchItems[T any](path string, listQuery query.Query) (items []T, totalCount int, err error) {
	if listQuery.Limit < 0 {
		return nil, 0, fmt.Errorf("--limit is %d; give a count, or 0 for all", listQuery.Limit)
	}
	return cli.CollectPages(listQuery.Limit, func(offset, limit int) ([]T, int, error) {
		listQuery.Offset, listQuery.Limit = offset, cmp.Or(limit, query.MaxLimit)
		var page query.Page[T]
		err := api.getJSON(path+"?"+web.EncodeQuery(listQuery).Encode(), &page)
		return page.Items, page.Total, err
	})
}

// newListCommand returns a `list` subcommand with the common filter flags. The caller may bind more flags to the Query.
func (api *apiClient) newListCommand[T any](noun, short string, states, sortKeys []string,
	printItems func(items []T, resourceType string) error,
) (*cobra.Command, *query.Query) {
	listQuery := new(query.Query)
	cmd := &cobra.Command{Use: "list", Short: short, Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions}
	addEnumFlag := func(value *string, name, usage string, choices []string) {
		cmd.Flags().StringVar(value, name, "", usage+": "+strings.Join(choices, ", "))
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
	}
	addEnumFlag(&listQuery.State, "state", "only those in this `STATE`", states)
	if sortKeys != nil {
		addEnumFlag(&listQuery.Sort, "sort", "order by `KEY`, or by -KEY in reverse", sortKeys)
	}
	cmd.Flags().StringVar(&listQuery.Search, "search", "", "only those whose names contain all these `WORDS`")
	cmd.Flags().StringVar(&listQuery.Type, "type", "", "only those with this resource `TYPE`")
	limit := api.printer.BindLimit(cmd, 1000)
	cmd.RunE = api.withConnection(func([]string) error {
		listQuery.Limit = limit()
		items, totalCount, err := api.fetchItems[T]("/"+noun, *listQuery)
		if err != nil {
			return err
		}
		defer output.PrintTruncationNotice(cmd, len(items), totalCount, noun)
		return printItems(items, strings.ToUpper(listQuery.Type))
	})
	return cmd, listQuery
}

// newListCompletion returns a shell completion for the items at path whose names start with the typed prefix.
func newListCompletion[T any](api *apiClient, path string, describe func(T) (name, description string)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (choices []cobra.Completion, _ cobra.ShellCompDirective) {
		api.remote.RetryTimeout = time.Second
		_ = api.withConnection(func([]string) error {
			items, _, err := api.fetchItems[T](path, query.Query{Search: prefix, Limit: 500})
			for _, item := range items {
				if name, description := describe(item); strings.HasPrefix(name, prefix) && name == output.EscapeLine(name) {
					choices = append(choices, cobra.CompletionWithDesc(name, output.EscapeLine(output.TruncateCell(description))))
				}
			}
			return err
		})(cmd, nil)
		return choices, cobra.ShellCompDirectiveNoFileComp
	}
}

// printSection prints an additional table after a blank line, unless items is empty or --json is set.
func (api *apiClient) printSection[T any](items []T, header []string, row func(T) []string) error {
	if len(items) == 0 || api.printer.JSON {
		return nil
	}
	api.printMessage("")
	return api.printer.PrintList(items, header, row)
}

// postForEach posts a command for each name, and continues after errors. With --json it prints the names that succeeded.
func (api *apiClient) postForEach(names []string, verb string, buildPath func(name string) string) (err error) {
	succeededNames := []string{}
	for _, name := range names {
		if postErr := api.postJSON(buildPath(name), nil, nil); postErr != nil {
			err = errors.Join(err, postErr)
		} else {
			succeededNames = append(succeededNames, name)
			api.printMessage("%s %s", verb, name)
		}
	}
	if api.printer.JSON {
		return errors.Join(err, api.printer.PrintJSON(succeededNames))
	}
	return err
}
