package ledger

import (
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

// ErrFundsHeld means that the balance and the key's cap would cover a request, if other requests released their holds.
var ErrFundsHeld = &llamada.Error{Kind: llamada.KindRateLimited, RetryAfter: time.Second,
	Message: "The remaining funds are held for other requests in progress. Try again when they have finished, or add credit."}

// NewNoFundsError returns the error for a request that needs more than balance.
func NewNoFundsError(required, balance money.Amount) error {
	// Clients detect an empty balance by the message's prefix.
	return &llamada.Error{Kind: llamada.KindNoFunds, Message: fmt.Sprintf(
		"Your credit balance is too low: the request needs at least %v USD, and %v is available.", required, balance)}
}

// funds are the amounts that a request may use. The available amounts include its own hold.
type funds struct {
	balance, available       money.Amount
	unspentCap, availableCap *money.Amount // nil if the key has no cap
	ownHold                  money.Amount

	isSuspended, hasKey bool
}

// lockAccount is [account.Lock], unless tx is the only writer. In that case, the next statement detects an unknown account.
func lockAccount(tx *db.Tx, accountID string) error {
	if tx.IsExclusive() {
		return nil
	}
	return account.Lock(tx, accountID)
}

func lockFunds(tx *db.Tx, r Request) (f funds, err error) {
	if err := lockAccount(tx, r.Account); err != nil {
		return f, err
	}
	err = tx.QueryRow(`SELECT balance, balance - a.held + COALESCE(own.amount, 0), cap - spent,
			cap - spent - k.held + COALESCE(own.amount, 0),
			COALESCE(own.amount, 0), suspended, k.id IS NOT NULL
		FROM accounts a LEFT JOIN api_keys k ON k.id = $2 AND k.account = $1 LEFT JOIN holds own ON own.account = $1 AND own.id = $3
		WHERE a.id = $1`,
		db.Args(r.Account, r.Key, r.ID), &f.balance, &f.available, &f.unspentCap, &f.availableCap, &f.ownHold, &f.isSuspended, &f.hasKey)
	if errors.Is(err, sql.ErrNoRows) {
		err = account.ErrUnknownAccount
	}
	return f, err
}

// allocate returns the available amount up to maxAmount, or an error if that is less than minAmount.
func (f funds) allocate(minAmount, maxAmount money.Amount) (money.Amount, error) {
	available := f.available
	if f.availableCap != nil {
		available = min(available, *f.availableCap)
	}
	switch {
	case f.balance < minAmount:
		return 0, NewNoFundsError(minAmount, f.balance)
	case f.unspentCap != nil && *f.unspentCap < minAmount:
		return 0, &llamada.Error{Kind: llamada.KindNoFunds, Message: fmt.Sprintf(
			"This key has reached its spending cap: the request needs %v USD, and %v is left.", minAmount, *f.unspentCap)}
	case available < minAmount:
		return 0, ErrFundsHeld
	}
	return min(maxAmount, available), nil
}
