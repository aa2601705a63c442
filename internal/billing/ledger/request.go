package ledger

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

// HoldTTL is how long a hold lasts unless it is renewed.
const HoldTTL = 15 * time.Second

// A Request identifies one request's hold and usage record, and the account and key that pay.
type Request struct {
	ID           string
	At           time.Time
	Account, Key string

	isUncapped bool // the key is known to have no cap, so its totals need no update
}

// Columns implements [db.Record].
func (r *Request) Columns() []any { return []any{&r.ID, &r.Account, &r.Key} }

// NewRequest returns a Request with a new id. It stores nothing.
func (l Ledger) NewRequest(key account.Key) Request {
	now := l.Now()
	id := fmt.Sprintf("%s%03x%016x", getMinID(now), now.Nanosecond()>>18, rand.Uint64())
	return Request{ID: id, At: now, Account: key.Account, Key: key.ID, isUncapped: key.Cap == nil}
}

// getMinID returns a prefix that sorts before the ids created in the second at, and after all earlier ids.
func getMinID(startTime time.Time) string { return fmt.Sprintf("%09x", startTime.Unix()) }

// Hold raises r's hold to maxAmount, or to the available funds if they are less. It fails if they are below minAmount. A hold
// never shrinks.
func (l Ledger) Hold(ctx context.Context, r Request, minAmount, maxAmount money.Amount) (held money.Amount, err error) {
	err = l.DB.Write(ctx, r.Account, func(tx *db.Tx) error {
		funds, err := lockFunds(tx, r)
		switch {
		case err != nil:
			return err
		case funds.isSuspended:
			return account.ErrSuspended
		case !funds.hasKey:
			return account.ErrUnknownKey
		}
		held, err = funds.allocate(minAmount, max(minAmount, maxAmount, funds.ownHold))
		if err != nil {
			return err
		}
		_, err = tx.Exec(`INSERT INTO holds (account, id, key_id, expires, amount) VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT (account, id) DO UPDATE SET expires = $4, amount = $5`, r.Account, r.ID, r.Key, l.computeExpiry(), int64(held))
		if err != nil {
			return err
		}
		return adjustTotals(tx, r, held-funds.ownHold, 0)
	})
	return held, err
}

func (l Ledger) computeExpiry() int64 { return l.Now().Add(HoldTTL).Unix() }

// RenewHold extends r's hold, if it has one, to [HoldTTL] from now.
func (l Ledger) RenewHold(ctx context.Context, r Request) error {
	return l.DB.Write(ctx, r.Account, func(tx *db.Tx) error {
		_, err := tx.Exec(`UPDATE holds SET expires = $3 WHERE account = $1 AND id = $2`, r.Account, r.ID, l.computeExpiry())
		return err
	})
}

// ExpireHolds releases the holds that have not been renewed within [HoldTTL].
func (l Ledger) ExpireHolds(ctx context.Context) error {
	now := l.Now().Unix()
	expired, err := db.QueryList[Request](ctx, l.DB, `SELECT id, account, key_id FROM holds WHERE expires <= $1`, now)
	var writes errgroup.Group
	writes.SetLimit(maxConcurrentExpiries)
	for _, r := range expired {
		writes.Go(func() error {
			return l.DB.Write(ctx, r.Account, func(tx *db.Tx) error {
				held, err := deleteHold(tx, r, now)
				if err != nil {
					return err
				}
				return adjustTotals(tx, r, -held, 0)
			})
		})
	}
	return cmp.Or(writes.Wait(), err)
}

// maxConcurrentExpiries lets expiries share commits, without filling the batches that requests use.
const maxConcurrentExpiries = 32

// Settle charges usage.Cost, writes r's usage record and releases its hold. If the hold has expired, it charges funds that no
// other request holds, or fails.
func (l Ledger) Settle(ctx context.Context, r Request, model string, usage llamada.Usage) error {
	return l.DB.Write(ctx, r.Account, func(tx *db.Tx) error {
		held, err := deleteHold(tx, r, maxExpiry)
		if err != nil {
			return err
		}
		isNew, err := tx.Exec(`INSERT INTO calls (id, at, account, model, input, cached_input, output, cost)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING`,
			r.ID, r.At.Unix(), r.Account, model, usage.Input, usage.CachedInput, usage.Reasoning+usage.Output, usage.Cost)
		cost := money.Amount(usage.Cost)
		if !isNew {
			cost = 0
		}
		if err == nil && cost > held {
			if err = adjustTotals(tx, r, -held, 0); err == nil {
				held, err = 0, checkFunds(tx, r, cost)
			}
		}
		if err != nil {
			return err
		}
		return adjustTotals(tx, r, -held, cost)
	})
}

func checkFunds(tx *db.Tx, r Request, cost money.Amount) error {
	funds, err := lockFunds(tx, r)
	if err == nil {
		_, err = funds.allocate(cost, cost)
	}
	return err
}

// Void makes r free. It releases the hold, and reverses a Settle that returned an error but was committed.
func (l Ledger) Void(ctx context.Context, r Request) error {
	return l.DB.Write(ctx, r.Account, func(tx *db.Tx) error {
		held, err := deleteHold(tx, r, maxExpiry)
		if err != nil {
			return err
		}
		var cost money.Amount
		if err := ignoreNoRows(tx.QueryRow(`DELETE FROM calls WHERE id = $1 RETURNING cost`, db.Args(r.ID), &cost)); err != nil {
			return err
		}
		return adjustTotals(tx, r, -held, -cost)
	})
}

const maxExpiry = math.MaxInt64

// deleteHold locks r's account and deletes its hold, unless that expires after expiresBy. The caller must subtract held from the
// totals.
func deleteHold(tx *db.Tx, r Request, expiresBy int64) (held money.Amount, err error) {
	if err := lockAccount(tx, r.Account); err != nil {
		return 0, err
	}
	err = tx.QueryRow(`DELETE FROM holds WHERE account = $1 AND id = $2 AND expires <= $3 RETURNING amount`,
		db.Args(r.Account, r.ID, expiresBy), &held)
	return held, ignoreNoRows(err)
}

// adjustTotals adds heldDelta to the held totals of r's account and key, and charges both with cost.
func adjustTotals(tx *db.Tx, r Request, heldDelta, cost money.Amount) error {
	found, err := tx.Exec(`UPDATE accounts SET held = held + $2, balance = balance - $3 WHERE id = $1`, r.Account, int64(heldDelta),
		int64(cost))
	switch {
	case err != nil:
	case !found:
		err = account.ErrUnknownAccount
	case !r.isUncapped:
		_, err = tx.Exec(`UPDATE api_keys SET held = held + $2, spent = spent + $3 WHERE id = $1 AND cap IS NOT NULL`, r.Key,
			int64(heldDelta), int64(cost))
	}
	return err
}

func ignoreNoRows(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	return err
}
