package main

import (
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/serve/registry"
)

const workerCommandName = "libllama-worker"

// buildWorkerCommandLine returns the command that starts this executable as a libllama worker.
func buildWorkerCommandLine() []string {
	executable := "/proc/self/exe" // still this executable after an upgrade replaces its file
	if runtime.GOOS != "linux" {
		executable, _ = os.Executable() // starting the worker reports an empty path
	}
	return []string{executable, workerCommandName}
}

// newWorkerCommand returns the hidden command that the server starts to run a model on libllama.
func newWorkerCommand() *cobra.Command {
	run := func(*cobra.Command, []string) error { return registry.ServeLibllamaWorker() }
	return &cobra.Command{Use: workerCommandName, Hidden: true, RunE: run}
}
