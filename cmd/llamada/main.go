// Llamada serves open-weight models whose tool calls always conform to their schemas.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal terminates the process immediately
	if err := newRootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "llamada:", err)
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "llamada",
		Short:         "Tool calls from open-weight models that always fit their schemas",
		Version:       formatVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("llamada {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(newServeCommand(), newPullCommand(), newRenderCommand(), newCheckCommand(), newEvalCommand(), newVersionCommand())
	root.AddCommand(newAccountCommand(), newKeyCommand(), newTopUpCommand(), newPricesCommand())
	root.AddCommand(newReportCommand(), newAuditCommand(), newBackupCommand())
	root.AddCommand(newRunCommand(), newSandboxCommand(), newWorkerCommand())
	addHelpDefaults(withExamples(root, "serve", "serve --upstream http://127.0.0.1:8000", "check tools.json",
		`run --mcp mcp.json "What does notes.txt say?"`))
	return root
}
