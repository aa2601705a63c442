package serve

import (
	"context"
	"log/slog"
	"os"
	"reflect"

	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/registry"
)

// runOnSignal calls task for each signal, until stop is called. A signal first cancels the previous call,
// which may be waiting for an engine at a mistyped URL.
func runOnSignal(ctx context.Context, signals <-chan os.Signal, task func(context.Context)) (stop func()) {
	return runInBackground(ctx, func(ctx context.Context) {
		stopTask := func() {}
		for {
			select {
			case <-ctx.Done():
				stopTask()
				return
			case <-signals:
				stopTask()
				stopTask = runInBackground(ctx, task)
			}
		}
	})
}

// A reloader applies a changed config to a running server.
type reloader struct {
	loadConfig      func(context.Context) (*config.Config, error)
	initialSettings *config.Config
	listeners       *listeners
	models          *registry.Registry
	log             *slog.Logger
}

// reload applies the config's models and prices, and a renewed TLS certificate.
func (r reloader) reload(ctx context.Context) {
	settings, err := r.loadConfig(ctx)
	reloadsCertificate := err == nil && r.listeners.hasTLS() && settings.TLS.Cert != ""
	if reloadsCertificate {
		err = r.listeners.loadCertificate(settings)
	}
	if err == nil {
		err = r.models.Apply(ctx, settings)
	}
	if err != nil {
		// The log shows this error's text, because it quotes only the config file and no request.
		r.log.Error("the config was not reloaded, and the models and prices stay as they were", "why", err.Error())
		return
	}
	r.log.Info("the config was reloaded", "models", len(settings.Models))
	unapplied := *settings
	unapplied.Models = r.initialSettings.Models
	if reloadsCertificate {
		unapplied.TLS = r.initialSettings.TLS
	}
	if !reflect.DeepEqual(&unapplied, r.initialSettings) {
		r.log.Warn("the config has changes beside its models, prices and certificate, and those take a restart")
	}
}
