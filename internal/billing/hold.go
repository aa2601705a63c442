package billing

import (
	"context"
	"errors"
	"time"

	"github.com/llamada/llamada/internal/base/retry"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/money"
)

const (
	// holdTimeout bounds the wait for other requests to release their holds. It is less than the
	// 5 seconds after which a stream's status is sent, so that the client gets the 429 and retries.
	holdTimeout = 4 * time.Second

	// settleTimeout lets a finished reply outlast a restart of the database.
	settleTimeout = 5 * time.Second
)

// holdFunds raises the request's hold. While only other requests' holds prevent that, it retries for up to holdTimeout.
func (r *chargedRequest) holdFunds(minAmount, maxAmount money.Amount) (money.Amount, error) {
	backoff, deadline := retry.Backoff{Initial: 10 * time.Millisecond, Max: 250 * time.Millisecond}, time.Now().Add(holdTimeout)
	for {
		held, err := r.Ledger.Hold(context.WithoutCancel(r.ctx), r.ledgerRequest, minAmount, maxAmount)
		if errors.Is(err, ledger.ErrFundsHeld) && time.Now().Before(deadline) && backoff.Wait(r.ctx, 0) == nil {
			continue
		}
		if !isClientError(err) && !r.mayHaveHold.Swap(true) {
			r.withLock(func() { r.renewalTimes[r.ledgerRequest] = time.Now() })
		}
		return held, r.ToClientError(err)
	}
}

// close stops the renewal of the request's hold.
func (r *chargedRequest) close() {
	r.isClosed = true
	r.withLock(func() { delete(r.renewalTimes, r.ledgerRequest) })
}

func (r *chargedRequest) voidHold() {
	r.meter.Close()
	r.close()
	if r.mayHaveHold.Load() {
		_ = r.ToClientError(r.Ledger.Void(context.WithoutCancel(r.ctx), r.ledgerRequest)) // if this fails, the hold expires
	}
}

// settle charges the metered usage and releases the hold.
func (r *chargedRequest) settle() error {
	r.meter.Close()
	defer r.close()
	if r.meter.IsUnderfunded() { // part of the usage is free, which a key with a low cap could repeat
		r.limits.countFailure(r.caller.Account, engineTimeWeight)
	}
	ctx := context.WithoutCancel(r.ctx)
	backoff, deadline := retry.Backoff{Initial: 50 * time.Millisecond, Max: 250 * time.Millisecond}, time.Now().Add(settleTimeout)
	for {
		err := r.Ledger.Settle(ctx, r.ledgerRequest, r.modelName, r.meter.Total())
		if err == nil {
			return nil
		}
		if isClientError(err) || time.Now().After(deadline) {
			r.withLock(func() { r.pendingVoids = append(r.pendingVoids, r.ledgerRequest) })
			return r.ToClientError(err)
		}
		time.Sleep(backoff.NextDelay())
	}
}
