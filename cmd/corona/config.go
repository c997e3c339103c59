package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"corona/cmd/corona/internal/output"
	"corona/conf/loader"
	"corona/model"
)

func newConfigCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "Validate and convert configuration, and preview the effect of a change"}
	cmd.AddCommand(newConfigCheckCommand(), newConfigConvertCommand(), newConfigPlanCommand())
	return cmd
}

// setSourceHandler makes cmd call run with the Source that its flags and its optional path argument specify.
func setSourceHandler(cmd *cobra.Command, run func(loader.Source) (warnings []string, err error)) *cobra.Command {
	flags := bindSourceFlags(cmd)
	cmd.Args = cobra.MaximumNArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		source := *flags
		if len(args) > 0 {
			source = source.WithPath(args[0])
		}
		if source.File == "" && source.HadoopDir == "" && len(source.Defines) == 0 {
			return errors.New("name a TOML file, an XML file of pools, or Hadoop's conf directory")
		}
		if flags.File != "" && flags.File != source.File || flags.HadoopDir != "" && flags.HadoopDir != source.HadoopDir {
			return fmt.Errorf("%s and a flag name the same kind of source; give one of them", args[0])
		}
		warnings, err := run(source)
		output.PrintWarnings(cmd, warnings)
		return err
	}
	return cmd
}

func newConfigCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "check [FILE | DIRECTORY]",
		Short:   "Validate a configuration without starting a manager",
		Example: "  corona config check corona.toml\n  corona config check /etc/hadoop/conf",
	}
	strict := cmd.Flags().Bool("strict", false, "fail on warnings too")
	return setSourceHandler(cmd, func(source loader.Source) ([]string, error) {
		config, err := source.Load()
		if err != nil {
			return nil, err
		}
		if *strict && len(config.Warnings) > 0 {
			return config.Warnings, errors.New("the configuration has warnings")
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "The configuration is valid. Groups and pools: %d.\n", len(config.Policy.Pools))
		return config.Warnings, err
	})
}

func newConfigConvertCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "convert [FILE | DIRECTORY]",
		Short:   "Print a configuration as one TOML file",
		Example: "  corona config convert /etc/hadoop/conf > corona.toml",
	}
	return setSourceHandler(cmd, func(source loader.Source) ([]string, error) {
		toml, warnings, err := source.ConvertToTOML()
		if err != nil {
			return nil, err
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), toml)
		return warnings, err
	})
}

func newConfigPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan [FILE | DIRECTORY]",
		Short: "Show what a new configuration would do to the running cluster",
		Long: `Show what a new configuration would do to the running cluster, and change nothing.

The manager runs its scheduler on a copy of its state, with no task ending and no client acting, until every
starving pool has been able to preempt. Specify all the sources that the manager would load. It requires an admin's token.`,
		Example: "  corona config plan new.toml",
	}
	api := bindAPIClient(cmd)
	return setSourceHandler(cmd, func(source loader.Source) ([]string, error) {
		config, err := source.Load()
		if err != nil {
			return nil, err
		}
		return config.Warnings, api.withConnection(func([]string) error {
			var plan model.PolicyPlan
			if err := api.postJSON("/cluster/plan", config.Policy, &plan); err != nil {
				return err
			}
			return printPlan(api, plan)
		})(cmd, nil)
	})
}

func printPlan(api *apiClient, plan model.PolicyPlan) error {
	if api.printer.JSON {
		return api.printer.PrintJSON(plan)
	}
	if len(plan.Pools) == 0 {
		api.printMessage("No session has requested resources, so no share would change.")
		return nil
	}
	err := cmp.Or(
		api.printer.PrintList(plan.Pools, strings.Fields("POOL TYPE SHARE-BEFORE SHARE-AFTER HELD-BEFORE HELD-AFTER"), func(p model.PoolChange) []string {
			return []string{p.Pool, p.Type, output.FormatNumber(p.ShareBefore), output.FormatNumber(p.ShareAfter),
				output.FormatNumber(p.AllocatedBefore), output.FormatNumber(p.AllocatedAfter)}
		}),
		api.printSection(plan.Preempted, strings.Fields("PREEMPTED USER POOL TYPE GRANTS FOR NAME"), func(preemption model.PlannedPreemption) []string {
			return []string{preemption.Session, output.TruncateCell(preemption.User), preemption.Pool, preemption.Type,
				fmt.Sprint(preemption.GrantCount), strings.Join(preemption.ForPools, ","), output.TruncateCell(preemption.Name)}
		}),
	)
	if len(plan.Preempted) == 0 {
		api.printMessage("")
		api.printMessage("No session would be preempted.")
	}
	return err
}

func bindSourceFlags(cmd *cobra.Command) *loader.Source {
	source := new(loader.Source)
	flags := cmd.Flags()
	flags.StringVar(&source.File, "config", "", "read settings from this TOML `file`")
	flags.StringVar(&source.HadoopDir, "hadoop-conf", "", "read settings from the conf `directory` of a Corona installation")
	flags.StringArrayVarP(&source.Defines, "define", "D", nil, "set a configuration property, as `key=value`; may be repeated")
	return source
}
