package billing

import (
	"context"
	"sync"
	"time"

	"github.com/llamada/llamada/internal/base/panics"
	"github.com/llamada/llamada/internal/billing/ledger"
)

const (
	holdCheckInterval   = time.Second
	holdRenewalInterval = ledger.HoldTTL / 4
	maintenanceInterval = time.Minute
)

// Run runs the periodic maintenance tasks until ctx ends. They are idempotent, so every gateway runs all of them.
func (s *Service) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	schedule := func(interval time.Duration, task func(context.Context) error) {
		tasks.Go(func() {
			for tick := time.Tick(interval); ctx.Err() == nil; {
				if err := panics.Catch(func() error { return task(ctx) }); ctx.Err() == nil {
					_ = s.ToClientError(err) // logs err
				}
				select {
				case <-tick:
				case <-ctx.Done():
				}
			}
		})
	}
	schedule(holdCheckInterval, s.maintainHolds)
	schedule(maintenanceInterval, s.Prices.Load)
	schedule(maintenanceInterval, s.Ledger.NewEraser())
	schedule(maintenanceInterval, func(ctx context.Context) error { return s.Accounts.DeleteExpired(ctx, time.Now()) })
	tasks.Wait()
}

// maintainHolds renews this gateway's holds before it expires any, in case this process was paused past their expiry.
func (s *Service) maintainHolds(ctx context.Context) error {
	var pendingWrites sync.WaitGroup // concurrent, so that they share commits
	s.withLock(func() {
		for request, renewedAt := range s.renewalTimes {
			if time.Since(renewedAt) > holdRenewalInterval {
				s.renewalTimes[request] = time.Now()
				pendingWrites.Go(func() { _ = s.ToClientError(s.Ledger.RenewHold(ctx, request)) })
			}
		}
		for _, request := range s.pendingVoids {
			pendingWrites.Go(func() {
				if s.Ledger.Void(ctx, request) != nil {
					s.withLock(func() { s.pendingVoids = append(s.pendingVoids, request) })
				}
			})
		}
		s.pendingVoids = nil
	})
	pendingWrites.Wait()
	return s.Ledger.ExpireHolds(ctx)
}
