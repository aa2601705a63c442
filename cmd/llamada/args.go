package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

// requireArgCount rejects any other number of arguments, with the command's usage and examples.
func requireArgCount(expectedCount int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == expectedCount {
			return nil
		}
		return fmt.Errorf("got %d arguments, expected %d; the usage is %s, as in:\n%s",
			len(args), expectedCount, cmd.UseLine(), cmd.Example)
	}
}
