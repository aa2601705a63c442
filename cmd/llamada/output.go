package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// printJSON writes value to standard output as one line of JSON.
func printJSON(cmd *cobra.Command, value any) error {
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s\n", jsonvalue.Marshal(value))
	return err
}
