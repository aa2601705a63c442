package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/llamada/llamada/internal/billing"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/topup"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/server"
)

// OpenDatabase opens the database that settings selects. A missing SQLite file is an error unless canCreate is true.
func OpenDatabase(ctx context.Context, settings *config.Config, canCreate bool) (*db.DB, error) {
	if settings.Database != "" {
		return db.Open(ctx, settings.Database)
	}
	dataDirectory, err := config.ResolveDataDirectory(settings.Data)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dataDirectory, "llamada.db")
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) && !canCreate {
		return nil, fmt.Errorf("there is no database at %s; give the same --config and --data as the server has", path)
	}
	return db.Open(ctx, path)
}

// startBilling sets handler.Billing and, if the config has a payment method, handler.TopUps.
// Billing maintenance runs until stop is called, also after ctx is canceled, because draining requests still hold funds.
func startBilling(ctx context.Context, settings *config.Config, handler *server.Server, log *slog.Logger) (stop func(), err error) {
	prices, err := settings.CollectPriceRules()
	if err != nil {
		return nil, err
	}
	database, err := OpenDatabase(ctx, settings, true)
	if err != nil {
		return nil, err
	}
	handler.Billing, err = billing.New(ctx, database,
		billing.Options{Prices: prices, SignupsPerMinute: settings.Billing.SignUpRateLimit()}, log)
	if err == nil && settings.TopUp.IsEnabled() {
		handler.TopUps, err = topup.New(settings.TopUp, handler.Billing.Ledger, os.Getenv, log)
		if err == nil {
			err = handler.TopUps.Verify(ctx)
		}
	}
	if err != nil {
		return nil, errors.Join(err, database.Close())
	}
	stopMaintenance, stopTopUps := runInBackground(context.WithoutCancel(ctx), handler.Billing.Run), func() {}
	if handler.TopUps != nil {
		stopTopUps = runInBackground(ctx, handler.TopUps.Run)
	}
	return func() {
		stopTopUps()
		stopMaintenance()
		_ = database.Close() // every transaction is committed
	}, nil
}

// runInBackground calls task in a goroutine. The function that it returns cancels task's context and waits for task to return.
func runInBackground(ctx context.Context, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() { task(ctx) })
	return func() {
		cancel()
		group.Wait()
	}
}
