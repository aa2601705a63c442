package main

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/serve"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/registry"
	"github.com/llamada/llamada/internal/serve/server"
)

const defaultListenAddress = "127.0.0.1:8080"

type serveFlags struct {
	models        *modelFlags
	upstreamURLs  []string
	listenAddress string
	dataDirectory string
	threadCount   uint16
	contextTokens uint32
}

func newServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve models through the APIs of OpenAI, Anthropic and Google",
		Long: "Serve models through the APIs of OpenAI, Anthropic and Google, downloading them if necessary.\n" +
			"The default model is " + defaultSource + ".",
		Args: requireArgCount(0),
	}
	f := &serveFlags{models: addModelFlags(cmd)}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.upstreamURLs, "upstream", nil, "serve the models of the engine that runs at this `URL`; repeat it for replicas")
	flags.StringVar(&f.listenAddress, "listen", "",
		"listen on this `address`; a non-loopback one requires "+serve.KeyVariable+" or billing (default "+defaultListenAddress+")")
	flags.StringVar(&f.dataDirectory, "data", "", dataUsage)
	flags.Uint16Var(&f.threadCount, "threads", 0, "compute on this `number` of threads (default: one for each CPU)")
	flags.Uint32Var(&f.contextTokens, "context", 0,
		"limit prompt and reply to this `number` of tokens (default: the model's maximum, as far as memory allows)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		reloadSignals := make(chan os.Signal, 1)
		if flags.Changed("config") { // without a config file, SIGHUP from a closed terminal ends the server
			signal.Notify(reloadSignals, syscall.SIGHUP)
		}
		return serve.Run(cmd.Context(), serve.Options{
			LoadConfig: f.loadConfig, ReloadSignals: reloadSignals, Output: cmd.ErrOrStderr(),
			SandboxCommand: sandboxCommandLine, WorkerCommand: buildWorkerCommandLine(),
			OnReady: func(origin string, models []registry.Model, handler *server.Server) {
				printBanner(cmd, origin, models, handler)
			},
		})
	}
	return withExamples(cmd, "serve", "serve --model ./my-model --context 4096", "serve --model big.gguf",
		"serve --upstream http://127.0.0.1:8000", "serve --config llamada.toml")
}

// loadConfig returns the config, with the flags' values in place of the file's.
func (f *serveFlags) loadConfig(ctx context.Context) (*config.Config, error) {
	settings, err := f.models.loadConfig()
	if err == nil && len(f.upstreamURLs) > 0 {
		settings.Models, err = registry.DiscoverModels(ctx, f.upstreamURLs, f.models.source)
	}
	if err != nil {
		return nil, err
	}
	settings.Listen = cmp.Or(f.listenAddress, settings.Listen, defaultListenAddress)
	settings.Data = cmp.Or(f.dataDirectory, settings.Data)
	settings.Threads = cmp.Or(int(f.threadCount), settings.Threads)
	for i := range settings.Models {
		settings.Models[i].Context = cmp.Or(int(f.contextTokens), settings.Models[i].Context)
	}
	return settings, nil
}
