package topup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
)

const (
	maxTopUpsPerHour = 30

	// maxUnfundedTopUps bounds the unpaid addresses, per wallet, of an account that has never had a credit.
	maxUnfundedTopUps = 10
)

// admitAccount returns an error if the account may not open a top-up now, and reports whether it has ever had a credit.
func (s *Service) admitAccount(ctx context.Context, accountID string) (isFunded bool, err error) {
	var isSuspended bool // by the operator, not for a debt
	var recentCount int
	err = s.ledger.DB.LookupRow(ctx, `SELECT suspended AND NOT EXISTS (SELECT 1 FROM debtors WHERE account = $1 AND frozen),
			EXISTS (SELECT 1 FROM credits WHERE account = $1), (SELECT COUNT(*) FROM topups WHERE account = $1 AND created > $2)
		FROM accounts WHERE id = $1`, db.Args(accountID, s.ledger.Now().Add(-time.Hour).Unix()), &isSuspended, &isFunded, &recentCount)
	switch {
	case err == nil && isSuspended:
		err = account.ErrSuspended
	case recentCount >= maxTopUpsPerHour:
		err = &llamada.Error{Kind: llamada.KindRateLimited, RetryAfter: 10 * time.Minute, Message: fmt.Sprintf(
			"An account may open %d top-ups in an hour. The addresses of the earlier ones still work.", maxTopUpsPerHour)}
	}
	return isFunded, err
}

type unpaidAddress struct {
	address  string
	quoteEnd db.Time // of its latest top-up
}

func (u *unpaidAddress) Columns() []any { return []any{&u.address, &u.quoteEnd} }

// selectAddress returns an unpaid address of the account whose quote has ended, with index 0, or else a new address and its index.
// An address never has two valid quotes, since a payment to it could be for either.
func (w *watcher) selectAddress(ctx context.Context, accountID string) (address string, index int64, err error) {
	isFunded, err := w.admitAccount(ctx, accountID)
	if err != nil {
		return "", 0, err
	}
	unpaid, err := db.QueryList[unpaidAddress](ctx, w.ledger.DB, `SELECT t.address, MAX(quote_ends)
		FROM topups t JOIN addresses a ON a.address = t.address
		WHERE t.account = $1 AND wallet = $2 AND NOT EXISTS (SELECT 1 FROM payments WHERE address = t.address AND state <> 'dropped')
		GROUP BY t.address ORDER BY MAX(quote_ends), MAX(serial)`, accountID, w.params.Wallet)
	switch now := w.ledger.Now(); {
	case err != nil:
		return "", 0, err
	case len(unpaid) > 0 && !now.Before(unpaid[0].quoteEnd.Time):
		return unpaid[0].address, 0, nil
	case !isFunded && len(unpaid) >= maxUnfundedTopUps:
		return "", 0, &llamada.Error{Kind: llamada.KindRateLimited, RetryAfter: unpaid[0].quoteEnd.Sub(now), Message: fmt.Sprintf(
			"An account that has never had a credit may have %d open top-ups. Pay one, or wait until a quote ends.", maxUnfundedTopUps)}
	case !isFunded && !w.unfundedLimiter.Allow():
		return "", 0, &llamada.Error{Kind: llamada.KindRateLimited, RetryAfter: time.Minute,
			Message: "Too many new accounts are requesting addresses. Pay a top-up that is already open, or try again in a minute."}
	}
	if err := w.checkEdition(ctx); errors.Is(err, errRestored) {
		return "", 0, errNoAddress
	} else if err != nil {
		return "", 0, err
	}
	if err := w.ledger.DB.LookupRow(ctx, `SELECT `+highestIndexSQL+` + 1`, db.Args(w.params.Wallet), &index); err != nil {
		return "", 0, err
	}
	address, err = w.chain.DeriveAddress(ctx, index)
	if err != nil {
		w.logWarning(ctx, "no address could be created on "+w.params.Network, err)
		return "", 0, errNoAddress
	}
	return address, index, nil
}
