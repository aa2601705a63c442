package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/registry"
)

const dataUsage = "keep quantized weights and the database in this `directory` (default ~/.llamada)"

func newPullCommand() *cobra.Command {
	var dataDirectory string
	cmd := &cobra.Command{
		Use:   "pull SOURCE",
		Short: "Download and quantize a model ahead of time, or update it",
		Long: "Download a model and quantize it, so that serve starts at once and needs no network.\n" +
			"A model that is in the cache is updated to its latest commit.\n" +
			"Prints the path of the quantized weights, or of the GGUF file for owner/name:QUANT.",
		Example: "  llamada pull " + defaultSource,
		Args:    requireArgCount(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			loader := registry.Loader{DataDirectory: dataDirectory, Progress: cmd.ErrOrStderr()}
			path, err := loader.Pull(cmd.Context(), config.NewModelFromSource(args[0]))
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&dataDirectory, "data", "", dataUsage)
	return cmd
}
