package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	idl "corona/thrift"
)

func newIDLCommand() *cobra.Command {
	names, _ := fs.Glob(idl.Files, "*.thrift") // fails only on an invalid pattern
	var outputDirectory string
	cmd := &cobra.Command{
		Use:   "idl [FILE...]",
		Short: "Print the Thrift IDL files, to generate a client in any language",
		Long: "Print the named Thrift IDL files, or all of them, or write them to a directory.\n\nThe files are " +
			strings.Join(names, ", ") + ".",
		Example: `  corona idl corona2013 > corona2013.thrift
  corona idl --out idl && thrift --gen py idl/corona2013.thrift`,
		ValidArgs: names,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				args = slices.Clone(names)
			}
			for i, arg := range args {
				args[i] = strings.TrimSuffix(arg, ".thrift") + ".thrift"
				if !slices.Contains(names, args[i]) {
					return fmt.Errorf("unknown IDL file %q; the files are %s", arg, strings.Join(names, ", "))
				}
			}
			for _, name := range args {
				if err := emitIDL(cmd, name, outputDirectory, len(args) > 1); err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&outputDirectory, "out", "", "write the files to this `directory` instead")
	return cmd
}

func emitIDL(cmd *cobra.Command, name, outputDirectory string, printHeader bool) error {
	text, err := idl.Files.ReadFile(name)
	switch {
	case err != nil:
	case outputDirectory != "":
		if err = os.MkdirAll(outputDirectory, 0o777); err == nil {
			err = os.WriteFile(filepath.Join(outputDirectory, name), text, 0o666)
		}
	case printHeader:
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "// ==> %s <==\n\n%s\n", name, text)
	default:
		_, err = cmd.OutOrStdout().Write(text)
	}
	return err
}
