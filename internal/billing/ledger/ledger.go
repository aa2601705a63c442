// Package ledger records credits, holds for requests in progress, and a usage record for each request.
//
// Every write has an id from its caller, and is idempotent. The sum of an account's holds never exceeds its balance.
package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

// A Ledger reads and writes the ledger tables. It is stateless, so any number may share a database.
type Ledger struct {
	DB  *db.DB
	Now func() time.Time
}

// A Credit is a deposit or, if Amount is negative, a debit.
type Credit struct {
	ID      string       `json:"id"` // a payment's id, which makes crediting it idempotent
	Account string       `json:"account"`
	At      db.Time      `json:"time"` // set by the ledger
	Source  string       `json:"source"`
	Amount  money.Amount `json:"amount"`
}

// The client errors of a credit.
var (
	ErrBalanceLimit = &llamada.Error{Kind: llamada.KindInvalid,
		Message: fmt.Sprintf("A balance may be at most %d US dollars.", money.Max/money.Dollar)}
	ErrInsufficientFunds = &llamada.Error{Kind: llamada.KindInvalid,
		Message: "That is more than the account has, apart from what is held."}
)

// Credit adds credit to its account's balance, and reports whether its id was new.
func (l Ledger) Credit(ctx context.Context, credit Credit) (isNew bool, err error) {
	err = l.DB.Write(ctx, credit.Account, func(tx *db.Tx) (err error) {
		isNew, err = l.CreditInTx(tx, credit)
		return err
	})
	return isNew && err == nil, err
}

// CreditInTx is [Ledger.Credit] within tx. The caller must roll tx back on an error.
func (l Ledger) CreditInTx(tx *db.Tx, credit Credit) (isNew bool, err error) {
	funds, err := lockFunds(tx, Request{Account: credit.Account})
	if err != nil {
		return false, err
	}
	isNew, err = tx.Exec(`INSERT INTO credits (id, account, at, source, amount) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`,
		credit.ID, credit.Account, l.Now().Unix(), credit.Source, int64(credit.Amount))
	switch {
	case err != nil || !isNew:
		return false, err
	case credit.Amount > money.Max-funds.balance:
		return false, ErrBalanceLimit
	case credit.Amount < -funds.available:
		return false, ErrInsufficientFunds
	}
	return tx.Exec(`UPDATE accounts SET balance = balance + $2 WHERE id = $1`, credit.Account, int64(credit.Amount))
}

// GetCredit returns the credit with id.
func (l Ledger) GetCredit(ctx context.Context, id string) (c Credit, err error) {
	err = l.DB.LookupRow(ctx, `SELECT id, account, at, source, amount FROM credits WHERE id = $1`, db.Args(id), &c.ID, &c.Account, &c.At,
		&c.Source, &c.Amount)
	return c, err
}
