package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"corona/conf"
	"corona/internal/duration"
)

// ConfigureUsageErrors makes cmd and its descendants reject unknown subcommands, and append the usage to argument and flag
// errors.
func ConfigureUsageErrors(cmd *cobra.Command) {
	if !cmd.HasParent() {
		cmd.SetFlagErrorFunc(formatFlagError) // subcommands inherit it
	}
	if cmd.HasParent() && cmd.HasSubCommands() {
		// By default, cobra prints the help and exits with 0 for an unknown subcommand.
		cmd.Args, cmd.RunE = rejectUnknownCommand, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	cmd.Flags().VisitAll(normalizeFlag)
	cmd.PersistentFlags().VisitAll(normalizeFlag)
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error { return appendUsage(cmd, check(cmd, args)) }
	}
	for _, subcommand := range cmd.Commands() {
		ConfigureUsageErrors(subcommand)
	}
}

func rejectUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var knownNames []string
	for _, subcommand := range cmd.Commands() {
		knownNames = append(knownNames, subcommand.Name())
	}
	return fmt.Errorf("`%s` has no command %q%s", cmd.CommandPath(), args[0], conf.FormatSuggestion(args[0], knownNames))
}

func appendUsage(cmd *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	if !cmd.HasSubCommands() {
		err = fmt.Errorf("%w\nUsage: %s", err, cmd.UseLine())
	}
	return fmt.Errorf("%w\nSee `%s --help`", err, cmd.CommandPath())
}

// normalizedValue rewrites a flag's argument before pflag parses it.
type normalizedValue struct {
	pflag.Value
	normalize func(text string) (string, error)
}

func (v normalizedValue) Set(text string) error {
	normalized, err := v.normalize(text)
	if err != nil {
		return err
	}
	return v.Value.Set(normalized)
}

// normalizeFlag makes a duration flag accept the notation of job files, and an integer flag parse as decimal.
func normalizeFlag(flag *pflag.Flag) {
	if _, isNormalized := flag.Value.(normalizedValue); isNormalized {
		return
	}
	switch valueType := flag.Value.Type(); {
	case valueType == "duration":
		flag.Value = normalizedValue{flag.Value, normalizeDuration}
		if flag.DefValue == "0s" {
			flag.DefValue = "0" // pflag omits this default from the help text
		}
	case integerTypePattern.MatchString(valueType):
		flag.Value = normalizedValue{flag.Value, trimLeadingZeros}
	}
}

var (
	integerTypePattern  = regexp.MustCompile(`^u?int\d*$`)
	leadingZerosPattern = regexp.MustCompile(`^([+-]?)0+(\d)`)
	integerPattern      = regexp.MustCompile(`^[+-]?\d+$`)
)

func normalizeDuration(text string) (string, error) {
	parsed, err := duration.ParseNonNegative(text)
	return parsed.String(), err
}

// trimLeadingZeros prevents pflag from parsing 010 as octal.
func trimLeadingZeros(text string) (string, error) {
	return leadingZerosPattern.ReplaceAllString(text, "$1$2"), nil
}

// formatFlagError replaces pflag's messages, which name Go's functions and types, and appends the usage.
func formatFlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		err = fmt.Errorf("--%s: %w", invalid.GetFlag().Name, explainInvalidValue(invalid))
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden {
				names = append(names, flag.Name)
			}
		})
		if nearest, isTypo := conf.FindNearestName(unknown.GetSpecifiedName(), names); isTypo {
			err = fmt.Errorf("%w; did you mean --%s?", err, nearest)
		}
	}
	return appendUsage(cmd, err)
}

func explainInvalidValue(invalid *pflag.InvalidValueError) error {
	text, valueType := invalid.GetValue(), invalid.GetFlag().Value.Type()
	_, isNumberError := errors.AsType[*strconv.NumError](invalid)
	switch {
	case valueType == "bool":
		return fmt.Errorf("%.80q is neither true nor false", text)
	case integerTypePattern.MatchString(valueType) && integerPattern.MatchString(text), errors.Is(invalid, strconv.ErrRange):
		return fmt.Errorf("%.80s is out of range", text)
	case integerTypePattern.MatchString(valueType):
		return fmt.Errorf("%.80q is not an integer", text)
	case strings.HasPrefix(valueType, "float") || isNumberError:
		return fmt.Errorf("%.80q is not a number", text)
	case valueType == "stringSlice":
		return fmt.Errorf("%.80q is not a comma-separated list; check its quotes", text)
	case strings.HasPrefix(valueType, "stringToInt"):
		return fmt.Errorf("%.80q is not a list of NAME=COUNT", text)
	case strings.Contains(invalid.Unwrap().Error(), text):
		return invalid.Unwrap()
	}
	return fmt.Errorf("%.80q: %w", text, invalid.Unwrap())
}
