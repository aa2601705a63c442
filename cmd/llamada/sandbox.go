package main

import (
	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/tools/sandbox/guest"
)

// sandboxCommandLine uses /proc/self/exe, which refers to the running executable even after an upgrade replaces its file.
var sandboxCommandLine = []string{"/proc/self/exe", "sandbox"}

// newSandboxCommand returns the hidden command that the server starts to execute a model's code.
func newSandboxCommand() *cobra.Command {
	return &cobra.Command{Use: "sandbox", Hidden: true, Run: func(_ *cobra.Command, args []string) { guest.Main(args) }}
}
