package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
)

// releaseVersion is the version in a release archive's name. It is set with -ldflags -X.
var releaseVersion string

func formatVersion() string {
	moduleVersion := "(unknown)"
	if build, ok := debug.ReadBuildInfo(); ok {
		moduleVersion = build.Main.Version // in a clone, Go derives it from the tag or the commit
	}
	return fmt.Sprintf("%s %s %s/%s %s",
		cmp.Or(releaseVersion, moduleVersion), runtime.Version(), runtime.GOOS, runtime.GOARCH, kernel.InstructionSet())
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version, the Go version, the platform and this processor's kernels",
		Example: "  llamada version",
		Args:    requireArgCount(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "llamada", formatVersion())
			return err
		},
	}
}
