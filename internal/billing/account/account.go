// Package account stores accounts, their API keys and their console sessions. An account is a random id, with no data
// about its owner.
package account

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

// The client errors of authentication and authorization.
var (
	ErrUnknownAccount = &llamada.Error{Kind: llamada.KindNoRoute, Message: "There is no account with that id."}
	ErrSuspended      = &llamada.Error{Kind: llamada.KindForbidden, Message: "This account is suspended. Ask the server's operator."}
	ErrUnknownKey     = &llamada.Error{Kind: llamada.KindUnauthorized, Message: "The API key is unknown, or has been revoked."}
	ErrLimitedKey     = &llamada.Error{Kind: llamada.KindForbidden, Message: "This requires a key that has no cap and no rate limit."}
)

// A Store reads and writes the accounts in a database.
type Store struct{ DB *db.DB }

// An Account is an account's current state. Balance includes Held.
type Account struct {
	ID        string       `json:"account"`
	Created   db.Time      `json:"created"`
	Suspended bool         `json:"suspended"`
	Balance   money.Amount `json:"balance"`
	Held      money.Amount `json:"held"`
}

// Columns implements [db.Record].
func (a *Account) Columns() []any { return []any{&a.ID, &a.Created, &a.Suspended, &a.Balance, &a.Held} }

const selectAccounts = `SELECT id, created, suspended, balance, held FROM accounts `

func newID(prefix string) string { return prefix + strings.ToLower(rand.Text()[:20]) }

// Create creates an account and its first key. extraChanges, such as a credit, run in the same transaction.
func (s Store) Create(ctx context.Context, extraChanges ...func(tx *db.Tx, accountID string) error) (NewKey, error) {
	return s.CreateOnce(ctx, "", extraChanges...)
}

// CreateOnce is [Store.Create], except that repeating a non-empty idempotencyKey returns the first call's result.
func (s Store) CreateOnce(ctx context.Context, idempotencyKey string, extraChanges ...func(*db.Tx, string) error) (key NewKey, err error) {
	accountID := newID("acct_")
	err = s.DB.Write(ctx, accountID, func(tx *db.Tx) (err error) {
		key, err = insertKeyOnce(tx, scopeIdempotencyKey("", idempotencyKey), newKey(accountID, Limits{}), func() error {
			if _, err := tx.Exec(`INSERT INTO accounts (id, created) VALUES ($1, $2)`, accountID, getStartOfDay().Unix()); err != nil {
				return err
			}
			for _, change := range extraChanges {
				if err := change(tx, accountID); err != nil {
					return err
				}
			}
			return nil
		})
		return err
	})
	return key, err
}

const day = 24 * time.Hour

// getStartOfDay returns today's midnight in UTC. A stored time of day could link an account to an entry in a proxy's log.
func getStartOfDay() time.Time { return time.Now().UTC().Truncate(day) }

// Get returns the account with id, or [ErrUnknownAccount].
func (s Store) Get(ctx context.Context, id string) (account Account, err error) {
	err = s.DB.LookupRow(ctx, selectAccounts+`WHERE id = $1`, db.Args(id), account.Columns()...)
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrUnknownAccount
	}
	return account, err
}

// List returns all accounts, oldest first.
func (s Store) List(ctx context.Context) ([]Account, error) {
	return db.QueryList[Account](ctx, s.DB, selectAccounts+`ORDER BY created, id`)
}

// Suspend suspends or resumes an account. Its balance is unchanged.
func (s Store) Suspend(ctx context.Context, id string, isSuspended bool) error {
	return s.DB.Write(ctx, id, func(tx *db.Tx) error {
		found, err := tx.Exec(`UPDATE accounts SET suspended = $2 WHERE id = $1`, id, isSuspended)
		if err != nil || !found {
			return cmp.Or[error](err, ErrUnknownAccount)
		}
		// Repaying a debt must not end a suspension by the operator.
		_, err = tx.Exec(`UPDATE debtors SET frozen = $2 WHERE account = $1`, id, !isSuspended)
		return err
	})
}

// Lock takes the account's row lock until tx ends. A transaction calls it before it reads funds or keys that it will change.
func Lock(tx *db.Tx, id string) error {
	found, err := tx.Exec(`UPDATE accounts SET balance = balance WHERE id = $1`, id)
	if err == nil && !found {
		return ErrUnknownAccount
	}
	return err
}

// DeleteExpired deletes the sessions and idempotency keys that have expired at now.
func (s Store) DeleteExpired(ctx context.Context, now time.Time) error {
	return s.DB.Write(ctx, "", func(tx *db.Tx) error {
		if _, err := tx.Exec(`DELETE FROM sessions WHERE expires <= $1`, now.Unix()); err != nil {
			return err
		}
		_, err := tx.Exec(`DELETE FROM idempotency_keys WHERE expires <= $1`, now.Unix())
		return err
	})
}
