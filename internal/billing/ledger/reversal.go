package ledger

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

// FormatPostingID returns the id of a payment's credit or reversal with the given sequence number.
func FormatPostingID(paymentID string, sequence int64) string {
	return fmt.Sprintf("payment:%s#%d", paymentID, sequence)
}

// shortfallSource is the Source of the loan that lets a reversal be posted in full, and of its repayments.
const shortfallSource = "shortfall"

func buildDebtSQL(accountExpression string) string {
	return buildSumSQL("amount", "credits WHERE account = "+accountExpression+" AND source = '"+shortfallSource+"'")
}

// ReverseInTx posts a negative credit, even if the funds have been spent. The shortfall becomes the account's debt, and the
// account is suspended until that is collected.
func (l Ledger) ReverseInTx(tx *db.Tx, reversal Credit) (shortfall money.Amount, err error) {
	funds, err := lockFunds(tx, Request{Account: reversal.Account})
	if err != nil {
		return 0, err
	}
	shortfall = max(0, -reversal.Amount-funds.available)
	if shortfall > 0 {
		loan := Credit{ID: shortfallSource + ":" + reversal.ID, Account: reversal.Account, Source: shortfallSource, Amount: shortfall}
		if _, err := l.CreditInTx(tx, loan); err != nil {
			return 0, err
		}
		if _, err := tx.Exec(`INSERT INTO debtors (account, frozen) VALUES ($1, $2) ON CONFLICT DO NOTHING`, reversal.Account,
			!funds.isSuspended); err != nil {
			return 0, err
		}
		if _, err := tx.Exec(`UPDATE accounts SET suspended = TRUE WHERE id = $1`, reversal.Account); err != nil {
			return 0, err
		}
	}
	_, err = l.CreditInTx(tx, reversal)
	return shortfall, err
}

// CollectDebtInTx repays an account's debt from its available funds, and resumes the account once the debt is zero.
func (l Ledger) CollectDebtInTx(tx *db.Tx, accountID string) error {
	if err := account.Lock(tx, accountID); err != nil {
		return err
	}
	var isSuspendedForDebt bool
	var debt money.Amount
	if err := tx.QueryRow(`SELECT frozen, `+buildDebtSQL("$1")+` FROM debtors WHERE account = $1`, db.Args(accountID),
		&isSuspendedForDebt, &debt); err != nil {
		return ignoreNoRows(err)
	}
	funds, err := lockFunds(tx, Request{Account: accountID})
	if err != nil || funds.available <= 0 {
		return err
	}
	collected := min(debt, funds.available)
	repayment := Credit{ID: shortfallSource + ":" + rand.Text(), Account: accountID, Source: shortfallSource, Amount: -collected}
	if _, err := l.CreditInTx(tx, repayment); err != nil || collected < debt {
		return err
	}
	if _, err := tx.Exec(`DELETE FROM debtors WHERE account = $1`, accountID); err != nil || !isSuspendedForDebt {
		return err
	}
	_, err = tx.Exec(`UPDATE accounts SET suspended = FALSE WHERE id = $1`, accountID)
	return err
}

// A Debt is the amount that an account has spent of payments that were later reversed.
type Debt struct {
	Account string       `json:"account"`
	Amount  money.Amount `json:"amount"`

	balance money.Amount
}

// Columns implements [db.Record].
func (d *Debt) Columns() []any { return []any{&d.Account, &d.Amount, &d.balance} }

// ListDebts returns the outstanding debts.
func (l Ledger) ListDebts(ctx context.Context) ([]Debt, error) {
	return db.QueryList[Debt](ctx, l.DB, `SELECT id, `+buildDebtSQL("accounts.id")+`, balance
		FROM debtors JOIN accounts ON id = debtors.account ORDER BY id`)
}

// CollectDebts collects debts from the accounts that have funds again, such as after an operator's credit or a released hold.
func (l Ledger) CollectDebts(ctx context.Context) error {
	debts, err := l.ListDebts(ctx)
	for _, debt := range debts {
		if debt.balance > 0 && err == nil {
			err = l.DB.Write(ctx, debt.Account, func(tx *db.Tx) error { return l.CollectDebtInTx(tx, debt.Account) })
		}
	}
	return err
}
