// Package serve runs a server from its config: the listeners, billing and the model registry.
package serve

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"strings"

	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/registry"
	"github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/tools/builtin"
)

// KeyVariable names the environment variable that holds the API key of a server without billing.
const KeyVariable = "LLAMADA_SERVER_KEY"

// Options are the arguments of [Run].
type Options struct {
	// LoadConfig is called at startup, and again for each signal in ReloadSignals.
	LoadConfig    func(context.Context) (*config.Config, error)
	ReloadSignals <-chan os.Signal

	// SandboxCommand starts the process that executes a model's code.
	SandboxCommand []string

	// WorkerCommand starts the process that runs a model on libllama.
	WorkerCommand []string

	// Output receives the log and the progress of loading.
	Output io.Writer

	// OnReady is called once, when the models are being served at origin.
	OnReady func(origin string, models []registry.Model, handler *server.Server)
}

// Run serves until ctx is canceled, and then drains the requests in flight.
func Run(ctx context.Context, options Options) error {
	settings, err := options.LoadConfig(ctx)
	if err != nil {
		return err
	}
	log := server.NewLog(options.Output, settings.Log.JSON)
	handler, err := newHandler(settings, log)
	if err != nil {
		return err
	}
	tools, err := builtin.New(ctx, settings.Tools, options.SandboxCommand)
	if err != nil {
		return err
	}
	// Listen before loading the models, so that a port in use is reported before a long download.
	listeners, err := openListeners(settings, handler, log)
	if err != nil {
		return err
	}
	defer listeners.close()
	if settings.Billing != nil {
		stopBilling, err := startBilling(ctx, settings, handler, log)
		if err != nil {
			return err
		}
		defer stopBilling()
	}
	serveErrors := listeners.serve()
	models := &registry.Registry{
		WorkerCommand: options.WorkerCommand,
		Loader:        registry.Loader{DataDirectory: settings.Data, Progress: options.Output},
		Server:        handler, Tools: tools, ThreadCount: settings.Threads, Log: log,
	}
	defer models.Close()
	if err := models.Apply(ctx, settings); err != nil {
		return err
	}
	options.OnReady(listeners.origin(), models.Models(), handler)

	configReloader := reloader{loadConfig: options.LoadConfig, initialSettings: settings, listeners: listeners, models: models, log: log}
	stopReloading := runOnSignal(ctx, options.ReloadSignals, configReloader.reload)
	defer stopReloading()
	select {
	case err := <-serveErrors:
		return err
	case <-ctx.Done():
		return listeners.drain(settings.Limits.DrainTimeout())
	}
}

func newHandler(settings *config.Config, log *slog.Logger) (*server.Server, error) {
	handler := server.New(log)
	handler.Site, handler.LogRequests, handler.PublicURL = settings.Site, settings.Log.Requests, settings.PublicURL.URL
	for _, network := range settings.TrustedProxies {
		handler.TrustedProxies = append(handler.TrustedProxies, netip.Prefix(network))
	}
	if settings.Billing == nil {
		key, err := settings.ResolveAPIKey(os.Getenv)
		if err != nil {
			return nil, err
		}
		handler.Key = cmp.Or(key, strings.TrimSpace(os.Getenv(KeyVariable)))
	}
	memoryBytes, err := registry.ReadMemoryLimit()
	if err != nil {
		return nil, err
	}
	limits := settings.Limits
	handler.Limits = server.Limits{
		MaxBodyBytes:      int(limits.BodyMiB) << 20,
		MaxTotalBodyBytes: cmp.Or(int(limits.AllBodiesMiB)<<20, int(memoryBytes/16)), // a request uses several times its body's size
		MaxRequestsPerKey: int(limits.StreamsPerKey),
		MaxConnections:    int(limits.Connections),
	}
	return handler, handler.AllowOrigins(settings.CORSOrigins)
}
